"""Parsing one column of a batch: null markers, escapes, and an error for each bad cell."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from lineartag.errors import InvalidInputError, quote
from lineartag.files.cells.attributes import is_amount, parse_attribute
from lineartag.files.cells.escaping import FORMULA_ERRORS, NULL_MARKERS, RESERVED_VALUES, SUSPECT_ID, unescape_cell
from lineartag.files.cells.values import AmbiguousCellError, Column
from lineartag.files.formats.table import Batch, Table
from lineartag.files.formats.workbook_process import FormulaError
from lineartag.files.schema import ColumnSpec, NullPolicy

# In an attribute column without numbers these are often data: North America, no allergens.
_AMBIGUOUS_MARKERS = ("NA", "None")
_MARKER_WARNING = "reading {0} as an empty cell (write '{0} for the text) in the column"
_AMOUNT_WARNING = "a filter's bounds will not match numbers that have a unit, quotes or an unclear comma, in the column"


class _SummaryRowError(InvalidInputError):
    """An id is the label of a summary row, unless its row has other text."""


def parse_column(table: Table, batch: Batch, name: str) -> Sequence[Any]:
    """Return the values of the column `name`, with None for an empty cell, and add its errors to `batch.errors`.

    Raises:
        InvalidInputError: If a cell is ambiguous. Its row is not bad, so it must not be skipped.
    """
    values, has_errors = _parse_cells(table, batch, name)
    if not has_errors:
        return values
    if table.dialect.date_order and any(isinstance(value, AmbiguousCellError) for value in values):
        values, _ = _parse_cells(table, batch, name)  # A later row has determined the date order.
    for line, value in zip(batch.lines, values, strict=True):
        if isinstance(value, AmbiguousCellError):
            raise InvalidInputError(f"{table.row_label} {line}: {value}")
        if isinstance(value, InvalidInputError):
            batch.errors.append((line, str(value)))
    return values


def parse_keys(table: Table, batch: Batch) -> list[str | None]:
    """Return the key of each row of the unparsed `batch`, or None for a row with no valid key."""
    keys: list[str | None] = [None] * len(batch.lines)
    for name in table.schema.key_columns:
        if name in batch.columns and None in keys:
            values, _ = _parse_cells(table, batch, name)
            keys = [key or get_key(value) for key, value in zip(keys, values, strict=True)]
    return keys


def get_key(value: Any) -> str | None:
    """Return the key in a parsed cell of a key column: an id, or the first of a list of URLs."""
    key = value[0] if isinstance(value, list) and value else value
    return key if isinstance(key, str) else None


def _parse_cells(table: Table, batch: Batch, name: str) -> tuple[Sequence[Any], bool]:
    """Return the values of the column `name`, with its exception in place of a bad cell, and whether any is bad."""
    spec = table.schema.columns.get(name)
    column = table.get_column(name)
    cells = batch.columns.get(name) or [None] * len(batch.lines)
    if spec is None:
        return _map_distinct(partial(_parse_attribute_cell, table, column), cells)
    bulk_values = spec.parse_all(cells) if spec.parse_all else None
    if bulk_values is not None:
        return bulk_values, False
    values, has_errors = _map_distinct(partial(_parse_cell, table, column, spec), cells)
    for index, value in enumerate(values) if has_errors else ():
        if isinstance(value, _SummaryRowError) and _has_other_text(table, batch, name, index):
            values[index] = cells[index].strip()
    return values, has_errors


def _map_distinct(parse: Callable[[Any], Any], cells: Sequence[Any]) -> tuple[list[Any], bool]:
    """Apply `parse` once to each distinct cell, as most columns repeat a few values."""
    has_errors = False

    def try_parse(cell: Any) -> Any:
        nonlocal has_errors
        try:
            return parse(cell)
        except InvalidInputError as error:
            has_errors = True
            return error

    distinct_cells = None
    with suppress(TypeError):  # A list is not hashable.
        distinct_cells = dict.fromkeys(cells)
    # True would be the same key as 1.
    if distinct_cells is None or (not distinct_cells.keys().isdisjoint((0, 1)) and bool in map(type, cells)):
        values = list(map(try_parse, cells))
    else:
        values = list(map({cell: try_parse(cell) for cell in distinct_cells}.__getitem__, cells))
    return values, has_errors


def _parse_cell(table: Table, column: Column, spec: ColumnSpec, cell: Any) -> Any:
    name = column.name
    is_spreadsheet = table.dialect.is_spreadsheet
    if isinstance(cell, str):
        text = cell.strip()
        # JSON and Parquet have a null value, so their text is data.
        is_literal = spec.null_policy is NullPolicy.LITERAL or (spec.is_text and not is_spreadsheet)
        if not text:
            cell = None
        elif text in RESERVED_VALUES and not is_literal:
            return _parse_marker(table, name, spec, text)
        elif is_spreadsheet:
            if spec.is_id:
                _check_id_text(table, name, text)
            cell = unescape_cell(text, is_id=spec.is_id)
        elif not spec.keeps_whitespace:
            cell = text
    elif isinstance(cell, FormulaError):
        return _parse_marker(table, name, spec, cell.value, is_error=True)
    elif isinstance(cell, float) and math.isnan(cell):
        return _parse_marker(table, name, spec, "NaN")
    if cell is not None:
        return spec.parse(cell, column)
    if name in table.schema.required and not spec.allows_empty:
        raise InvalidInputError(f"the {name} is empty")
    return None


def _parse_marker(table: Table, name: str, spec: ColumnSpec, marker: str, *, is_error: bool = False) -> None:
    """Accept `marker` as an empty cell, or raise InvalidInputError if the column needs a value."""
    if is_error or marker in FORMULA_ERRORS:
        raise InvalidInputError(f"the {name} is the spreadsheet's error {marker}")
    if spec.null_policy is NullPolicy.REJECT:
        raise InvalidInputError(f"the {name} {quote(marker)} is not a number. Write a number, or leave the cell empty")
    can_escape = spec.is_text and table.dialect.is_spreadsheet
    if name in table.schema.required and not spec.allows_empty and not spec.is_list_if_plural:
        hint = f". Use --skip-bad-rows, or write '{marker} if it is a real value" if can_escape else ""
        raise InvalidInputError(f"the {name} is empty ({marker} is a null marker){hint}")
    warning = _MARKER_WARNING if can_escape else "reading {} as an empty cell in the column"
    table.add_warning(warning.format(marker), name)


def _check_id_text(table: Table, name: str, text: str) -> None:
    if text.endswith(".0") and text[:-2].isdigit():
        table.add_warning("ids are text, so one such as 7.0 differs from 7, in the column", name)
    id_match = SUSPECT_ID.fullmatch(text)
    if id_match is None:
        return
    hint = f"If it is a real id, write {quote(text)} with an apostrophe in front"
    if id_match["rounded"]:
        cause = "is in exponent notation, which loses digits. Export the file again with ids as text"
        raise InvalidInputError(f"the {name} {quote(text)} {cause}. {hint}")
    cause = "is the label of a summary row. Delete the row, or use --skip-bad-rows"
    raise _SummaryRowError(f"the {name} {quote(text)} {cause}. {hint}")


def _has_other_text(table: Table, batch: Batch, id_name: str, index: int) -> bool:
    """Return True if row `index` has a word in another text column, such as a title, which a summary row lacks."""
    for name, cells in batch.columns.items():
        spec = table.schema.columns.get(name)
        if name != id_name and spec and spec.is_text and isinstance(cells[index], str):
            text = cells[index].strip()
            if any(map(str.isalpha, text)) and text not in NULL_MARKERS and not SUSPECT_ID.fullmatch(text):
                return True
    return False


def _parse_attribute_cell(table: Table, column: Column, cell: Any) -> Any:
    name = column.name
    if isinstance(cell, str):
        cell = cell.strip()
        if cell and table.dialect.is_spreadsheet:
            if cell in _AMBIGUOUS_MARKERS and not column.decimal_marks:
                table.add_warning(f"keeping {cell} as text (leave the cell empty for no value) in the column", name)
            elif cell in RESERVED_VALUES:
                table.add_warning(_MARKER_WARNING.format(cell), name)
                return None
            cell = unescape_cell(cell)
    if cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, FormulaError):
        table.add_warning(_MARKER_WARNING.format(cell.value), name)
        return None
    value = parse_attribute(cell, column)
    if value is None:
        table.add_warning("leaving out nested or very long values of the column", name)
    elif is_amount(value):
        table.add_warning(_AMOUNT_WARNING, name)
    elif isinstance(value, str) and not value.isdigit() and column.decimal_marks:
        table.add_warning("a filter's bounds will not match the text among the numbers in the column", name)
    return value
