"""Fitting the paper's models to all ratings, and folding in users with the item parameters fixed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.models.base import Interactions, Profiles, ProgressCallback, TrainingSet
from lineartag.models.paper.dense_models import DenseModel, LatentModel, SoftModel, soften_relevance
from lineartag.models.paper.dense_sgd import run_dense_sgd
from lineartag.models.paper.model import BASELINE_MODEL_NAMES, PaperConfig, PaperModel
from lineartag.models.paper.sgd import Parameters, SgdOptions, StepOptions, Targets
from lineartag.models.paper.sparse_sgd import run_sparse_sgd
from lineartag.numerics.arrays import encode_entries, encode_pairs, scatter_rows
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.records import MAX_MAGNITUDE

# The dense kernel is much faster once the mean item has this many tags and this fraction of all, as in the Tag Genome.
MIN_DENSE_TAG_COUNT = 200
MIN_DENSE_TAG_FRACTION = 0.2


class _Problem(NamedTuple):
    """The training problem restricted to the rated items, with the model's item parameters applied."""

    user_count: int
    items: IndexArray  # The rated items, sorted.
    targets: Targets  # r_ui − μ − b_i, with each item as its position in `items`
    relevance: csr_array  # q · c [rated items × tags]


def fit_paper_model(
    name: str, data: TrainingSet, config: PaperConfig, progress: ProgressCallback | None = None, *, soft: bool = False
) -> tuple[PaperModel, Profiles]:
    """Fit the item and user parameters jointly.

    Args:
        name: One of SERVED_MODEL_NAMES or BASELINE_MODEL_NAMES.
        data: Interactions without a rating are ignored. The baselines use only the number of tags, as their rank.
        progress: Called with (completed epochs, total epochs).
        soft: Replace `data.relevance` with the soft relevances of `dense_models`.
    """
    ratings = _select_ratings(data.interactions)
    total = ratings.ratings.sum(dtype=np.float64) + config.mean_prior_count * data.scale.midpoint
    mean = float(total / (len(ratings.ratings) + config.mean_prior_count))
    model = replace(PaperModel.create_untrained(name, data.scale), mean=mean, config=config)
    problem = _build_problem(model, replace(data, interactions=ratings))
    is_latent = name in BASELINE_MODEL_NAMES
    step = StepOptions(config.learning_rate, config.regularization, model.has_biases, model.has_biases)
    options = SgdOptions(step, config.epoch_count, is_latent or model.has_adjustments, progress)
    item_count, tag_count = data.relevance.shape

    if is_latent:
        factors = initialize_factors(problem.targets, data.user_count, tag_count, config.factor_deviation)
        learned = run_dense_sgd(problem.targets, *factors, np.ones((1, tag_count), np.float32), options)
        model = LatentModel(**vars(model), item_factors=scatter_rows(learned.item_weights, problem.items, item_count))
    elif soft:
        learned = _run_dense_tag_sgd(problem, soften_relevance(problem.relevance), options)
        offsets = scatter_rows(learned.item_weights - 1, problem.items, item_count)
        model = SoftModel(**vars(model), adjustment_offsets=offsets)
    else:
        learned = _run_tag_sgd(problem, options)
        if model.has_adjustments:
            keys = encode_entries(problem.relevance, problem.items)
            model = replace(model, adjustment_keys=keys, adjustments=learned.item_weights)
    model = replace(model, item_bias=scatter_rows(learned.item_bias * model.rating_unit, problem.items, item_count))
    return model, _build_profiles(model, learned, item_count)


def fold_in_users(model: PaperModel, interactions: Interactions, relevance: csr_array, user_count: int) -> Profiles:
    """Learn each user's profile from zero, as a function of only `model`, `relevance` and that user's ratings."""
    if isinstance(model, DenseModel):
        raise InvalidInputError("soft relevances and latent factors are for evaluation only, and have no fold-in")
    problem = _build_problem(model, TrainingSet(_select_ratings(interactions), relevance, user_count, model.scale))
    config = model.config
    step = StepOptions(config.fold_in_learning_rate, config.regularization, model.has_biases, learns_item_bias=False)
    options = SgdOptions(step, config.fold_in_epoch_count)
    learned = run_sparse_sgd(problem.targets, problem.relevance, user_count, options)
    return _build_profiles(model, learned, relevance.shape[0])


