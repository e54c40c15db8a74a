"""The subprocess that parses a workbook under a memory limit.

Calamine allocates the bounding rectangle of a sheet and copies a shared string into every cell that has it, so a small
file can need gigabytes. An allocation that fails aborts the process.

Standard input and output carry pickles. The process receives a `Request` and sends a `Preview`. It then receives a
sheet name, a row count to skip and a column count, and sends lists of consecutive rows, the last one empty. A string
is an error message.
"""

import copyreg
import gc
import pickle
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import python_calamine as calamine

CELLS_PER_MESSAGE = 60_000

NumberedRow = tuple[int, list[Any]]


class FormulaError(NamedTuple):
    """A cell that holds an error such as #REF!."""

    value: str


class Request(NamedTuple):
    path: str
    sheet_name: str | None  # None for all visible sheets.
    preview_row_count: int
    memory_limit_bytes: int


class Preview(NamedTuple):
    sheet_names: list[str]
    first_rows: dict[str, list[NumberedRow]]  # The first non-empty rows of each requested sheet.


def serve_request() -> None:
    """Answer the request on standard input."""
    gc.disable()  # Rows have no reference cycles.
    request: Request = pickle.load(sys.stdin.buffer)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # A lower hard limit is already set.
        resource.setrlimit(resource.RLIMIT_DATA, (request.memory_limit_bytes, request.memory_limit_bytes))
    copyreg.pickle(calamine.CellError, lambda error: (FormulaError, (error.value,)))  # type: ignore[arg-type,return-value]
    try:
        _send_sheet(request)
    except MemoryError:
        sys.exit(1)
    except BaseException as error:  # A panic in Calamine is not an Exception.
        send_message(sys.stdout.buffer, str(error))


def _send_sheet(request: Request) -> None:
    with open(request.path, "rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:  # noqa: PTH123
        if request.sheet_name is None:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
        else:
            names = [name for name in book.sheet_names if name == request.sheet_name]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        first_rows = {name: _read_first_rows(sheets[name], request.preview_row_count) for name in names}
        send_message(sys.stdout.buffer, Preview(book.sheet_names, first_rows))
    sheet_name, skipped_row_count, column_count = pickle.load(sys.stdin.buffer)
    rows: Iterator[list[Any]] = islice(_iter_rows(sheets[sheet_name]), skipped_row_count, None)
    if sheets[sheet_name].width > column_count:
        rows = (row[:column_count] for row in rows)
    while message := list(islice(rows, CELLS_PER_MESSAGE // column_count)):
        send_message(sys.stdout.buffer, message)
    send_message(sys.stdout.buffer, [])


def _iter_rows(sheet: calamine.CalamineSheet) -> Iterator[list[Any]]:
    return sheet.iter_rows(preserve_errors=True)


def _read_first_rows(sheet: calamine.CalamineSheet, row_count: int) -> list[NumberedRow]:
    return list(islice(((number, row) for number, row in enumerate(_iter_rows(sheet), 1) if any(row)), row_count))


def send_message(pipe: Any, message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
