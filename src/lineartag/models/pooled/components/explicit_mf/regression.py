"""Multi-output ridge regressions by conjugate gradients, which never form a features × features matrix."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_array

from lineartag.numerics.arrays import replace_values
from lineartag.numerics.linalg import multiply_matrices, solve_conjugate_gradient
from lineartag.numerics.types import FloatArray

PRIOR_CG_ITERATIONS = 4
RIDGE_CG_ITERATIONS = 15
# The value of the constant feature. It is large, so that the intercept is hardly penalised.
INTERCEPT_SCALE = 10


class DesignMatrix:
    """F [rows × features], as the horizontal concatenation of dense or sparse feature groups."""

    def __init__(self, groups: Sequence[FloatArray | csr_array]) -> None:
        self._groups = groups
        self._squares = [group * group for group in groups]
        self.group_sizes = [group.shape[1] for group in groups]

    def split_by_group(self, coefficients: FloatArray) -> list[FloatArray]:
        return np.split(coefficients, np.cumsum(self.group_sizes)[:-1])

    def multiply(self, coefficients: FloatArray) -> FloatArray:
        """Return F B, for B [features × outputs]."""
        first, *others = map(multiply_matrices, self._groups, self.split_by_group(coefficients))
        return np.asarray(sum(others, first))

    def multiply_transposed(self, values: FloatArray) -> FloatArray:
        """Return Fᵀ Y, for Y [rows × outputs]."""
        return np.vstack([multiply_matrices(group.T, values) for group in self._groups])

    def solve_ridge(
        self, weights: FloatArray, penalty: FloatArray, target: FloatArray, start: FloatArray, iteration_count: int
    ) -> FloatArray:
        """Iterate from `start` towards the B with (Fᵀ diag(weights) F + penalty) B = target, output by output."""

        def multiply_hessian(rows: FloatArray) -> FloatArray:  # [outputs × features]
            return (self.multiply_transposed(weights * self.multiply(rows.T)) + penalty * rows.T).T

        diagonal = np.vstack([multiply_matrices(squares.T, weights) for squares in self._squares]) + penalty
        residual = target - multiply_hessian(start.T).T
        change = solve_conjugate_gradient(multiply_hessian, residual.T, np.reciprocal(diagonal).T, iteration_count)
        return start + change.T

    def fit_ridge(self, values: FloatArray, weights: FloatArray, penalty: float) -> tuple[FloatArray, FloatArray]:
        """Return the coefficients and residuals for `values` [rows × outputs]. `weights` are scaled to a mean of 1."""
        weights = (weights / weights.mean())[:, None]
        target = self.multiply_transposed(weights * values)
        penalties = np.array(penalty, np.float32)
        coefficients = self.solve_ridge(weights, penalties, target, np.zeros_like(target), RIDGE_CG_ITERATIONS)
        return coefficients, values - self.multiply(coefficients)


def build_bias_design(relevance: csr_array) -> DesignMatrix:
    """Return the features of an item's bias: a constant, log(1 + Σ_g q_ig), and each q_ig / √Σ_g q_ig."""
    totals = relevance.sum(axis=1)
    normalized = relevance.data / np.repeat(np.sqrt(np.maximum(totals, 1)), np.diff(relevance.indptr))
    dense_features = np.column_stack([np.full_like(totals, INTERCEPT_SCALE), np.log1p(totals)])
    return DesignMatrix([dense_features, replace_values(relevance, normalized)])


class PriorRegression:
    """The rows' prior means F B, with a prior variance of B that is learned per feature group and output."""

    def __init__(self, design: DesignMatrix, row_count: int, initial_variance: FloatArray) -> None:
        self._design = design
        self.coefficients = np.zeros((sum(design.group_sizes), len(initial_variance)), np.float32)  # B
        self.means = np.zeros((row_count, len(initial_variance)), np.float32)  # F B
        self._variances = np.tile(initial_variance, (len(design.group_sizes), 1))  # [groups × outputs]
        self._probe = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), self.means.shape)
        self._probe_solution = np.zeros_like(self.coefficients)

    def take_newton_step(
        self, gradient: FloatArray, weights: FloatArray, compute_cross_curvature: Callable[[FloatArray], float]
    ) -> None:
        """Increase the log evidence in B, then re-estimate B's prior variances.

        Args:
            gradient: The gradient of the log evidence in each prior mean [rows × outputs].
            weights: The diagonal of its negative Hessian [rows × outputs].
            compute_cross_curvature: Returns the curvature along a change of the means that the diagonal omits. The
                outputs are solved separately, which overshoots if they are correlated, so the step is shortened by it.
        """
        design = self._design
        penalty = np.repeat(np.reciprocal(self._variances), design.group_sizes, axis=0)
        target = design.multiply_transposed(gradient + weights * self.means)
        solution = design.solve_ridge(weights, penalty, target, self.coefficients, PRIOR_CG_ITERATIONS)
        change = solution - self.coefficients
        mean_change = design.multiply(change)
        curvature = float((weights * mean_change**2).sum() + (penalty * change**2).sum())
        cross_curvature = compute_cross_curvature(mean_change)
        step_size = curvature / (curvature + cross_curvature) if cross_curvature > 0 else 1.0
        self.coefficients = self.coefficients + step_size * change
        self.means = self.means + step_size * mean_change

        # MacKay's update: a group's variance is ‖B‖² over its effective degrees of freedom. Those are the trace of the
        # hat matrix, which Hutchinson's estimator obtains by regressing random signs.
        probe = design.multiply_transposed(np.sqrt(weights) * self._probe)
        self._probe_solution = design.solve_ridge(weights, penalty, probe, self._probe_solution, PRIOR_CG_ITERATIONS)
        degrees_of_freedom = np.maximum(self._sum_by_group(probe * self._probe_solution), 0)
        self._variances = (self._sum_by_group(self.coefficients**2) + self._variances) / (degrees_of_freedom + 1)

    def change_basis(self, matrix: FloatArray) -> None:
        self.coefficients = self.coefficients @ matrix
        self.means = self.means @ matrix
        self._variances = self._variances @ matrix**2

    def _sum_by_group(self, values: FloatArray) -> FloatArray:
        return np.array([group.sum(axis=0) for group in self._design.split_by_group(values)])
