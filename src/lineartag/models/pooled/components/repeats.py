"""How likely a user is to choose one of their own items again. It matters only in lists that include seen items."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array

from lineartag.models.interactions import SECONDS_PER_DAY
from lineartag.models.pooled.component import ComponentInput, UserTerms
from lineartag.models.pooled.feature_component import FeatureComponent, FeatureConfig
from lineartag.models.signals import ItemSignals, compute_decays
from lineartag.numerics.arrays import replace_values, split_entries
from lineartag.numerics.types import FloatArray

# The age of the user's latest event on the item is measured from their latest event on any item.
_HALF_LIFE_SECONDS = np.array([1 / 24, 30]) * SECONDS_PER_DAY
_TYPICAL_ITEM_COUNT = 30


@dataclass(frozen=True, eq=False)
class Repeats(FeatureComponent):
    """The features are a constant, the user's plain and decayed event counts on the item, and the latest one's age.

    Two more are the same for all of a user's items: how many those are, and the highest count among them.
    """

    name = "repeats"
    config_type = FeatureConfig
    prior_coefficients = (0, 0.5, 0.5, 0, 0, 0, 0)

    def fold_in(self, data: ComponentInput) -> UserTerms:
        features = _compute_row_features(data, slice(None))
        return UserTerms(history=replace_values(data.feedback.preference, self.coefficients @ features))

    def attribute(self, data: ComponentInput) -> UserTerms:
        return UserTerms(history=split_entries(self.fold_in(data).history))

    def get_similarity(self, item_count: int) -> csr_array:
        return eye_array(item_count, dtype=np.float32, format="csr")

    def compute_features(self, data: ComponentInput, user: int, signals: ItemSignals) -> FloatArray:
        rows = slice(*data.feedback.preference.indptr[user : user + 2])
        features = np.zeros((len(self.coefficients), data.relevance.shape[0]), np.float32)
        features[:, data.by_pair.items[rows]] = _compute_row_features(data, rows)
        return features


def _compute_row_features(data: ComponentInput, rows: slice) -> FloatArray:
    """Return the features of `rows` of `data.by_pair` [features × rows]. An item that is disliked has only zeros."""
    interactions = data.by_pair
    counts = np.log1p([interactions.event_counts[rows], interactions.decayed_counts[rows]], dtype=np.float32)
    recency = compute_decays(data.order.ages[rows], _HALF_LIFE_SECONDS)
    _, starts, lengths = np.unique(interactions.users[rows], return_index=True, return_counts=True)
    per_user = np.array([np.log(lengths / _TYPICAL_ITEM_COUNT), np.maximum.reduceat(counts[0], starts)], np.float32)
    features = np.vstack([np.ones_like(counts[0]), counts, recency, np.repeat(per_user, lengths, axis=1)])
    return np.asarray(features * data.feedback.preference.data[rows].clip(0, 1))
