"""Batches of feedback and of interests."""

import io
from collections.abc import Mapping
from datetime import datetime
from typing import Self

import polars as pl

from lineartag.application.imports.batch import Batch, BatchContext, SkipReason
from lineartag.application.imports.merging import FieldMerge
from lineartag.errors import ConflictError, quote
from lineartag.records import normalize_tag
from lineartag.storage.catalogue.baselines import Subject
from lineartag.storage.catalogue.items import read_item_keys
from lineartag.storage.messaging.transaction import Topic
from lineartag.storage.users.bulk_feedback import FEEDBACK_SCHEMA, copy_feedback
from lineartag.storage.users.erasures import read_erasure_times
from lineartag.storage.users.interests import write_interests
from lineartag.storage.users.item_deletion import read_deletion_times
from lineartag.storage.users.locks import lock_users
from lineartag.storage.users.queries import find_aliases


class FeedbackBatch(Batch, frozen=True):
    """All of the file's feedback for some users. Earlier batches have created its items."""

    tables = ("feedback", "users")

    parquet: bytes
    row_count: int

    @classmethod
    def from_frame(cls, rows: pl.DataFrame) -> Self:
        buffer = io.BytesIO()
        rows.write_parquet(buffer, compression="lz4", statistics=False)
        return cls(parquet=buffer.getvalue(), row_count=len(rows))

    def count_rows(self) -> int:
        return self.row_count

    def apply(self, context: BatchContext) -> None:
        connection = context.transaction.connection
        rows = pl.read_parquet(self.parquet)
        item_keys = read_item_keys(connection, rows["item"].unique().to_list(), lock=True)
        rows = _skip_rows(context, rows, pl.col("item").is_in(list(item_keys)), SkipReason.DELETED_ITEMS)
        deletion_times = read_deletion_times(connection, item_keys)  # Of items that have been created again.
        if deletion_times:
            is_later = _is_later(pl.col("time").fill_null(context.staged.first_time), "item", deletion_times)
            rows = _skip_rows(context, rows, is_later, SkipReason.DELETED_ITEMS)

        user_ids = rows["user"].unique().to_list()
        erasure_times = _read_erasures(context, user_ids)
        if erasure_times:
            rows = _skip_rows(context, rows, _is_later(pl.col("time"), "user", erasure_times), SkipReason.ERASED_USERS)
        user_keys = lock_users(context.transaction, rows["user"].unique().to_list(), Topic.FEEDBACK)
        _check_erasures(context, user_ids, erasure_times)

        if len(rows):
            rows = rows.with_columns(
                pl.col("user").replace_strict(user_keys, return_dtype=pl.Int64),
                pl.col("item").replace_strict(item_keys, return_dtype=pl.Int32),
            )
            for kind, count in copy_feedback(context.transaction, rows, context.staged).items():
                context.report.add_skipped(SkipReason.CHANGED_FEEDBACK, count)
                context.report.add_skipped_rows(kind, count)


class InterestBatch(Batch, frozen=True):
    tables = ("interests", "users")

    interests: dict[str, list[str]]

    def count_rows(self) -> int:
        return len(self.interests)

    def apply(self, context: BatchContext) -> None:
        erasure_times = _read_erasures(context, list(self.interests))
        context.report.add_skipped(SkipReason.ERASED_USERS, len(erasure_times))
        keys = lock_users(context.transaction, self.interests.keys() - erasure_times.keys(), Topic.EDITS)
        _check_erasures(context, list(self.interests), erasure_times)

        # A visitor's interests would replace those of the whole account.
        aliases = set() if context.staged.policy.overwrite else find_aliases(context.transaction.connection, keys)
        merge = FieldMerge(context, Subject.USER, keys)
        applied = {}
        for user_id in sorted(keys):
            names = self.interests[user_id]
            if user_id in aliases:
                merge.report_skipped(user_id, "interests")
            elif merge.accept_field(user_id, "interests", list(dict.fromkeys(map(normalize_tag, names)))):
                applied[user_id] = names
        write_interests(context.transaction, applied)
        merge.update_baselines()
        context.report.add_skipped_rows("users", len(self.interests) - len(applied))
        skipped_count = sum(len(names) for user_id, names in self.interests.items() if user_id not in applied)
        context.report.add_skipped_rows("interests", skipped_count)


def _read_erasures(context: BatchContext, user_ids: list[str]) -> dict[str, datetime]:
    return {} if context.staged.policy.include_erased else read_erasure_times(context.transaction.connection, user_ids)


def _check_erasures(context: BatchContext, user_ids: list[str], expected: Mapping[str, datetime]) -> None:
    """Raise ConflictError, for a retry, if a user was erased before being locked, since locking recreates a user."""
    if _read_erasures(context, user_ids) != expected:
        raise ConflictError("A user was erased during the import")


def _is_later(time: pl.Expr, column: str, tombstones: Mapping[str, datetime]) -> pl.Expr:
    """Select the rows whose id in `column` has no tombstone, or one from before `time`."""
    tombstone_time = pl.col(column).replace_strict(tombstones, default=None, return_dtype=FEEDBACK_SCHEMA["time"])
    return tombstone_time.is_null() | (time > tombstone_time).fill_null(False)


def _skip_rows(context: BatchContext, rows: pl.DataFrame, is_applied: pl.Expr, reason: SkipReason) -> pl.DataFrame:
    """Return the `rows` that match `is_applied`, and report the others."""
    skipped = rows.filter(~is_applied)
    if skipped.is_empty():
        return rows
    # An erased user's id is not stored, so it is never an example.
    example = quote(skipped["item"][0]) if reason is SkipReason.DELETED_ITEMS else ""
    context.report.add_skipped(reason, len(skipped), example)
    for kind, count in skipped["kind"].value_counts().iter_rows():
        context.report.add_skipped_rows(kind, count)
    return rows.filter(is_applied)
