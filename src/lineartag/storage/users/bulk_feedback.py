"""Bulk loading of imported feedback with COPY."""

import struct
from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from lineartag.records import FeedbackKind
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_dict, fetch_value, to_array_param
from lineartag.storage.messaging.staged_imports import StagedImport
from lineartag.storage.messaging.transaction import Transaction
from lineartag.storage.users.feedback import INPUT_COLUMNS, LATER_TIME, MERGE_FEEDBACK, REPLACES

FEEDBACK_SCHEMA: dict[str, Any] = {
    "user": pl.String,
    "item": pl.String,
    "kind": pl.Enum([kind.value for kind in FeedbackKind]),
    "rating": pl.Float64,
    "time": pl.Datetime("us", "UTC"),
    "event_id": pl.String,
    "list_id": pl.String,
    "model_version": pl.Int32,
    "position": pl.Int64,
    # For an event without an id or a time: its 1-based index among such events of its user, item and kind.
    "ordinal": pl.Int32,
}
ROWS_PER_WRITE = 50_000
_COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_COPY_TRAILER = struct.pack(">h", -1)
_POSTGRES_EPOCH_MICROSECONDS = 946_684_800_000_000
_FIELDS = {
    "user_key": ">i8",
    "item_key": ">i4",
    "value": ">f8",
    "time": ">i8",
    "kind": "S6",
    "occurrence": "S0",
    "is_imported": "?",
}
# A row of binary COPY: the field count, then the size and the value of each field.
_COPY_ROW = np.dtype(
    [("count", ">i2"), *(part for name, kind in _FIELDS.items() for part in ((f"{name}_size", ">i4"), (name, kind)))]
)


# Counts by kind the rows whose stored value still differs from the file's after the merge.
_COUNT_SKIPPED = """
    select k, count(*) from (
        select u, i, k, o from latest where (
            select deleted or value <> v from feedback where (user_key, item_key, kind, occurrence) = (u, i, k, o)
        )
        except select * from written
    ) as skipped group by k
"""
_MERGE_IMPORT = MERGE_FEEDBACK.format(
    input="select * from staged",
    # A file that matches the stored value marks it as imported, so that the file's next version can update it.
    replaces=REPLACES.format(
        untimed="""not old.deleted and case
            when old.value = excluded.value then not old.is_imported else old.is_imported and old.time < %(first_time)s
        end"""
    ),
    time=f"case when excluded.time = now() and old.value = excluded.value then old.time else {LATER_TIME} end",
    result=_COUNT_SKIPPED,
)
_OVERWRITE = MERGE_FEEDBACK.format(
    input="select * from staged",
    replaces="old.deleted or old.value <> excluded.value or not old.is_imported",
    time="excluded.time",
    result=_COUNT_SKIPPED,
)
_SAME_PAIR = "feedback where (user_key, item_key, kind) = (u, i, k)"


def copy_feedback(transaction: Transaction, rows: pl.DataFrame, staged: StagedImport) -> Counter[str]:
    """Store a batch of an import, and return by kind the number of rows that were skipped to keep a later change.

    Args:
        rows: All of the file's rows for some users, in FEEDBACK_SCHEMA but with locked keys as `user` and `item`.
        staged: The import, whose policy and time decide which stored rows are replaced.
    """
    connection = transaction.connection
    user_keys = to_array_param(rows["user"].unique().to_numpy())
    query = "select key from unnest(%s::bigint[]) key, lateral (select from feedback where user_key = key limit 1) f"
    existing_users = fetch_column(connection, query, [user_keys], prepare=False)
    rows = rows.sort("user", "item")  # In the order of the table's index.
    is_repeat = (pl.col("user") == pl.col("user").shift()) & (pl.col("item") == pl.col("item").shift())
    # These ratings cannot conflict with any other row, so they bypass the merge rules.
    is_conflict_free = rows.select(
        (pl.col("kind") == FeedbackKind.RATING.value)
        & pl.all_horizontal(pl.col("event_id", "list_id", "model_version").is_null())
        & ~pl.col("user").is_in(existing_users)
        & ~(is_repeat | is_repeat.shift(-1)).fill_null(False)
    ).to_series()
    _append_ratings(connection, rows.filter(is_conflict_free))
    return Counter() if is_conflict_free.all() else _merge_rows(connection, rows.filter(~is_conflict_free), staged)


def _append_ratings(connection: Connection, ratings: pl.DataFrame) -> None:
    now = fetch_value(connection, "select (extract(epoch from now()) * 1000000)::bigint")
    with connection.cursor().copy(f"copy feedback ({', '.join(_FIELDS)}) from stdin (format binary)") as copy:
        copy.write(_COPY_HEADER)
        for part in ratings.iter_slices(ROWS_PER_WRITE):
            rows = np.empty(len(part), _COPY_ROW)
            rows["count"] = len(_FIELDS)
            rows["kind"] = FeedbackKind.RATING.encode()
            rows["is_imported"] = True
            for name in _FIELDS:
                rows[f"{name}_size"] = _COPY_ROW[name].itemsize
            rows["user_key"] = part["user"]
            rows["item_key"] = part["item"]
            rows["value"] = part["rating"]
            rows["time"] = part["time"].to_physical().fill_null(now) - _POSTGRES_EPOCH_MICROSECONDS
            copy.write(rows.tobytes())
        copy.write(_COPY_TRAILER)


def _merge_rows(connection: Connection, rows: pl.DataFrame, staged: StagedImport) -> Counter[str]:
    connection.execute(
        f"set local work_mem = '64MB'; create temporary table staged ({INPUT_COLUMNS}, ordinal integer) on commit drop"
    )
    with connection.cursor().copy("copy staged from stdin (format csv)") as copy:
        for part in rows.iter_slices(ROWS_PER_WRITE):
            copy.write(part.write_csv(include_header=False, quote_style="non_numeric"))
    connection.execute("analyze staged")
    origin = f"{staged.origin}-{staged.key}"
    skipped_counts: Counter[str] = Counter()
    if (rows["kind"] != FeedbackKind.RATING.value).any():
        if not staged.policy.overwrite:
            skipped_counts = _drop_deleted_events(connection)
        _drop_counted_events(connection, file_origin=staged.origin, import_origin=origin)
    query = _OVERWRITE if staged.policy.overwrite else _MERGE_IMPORT
    parameters = {"origin": origin, "is_import": True, "first_time": staged.first_time}
    skipped_counts.update(fetch_dict(connection, query, parameters, prepare=False))
    return skipped_counts


def _drop_deleted_events(connection: Connection) -> Counter[str]:
    """Unstage the events that may predate a deletion of their kind for their user and item, and count them by kind."""
    query = f"""
        delete from staged where k <> 'rating' and (t is not null or e is null)
            and coalesce(t, '-infinity') <= (select max(time) from {_SAME_PAIR} and deleted)
        returning k
    """
    return Counter(fetch_column(connection, query, prepare=False))


def _drop_counted_events(connection: Connection, *, file_origin: str, import_origin: str) -> None:
    """Unstage as many events with neither an id nor a time as earlier imports of this file have stored."""
    query = f"""
        delete from staged where ordinal is not null and ordinal <= (
            select count(*) from {_SAME_PAIR} and not deleted
                and starts_with(occurrence, %s) and not starts_with(occurrence, %s)
        )
    """
    connection.execute(query, [f"{file_origin}-", f"{import_origin}-"], prepare=False)
