"""Closed-form profiles that are sums over a user's interactions. They need no JAX.

They serve anonymous visitors, and show which ratings account for a tag weight.
"""

import numpy as np
from scipy.sparse import csr_array

from lineartag.models.base import Profiles
from lineartag.numerics.types import FloatArray

# A user's bias is shrunk as if they had also given this many average ratings.
BIAS_PRECISION = 5


def sum_attributions(attributions: Profiles) -> Profiles:
    """Return the one-row profile that the rows of `Model.attribute` add up to."""
    ones = csr_array(np.ones((1, len(attributions.bias)), np.float32))
    *columns, recent = attributions
    return Profiles._make([*(ones @ column for column in columns), recent])


def center_residuals(residuals: FloatArray, recency: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return one user's `residuals` minus the user's bias, and their weights. A NaN residual has weight 0."""
    weights = recency * ~np.isnan(residuals)
    residuals = np.nan_to_num(residuals)
    return residuals - weights @ residuals / (weights.sum() + BIAS_PRECISION), weights


def attribute_ridge_solution(
    vectors: FloatArray, weights: FloatArray, precision: FloatArray, targets: FloatArray
) -> FloatArray:
    """Return each sample's contribution [samples × rank] to the z that minimises

    Σ_j weights_j · (targets_j − z · vectors_j)² + Σ_k precision_k · z_k²
    """
    root_weights = np.sqrt(weights)[:, None]
    prior_scale = 1 / np.sqrt(precision)
    design = (vectors * root_weights * prior_scale).astype(np.float64)
    sample_count, rank = design.shape
    if sample_count < rank:  # The dual system is the smaller one.
        solved = np.linalg.solve(design @ design.T + np.eye(sample_count), design)
    else:
        solved = design @ np.linalg.inv(design.T @ design + np.eye(rank))
    return np.asarray(solved * prior_scale * root_weights * targets[:, None], np.float32)
