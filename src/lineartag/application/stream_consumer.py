"""Processing a batch of a stream so that no key, even one that kills the process, blocks the others."""

import threading
import time
from collections.abc import Sequence

from lineartag.application.leases import run_periodically
from lineartag.errors import UnavailableError
from lineartag.runtime.logs import log, use_trace_ids
from lineartag.runtime.metrics import CONSUMED_COUNTER, DELAY_SECONDS_HISTOGRAM
from lineartag.runtime.watchdog import watch_progress
from lineartag.storage.messaging import dead_letters
from lineartag.storage.messaging.dead_letters import KeyHandler, add_dead_letters
from lineartag.storage.messaging.streams import Stream, StreamBatch
from lineartag.storage.messaging.transaction import Topic
from lineartag.storage.store import Store

CLAIM_RENEWAL_SECONDS = 1
# The longest that a batch may go without a Postgres statement, or wait for a lock, before it counts as hung.
BATCH_STALL_SECONDS = 300
# These count the attempts at a redelivered key that never finished, as when the process ran out of memory.
ISOLATION_ATTEMPTS = 2  # After this many, the key is processed by itself.
MAX_ATTEMPTS = 4  # After this many, it is a dead letter.
POISON_REASON = "The process died on every attempt to process this key, possibly from an OOM kill"


def consume_batch(store: Store, stream: Stream, batch: StreamBatch, handler: KeyHandler) -> None:
    """Apply `handler` to the keys of `batch` and acknowledge it, unless another process has done so or is doing so."""
    if not stream.claim_entries(batch.entries):
        return

    def renew_claim(_: threading.Event) -> None:
        """Renew the claim while the batch makes progress. If it hangs, another process takes the batch."""
        if not watch.get_stall_reason():
            stream.renew_claim(batch.entries)

    renewal = run_periodically(renew_claim, CLAIM_RENEWAL_SECONDS, first_delay_seconds=CLAIM_RENEWAL_SECONDS)
    with use_trace_ids(*batch.traces), watch_progress(BATCH_STALL_SECONDS) as watch, renewal:
        if batch.is_repeat:
            _process_redelivered_keys(store, stream, batch.keys, handler)
        else:
            process_keys(store, stream.topic, batch.keys, handler)
    # Only now, so that the entries are redelivered if this process dies.
    stream.acknowledge(batch.entries)
    CONSUMED_COUNTER.labels(stream.name).inc(len(batch.keys))
    DELAY_SECONDS_HISTOGRAM.labels(stream.name).observe(max(time.time() - batch.arrival_time, 0))


def process_keys(store: Store, topic: Topic, keys: Sequence[int], handler: KeyHandler) -> None:
    """Apply `handler` to `keys`, and store those that it fails for as dead letters. An outage is raised."""
    failures = dead_letters.run_isolating_failures(keys, handler)
    with store.database.connection() as connection:
        dead_letters.delete_dead_letters(connection, topic, [key for key in keys if key not in failures])
        add_dead_letters(connection, topic, failures)


def _process_redelivered_keys(store: Store, stream: Stream, keys: Sequence[int], handler: KeyHandler) -> None:
    attempts = stream.read_attempt_counts(keys)
    grouped_keys = [key for key in keys if attempts[key] < ISOLATION_ATTEMPTS]
    isolated_keys = [[key] for key in keys if ISOLATION_ATTEMPTS <= attempts[key] < MAX_ATTEMPTS]
    for chunk in filter(None, [grouped_keys, *isolated_keys]):
        stream.add_attempts(chunk, 1)
        try:
            process_keys(store, stream.topic, chunk, handler)
        except (UnavailableError, KeyboardInterrupt):
            stream.add_attempts(chunk, -1)
            raise
        stream.clear_attempts(chunk)
    poison_keys = [key for key in keys if attempts[key] >= MAX_ATTEMPTS]
    if poison_keys:
        log.error("%s. It is set aside.", POISON_REASON)
        with store.database.connection() as connection:
            add_dead_letters(connection, stream.topic, dict.fromkeys(poison_keys, POISON_REASON), is_poison=True)
        stream.clear_attempts(poison_keys)
