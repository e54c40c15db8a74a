"""Inferring the type of the cells of attribute columns, which have no declared type."""

import math
import re
from collections.abc import Iterable
from datetime import date, time
from decimal import Decimal
from types import NoneType
from typing import Any

from lineartag.files.cells.arrays import parse_array
from lineartag.files.cells.values import DECIMAL_COMMA, MIN_INEXACT_INTEGER, Column, parse_text_list
from lineartag.records import Attribute

# Every recommender holds every attribute in memory.
MAX_ATTRIBUTE_LENGTH = 2_000

# A number as a program prints it. "007" and "1e5" are more likely codes.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+][0-9]{2})?)?")
_GROUPED_INTEGER = re.compile(r"-?[1-9][0-9]{0,2}(?P<mark>[,.'’ \u00a0\u202f])[0-9]{3}((?P=mark)[0-9]{3})*")
_GROUPED_FRACTION = re.compile(_GROUPED_INTEGER.pattern + r"(?!(?P=mark))(?P<decimal_mark>[.,])[0-9]+")
_AMOUNT = re.compile(r"[-−]?[$€£¥₽]? ?\d+([,.'’ \u00a0\u202f]\d+)*\s?[$€£¥₽%]?")


def parse_attribute(cell: Any, column: Column) -> Attribute | None:
    """Return the attribute value of a non-empty `cell`, or None if it is nested, binary, too long or infinite."""
    if isinstance(cell, bytes):
        try:
            cell = cell.decode()
        except UnicodeDecodeError:
            return None
    if len(str(cell)) > MAX_ATTRIBUTE_LENGTH:
        return None
    elements = parse_array(cell, expects_list=False)
    if elements is not None:
        is_flat = all(type(element) in (str, int, float, NoneType) for element in elements)
        return parse_text_list(elements, column) if is_flat else None
    if isinstance(cell, str):
        return cell if column.dialect.is_typed else _infer_value(cell, column)
    if isinstance(cell, date | time):
        return cell.isoformat().removesuffix("T00:00:00")
    if isinstance(cell, bool):
        return cell
    if isinstance(cell, int) and abs(cell) >= MIN_INEXACT_INTEGER:
        return str(cell)
    return float(cell) if isinstance(cell, int | float | Decimal) and math.isfinite(cell) else None


def is_amount(value: Attribute | None) -> bool:
    """Return True if `value` is text that may have been meant as a number. Bare digits are a code."""
    return isinstance(value, str) and not (value.isascii() and value.isdigit()) and bool(_AMOUNT.fullmatch(value))


def find_decimal_marks(cells: Iterable[Any]) -> set[str]:
    """Return the decimal marks of the unambiguous numbers in `cells`, with "" for a number that shows none."""
    marks = set()
    for cell in cells:
        if isinstance(cell, int | float):
            marks.add("")
        elif isinstance(cell, str) and len(cell) <= MAX_ATTRIBUTE_LENGTH:
            text = cell.strip()
            if text.isdigit() or _GROUPED_INTEGER.fullmatch(text):
                marks.add("")
            elif fraction_match := _GROUPED_FRACTION.fullmatch(text):
                marks.add(fraction_match["decimal_mark"])
            elif DECIMAL_COMMA.fullmatch(text):
                marks.add(",")
            elif _PLAIN_NUMBER.fullmatch(text):
                marks.add("." if "." in text else "")
    return marks


def _infer_value(cell: str, column: Column) -> Attribute:
    digits = cell if cell.isalnum() else _normalize_number(cell.replace("−", "-"), column)
    if _PLAIN_NUMBER.fullmatch(digits):
        return float(digits)
    return cell.lower() == "true" if cell.lower() in ("true", "false") else cell


def _normalize_number(cell: str, column: Column) -> str:
    """Return `cell` with a decimal point and no digit grouping, or "" if its value is ambiguous."""
    fraction_match = _GROUPED_FRACTION.fullmatch(cell)
    if fraction_match:
        return cell.replace(fraction_match["mark"], "").replace(",", ".")
    # In a file delimited by commas, "1,5" may be a list.
    allows_decimal_comma = column.dialect.delimiter != ","
    integer_match = _GROUPED_INTEGER.fullmatch(cell)
    if integer_match is None:
        return cell.replace(",", ".") if allows_decimal_comma and DECIMAL_COMMA.fullmatch(cell) else cell
    decimal_marks = column.decimal_marks - {""}
    if decimal_marks == {"."} or (decimal_marks == {","} and allows_decimal_comma):
        is_decimal_mark = integer_match["mark"] in decimal_marks
        return cell.replace(integer_match["mark"], "." if is_decimal_mark else "")
    # Spreadsheets delimit with semicolons in the locales where 3.000 is three thousand.
    return "" if decimal_marks or column.dialect.delimiter == ";" else cell
