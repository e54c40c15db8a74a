"""The live signals and the order of interactions, against plain loops."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lineartag.models.base import RecentHistory
from lineartag.models.pooled.components.covisitation import kernel
from lineartag.models.pooled.components.covisitation.component import Covisitation
from lineartag.models.pooled.feature_component import FeatureConfig
from lineartag.models.pooled.order import InteractionOrder
from lineartag.models.signals import HALF_LIFE_SECONDS, Likes
from lineartag.training.holdout import split_by_time
from lineartag.training.timeline import Timeline
from timed_sites import HOUR, ITEM_COUNT, START_TIME, build_log

event_rows = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 11), st.integers(0, 12).map(lambda hours: START_TIME + hours * HOUR)),
    min_size=2,
    max_size=40,
)
distinct_rows = event_rows.map(lambda rows: list({row[:2]: row for row in rows}.values()))


def count_neighbors(signals, source, relation):
    coefficients = np.eye(2 * kernel.RELATION_COUNT, dtype=np.float32)[relation]
    recent = RecentHistory(items=np.array([source], np.int32), is_liked=np.array([True]))
    _, items, values = Covisitation(FeatureConfig(), coefficients).compute_live_similarity(recent, signals)
    return {item: value for item, value in zip(items.tolist(), values.tolist(), strict=True) if value}


def sample_later_visits(log):
    first_visit = (len(log.visit_starts) - 1) // 2
    start_row = log.visit_starts[first_visit]
    visits = np.arange(first_visit, len(log.visit_starts) - 1)
    return log.sample_visits(visits, Timeline(log, log.aggregate_rows(slice(start_row)), start_row))


def truncate_log(log, row_count):
    feedback = log.feedback.take(slice(row_count))
    return build_log(np.column_stack([feedback.users, feedback.items, feedback.times]))


@given(event_rows)
def test_a_user_counts_once_for_an_item_at_their_latest_time(rows):
    latest_times = {(user, item): time for user, item, time in sorted(rows, key=lambda row: row[2])}
    clock = max(latest_times.values())
    expected = np.zeros((len(HALF_LIFE_SECONDS), ITEM_COUNT))
    for (_, item), time in latest_times.items():
        expected[:, item] += 0.5 ** ((clock - time) / HALF_LIFE_SECONDS)
    counts = build_log(rows).compute_latest_signals().counts
    assert counts.clock == clock
    np.testing.assert_allclose(counts.values, expected, atol=1e-5)


@given(event_rows)
def test_a_visit_sees_the_counts_and_the_history_of_only_the_earlier_rows(rows):
    log = build_log(rows)
    visits = sample_later_visits(log)
    for index, signals in enumerate(visits.generate_signals()):
        past = truncate_log(log, visits.start_rows[index])
        np.testing.assert_allclose(signals.counts.values, past.compute_latest_signals().counts.values, atol=1e-4)
        history = visits.histories.select_users(np.array([index]))
        expected = past.interactions.select_users(visits.users[[index]])
        for column in ("items", "times", "event_counts", "decayed_counts"):
            np.testing.assert_array_equal(getattr(history, column), getattr(expected, column))
        assert set(visits.targets.select_users(np.array([index])).times) == {visits.times[index]}


@given(distinct_rows, st.integers(0, 11), st.sampled_from([kernel.NEXT, kernel.PREVIOUS, kernel.NEAR]))
def test_covisitation_counts_the_neighbors_in_only_the_earlier_rows(rows, source, relation):
    log = build_log(rows)
    visits = sample_later_visits(log)
    offsets = {kernel.NEXT: [1], kernel.PREVIOUS: [-1], kernel.NEAR: [-5, -4, -3, -2, 2, 3, 4, 5]}[relation]
    for start_row, signals in zip(visits.start_rows, visits.generate_signals(), strict=True):
        past = log.feedback.take(slice(start_row))
        counts = Counter()
        for user in past.users[past.items == source]:
            history = past.items[past.users == user].tolist()
            for offset in offsets:
                if 0 <= history.index(source) + offset < len(history):
                    counts[history[history.index(source) + offset]] += kernel.DISTANCE_DECAY ** (abs(offset) - 1)
        total = counts.total() + kernel.PRIOR_COUNT
        expected = {item: math.log1p(kernel.SHARE_SCALE * count / total) for item, count in counts.items()}
        assert count_neighbors(signals, source, relation) == pytest.approx(expected, rel=1e-4)


@given(event_rows)
def test_repeated_events_decay_with_each_later_visit(rows):
    interactions = build_log(rows).interactions
    for user, item, count, decayed in zip(*interactions[:2], *interactions[-2:], strict=True):
        visit_times = sorted({row[2] for row in rows if row[0] == user}, reverse=True)
        later_counts = [visit_times.index(row[2]) for row in rows if row[:2] == (user, item)]
        assert count == len(later_counts)
        assert decayed == pytest.approx(sum(0.8**later for later in later_counts), rel=1e-3)


@given(distinct_rows, st.integers(1, 5))
def test_recent_rows_are_each_users_latest_with_ties_in_input_order(rows, count):
    interactions = build_log(rows).interactions
    recent = interactions.take(InteractionOrder.from_interactions(interactions).select_recent(count))
    for user in range(4):
        expected = [item for row_user, item, _ in sorted(rows, key=lambda row: row[2]) if row_user == user]
        assert recent.items[recent.users == user].tolist() == expected[::-1][:count]


@given(st.lists(st.integers(0, 5)), st.integers(1, 8))
def test_the_latest_likes_keep_their_order(times, count):
    likes = Likes(np.arange(len(times)), np.arange(len(times)), np.array(times, float))
    assert likes.select_latest(count).items.tolist() == sorted(np.argsort(times, kind="stable")[-count:])


@pytest.mark.parametrize(("import_count", "is_temporal"), [(1, False), (3, False), (4, True)])
def test_a_few_imports_without_times_are_not_split_by_time(import_count, is_temporal):
    rows = [(user, item, START_TIME + item % import_count) for user in range(300) for item in range(12)]
    assert (split_by_time(build_log(rows)) is not None) == is_temporal
