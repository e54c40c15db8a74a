"""The state of one side, users or items, during a fit: its initial values, its update and its change of basis."""

import numpy as np
from scipy.linalg import block_diag

from lineartag.models.pooled.components.explicit_mf import model, posterior
from lineartag.models.pooled.components.explicit_mf.block_solver import BlockSolver
from lineartag.models.pooled.components.explicit_mf.posterior import GaussianPosterior, SufficientStatistics
from lineartag.models.pooled.components.explicit_mf.rating_matrix import RatingMatrix
from lineartag.models.pooled.components.explicit_mf.regression import DesignMatrix, PriorRegression
from lineartag.numerics.arrays import replace_values
from lineartag.numerics.linalg import compute_singular_vectors, orthonormalize, scale_matrix
from lineartag.numerics.types import FloatArray

# Without these, σ² would collapse to zero on a handful of ratings, or when all ratings are equal.
NOISE_PRIOR_COUNT = 10
MIN_NOISE = 0.01
# The initial variance that all factors together explain, as a fraction of the variance of the ratings.
INITIAL_FACTOR_VARIANCE = 0.25
# Added to the counts that damp the residuals, so that neither the sparsest nor the densest rows dominate their SVD.
DAMPING_COUNT = 20


class FactorBlock:
    """The posterior of each row of `ratings`, and the prior that the rows share. Every row must have a rating."""

    def __init__(
        self, ratings: RatingMatrix, design: DesignMatrix, initial: GaussianPosterior, shared_variance: FloatArray
    ) -> None:
        self.posterior = initial
        self.prior = PriorRegression(design, len(initial.mean), shared_variance)
        self.shared_variance = shared_variance  # around the prior mean [1 + rank]
        self._prior_scale = np.ones_like(initial.mean)  # each row's prior variance over the shared one
        self._weights = ratings.weights
        self._solver = BlockSolver(ratings)

    def update_posterior(self, other: GaussianPosterior, noise: float, config: model.ExplicitMFConfig) -> float:
        """Update the posterior and the prior, given the other side and σ² = `noise`. Return the new σ²."""
        statistics = SufficientStatistics.from_posterior(self._weights, other)
        prior_mean = self.prior.means
        prior_variance = self.shared_variance * self._prior_scale
        loss = statistics.build_loss(self.posterior.precision_scale / noise, prior_mean, prior_variance)
        mean, squared_error = self._solver.minimize_loss(other, loss, self.posterior.mean)
        variance, covariance = statistics.compute_variances(loss)

        # A row's mean moves with its prior mean by this fraction, and only the remainder informs the regression.
        shrinkage = np.minimum(loss.preconditioner / prior_variance, 1)

        def compute_cross_curvature(prior_change: FloatArray) -> float:
            change = shrinkage * prior_change
            diagonal = np.vecdot(statistics.square_sum, change**2)
            return float(loss.precision @ (self._solver.compute_curvature(other, change) - diagonal))

        gradient = (mean - prior_mean) / prior_variance
        self.prior.take_newton_step(gradient, (1 - shrinkage) / prior_variance, compute_cross_curvature)
        mean += shrinkage * (self.prior.means - prior_mean)

        squares = (mean - self.prior.means) ** 2
        self.shared_variance = ((squares + variance) / self._prior_scale).mean(axis=0)
        distance = squares / self.shared_variance
        variance_ratio = variance / prior_variance
        self._prior_scale = posterior.estimate_prior_scale(distance, variance_ratio, config.scale_prior_count)

        errors = statistics.compute_expected_error(squared_error, mean, variance, covariance)
        total_error = float(self.posterior.precision_scale @ errors) + NOISE_PRIOR_COUNT * noise
        noise = max(total_error / (float(statistics.counts.sum()) + NOISE_PRIOR_COUNT), MIN_NOISE)
        precision_scale = statistics.estimate_precision_scale(errors, noise, config.precision_prior_count)
        self.posterior = GaussianPosterior(mean, variance, covariance, precision_scale)
        return noise

    def change_basis(self, matrix: FloatArray) -> None:
        """Replace each row x with x · `matrix`, which must leave the bias unchanged."""
        mean, variance, covariance, precision_scale = self.posterior
        self.posterior = GaussianPosterior(mean @ matrix, variance @ matrix**2, covariance @ matrix, precision_scale)
        self.shared_variance = self.shared_variance @ matrix**2
        self.prior.change_basis(matrix)


def decorrelate_factors(users: FactorBlock, items: FactorBlock, item_counts: FloatArray) -> None:
    """Change basis, preserving each z · v, so that both sides' factors are uncorrelated, as the posterior assumes.

    The user factors get unit variance, and are ordered by decreasing explained variance.
    """
    z, v = (side.posterior.mean[:, 1:].astype(np.float64) for side in (users, items))
    v -= item_counts @ v / item_counts.sum()
    root = np.linalg.cholesky(z.T @ z / len(z) + np.diag(users.posterior.variance[:, 1:].mean(axis=0)))
    _, eigenvectors = np.linalg.eigh(root.T @ (item_counts * v.T) @ v @ root)
    basis = root @ eigenvectors[:, ::-1]
    # Preserving each factor's sign keeps the regressions' warm starts useful.
    basis = block_diag(1, basis * np.copysign(1, np.diag(basis)))
    items.change_basis(basis.astype(np.float32))
    users.change_basis(np.linalg.inv(basis).T.astype(np.float32))


def initialize_variances(rank: int) -> tuple[FloatArray, FloatArray]:
    """Return the shared prior variances of the users and of the items, each [1 + rank]."""
    users = [model.INITIAL_USER_BIAS_VARIANCE] + [1] * rank
    items = [model.INITIAL_ITEM_BIAS_VARIANCE] + [INITIAL_FACTOR_VARIANCE / rank] * rank
    return np.array(users, np.float32), np.array(items, np.float32)


def initialize_items(ratings: RatingMatrix, features: FloatArray, variance: FloatArray) -> FloatArray:
    """Return the items' initial means [items × (1 + rank)], which save about half the iterations of a random start.

    The biases are shrunken means. Half of the factors are singular vectors of the residuals after those biases, and
    half come from the implicit-feedback `features`.
    """
    weights = ratings.weights
    user_counts = weights.sum(axis=1)
    item_counts = weights.sum(axis=0)
    item_bias = replace_values(weights, weights.data * ratings.values).sum(axis=0)
    item_bias /= item_counts + model.INITIAL_NOISE / model.INITIAL_ITEM_BIAS_VARIANCE
    residuals = ratings.values - item_bias[weights.indices]
    user_bias = replace_values(weights, weights.data * residuals).sum(axis=1)
    user_bias /= user_counts + model.INITIAL_NOISE / model.INITIAL_USER_BIAS_VARIANCE
    residuals -= np.repeat(user_bias, np.diff(weights.indptr))

    rank = len(variance) - 1
    dampings = ((counts + DAMPING_COUNT) ** -0.25 for counts in (user_counts, item_counts))
    damped = scale_matrix(replace_values(weights, weights.data * residuals), *dampings)
    factors = np.hstack([compute_singular_vectors(damped, rank - rank // 2), orthonormalize(features[:, : rank // 2])])
    return np.column_stack([item_bias, factors * np.sqrt(len(item_bias) * variance[1:])])
