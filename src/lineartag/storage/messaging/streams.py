"""Redis streams of user or item keys. Delivery is at least once."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
from redis import ResponseError

from lineartag.runtime.logs import log
from lineartag.storage.backends.postgres import iter_chunks
from lineartag.storage.backends.redis import Redis
from lineartag.storage.messaging.transaction import KEYS_PER_MESSAGE, Topic

GROUP = "workers"
# Entries are reclaimed by idle time and not by owner, so one name suffices, and restarts leave no stale consumers.
CONSUMER = "any"
# The owner of the entries that a process is working on, as opposed to those that wait in a Celery message.
ACTIVE_CONSUMER = "active"
# An entry is redelivered if it stays unacknowledged this long, and its claim is not renewed.
RECLAIM_MILLISECONDS = 5_000
# Further keys go to an overflow set, which deduplicates them while the consumers are unavailable.
MAX_ENTRIES = 10_000

_ADD = """
    if redis.call('XLEN', KEYS[1]) < tonumber(ARGV[1]) then
        redis.call('XADD', KEYS[1], '*', 'keys', ARGV[2], 'trace', ARGV[3])
    else
        redis.call('SADD', KEYS[2], unpack(ARGV, 4))
    end
"""
# Each deleted entry is replaced by keys from the overflow set, so the stream is empty only when that set is.
_ACKNOWLEDGE = f"""
    for _, entry in ipairs(ARGV) do
        redis.call('XACK', KEYS[1], '{GROUP}', entry)
        if redis.call('XDEL', KEYS[1], entry) == 1 then
            local keys = redis.call('SPOP', KEYS[2], {KEYS_PER_MESSAGE})
            if #keys > 0 then redis.call('XADD', KEYS[1], '*', 'keys', '[' .. table.concat(keys, ',') .. ']') end
        end
    end
"""
# ARGV is the reclaim timeout and the entries. The reply of a failed pcall, as for a missing group, has no element.
_CLAIM = f"""
    local has_pending = false
    for index = 2, #ARGV do
        local pending = redis.pcall('XPENDING', KEYS[1], '{GROUP}', ARGV[index], ARGV[index], 1)[1]
        if pending and pending[2] == '{ACTIVE_CONSUMER}' and pending[3] < tonumber(ARGV[1]) then return 0 end
        if pending then has_pending = true end
    end
    if not has_pending then return 0 end
    for index = 2, #ARGV do redis.call('XCLAIM', KEYS[1], '{GROUP}', '{ACTIVE_CONSUMER}', 0, ARGV[index], 'JUSTID') end
    return 1
