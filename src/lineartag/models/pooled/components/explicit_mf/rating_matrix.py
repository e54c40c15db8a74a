"""Interactions as a sparse matrix, in a canonical order that does not depend on the order of the input."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from lineartag.models.base import Interactions
from lineartag.numerics.arrays import renumber_indices, replace_values
from lineartag.numerics.types import FloatArray, IndexArray


class RatingMatrix(NamedTuple):
    """A matrix [users × items], or its transpose."""

    weights: csr_array  # The decay weight of each interaction.
    values: FloatArray  # The standardised rating of each stored entry of `weights`, or NaN if it has none.

    @classmethod
    def from_interactions(cls, interactions: Interactions, shape: tuple[int, int], mean: float, unit: float) -> Self:
        """Return the matrix [users × items] of (rating − `mean`) / `unit`."""
        ordered = interactions.sort_by_pair()
        values = (ordered.ratings.astype(np.float64) - mean) / unit
        return cls(ordered.build_matrix(ordered.recency, shape), values.astype(np.float32))

    def drop_unrated(self) -> Self:
        """Return the matrix without the entries that have no rating."""
        weights = self.weights
        is_unrated = np.isnan(self.values)
        if not is_unrated.any():
            return self
        indptr = weights.indptr - np.searchsorted(np.flatnonzero(is_unrated), weights.indptr)
        entries = weights.data[~is_unrated], weights.indices[~is_unrated], indptr.astype(weights.indptr.dtype)
        return type(self)(csr_array(entries, weights.shape), self.values[~is_unrated])

    def transpose(self) -> Self:
        return type(self)(self.weights.T.tocsr(), replace_values(self.weights, self.values).T.tocsr().data)

    def drop_empty(self) -> tuple[IndexArray, IndexArray, Self]:
        """Return the rows and the columns that have entries, and the matrix restricted to them."""
        weights = self.weights
        rows = np.flatnonzero(np.diff(weights.indptr)).astype(np.int32)
        columns, indices = renumber_indices(weights.indices, weights.shape[1])
        entries = weights.data, indices, np.append(weights.indptr[rows], weights.indptr[-1])
        return rows, columns, type(self)(csr_array(entries, (len(rows), len(columns))), self.values)
