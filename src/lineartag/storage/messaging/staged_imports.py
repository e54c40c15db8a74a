"""Imports that have been validated and staged as batches. Staging is the commit point: every batch is then applied."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, to_json_param

# An import without progress for this long is continued by the trainer. Two processes can safely share one.
STALLED_SECONDS = 3
RETAINED_IMPORTS = 1_000


class ImportPolicy(msgspec.Struct, frozen=True):
    overwrite: bool = False  # Apply rows that undo later changes and deletions.
    include_erased: bool = False  # Apply the rows of erased users.


class EventSource(msgspec.Struct, frozen=True):
    """Identifies the versions of one file of events that have neither an id nor a time."""

    origin: str = ""  # The prefix of their stored occurrences.
    sample: list[int] = []  # The smallest of their hashes.
    event_count: int = 0


class StagedImport(msgspec.Struct, frozen=True):
    key: int
    first_time: datetime  # When the same file was first imported. Its rows without a time are no newer than this.
    policy: ImportPolicy
    origin: str


def stage_import(
    transaction: Connection, payloads: Iterable[bytes], *, fingerprint: bytes, policy: ImportPolicy, source: EventSource
) -> int:
    """Store an import with its batches `payloads`, and return its key."""
    query = """
        insert into imports
            (fingerprint, first_time, progress_time, overwrite, include_erased, origin, event_sample, event_count)
        select %(fingerprint)s, coalesce(min(first_time), now()), now(), %(overwrite)s, %(include_erased)s,
            %(origin)s, %(sample)s::bigint[], %(event_count)s
        from imports where fingerprint = %(fingerprint)s returning key
    """
    parameters = {"fingerprint": fingerprint, **msgspec.structs.asdict(policy), **msgspec.structs.asdict(source)}
    key: int = fetch_value(transaction, query, parameters)
    with transaction.cursor().copy("copy import_batches from stdin (format binary)") as copy:
        copy.set_types(["int4", "int4", "bytea"])
        for position, payload in enumerate(payloads):
            copy.write_row((key, position, payload))
    transaction.execute("update imports set progress_time = clock_timestamp() where key = %s", [key])
    return key


def take_next_batch(transaction: Connection, key: int) -> tuple[StagedImport, int, bytes] | None:
    """Lock the import and delete its first batch. Return the import with that batch's position and payload."""
    query = "select first_time, overwrite, include_erased, origin from imports where key = %s for no key update"
    ((first_time, overwrite, include_erased, origin),) = transaction.execute(query, [key])
    query = """
        delete from import_batches where import_key = %(key)s
            and position = (select min(position) from import_batches where import_key = %(key)s)
        returning position, payload
    """
    row = transaction.execute(query, {"key": key}, binary=True).fetchone()
    if row is None:
        return None
    policy = ImportPolicy(overwrite=overwrite, include_erased=include_erased)
    position, payload = row
    return StagedImport(key, first_time, policy, origin), position, payload


def read_report(connection: Connection, key: int) -> object:
    return fetch_value(connection, "select report from imports where key = %s", [key])


def record_progress(transaction: Connection, key: int, report: msgspec.Struct) -> None:
    """Store `report` as JSON, and reset the time after which the import counts as stalled."""
    query = "update imports set progress_time = clock_timestamp(), report = %s where key = %s"
    transaction.execute(query, [to_json_param(report), key])


def find_stalled_imports(connection: Connection) -> list[int]:
    """Return the keys of the unfinished imports that no process is applying, oldest first."""
    query = """
        select key from imports
        where key in (select import_key from import_batches) and progress_time < now() - make_interval(secs => %s)
        order by key for no key update skip locked
    """
    return fetch_column(connection, query, [STALLED_SECONDS])


def has_unfinished_imports(connection: Connection) -> bool:
    return bool(fetch_value(connection, "select exists (select from import_batches)"))


def read_event_sources(connection: Connection) -> list[EventSource]:
    query = "select origin, event_sample, event_count from imports where event_count > 0 order by key"
    return [EventSource(*row) for row in connection.execute(query)]


def delete_old_imports(connection: Connection) -> None:
    """Delete the finished imports that are not among the newest RETAINED_IMPORTS."""
    query = """
        delete from imports where key not in (select import_key from import_batches)
            and key <= (select key from imports order by key desc offset %s limit 1)
    """
    connection.execute(query, [RETAINED_IMPORTS])
