"""Indexing, padding and look-ups on dense and CSR arrays. Users, items and tags are identified by their indices."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.numerics.types import FloatArray, IndexArray

PairKeys = NDArray[np.int64]

ROWS_PER_BATCH = 1 << 19


def check_indices(indices: IndexArray, count: int, name: str) -> None:
    """Raise InvalidInputError for an index outside [0, `count`), which NumPy would wrap and JAX would clamp."""
    if len(indices) and not 0 <= indices.min() <= indices.max() < count:
        raise InvalidInputError(f"{name} indices must be in [0, {count}), got {indices.min()} to {indices.max()}")


def batch_by_user(users: IndexArray, user_count: int) -> Iterator[tuple[range, NDArray[np.intp]]]:
    """Split the rows of a table into batches of about ROWS_PER_BATCH, keeping each user's rows together.

    Args:
        users: The user of each row.
        user_count: The batches cover users 0 to `user_count` − 1, including those without rows.

    Returns:
        At least one pair of a range of users and the indices of their rows.
    """
    order = np.argsort(users, kind="stable")
    first_users = np.unique(np.append(0, users[order[ROWS_PER_BATCH::ROWS_PER_BATCH]])).tolist()
    user_ranges = map(range, first_users, [*first_users[1:], user_count])
    boundaries = np.searchsorted(users[order], np.array(first_users[1:], users.dtype))
    return zip(user_ranges, np.split(order, boundaries), strict=True)


def concatenate_ranges(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the ranges [start, start + length), end to end."""
    return np.asarray(np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum()))


def count_earlier_occurrences(values: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return how often each of `values` occurs before its own index."""
    order = np.argsort(values, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - np.searchsorted(values[order], values[order])
    return counts


def encode_pairs(rows: NDArray[np.integer], columns: NDArray[np.integer]) -> PairKeys:
    """Return one key per (row, column) pair. Keys sort by row, then column, and do not depend on the matrix shape."""
    return np.asarray(rows.astype(np.int64) << 32 | columns.astype(np.int64))


def encode_entries(matrix: csr_array, rows: IndexArray) -> PairKeys:
    """Return the pair key of each stored entry, numbering the n-th row of `matrix` as `rows[n]`."""
    return encode_pairs(np.repeat(rows, np.diff(matrix.indptr)), matrix.indices)


def lookup_sorted(keys: PairKeys, values: FloatArray, queries: PairKeys, default: float) -> FloatArray:
    """Return the value of each of `queries` in the sorted `keys`, or `default` where it is absent."""
    if not len(keys):
        return np.full(len(queries), default, np.float32)
    positions = np.minimum(np.searchsorted(keys, queries), len(keys) - 1)
    return np.where(keys[positions] == queries, values[positions], np.float32(default))


def take_or_zero(values: FloatArray, indices: IndexArray) -> FloatArray:
    """Return `values[indices]`, with zeros for indices past the end, such as items added since a fit."""
    in_range = indices < len(values)
    return scatter_rows(values[indices[in_range]], in_range, len(indices))


def scatter_rows(values: FloatArray, indices: NDArray[Any], row_count: int) -> FloatArray:
    """Return `row_count` rows, with `values` at `indices` and zeros elsewhere."""
    result = np.zeros((row_count, *values.shape[1:]), np.float32)
    result[indices] = values
    return result


def scatter_columns(values: NDArray[Any], columns: NDArray[Any], column_count: int) -> csr_array:
    """Return a sparse matrix whose column `columns[n]` is the n-th column of the dense `values`."""
    indptr = np.arange(len(values) + 1) * len(columns)
    return csr_array((values.ravel(), np.tile(columns, len(values)), indptr), shape=(len(values), column_count))


def select_rows(matrix: csr_array, rows: IndexArray | None) -> tuple[csr_array, IndexArray]:
    """Return `matrix[rows]` and `rows`. None selects every row, without a copy."""
    return (matrix, np.arange(matrix.shape[0], dtype=np.int32)) if rows is None else (matrix[rows], rows)


def replace_values(matrix: csr_array, values: FloatArray) -> csr_array:
    """Return a matrix with the sparsity pattern of `matrix`, and `values` as its stored entries."""
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def scale_rows(matrix: csr_array, scales: FloatArray) -> csr_array:
    """Return diag(scales) · matrix."""
    return replace_values(matrix, matrix.data * np.repeat(scales, np.diff(matrix.indptr)))


def keep_largest(matrix: csr_array, count: int) -> csr_array:
    """Return the `count` non-zero entries of the largest magnitude in each row. On a tie, the first ones stay."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    # The bits of a non-negative float32 sort as its value does.
    keys = encode_pairs(rows, np.iinfo(np.int32).max - np.abs(matrix.data).astype(np.float32).view(np.int32))
    pruned = matrix.copy()
    pruned.data[np.argsort(keys, kind="stable")[np.arange(len(rows)) - matrix.indptr[rows] >= count]] = 0
    pruned.eliminate_zeros()
    return pruned


def split_entries(row: csr_array) -> csr_array:
    """Return a matrix that has a row for each stored entry of the one-row matrix `row`."""
    return csr_array((row.data, row.indices, np.arange(row.nnz + 1)), shape=(row.nnz, row.shape[1]))


def pad_matrix(values: FloatArray, indices: IndexArray, indptr: IndexArray, size: int) -> csr_array:
    """Return CSR arrays as a square matrix of `size`, which shares their `values` and `indices`."""
    return csr_array((values, indices, np.pad(indptr, (0, size + 1 - len(indptr)), mode="edge")), shape=(size, size))


def select_most_frequent(counts: NDArray[Any], max_count: int) -> IndexArray:
    """Return the sorted indices of up to `max_count` of the highest `counts`, without those that are 0."""
    return np.sort(np.argsort(-counts, kind="stable")[: min(max_count, np.count_nonzero(counts))]).astype(np.int32)


def build_mask(size: int, *selections: Any) -> NDArray[np.bool_]:
    """Return the union of `selections` as a new mask. Each is a mask of length `size`, or an index array or list."""
    return update_mask(np.zeros(size, bool), selections)


def update_mask(mask: NDArray[np.bool_], selections: Iterable[Any]) -> NDArray[np.bool_]:
    """Add `selections`, as for `build_mask`, to `mask` in place, and return it."""
    for selection in selections:
        if isinstance(selection, np.ndarray) and selection.dtype.kind == "b":
            mask |= selection
        else:
            mask[selection] = True
    return mask


def renumber_indices(indices: IndexArray, count: int) -> tuple[IndexArray, IndexArray]:
    """Return `np.unique(indices, return_inverse=True)`, for `indices` below `count`."""
    if len(indices) < count:
        unique, inverse = np.unique(indices, return_inverse=True)
        return unique, inverse.astype(np.int32)
    # A mask is faster than sorting once it is no longer than `indices`.
    is_present = build_mask(count, indices)
    return np.flatnonzero(is_present).astype(np.int32), (np.cumsum(is_present, dtype=np.int32) - 1)[indices]


def pad_array(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """Return a copy of `array` whose leading dimensions are extended with zeros to `shape`."""
    padded = np.zeros((*shape, *array.shape[len(shape) :]), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def round_up_size(length: int, minimum: int, ratio: int) -> int:
    """Return the smallest `minimum` · `ratio`ⁿ >= `length`. Padding to such sizes bounds JAX's recompilations."""
    size = minimum
    while size < length:
        size *= ratio
    return size
