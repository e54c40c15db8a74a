"""Array literals in a cell, as JSON, Python, NumPy, Spark, Postgres and R write them."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

import msgspec

from lineartag.errors import InvalidInputError

# Far above the tags that an item can have. It bounds the memory of parsing, before any record is validated.
MAX_LIST_ELEMENTS = 100_000
# ast.literal_eval allocates about 250 bytes for each character.
MAX_PYTHON_LITERAL_LENGTH = 100_000
# Text with one of these prefixes is an array literal, even if it is truncated or nested.
ARRAY_PREFIXES = ('["', "['", "[{", "[[", '{"', "{'", "{{", 'c("')

_ARRAY = re.compile(r"""\[(.*)\]|\{(.*)\}|(?:c|list|)\((["'].*)\)|character\(0\)|(?:list|set)\(\)""", re.DOTALL)
_ELEMENT = re.compile(
    r"""\s*+(?:u?(?P<quoted>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(?=[\s,]|$)|(?P<bare>[^,"\[\]{}]++))\s*+,?""",
    re.DOTALL,
)
_LITERAL_ERRORS = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
_NULL_ELEMENTS = frozenset(("NULL", "null", "None", "nan", "NaN", "NA", "<NA>"))
# [draft] and a GUID in braces are more often text than arrays of one element.
_BRACKETED_TEXT = re.compile(r"""\[[^\W\d][^,"']*\]|\{[0-9A-Fa-f-]{36}\}""")


def parse_array(cell: Any, *, expects_list: bool = True) -> list[Any] | None:
    """Return the elements of `cell`, or None if it is neither a list nor an array literal.

    Args:
        cell: A cell of any type.
        expects_list: False in a column that may hold single values, where `[draft]` is text.

    Raises:
        InvalidInputError: If the literal has more than MAX_LIST_ELEMENTS elements.
    """
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else None
    array_match = _ARRAY.fullmatch(cell)
    if array_match is None or (not expects_list and _BRACKETED_TEXT.fullmatch(cell)):
        return None
    check_element_count(cell.count(",") + cell.count("[") + cell.count("{"))
    if cell.startswith("["):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(cell, type=list[Any])
    if cell.startswith("[{"):
        objects = _evaluate_literal(cell)
        return objects if isinstance(objects, list) else None
    return _parse_elements(array_match[array_match.lastindex].strip() if array_match.lastindex else "")


def has_array_syntax(text: str) -> bool:
    """Return True if a list column may read `text` as an array literal, or reject it as a malformed one."""
    return text.startswith(ARRAY_PREFIXES) or _ARRAY.fullmatch(text) is not None


def check_element_count(element_count: int) -> None:
    """Raise InvalidInputError if `element_count` exceeds MAX_LIST_ELEMENTS."""
    if element_count > MAX_LIST_ELEMENTS:
        raise InvalidInputError(f"a list in one cell exceeds the limit of {MAX_LIST_ELEMENTS:,} elements")


def _parse_elements(body: str) -> list[str] | None:
    """Return the non-null elements of `body`, or None if it is not a flat sequence."""
    elements = []
    offset = 0
    while offset < len(body):
        element_match = _ELEMENT.match(body, offset)
        if element_match is None:
            return None
        offset = element_match.end()
        if element_match["quoted"]:
            elements.append(_unquote_string(element_match["quoted"]))
        elif element_match["bare"].strip() not in _NULL_ELEMENTS:
            elements.append(element_match["bare"].strip())
        check_element_count(len(elements))
    return elements


def _unquote_string(literal: str) -> str:
    value = _evaluate_literal(literal) if "\\" in literal else None
    return value if isinstance(value, str) else literal[1:-1]


def _evaluate_literal(literal: str) -> Any:
    """Return the value of a Python literal, or None if it is malformed or too long."""
    if len(literal) <= MAX_PYTHON_LITERAL_LENGTH:
        with suppress(*_LITERAL_ERRORS), warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(literal)
    return None
