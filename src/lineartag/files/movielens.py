"""A MovieLens release, as a directory or a zip. A film's tags are its genres and the tags that users applied."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from lineartag.errors import InvalidInputError
from lineartag.files.cells.values import parse_boolean, parse_text
from lineartag.files.file_types.columns import ITEM, TAG
from lineartag.files.file_types.feedback import FEEDBACK, build_feedback, read_feedback_columns
from lineartag.files.file_types.items import read_items
from lineartag.files.file_types.tags import TAGS
from lineartag.files.formats.table import Columns
from lineartag.files.reading.reader import Reader, Row
from lineartag.files.schema import ColumnSpec, FileSchema
from lineartag.files.sources import Source
from lineartag.records import Feedback, FeedbackKind, Item, ItemTag, RatingScale

_UNUSED = ColumnSpec(lambda *_: None)
# The larger releases have a few blank tags.
_USER_TAGS = replace(
    TAGS, columns={"item": ITEM, "tag": replace(TAG, allows_empty=True), "userid": _UNUSED, "timestamp": _UNUSED}
)
# In MovieLens 100K, one column for each genre follows these.
_100K_COLUMNS = {"item": ITEM, "title": ColumnSpec(parse_text, is_text=True)}
_100K_COLUMNS |= dict.fromkeys(("date", "video", "url"), _UNUSED)
# The role of any other file is its name without suffixes.
_FILE_ROLES = {"u.item": "movies", "u.data": "ratings", "u.genre": "genres"}


@dataclass
class Release:
    """An open release. `files` is keyed by role, such as "ratings". Only MovieLens 100K has "genres"."""

    reader: Reader
    files: dict[str, Source]

    def read_films(self) -> list[Item]:
        titles: dict[str, str] = {}
        tags: dict[str, dict[str, None]] = {}
        for film in self._read_films_with_genres():
            titles[film.id] = film.title or ""
            tags[film.id] = {tag.name: None for tag in film.tags or ()}
        if "tags" in self.files:
            for columns in self.reader.read_columns(self.files["tags"], _USER_TAGS, ignore=["user", "time"]):
                for film_id, name in zip(columns["item"], columns["tag"], strict=True):
                    tags.setdefault(film_id, {}).update({name: None} if name else {})
        return [Item(film_id, titles.get(film_id, ""), tags=list(map(ItemTag, tags[film_id]))) for film_id in tags]

    def read_rating_columns(self, scale: RatingScale) -> Iterator[Columns]:
        header = list(FEEDBACK.movielens_header) if "genres" in self.files else []
        return read_feedback_columns(self.reader, self.files["ratings"], scale, FeedbackKind.RATING, header=header)

    def _read_films_with_genres(self) -> Iterator[Item]:
        if "genres" not in self.files:
            return read_items(self.reader, self.files["movies"])
        genres = [line.partition("|")[0] for line in self.files["genres"].read_text("latin-1").split()]
        schema = FileSchema(_100K_COLUMNS | dict.fromkeys(genres, ColumnSpec(parse_boolean)), required=("item",))

        def build_film(row: Row) -> Item:
            tags = [ItemTag(genre) for genre in genres if row.get(genre) and genre != "unknown"]
            return Item(row["item"], title=row.get("title", ""), tags=tags)

        return self.reader.read_records(self.files["movies"], schema, build_film, header=list(schema.columns))


@contextmanager
def open_release(reader: Reader, path: Path) -> Iterator[Release]:
    """Open the release in the directory or zip `path`, or in one of its immediate subdirectories."""
    if path.is_dir():
        yield Release(reader, _find_files(path, path.name))
        return
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError):
        raise InvalidInputError(f"{path.name} is neither a directory nor a readable zip") from None
    with archive:
        yield Release(reader, _find_files(zipfile.Path(archive), path.name))


def read_movielens(path: Path, scale: RatingScale) -> tuple[list[Item], list[Feedback]]:
    """Return the films and the ratings of the release at `path`."""
    with open_release(Reader(), path) as release:
        ratings = list(build_feedback(release.read_rating_columns(scale), FeedbackKind.RATING))
        return release.read_films(), ratings


def _find_files(root: Source, release_name: str) -> dict[str, Source]:
    for directory in [root, *sorted((child for child in root.iterdir() if child.is_dir()), key=str)]:
        files: dict[str, Source] = {}
        children: list[Source] = list(directory.iterdir())
        for file in sorted(children, key=str):
            name = file.name.lower()
            if name in _FILE_ROLES or name.split(".")[1:2] in (["csv"], ["dat"]):
                files.setdefault(_FILE_ROLES.get(name, name.partition(".")[0]), file)
        if {"movies", "ratings"} <= files.keys():
            return files
    raise InvalidInputError(f"{release_name} is not a MovieLens release: it needs movies and ratings, as .csv or .dat")
