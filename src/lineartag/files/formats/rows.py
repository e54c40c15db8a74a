"""Raw rows under a header, as delimited text and workbooks have them, and their transposition to columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from lineartag.errors import InvalidInputError

MARKDOWN_FENCE = "```"
HEADER_SEARCH_ROWS = 20
MAX_BATCH_CELLS = 1_000_000
# A spreadsheet pads every row to the width of its sheet, which is at most this.
MAX_ROW_CELLS = 16_384
# Counted before a line is parsed, so delimiters inside its text count too.
MAX_LINE_VALUES = 1_000_000

RowErrors = list[tuple[int, str]]  # Line numbers with error messages.


class RowBlock(NamedTuple):
    """Consecutive rows with their line numbers, and the errors of the lines that could not be split."""

    lines: Sequence[int]
    rows: list[Any]
    errors: RowErrors


class RawTable(NamedTuple):
    headers: Sequence[str]
    blocks: Iterable[RowBlock]
    delimiter: str = ""  # Empty for a workbook.


def split_block(block: RowBlock, column_count: int) -> Iterator[RowBlock]:
    """Yield `block` in parts of at most MAX_BATCH_CELLS cells, once short rows are padded to `column_count`."""
    step = MAX_BATCH_CELLS // max(column_count, 1)
    for start in range(0, max(len(block.lines), 1), step):
        part = slice(start, start + step)
        yield RowBlock(block.lines[part], block.rows[part], [] if start else block.errors)


def transpose_block(block: RowBlock, table: RawTable) -> tuple[Sequence[int], list[Sequence[Any]]]:
    """Return the line numbers and the columns of `block`.

    Empty rows, repeated headers and columns that no row reaches are omitted. A row with more cells than the header is
    added to `block.errors`.
    """
    headers = [header.strip() for header in table.headers]
    if set(map(len, block.rows)) == {len(headers)}:
        columns: list[Sequence[Any]] = list(zip(*block.rows, strict=True))
        first_cells = {str(cell).lstrip("\ufeff").strip() for cell in set(columns[0])}
        if first_cells.isdisjoint(("", "\x1a", MARKDOWN_FENCE, headers[0])) and headers[-1]:
            return block.lines, columns
    width = max(index for index, header in enumerate(headers) if header) + 1
    rows = {}
    for line, row in zip(block.lines, block.rows, strict=True):
        if len(row) > MAX_ROW_CELLS:
            raise InvalidInputError(f"line {line}: it has {len(row):,} cells, and the limit is {MAX_ROW_CELLS:,}")
        texts = [str(cell).strip("\ufeff\x1a").strip() for cell in row]
        # Concatenated files repeat the header, and a table copied from Markdown ends with its fence.
        if "".join(texts) in ("", MARKDOWN_FENCE) or texts[:width] == headers[:width]:
            continue
        if table.delimiter and any(texts[width:]):
            hint = f"Quote text that contains {table.delimiter!r}"
            block.errors.append((line, f"{len(row)} cells under {width} columns. {hint}"))
        else:
            rows[line] = row[:width]
    return list(rows), list(zip_longest(*rows.values(), fillvalue=""))
