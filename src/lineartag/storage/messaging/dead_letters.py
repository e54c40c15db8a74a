"""The dead-letter queue: keys that keep failing, each stored with its error until it succeeds or is replayed.

The table, the command and the metric call them "set aside".
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

import msgspec

from lineartag.errors import UnavailableError
from lineartag.runtime.logs import describe_error, log
from lineartag.storage.backends.disk_space import translate_disk_errors
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, to_array_param, to_json_param
from lineartag.storage.messaging.transaction import Topic, Transaction

MAX_REASON_LENGTH = 500
# Enough to isolate several keys among thousands. It stops the bisection when an error affects every key.
MAX_FAILED_ATTEMPTS = 100
USER_TOPICS = [Topic.FEEDBACK.value, Topic.EDITS.value]

KeyHandler = Callable[[Sequence[int]], object]


class DeadLetter(msgspec.Struct, frozen=True):
    topic: Topic
    id: str | None  # Of the user if the topic is in USER_TOPICS, and otherwise of the item.
    reason: str
    time: datetime


def run_isolating_failures(keys: Sequence[int], handler: KeyHandler) -> dict[int, str]:
    """Call `handler` with `keys`, bisecting them where it raises. Return the error of each key that it fails for.

    Raises:
        UnavailableError: An outage, which is not caused by a key.
    """
    failures: dict[int, str] = {}
    pending_chunks = [keys]
    failed_attempts = 0
    while pending_chunks:
        chunk = pending_chunks.pop()
        try:
            with translate_disk_errors():
                handler(chunk)
        except UnavailableError:
            raise
        except Exception as error:
            failed_attempts += 1
            if len(chunk) > 1 and failed_attempts < MAX_FAILED_ATTEMPTS:
                pending_chunks += [chunk[len(chunk) // 2 :], chunk[: len(chunk) // 2]]
                continue
            if not failures:
                log.exception("Work keeps failing, and is set aside.")
            failures |= dict.fromkeys(chunk, describe_error(error))
    return failures


def add_dead_letters(
    connection: Connection, topic: Topic, reasons: Mapping[int, str], *, is_poison: bool = False
) -> None:
    """Store the keys of `reasons`. `is_poison` means that processing them kills the process."""
    if reasons:
        escaped_reasons = {key: ascii(reason[:MAX_REASON_LENGTH])[1:-1] for key, reason in reasons.items()}
        query = """
            insert into set_aside (topic, key, reason, ends_process)
            select %s, key::bigint, value, %s from json_each_text(%s)
            on conflict (topic, key) do update set reason = excluded.reason, ends_process = excluded.ends_process
        """
        connection.execute(query, [topic.value, is_poison, to_json_param(escaped_reasons)])


def delete_dead_letters(connection: Connection, topic: Topic, keys: Sequence[int]) -> None:
    query = "delete from set_aside where topic = %s and key = any(%s::bigint[])"
    connection.execute(query, [topic.value, to_array_param(keys)])


def read_poison_keys(connection: Connection, topic: Topic) -> set[int]:
    """Return the keys whose processing has repeatedly killed the process."""
    return set(fetch_column(connection, "select key from set_aside where topic = %s and ends_process", [topic.value]))


def count_dead_letters(connection: Connection) -> int:
    return int(fetch_value(connection, "select count(*) from set_aside"))


def list_dead_letters(connection: Connection) -> list[DeadLetter]:
    """Return all dead letters, oldest first."""
    query = """
        select topic, case
            when topic = any(%s) then (select id from users where key = set_aside.key)
            else (select id from items where key = set_aside.key)
        end, reason, create_time
        from set_aside order by create_time, topic, key
    """
    return [DeadLetter(Topic(topic), *fields) for topic, *fields in connection.execute(query, [USER_TOPICS])]


def replay_dead_letters(transaction: Transaction) -> int:
    """Move all dead letters to the outbox, and return their number."""
    keys_by_topic: defaultdict[str, list[int]] = defaultdict(list)
    for topic, key in transaction.connection.execute("delete from set_aside returning topic, key"):
        keys_by_topic[topic].append(key)
    for topic, keys in keys_by_topic.items():
        transaction.add_event(Topic(topic), keys)
    return sum(map(len, keys_by_topic.values()))
