"""The per-item counts for the popular and trending lists."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np

from feedback_support import store_feedback
from lineartag.models.interactions import aggregate_feedback
from lineartag.models.signals import DecayedCounts
from lineartag.records import Feedback
from lineartag.storage.models.training_data import read_training_data
from lineartag.storage.users import activity
from lineartag.storage.users.activity import ActivityCounter


def test_incremental_counts_equal_a_full_recount(store, monkeypatch):
    rng = random.Random(0)
    ratings = {}
    counter = ActivityCounter(store.settings.policy)
    for round_index in range(6):
        time = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=3 * round_index)
        new_ratings = {(f"u{rng.randrange(12)}", f"i{rng.randrange(5)}"): rng.choice([1, 5]) for _ in range(4)}
        ratings |= new_ratings
        store_feedback(store, *(Feedback(*pair, value, time=time) for pair, value in new_ratings.items()))
        with store.database.connection() as connection:
            expected = ActivityCounter(store.settings.policy).compute_activity(connection)
            with monkeypatch.context() as patched:
                patched.setattr(activity, "USERS_PER_GROUP", 3)
                actual = counter.compute_activity(connection)
            interactions = aggregate_feedback(read_training_data(connection).feedback, store.settings.policy)
        np.testing.assert_allclose(actual[:3], expected[:3], atol=1e-5)
        likes = interactions.select_likes(store.settings.scale)
        counts = DecayedCounts().add_events(likes.items, likes.times).resize_items(len(actual.trend))
        np.testing.assert_allclose(actual.decayed_likes.values, counts.values, atol=1e-5)
        assert actual.user_counts.sum() == len(ratings)
        assert actual.like_counts.sum() == list(ratings.values()).count(5)
