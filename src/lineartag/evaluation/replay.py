"""Replays a site's feedback in time order, and measures the list that each later visit would have been shown."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.evaluation.metrics import LIST_LENGTH, Lists, Metrics, compute_metrics
from lineartag.evaluation.visits import build_visit_split, find_excluded_items, rank_visits
from lineartag.models.base import ProgressCallback, TrainingSet, split_progress
from lineartag.models.signals import DecayedCounts
from lineartag.numerics.arrays import scale_rows
from lineartag.ranking.retrieval.ranker import select_top_k
from lineartag.training.pipeline import fit_model, fold_in_users
from lineartag.training.timeline import FeedbackLog, Timeline, VisitSample
from lineartag.training.trainer import ModelTrainer, TrainingOptions

SECONDS_PER_HOUR = 3_600
MIN_VISITS = 10


class ReplayOptions(NamedTuple):
    """The protocol of a replay.

    Attributes:
        history_share: The fraction of the visits that are never queried.
        query_count: Up to this many of the later visits are queried, evenly spaced.
        refit_hours: The simulated time between refits.
        include_seen: Lists may repeat the user's own items.
        half_life_hours: The half-lives that each baseline is tried with.
    """

    history_share: float = 0.7
    query_count: int = 1_000
    refit_hours: float = 24
    include_seen: bool = False
    half_life_hours: Sequence[float] = (0.5, 2, 8, 24, 72, 240, 720)


class BaselineResult(NamedTuple):
    metrics: Metrics
    half_life_hours: float  # The best one.


class ReplayResult(NamedTuple):
    model: Metrics
    baselines: dict[str, BaselineResult]
    query_count: int
    refit_count: int


def replay_feedback(
    trainer: ModelTrainer[Any, Any],
    log: FeedbackLog,
    relevance: csr_array,
    options: ReplayOptions,
    progress: ProgressCallback | None = None,
) -> ReplayResult:
    """Measure the model of `trainer` and the baselines. Nothing sees an event or an item before its time."""
    visit_count = len(log.visit_starts) - 1
    first_visit = int(visit_count * options.history_share)
    if visit_count < MIN_VISITS or not first_visit or np.ptp(log.feedback.times) == 0:
        raise InvalidInputError(f"A replay needs feedback with different times, in at least {MIN_VISITS} visits")
    queries = np.arange(first_visit, visit_count, math.ceil((visit_count - first_visit) / options.query_count))
    start_row = int(log.visit_starts[first_visit])
    visits = log.sample_visits(queries, Timeline(log, log.aggregate_rows(slice(start_row)), start_row))
    periods = list(_split_periods(visits, options.refit_hours * SECONDS_PER_HOUR))
    lists: Lists = {}
    for index, period in enumerate(periods):
        sample = visits.select_visits(period)
        is_available = visits.available_times <= sample.times[0]
        known_relevance = scale_rows(relevance, is_available.astype(np.float32)).copy()
        known_relevance.eliminate_zeros()
        past = FeedbackLog(log.feedback.take(slice(sample.start_rows[0])), log.policy, log.publish_times)
        data = TrainingSet(past.interactions, known_relevance, int(log.feedback.users.max()) + 1, log.policy.scale)
        model = fit_model(trainer, data, TrainingOptions(split_progress(progress, index, len(periods))), past).model
        profiles = fold_in_users(model, sample.histories, relevance, len(period))
        period_lists = rank_visits(model, profiles, relevance, sample, np.arange(len(period)), options.include_seen)
        lists |= dict(zip(period.tolist(), period_lists.values(), strict=True))

    split = build_visit_split(visits, relevance, log.policy.scale)
    baselines = {}
    for name, lists_by_half_life in _rank_baselines(log, visits, options).items():
        results = [BaselineResult(compute_metrics(split, lists), hours) for hours, lists in lists_by_half_life.items()]
        baselines[name] = max(results, key=lambda result: result.metrics.ndcg or 0)
    return ReplayResult(compute_metrics(split, lists), baselines, len(queries), len(periods))


def _split_periods(visits: VisitSample, refit_seconds: float) -> Iterator[NDArray[np.intp]]:
    """Yield the indices of the visits that each refit serves."""
    start = 0
    while start < len(visits.times):
        end = max(start + 1, int(np.searchsorted(visits.times, visits.times[start] + refit_seconds)))
        yield np.arange(start, end)
        start = end


def _rank_baselines(log: FeedbackLog, visits: VisitSample, options: ReplayOptions) -> dict[str, dict[float, Lists]]:
    """Return each baseline's lists for each half-life.

    `recent` ranks by the decayed count of all events. `repeat` scales that to at most 1, and adds the user's own count,
    which decays with each of their visits.
    """
    half_lives = np.array(options.half_life_hours) * SECONDS_PER_HOUR
    counts = DecayedCounts.create_empty(half_lives, len(log.publish_times))
    names = ["recent", "repeat"] if options.include_seen else ["recent"]
    lists: dict[str, dict[float, Lists]] = {name: {hours: {} for hours in options.half_life_hours} for name in names}
    previous_row = 0
    for index, row in enumerate(visits.start_rows.tolist()):
        counts = counts.add_events(log.feedback.items[previous_row:row], log.feedback.times[previous_row:row])
        previous_row = row
        history = visits.histories.select_users(np.array([index]))
        own_counts = np.bincount(history.items, history.decayed_counts, len(log.publish_times))
        excluded = find_excluded_items(visits, index, options.include_seen)
        for hours, values in zip(options.half_life_hours, counts.values, strict=True):
            scores = {"recent": values, "repeat": values / values.max() + own_counts}
            for name in names:
                lists[name][hours][index] = select_top_k(scores[name], LIST_LENGTH, excluded).tolist()
    return lists
