"""Opening a file: decompression, detection of binary formats, and decoding of text."""

import io
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, NamedTuple, cast

from w3lib.encoding import read_bom
from xopen import xopen

from lineartag.errors import InvalidInputError, quote_all

Source = Path | zipfile.Path

BLOCK_CHARACTERS = 1 << 19
MAX_LINE_CHARACTERS = 16_000_000
MAX_WORKBOOK_BYTES = 1 << 30
_ZIP_MAGIC = b"PK\x03\x04"
_PARQUET_MAGIC = b"PAR1"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}


class ParquetFile(NamedTuple):
    path: Path


class WorkbookFile(NamedTuple):
    path: Path
    unpacked_bytes: int


Content = ParquetFile | WorkbookFile | io.BufferedReader


@contextmanager
def open_source(source: Source) -> Iterator[Content]:
    """Yield the decompressed content of `source`, whose format is detected from its first bytes.

    Raises:
        InvalidInputError: With the file's name as a prefix, for an input or decompression error inside the block.
    """
    try:
        with ExitStack() as stack:
            yield _unpack_source(source, stack)
    except (InvalidInputError, OSError) as error:
        raise InvalidInputError(f"{source.name}: {getattr(error, 'strerror', None) or error}") from None
    except RecursionError:
        raise InvalidInputError(f"{source.name}: a value is nested too deeply") from None
    except Exception as error:
        # Each decompressor has its own error class, and zipfile raises RuntimeError for an encrypted member.
        is_known = isinstance(error, EOFError | zlib.error | lzma.LZMAError | zipfile.BadZipFile | RuntimeError)
        if is_known or any(name in type(error).__module__ + type(error).__name__ for name in ("zlib", "Zstd")):
            raise InvalidInputError(f"{source.name}: it cannot be unpacked. {str(error)[:200]}") from None
        raise


def get_sibling(source: Source, name: str) -> Source:
    """Return the path of the file `name` in the directory of `source`."""
    return cast(Path, source.parent) / name


def get_default_encoding(source: Source) -> str:
    """Return "latin-1" for the films of MovieLens 100K and of 1M, the release with users.dat, and otherwise "utf-8"."""
    is_latin = source.name == "u.item" or (source.name == "movies.dat" and get_sibling(source, "users.dat").exists())
    return "latin-1" if is_latin else "utf-8"


def decode_text(data: bytes, encoding: str) -> str:
    """Return all the text of `data`, decoded as `read_line_blocks` does."""
    return "".join(chain.from_iterable(read_line_blocks(io.BufferedReader(io.BytesIO(data)), encoding)))


def read_line_blocks(stream: io.BufferedReader, encoding: str) -> Iterator[list[str]]:
    """Yield lists of about BLOCK_CHARACTERS of whole lines, with their endings. A BOM overrides `encoding`."""
    bom_encoding, bom = read_bom(stream.peek(4))
    stream.read(len(bom or b""))
    encoding = bom_encoding or encoding
    message = f"this is not {encoding.upper()} text. Save it as UTF-8, or name its encoding, as in --encoding cp1252"
    # With surrogateescape, the line of an undecodable byte can be reported.
    file = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
    line_count = 0
    try:
        while block := file.read(BLOCK_CHARACTERS):
            line_end = file.readline(MAX_LINE_CHARACTERS)
            block += line_end
            lines = io.StringIO(block, newline="").readlines()
            if len(line_end) == MAX_LINE_CHARACTERS:
                cause = f"it is over {MAX_LINE_CHARACTERS:,} characters long"
                raise InvalidInputError(f"line {line_count + len(lines)}: {cause}")
            if not _is_text(block):
                number = next(number for number, line in enumerate(lines, line_count + 1) if not _is_text(line))
                raise InvalidInputError(f"line {number}: {message}")
            line_count += len(lines)
            yield lines
    except UnicodeError:
        raise InvalidInputError(message) from None


def _is_text(text: str) -> bool:
    try:
        # UTF-16 without a BOM and binary files have many NULs. A single NUL invalidates only its row.
        return text.encode().count(0) <= len(text) // 4
    except UnicodeEncodeError:
        return False


def _unpack_source(source: Source, stack: ExitStack, *, is_zip_member: bool = False) -> Content:
    raw: Any = stack.enter_context(source.open("rb"))
    unpacked: Any = stack.enter_context(xopen(raw, "rb", threads=0))
    stream = raw if unpacked is raw and isinstance(source, Path) else stack.enter_context(io.BufferedReader(unpacked))
    magic = stream.peek(4)[:4]
    if magic not in (_ZIP_MAGIC, _PARQUET_MAGIC, _XLS_MAGIC):
        return stream
    if isinstance(source, Path) and stream is raw and source.is_file():
        path = source
    else:  # These formats need a seekable file.
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "unpacked"
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
    if magic != _ZIP_MAGIC:
        return ParquetFile(path) if magic == _PARQUET_MAGIC else WorkbookFile(path, path.stat().st_size)
    archive = stack.enter_context(zipfile.ZipFile(path))
    if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WORKBOOK_BYTES:
            raise InvalidInputError(f"it unpacks to {size:,} bytes, and a workbook's limit is {MAX_WORKBOOK_BYTES:,}")
        return WorkbookFile(path, size)
    names = [name for name in archive.namelist() if not (name.endswith("/") or PurePath(name).name.startswith("."))]
    if is_zip_member or len(names) != 1:
        hint = "Unpack it, or use import movielens"
        raise InvalidInputError(f"a zip must hold one table, and this has {quote_all(names)}. {hint}")
    return _unpack_source(zipfile.Path(archive, names[0]), stack, is_zip_member=True)
