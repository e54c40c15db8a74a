"""A first pass over a file, for what is decided once for all rows: list separator, decimal marks and repeated keys."""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from lineartag.files.cells.arrays import has_array_syntax
from lineartag.files.cells.attributes import find_decimal_marks
from lineartag.files.cells.values import LIST_SEPARATORS
from lineartag.files.formats.table import Batch, Table
from lineartag.files.reading.columns import parse_keys
from lineartag.files.schema import ATTRIBUTE_PREFIX, normalize_header

BUFFER_BYTES_IN_MEMORY = 32 << 20


def prescan_batches(table: Table) -> Iterator[Batch]:
    """Yield the batches of `table`, after setting its columns' conventions and `table.last_lines` from all of them.

    The batches are buffered, because a pipe can be read only once. A file with no lists or attributes is not buffered.
    """
    batches = iter(table)
    for batch in batches:
        if table.schema.has_attributes or any(_is_list_column(table, name) for name in batch.columns):
            yield from _scan_and_replay(table, chain([batch], batches))
            return
        yield batch


def _scan_and_replay(table: Table, batches: Iterator[Batch]) -> Iterator[Batch]:
    seen_keys: set[str] = set()
    # For each column, the separator of highest precedence in each of its cells.
    separators: defaultdict[str, set[str]] = defaultdict(set)
    decimal_marks: defaultdict[str, set[str]] = defaultdict(set)
    with tempfile.SpooledTemporaryFile(BUFFER_BYTES_IN_MEMORY) as buffer:
        for batch in batches:
            for line, key in zip(batch.lines, parse_keys(table, batch), strict=True):
                if key in seen_keys:
                    table.last_lines[key] = line
                elif key is not None:
                    seen_keys.add(key)
            for name, cells in batch.columns.items():
                if name.startswith(ATTRIBUTE_PREFIX) and table.dialect.is_spreadsheet:
                    decimal_marks[name] |= find_decimal_marks(set(cells))
                elif _is_list_column(table, name):
                    texts = {cell.strip() for cell in cells if isinstance(cell, str)}
                    separators[name].update(map(_find_separator, texts))
            pickle.dump(batch, buffer)
        _set_list_separator(table, separators)
        file_marks = set(chain(*decimal_marks.values()))
        for name, marks in decimal_marks.items():
            table.get_column(name).decimal_marks = file_marks if marks == {""} else marks

        end_offset = buffer.tell()
        buffer.seek(0)
        while buffer.tell() < end_offset:
            yield pickle.load(buffer)


def _is_list_column(table: Table, name: str) -> bool:
    """Return True if commas and semicolons can separate values in the column `name`."""
    spec = table.schema.columns.get(name)
    if spec is None:
        return False
    header = normalize_header(table.dialect.headers[name])
    if spec.is_list_if_plural:
        return header.endswith("s")
    has_row_per_tag = header == "tag" and bool(table.last_lines)
    return spec.is_list and not has_row_per_tag


def _find_separator(cell: str) -> str:
    """Return the separator of highest precedence in `cell`, or "" if it has none or is an array literal."""
    for separator in LIST_SEPARATORS:
        if separator in cell:
            return "" if has_array_syntax(cell) else separator
    return ""


def _set_list_separator(table: Table, separators: dict[str, set[str]]) -> None:
    """Give every list column the separator of highest precedence among the `separators` of all of them."""
    separators = {name: seen - {""} for name, seen in separators.items() if _is_list_column(table, name)}
    separator = min(chain(*separators.values()), key=LIST_SEPARATORS.index, default=LIST_SEPARATORS[0])
    for name, seen in separators.items():
        table.get_column(name).list_separator = separator
        for unused in sorted(seen - {separator}):
            message = f"lists are split at {separator!r} only, so {unused!r} is part of a name in the column"
            table.add_warning(message, name)
