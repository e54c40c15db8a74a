"""One user's learned parameters, in their stored form and expanded for scoring."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.models.base import ItemParameters, Profiles, RecentHistory
from lineartag.numerics.types import FloatArray, IndexArray


class SparseVector(NamedTuple):
    indices: IndexArray = np.empty(0, np.int32)
    values: FloatArray = np.empty(0, np.float32)

    @classmethod
    def from_row(cls, matrix: csr_array, row: int) -> "SparseVector":
        entries = slice(*matrix.indptr[row : row + 2])
        return cls(np.asarray(matrix.indices[entries], np.int32), np.asarray(matrix.data[entries], np.float32))

    def truncate_indices(self, size: int) -> "SparseVector":
        """Drop the indices >= `size`, which are items or tags newer than the caller's catalogue."""
        if self.indices.max(initial=-1) < size:
            return self
        in_range = self.indices < size
        return SparseVector(self.indices[in_range], self.values[in_range])

    def to_matrix(self, size: int) -> csr_array:
        """Return the vector as a matrix [1 × `size`]."""
        indices, values = self.truncate_indices(size)
        return csr_array((values, indices, [0, len(indices)]), shape=(1, size))


class UserParameters(NamedTuple):
    """One row of `Profiles`. The defaults represent a user without feedback."""

    bias: float = 0.0  # b_u
    weights: SparseVector = SparseVector()  # w_u [tags]
    factors: FloatArray = np.empty(0, np.float32)  # z_u [rank]
    history: SparseVector = SparseVector()  # h_u [items · history slots]
    recent: RecentHistory = RecentHistory()

    @classmethod
    def from_profiles(cls, profiles: Profiles, row: int) -> "UserParameters":
        """Return `row` of `profiles`, or the defaults for a user newer than `profiles`."""
        if row >= len(profiles.bias):
            return cls()
        weights = SparseVector.from_row(profiles.weights, row)
        factors = np.ascontiguousarray(profiles.factors[row], np.float32)
        history = SparseVector.from_row(profiles.history, row)
        return cls(float(profiles.bias[row]), weights, factors, history, profiles.recent.select_user(row))

    def get_factors(self, item_parameters: ItemParameters) -> FloatArray:
        """Return z_u, or zeros of the model's rank for a user without factors."""
        return self.factors if len(self.factors) else np.zeros(item_parameters.tag_factors.shape[1], np.float32)

    def to_profiles(self, item_parameters: ItemParameters) -> Profiles:
        return Profiles(
            bias=np.array([self.bias], np.float32),
            weights=self.weights.to_matrix(item_parameters.relevance.shape[1]),
            factors=self.get_factors(item_parameters)[None],
            history=self.history.to_matrix(item_parameters.history_size),
        )


class UserVectors(NamedTuple):
    """The user side of the score."""

    weights: NDArray[np.float64]  # p_u, the profile that the user sees [tags]
    factors: FloatArray  # z_u [rank]
    history: SparseVector  # h_u [items · history slots]
    recent: RecentHistory
    factor_weights: NDArray[np.float64]  # W z_u over all factors [tags]
    profile_weights: NDArray[np.float64]  # The same up to `profile_rank`, which equals `weights` for most tags [tags]

    @classmethod
    def from_parameters(cls, items: ItemParameters, user: UserParameters) -> "UserVectors":
        """Compute p_u = W z_u + w_u, clipped to ±`items.max_tag_weight`."""
        from lineartag.ranking.retrieval.kernels import compute_tag_weights

        factors = user.get_factors(items)
        weights, *factor_weights = compute_tag_weights(
            items.tag_factors, factors, items.profile_rank, *user.weights, items.max_tag_weight
        )
        recent = user.recent.drop_items_from(items.relevance.shape[0])
        return cls(weights, factors, user.history.truncate_indices(items.history_size), recent, *factor_weights)

    def drop_hidden_terms(self) -> "UserVectors":
        """Return vectors that score by the visible tag weights only, without the latent residual or the history."""
        return self._replace(factors=np.zeros_like(self.factors), history=SparseVector(), recent=RecentHistory())
