import itertools
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedback_support import store_feedback
from lineartag.errors import NotFoundError
from lineartag.records import Feedback, FeedbackKind
from lineartag.storage.backends.postgres import fetch_value
from lineartag.storage.users.feedback import delete_feedback, export_feedback, write_feedback
from lineartag.storage.users.merging import merge_users
from lineartag.storage.users.queries import find_user, find_user_key, follow_aliases

user_numbers = itertools.count()


def make_date(number):
    return datetime(2024, 1, number, tzinfo=UTC)


def read_ratings(store, user="u"):
    with store.database.snapshot() as snapshot:
        return {
            item: value
            for user_id, item, value, *_ in export_feedback(snapshot, [FeedbackKind.RATING])
            if user_id == user
        }


def count_rows(store, source):
    with store.database.connection() as connection:
        return fetch_value(connection, f"select count(*) from {source}")


@settings(max_examples=25)
@given(st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 5)), min_size=1, max_size=4), max_size=4))
def test_latest_rating_wins_in_any_order_and_batching(store, batches):
    user = f"user-{next(user_numbers)}"
    for batch in batches:
        store_feedback(store, *(Feedback(user, item, number, time=make_date(number)) for item, number in batch))
    assert read_ratings(store, user) == dict(sorted(pair for batch in batches for pair in batch))


def test_untimed_rating_wins_and_is_idempotent(store):
    store_feedback(store, Feedback("u", "a", 2, time=make_date(1)))
    store_feedback(store, Feedback("u", "a", 4))
    with store.database.snapshot() as snapshot:
        before = list(export_feedback(snapshot, [FeedbackKind.RATING]))
    store_feedback(store, Feedback("u", "a", 4))
    with store.database.snapshot() as snapshot:
        assert list(export_feedback(snapshot, [FeedbackKind.RATING])) == before
    assert read_ratings(store) == {"a": 4}


def test_late_duplicate_does_not_undo_a_deletion(store):
    timed = Feedback("u", "a", 2, time=make_date(1))
    identified = Feedback("u", "b", 2, event_id="e1")
    store_feedback(store, timed, identified)
    for item in "ab":
        with store.write() as transaction:
            delete_feedback(transaction, [("u", item, FeedbackKind.RATING)])
    store_feedback(store, timed, identified)
    assert read_ratings(store) == {}
    store_feedback(store, Feedback("u", "a", 5))
    assert read_ratings(store) == {"a": 5}


def test_views_are_deduplicated_by_id_or_time(store):
    def make_view(**fields):
        return Feedback("u", "a", kind=FeedbackKind.VIEW, **fields)

    for _ in range(2):
        store_feedback(
            store,
            make_view(event_id="1"),
            make_view(event_id="1"),
            make_view(event_id="2"),
            make_view(time=make_date(1)),
        )
    assert count_rows(store, "feedback") == 3


def test_alias_resolves_to_its_account_unless_aliases_are_disabled(store):
    store_feedback(store, Feedback("visitor", "a", 3))
    with store.write() as transaction:
        merge_users(transaction, "visitor", "ann")
    with store.database.connection() as connection:
        account = find_user(connection, "visitor")
        assert account.id == "ann"
        context = copy_context()
        context.run(follow_aliases.set, False)
        assert context.run(find_user_key, connection, "visitor") is None
        assert context.run(find_user_key, connection, "ann") == account.key


def test_unknown_item_rejects_the_whole_batch(store):
    store_feedback(store, Feedback("u", "a", 3))
    with pytest.raises(NotFoundError, match="'nope'"), store.write() as transaction:
        write_feedback(transaction, [Feedback("new", "a", 3), Feedback("new", "nope", 3)])
    assert (count_rows(store, "users"), count_rows(store, "feedback"), count_rows(store, "outbox")) == (1, 1, 0)


def test_concurrent_writers_neither_deadlock_nor_leave_gaps_in_item_keys(store):
    def write_batch(number):
        users = [f"u{user}" for user in range(30)][:: 1 if number % 2 else -1]
        store_feedback(store, *(Feedback(user, f"i{item}", 3) for user in users for item in (number, number + 1)))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write_batch, range(12)))
    assert count_rows(store, "feedback") == 30 * 13
    assert count_rows(store, "items where key < 13") == 13
