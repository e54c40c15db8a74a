import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lineartag.models.interactions import FEEDBACK_KINDS, FeedbackColumns, aggregate_feedback, assign_folds
from lineartag.numerics import arrays
from lineartag.records import FeedbackPolicy, RatingScale

SCALE = RatingScale(1, 10)
DAY_SECONDS = 86_400


def aggregate_rows(*rows, **policy):
    """Each row is (user, item, kind, value, time)."""
    table = np.array([(user, item, FEEDBACK_KINDS.index(kind), *rest) for user, item, kind, *rest in rows], float)
    users, items, kinds, values, times = table.reshape(-1, 5).T
    feedback = FeedbackColumns(*np.int32([users, items, kinds]), np.float32(values), times)
    return aggregate_feedback(feedback, FeedbackPolicy(SCALE, **policy))


def test_likes_and_dislikes_map_to_the_scale_bounds_and_the_latest_applies():
    rows = [(0, 0, "like", 1, 0), (0, 1, "like", 1, 1), (0, 1, "dislike", 1, 2), (0, 2, "rating", 7, 5)]
    interactions = aggregate_rows(*rows)
    assert interactions.ratings.tolist() == [10, 1, 7]
    assert interactions.weights.tolist() == [1, 1, 1]


def test_views_clicks_and_saves_are_summed_by_weight():
    rows = [(0, 0, "view", 1, 0), (0, 0, "view", 2, 1), (0, 0, "save", 1, 2), (0, 1, "click", 1, 3)]
    interactions = aggregate_rows(*rows, view_weight=0.5, click_weight=0, save_weight=3)
    assert interactions.items.tolist() == [0]
    assert interactions.weights.tolist() == [4.5]
    assert np.isnan(interactions.ratings).all()


def test_recency_decays_from_the_users_latest_feedback():
    rows = [(0, 0, "like", 1, 0), (0, 1, "like", 1, 20 * DAY_SECONDS), (1, 0, "like", 1, 0)]
    assert aggregate_rows(*rows, half_life_days=10).recency.tolist() == [0.25, 1, 1]
    assert aggregate_rows(*rows).recency.tolist() == [1, 1, 1]
    assert len(aggregate_rows(half_life_days=10).users) == 0


@pytest.mark.parametrize("rows_per_batch", [2, 100])
def test_interactions_have_the_time_kind_and_order_of_their_latest_feedback(monkeypatch, rows_per_batch):
    monkeypatch.setattr(arrays, "ROWS_PER_BATCH", rows_per_batch)
    interactions = aggregate_rows(
        (1, 4, "view", 1, 5),
        (0, 0, "save", 1, 30),
        (0, 2, "rating", 7, 20),
        (0, 1, "click", 1, 20),
        (0, 0, "view", 1, 10),
        (1, 3, "like", 1, 5),
    ).sort_by_time()
    assert interactions.users.tolist() == [0, 0, 0, 1, 1]
    assert interactions.items.tolist() == [2, 1, 0, 4, 3]
    assert interactions.times.tolist() == [20, 20, 30, 5, 5]
    assert [FEEDBACK_KINDS[kind] for kind in interactions.kinds] == ["rating", "click", "save", "view", "like"]


ROWS = st.tuples(
    st.integers(0, 1), st.integers(0, 1), st.sampled_from(FEEDBACK_KINDS), st.integers(1, 4), st.integers(0, 2)
)


@given(st.lists(ROWS, max_size=12, unique_by=lambda row: row[:3]))
def test_row_order_affects_only_kinds_and_sequence(rows):
    forward, backward = (
        aggregate_rows(*ordered, half_life_days=1)._replace(kinds=None, sequence=None) for ordered in (rows, rows[::-1])
    )
    np.testing.assert_equal(forward, backward)


def test_folds_are_uniform_and_salts_independent():
    users, items = np.divmod(np.arange(50_000, dtype=np.int32), 100)
    joint_folds = assign_folds(users, items, 5) * 5 + assign_folds(users, items, 5, salt=1)
    assert np.bincount(joint_folds.astype(int)) == pytest.approx(2_000, rel=0.1)
