"""Parsing a cell as a timestamp, which is in UTC unless it has a time zone."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Any, get_args

import numpy as np
from dateutil import parser as date_parser

from lineartag.errors import InvalidInputError, quote
from lineartag.files.cells.values import AmbiguousCellError, Column, Dialect
from lineartag.files.options import DateOrder

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MAX_TIMESTAMP_LENGTH = 80
# As seconds this is in the year 5138, so a larger number is in a smaller unit.
_MAX_UNIX_SECONDS = 1e11
# As in POSIX, two-digit years from this one up are in the 1900s.
_PIVOT_YEAR = 69
_MAX_YEARS_AHEAD = 10
_FORMAT_HINT = "Write it as 2024-01-31 18:30"

_UNIX_TIME = re.compile(r"-?\d{9,19}(\.\d*)?|0(\.0*)?")
_COMPACT_DATETIME = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)(\d{4}|\d{6})")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?(?:(?:,? +|T)(.+))?")
_DATE_AND_TIME = re.compile(
    r"(.+?),? +(?:at )?(\d\d?:\d\d(?::[\d.]+)?(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|[-+][\d:]+))?)", re.IGNORECASE
)


def parse_timestamp(cell: Any, column: Column) -> datetime:
    try:
        parsed = cell if isinstance(cell, datetime) else _parse_datetime(str(cell), column.dialect)
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except InvalidInputError as error:
        raise type(error)(f"the {column.name} {quote(cell)} {error}") from None
    except (ValueError, OverflowError, OSError, Warning):
        raise InvalidInputError(f"the {column.name} {quote(cell)} is not a time. {_FORMAT_HINT}") from None


def parse_microseconds(cell: Any, column: Column) -> int:
    """Return a timestamp as microseconds since the Unix epoch."""
    return (parse_timestamp(cell, column) - _EPOCH) // _MICROSECOND


def parse_unix_seconds(cells: Sequence[Any]) -> Sequence[int] | None:
    """Return a whole column as microseconds since the Unix epoch, or None unless every cell is in Unix seconds."""
    with suppress(ValueError, TypeError, OverflowError):
        if set(map(type, cells)) == {int} or "".join(cells).isdigit():
            seconds = np.array(cells, np.int64)
            if 1e8 <= seconds.min() <= seconds.max() < _MAX_UNIX_SECONDS:
                return list((seconds * 1_000_000).tolist())
    return None


def to_datetime(microseconds: int) -> datetime:
    """Return the time that is `microseconds` after the Unix epoch."""
    return _EPOCH + microseconds * _MICROSECOND


def _parse_datetime(text: str, dialect: Dialect) -> datetime:
    if len(text) > _MAX_TIMESTAMP_LENGTH:
        raise ValueError
    if _UNIX_TIME.fullmatch(text):
        if match := _COMPACT_DATETIME.fullmatch(text):
            return datetime.fromisoformat(f"{match[1]}T{match[2]}")
        seconds = float(text)
        while abs(seconds) >= _MAX_UNIX_SECONDS:
            seconds /= 1000
        return datetime.fromtimestamp(seconds, UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    # The date and the time of day are cached separately: a file has few of each, but many pairs.
    if match := _NUMERIC_DATE.fullmatch(text):
        return datetime.combine(_parse_numeric_date(match.group(1, 3, 4), dialect), _parse_time(match[5] or "0:00"))
    if match := _DATE_AND_TIME.fullmatch(text):
        return datetime.combine(_parse_named_month(match[1], dialect), _parse_time(match[2]))
    return _parse_named_month(text, dialect)


def _parse_numeric_date(fields: tuple[str, ...], dialect: Dialect) -> date:
    """Return the date of three numeric `fields`. A date that is valid in one order only sets `dialect.date_order`."""
    if len(fields[0]) == 4:
        return date(*map(int, fields))
    dates = _find_valid_dates(fields)
    if not dates:
        raise ValueError
    if not dialect.date_order and len(set(dates.values())) > 1:
        raise AmbiguousCellError(f"can be read as more than one date. Choose with --dates {' or '.join(dates)}")
    order = dialect.date_order or next(iter(dates))
    if order not in dates:
        raise InvalidInputError(f"is not a date in this file's order, {order}")
    if len(dates) == 1:
        dialect.date_order = order
    if len(fields[2]) < 4:
        _check_century(dates[order].year)
    return dates[order]


@lru_cache(maxsize=50_000)
def _find_valid_dates(fields: tuple[str, ...]) -> dict[DateOrder, date]:
    """Return the date for each order in which the three `fields` are a valid date."""
    dates = {}
    for order in get_args(DateOrder):
        digits = dict(zip(order, fields, strict=True))
        if len(digits["y"]) in (2, 4) and len(digits["d"]) <= 2 and len(digits["m"]) <= 2:
            year = int(digits["y"])
            if len(digits["y"]) == 2:
                year += 1900 if year >= _PIVOT_YEAR else 2000
            with suppress(ValueError):
                dates[order] = date(year, int(digits["m"]), int(digits["d"]))
    return dates


def _check_century(year: int) -> None:
    if year > datetime.now(UTC).year + _MAX_YEARS_AHEAD:
        raise InvalidInputError(f"may be in {year - 100} or {year}. Write the year with four digits")


def _parse_named_month(text: str, dialect: Dialect) -> datetime:
    parsed = _parse_with_dateutil(text)
    if str(parsed.year) not in text:
        parsed = _parse_with_dateutil(text, is_year_first=dialect.date_order == "ymd")
        _check_century(parsed.year)
    return parsed


@lru_cache(maxsize=100_000)
def _parse_time(text: str) -> time:
    with suppress(ValueError):
        return time.fromisoformat(text)
    if not re.match(r"\d\d?(:\d| ?[aApP])", text):
        raise ValueError
    return _parse_with_dateutil(f"1 Jan 2000 {text}").timetz()


@lru_cache(maxsize=50_000)
def _parse_with_dateutil(text: str, is_year_first: bool = False) -> datetime:
    if not re.search("[a-z]", text, re.IGNORECASE):
        raise ValueError
    # dateutil reads GMT+3 as POSIX does, three hours west.
    text = re.sub(r"(GMT|UTC)(?=[-+])", "", text)
    with warnings.catch_warnings(action="error"):
        # The two results agree only if no field of the date comes from the default.
        defaults = datetime(2004, 1, 1), datetime(2012, 3, 3)  # noqa: DTZ001
        first, second = (date_parser.parse(text, default=default, yearfirst=is_year_first) for default in defaults)
    if first != second:
        raise InvalidInputError(f"can be read as more than one date. {_FORMAT_HINT}")
    return first
