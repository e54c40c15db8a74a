"""The columns of a type of file, and matching them to a file's headers."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from lineartag.errors import InvalidInputError, quote, quote_all
from lineartag.files.cells.values import Column
from lineartag.files.options import ReadOptions

MAX_COLUMNS = 2_000
# It precedes the header in the name of a column that is kept as an attribute.
ATTRIBUTE_PREFIX = "attributes."
# The normalized headers of the index column that pandas writes.
_INDEX_HEADER = re.compile(r"|unnamed\d+|indexlevel\d+")


class NullPolicy(Enum):
    """How a column reads a null marker such as NULL or n/a."""

    EMPTY = auto()
    LITERAL = auto()
    REJECT = auto()  # An empty cell has a default, which an unknown value must not get.


@dataclass(frozen=True)
class ColumnSpec:
    """How one column of a schema is recognized and parsed."""

    parse: Callable[[Any, Column], Any]
    aliases: str = ""  # Other normalized headers, separated by spaces.
    fallback_aliases: str = ""  # Used only if the file has neither the name nor an alias.
    allows_empty: bool = False  # The cells of a required column may be empty.
    is_text: bool = False  # In JSON and Parquet, the string "NULL" is data.
    is_id: bool = False
    is_list: bool = False
    is_list_if_plural: bool = False  # Under a singular header, a comma is part of the value.
    null_policy: NullPolicy = NullPolicy.EMPTY
    keeps_whitespace: bool = False  # In JSON and Parquet, the text is not stripped.
    # A fast path for a whole column. It returns None to fall back to `parse`.
    parse_all: Callable[[Sequence[Any]], Sequence[Any] | None] | None = None


@dataclass(frozen=True)
class FileSchema:
    """The columns of a type of file, by name."""

    columns: Mapping[str, ColumnSpec]
    required: Sequence[str]
    movielens_header: Sequence[str] = ()  # Assumed for a `::` file, which has no header row.
    has_attributes: bool = False  # Unknown columns become attributes. Otherwise they are ignored.
    key_columns: Sequence[str] = ()  # Rows are merged if the first of these that is not empty is equal.

    def match_headers(self, headers: Sequence[str], options: ReadOptions) -> list[str | None]:
        """Return the column name for each of `headers`, or None for a column that is ignored."""
        if len(headers) > MAX_COLUMNS:
            raise InvalidInputError(f"it has {len(headers):,} columns, and the limit is {MAX_COLUMNS:,}")
        names: list[str | None] = [None] * len(headers)
        candidates, unmatched = self._find_candidates(headers, options)
        for name, indices in candidates.items():
            if len(indices) > 1:
                ambiguous = " and ".join(quote(headers[index]) for index in indices[:3])
                raise InvalidInputError(f"the columns {ambiguous} could each be the {name}. Use --column {name}=NAME")
            names[indices[0]] = name
        for index, normalized in unmatched.items():
            if self.has_attributes and not _INDEX_HEADER.fullmatch(normalized):
                header = headers[index]
                name = ATTRIBUTE_PREFIX + " ".join(header.removeprefix(ATTRIBUTE_PREFIX).split())
                if name in names:
                    raise InvalidInputError(f"two columns are named {quote(header)}. Rename one, or --ignore both")
                names[index] = name
        return names

    def count_matches(self, headers: Sequence[str], options: ReadOptions) -> int:
        """Return the number of schema columns in `headers`, or 0 if one that is required or mapped is missing."""
        candidates, _ = self._find_candidates(headers[: MAX_COLUMNS + 1], options)
        return len(candidates) if candidates.keys() >= {*self.required, *options.columns} else 0

    def check_options(self, options: ReadOptions) -> None:
        """Raise InvalidInputError if `options.columns` maps a column that the schema does not have."""
        unknown_names = [name for name in options.columns if name not in self.columns]
        if unknown_names:
            raise InvalidInputError(f"--column takes {', '.join(self.columns)}; not {quote_all(unknown_names)}")

    def build_header_error(self, first_row: str, options: ReadOptions) -> InvalidInputError:
        """Return the error for a file that starts with `first_row` and has no matching header."""
        expected = ", ".join(({name: name for name in self.required} | options.columns).values())
        hint = "Name a column with --column, or give a missing header with --header"
        return InvalidInputError(f"no header with the columns {expected}. It starts {quote(first_row)}. {hint}")

    def _find_candidates(
        self, headers: Sequence[str], options: ReadOptions
    ) -> tuple[dict[str, list[int]], dict[int, str]]:
        """Return the indices of the headers that match each column, and the other normalized headers by index."""
        ignored = set(map(normalize_header, options.ignore))
        unmatched = {index: text for index, text in enumerate(map(normalize_header, headers)) if text not in ignored}
        candidates = {}
        for name in dict.fromkeys([*options.columns, *self.columns]):
            if name in options.columns:
                indices = [index for index in unmatched if headers[index].strip() == options.columns[name]]
                tiers = [normalize_header(options.columns[name])]
            else:
                indices = []
                tiers = [normalize_header(name), self.columns[name].aliases, self.columns[name].fallback_aliases]
            for aliases in map(str.split, tiers):
                indices = indices or [index for index, text in unmatched.items() if text in aliases]
            if indices:
                candidates[name] = indices
            for index in indices:
                del unmatched[index]
        return candidates, unmatched


def normalize_header(header: str) -> str:
    """Return `header` in lower case, without punctuation, spaces or a trailing note in parentheses."""
    return re.sub(r"(?<=\w)\s*\(.*\)\s*$|[\W_]", "", header[:200]).casefold()
