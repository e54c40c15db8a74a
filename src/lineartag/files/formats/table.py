"""A file of any format as batches of raw columns, under the schema's column names."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, starmap
from typing import Any

import msgspec

from lineartag.errors import InvalidInputError
from lineartag.files.cells.values import Column, Dialect
from lineartag.files.formats import rows
from lineartag.files.formats.delimited import open_delimited
from lineartag.files.formats.rows import MARKDOWN_FENCE, MAX_LINE_VALUES
from lineartag.files.formats.workbooks import open_sheet
from lineartag.files.options import ReadOptions
from lineartag.files.schema import ATTRIBUTE_PREFIX, MAX_COLUMNS, FileSchema
from lineartag.files.sources import Content, ParquetFile, WorkbookFile, read_line_blocks

Columns = dict[str, Sequence[Any]]


@dataclass
class Batch:
    """Consecutive rows by column. Each column has one cell for each line number in `lines`."""

    lines: Sequence[int]
    columns: Columns
    errors: rows.RowErrors = field(default_factory=list)


class Table:
    """An open file, which can be iterated once. Its dialect and headers are known after the first batch.

    Args:
        name: The file's name, for messages.
        content: The result of `open_source`.
        schema: The columns to match.
        options: The reading options, with the encoding set.
        has_header: If False, text that is not JSON has one cell on each line, for the first required column.
    """

    def __init__(self, name: str, content: Content, schema: FileSchema, options: ReadOptions, has_header: bool) -> None:
        self.name = name
        self.schema = schema
        self.dialect = Dialect(options.dates)
        self.row_label = "line" if isinstance(content, io.BufferedReader) else "row"
        self.names_by_header: dict[str, str | None] = {}  # None for a column that is ignored.
        self.last_lines: dict[str, int] = {}  # For each key that is in several rows.
        self.warnings: defaultdict[str, set[str]] = defaultdict(set)  # The headers that each message is about.
        self._columns: dict[str, Column] = {}
        self._content = content
        self._options = options
        self._has_header = has_header

    def __iter__(self) -> Iterator[Batch]:
        if isinstance(self._content, ParquetFile):
            # Importing Polars takes 0.2 s, which other formats need not spend.
            from lineartag.files.formats import parquet

            self.dialect.is_typed = True
            yield from starmap(Batch, parquet.read_batches(self._content.path, self.schema, self._match_header_row))
        elif isinstance(self._content, WorkbookFile):
            with open_sheet(self._content, self.schema, self._options) as raw_table:
                yield from self._read_raw_table(raw_table)
        else:
            yield from self._read_text(self._content)

    def get_column(self, name: str) -> Column:
        """Return the parsing state of the column `name`, which the file need not have."""
        return self._columns.setdefault(name, Column(name, self.dialect))

    def add_warning(self, message: str, name: str) -> None:
        """Record `message` about the column `name`. It is shown followed by the column's header."""
        self.warnings[message].add(self.dialect.headers[name].strip().removeprefix(ATTRIBUTE_PREFIX))

    def _match_header_row(self, headers: Sequence[str]) -> list[str | None]:
        """Match the `headers` of a whole table, and raise InvalidInputError if a required column is missing."""
        if not self.schema.count_matches(headers, self._options):
            raise self.schema.build_header_error(",".join(headers), self._options)
        return self._match_headers(headers)

    def _match_headers(self, headers: Sequence[str]) -> list[str | None]:
        names = self.schema.match_headers(headers, self._options)
        self.names_by_header |= zip(headers, names, strict=True)
        self.dialect.headers |= {name: header for header, name in zip(headers, names, strict=True) if name}
        if len(self.names_by_header) > MAX_COLUMNS:
            raise InvalidInputError(f"its rows have over {MAX_COLUMNS:,} different names")
        return names

    def _read_text(self, stream: io.BufferedReader) -> Iterator[Batch]:
        blocks = read_line_blocks(stream, self._options.encoding or "utf-8")
        first_block = next(blocks, [])
        if not any(line.strip() for line in first_block):
            raise InvalidInputError("the file is empty")
        text = "".join(line for line in first_block if not line.startswith((MARKDOWN_FENCE, "//", "#"))).lstrip()
        blocks = chain([first_block], blocks)
        if text.startswith("[") and text[1:].lstrip().startswith("{"):
            raise InvalidInputError("this is a JSON array. Save it as JSON Lines, one object a line")
        if text.startswith("{"):
            return self._read_json_lines(blocks)
        if self._has_header:
            return self._read_raw_table(open_delimited(blocks, self.schema, self._options))
        name = self.schema.required[0]
        self._match_headers([name])
        return (Batch(list(lines), {name: list(lines.values())}) for lines in _number_lines(blocks))

    def _read_raw_table(self, raw_table: rows.RawTable) -> Iterator[Batch]:
        self.dialect.is_spreadsheet = True
        self.dialect.delimiter = raw_table.delimiter
        names = self._match_header_row(raw_table.headers)
        for block in raw_table.blocks:
            for part in rows.split_block(block, len(names)):
                lines, columns = rows.transpose_block(part, raw_table)
                named_columns = {name: cells for name, cells in zip(names, columns, strict=False) if name}
                yield Batch(lines, named_columns, part.errors)

    def _read_json_lines(self, blocks: Iterable[list[str]]) -> Iterator[Batch]:
        self.dialect.is_typed = True
        match_keys = lru_cache(maxsize=1_000)(self._match_headers)
        decode_object = msgspec.json.Decoder(dict[str, Any]).decode
        for lines in _number_lines(blocks):
            objects = {}
            errors = []
            for number, line in lines.items():
                if len(line) > MAX_LINE_VALUES and sum(map(line.count, ",[{")) > MAX_LINE_VALUES:
                    raise InvalidInputError(f"line {number}: it exceeds the limit of {MAX_LINE_VALUES:,} JSON values")
                try:
                    fields = decode_object(line.lstrip("\ufeff"))
                except (msgspec.DecodeError, RecursionError) as error:
                    errors.append((number, f"not one JSON object ({error})"))
                else:
                    objects[number] = dict(zip(match_keys(tuple(fields)), fields.values(), strict=True))
            block = rows.RowBlock(list(objects), list(objects.values()), errors)
            for part in rows.split_block(block, len(self.names_by_header)):
                names = filter(None, dict.fromkeys(chain.from_iterable(part.rows)))
                yield Batch(part.lines, {name: [row.get(name) for row in part.rows] for name in names}, part.errors)


def _number_lines(blocks: Iterable[list[str]]) -> Iterator[dict[int, str]]:
    """Yield the lines of each block by line number, without blank lines and Markdown fences."""
    first_line = 1
    for lines in blocks:
        yield {
            number: line
            for number, line in enumerate(lines, first_line)
            if line.strip().strip("\x1a") and not line.startswith(MARKDOWN_FENCE)
        }
        first_line += len(lines)
