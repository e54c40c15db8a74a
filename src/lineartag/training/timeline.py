"""Feedback in chronological order, and each user's history and the live signals as they stood before a visit.

A visit is one user's events at one time, such as a basket or a single page view.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lineartag.models.base import Interactions
from lineartag.models.interactions import FeedbackColumns, aggregate_feedback
from lineartag.models.likes import is_counted_like
from lineartag.models.signals import WINDOW_SIZE, DecayedCounts, ItemSignals, LikeIndex, Likes
from lineartag.numerics.arrays import concatenate_ranges, encode_pairs
from lineartag.numerics.types import IndexArray, TimeArray
from lineartag.records import FeedbackPolicy

# Decaying the counts takes time for each item, so in a catalogue n times this size, n sampled visits share them.
ITEMS_PER_UPDATE = 20_000


@dataclass(frozen=True, eq=False)
class FeedbackLog:
    """The raw feedback of a site.

    Attributes:
        feedback: Sorted by time and then by user, without the events that the policy ignores.
        policy: How the feedback is aggregated.
        publish_times: As in `ItemSignals`.
    """

    feedback: FeedbackColumns
    policy: FeedbackPolicy
    publish_times: TimeArray

    @classmethod
    def create(cls, feedback: FeedbackColumns, policy: FeedbackPolicy, publish_times: TimeArray) -> Self:
        """Sort `feedback`. One user's events of equal time keep their order."""
        order = np.lexsort((feedback.users, feedback.times))
        is_counted = (feedback.compute_weights(policy) > 0) | ~np.isnan(feedback.compute_ratings(policy.scale))
        return cls(feedback.take(order[is_counted[order]]), policy, publish_times)

    @cached_property
    def visit_starts(self) -> NDArray[np.intp]:
        """The first row of each visit, and then the number of rows."""
        users = self.feedback.users
        times = self.feedback.times
        is_boundary = np.ones(len(users) + 1, bool)
        is_boundary[1:-1] = (users[1:] != users[:-1]) | (times[1:] != times[:-1])
        return np.flatnonzero(is_boundary)

    @cached_property
    def available_times(self) -> TimeArray:
        """From when each item could be chosen. One that has feedback from before its time was imported later."""
        first_times = np.full(len(self.publish_times), np.inf)
        np.minimum.at(first_times, self.feedback.items, self.feedback.times)
        is_known = np.isfinite(self.publish_times) & (self.publish_times <= first_times)
        return np.where(is_known, self.publish_times, -np.inf)

    @cached_property
    def interactions(self) -> Interactions:
        return self.aggregate_rows(slice(None))

    def aggregate_rows(self, rows: slice) -> Interactions:
        return aggregate_feedback(self.feedback.take(rows), self.policy)

    def compute_latest_signals(self) -> ItemSignals:
        """Return the signals after all of the feedback."""
        return ItemSignals.from_likes(self.interactions.select_likes(self.policy.scale), self.publish_times)

    def sample_visits(self, visits: NDArray[np.intp], timeline: "Timeline") -> "VisitSample":
        """Return the sorted `visits`, whose signals come from `timeline`."""
        feedback = self.feedback
        starts = self.visit_starts[visits]
        users = feedback.users[starts]
        rows = np.flatnonzero(np.isin(feedback.users, users))
        keys = np.sort(encode_pairs(feedback.users[rows], rows))

        def aggregate_ranges(row_numbers: NDArray[np.intp], lengths: NDArray[np.intp]) -> Interactions:
            indices = np.repeat(np.arange(len(visits), dtype=np.int32), lengths)
            return aggregate_feedback(feedback.take(row_numbers)._replace(users=indices), self.policy)

        first_keys = np.searchsorted(keys, encode_pairs(users, np.zeros_like(starts)))
        history_lengths = np.searchsorted(keys, encode_pairs(users, starts)) - first_keys
        history_rows = keys[concatenate_ranges(first_keys, history_lengths)] & 0xFFFFFFFF
        visit_lengths = self.visit_starts[visits + 1] - starts
        return VisitSample(
            users=users,
            times=feedback.times[starts],
            start_rows=starts,
            histories=aggregate_ranges(history_rows, history_lengths),
            targets=aggregate_ranges(concatenate_ranges(starts, visit_lengths), visit_lengths),
            available_times=self.available_times,
            timeline=timeline,
        )


