"""Postgres and Redis together: a write commits with its outbox rows, which are then delivered to Redis."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

import msgspec

from lineartag.errors import LinearTagError, UnavailableError
from lineartag.runtime.logs import Trace, current_trace, generate_trace_id, use_trace_ids
from lineartag.runtime.settings import Settings
from lineartag.storage.backends import postgres
from lineartag.storage.backends.postgres import POOL_SIZE, RESTORED_MESSAGE, Connection, Database, to_array_param
from lineartag.storage.backends.redis import ClusterRedis, Redis
from lineartag.storage.cache.serving_cache import ServingCache
from lineartag.storage.messaging import outbox
from lineartag.storage.messaging.dead_letters import add_dead_letters, run_isolating_failures
from lineartag.storage.messaging.outbox import OutboxEvent
from lineartag.storage.messaging.streams import Stream
from lineartag.storage.messaging.transaction import Topic, Transaction
from lineartag.storage.users.queries import Erasure, find_users_with_feedback, read_user_states
from lineartag.storage.users.rating_scale import resolve_scale


class Store:
    """A process's connections: `database`, `redis`, the serving `cache` and the streams."""

    def __init__(self, settings: Settings, pool_size: int = POOL_SIZE, *, is_service: bool = False) -> None:
        """Connect and migrate. `self.settings` has the stored rating scale; see `resolve_scale` for `is_service`."""
        postgres_url = settings.get_required("postgres_url")
        redis_url = settings.get_required("redis_url")
        self.database = Database(postgres_url, pool_size)
        try:
            scale = self.database.run_query(resolve_scale, settings, is_service=is_service)
        except LinearTagError:
            self.database.close()
            raise
        self.settings = msgspec.structs.replace(settings, rating_min=scale.low, rating_max=scale.high)
        self.redis = (ClusterRedis if settings.redis_cluster else Redis)(redis_url, self.database.site_id)
        self.cache = ServingCache(self.redis)
        self.feedback_stream = Stream(self.redis, "feedback", Topic.FEEDBACK)
        # Users whose rated items were retagged. It is separate so that it never delays new feedback.
        self.relearn_stream = Stream(self.redis, "relearn", Topic.FEEDBACK)
        self.page_stream = Stream(self.redis, "pages", Topic.PAGES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.database.close()
        self.redis.close()

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Yield a transaction, commit it with its outbox events, and deliver those to Redis.

        When the block returns, every list reflects the write's profile edits, seen items and hidden items.

        Raises:
            UnavailableError: An outage. If only Redis is unavailable, the write is stored and is delivered later.
        """
        trace = current_trace.get() or Trace([generate_trace_id()])
        trace.has_written = True
        with self.database.connection() as connection:
            with connection.transaction():
                trace.begin_transaction(connection)
                transaction = Transaction(connection)
                yield transaction
                trace_ids = " ".join(trace.get_ids()[: outbox.MAX_TRACE_IDS])
                events = [OutboxEvent(topic, keys, trace_ids) for topic, keys in transaction.events]
                row_ids = outbox.insert_events(connection, events, self.database.site_id)
                if len(row_ids) < len(events):
                    raise UnavailableError(RESTORED_MESSAGE)
                # A delayed write must not overwrite what its caller has written since the call timed out.
                if trace.is_abandoned():
                    raise UnavailableError("The caller has stopped waiting")
                trace.check_commit(connection)
            try:
                for event in events:
                    self._deliver_event(connection, event)
            except UnavailableError as error:
                if any(row_id % outbox.ROWS_PER_COMPACTION == 0 for row_id in row_ids):
                    outbox.compact_outbox(connection)
                raise UnavailableError(f"{error} The write is stored, and takes effect when Redis recovers.") from error
            outbox.delete_events(connection, row_ids)

    def sweep_outbox(self) -> int:
        """Deliver the outbox rows that failed writers have left, and return their number."""
        with self.database.transaction() as transaction:
            row_ids, events = outbox.lock_abandoned_events(transaction)
            for event in events:
                with use_trace_ids(*event.trace.split()):
                    if event.topic is Topic.ERASED:
                        self._deliver_event(transaction, event)
                    else:
                        failures = run_isolating_failures(event.keys, partial(self._redeliver_keys, transaction, event))
                        add_dead_letters(transaction, event.topic, failures)
            if row_ids:
                outbox.delete_events(transaction, row_ids)
        return len(row_ids)

    def sync_catalogue(self, connection: Connection, keys: Sequence[int] | None = None) -> None:
        """Cache the catalogue's revision, and which of the items `keys` are hidden. None means all items."""
        revision = postgres.fetch_value(connection, "select catalogue_revision from site")
        query = "select key, revision from items where hidden"
        if keys is None:
            hidden = postgres.fetch_dict(connection, query)
        else:
            hidden = postgres.fetch_dict(connection, f"{query} and key = any(%s::integer[])", [to_array_param(keys)])
        self.cache.put_catalogue(revision, hidden)

    def _redeliver_keys(self, transaction: Connection, event: OutboxEvent, keys: Sequence[int]) -> None:
        # A failed statement aborts only this savepoint.
        with postgres.translate_postgres_errors(), transaction.transaction():
            self._deliver_event(transaction, event._replace(keys=keys))

    def _deliver_event(self, connection: Connection, event: OutboxEvent) -> None:
        """Copy the current state of the event's keys to Redis, so that order and repeats do not matter."""
        topic, keys, trace = event
        match topic:
            case Topic.FEEDBACK:
                self.cache.put_states(read_user_states(connection, keys))
                self.feedback_stream.add_keys(keys, trace)
            case Topic.EDITS:
                self.cache.put_states(read_user_states(connection, keys))
            case Topic.ERASED:
                self.cache.erase_user(Erasure(*keys))
            case Topic.ITEMS:
                self.sync_catalogue(connection, keys)
            case Topic.RETAGGED:
                self.relearn_stream.add_keys(find_users_with_feedback(connection, keys), trace)
            case Topic.PAGES:
                self.page_stream.add_keys(keys, trace)
