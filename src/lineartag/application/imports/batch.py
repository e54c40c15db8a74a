"""The interface of an import's batches, and their report of what they created and skipped."""

from collections.abc import Callable, Collection, Iterable, Iterator
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple, TypeVar

import msgspec

from lineartag.errors import quote
from lineartag.runtime.logs import format_count
from lineartag.storage.messaging.staged_imports import StagedImport
from lineartag.storage.messaging.transaction import Transaction

Row = TypeVar("Row")

# The work of one transaction, in rows of feedback. It takes under a second, which bounds other writers' lock waits.
BATCH_COST = 30_000


class SkipReason(StrEnum):
    CHANGED_FEEDBACK = "changed_feedback"
    CHANGED_FIELDS = "changed_fields"
    DELETED_ITEMS = "deleted_items"
    DELETED_TAGS = "deleted_tags"
    ERASED_USERS = "erased_users"
    CONFLICTS = "conflicts"


# For each reason: the unit that is counted, its description, and the option that applies such rows.
_MESSAGES = {
    SkipReason.CHANGED_FEEDBACK: ("row", "of feedback that has since been changed or deleted", "--overwrite"),
    SkipReason.CHANGED_FIELDS: ("value", "that a later call has replaced", "--overwrite"),
    SkipReason.DELETED_ITEMS: ("row", "of deleted items", "--overwrite"),
    SkipReason.DELETED_TAGS: ("deleted tag", "", "--overwrite"),
    SkipReason.ERASED_USERS: ("row", "of erased users", "--include-erased"),
    SkipReason.CONFLICTS: ("row", "in conflict with data that was written during the import", ""),
}


class ImportReport(msgspec.Struct):
    """It is stored as JSON with the import, and updated in the transaction of each batch."""

    new_items: int = 0
    first_new_item: str | None = None
    skipped: dict[SkipReason, int] = {}
    examples: dict[SkipReason, str] = {}
    # The rows that were skipped whole, by the name of their count in the import's result.
    skipped_rows: dict[str, int] = {}

    def add_skipped(self, reason: SkipReason, count: int, example: str = "") -> None:
        if count:
            self.skipped[reason] = self.skipped.get(reason, 0) + count
            if example:
                self.examples.setdefault(reason, example)

    def add_skipped_names(self, reason: SkipReason, names: Collection[str]) -> None:
        if names:
            self.add_skipped(reason, len(names), quote(min(names)))

    def add_skipped_rows(self, unit: str, count: int) -> None:
        self.skipped_rows[unit] = self.skipped_rows.get(unit, 0) + count

    def format_warnings(self) -> Iterator[str]:
        """Yield a sentence for each reason that rows were skipped."""
        for reason, (unit, description, option) in _MESSAGES.items():
            if reason in self.skipped:
                warning = f"Skipped {format_count(self.skipped[reason], unit)} {description}".strip()
                if reason in self.examples:
                    warning += f", such as {self.examples[reason]}"
                yield f"{warning}. To import these too, use {option}." if option else f"{warning}."


class BatchContext(NamedTuple):
    transaction: Transaction
    staged: StagedImport
    report: ImportReport


class Batch(msgspec.Struct, frozen=True, tag=True):
    """A part of a file. It is stored as MessagePack, so the names of subclasses and of their fields are a format."""

    tables: ClassVar[tuple[str, ...]] = ()  # The tables that it can grow by many rows.
    changes_catalogue: ClassVar[bool] = False

    def apply(self, context: BatchContext) -> None:
        """Write the batch in `context.transaction`, and add what it skips to `context.report`."""
        raise NotImplementedError

    def count_rows(self) -> int:
        """Return the number of the file's rows that the batch holds, for progress."""
        return 0

    def split_rows(self) -> list["Batch"]:
        """Return one batch for each row, or none if the batch cannot be divided."""
        return []


class RowBatch(Batch, frozen=True):
    """A batch of catalogue rows that can also be applied one at a time. A subclass declares the type of `rows`."""

    changes_catalogue = True

    rows: list[Any]

    def count_rows(self) -> int:
        return len(self.rows)

    def split_rows(self) -> list[Batch]:
        return [msgspec.structs.replace(self, rows=[row]) for row in self.rows] if len(self.rows) > 1 else []


def split_by_cost(rows: Iterable[Row], estimate_cost: Callable[[Row], int]) -> Iterator[list[Row]]:
    """Yield consecutive lists of `rows` whose total cost is about BATCH_COST."""
    part: list[Row] = []
    cost = 0
    for row in rows:
        part.append(row)
        cost += estimate_cost(row)
        if cost >= BATCH_COST:
            yield part
            part = []
            cost = 0
    if part:
        yield part
