"""The window of recent likes in Redis, as a recommender follows it."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from feedback_support import store_feedback
from lineartag.application.profiles.publishing import rebuild_cache, refresh_profiles
from lineartag.models.signals import Likes
from lineartag.records import Feedback, FeedbackKind
from lineartag.storage.cache import recent_likes
from lineartag.storage.cache.recent_likes import LikeWindow
from lineartag.storage.users.erasures import erase_user
from lineartag.storage.users.feedback import delete_feedback
from lineartag.storage.users.merging import merge_users
from lineartag.storage.users.queries import list_user_keys

START = datetime(2020, 1, 1, tzinfo=UTC)


class Reader:
    def __init__(self, store):
        self.cache = store.cache.recent_likes
        self.window = LikeWindow()

    def read_items(self, max_size=10**6):
        """Return the items by user, after checking that a new reader gets the same ones."""
        self.window = self.cache.update_window(self.window, max_size)
        assert group_items(self.cache.update_window(LikeWindow(), max_size).likes) == group_items(self.window.likes)
        return group_items(self.window.likes)


def group_items(likes):
    items = {}
    for user, item in zip(likes.users.tolist(), likes.items.tolist(), strict=True):
        items.setdefault(user, []).append(item)
    return items


def put_items(store, user, revision, *items):
    likes = Likes(np.zeros(len(items), int), np.array(items, np.int32), np.array(items, float))
    store.cache.recent_likes.put_likes(likes, {user: revision})


@pytest.fixture
def reader(store):
    return Reader(store)


def test_a_late_or_repeated_write_changes_nothing(store, reader):
    put_items(store, 1, 2, 10, 11)
    assert reader.read_items() == {1: [10, 11]}
    revision = store.cache.read_active_version().likes_revision
    put_items(store, 1, 1, 10)
    put_items(store, 1, 2, 10, 11)
    assert store.cache.read_active_version().likes_revision == revision == reader.window.revision
    put_items(store, 1, 3, 11)
    store.cache.recent_likes.erase_user(2)
    put_items(store, 2, 1, 12)
    assert reader.read_items() == {1: [11]}


def test_a_reader_forgets_what_an_emptied_redis_lacks(store, reader):
    put_items(store, 1, 1, 10)
    reader.read_items()
    store.cache.clear()
    put_items(store, 2, 1, 11)
    put_items(store, 3, 1, 12)
    assert reader.read_items() == {2: [11], 3: [12]}


def test_only_the_latest_users_and_likes_are_kept(store, reader):
    put_items(store, 0, 1, *range(150))
    assert reader.read_items() == {0: list(range(150 - recent_likes.MAX_LIKES_PER_USER, 150))}
    users = np.arange(recent_likes.MAX_USERS + 5)
    store.cache.recent_likes.put_likes(Likes(users, users, users + 1_000.0), dict.fromkeys((users + 1).tolist(), 1))
    assert min(reader.read_items()) == 7
    assert store.redis.run_command("HLEN", store.cache.recent_likes.keys[0]) == recent_likes.MAX_USERS
    assert reader.read_items(max_size=2) == {user + 1: [user] for user in users[-2:].tolist()}


def test_the_window_follows_deletions_merges_and_erasures_and_is_rebuilt(store, reader):
    def read_lists():
        refresh_profiles(store, store.database.run_query(list_user_keys))
        return sorted(reader.read_items().values())

    rebuild_cache(store)
    ratings = [("ann", "a", 5), ("ann", "b", 4), ("ann", "c", 1), ("visitor", "d", 5), ("bob", "e", 5)]
    for index, rating in enumerate(ratings):
        store_feedback(store, Feedback(*rating, time=START + timedelta(hours=index)))
    assert read_lists() == [[0, 1], [3], [4]]
    with store.write() as transaction:
        delete_feedback(transaction, [("ann", "a", FeedbackKind.RATING)])
    with store.write() as transaction:
        merge_users(transaction, "visitor", "ann")
    with store.write() as transaction:
        erase_user(transaction, "bob")
    assert read_lists() == [[1, 3]]
    store.redis.delete_keys()
    assert reader.read_items() == {}
    rebuild_cache(store)
    assert list(reader.read_items().values()) == [[1, 3]]
