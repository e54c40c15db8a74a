"""Writing tables as CSV or JSON Lines, so that they import unchanged and no spreadsheet evaluates their text."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, cast

import click
import msgspec
from xopen import xopen

from lineartag.errors import InvalidInputError, quote
from lineartag.files.cells.arrays import has_array_syntax
from lineartag.files.cells.escaping import escape_cell
from lineartag.runtime.atomic_files import replace_atomically
from lineartag.runtime.terminal import EscapingWriter

_ID_COLUMNS = ("user", "item", "event_id", "list_id")
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


def write_csv(file: IO[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and the escaped `rows`, with LF line endings."""
    # The writer quotes only the characters of its line terminator, so it must be CRLF for CR to be quoted.
    writer = csv.writer(SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n")), lineterminator="\r\n")
    writer.writerow(header)
    column_encoders = [_get_encoders(name) for name in header]
    for row in rows:
        pairs = zip(column_encoders, row, strict=True)
        writer.writerow([encoders[type(cell)](cell) if type(cell) in encoders else cell for encoders, cell in pairs])


def write_json_lines(file: IO[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write each of `rows` as an object with the keys `header`, without its empty cells."""
    for row in rows:
        fields = {name: cell for name, cell in zip(header, row, strict=True) if cell not in (None, "")}
        file.write(_encode_json(fields) + "\n")


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path` before any compression suffix: ".csv" for a.CSV.gz."""
    return (Path(path.stem) if path.suffix in _COMPRESSION_SUFFIXES else path).suffix.lower()


@contextmanager
def open_output(path: Path, *, as_json: bool = False) -> Iterator[IO[str]]:
    """Open `path` for an export, compressed according to its suffix. A regular file is replaced atomically.

    Args:
        path: The file, or "-" for standard output.
        as_json: Whether JSON will be written. On standard output, its control characters are always escaped.
    """
    if str(path) == "-":
        with click.open_file("-", "w", "utf-8") as file:
            # JSON parses to the same value when escaped. CSV does not, so it is escaped only for a terminal.
            yield cast(IO[str], EscapingWriter(file)) if as_json or file.isatty() else file
        return
    if get_format_suffix(path) in (".parquet", ".xlsx", ".xls", ".ods", ".zip"):
        raise InvalidInputError(f"An export is CSV or JSON Lines, so it cannot be named {quote(path.name)}")
    is_special = (path.exists() and not path.is_file()) or path.is_symlink()
    try:
        with (
            nullcontext(path) if is_special else replace_atomically(path, private=False) as output_path,
            xopen(output_path, "wt", threads=0, newline="") as file,
        ):
            yield file
    except OSError as error:
        raise InvalidInputError(f"Cannot write {quote(path)}: {error.strerror}") from None


def _get_encoders(column: str) -> dict[type, Callable[[Any], str]]:
    """Return the function that encodes each type of cell in `column`."""
    encoders: dict[type, Callable[[Any], str]] = {str: escape_cell, list: _encode_list, dict: _encode_json}
    if column in _ID_COLUMNS:
        encoders[str] = lambda cell: cell if cell.isdigit() else escape_cell(cell, is_id=True)
    elif column == "interest":
        encoders[str] = _encode_interest
    return encoders


def _encode_interest(cell: str) -> str:
    """Return `cell` as a JSON list of one element if an import would otherwise read it as a list."""
    return _encode_json([cell]) if "|" in cell or has_array_syntax(cell) else escape_cell(cell)


def _encode_list(values: list[Any]) -> str:
    """Return `values` joined with "|" if that parses to the same list, and otherwise as JSON."""
    if all(isinstance(value, str) and not re.search("[|,;]", value) for value in values):
        text = "|".join(values)
        if "[" not in text and not has_array_syntax(text):
            return escape_cell(text)
    return _encode_json(values)


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
