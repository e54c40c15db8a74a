"""Files of items and of pages."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from lineartag.errors import InvalidInputError
from lineartag.files.cells import values
from lineartag.files.cells.times import parse_timestamp
from lineartag.files.cells.values import Column, parse_text
from lineartag.files.file_types.columns import ITEM_OR_ID, TAG_LIST
from lineartag.files.reading.reader import Reader, Row
from lineartag.files.schema import ATTRIBUTE_PREFIX, ColumnSpec, FileSchema
from lineartag.files.sources import Source
from lineartag.records import Item, ItemTag
from lineartag.records.pages import Page, ReviewDecision

_NO_GENRES = "(no genres listed)"  # MovieLens's placeholder.


class ReviewedPage(NamedTuple):
    page: Page
    decisions: dict[str, ReviewDecision]  # By tag name.


def _parse_item_tags(cell: Any, column: Column) -> list[ItemTag]:
    """Return the tags of a list of names, or of objects with a name and an optional relevance."""
    tags = []
    for element in values.split_list(cell, column):
        if isinstance(element, dict):
            if "name" not in element:
                raise InvalidInputError(f"an object among the {column.name} needs a name")
            relevance = 1.0
            if element.get("relevance") is not None:
                relevance = values.parse_relevance(element["relevance"], Column("relevance", column.dialect))
            tags.append(ItemTag(parse_text(element["name"], column), relevance))
        elif element is not None:
            name = parse_text(element, column).strip()
            if name and name != _NO_GENRES:
                tags.append(ItemTag(name))
    return tags


_create_prose_spec = partial(ColumnSpec, parse_text, allows_empty=True, is_text=True, keeps_whitespace=True)
# The columns that have the name of an `Item` field.
_FIELD_COLUMNS = {
    "tags": ColumnSpec(
        _parse_item_tags, "genres categories", "tag genre category keywords", is_text=True, is_list=True
    ),
    "title": _create_prose_spec("name", "booktitle movietitle productname headline"),
    "summary": _create_prose_spec("description", "overview abstract"),
    "image_url": ColumnSpec(parse_text, "image"),
    "language": ColumnSpec(parse_text, "lang"),
    "publish_time": ColumnSpec(parse_timestamp, "published publishedat"),
    "expire_time": ColumnSpec(parse_timestamp, "expires expiresat"),
    "hidden": ColumnSpec(values.parse_boolean),
    "attributes": ColumnSpec(values.parse_json_object),
}
ITEMS = FileSchema(
    {"item": ITEM_OR_ID, "url": ColumnSpec(values.parse_urls, "link", "urls"), **_FIELD_COLUMNS},
    required=("item",),
    movielens_header=("item", "title", "tags"),
    has_attributes=True,
    key_columns=("item",),
)
_PAGE_COLUMNS = {
    "text": _create_prose_spec("body content"),
    "publisher": ColumnSpec(parse_text, "site feed", is_text=True),
    "confirmed": TAG_LIST,
    "rejected": TAG_LIST,
}
PAGES = FileSchema({**ITEMS.columns, **_PAGE_COLUMNS}, ("text",), has_attributes=True, key_columns=("item", "url"))


def read_items(reader: Reader, source: Source) -> Iterator[Item]:
    return reader.read_records(source, ITEMS, lambda row: Item(row["item"], **_get_item_fields(row)))


def read_pages(reader: Reader, source: Source) -> Iterator[ReviewedPage]:
    return reader.read_records(source, PAGES, _build_page)


def _build_page(row: Row) -> ReviewedPage:
    first_url = next(iter(row.get("url", ())), "")
    fields = _get_item_fields(row) | {"id": row.get("item", ""), "publisher": row.get("publisher", "")}
    page = Page.from_fields(row.get("text", ""), url=first_url, **fields)
    return ReviewedPage(page, {name: decision for decision in ReviewDecision for name in row.get(decision, ())})


def _get_item_fields(row: Row) -> dict[str, Any]:
    fields = {name: row[name] for name in _FIELD_COLUMNS if name in row}
    if "url" in row:
        fields["urls"] = row["url"]
    attributes = fields.pop("attributes", {}) | {
        name.removeprefix(ATTRIBUTE_PREFIX): value for name, value in row.items() if name.startswith(ATTRIBUTE_PREFIX)
    }
    if attributes:
        fields["added_attributes"] = attributes
    return fields
