"""Failure isolation, poison keys, and the claims on stream entries."""

import errno
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lineartag.application import stream_consumer
from lineartag.application.stream_consumer import consume_batch
from lineartag.errors import UnavailableError
from lineartag.storage.messaging import streams
from lineartag.storage.messaging.dead_letters import count_dead_letters, read_poison_keys, run_isolating_failures
from lineartag.storage.messaging.transaction import Topic
from support import wait_until


class ProcessDeath(BaseException):
    """Simulates a killed process, as no handler catches it."""


def create_handler(failing_keys, error, processed_keys):
    def handle_keys(keys):
        if failing_keys & set(keys):
            raise error
        processed_keys.update(keys)

    return handle_keys


@given(st.integers(1, 2_000), st.sets(st.integers(0, 2_000), max_size=8))
def test_bisection_isolates_the_failing_keys(key_count, failing_keys):
    processed_keys = set()
    failures = run_isolating_failures(range(key_count), create_handler(failing_keys, ValueError("no"), processed_keys))
    assert failures == {key: "ValueError: no" for key in failing_keys if key < key_count}
    assert processed_keys == set(range(key_count)) - failing_keys


def test_bisection_stops_if_every_key_fails():
    attempts = []
    assert len(run_isolating_failures(range(5_000), lambda keys: attempts.append(keys) or 1 / 0)) == 5_000
    assert len(attempts) < 150


def test_a_poison_key_becomes_a_dead_letter_and_outages_are_not_counted(store, monkeypatch):
    monkeypatch.setattr(streams, "RECLAIM_MILLISECONDS", 0)
    stream = store.feedback_stream
    processed_keys = set()
    stream.read_batches(1, 1)
    stream.add_keys(range(10))

    def deliver(error):
        (batch,) = stream.read_batches(10, 100)
        consume_batch(store, stream, batch, create_handler({4}, error, processed_keys))

    for error in [UnavailableError] * 8 + [ProcessDeath] * stream_consumer.MAX_ATTEMPTS:
        with pytest.raises(error):
            deliver(error)
    deliver(ProcessDeath)
    with store.database.connection() as connection:
        assert (read_poison_keys(connection, Topic.FEEDBACK), count_dead_letters(connection)) == ({4}, 1)
    assert (processed_keys, stream.count_backlog()) == (set(range(10)) - {4}, 0)


def test_a_malformed_entry_is_dropped(store):
    stream = store.page_stream
    stream.read_batches(1, 1)
    with store.redis.client() as client:
        client.xadd(f"{store.redis.prefix}stream:{{pages}}", {"keys": "nonsense"})
    stream.add_keys([7])
    (batch,) = stream.read_batches(10, 100)
    processed_keys = set()
    consume_batch(store, stream, batch, processed_keys.update)
    assert (processed_keys, stream.count_backlog()) == ({7}, 0)


def test_a_full_disk_is_an_outage():
    with pytest.raises(UnavailableError, match="is full"):
        run_isolating_failures([1, 2], create_handler({1}, OSError(errno.ENOSPC, "No space left on device"), set()))


@pytest.fixture
def start_blocked_batch(store, monkeypatch):
    """A function that starts consuming a batch of the page stream, with a handler that blocks until the test ends."""
    monkeypatch.setattr(stream_consumer, "CLAIM_RENEWAL_SECONDS", 0.05)
    started = threading.Event()
    finished = threading.Event()

    def handle_keys(keys):
        started.set()
        finished.wait()

    def start_batch():
        store.page_stream.read_batches(1, 1)
        store.page_stream.add_keys([3, 4])
        (batch,) = store.page_stream.read_batches(10, 100)
        executor.submit(consume_batch, store, store.page_stream, batch, handle_keys)
        started.wait()
        return batch

    with ThreadPoolExecutor() as executor:
        yield start_batch
        finished.set()


def test_a_slow_batch_keeps_its_claim(store, start_blocked_batch, monkeypatch):
    monkeypatch.setattr(streams, "RECLAIM_MILLISECONDS", 600_000)
    batch = start_blocked_batch()
    key = f"{store.redis.prefix}stream:{{pages}}"
    with store.redis.client() as client:
        # Expire the claim, and wait for its renewal.
        assert client.xclaim(key, streams.GROUP, streams.ACTIVE_CONSUMER, 0, batch.entries, idle=700_000)
        wait_until(lambda: not client.xpending_range(key, streams.GROUP, "-", "+", 1, idle=600_000))
    assert store.page_stream.read_batches(10, 100) == []
    processed_keys = []
    for _ in range(stream_consumer.MAX_ATTEMPTS + 1):  # Copies that were sent while it waited for a worker.
        consume_batch(store, store.page_stream, batch._replace(is_repeat=True), processed_keys.extend)
    assert (processed_keys, store.page_stream.count_backlog()) == ([], 1)
    assert store.page_stream.read_attempt_counts(batch.keys) == {3: 0, 4: 0}


def test_a_hung_batch_is_redelivered(store, start_blocked_batch, monkeypatch):
    monkeypatch.setattr(stream_consumer, "BATCH_STALL_SECONDS", 0)
    monkeypatch.setattr(streams, "RECLAIM_MILLISECONDS", 500)
    start_blocked_batch()
    (batch,) = wait_until(lambda: store.page_stream.read_batches(10, 100))
    processed_keys = []
    consume_batch(store, store.page_stream, batch, processed_keys.extend)
    assert processed_keys == [3, 4]