class Timeline:
    """The live signals before any row of `log` from `start_row` on. `earlier` aggregates the rows before that."""

    def __init__(self, log: FeedbackLog, earlier: Interactions, start_row: int) -> None:
        earlier_likes = earlier.select_likes(log.policy.scale)
        later = log.feedback.take(slice(start_row, None))
        is_like = is_counted_like(later.compute_ratings(log.policy.scale), log.policy.scale)
        self._publish_times = log.publish_times
        self._initial_counts = DecayedCounts().add_events(earlier_likes.items, earlier_likes.times)
        self._rows = start_row + np.flatnonzero(is_like)
        self._likes = Likes(later.users, later.items, later.times).take(is_like)
        self._replaced_times = _find_previous_times(earlier_likes, self._likes)
        window = earlier_likes.select_latest(WINDOW_SIZE)
        self._first_rank = len(window.items)
        self._index = LikeIndex.from_likes(window.append_rows(self._likes))

    def generate_signals(self, rows: NDArray[np.intp]) -> Iterator[ItemSignals]:
        """Yield the signals before each of the sorted `rows`."""
        item_count = len(self._publish_times)
        counts = self._initial_counts.resize_items(item_count)
        start = 0
        for index, end in enumerate(np.searchsorted(self._rows, rows).tolist()):
            if index % math.ceil(item_count / ITEMS_PER_UPDATE) == 0:
                # A user counts once for an item, so a repeated like takes the earlier one back.
                times = np.concatenate([self._likes.times[start:end], self._replaced_times[start:end]])
                signs = np.repeat([1, -1], end - start)
                counts = counts.add_events(np.tile(self._likes.items[start:end], 2), times, signs)
                start = end
            yield ItemSignals(counts, self._publish_times, self._index, self._first_rank + end)


class VisitSample(NamedTuple):
    """Visits in chronological order. In `histories` and `targets`, the index of a visit stands for its user."""

    users: IndexArray
    times: TimeArray
    start_rows: NDArray[np.intp]
    histories: Interactions  # The user's feedback before the visit, sorted by pair.
    targets: Interactions  # The visit's own feedback, sorted by pair.
    available_times: TimeArray  # [items]
    timeline: Timeline

    def select_visits(self, visits: NDArray[np.intp]) -> "VisitSample":
        """Return the sample of the sorted indices `visits`."""
        histories, targets = (rows.select_users(visits) for rows in (self.histories, self.targets))
        columns = self.users[visits], self.times[visits], self.start_rows[visits]
        return VisitSample(*columns, histories, targets, self.available_times, self.timeline)

    def generate_signals(self, visits: NDArray[np.integer] | slice = slice(None)) -> Iterator[ItemSignals]:
        """Yield the signals before each of the sorted indices `visits`."""
        return self.timeline.generate_signals(self.start_rows[visits])


def _find_previous_times(earlier: Likes, later: Likes) -> TimeArray:
    """Return the time of the previous like by the same user of the same item for each of `later`, or else −∞."""
    likes = earlier.take(np.isin(earlier.users, later.users)).append_rows(later)
    keys = encode_pairs(likes.users, likes.items)
    order = np.argsort(keys, kind="stable")
    is_repeat = np.diff(keys[order]) == 0
    times = np.full(len(keys), -np.inf)
    times[order[1:][is_repeat]] = likes.times[order[:-1][is_repeat]]
    return times[len(keys) - len(later.users) :]
