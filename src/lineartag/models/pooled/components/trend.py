"""An item's likes at several time scales, and its age: the baseline terms that follow the stream."""

from dataclasses import dataclass

import numpy as np

from lineartag.models.pooled.feature_component import FeatureConfig, LiveBaseline
from lineartag.models.signals import HALF_LIFE_SECONDS, ItemSignals, compute_decays
from lineartag.numerics.types import FloatArray

SURGE_HALF_LIFE_INDEX = 1  # Two hours.
# Likes of no item, so that a few users of a quiet site make no surge.
SURGE_PRIOR_COUNT = 20


@dataclass(frozen=True, eq=False)
class Trend(LiveBaseline):
    """A feature is the logarithm of 1 plus the item's likes, decayed with one half-life.

    The last feature is a surge, which is near 0 until one item has a third of the site's current likes. Held-out visits
    rarely have such an item, so its coefficient stays near a prior that puts the item first.
    """

    name = "trend"
    is_essential = True  # Held-out visits cannot show that a site will never have a sudden hit.
    config_type = FeatureConfig
    prior_coefficients = (0.1,) * len(HALF_LIFE_SECONDS) + (1.5,)

    def compute_item_features(self, signals: ItemSignals) -> FloatArray:
        counts = signals.counts.values
        current = counts[SURGE_HALF_LIFE_INDEX]
        odds = 2 * current / (current.sum() - current + SURGE_PRIOR_COUNT)
        return np.log1p(np.vstack([counts, odds * odds * odds]))


@dataclass(frozen=True, eq=False)
class Age(LiveBaseline):
    """A feature is 1 for an item that has just been published, and decays with one half-life."""

    name = "age"
    config_type = FeatureConfig
    prior_coefficients = (0.1,) * len(HALF_LIFE_SECONDS)

    def compute_item_features(self, signals: ItemSignals) -> FloatArray:
        return compute_decays(signals.counts.clock - signals.publish_times)
