"""Reading a file in batches of valid rows, with each bad row reported by its line number."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any, TypeVar

import msgspec

from lineartag.errors import MAX_LISTED_VIOLATIONS, InvalidInputError, quote, quote_all
from lineartag.files.formats.rows import RowErrors
from lineartag.files.formats.table import Batch, Columns, Table
from lineartag.files.options import ReadOptions
from lineartag.files.reading.columns import get_key, parse_column
from lineartag.files.reading.prescan import prescan_batches
from lineartag.files.schema import ATTRIBUTE_PREFIX, FileSchema
from lineartag.files.sources import Source, get_default_encoding, open_source
from lineartag.runtime.progress import print_notice, show_progress_bar

Row = dict[str, Any]  # The values of the non-empty cells, by column name.
Record = TypeVar("Record")


class Reader:
    """Reads the files of one import, and collects their warnings and skipped rows.

    The `overrides` of its methods are arguments of `open_table`.
    """

    def __init__(self, options: ReadOptions | None = None) -> None:
        self.options = options or ReadOptions()
        self.skipped_count = 0
        self.row_errors: list[str] = []  # Of the first skipped rows.
        self.warnings: list[str] = []

    def read_columns(self, source: Source, schema: FileSchema, **overrides: Any) -> Iterator[Columns]:
        """Yield the valid rows of `source` in batches, with None for an empty cell."""
        with self.open_table(source, schema, **overrides) as table:
            for batch in self.read_batches(table):
                yield batch.columns

    def read_records(
        self, source: Source, schema: FileSchema, build_record: Callable[[Row], Record], **overrides: Any
    ) -> Iterator[Record]:
        """Yield `build_record(row)` for each row, after merging the rows of each key.

        A row for which `build_record` raises InvalidInputError is a bad row.
        """
        records: list[Record] = []

        def add_records(rows: Iterable[tuple[int, Row]], errors: RowErrors) -> None:
            for line, row in rows:
                try:
                    records.append(build_record(row))
                except InvalidInputError as error:
                    errors.append((line, str(error)))

        with self.open_table(source, schema, **overrides) as table:
            merger = _RowMerger(table)
            for _ in self.read_batches(table, lambda batch: add_records(merger.merge_rows(batch), batch.errors)):
                yield from records
                records.clear()
            last_errors: RowErrors = []
            add_records(merger.flush_rows(), last_errors)
            self._report_errors(table, last_errors)
            yield from records

    @contextmanager
    def open_table(
        self, source: Source, schema: FileSchema, has_header: bool = True, **overrides: Any
    ) -> Iterator[Table]:
        """Open `source`, and print its warnings after the block. `overrides` replace fields of `self.options`."""
        encoding = self.options.encoding or get_default_encoding(source)
        options = msgspec.structs.replace(self.options, encoding=encoding, **overrides)
        schema.check_options(options)
        with open_source(source) as content:
            table = Table(source.name, content, schema, options, has_header)
            yield table
        names = table.names_by_header
        attributes = [name for name in names.values() if name and name not in schema.columns]
        warnings = {
            "ignoring the column": [header for header, name in names.items() if not name and header.strip()],
            "keeping as an attribute the column": [name.removeprefix(ATTRIBUTE_PREFIX) for name in attributes],
            **{message: sorted(headers) for message, headers in table.warnings.items()},
        }
        for message, headers in warnings.items():
            if headers:
                self.warnings.append(f"{source.name}: {message} {quote_all(headers)}")
                print_notice(self.warnings[-1])

    def read_batches(self, table: Table, validate: Callable[[Batch], None] = lambda batch: None) -> Iterator[Batch]:
        """Yield the non-empty batches of parsed, valid rows of `table`.

        Args:
            table: The result of `open_table`.
            validate: Called with the rows whose cells are all valid. It appends further errors to `batch.errors`.
        """
        row_count = 0
        previous_skipped_count = self.skipped_count
        with show_progress_bar(f"Reading {table.name}", "rows") as update_progress:
            for batch in prescan_batches(table):
                names = dict.fromkeys([*table.schema.required, *batch.columns])
                batch.columns |= {name: parse_column(table, batch, name) for name in names}
                _drop_bad_rows(batch)
                validate(batch)
                _drop_bad_rows(batch)
                self._report_errors(table, batch.errors)
                if batch.lines:
                    row_count += len(batch.lines)
                    update_progress(row_count, 0)
                    yield batch
        if self.skipped_count > previous_skipped_count and not row_count:
            raise InvalidInputError(f"every row is bad, as in {self.row_errors[-1].removeprefix(f'{table.name}: ')}")

    def _report_errors(self, table: Table, errors: RowErrors) -> None:
        """Count the bad rows as skipped, or raise InvalidInputError without `skip_bad_rows`."""
        first_errors = sorted(dict(reversed(errors)).items())  # One for each line.
        messages = [f"{table.row_label} {line}: {message}" for line, message in first_errors[:MAX_LISTED_VIOLATIONS]]
        if messages and not self.options.skip_bad_rows:
            if len(first_errors) > MAX_LISTED_VIOLATIONS:
                messages.append("(the rest was not checked)")
            raise InvalidInputError("\n  ".join(["", *messages]) if len(messages) > 1 else messages[0])
        self.skipped_count += len(first_errors)
        self.row_errors += [f"{table.name}: {message}" for message in messages]
        del self.row_errors[MAX_LISTED_VIOLATIONS:]


class _RowMerger:
    """Holds the rows of each repeated key until its last line. Lists are joined; other cells keep the last value."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._pending_rows: dict[str, Row] = {}
        self._list_columns: set[str] = set()
        self._conflicting_columns: set[str] = set()

    def merge_rows(self, batch: Batch) -> Iterator[tuple[int, Row]]:
        """Yield the line number and the merged row of each key whose last line is in `batch`."""
        last_lines = self._table.last_lines
        for line, values in zip(batch.lines, zip(*batch.columns.values(), strict=True), strict=True):
            row = {name: value for name, value in zip(batch.columns, values, strict=True) if value is not None}
            key = self._get_row_key(row) if last_lines else None
            if key not in last_lines:
                yield line, row
                continue
            for name, value in row.items():
                self._merge_cell(key, line, name, value)
            if line == last_lines[key]:
                yield line, self._pop_row(key)

    def flush_rows(self) -> list[tuple[int, Row]]:
        """Return the last line number and the merged row of each key whose last row was skipped as bad."""
        return [(self._table.last_lines[key], self._pop_row(key)) for key in list(self._pending_rows)]

    def _get_row_key(self, row: Row) -> str | None:
        return next(filter(None, (get_key(row.get(name)) for name in self._table.schema.key_columns)), None)

    def _merge_cell(self, key: str, line: int, name: str, value: Any) -> None:
        row = self._pending_rows.setdefault(key, {})
        if isinstance(value, list) and name in self._table.schema.columns:
            self._list_columns.add(name)
            row.setdefault(name, {}).update(dict.fromkeys(value))  # An ordered set.
        elif isinstance(value, dict):
            row[name] = row.get(name, {}) | value
        else:
            if row.get(name, value) != value and name not in self._conflicting_columns:
                self._conflicting_columns.add(name)
                change = f"{self._table.row_label} {line} replaces {quote(row[name])} with {quote(value)}"
                message = f"keeping the last of an item's differing values ({change} for {quote(key)}) in the column"
                self._table.add_warning(message, name)
            row[name] = value

    def _pop_row(self, key: str) -> Row:
        row = self._pending_rows.pop(key)
        return {name: list(value) if name in self._list_columns else value for name, value in row.items()}


def _drop_bad_rows(batch: Batch) -> None:
    bad_lines = {line for line, _ in batch.errors}
    if bad_lines:
        is_valid = [line not in bad_lines for line in batch.lines]
        batch.lines = list(compress(batch.lines, is_valid))
        batch.columns = {name: list(compress(values, is_valid)) for name, values in batch.columns.items()}
