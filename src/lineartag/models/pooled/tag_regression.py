"""Ridge regression of item parameters on the items' tags."""

import numpy as np
from scipy.sparse import csr_array

from lineartag.numerics.arrays import scale_rows
from lineartag.numerics.linalg import multiply_matrices, solve_conjugate_gradient
from lineartag.numerics.types import FloatArray

# A tag on this many items of weight 1 gets about half of their common effect, and the rest stays in their residuals.
RIDGE = 10.0
# A tag on about this many items or fewer is shrunk whatever their weight, so that it does not fit their noise.
RARE_TAG_ITEM_COUNT = 4
ITERATION_COUNT = 40


def regress_on_tags(
    values: FloatArray, relevance: csr_array, item_weights: FloatArray, shrinkage: float = 1
) -> tuple[FloatArray, FloatArray]:
    """Minimise Σ_i weight_i ‖δ_i‖² + Σ_g ridge_g ‖W_g‖², where δ = values − Q W.

    Conjugate gradients avoid a tags × tags matrix.

    Args:
        values: The targets [items × columns].
        relevance: Q [items × tags].
        item_weights: The weight of each item in the loss [items].
        shrinkage: A multiplier of every ridge_g.

    Returns:
        W [tags × columns], and δ [items × columns], which is zero for an item of weight 0.
    """
    weighted = scale_rows(relevance, item_weights).T
    curvature = weighted.multiply(relevance.T).sum(axis=1)[:, None]
    item_counts = (np.sign(item_weights) @ relevance.sign())[:, None]
    ridge = shrinkage * (RIDGE + curvature * (RARE_TAG_ITEM_COUNT / np.maximum(item_counts, 1)) ** 2)

    def multiply_hessian(rows: FloatArray) -> FloatArray:  # `rows` has a row for each column of W.
        return np.asarray(multiply_matrices(weighted, multiply_matrices(relevance, rows.T)) + ridge * rows.T).T

    targets = multiply_matrices(weighted, values).T
    solution = solve_conjugate_gradient(multiply_hessian, targets, 1 / (curvature + ridge).T, ITERATION_COUNT).T
    return solution, (values - multiply_matrices(relevance, solution)) * (item_weights > 0)[:, None]
