"""Reading Parquet as batches of Python values, with binary ids in their canonical text form."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from lineartag.errors import InvalidInputError, quote
from lineartag.files.cells.arrays import MAX_LIST_ELEMENTS
from lineartag.files.formats.rows import MAX_BATCH_CELLS
from lineartag.files.schema import ColumnSpec, FileSchema
from lineartag.files.sources import MAX_LINE_CHARACTERS
from lineartag.records import MAX_ID_LENGTH

MAX_BATCH_ROWS = 20_000
MAX_ROW_BYTES = MAX_LINE_CHARACTERS
ID_SAMPLE_ROWS = 1_000
# What a list element counts towards MAX_ROW_BYTES, besides its text.
_ELEMENT_BYTES = MAX_ROW_BYTES // MAX_LIST_ELEMENTS
# From these values up, a float of each type cannot hold every integer.
_INEXACT_INTEGERS = {pl.Float16(): 2**11, pl.Float32(): 2**24}
_UUID_BYTES = 16


def read_batches(
    path: Path, schema: FileSchema, match_headers: Callable[[list[str]], list[str | None]]
) -> Iterator[tuple[range, dict[str, Sequence[Any]]]]:
    """Yield the row numbers and the columns of each batch.

    Args:
        path: The Parquet file.
        schema: The schema that defines the columns.
        match_headers: Returns the schema's name for each of the file's columns, or None for one that is ignored.
    """
    try:
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        names = match_headers(scan.collect_schema().names())
        scan = scan.select(pl.nth(index).alias(name) for index, name in enumerate(names) if name)
        data_types = scan.collect_schema()
        conversions = [_convert_column(scan, name, data_types[name], schema.columns.get(name)) for name in data_types]
        first_row = 1
        for frame in scan.collect_batches(chunk_size=min(MAX_BATCH_ROWS, MAX_BATCH_CELLS // len(data_types))):
            for part in _split_by_size(frame, first_row):
                yield range(first_row, first_row + part.height), dict(part.select(conversions).to_dict(as_series=False))
                first_row += part.height
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InvalidInputError(f"the Parquet file cannot be read. {str(error).splitlines()[0]}") from None


def _convert_column(scan: pl.LazyFrame, name: str, data_type: Any, spec: ColumnSpec | None) -> pl.Expr:
    """Return the expression that converts the column `name`. `spec` is None for an attribute."""
    values = pl.col(name)
    if data_type == pl.Binary:
        return _convert_binary(scan, name, spec)
    if data_type == pl.List(pl.Binary) and spec:
        return values.cast(pl.List(pl.String))
    if data_type not in _INEXACT_INTEGERS:
        return values
    if spec and spec.is_id:
        largest = scan.select(values.abs().max()).collect().item() or 0
        if largest >= _INEXACT_INTEGERS[data_type]:
            cause = f"is stored as {data_type}, which loses digits"
            raise InvalidInputError(f"the {name} {largest:.0f} {cause}. Save ids as text or integers")
    return values.cast(pl.String).cast(pl.Float64)  # Through text, so that 4.1 does not become 4.099999904.


def _convert_binary(scan: pl.LazyFrame, name: str, spec: ColumnSpec | None) -> pl.Expr:
    """Return the expression that reads the whole column `name` as text, as UUIDs or as hexadecimal ids.

    Older writers store text as binary too, and Polars does not report the UUID annotation.
    """
    values = pl.col(name)
    if spec and not spec.is_id:
        return values.cast(pl.String)
    sample = scan.select(values.bin.head(MAX_ID_LENGTH + 1)).drop_nulls().head(ID_SAMPLE_ROWS).collect().to_series()
    non_text = next((value for value in sample if len(value) <= MAX_ID_LENGTH and not _is_text(value)), None)
    if non_text is None:
        return values.cast(pl.String) if spec else values
    if scan.select((values.bin.size() != len(non_text)).any()).collect().item():
        if spec is None:
            return values
        cause = "is neither UTF-8 text nor binary of a fixed length"
        raise InvalidInputError(f"the {name} {quote(non_text.hex())} {cause}. Save ids as text")
    digits = values.bin.encode("hex")
    if len(non_text) != _UUID_BYTES:
        return digits
    return digits.str.replace("^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")


def _is_text(value: bytes) -> bool:
    return value.decode(errors="surrogateescape").isprintable()


def _split_by_size(frame: pl.DataFrame, first_row: int) -> list[pl.DataFrame]:
    """Return `frame` in parts of about MAX_ROW_BYTES, as Python copies a value that Parquet stores once per row."""
    sizes = [_measure_bytes(pl.col(name), data_type) for name, data_type in frame.schema.items()]
    row_sizes = frame.select(pl.sum_horizontal(sizes)).to_series()
    oversized_indices = (row_sizes > MAX_ROW_BYTES).arg_true()
    if len(oversized_indices):
        limits = f"{MAX_ROW_BYTES:,} bytes or {MAX_LIST_ELEMENTS:,} list elements"
        raise InvalidInputError(f"row {first_row + oversized_indices[0]}: it exceeds the limit of {limits}")
    part_lengths = (row_sizes.cum_sum() // MAX_ROW_BYTES).rle().struct.field("len")
    return [frame.slice(end - length, length) for end, length in zip(part_lengths.cum_sum(), part_lengths, strict=True)]


def _measure_bytes(values: pl.Expr, data_type: Any) -> pl.Expr:
    """Return an expression for the approximate size of each of `values`."""
    if data_type == pl.Binary:
        size = values.bin.size()
    elif data_type == pl.String:
        size = values.str.len_bytes()
    elif data_type in (pl.Categorical, pl.Enum):
        size = values.cat.len_bytes()
    elif isinstance(data_type, pl.List | pl.Array):
        element_sizes = _measure_bytes(pl.element(), data_type.inner) + _ELEMENT_BYTES
        size = values.cast(pl.List(data_type.inner)).list.eval(element_sizes).list.sum()
    elif isinstance(data_type, pl.Struct):
        size = pl.sum_horizontal(_measure_bytes(values.struct[field.name], field.dtype) for field in data_type.fields)
    else:
        size = values.is_not_null()
    return size.cast(pl.Int64).fill_null(0)
