"""Streams, the outbox, job history and the serving cache stay bounded in size."""

from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pytest

from feedback_support import store_feedback
from lineartag.application.profiles.publishing import rebuild_cache, refresh_profiles
from lineartag.errors import UnavailableError
from lineartag.ranking.retrieval.user_vectors import SparseVector, UserParameters
from lineartag.records import Feedback, FeedbackKind
from lineartag.storage.admin import retention
from lineartag.storage.backends.postgres import fetch_value
from lineartag.storage.cache.stored_profiles import StoredProfile
from lineartag.storage.jobs import job_queue
from lineartag.storage.jobs.job_queue import list_jobs
from lineartag.storage.messaging import outbox, streams
from lineartag.storage.messaging.transaction import Topic
from lineartag.storage.store import Store
from lineartag.storage.users.impressions import write_impressions
from lineartag.storage.users.locks import lock_users
from lineartag.storage.users.queries import UserRef
from lineartag_trainer.maintenance import delete_previous_profiles


def test_unconsumed_stream_is_bounded_and_loses_no_key(store, monkeypatch):
    monkeypatch.setattr(streams, "MAX_ENTRIES", 5)
    stream = store.feedback_stream
    delivered_keys = set()
    stream.read_batches(1, 1)
    for key in range(30):
        stream.add_keys(range(key, 1_200, 30))
        stream.add_keys([key])
    full_backlog = stream.count_backlog()
    stream.add_keys(range(200, 1_200, 29)[1:3])
    assert stream.count_backlog() == full_backlog < 5 + 1_200
    while batches := stream.read_batches(2, 100):
        for batch in batches:
            delivered_keys.update(batch.keys)
            stream.acknowledge(batch.entries)
    assert (delivered_keys, stream.count_backlog()) == (set(range(1_200)), 0)


def test_outbox_is_bounded_while_redis_is_unavailable(store, monkeypatch):
    monkeypatch.setattr(outbox, "ROWS_PER_COMPACTION", 10)
    monkeypatch.setattr(outbox, "ABANDONED_SECONDS", 0)
    store.cache.activate_version(0, store.cache.begin_publishing(0))
    wrong_password = store.settings.redis_url.replace("redis://:", "redis://:wrong")
    with Store(msgspec.structs.replace(store.settings, redis_url=wrong_password)) as disconnected:
        for number in range(45):
            with pytest.raises(UnavailableError):
                store_feedback(disconnected, Feedback(f"u{number % 15}", f"i{number % 4}", 3))
    assert store.sweep_outbox() <= 10
    views = store.cache.read_user_views([f"u{number}" for number in range(15)], 0)[1]
    assert ([len(view.state.seen) for view in views], store.sweep_outbox()) == ([3] * 15, 0)


def test_retention_deletes_only_old_views_and_impressions(store):
    store.cache.activate_version(0, store.cache.begin_publishing(0))
    old, recent = (datetime.now(UTC) - timedelta(days=days) for days in (31, 29))
    feedback = [
        Feedback("u", "old view", kind=FeedbackKind.VIEW, time=old, event_id="a"),
        Feedback("u", "recent view", kind=FeedbackKind.VIEW, time=recent, event_id="b"),
        Feedback("u", "old click", kind=FeedbackKind.CLICK, time=old),
        Feedback("u", "old rating", 4, time=old),
    ]
    store_feedback(store, *feedback)
    with store.write() as transaction:
        write_impressions(transaction, "v", ["old view"], "list", None)
        transaction.connection.execute("update showings set time = %s", [old])
    assert [retention.expire_views(store, 30) for _ in range(2)] == [1, 0]
    viewer, shown = store.cache.read_user_views(["u", "v"], 0)[1]
    assert (sorted(viewer.state.seen), viewer.state.feedback_revision, len(shown.state.ignored)) == ([1, 2, 3], 2, 0)
    with store.database.connection() as connection:
        assert fetch_value(connection, "select array_agg(event_id) from event_ids") == ["b"]


def test_retention_deletes_only_finished_jobs(store, monkeypatch):
    monkeypatch.setattr(retention, "MAX_JOB_COUNT", 2)
    with store.database.connection() as connection:
        for name in ("open", "first", "second", "third"):
            job_queue.submit_job(connection, job_queue.JobKind.REFIT, {}, name)
        connection.execute("update jobs set state = 'succeeded' where id <> 'open'")
        retention.delete_expired_records(connection)
        assert [job.id for job in list_jobs(connection, 10)] == ["third", "second", "open"]


def test_job_fails_after_max_interrupted_attempts(store):
    with store.database.connection() as connection:
        job_id = job_queue.submit_job(connection, job_queue.JobKind.REFIT, {})
        for _ in range(job_queue.MAX_INTERRUPTED_ATTEMPTS):
            assert [job.state for job in job_queue.requeue_expired_jobs(connection)] == ["queued"]
            job_queue.requeue_job(connection, job_queue.claim_job(connection, job_id), "The disk is full")
        assert job_queue.read_job(connection, job_id).error == "It was interrupted 20 times. The disk is full"


def test_only_profiles_of_the_previous_version_are_deleted(store):
    with store.write() as transaction:
        ann = UserRef("ann", lock_users(transaction, ["ann"], Topic.EDITS)["ann"])
    narrow, wide = (
        SparseVector(np.array([3, key], np.int32), np.array([0.1, -2], np.float32)) for key in (65_535, 65_536)
    )
    for version in (1, 2):
        token = store.cache.begin_publishing(version)
        store.cache.put_profiles(
            version, {ann: StoredProfile.from_parameters(UserParameters(version, narrow, history=wide), 0, 0)}
        )
        store.cache.activate_version(version, token)

    def read_profile(version):
        return store.cache.read_user_views(["ann"], version)[1][0].profile.to_parameters()

    delete_previous_profiles(store, 1)
    assert (read_profile(1).bias, store.cache.read_active_version().has_profiles_for(1)) == (1, True)
    delete_previous_profiles(store, 2)
    assert (read_profile(1).bias, store.cache.read_active_version().has_profiles_for(1)) == (0, False)
    np.testing.assert_array_equal([read_profile(2).weights, read_profile(2).history], [narrow, wide])


def test_redis_memory_is_bounded_under_repeated_events(store):
    def measure_size_after(view_count):
        for _ in range(view_count):
            store_feedback(store, Feedback("ann", "item", kind=FeedbackKind.VIEW))
        while store.feedback_stream.count_backlog():
            for batch in store.feedback_stream.read_batches(1_000, 1_000):
                refresh_profiles(store, batch.keys)
                store.feedback_stream.acknowledge(batch.entries)
        with store.redis.client() as client:
            return sum(client.memory_usage(key, samples=0) for key in client.scan_iter(store.redis.prefix + "*"))

    rebuild_cache(store)
    assert measure_size_after(10) == pytest.approx(measure_size_after(200), rel=0.1)
