"""Sparse matrix products, and the iterative solvers that are built on them."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csc_array, csr_array

from lineartag.numerics.arrays import replace_values, scale_rows
from lineartag.numerics.parallel import map_in_threads, partition_rows
from lineartag.numerics.sparse_tables import unpack_matrix
from lineartag.numerics.types import FloatArray

# A smaller product does not repay the time to import Numba. Folding in one user always stays below this.
MIN_NUMBA_MULTIPLICATIONS = 1 << 27
_MIN_VARIANCE_RATIO = 1e-10  # A weaker direction is a rounding error.
_EPSILON = np.float32(1e-20)


def multiply_matrices(matrix: csr_array | csc_array | FloatArray, dense: FloatArray) -> FloatArray:
    """Return `matrix @ dense`. Large sparse products run in Numba, and on several threads if `matrix` is CSR."""
    if isinstance(matrix, np.ndarray) or matrix.nnz * dense.shape[1] < MIN_NUMBA_MULTIPLICATIONS:
        return np.asarray(matrix @ dense)
    from lineartag.numerics.sparse_kernels import add_product

    indptr, indices, data = unpack_matrix(matrix)
    dense = np.ascontiguousarray(dense, np.float32)
    result = np.zeros((matrix.shape[0], dense.shape[1]), np.float32)

    def multiply_rows(rows: slice) -> None:
        add_product((indptr[rows.start : rows.stop + 1], indices, data), dense, result[rows], False)

    if matrix.format == "csc":
        add_product((indptr, indices, data), dense, result, True)
    else:
        max_entries = MIN_NUMBA_MULTIPLICATIONS // 4 // dense.shape[1]
        map_in_threads(multiply_rows, list(partition_rows(indptr, max_entries, len(result))))
    return result


def solve_conjugate_gradient(
    multiply: Callable[[FloatArray], FloatArray], target: FloatArray, preconditioner: FloatArray, iteration_count: int
) -> FloatArray:
    """Approximately solve a batch of positive definite systems A x = b, starting from x = 0.

    Args:
        multiply: Maps x to A x, each [systems × dimensions].
        target: b [systems × dimensions].
        preconditioner: The inverse of A's diagonal, broadcastable to the shape of `target`.
        iteration_count: The number of iterations. There is no convergence test.
    """
    solution = np.zeros_like(target)
    residual = target
    direction = preconditioner * residual
    norm = np.vecdot(residual, direction)
    for remaining in reversed(range(iteration_count)):
        product = multiply(direction)
        step_size = (norm / (np.vecdot(direction, product) + _EPSILON))[:, None]
        solution += step_size * direction
        if remaining:
            residual = residual - step_size * product
            preconditioned = preconditioner * residual
            next_norm = np.vecdot(residual, preconditioned)
            direction = preconditioned + (next_norm / (norm + _EPSILON))[:, None] * direction
            norm = next_norm
    return solution


def compute_singular_vectors(
    matrix: csr_array,
    count: int,
    iteration_count: int = 3,
    min_variance_ratio: float = _MIN_VARIANCE_RATIO,
    multiply: Callable[..., FloatArray] = multiply_matrices,
) -> FloatArray:
    """Approximate the first `count` right singular vectors by randomised subspace iteration, with a fixed seed.

    Args:
        min_variance_ratio: See `orthonormalize`.
        multiply: Computes the product of a sparse and a dense matrix.

    Returns:
        The vectors as columns [columns of `matrix` × count]. Those that `orthonormalize` drops are zero.
    """
    vectors = np.random.default_rng(0).standard_normal((matrix.shape[1], count), np.float32)
    for _ in range(iteration_count):
        vectors = orthonormalize(multiply(matrix.T, multiply(matrix, vectors)), min_variance_ratio)
    return vectors


def orthonormalize(vectors: FloatArray, min_variance_ratio: float = _MIN_VARIANCE_RATIO) -> FloatArray:
    """Return the left singular vectors of `vectors`, largest first.

    A column is zero unless its variance exceeds `min_variance_ratio` times that of the first.
    """
    doubles = vectors.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(doubles.T @ doubles)
    is_nonzero = eigenvalues > min_variance_ratio * eigenvalues.max(initial=0)
    eigenvectors *= is_nonzero / np.sqrt(np.where(is_nonzero, eigenvalues, 1))
    # Fix the arbitrary signs against a constant vector. Otherwise rounding would make a fit depend on the rating unit.
    eigenvectors *= np.copysign(1, np.cos(np.arange(len(vectors))) @ doubles @ eigenvectors)
    return np.asarray(doubles @ eigenvectors[:, ::-1], np.float32)


def scale_matrix(matrix: csr_array, row_scales: FloatArray, column_scales: FloatArray) -> csr_array:
    """Return diag(row_scales) · matrix · diag(column_scales)."""
    return replace_values(matrix, scale_rows(matrix, row_scales).data * column_scales[matrix.indices])
