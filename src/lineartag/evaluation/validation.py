"""A refit's metrics on held-out events, with their sampling uncertainty."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from lineartag.evaluation import metrics
from lineartag.evaluation.metrics import EvaluationResult, EvaluationSplit, Lists, Metrics
from lineartag.evaluation.visits import build_visit_split, rank_by_recent_likes, rank_visits
from lineartag.models.base import Interactions, Model, TrainingSet
from lineartag.training.holdout import TemporalHoldout
from lineartag.training.pipeline import fold_in_users
from lineartag.training.timeline import VisitSample

# The sizes of the samples of users on which predicted ratings and lists are measured.
MAX_RATING_USERS = 20_000
MAX_LIST_USERS = 2_000
MAX_VISITS = 1_000


class Uncertainty(msgspec.Struct, frozen=True):
    """The sampling uncertainty of one metric.

    Attributes:
        standard_error: The standard error of the model's metric.
        z_score: The paired difference from popularity, in standard deviations. Positive if the model is better.
    """

    standard_error: float
    z_score: float


class Validation(msgspec.Struct, frozen=True):
    """The metrics of a model and of the popularity baseline on the same held-out events.

    Attributes:
        users: The number of users whose lists were measured.
        ratings: The number of ratings that were measured.
        uncertainty: By metric, "ndcg" or "rmse". Empty for versions that were stored without it.
        is_temporal: The held-out events are the site's latest visits. `users` then counts visits, and popularity is
            recent popularity, with the half-life that does best on them.
    """

    users: int
    ratings: int
    model: Metrics
    popularity: Metrics
    uncertainty: dict[str, Uncertainty] = {}
    is_temporal: bool = False


def validate_model(model: Model, train: TrainingSet, held_out: Interactions | TemporalHoldout) -> Validation:
    """Measure `model`, which was fitted to `train`, and popularity on a sample of `held_out`."""
    if isinstance(held_out, TemporalHoldout):
        return _validate_visits(model, train, held_out.visits)
    step = int(held_out.users.max(initial=0)) // MAX_RATING_USERS + 1
    sampled_train = train.interactions.take(train.interactions.users % step == 0)
    profiles = fold_in_users(model, sampled_train, train.relevance, train.user_count)
    held_out = held_out.take(held_out.users % step == 0)
    split = EvaluationSplit(train.interactions, held_out, train.relevance, train.relevance.shape[0], train.scale)
    users = np.unique(split.select_liked(held_out).users)
    users = users[:: math.ceil(len(users) / MAX_LIST_USERS) or 1]
    result = metrics.evaluate_model(model, profiles, split, users)
    return _compare_results(split, result, metrics.evaluate_popularity(split, users), np.arange(train.user_count))


def _validate_visits(model: Model, train: TrainingSet, visits: VisitSample) -> Validation:
    """Measure the default list, which leaves out seen items."""
    relevance = train.relevance
    visits = visits.select_visits(np.arange(0, len(visits.users), math.ceil(len(visits.users) / MAX_VISITS) or 1))
    profiles = fold_in_users(model, visits.histories, relevance, len(visits.users))
    split = build_visit_split(visits, relevance, train.scale, drop_repeats=True)
    rated = split.select_rated()

    def build_result(lists: Lists, predicted: NDArray[np.floating]) -> EvaluationResult:
        return EvaluationResult(metrics.compute_metrics(split, lists, predicted), lists, predicted)

    predicted = metrics.predict_ratings(model, profiles, relevance, rated.users, rated.items)
    indices = np.unique(split.select_liked(split.held_out).users)
    result = build_result(rank_visits(model, profiles, relevance, visits, indices), predicted)
    item_means = metrics.compute_item_means(train.interactions, relevance.shape[0], train.scale)[rated.items]
    baselines = [build_result(lists, item_means) for lists in rank_by_recent_likes(visits, indices)]
    baseline = max(baselines, key=lambda baseline: baseline.metrics.ndcg or 0)
    return msgspec.structs.replace(_compare_results(split, result, baseline, visits.users), is_temporal=True)


def _compare_results(
    split: EvaluationSplit, result: EvaluationResult, baseline: EvaluationResult, real_users: NDArray[np.integer]
) -> Validation:
    """`real_users` maps the users of `split` to those of the site, since one user's errors are correlated."""
    users = np.intersect1d(split.select_liked(split.held_out).users, np.array(list(result.lists), np.int32))
    uncertainty = {}
    if result.metrics.ndcg is not None:
        gains = metrics.compute_list_scores(split, result.lists)[:, 0]
        differences = gains - metrics.compute_list_scores(split, baseline.lists)[:, 0]
        z_score = _compute_z_score(np.bincount(real_users[users], differences).astype(np.float64))
        uncertainty["ndcg"] = Uncertainty(_compute_standard_error(gains, clusters=real_users[users]), z_score)
    if result.metrics.rmse:
        errors = metrics.compute_squared_errors(split, result.predicted)
        mse_standard_error = _compute_standard_error(errors, clusters=real_users[split.select_rated().users])
        z_score = _compute_z_score(metrics.compute_squared_errors(split, baseline.predicted) - errors)
        # The delta method, for sqrt(MSE).
        uncertainty["rmse"] = Uncertainty(mse_standard_error / (2 * result.metrics.rmse), z_score)
    return Validation(len(users), len(result.predicted), result.metrics, baseline.metrics, uncertainty)


def is_finite(model: Model) -> bool:
    """Return True if no parameter of `model` is NaN or infinite."""
    return all(np.isfinite(array).all() for array in model.to_arrays().values() if array.dtype.kind == "f")


def _compute_standard_error(values: NDArray[np.float64], clusters: NDArray[np.integer]) -> float:
    """Return the cluster-robust standard error of the mean of `values`. One user's errors are correlated."""
    cluster_sums = np.bincount(clusters, weights=values - values.mean())
    return float(np.linalg.norm(cluster_sums)) / len(values)


def _compute_z_score(differences: NDArray[np.float64]) -> float:
    """Return the statistic of the sign-flip test. It is at most sqrt(n), so a few samples are never significant."""
    norm = float(np.linalg.norm(differences))
    return float(differences.sum()) / norm if norm else 0.0
