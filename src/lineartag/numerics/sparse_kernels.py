"""Sparse products for large fits, compiled by Numba. SciPy's products use neither threads nor SIMD instructions."""

import numpy as np
from numba import types

from lineartag.numerics.numba_signatures import COMPRESSED_MATRIX, FLOAT32_2D, INT32_1D, Array, compile_kernel
from lineartag.numerics.sparse_tables import CompressedMatrix


@compile_kernel(COMPRESSED_MATRIX, FLOAT32_2D, types.float32[:, ::1], types.boolean, fastmath={"contract"})
def add_product(matrix: CompressedMatrix, dense: Array, result: Array, transposed: bool) -> None:
    """Add `matrix @ dense`, or `matrix.T @ dense` if `transposed`, to `result`."""
    indptr, indices, data = matrix
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            source_row, target_row = (row, np.intp(indices[entry])) if transposed else (np.intp(indices[entry]), row)
            value = data[entry]
            source = dense[source_row]
            target = result[target_row]
            for column in range(len(target)):
                target[column] += value * source[column]


@compile_kernel(INT32_1D, INT32_1D, COMPRESSED_MATRIX, COMPRESSED_MATRIX)
def compute_gram_entries(rows: Array, columns: Array, by_item: CompressedMatrix, by_user: CompressedMatrix) -> Array:
    """Return (XᵀX)[rows, columns], given X [users × items] in both CSC (`by_item`) and CSR (`by_user`) form."""
    item_indptr, users, item_values = by_item
    user_indptr, items, user_values = by_user
    result = np.empty((len(rows), len(columns)), np.float32)
    sums = np.empty(len(item_indptr) - 1, np.float32)
    for row, item in enumerate(rows):
        sums[:] = 0
        for entry in range(item_indptr[item], item_indptr[item + 1]):
            user = users[entry]
            value = item_values[entry]
            for other in range(np.uint32(user_indptr[user]), np.uint32(user_indptr[user + 1])):
                sums[np.uint32(items[other])] += value * user_values[other]
        for position, column in enumerate(columns):
            result[row, position] = sums[np.uint32(column)]
    return result
