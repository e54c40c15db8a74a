"""Reading a whole file into memory with the default options, as evaluation does. Imports read in batches instead."""

from pathlib import Path

from lineartag.files.cells.values import parse_text
from lineartag.files.file_types import feedback, items, tags
from lineartag.files.file_types.columns import ITEM_OR_ID
from lineartag.files.reading.reader import Reader
from lineartag.files.schema import ColumnSpec, FileSchema
from lineartag.records import ANY_SCALE, Feedback, FeedbackKind, Item, RatingScale
from lineartag.records.pages import Page

_TEXT = ColumnSpec(parse_text, "abstract summary description", allows_empty=True, is_text=True)
_TEXTS = FileSchema({"item": ITEM_OR_ID, "text": _TEXT}, required=("item", "text"))


def read_feedback(path: Path, scale: RatingScale, kind: FeedbackKind = FeedbackKind.RATING) -> list[Feedback]:
    """Return the feedback in `path`. Ratings must be on `scale`, and `kind` applies to the rows that have none."""
    return list(feedback.build_feedback(feedback.read_feedback_columns(Reader(), path, scale, kind), kind))


def read_events(path: Path, kind: FeedbackKind | None) -> list[Feedback]:
    """Return the feedback in `path`. Without `kind`, a row that names none is a view, unless it has a rating."""
    if kind:
        return read_feedback(path, ANY_SCALE, kind)
    batches = list(feedback.read_feedback_columns(Reader(), path, ANY_SCALE, FeedbackKind.VIEW))
    for columns in batches:
        empty = [None] * len(columns["user"])
        rows = zip(columns.get("kind", empty), columns.get("rating", empty), strict=True)
        columns["kind"] = [named or (None if rating is None else FeedbackKind.RATING) for named, rating in rows]
    return list(feedback.build_feedback(batches, FeedbackKind.VIEW))


def read_texts(path: Path) -> dict[str, str]:
    """Return the text of each item id."""
    return dict(Reader().read_records(path, _TEXTS, lambda row: (row["item"], row.get("text", ""))))


def read_items(path: Path) -> list[Item]:
    return list(items.read_items(Reader(), path))


def read_pages(path: Path) -> list[Page]:
    return [row.page for row in items.read_pages(Reader(), path)]


def read_tags(path: Path) -> list[Item]:
    """Return an item with only its tags set, for each item id in `path`."""
    rows = (row for columns in tags.read_tag_columns(Reader(), path) for row in zip(*columns.values(), strict=True))
    return list(tags.build_tagged_items(rows))


def read_dictionary(path: Path) -> list[str]:
    """Return the tags that a dictionary file adds."""
    return [row.tag for row in tags.read_dictionary_rows(Reader(), path) if row.action == "add"]
