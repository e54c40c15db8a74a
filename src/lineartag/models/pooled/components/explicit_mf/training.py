"""Fitting the explicit MF, and folding in users with the item parameters fixed."""

import numpy as np
from scipy.sparse import csr_array

from lineartag.models.base import ProgressCallback, TrainingSet
from lineartag.models.pooled.components.explicit_mf import factor_block, posterior
from lineartag.models.pooled.components.explicit_mf.factor_block import FactorBlock
from lineartag.models.pooled.components.explicit_mf.implicit_features import ImplicitFeatures
from lineartag.models.pooled.components.explicit_mf.model import INITIAL_NOISE, ExplicitMFConfig, ExplicitMFModel
from lineartag.models.pooled.components.explicit_mf.posterior import GaussianPosterior, SufficientStatistics
from lineartag.models.pooled.components.explicit_mf.rating_matrix import RatingMatrix
from lineartag.models.pooled.components.explicit_mf.regression import INTERCEPT_SCALE, DesignMatrix, build_bias_design
from lineartag.models.pooled.components.explicit_mf.svrg import run_svrg_pass
from lineartag.numerics.arrays import pad_array, renumber_indices, replace_values, scatter_rows, take_or_zero
from lineartag.numerics.types import FloatArray, IndexArray

# The minimum of `ExplicitMFModel.unit`, as a fraction of the rating scale, for ratings that are nearly all equal.
MIN_UNIT = 0.05


def fit_explicit_mf(
    data: TrainingSet, config: ExplicitMFConfig, start: ExplicitMFModel | None, progress: ProgressCallback
) -> ExplicitMFModel:
    """Fit the item parameters and the priors, by alternating variational updates of the users and the items.

    Args:
        data: Interactions without a rating contribute only implicit-feedback features.
        start: A warm start, fitted to most of the same interactions, which replaces the first half of the iterations.
            It is ignored unless it has `config.rank`.
        progress: Called with (completed iterations, total iterations).
    """
    item_count = data.relevance.shape[0]
    values = data.interactions.ratings[~np.isnan(data.interactions.ratings)]
    if not len(values):
        return ExplicitMFModel.create_untrained(data.scale)
    mean = float(values.mean(dtype=np.float64))
    unit = max(float(values.std(dtype=np.float64)), MIN_UNIT * data.scale.span)

    matrix = RatingMatrix.from_interactions(data.interactions, (data.user_count, item_count), mean, unit)
    raters, rated, ratings = matrix.drop_unrated().drop_empty()
    tags = data.relevance[rated]
    counts = ratings.weights.sum(axis=0)
    learned_rank = min(config.rank, config.max_learned_rank)
    feature_count = max(config.features_per_factor * learned_rank, config.rank)
    projection, user_features = ImplicitFeatures.fit_transform(matrix.weights[raters], feature_count)
    _, item_features = ImplicitFeatures.fit_transform(matrix.weights.T.tocsr()[rated], feature_count)

    iteration_count = config.iteration_count
    if start is not None and start.rank == config.rank:
        columns = slice(1 + learned_rank)
        *moments, precision_scale = _build_item_posterior(start, data.relevance, rated)
        initial_items = GaussianPosterior._make([*(moment[:, columns] for moment in moments), precision_scale])
        user_variance = start.user_variance[columns]
        item_variance = start.item_variance[:, columns].max(axis=0)
        noise = start.noise
        iteration_count -= iteration_count // 2
    else:
        user_variance, item_variance = factor_block.initialize_variances(learned_rank)
        item_means = factor_block.initialize_items(ratings, item_features, item_variance)
        initial_items = GaussianPosterior.from_point(item_means)
        noise = INITIAL_NOISE
    initial_users = GaussianPosterior.from_point(np.zeros((len(raters), 1 + learned_rank), np.float32))
    users = FactorBlock(ratings, DesignMatrix([user_features]), initial_users, user_variance)
    items = FactorBlock(ratings.transpose(), _build_item_design(item_features, tags), initial_items, item_variance)

    for iteration in range(1, iteration_count + 1):
        noise = users.update_posterior(items.posterior, noise, config)
        noise = items.update_posterior(users.posterior, noise, config)
        factor_block.decorrelate_factors(users, items, counts)
        progress(iteration, iteration_count)

    bias = items.posterior.mean[:, 0]
    factors = _append_fixed_factors(items.posterior.mean[:, 1:], item_features, counts, config)
    variance = pad_array(items.posterior.variance, len(rated), 1 + config.rank)
    # Regress the biases on the tags, weighting each item by its ratings, as the RMSE does.
    bias_coefficients, bias_errors = build_bias_design(tags).fit_ridge(bias[:, None], counts, config.tag_bias_penalty)
    # Decompose the factors as v₀ + Wᵀ q_i + δ_i. An item with few ratings has uncertain factors, and a lower weight.
    design = DesignMatrix([np.full((len(rated), 1), INTERCEPT_SCALE, np.float32), tags])
    coefficients, residuals = design.fit_ridge(factors, counts / (counts + counts.mean()), config.tag_factor_penalty)
    prior_coefficients = pad_array(users.prior.coefficients, 1 + feature_count, 1 + config.rank)
    return ExplicitMFModel(
        low=data.scale.low,
        high=data.scale.high,
        mean=mean,
        unit=unit,
        noise=noise,
        tag_factors=coefficients[1:],
        bias_coefficients=bias_coefficients,
        common_factors=INTERCEPT_SCALE * coefficients[0],
        new_item_variance=(np.hstack([bias_errors, residuals]) ** 2 + variance).mean(axis=0),
        item_bias=scatter_rows(bias, rated, item_count),
        item_factors=scatter_rows(residuals, rated, item_count),
        item_variance=scatter_rows(variance, rated, item_count),
        item_precision_scale=scatter_rows(items.posterior.precision_scale, rated, item_count),
        implicit_embeddings=projection.embeddings @ prior_coefficients,
        implicit_activity=projection.activity @ prior_coefficients,
        implicit_offset=projection.offset @ prior_coefficients,
        user_variance=np.pad(users.shared_variance, (0, config.rank - learned_rank), constant_values=1),
    )


