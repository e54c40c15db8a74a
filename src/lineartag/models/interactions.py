"""Aggregation of raw feedback into the interactions that models are fitted to, and their assignment to folds."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lineartag.models.base import Interactions
from lineartag.numerics.arrays import batch_by_user, encode_pairs
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.records import FeedbackKind, FeedbackPolicy, RatingScale

FEEDBACK_KINDS = tuple(FeedbackKind)
SECONDS_PER_DAY = 86_400
# A reloaded page or a robot must not outweigh the rest of a user's feedback.
MAX_INTERACTION_WEIGHT = 20.0
MIN_RECENCY = 1e-3
# A visit is one user's events at one time. See `Interactions.decayed_counts`.
VISIT_DECAY = 0.8
MAX_EVENT_COUNT = 1_000


class FeedbackColumns(NamedTuple):
    """Raw feedback. The order of the rows breaks ties between equal times."""

    users: IndexArray
    items: IndexArray
    kinds: IndexArray  # Indices into FEEDBACK_KINDS.
    values: FloatArray
    times: NDArray[np.float64]  # Unix seconds.

    def take(self, rows: NDArray[Any] | slice) -> "FeedbackColumns":
        """Return the rows that an index array, a boolean mask or a slice selects."""
        return FeedbackColumns._make(column[rows] for column in self)

    def compute_ratings(self, scale: RatingScale) -> FloatArray:
        """Return each row's rating, where a like is the scale's maximum and a dislike its minimum, or else NaN."""
        ratings_by_kind: list[Any] = [self.values.clip(scale.low, scale.high), scale.high, scale.low, np.nan]
        return np.asarray(np.choose(self.kinds, ratings_by_kind, mode="clip"), np.float32)

    def compute_weights(self, policy: FeedbackPolicy) -> NDArray[np.float64]:
        """Return what each row adds to its interaction's weight, which is 0 for a rating, like or dislike."""
        kind_weights = np.array([policy.get_weight(kind) for kind in FEEDBACK_KINDS])
        return np.asarray(kind_weights[self.kinds] * self.values.clip(0))

    def append_rows(self, other: "FeedbackColumns") -> "FeedbackColumns":
        columns: Iterable[Any] = zip(self, other, strict=True)
        return FeedbackColumns._make(np.concatenate(pair) for pair in columns)


def aggregate_feedback(feedback: FeedbackColumns, policy: FeedbackPolicy) -> Interactions:
    """Return one interaction for each pair of a user and an item, sorted by pair.

    The latest rating, like or dislike applies, and the weights of views, clicks and saves are summed.
    """
    batches = batch_by_user(feedback.users, int(feedback.users.max(initial=0)) + 1)
    return Interactions.concatenate(_aggregate_batch(feedback.take(rows), rows, policy) for _, rows in batches)


def assign_folds(users: IndexArray, items: IndexArray, fold_count: int, salt: int = 0) -> NDArray[np.uint64]:
    """Return a pseudo-random fold for each pair, which depends only on the pair and `salt` (SplitMix64)."""
    hashes = encode_pairs(users, items).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15 * (salt + 1) % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes = (hashes ^ (hashes >> np.uint64(shift))) * np.uint64(factor)
    return (hashes >> np.uint64(32)) % np.uint64(fold_count)


def _aggregate_batch(feedback: FeedbackColumns, row_numbers: NDArray[np.intp], policy: FeedbackPolicy) -> Interactions:
    """Aggregate all the feedback of some users. `row_numbers` are its indices in the whole input."""
    keys, pairs = np.unique(encode_pairs(feedback.users, feedback.items), return_inverse=True)
    # In both assignments through `pairs` below, NumPy keeps the last value of a repeated index.
    by_time = np.argsort(feedback.times, kind="stable")
    latest_rows = np.empty(len(keys), np.intp)
    latest_rows[pairs[by_time]] = by_time
    latest = feedback.take(latest_rows)

    rated = by_time[feedback.kinds[by_time] <= FEEDBACK_KINDS.index(FeedbackKind.DISLIKE)]
    if feedback.kinds[rated].any():  # At equal times, a rating overrides a like, and a like a dislike.
        rated = rated[np.lexsort((-feedback.kinds[rated], feedback.times[rated]))]
    ratings = np.full(len(keys), np.nan, np.float32)
    ratings[pairs[rated]] = feedback.compute_ratings(policy.scale)[rated]

    weights = np.bincount(pairs, feedback.compute_weights(policy), len(keys)) + ~np.isnan(ratings)
    event_counts, decayed_counts = (
        np.bincount(pairs, values, len(keys)).clip(max=MAX_EVENT_COUNT).astype(np.float16)
        for values in (None, VISIT_DECAY ** _count_later_visits(feedback, by_time))
    )
    interactions = Interactions(
        users=latest.users.astype(np.int32, copy=False),
        items=latest.items.astype(np.int32, copy=False),
        ratings=ratings,
        weights=weights.clip(max=MAX_INTERACTION_WEIGHT).astype(np.float32),
        recency=_compute_recency(latest, policy.half_life_days),
        times=latest.times,
        kinds=latest.kinds.astype(np.uint8),
        sequence=row_numbers[latest_rows].astype(np.int32),
        event_counts=event_counts,
        decayed_counts=decayed_counts,
    )
    return interactions if interactions.weights.all() else interactions.take(interactions.weights > 0)


def _count_later_visits(feedback: FeedbackColumns, by_time: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the number of its user's later visits for each row. `by_time` sorts the rows by time."""
    order = by_time[np.argsort(feedback.users[by_time], kind="stable")]
    users = feedback.users[order]
    visits = np.cumsum(np.diff(feedback.times[order], prepend=0) != 0)
    counts = np.empty_like(order)
    counts[order] = visits[np.searchsorted(users, users, side="right") - 1] - visits
    return counts


def _compute_recency(feedback: FeedbackColumns, half_life_days: float) -> FloatArray:
    """Age is measured from the user's own latest feedback, so that an inactive user's profile does not decay."""
    if not half_life_days or not len(feedback.users):
        return np.ones(len(feedback.users), np.float32)
    latest_times = np.full(feedback.users.max() + 1, -np.inf)
    np.maximum.at(latest_times, feedback.users, feedback.times)
    half_lives = (latest_times[feedback.users] - feedback.times) / (half_life_days * SECONDS_PER_DAY)
    return np.asarray((0.5**half_lives).clip(MIN_RECENCY), np.float32)
