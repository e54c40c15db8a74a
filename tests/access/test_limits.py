"""Rate limits and load shedding."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

from lineartag.errors import InvalidInputError, RateLimitError, UnavailableError
from lineartag_recommender.access.token_bucket import TokenBucket
from lineartag_recommender.thread_pools import THREAD_COUNT
from servers import suspend_process
from support import wait_until


def test_rate_limit_applies_to_its_key_and_not_to_tokens_or_other_keys(locked, connect):
    limited = connect(locked.client.create_key("limited", "read", rate_limit=1).secret)
    token = connect(limited.create_token("bob").token)
    with pytest.raises(RateLimitError, match="is 1 a second"):
        [limited.recommend("bob") for _ in range(100)]
    assert token.recommend("bob").recommendations
    assert locked.client.recommend("bob").recommendations
    with pytest.raises(InvalidInputError, match="262,144 bytes"):
        token.predict("bob", ["x" * 255] * 2_000)


def test_workers_share_a_rate_limit(monkeypatch):
    now = 0.0
    total_count = served_count = 0
    monkeypatch.setattr("lineartag_recommender.access.token_bucket.time", SimpleNamespace(monotonic=lambda: now))
    buckets = [TokenBucket(50) for _ in range(4)]
    for milliseconds, bucket in zip(range(60_000), itertools.cycle(buckets)):
        now = milliseconds / 1_000
        if milliseconds % 252 < len(buckets):
            total_count += bucket.unsynced_count
            bucket.sync_usage(bucket.unsynced_count, total_count)
        with suppress(RateLimitError):
            bucket.acquire()
            served_count += 1
    assert served_count == pytest.approx(50 * 60, rel=0.1)


def test_blocked_writes_are_shed_and_do_not_block_lists(locked):
    error_messages = []

    def write_rating():
        try:
            locked.client.rate("carl", "cube", 4)
        except UnavailableError as error:
            error_messages.append(str(error))

    def submit_write_and_check_shedding():
        writers.submit(write_rating)
        return any("overloaded" in message for message in error_messages)

    with ThreadPoolExecutor(8 * THREAD_COUNT) as writers, suspend_process(locked.postgres):
        for _ in range(2 * THREAD_COUNT):
            writers.submit(write_rating)
        wait_until(submit_write_and_check_shedding)
        assert locked.client.recommend("bob").recommendations
