"""Choosing the sheet of a workbook and reading its rows, which `workbook_process` parses."""

import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from lineartag.errors import InvalidInputError, quote, quote_all
from lineartag.files.formats import workbook_process
from lineartag.files.formats.rows import HEADER_SEARCH_ROWS, RawTable, RowBlock
from lineartag.files.formats.workbook_process import NumberedRow, Preview, Request, send_message
from lineartag.files.options import ReadOptions
from lineartag.files.schema import FileSchema
from lineartag.files.sources import WorkbookFile

# The memory limit of the parser is the base plus a multiple of the unpacked size.
BASE_MEMORY_BYTES = 192 << 20
MEMORY_BYTES_PER_BYTE = 16
# Content that is compressed more than this does not raise the limit further.
MAX_COMPRESSION_RATIO = 25


@contextmanager
def open_sheet(workbook: WorkbookFile, schema: FileSchema, options: ReadOptions) -> Iterator[RawTable]:
    """Open the sheet `options.sheet`, or else the only visible sheet that has the columns of `schema`.

    Cells to the right of the last column name are ignored.
    """
    content_bytes = min(workbook.unpacked_bytes, MAX_COMPRESSION_RATIO * workbook.path.stat().st_size)
    memory_limit = BASE_MEMORY_BYTES + MEMORY_BYTES_PER_BYTE * content_bytes
    # -P keeps the working directory, where the user's files are, off the module search path.
    command = [sys.executable, "-P", "-c", f"import {workbook_process.__name__} as module; module.serve_request()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            receive_message = partial(_receive_message, process.stdout, memory_limit)
            send_message(process.stdin, Request(str(workbook.path), options.sheet, HEADER_SEARCH_ROWS, memory_limit))
            sheet_name, header_number, header = _select_sheet(receive_message(), schema, options)
            send_message(process.stdin, (sheet_name, header_number, len(header)))
            yield RawTable(header, _number_rows(iter(receive_message, []), header_number + 1))
        finally:
            process.kill()


def _receive_message(pipe: Any, memory_limit_bytes: int) -> Any:
    try:
        message = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        message = None
    if message is None or (isinstance(message, str) and message.startswith("Cell limit exceeded")):
        raise InvalidInputError(
            f"a sheet exceeds the memory limit of {memory_limit_bytes >> 20:,} MiB for a workbook of this size. Delete"
            " any stray cell far outside the table (Ctrl+End selects the last cell) and any very long text, or save"
            " the sheet as CSV"
        )
    if isinstance(message, str):
        raise InvalidInputError(f"the workbook cannot be read. {message}")
    return message


def _number_rows(messages: Iterator[list[Any]], first_number: int) -> Iterator[RowBlock]:
    for rows in messages:
        yield RowBlock(range(first_number, first_number + len(rows)), rows, [])
        first_number += len(rows)


def _select_sheet(preview: Preview, schema: FileSchema, options: ReadOptions) -> tuple[str, int, Sequence[str]]:
    """Return the name, header row number and header of the sheet that has the columns, or else of the first sheet."""
    if options.sheet is not None and options.sheet not in preview.sheet_names:
        raise InvalidInputError(f"it has no sheet {quote(options.sheet)}, only {quote_all(preview.sheet_names)}")
    sheets = {name: rows for name, rows in preview.first_rows.items() if rows}
    if not sheets:
        raise InvalidInputError("the file is empty")
    headers = {name: _find_header(rows, schema, options) for name, rows in sheets.items()}
    names = [name for name, (_, header) in headers.items() if schema.count_matches(header, options)]
    if len(names) > 1:
        raise InvalidInputError(f"the sheets {quote_all(names)} all have the columns. Choose one with --sheet")
    name = next(iter(names or sheets))
    return name, *headers[name]


def _find_header(rows: list[NumberedRow], schema: FileSchema, options: ReadOptions) -> tuple[int, Sequence[str]]:
    """Return the number and cells of the first of `rows` that has the most columns of `schema`."""
    if options.header:
        return 0, options.header
    candidates = [(number, list(map(str, cells))) for number, cells in rows]
    number, header = max(candidates, key=lambda candidate: schema.count_matches(candidate[1], options))
    while not header[-1]:
        header.pop()
    return number, header
