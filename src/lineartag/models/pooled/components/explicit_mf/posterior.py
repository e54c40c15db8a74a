"""The variational posterior of one side, users or items, with the other side fixed.

A row is x = (bias, factors). Each row of the other side gives it an input y = (1, factors) and an offset, its bias:

    r = offset + x · y + noise,    Var(noise) = σ² / (decay weight · s_row · s_other)
    x ~ N(prior mean, diag(prior variance)),    with the factors' prior variances scaled per row

where s is a row's precision scale. Below, w = decay weight · s_other.

The posterior treats a row's factors as independent of one another, so that all costs are linear in the rank. It keeps
their covariance with the bias: if a user's few items are similar, the bias and the factors explain the same ratings,
and ignoring that would prune most factors on sparse data.

Arrays are [rows × (1 + rank)] unless noted, with the bias in column 0.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from lineartag.numerics.linalg import multiply_matrices
from lineartag.numerics.types import FloatArray


class GaussianPosterior(NamedTuple):
    mean: FloatArray
    variance: FloatArray
    covariance: FloatArray  # of each factor with the bias; column 0 is zero
    precision_scale: FloatArray  # s, which is σ² over the row's own noise variance [rows]

    @classmethod
    def from_point(cls, mean: FloatArray) -> Self:
        """Return a posterior with zero variance and s = 1."""
        return cls(mean, np.zeros_like(mean), np.zeros_like(mean), np.ones(len(mean), np.float32))

    def build_inputs(self) -> FloatArray:
        """Return y for each row."""
        return _replace_bias(self.mean, 1)


class QuadraticLoss(NamedTuple):
    """The loss of each row, whose minimum is its posterior mean:

    precision · Σ w (r − offset − x · y)² / 2 + quadratic_term · x² / 2 − linear_term · x
    """

    precision: FloatArray  # [rows]
    quadratic_term: FloatArray
    linear_term: FloatArray
    preconditioner: FloatArray  # the inverse of the Hessian's diagonal


class SufficientStatistics(NamedTuple):
    """Moments of the other side's posterior, summed over each row's ratings."""

    counts: FloatArray  # Σ decay weight [rows]
    input_sum: FloatArray  # Σ w y
    square_sum: FloatArray  # Σ w y²
    variance_sum: FloatArray  # Σ w Var(y)
    offset_variance_sum: FloatArray  # Σ w Var(offset) [rows]
    covariance_sum: FloatArray  # Σ w Cov(y, offset)

    @classmethod
    def from_posterior(cls, weights: csr_array, other: GaussianPosterior) -> Self:
        """Sum `other` over the ratings whose decay weights are `weights` [rows × other rows]."""
        scale = other.precision_scale[:, None]
        inputs = other.build_inputs()
        variance_sum = multiply_matrices(weights, scale * other.variance)
        return cls(
            counts=weights @ np.ones(weights.shape[1], np.float32),
            input_sum=multiply_matrices(weights, scale * inputs),
            square_sum=multiply_matrices(weights, scale * inputs**2),
            variance_sum=_replace_bias(variance_sum, 0),
            offset_variance_sum=variance_sum[:, 0],
            covariance_sum=multiply_matrices(weights, scale * other.covariance),
        )

    def build_loss(self, precision: FloatArray, prior_mean: FloatArray, prior_variance: FloatArray) -> QuadraticLoss:
        """Return each row's loss, given its noise `precision` s / σ² [rows]."""
        quadratic_term = precision[:, None] * self.variance_sum + 1 / prior_variance
        linear_term = prior_mean / prior_variance - precision[:, None] * self.covariance_sum
        diagonal = precision[:, None] * self.square_sum + quadratic_term
        return QuadraticLoss(precision, quadratic_term, linear_term, 1 / diagonal)

    def compute_variances(self, loss: QuadraticLoss) -> tuple[FloatArray, FloatArray]:
        """Return the posterior's variance and covariance. Given the factors, the bias is constant − slope · factors."""
        coupling = _replace_bias(loss.precision[:, None] * self.input_sum, 0)
        slope = coupling * loss.preconditioner[:, :1]
        # The Schur complement is at least `quadratic_term`, except for rounding errors.
        variance = np.reciprocal(np.maximum(np.reciprocal(loss.preconditioner) - slope * coupling, loss.quadratic_term))
        covariance = -slope * variance
        variance[:, 0] -= np.vecdot(slope, covariance)
        return variance, covariance

    def compute_expected_error(
        self, squared_error: FloatArray, mean: FloatArray, variance: FloatArray, covariance: FloatArray
    ) -> FloatArray:
        """Return E Σ w (r − r̂)² [rows]: the `squared_error` of the means, plus the variance from both posteriors."""
        from_row = np.vecdot(self.square_sum, variance) + 2 * np.vecdot(self.input_sum, covariance)
        from_other = np.vecdot(self.variance_sum, mean**2 + variance) + 2 * np.vecdot(self.covariance_sum, mean)
        return np.asarray(squared_error + np.maximum(from_row + (from_other + self.offset_variance_sum), 0))

    def estimate_precision_scale(self, expected_error: FloatArray, noise: float, prior_count: float) -> FloatArray:
        """Return s [rows], shrunk towards 1 by `prior_count` pseudo-ratings."""
        return np.asarray(np.divide(prior_count + self.counts, prior_count + expected_error / noise))


def estimate_prior_scale(distance: FloatArray, variance_ratio: FloatArray, prior_count: float) -> FloatArray:
    """Return each row's prior variance over the shared one, by MacKay's update. The bias keeps a scale of 1.

    Args:
        distance: (mean − prior mean)² / shared prior variance.
        variance_ratio: Posterior variance / prior variance.
        prior_count: Pseudo-factors that shrink the scale towards 1.
    """
    scale = (prior_count + distance[:, 1:].sum(axis=1)) / (prior_count + (1 - variance_ratio[:, 1:]).sum(axis=1))
    return _replace_bias(np.broadcast_to(scale[:, None], distance.shape), 1)


def _replace_bias(array: FloatArray, value: float) -> FloatArray:
    result = array.copy()
    result[:, 0] = value
    return result
