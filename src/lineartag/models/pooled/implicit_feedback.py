"""Interactions as the preference and confidence matrices of implicit-feedback models."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from scipy.sparse import csr_array

from lineartag.models.base import TrainingSet
from lineartag.models.config import Fraction, PositiveFloat
from lineartag.models.likes import compute_like_weights
from lineartag.models.pooled.blend import PRIOR_ACTIVITY
from lineartag.numerics.arrays import replace_values
from lineartag.numerics.types import FloatArray


class FeedbackConfig(msgspec.Struct, frozen=True):
    """How interactions become preferences. An item without feedback has preference 0, and a liked item 1.

    Attributes:
        midpoint_preference: The preference for a rating at the middle of the scale.
        unrated_preference: The preference for an interaction without a rating.
        similarity_floor: How far preferences are moved towards 1 for learning item similarity, on which even a
            disliked item is informative.
        history_damping: For learning item similarity, a user's preferences are divided by their activity to this
            power. Long histories hold most pairs of items, and would outweigh all other users.
        smoothing_count: A pseudo-count of interactions with no item, so that a few real ones make nothing popular.
    """

    midpoint_preference: Fraction = 0.6
    unrated_preference: Annotated[float, msgspec.Meta(gt=0, le=2)] = 1.0
    similarity_floor: Fraction = 0.3
    history_damping: Fraction = 1 / 3
    smoothing_count: PositiveFloat = 100.0


class ImplicitFeedback(NamedTuple):
    """Two matrices [users × items] with the same sorted entries, which do not depend on the interactions' order."""

    preference: csr_array  # t_ui
    confidence: csr_array  # c_ui, which is 1 for a rating that has not decayed

    @classmethod
    def from_training_set(cls, data: TrainingSet, config: FeedbackConfig) -> "ImplicitFeedback":
        interactions = data.interactions.sort_by_pair()
        # By the rating's fraction of the scale. The lowest third counts against an item.
        curve = {0: -0.3, 1 / 3: 0.0, 0.5: config.midpoint_preference, 0.75: 1.0, 1: 1.1}
        knots = data.scale.low + data.scale.span * np.array(list(curve))
        preferences = np.interp(interactions.ratings, knots, list(curve.values())).astype(np.float32)
        preferences[np.isnan(interactions.ratings)] = config.unrated_preference
        # It saturates at 2, so that a page that was reloaded many times does not dominate the profile.
        engagement = 2 * interactions.weights / (1 + interactions.weights)
        matrix = interactions.build_matrix(preferences, (data.user_count, data.relevance.shape[0]))
        return cls(matrix, replace_values(matrix, (engagement * interactions.recency).astype(np.float32)))

    @property
    def strength(self) -> csr_array:
        """x_ui = c_ui · t_ui"""
        return replace_values(self.preference, self.preference.data * self.confidence.data)

    @property
    def likes(self) -> csr_array:
        """c_ui for a liked item, and a small fraction of it for a middling rating."""
        return replace_values(self.preference, compute_like_weights(self.preference.data) * self.confidence.data)

    @property
    def activity(self) -> FloatArray:
        """n_u = Σ_i c_ui"""
        return np.asarray(self.confidence.sum(axis=1))

    @property
    def item_activity(self) -> FloatArray:
        """n_i = Σ_u c_ui"""
        return np.asarray(self.confidence.sum(axis=0))

    def normalize_for_similarity(self, config: FeedbackConfig) -> "ImplicitFeedback":
        """Return the feedback from which item similarity is learned. Its strengths have a mean square of 1."""
        matrix = self.preference
        preferences = config.similarity_floor + (1 - config.similarity_floor) * matrix.data
        preferences *= np.repeat((self.activity + PRIOR_ACTIVITY) ** -config.history_damping, np.diff(matrix.indptr))
        confidences = self.confidence.data / self.confidence.data.mean()
        preferences /= np.sqrt(np.mean((preferences * confidences) ** 2)) + 1e-12
        return ImplicitFeedback(replace_values(matrix, preferences), replace_values(matrix, confidences))

    def transpose(self) -> "ImplicitFeedback":
        return ImplicitFeedback._make(matrix.T.tocsr() for matrix in self)