def compute_shuffle_keys(items: IndexArray) -> IndexArray:
    """Return sort keys that put `items` in a fixed pseudo-random order, by Fibonacci hashing.

    Catalogues tend to list popular items first, and SGD is biased towards the last ratings that it visits.
    """
    return (items.astype(np.int64) * 1_327_217_885 % 2**31).astype(np.int32)


def initialize_factors(targets: Targets, user_count: int, rank: int, deviation: float) -> tuple[FloatArray, FloatArray]:
    """Draw the baselines' user and item factors with a fixed seed. A user without ratings gets zeros."""
    rng = np.random.default_rng(0)
    raters = np.unique(targets.users)
    rater_factors = rng.normal(0, deviation, (len(raters), rank)).astype(np.float32)
    item_factors = rng.normal(0, deviation, (targets.items.max(initial=-1) + 1, rank)).astype(np.float32)
    return scatter_rows(rater_factors, raters, user_count), item_factors


def _select_ratings(interactions: Interactions) -> Interactions:
    lengths = [len(column) for column in interactions]
    if len(set(lengths)) > 1:
        raise InvalidInputError(f"the columns of the interactions must have equal lengths, got {lengths}")
    if (np.abs(interactions.ratings) > MAX_MAGNITUDE).any():
        raise InvalidInputError(f"a rating must be a finite number within ±{MAX_MAGNITUDE:,.0f}")
    return interactions.take(~np.isnan(interactions.ratings))


def _build_problem(model: PaperModel, data: TrainingSet) -> _Problem:
    keys = encode_pairs(data.interactions.users, compute_shuffle_keys(data.interactions.items))
    ratings = data.interactions.take(np.argsort(keys))
    items, positions = np.unique(ratings.items, return_inverse=True)
    residuals = (ratings.ratings - model.compute_item_baseline(ratings.items)) / model.rating_unit
    targets = Targets(ratings.users, positions.astype(np.int32), residuals)
    return _Problem(data.user_count, items, targets, model.adjust_relevance(data.relevance[items], items))


def _run_tag_sgd(problem: _Problem, options: SgdOptions) -> Parameters:
    """Return the result of `run_sparse_sgd`, computed by whichever kernel is faster."""
    relevance = problem.relevance
    if relevance.nnz <= relevance.shape[0] * max(MIN_DENSE_TAG_COUNT, MIN_DENSE_TAG_FRACTION * relevance.shape[1]):
        return run_sparse_sgd(problem.targets, relevance, problem.user_count, options)
    learned = _run_dense_tag_sgd(problem, relevance.toarray(), options)
    return learned._replace(item_weights=learned.item_weights[relevance.tocoo().coords])


def _run_dense_tag_sgd(problem: _Problem, relevance: FloatArray, options: SgdOptions) -> Parameters:
    """Train from p = 0 and c = 1 on the dense q [rated items × tags]. The returned `item_weights` are c = v / q."""
    user_weights = np.zeros((problem.user_count, relevance.shape[1]), np.float32)
    learned = run_dense_sgd(problem.targets, user_weights, relevance, relevance, options)
    adjustments = np.divide(learned.item_weights, relevance, out=np.ones_like(relevance), where=relevance != 0)
    return learned._replace(item_weights=adjustments)


def _build_profiles(model: PaperModel, learned: Parameters, item_count: int) -> Profiles:
    """Convert the user parameters from the paper's scale to that of `model`."""
    weights = learned.user_weights * model.rating_unit
    factors = np.zeros((weights.shape[0], 0), np.float32)
    if isinstance(model, LatentModel):
        factors = weights
        weights = csr_array(factors.shape, dtype=np.float32)
    history = csr_array((len(factors), item_count), dtype=np.float32)
    return Profiles(learned.user_bias * model.rating_unit, csr_array(weights), factors, history)
