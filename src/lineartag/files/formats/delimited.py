"""Splitting delimited text into rows.

It uses the `csv` module, the only parser tried that accepts `12" single` and also detects an unclosed quote.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, product

from lineartag.errors import InvalidInputError
from lineartag.files.formats.rows import HEADER_SEARCH_ROWS, MAX_LINE_VALUES, RawTable, RowBlock
from lineartag.files.options import ReadOptions
from lineartag.files.schema import FileSchema
from lineartag.files.sources import MAX_LINE_CHARACTERS
from lineartag.records.pages import MAX_PAGE_LENGTH

DELIMITERS = (",", ";", "\t", "|", "::")
MAX_CELL_CHARACTERS = 2 * MAX_PAGE_LENGTH

_create_reader = partial(csv.reader, skipinitialspace=True, strict=True)


def open_delimited(blocks: Iterator[list[str]], schema: FileSchema, options: ReadOptions) -> RawTable:
    """Detect the header and the delimiter in the first of the line `blocks`, which has a non-blank line."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    lines = next(blocks)
    non_blank_lines = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    first_lines = list(islice(non_blank_lines, HEADER_SEARCH_ROWS))

    def build_table(header_line: int, headers: Sequence[str], delimiter: str) -> RawTable:
        row_blocks = _split_blocks(chain([lines[header_line:]], blocks), delimiter, header_line + 1)
        return RawTable(headers, row_blocks, delimiter)

    if not options.header:
        # The header is the line with the most schema columns, since a title above it may be a column name too.
        tables = (
            build_table(number, _split_header(line, delimiter), delimiter)
            for (number, line), delimiter in product(first_lines, DELIMITERS)
        )
        table = max(tables, key=lambda table: schema.count_matches(table.headers, options))
        if schema.count_matches(table.headers, options):
            return table
    headers = options.header or schema.movielens_header
    first_line = first_lines[0][1][:MAX_PAGE_LENGTH].strip()
    delimiter = max(DELIMITERS, key=lambda delimiter: len(_split_header(first_line, delimiter)) == len(headers))
    if not (options.header or ("::" in first_line and delimiter == "::")):
        raise schema.build_header_error(first_line, options)
    return build_table(0, headers, delimiter)


def _split_header(line: str, delimiter: str) -> list[str]:
    line = line[:MAX_PAGE_LENGTH]
    if delimiter == "::":
        return line.split(delimiter)
    return next(_create_reader([line], delimiter=delimiter, strict=False), [])


def _split_blocks(blocks: Iterable[list[str]], delimiter: str, first_line: int) -> Iterator[RowBlock]:
    pending_lines: list[str] = []  # Of a row that continues in the next block.
    for block in blocks:
        lines = pending_lines + block
        # Only a row that is still incomplete, or the last line of a block, can be longer than a block.
        _check_row_size(pending_lines, delimiter, first_line)
        _check_row_size(block[-1:], delimiter, first_line + len(lines) - 1)
        row_block, line_count = _split_lines(lines, delimiter, first_line)
        pending_lines = lines[line_count:]
        first_line += line_count
        yield row_block
    if pending_lines:
        raise InvalidInputError(f"line {first_line}: the file ends inside a cell. Is a quote left open?")


def _check_row_size(row_lines: list[str], delimiter: str, line: int) -> None:
    text = "".join(row_lines)
    if len(row_lines) > 1 and len(text) > MAX_LINE_CHARACTERS:
        raise InvalidInputError(f"line {line}: its row is over {MAX_LINE_CHARACTERS:,} characters long")
    if text.count(delimiter) > MAX_LINE_VALUES:
        raise InvalidInputError(f"line {line}: its row exceeds the limit of {MAX_LINE_VALUES:,} delimiters")


def _split_lines(lines: list[str], delimiter: str, first_line: int) -> tuple[RowBlock, int]:
    """Return the complete rows in `lines`, and the number of lines that they span."""
    numbers = range(first_line, first_line + len(lines))
    if delimiter == "::":
        return RowBlock(numbers, [line.rstrip("\r\n").split(delimiter) for line in lines], []), len(lines)
    with suppress(csv.Error):
        rows = list(_create_reader(lines, delimiter=delimiter))
        if len(rows) == len(lines):
            return RowBlock(numbers, rows, []), len(lines)
    reader = _create_reader(lines, delimiter=delimiter)
    rows_by_line = {}
    errors = []
    index = 0
    while index < len(lines):
        try:
            rows_by_line[numbers[index]] = next(reader)
        except csv.Error as error:
            if "end of data" in str(error):
                break
            # After an unclosed quote the row boundaries are unknown, so the row cannot be skipped.
            if reader.line_num > index + 1:
                raise InvalidInputError(f"line {numbers[index]}: {error}. Is a quote left open?") from None
            try:
                rows_by_line[numbers[index]] = _split_malformed_line(lines[index], delimiter, error)
            except InvalidInputError as row_error:
                errors.append((numbers[index], str(row_error)))
        index = reader.line_num
    return RowBlock(list(rows_by_line), list(rows_by_line.values()), errors), index


def _split_malformed_line(line: str, delimiter: str, error: csv.Error) -> list[str]:
    """Return the cells of a `line` that the strict parser rejected with `error`, or raise InvalidInputError."""
    if "field limit" in str(error):
        raise InvalidInputError(f"a cell is over {MAX_CELL_CHARACTERS:,} characters long")
    with suppress(csv.Error):
        unpadded_line = re.sub(rf'" +(?={re.escape(delimiter)}|\s*$)', '"', line)
        return next(_create_reader([unpadded_line], delimiter=delimiter))
    if delimiter == "\t":  # Many tab-separated files use no quoting.
        return line.split("\t")
    raise InvalidInputError("text follows a closing quote. Write a quote in a cell twice")
