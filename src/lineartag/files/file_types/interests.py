"""Files of users' interests, such as favourite films, books, music and groups."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lineartag.errors import InvalidInputError
from lineartag.files.cells.values import Column
from lineartag.files.file_types.columns import TAG_LIST, USER, parse_tag, parse_tag_list
from lineartag.files.formats.table import Columns
from lineartag.files.reading.reader import Reader
from lineartag.files.schema import ColumnSpec, FileSchema
from lineartag.files.sources import Source


def _parse_interest(cell: Any, column: Column) -> list[str]:
    is_literal = column.dialect.is_typed and isinstance(cell, str)
    return [parse_tag(cell, column)] if is_literal else parse_tag_list(cell, column)


_INTEREST_COLUMNS = {
    # It is not a list column, because a title may contain a comma.
    "interest": ColumnSpec(_parse_interest, "tag favourite favorite", is_text=True),
    "interests": replace(TAG_LIST, aliases="tags likes favourites favorites"),
    "films": replace(TAG_LIST, aliases="movies favouritefilms favoritefilms favouritemovies favoritemovies"),
    "books": replace(TAG_LIST, aliases="favouritebooks favoritebooks"),
    "music": replace(TAG_LIST, aliases="favouritemusic favoritemusic"),
    "games": replace(TAG_LIST, aliases="favouritegames favoritegames"),
    "groups": replace(TAG_LIST, aliases="favouritegroups favoritegroups"),
}
INTERESTS = FileSchema({"user": USER} | _INTEREST_COLUMNS, required=("user",))


def read_interest_columns(reader: Reader, source: Source) -> Iterator[Columns]:
    """Yield batches of the columns `user` and `interests`, a list that is empty if the row's cells all are."""
    has_interests = False
    for columns in reader.read_columns(source, INTERESTS):
        lists = [columns[name] for name in _INTEREST_COLUMNS if name in columns]
        interests = [[name for cells in lists for name in cells[index] or ()] for index in range(len(columns["user"]))]
        has_interests = has_interests or any(interests)
        yield {"user": columns["user"], "interests": interests}
    if not has_interests:
        column_names = ", ".join(_INTEREST_COLUMNS)
        raise InvalidInputError(f"{source.name}: no row has an interest. The columns are {column_names}")
