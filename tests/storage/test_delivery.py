"""The outbox, the serving cache, streams, migrations and stored versions."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgspec
import numpy as np
import pytest

from lineartag.application.profiles.publishing import MAX_UNCHECKED_USERS, rebuild_cache, refresh_profiles
from lineartag.errors import InvalidInputError, LinearTagError, UnavailableError
from lineartag.ranking.profile.overrides import UserState
from lineartag.ranking.retrieval.user_vectors import UserParameters
from lineartag.records import Feedback
from lineartag.runtime.settings import Settings
from lineartag.storage.backends.postgres import Database
from lineartag.storage.cache.stored_profiles import StoredProfile
from lineartag.storage.catalogue.items import create_items
from lineartag.storage.messaging import outbox, streams
from lineartag.storage.models import versions
from lineartag.storage.models.versions import ModelPurpose
from lineartag.storage.store import Store
from lineartag.storage.users.erasures import erase_user
from lineartag.storage.users.feedback import write_feedback
from lineartag.storage.users.queries import Erasure, UserRef, list_user_keys


@contextmanager
def write_without_redis(store):
    """Yield a write transaction that commits, but cannot be delivered to Redis."""
    wrong_password = store.settings.redis_url.replace("redis://:", "redis://:wrong")
    with (
        Store(msgspec.structs.replace(store.settings, redis_url=wrong_password)) as other_store,
        pytest.raises(UnavailableError, match="The write is stored"),
        other_store.write() as transaction,
    ):
        yield transaction


def rate(transaction, user_ids, value):
    create_items(transaction, ["item"])
    write_feedback(transaction, [Feedback(user_id, "item", value) for user_id in user_ids])


def activate_version_zero(store):
    store.cache.activate_version(0, store.cache.begin_publishing(0))


def read_view(store):
    return store.cache.read_user_views(["u"], 0)[1][0]


def test_a_late_write_affects_neither_an_erased_user_nor_a_new_one_with_the_same_id(store):
    activate_version_zero(store)
    erased = UserRef("u", 7)
    successor = UserRef("u", 8)
    store.cache.erase_user(Erasure.from_user(erased))
    store.cache.put_states({erased: UserState(5)})
    assert read_view(store).state is None
    store.cache.put_states({successor: UserState(1)})
    store.cache.put_profiles(0, {erased: StoredProfile.from_parameters(UserParameters(bias=1.0), 5, 5)})
    store.cache.erase_user(Erasure.from_user(erased))
    assert (read_view(store).state.revision, read_view(store).profile.bias) == (1, 0)


def test_a_retry_completes_an_undelivered_erasure(store):
    activate_version_zero(store)
    with store.write() as transaction:
        rate(transaction, ["u"], 3)
    with write_without_redis(store) as transaction:
        erase_user(transaction, "u")
    assert read_view(store).state
    with store.write() as transaction:
        erase_user(transaction, "u")
    assert read_view(store).state is None


def test_an_older_state_never_replaces_a_newer_one(store):
    activate_version_zero(store)
    for revision in (2, 300, 256):
        store.cache.put_states({UserRef("u", 1): UserState(revision)})
    assert read_view(store).state.revision == 300


def test_reads_fail_until_the_cache_is_rebuilt(store):
    with pytest.raises(UnavailableError, match="rebuilt"):
        read_view(store)


def test_activation_fails_if_redis_was_flushed_during_publishing(store):
    token = store.cache.begin_publishing(1)
    store.cache.clear()
    store.cache.begin_publishing(1)  # Another process begins to rebuild the cache.
    with pytest.raises(UnavailableError, match="emptied"):
        store.cache.activate_version(1, token)


def test_the_outbox_sweep_delivers_an_abandoned_write(store, monkeypatch):
    activate_version_zero(store)
    with write_without_redis(store) as transaction:
        rate(transaction, ["u"], 3)
    assert read_view(store).state is None
    monkeypatch.setattr(outbox, "ABANDONED_SECONDS", 0)
    assert store.sweep_outbox() > 0
    assert read_view(store).state.seen.tolist() == [0]
    assert (store.feedback_stream.count_backlog(), store.sweep_outbox()) == (1, 0)


def test_a_stream_merges_keys_and_redelivers_unacknowledged_entries(store, monkeypatch):
    stream = store.feedback_stream
    assert stream.read_batches(10, 100) == []
    for keys in ([1, 2], [2, 3]):
        stream.add_keys(keys)
    (batch,) = stream.read_batches(10, 100)
    assert (batch.keys, stream.read_batches(10, 100)) == ([1, 2, 3], [])
    monkeypatch.setattr(streams, "RECLAIM_MILLISECONDS", 0)
    assert stream.read_batches(10, 100) == [batch._replace(is_repeat=True)]
    stream.acknowledge(batch.entries)
    assert (stream.read_batches(10, 100), stream.count_backlog()) == ([], 0)


def test_versions_round_trip_and_the_served_one_is_retained(store, monkeypatch):
    monkeypatch.setattr(versions, "CHUNK_BYTES", 100)
    arrays = {"weights": np.arange(500.0).reshape(20, 25), "name": np.array(["x"]), "none": np.empty(0)}
    with store.database.transaction() as transaction:
        for _ in range(8):
            versions.save_version(transaction, ModelPurpose.RECOMMENDER, arrays, {})
            versions.set_served_version(transaction, 1)
    loaded = versions.load_arrays(store.database, ModelPurpose.RECOMMENDER, 1)
    expected = {name: array.tolist() for name, array in arrays.items()}
    assert {name: array.tolist() for name, array in loaded.items()} == expected
    with pytest.raises(UnavailableError, match="no longer stored"):
        versions.load_arrays(store.database, ModelPurpose.RECOMMENDER, 2)


def test_concurrent_connections_migrate_once(new_servers):
    with ThreadPoolExecutor(4) as pool:
        databases = list(pool.map(Database, [new_servers()["postgres_url"]] * 4))
    for database in databases:
        database.close()
    assert len({database.site_id for database in databases}) == 1


@pytest.mark.parametrize(
    "overrides",
    [{"postgres_url": "postgresql://me:s3cret%zz@127.0.0.1/db"}, {"redis_url": "redis://:s3cret/x@127.0.0.1"}],
)
def test_a_malformed_url_is_reported_without_its_password(store, overrides):
    with pytest.raises(InvalidInputError, match="URL is malformed") as raised:
        Store(msgspec.structs.replace(store.settings, **overrides))
    assert "s3cret" not in str(raised.value)


def test_missing_database_privileges_are_reported(store, new_servers):
    with store.database.connection() as connection:
        connection.execute("create role guest login password 'guest'")
    with pytest.raises(LinearTagError, match="must own its database"):
        Database("postgresql://guest:guest@" + new_servers()["postgres_url"].partition("@")[2])


def test_a_database_from_a_later_release_is_rejected(store):
    with store.database.connection() as connection:
        connection.execute("insert into lineartag_migrations values ('9999_future.sql')")
    with pytest.raises(LinearTagError, match="newer LinearTag"):
        Store(Settings(postgres_url=store.settings.postgres_url, redis_url=store.settings.redis_url))


def test_a_large_refresh_learns_only_stale_profiles(store, caplog):
    users = [f"user-{number}" for number in range(2 * MAX_UNCHECKED_USERS)]
    with store.write() as transaction:
        rate(transaction, users, 5)
    rebuild_cache(store)
    with store.write() as transaction:
        rate(transaction, users[:3], 1)
    with store.database.connection() as connection, caplog.at_level("INFO", "lineartag"):
        for _ in range(2):
            refresh_profiles(store, list_user_keys(connection))
    assert [message for message in caplog.messages if message.startswith("Learned")] == ["Learned 3 profiles"]
    assert not any(view.is_profile_stale for view in store.cache.read_user_views(users, 0)[1])
