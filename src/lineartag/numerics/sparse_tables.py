"""Sparse matrices in the layout that the Numba kernels take, and copy-on-write updates of a few rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from lineartag.numerics.types import FloatArray, IndexArray

# The (indptr, indices, data) of a CSR or CSC matrix.
CompressedMatrix = tuple[IndexArray, IndexArray, FloatArray]

EMPTY_MATRIX: CompressedMatrix = np.zeros(1, np.int32), np.empty(0, np.int32), np.empty(0, np.float32)
# An index is rebuilt once more than this fraction of the items has changed.
MAX_STALE_FRACTION = 0.01


def unpack_matrix(matrix: csr_array | csc_array) -> CompressedMatrix:
    """Return the arrays of `matrix`, which are copied only if they are not contiguous or have another dtype."""
    indptr, indices = (np.ascontiguousarray(array, np.int32) for array in (matrix.indptr, matrix.indices))
    return indptr, indices, np.ascontiguousarray(matrix.data, np.float32)


class RelevanceIndex(NamedTuple):
    """The relevance matrix [items × tags], with an inverted index that may be out of date for a few items."""

    by_item: CompressedMatrix = EMPTY_MATRIX
    by_tag: CompressedMatrix = EMPTY_MATRIX
    stale_items: IndexArray = np.empty(0, np.int32)  # Changed since `by_tag` was built. Sorted.

    @classmethod
    def from_matrix(cls, matrix: csr_array) -> "RelevanceIndex":
        return cls(unpack_matrix(matrix), unpack_matrix(matrix.tocsc()))

    def apply_changes(self, matrix: csr_array, changed_items: IndexArray) -> "RelevanceIndex":
        """Return the index of `matrix`, which differs from the indexed matrix only in the rows `changed_items`."""
        stale_items = np.union1d(self.stale_items, changed_items)
        if len(stale_items) > MAX_STALE_FRACTION * matrix.shape[0]:
            return self.from_matrix(matrix)
        return RelevanceIndex(unpack_matrix(matrix), self.by_tag, stale_items)


def replace_rows(array: NDArray[Any], indices: IndexArray, rows: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of `array` with `rows` at the sorted `indices`. Indices past its end must follow without a gap."""
    result = np.concatenate([array, rows[indices >= len(array)]])
    result[indices] = rows
    return result


def replace_sparse_rows(matrix: csr_array, indices: IndexArray, rows: csr_array) -> csr_array:
    """Return `replace_rows` for CSR matrices. The result has as many columns as `rows`."""
    lengths = replace_rows(np.diff(matrix.indptr), indices, np.diff(rows.indptr))
    old_indptr = np.pad(matrix.indptr, (0, len(lengths) - matrix.shape[0]), mode="edge")
    run_starts = np.flatnonzero(np.diff(indices, prepend=-2) != 1).tolist()  # Runs of consecutive indices.
    segments = []  # (source matrix, first entry, end entry)
    next_row = 0
    for start, stop in zip(run_starts, [*run_starts[1:], len(indices)], strict=False):
        segments.append((matrix, old_indptr[next_row], old_indptr[indices[start]]))
        segments.append((rows, rows.indptr[start], rows.indptr[stop]))
        next_row = indices[stop - 1] + 1
    segments.append((matrix, old_indptr[next_row], old_indptr[-1]))
    data = np.concatenate([source.data[start:stop] for source, start, stop in segments])
    columns = np.concatenate([source.indices[start:stop] for source, start, stop in segments])
    indptr = np.cumulative_sum(lengths, dtype=np.int32, include_initial=True)
    return csr_array((data, columns, indptr), shape=(len(lengths), rows.shape[1]))
