"""Options for the properties of a file that cannot be detected."""

import io
from typing import Literal

import msgspec

from lineartag.errors import InvalidInputError, quote

DateOrder = Literal["dmy", "mdy", "ymd"]


class ReadOptions(msgspec.Struct, frozen=True):
    """The reading options of an import. The field names are those of its command-line options and job arguments."""

    columns: dict[str, str] = {}  # Maps a schema column to its header in the file.
    ignore: list[str] = []  # The headers of the columns to ignore.
    header: list[str] = []  # For a file that has no header row.
    sheet: str | None = None
    encoding: str | None = None  # By default UTF-8, or Latin-1 for the MovieLens files that are published in it.
    dates: DateOrder | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InvalidInputError(f"{quote(self.encoding)} is not an encoding, such as cp1252") from None
