"""The publishing gate with real fits, and the history that it keeps."""

import random

from lineartag.records import Feedback
from lineartag.storage.catalogue.items import create_items
from lineartag.storage.models import refits
from lineartag.storage.models.training_data import read_training_data
from lineartag.storage.users.feedback import write_feedback
from lineartag_trainer.dispatcher import Dispatcher

from .helpers import query_value, run_refit


def find_rejection(store):
    with store.database.connection() as connection:
        return refits.find_rejection(connection)


def load_small_site(store):
    """40 users and 150 untagged items, of which the popular ones are rated higher."""
    rng = random.Random(3)
    ratings = [
        Feedback(f"user-{user}", f"item-{item}", 5 if item >= 120 else 2)
        for user in range(40)
        for item in rng.sample(range(120, 150), 20) + rng.sample(range(120), 10)
    ]
    with store.write() as transaction:
        create_items(transaction, [f"item-{item}" for item in range(150)])
        write_feedback(transaction, ratings)


def test_an_empty_site_publishes_nothing_and_has_no_problem(store):
    result = run_refit(store)
    assert (result["published"], result["reason"]) == (False, "there is no feedback to fit it to")
    assert find_rejection(store) is None


def test_a_worse_model_needs_force_once_and_a_refit_without_feedback_is_rejected(store):
    load_small_site(store)
    assert run_refit(store)["version"] == 1
    assert "popularity's is" in run_refit(store, model="lineartag")["reason"]
    assert find_rejection(store).model == "lineartag"
    assert run_refit(store, model="lineartag", force=True)["version"] == 2
    assert find_rejection(store) is None
    result = run_refit(store)
    assert (result["model"], result["version"]) == ("lineartag", 3)

    query_value(store, "delete from feedback returning 1")
    assert run_refit(store)["reason"] == "there is no feedback to fit it to"
    assert (find_rejection(store).refit_count, store.cache.read_active_version().version) == (1, 3)


def test_references_are_the_recent_versions_since_the_baseline(store):
    def publish(version, is_baseline=False):
        refits.record_publication(connection, version, {}, is_baseline=is_baseline, is_popularity_exempt=version == 2)

    def list_references():
        return [(row["version"], row["is_popularity_exempt"]) for row in refits.list_references(connection)]

    with store.database.connection() as connection:
        publish(1)
        publish(2, is_baseline=True)
        publish(3)
        connection.execute("update refits set create_time = create_time - interval '8 days'")
        assert list_references() == [(2, True), (3, False)]
        publish(4)
        assert list_references() == [(4, False)]
        refits.record_rejection(connection, {"model": "pooled"}, "it is worse")
        refits.record_rollback(connection, 2, {})
        assert (list_references(), refits.find_rejection(connection)) == ([(2, True)], None)


def test_the_schedule_repeats_a_rejected_refit_only_after_new_data(store):
    def count_scheduled_jobs():
        Dispatcher(store)._schedule_refit()
        return query_value(store, "select count(*) from jobs")

    load_small_site(store)
    with store.database.snapshot() as snapshot:
        revision = read_training_data(snapshot).revision
    with store.database.connection() as connection:
        refits.record_rejection(connection, {"model": "pooled", "revision": revision}, "it is worse")
    assert count_scheduled_jobs() == 0
    with store.write() as transaction:
        write_feedback(transaction, [Feedback("user-0", "item-0", 4)])
    assert count_scheduled_jobs() == 1
