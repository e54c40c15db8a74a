"""The command group `lineartag evaluate`."""

import click

from lineartag.cli.evaluate_ratings import ratings
from lineartag.cli.evaluate_replay import replay
from lineartag.cli.evaluate_tagger import tagger
from lineartag.cli.paper import paper


@click.group(commands=[ratings, replay, tagger, paper])
def evaluate() -> None:
    """Measure a model or a tagger. The test data is never used for fitting."""
