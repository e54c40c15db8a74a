"""The offline sample behind `lineartag up --demo`: about 300 well-known films, and simulated ratings of them.

The descriptions are model-written, the tags model-labelled and the raters simulated. The descriptions use each
theme's ordinary vocabulary on purpose, and the ratings are generated from the tags, so metrics on this sample show
that the components work together, not their accuracy on real data.
"""

from lineartag.sample.catalogue import Film, films, select_tagged_films
from lineartag.sample.raters import DEMO_USER, SimulatedRating, simulate_ratings
from lineartag.sample.times import simulate_ages

__all__ = ["DEMO_USER", "Film", "SimulatedRating", "films", "select_tagged_films", "simulate_ages", "simulate_ratings"]
