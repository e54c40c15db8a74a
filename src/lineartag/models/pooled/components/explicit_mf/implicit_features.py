"""Implicit-feedback features, as in SVD++: a low-rank projection of each row of the interaction matrix.

They ignore the ratings' values, so they are known before any rating is, and they predict much of the factors.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from lineartag.numerics.linalg import compute_singular_vectors, multiply_matrices, scale_matrix
from lineartag.numerics.types import FloatArray

# The features of a row with this many interactions are halved, so that a new user does not get extreme ones.
SHRINKAGE_COUNT = 5


class ImplicitFeatures(NamedTuple):
    """The projection. A row with decay weights d_j and n = Σ_j d_j has the features

    n / (n + SHRINKAGE_COUNT) · (Σ_j d_j · embeddings_j / √n + activity · log(1 + n) − offset)
    """

    embeddings: FloatArray  # [columns × features]
    activity: FloatArray  # [features]
    offset: FloatArray  # [features]

    @classmethod
    def fit_transform(cls, weights: csr_array, size: int) -> tuple[Self, FloatArray]:
        """Fit the projection to the decay `weights` [rows × columns].

        Returns:
            The projection, and the centred features [rows × (size + 1)]: `size` singular directions with a total
            variance of 1, then the activity.
        """
        # The fourth root keeps the most popular columns from dominating the singular vectors.
        damping = np.maximum(weights.sum(axis=0), 1) ** -0.25
        counts = weights.sum(axis=1)
        damped = scale_matrix(weights, _compute_normalizer(counts), damping)
        directions = compute_singular_vectors(damped, size)
        # The floor avoids amplifying rounding errors when all rows are equal.
        deviation = max(np.sqrt(multiply_matrices(damped, directions).var(axis=0).sum()), np.float32(0.01))
        embeddings = np.pad(directions * damping[:, None] / deviation, ((0, 0), (0, 1)))
        activity = (np.arange(size + 1) == size).astype(np.float32)
        features = cls(embeddings, activity, np.zeros_like(activity)).transform_rows(weights)
        shrinkage = counts / (counts + SHRINKAGE_COUNT)
        offset = features.sum(axis=0) / shrinkage.sum()
        return cls(embeddings, activity, offset), features - shrinkage[:, None] * offset

    def transform_rows(self, weights: csr_array) -> FloatArray:
        """Return the features [rows × features] of the decay `weights` [rows × columns]."""
        counts = weights.sum(axis=1)[:, None]
        projected = multiply_matrices(weights, self.embeddings) * _compute_normalizer(counts)
        features: FloatArray = projected + self.activity * np.log1p(counts) - self.offset
        features *= counts / (counts + SHRINKAGE_COUNT)
        return features


def _compute_normalizer(counts: FloatArray) -> FloatArray:
    return np.reciprocal(np.sqrt(np.maximum(counts, 1)))