def fold_in_explicit_mf(
    model: ExplicitMFModel, data: TrainingSet, config: ExplicitMFConfig
) -> tuple[FloatArray, FloatArray]:
    """Learn each user from only `model`, that user's interactions, and their items' rows of `data.relevance`.

    Returns:
        b_u [users], on the rating scale, and z_u [users × rank]. Both are zero for a user without interactions.
    """
    items, columns = renumber_indices(data.interactions.items, data.relevance.shape[0])
    users, rows = renumber_indices(data.interactions.users, data.user_count)
    renumbered = data.interactions._replace(users=rows, items=columns)
    matrix = RatingMatrix.from_interactions(renumbered, (len(users), len(items)), model.mean, model.unit)
    embeddings = take_or_zero(model.implicit_embeddings, items)
    projection = ImplicitFeatures(embeddings, model.implicit_activity, model.implicit_offset)
    prior_mean = projection.transform_rows(matrix.weights)

    ratings = matrix.drop_unrated()
    item_posterior = _build_item_posterior(model, data.relevance, items)
    statistics = SufficientStatistics.from_posterior(ratings.weights, item_posterior)
    prior_variance = model.user_variance
    loss = statistics.build_loss(np.ones(len(users), np.float32) / model.noise, prior_mean, prior_variance)
    mean, squared_error = run_svrg_pass(ratings, item_posterior, loss, prior_mean)
    for _ in range(config.fold_in_pass_count - 1):
        # Re-estimate each user's precision scale and prior scale, as a fit does.
        variance, covariance = statistics.compute_variances(loss)
        errors = statistics.compute_expected_error(squared_error, mean, variance, covariance)
        precision_scale = statistics.estimate_precision_scale(errors, model.noise, config.precision_prior_count)
        distance = np.square(mean - prior_mean) / model.user_variance
        prior_scale = posterior.estimate_prior_scale(distance, variance / prior_variance, config.scale_prior_count)
        prior_variance = model.user_variance * prior_scale
        loss = statistics.build_loss(precision_scale / model.noise, prior_mean, prior_variance)
        mean, squared_error = run_svrg_pass(ratings, item_posterior, loss, mean)

    bias = model.unit * (mean[:, 0] + np.vecdot(mean[:, 1:], model.common_factors))
    return scatter_rows(bias, users, data.user_count), scatter_rows(mean[:, 1:], users, data.user_count)


def _build_item_posterior(model: ExplicitMFModel, relevance: csr_array, items: IndexArray) -> GaussianPosterior:
    bias, factors = model.compute_item_means(relevance, items)
    variance = take_or_zero(model.item_variance, items)
    precision_scale = take_or_zero(model.item_precision_scale, items)
    is_unrated = precision_scale == 0
    variance[is_unrated] = model.new_item_variance
    precision_scale[is_unrated] = 1
    mean = np.column_stack([bias, model.common_factors + factors])
    return GaussianPosterior(mean, variance, np.zeros_like(variance), precision_scale)


def _build_item_design(features: FloatArray, tags: csr_array) -> DesignMatrix:
    """Only the items' prior has an intercept, so that the mean user's factors stay at zero."""
    rms_norm = max(float(tags.data @ tags.data) / len(features), 1) ** 0.5
    with_intercept = np.pad(features, ((0, 0), (0, 1)), constant_values=3)
    return DesignMatrix([with_intercept, replace_values(tags, tags.data / rms_norm)])


def _append_fixed_factors(
    learned: FloatArray, features: FloatArray, counts: FloatArray, config: ExplicitMFConfig
) -> FloatArray:
    """Extend the `learned` factors to `config.rank` with the items' normalised implicit-feedback `features`."""
    features = features[:, : config.rank - learned.shape[1]]
    variance = config.fixed_variance_ratio * float(np.average(np.vecdot(learned, learned), weights=counts))
    norms = np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 0.01)
    return np.hstack([learned, variance**0.5 * features / norms])
