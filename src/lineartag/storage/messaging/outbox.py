"""The transactional outbox: events that commit with their write, and are deleted once they are delivered to Redis."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from psycopg.rows import namedtuple_row

from lineartag.storage.backends.postgres import Connection, fetch_column, iter_chunks, to_array_param, to_json_param
from lineartag.storage.messaging.transaction import KEYS_PER_MESSAGE, Topic

# A writer delivers its own rows, so a row of this age was left by a writer that failed.
ABANDONED_SECONDS = 2
MAX_SWEEP_ROWS = 1_000
MAX_SWEEP_KEYS = 5_000
# While Redis is unavailable, a writer compacts the outbox after this many rows, which bounds its size.
ROWS_PER_COMPACTION = 1_000
MAX_TRACE_IDS = 50


class OutboxEvent(NamedTuple):
    topic: Topic
    keys: Sequence[int]
    trace: str  # Trace ids, separated by spaces.


def insert_events(transaction: Connection, events: Sequence[OutboxEvent], site_id: str) -> list[int]:
    """Insert `events` and return their row ids. Insert nothing if a restore has replaced `site_id`."""
    query = """
        insert into outbox (topic, keys, trace)
        select event ->> 0, translate(event ->> 1, '[]', '{}')::bigint[], event ->> 2
        from json_array_elements(%s) as event
        where (select starts_with(replace(id::text, '-', ''), %s) from site) returning id
    """
    return fetch_column(transaction, query, [to_json_param(events), site_id])


def lock_abandoned_events(transaction: Connection) -> tuple[list[int], list[OutboxEvent]]:
    """Lock the oldest rows that their writers did not deliver. Return their ids, and their merged events."""
    query = """
        with oldest as (
            select * from outbox where create_time < now() - make_interval(secs => %s)
            order by id limit %s for update skip locked
        )
        select id, topic, keys, trace from (select *, sum(cardinality(keys)) over (order by id) from oldest) as summed
        where sum <= %s order by id
    """
    cursor = transaction.cursor(row_factory=namedtuple_row)
    rows: list[Any] = cursor.execute(query, [ABANDONED_SECONDS, MAX_SWEEP_ROWS, MAX_SWEEP_KEYS]).fetchall()
    return [row.id for row in rows], _merge_events(rows)


def compact_outbox(connection: Connection) -> None:
    """Replace the unlocked rows by their merged events, which get the creation time of the oldest row."""
    with connection.transaction():
        cursor = connection.cursor(row_factory=namedtuple_row)
        rows: list[Any] = cursor.execute("select * from outbox order by id for update skip locked").fetchall()
        cursor.execute("delete from outbox where id = any(%s::bigint[])", [to_array_param([row.id for row in rows])])
        query = "insert into outbox (topic, keys, trace, create_time) values (%s, %s::bigint[], %s, %s)"
        merged = [(topic.value, to_array_param(keys), trace) for topic, keys, trace in _merge_events(rows)]
        cursor.executemany(query, [(*event, rows[0].create_time) for event in merged])


def delete_events(connection: Connection, row_ids: Sequence[int]) -> None:
    """Delete delivered rows with an asynchronous commit: if a crash undoes it, the delivery is only repeated."""
    query = """
        with asynchronous as (select set_config('synchronous_commit', 'off', true))
        delete from outbox using asynchronous where id = any(%s::bigint[])
    """
    connection.execute(query, [to_array_param(row_ids)])


def _merge_events(rows: Iterable[Any]) -> list[OutboxEvent]:
    """Return the events of the outbox `rows`, with each erasure once and each key once per topic."""
    erasure_traces: dict[tuple[int, ...], str] = {}
    topics: dict[Topic, tuple[set[int], set[str]]] = {}
    for row in rows:
        if row.topic == Topic.ERASED:
            erasure_traces[tuple(row.keys)] = row.trace
        else:
            keys, trace_ids = topics.setdefault(Topic(row.topic), (set(), set()))
            keys.update(row.keys)
            trace_ids.update(row.trace.split())
    events = [OutboxEvent(Topic.ERASED, erasure, trace) for erasure, trace in erasure_traces.items()]
    for topic, (keys, trace_ids) in topics.items():
        trace = " ".join(sorted(trace_ids)[:MAX_TRACE_IDS])
        chunks = list(iter_chunks(sorted(keys), KEYS_PER_MESSAGE)) or [[]]  # A catalogue event can have no keys.
        events += [OutboxEvent(topic, chunk, trace) for chunk in chunks]
    return events
