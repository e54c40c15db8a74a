"""Live co-visitation. It is counted for each list from the site's latest likes, so it covers the newest items."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lineartag.models.base import RecentHistory
from lineartag.models.pooled.component import ComponentInput
from lineartag.models.pooled.feature_component import FeatureComponent, FeatureConfig
from lineartag.models.signals import WINDOW_SIZE, ItemSignals
from lineartag.numerics.sparse_tables import CompressedMatrix
from lineartag.numerics.types import FloatArray, IndexArray

SOURCE_COUNT = 4


@dataclass(frozen=True, eq=False)
class Covisitation(FeatureComponent):
    """The features are how often an item came right after, right before, and near a source in anyone's history.

    There are three for the user's latest item as the source, and three summed over the items before it.
    """

    name = "covisitation"
    config_type = FeatureConfig
    prior_coefficients = (0.5, 0.2, 0.2, 0.1, 0.1, 0.1)
    is_positive = True
    recent_count = SOURCE_COUNT

    def compute_live_similarity(self, recent: RecentHistory, signals: ItemSignals) -> CompressedMatrix:
        """Return what each of a user's latest items adds to each item, with a row for each of the first in `recent`."""
        indptr, targets, features = _count_neighbors(recent.items, recent.is_liked, signals)
        return indptr, targets, features @ self.coefficients

    def compute_features(self, data: ComponentInput, user: int, signals: ItemSignals) -> FloatArray:
        recent = data.recent.select_user(user)
        indptr, targets, rows = _count_neighbors(recent.items, recent.is_liked, signals)
        features = np.zeros((len(self.coefficients), data.relevance.shape[0]), np.float32)
        for entries in map(slice, indptr[:-1], indptr[1:]):
            features[:, targets[entries]] += rows[entries].T
        return features


def _count_neighbors(
    items: IndexArray, is_liked: NDArray[np.bool_], signals: ItemSignals
) -> tuple[IndexArray, IndexArray, FloatArray]:
    from lineartag.models.pooled.components.covisitation.kernel import count_neighbors  # Fold-in needs no Numba.

    sources = np.where(is_liked[:SOURCE_COUNT], items[:SOURCE_COUNT], -1)
    ranks = signals.like_count - WINDOW_SIZE, signals.like_count
    return count_neighbors(sources, tuple(signals.likes), *ranks, len(signals.publish_times))
