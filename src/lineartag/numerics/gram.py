"""Rows and blocks of a Gram matrix XᵀX that is too large to materialise."""

import numpy as np
from scipy.sparse import csr_array

from lineartag.numerics.parallel import map_in_threads
from lineartag.numerics.sparse_kernels import compute_gram_entries
from lineartag.numerics.sparse_tables import unpack_matrix
from lineartag.numerics.types import FloatArray, IndexArray

# The densest columns of X occur in nearly every block and cost the most, so their block of XᵀX is cached.
MAX_CACHED_COLUMNS = 6_144
ROWS_PER_TASK = 256


class GramMatrix:
    """XᵀX for the sparse `matrix` X, computed on demand."""

    def __init__(self, matrix: csr_array) -> None:
        transposed = matrix.T.tocsr()
        self._operands = unpack_matrix(transposed), unpack_matrix(matrix)
        self._columns = np.arange(matrix.shape[1], dtype=np.int32)
        densest = np.sort(self._columns[np.argsort(-np.diff(transposed.indptr), kind="stable")[:MAX_CACHED_COLUMNS]])
        self._cache_positions = np.full(len(self._columns), -1)
        self._cache_positions[densest] = np.arange(len(densest))
        self._cache = np.empty((len(densest), len(densest)), np.float32)

        def fill_cache(start: int) -> None:
            rows = slice(start, start + ROWS_PER_TASK)
            self._cache[rows] = compute_gram_entries(densest[rows], densest, *self._operands)

        map_in_threads(fill_cache, range(0, len(densest), ROWS_PER_TASK))

    def compute_rows(self, indices: IndexArray) -> FloatArray:
        """Return (XᵀX)[indices, :]."""
        if len(self._cache) == len(self._columns):
            return self._cache[indices]
        return compute_gram_entries(indices, self._columns, *self._operands)

    def compute_block(self, indices: IndexArray) -> FloatArray:
        """Return the square block (XᵀX)[indices, indices]."""
        positions = self._cache_positions[indices]
        block: FloatArray = self._cache.take(positions, axis=0).take(positions, axis=1)
        uncached = np.flatnonzero(positions < 0)
        rows = compute_gram_entries(indices[uncached], indices, *self._operands)
        block[uncached] = rows
        block[:, uncached] = rows.T
        return block
