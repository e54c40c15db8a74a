"""Parsing a cell as text, an id, a number, a boolean or a list.

A parser takes a non-empty cell of any type and its `Column`, and raises InvalidInputError for an invalid cell.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import msgspec

from lineartag.errors import InvalidInputError, quote
from lineartag.files.cells.arrays import ARRAY_PREFIXES, check_element_count, parse_array
from lineartag.files.cells.escaping import RESERVED_VALUES, SUSPECT_ID
from lineartag.files.options import DateOrder
from lineartag.records import MAX_ATTRIBUTES_BYTES, MAX_ID_LENGTH, check_id

# A spreadsheet keeps 15 significant digits, and a float64 at most 17.
MIN_INEXACT_INTEGER = 10**15
LIST_SEPARATORS = ("|", ";", ",")  # In order of precedence.
DECIMAL_COMMA = re.compile(r"[-+]?(\d+,(\d{1,2}|\d{4,})|0,\d+)")  # "1,000" could be one or a thousand.
_THOUSANDS_POINT = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_PLAIN_ID = re.compile(r"[0-9A-Za-z_-]+")
_TRUE_WORDS = ("true", "yes", "y", "t", "1")
_FALSE_WORDS = ("false", "no", "n", "f", "0")


class AmbiguousCellError(InvalidInputError):
    """A cell has several interpretations, and the rest of its file does not determine which is meant."""


@dataclass
class Dialect:
    """The conventions of one file. They are filled in as it is read."""

    date_order: DateOrder | None = None
    delimiter: str = ""
    is_typed: bool = False  # The format distinguishes the number 7 from the text "7".
    is_spreadsheet: bool = False  # Delimited text or a workbook, whose text may be padded or escaped.
    headers: dict[str, str] = field(default_factory=dict)  # By column name.
    # The first number seen with each of "," as a decimal mark and "." as a possible thousands separator.
    number_examples: dict[str, str] = field(default_factory=dict)


@dataclass
class Column:
    """One column of one file, with the conventions that the prescan has detected in it."""

    name: str  # The name in the schema, not the header.
    dialect: Dialect
    list_separator: str | None = None  # None unless it is a list column.
    decimal_marks: set[str] = field(default_factory=set)  # See `find_decimal_marks`.


def parse_text(cell: Any, column: Column) -> str:
    if isinstance(cell, str):
        return cell
    if type(cell) is int:
        return str(cell)
    if not isinstance(cell, float | Decimal) or not math.isfinite(cell):
        raise InvalidInputError(f"the {column.name} must be text, not {quote(cell)}")
    return str(int(cell) if cell == int(cell) else cell)


def parse_id(cell: Any, column: Column) -> str:
    if isinstance(cell, float) and abs(cell) >= MIN_INEXACT_INTEGER:
        cause = "is stored as a number, which loses digits"
        raise InvalidInputError(f"the {column.name} {cell:.0f} {cause}. Save ids as text")
    return check_id(column.name.replace("_", " "), parse_text(cell, column).strip())


def parse_plain_ids(cells: Sequence[Any]) -> Sequence[str] | None:
    """Return the ids of a whole column, or None if any needs stripping, unescaping or a message."""
    cell_types = set(map(type, cells))
    if cell_types not in ({str}, {int}, {float}):
        return None
    distinct_cells = set(cells)
    if cell_types != {str}:
        if not all(abs(cell) < MIN_INEXACT_INTEGER and cell % 1 == 0 for cell in distinct_cells):
            return None
        return list(map({cell: str(int(cell)) for cell in distinct_cells}.__getitem__, cells))
    characters = "".join(distinct_cells)
    if "" in distinct_cells or max(map(len, distinct_cells)) > MAX_ID_LENGTH or not _PLAIN_ID.fullmatch(characters):
        return None
    if characters.isdigit():
        return cells
    has_reserved = not RESERVED_VALUES.isdisjoint(distinct_cells) or any(map(SUSPECT_ID.fullmatch, distinct_cells))
    return None if has_reserved else cells


def parse_number(cell: Any, column: Column) -> float:
    if isinstance(cell, str):
        cell = _normalize_decimal_mark(cell.replace("−", "-"), column)
    with suppress(ValueError, TypeError, OverflowError):
        if not (isinstance(cell, bool) or (isinstance(cell, str) and "_" in cell)):
            return float(cell)
    raise InvalidInputError(f"the {column.name} {quote(cell)} is not a number")


def parse_relevance(cell: Any, column: Column) -> float:
    """Return a relevance from 0 to 1, which `cell` may give as a percentage."""
    is_percentage = isinstance(cell, str) and cell.endswith("%")
    value = parse_number(cell[:-1].strip(), column) / 100 if is_percentage else parse_number(cell, column)
    if not 0 <= value <= 1:
        raise InvalidInputError(f"the relevance must be from 0 to 1, not {value:g}")
    return value


def parse_integer(cell: Any, column: Column) -> int:
    value = parse_number(cell, column)
    if not value.is_integer():
        raise InvalidInputError(f"the {column.name} {value} is not an integer")
    return int(value)


def parse_boolean(cell: Any, column: Column) -> bool:
    word = str(cell).casefold().removesuffix(".0")
    if word not in _TRUE_WORDS + _FALSE_WORDS:
        raise InvalidInputError(f"{column.name} must be true or false, not {quote(cell)}")
    return word in _TRUE_WORDS


def split_list(cell: Any, column: Column) -> list[Any]:
    """Return the elements of an array, or of text split at the separator of `column`, which is "|" by default."""
    elements = parse_array(cell, expects_list=column.list_separator is not None)
    if elements is not None:
        check_element_count(len(elements))
        return elements
    if not isinstance(cell, str):
        return [cell]
    if cell.startswith(ARRAY_PREFIXES):
        hint = 'Write a|b or ["a", "b"]'
        raise InvalidInputError(f"the {column.name} {quote(cell)} is not a complete, flat list. {hint}")
    separator = column.list_separator or LIST_SEPARATORS[0]
    check_element_count(cell.count(separator))
    return cell.split(separator)


def parse_text_list(cell: Any, column: Column) -> list[str]:
    """Return the stripped, non-empty elements of a list."""
    texts = [parse_text(element, column).strip() for element in split_list(cell, column) if element is not None]
    return list(filter(None, texts))


def parse_urls(cell: Any, column: Column) -> list[str]:
    """Return the URLs of an array, or else the whole cell, since a URL may contain a list separator."""
    elements = parse_array(cell)
    return parse_text_list([cell] if elements is None else elements, column)


def parse_json_object(cell: Any, column: Column) -> dict[str, Any]:
    # JSON's \u escapes take at most six characters for one byte.
    if isinstance(cell, str) and len(cell) > 6 * MAX_ATTRIBUTES_BYTES:
        raise InvalidInputError(f"the {column.name} exceed the limit of {MAX_ATTRIBUTES_BYTES:,} bytes")
    if isinstance(cell, dict):
        return cell
    with suppress(msgspec.DecodeError, RecursionError):
        if isinstance(cell, str):
            return msgspec.json.decode(cell, type=dict[str, Any])
    raise InvalidInputError(f"the {column.name} must be a JSON object, not {quote(cell)}")


def _normalize_decimal_mark(cell: str, column: Column) -> str:
    """Return `cell` with a decimal point. Raise AmbiguousCellError if its file has both 4,5 and 3.000."""
    is_decimal_comma = DECIMAL_COMMA.fullmatch(cell) is not None
    if not is_decimal_comma and not _THOUSANDS_POINT.fullmatch(cell):
        return cell
    examples = column.dialect.number_examples
    examples.setdefault("," if is_decimal_comma else ".", cell)
    if len(examples) > 1:
        cause = f"{quote(examples['.'])} may have a thousands separator, as {quote(examples[','])} has a decimal comma"
        raise AmbiguousCellError(f"the {column.name} {cause}. Use one decimal mark, and no thousands separators")
    return cell.replace(",", ".")