"""


class StreamBatch(NamedTuple):
    """Merged entries, by id. The field names are the keyword arguments of a Celery task."""

    entries: list[str]
    keys: list[int]
    traces: list[str]
    is_repeat: bool  # The entries are redelivered.

    @property
    def arrival_time(self) -> float:
        return _parse_arrival_time(self.entries[0])


class Stream:
    """A queue with one consumer group. An entry is deleted when acknowledged, so the length is the backlog."""

    def __init__(self, redis: Redis, name: str, topic: Topic) -> None:
        """`topic` is the outbox topic under which this stream's dead letters are stored and replayed."""
        self.name = name
        self.topic = topic
        self._redis = redis
        self._key = f"{redis.common_prefix}stream:{{{name}}}"
        self._overflow_key = f"{self._key}:overflow"
        self._script_keys = [self._key, self._overflow_key]
        self._attempts_key = f"{self._key}:strikes"
        self._reclaim_cursor = b"0-0"

    def add_keys(self, keys: Iterable[int], trace: str = "") -> None:
        for chunk in iter_chunks(list(keys), KEYS_PER_MESSAGE):
            self._redis.run_script(_ADD, self._script_keys, MAX_ENTRIES, msgspec.json.encode(chunk), trace, *chunk)

    def read_batches(self, max_entries: int, keys_per_batch: int, wait_seconds: float = 0) -> list[StreamBatch]:
        """Return entries whose claim has expired, or else new ones, merged into batches of distinct keys.

        Args:
            keys_per_batch: The number of keys at which a batch takes no further entry.
            wait_seconds: The longest wait for a new entry.
        """
        entries: list[tuple[bytes, dict[bytes, bytes]]] = []
        is_repeat = False
        with self._open_group() as client:
            self._reclaim_cursor, entries, *_ = client.xautoclaim(
                self._key, GROUP, CONSUMER, RECLAIM_MILLISECONDS, self._reclaim_cursor, count=max_entries
            )
            is_repeat = bool(entries)
            if not is_repeat:
                block = round(wait_seconds * 1000) or None
                for _, new_entries in client.xreadgroup(GROUP, CONSUMER, {self._key: ">"}, max_entries, block):
                    entries += new_entries
        batches: list[tuple[list[str], set[int], set[str]]] = []
        for entry, fields in entries:
            if not batches or len(batches[-1][1]) >= keys_per_batch:
                batches.append(([], set(), set()))
            ids, keys, traces = batches[-1]
            ids.append(entry.decode())
            try:
                keys.update(msgspec.json.decode(fields.get(b"keys", b""), type=list[int]))
            except msgspec.DecodeError:
                log.warning("Dropping entry %s of the %s stream, which LinearTag did not write", ids[-1], self.name)
            traces.update(fields.get(b"trace", b"").decode(errors="replace").split())
        return [StreamBatch(ids, sorted(keys), sorted(traces), is_repeat) for ids, keys, traces in batches]

    def acknowledge(self, entries: Sequence[str]) -> None:
        self._redis.run_script(_ACKNOWLEDGE, self._script_keys, *entries)

    def claim_entries(self, entries: Sequence[str]) -> bool:
        """Start work on `entries`. Return False if all are acknowledged, or another process is working on any."""
        return bool(self._redis.run_script(_CLAIM, [self._key], RECLAIM_MILLISECONDS, *entries))

    def renew_claim(self, entries: Sequence[str]) -> None:
        """Keep `entries` from being redelivered for another RECLAIM_MILLISECONDS."""
        with self._open_group() as client:
            client.xclaim(self._key, GROUP, ACTIVE_CONSUMER, 0, entries, justid=True)

    def read_attempt_counts(self, keys: Sequence[int]) -> dict[int, int]:
        """Return, for each key, the number of attempts after a redelivery that never finished."""
        counts = self._redis.run_command("HMGET", self._attempts_key, *keys) if keys else []
        return {key: int(count or 0) for key, count in zip(keys, counts, strict=True)}

    def add_attempts(self, keys: Sequence[int], count: int) -> None:
        with self._redis.client() as client:
            pipeline = client.pipeline(transaction=False)
            for key in keys:
                pipeline.hincrby(self._attempts_key, key, count)
            pipeline.execute()

    def clear_attempts(self, keys: Sequence[int]) -> None:
        self._redis.run_command("HDEL", self._attempts_key, *keys)

    def count_backlog(self) -> int:
        """Return the number of unacknowledged entries plus the number of keys in the overflow set."""
        return int(self._redis.run_command("XLEN", self._key) + self._redis.run_command("SCARD", self._overflow_key))

    def read_lag_seconds(self) -> float:
        """Return the age of the oldest unacknowledged entry, or 0 if there is none."""
        oldest = self._redis.run_command("XRANGE", self._key, "-", "+", "COUNT", 1)
        return max(0.0, self._redis.read_time() - _parse_arrival_time(oldest[0][0].decode())) if oldest else 0.0

    @contextmanager
    def _open_group(self) -> Iterator[Any]:
        """Yield the client. If the block finds no consumer group, as after a flush, create it and ignore the error."""
        with self._redis.client() as client:
            try:
                yield client
            except ResponseError as error:
                if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                    raise
                # Another consumer may be creating it too.
                pipeline = client.pipeline(transaction=False)
                pipeline.xgroup_create(self._key, GROUP, id="0", mkstream=True).execute(raise_on_error=False)


def _parse_arrival_time(entry: str) -> float:
    """Return the Unix time of the entry id `entry`, which begins with that time in milliseconds."""
    return int(entry.partition("-")[0]) / 1e3
