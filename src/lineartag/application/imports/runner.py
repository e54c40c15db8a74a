"""Staging an import's batches, and applying them."""

import copy
import hashlib
import tempfile
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec
import psycopg

from lineartag.application.imports.batch import Batch, BatchContext, ImportReport, SkipReason
from lineartag.application.imports.planning import IMPORT_PLANNERS, AnyBatch, ImportRequest, Planner
from lineartag.errors import AlreadyExistsError, ConflictError, InvalidInputError, LinearTagError, UnavailableError
from lineartag.files.reading.reader import Reader
from lineartag.runtime.logs import log
from lineartag.runtime.progress import print_notice
from lineartag.storage.messaging import staged_imports
from lineartag.storage.messaging.staged_imports import ImportPolicy
from lineartag.storage.store import Store

# A batch type's tables are analyzed after this many batches, and again each time that count doubles.
FIRST_ANALYZE_BATCHES = 2
STAGED_MESSAGE = "The file has been staged, and the trainer stores the rest of it."

# Errors that a row causes, and that would recur on every attempt.
_ROW_ERRORS = (InvalidInputError, AlreadyExistsError, psycopg.DataError, psycopg.errors.ProgramLimitExceeded)


def import_file(store: Store, file_type: str, request: ImportRequest) -> dict[str, Any]:
    """Import the file `request.path`, whose `file_type` is a key of IMPORT_PLANNERS.

    Returns:
        The counts of what was stored. `kept` has the counts of what was skipped in order to keep later changes, and
        `skipped` and `problems` describe the bad rows. `remarks` has the warnings. These four are omitted if empty.
    """
    reader = Reader(request.options)
    planner = Planner(store, reader, request)
    key, row_counts = _stage_file(planner, file_type)
    try:
        _apply_batches(store, key, lambda position: request.progress(row_counts[position], row_counts[-1]))
        report = msgspec.convert(store.database.run_query(staged_imports.read_report, key), ImportReport)
    except UnavailableError as error:
        raise UnavailableError(f"{str(error).rstrip('.')}. {STAGED_MESSAGE}") from error
    except KeyboardInterrupt:
        print_notice(STAGED_MESSAGE)
        raise

    result = _subtract_skipped_rows(planner.counts, report.skipped_rows)
    if file_type in ("ratings", "tags"):
        result.update(new_items=report.new_items, first_new_item=report.first_new_item)
    for warning in report.format_warnings():
        reader.warnings.append(warning)
        print_notice(warning)
    details = {
        "remarks": reader.warnings,
        "skipped": reader.skipped_count,
        "problems": reader.row_errors,
        "kept": {reason.value: count for reason, count in report.skipped.items()},
    }
    return result | {name: value for name, value in details.items() if value}


def finish_stalled_imports(store: Store) -> None:
    """Apply the remaining batches of the imports whose process has stopped."""
    for key in store.database.run_query(staged_imports.find_stalled_imports):
        _apply_batches(store, key)
        log.info("Finished the interrupted import %d", key)


def _stage_file(planner: Planner, file_type: str) -> tuple[int, list[int]]:
    """Return the import's key, and the cumulative number of rows after each batch."""
    store = planner.store
    request = planner.request
    digest = hashlib.sha256(str(request.path.stat().st_mtime_ns).encode())
    sizes = []
    row_counts = [0]
    # The batches are buffered in a file, so that no transaction is open while slow input is read.
    with tempfile.TemporaryFile() as file:
        for batch in IMPORT_PLANNERS[file_type](planner):
            payload = msgspec.msgpack.encode(batch)
            digest.update(payload)
            sizes.append(len(payload))
            row_counts.append(row_counts[-1] + batch.count_rows())
            try:
                file.write(payload)
                file.flush()
            except OSError as error:
                raise LinearTagError(f"Cannot write to {tempfile.gettempdir()}: {error}. Set TMPDIR.") from None
            request.progress(0, row_counts[-1])
        file.seek(0)

        finish_stalled_imports(store)  # An earlier import must not be applied over this one.
        source = planner.event_sources.identify_source(store.database.run_query(staged_imports.read_event_sources))
        policy = ImportPolicy(overwrite=request.overwrite, include_erased=request.include_erased)
        with store.write() as transaction:
            key = staged_imports.stage_import(
                transaction.connection, map(file.read, sizes), fingerprint=digest.digest(), policy=policy, source=source
            )
    return key, row_counts[1:]


def _apply_batches(store: Store, key: int, on_applied: Callable[[int], None] = lambda position: None) -> None:
    """Apply each remaining batch of the import `key` in its own transaction. Retry a batch after a ConflictError."""
    batch_counts: Counter[tuple[str, ...]] = Counter()
    while True:
        try:
            with store.write() as transaction:
                transaction.is_import = True
                next_batch = staged_imports.take_next_batch(transaction.connection, key)
                if next_batch is None:
                    return
                staged, position, payload = next_batch
                batch: Batch = msgspec.msgpack.decode(payload, type=AnyBatch)
                report = msgspec.convert(staged_imports.read_report(transaction.connection, key), ImportReport)
                report = _apply_valid_rows(batch, BatchContext(transaction, staged, report))
                staged_imports.record_progress(transaction.connection, key, report)
        except ConflictError:
            continue
        on_applied(position)
        batch_counts[batch.tables] += 1
        count = batch_counts[batch.tables]
        # Otherwise Postgres plans for small tables, and scans them for every batch.
        if batch.tables and count >= FIRST_ANALYZE_BATCHES and count.bit_count() == 1:
            with store.database.connection() as connection:
                connection.execute(f"analyze (skip_locked) {', '.join(batch.tables)}")


def _apply_valid_rows(batch: Batch, context: BatchContext) -> ImportReport:
    """Apply `batch`, without the rows that a write has made invalid since validation. Return the updated report."""
    if batch.changes_catalogue:
        context.transaction.lock_catalogue()  # Outside the savepoint, whose rollback would release it.
    report = copy.deepcopy(context.report)
    try:
        with context.transaction.connection.transaction():
            batch.apply(context._replace(report=report))
    except _ROW_ERRORS as error:
        report = context.report
        parts = batch.split_rows()
        for part in parts:
            report = _apply_valid_rows(part, context._replace(report=report))
        if not parts:
            report.add_skipped(SkipReason.CONFLICTS, batch.count_rows(), f"this: {error}")
    return report


def _subtract_skipped_rows(counts: dict[str, Any], skipped_rows: dict[str, int]) -> dict[str, Any]:
    # Feedback is skipped by kind, and a MovieLens import counts that kind as "ratings".
    skipped_rows = skipped_rows | {"ratings": skipped_rows.get("rating", 0)}
    return {
        name: _subtract_skipped_rows(count, skipped_rows)
        if isinstance(count, dict)
        else max(count - skipped_rows.get(name, 0), 0)
        for name, count in counts.items()
    }
