"""Reading each type of file into validated batches."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from lineartag.application.imports.batch import Batch, split_by_cost
from lineartag.application.imports.catalogue_batches import (
    DictionaryBatch,
    ItemBatch,
    ItemIdBatch,
    PageBatch,
    TagNameBatch,
)
from lineartag.application.imports.event_sources import EventSourceMatcher
from lineartag.application.imports.spool import open_spool
from lineartag.application.imports.user_batches import FeedbackBatch, InterestBatch
from lineartag.application.imports.validation import UrlValidator, check_synonyms
from lineartag.errors import InvalidInputError, quote
from lineartag.files.file_types.feedback import read_feedback_columns
from lineartag.files.file_types.interests import read_interest_columns
from lineartag.files.file_types.items import ReviewedPage, read_items, read_pages
from lineartag.files.file_types.tags import build_tagged_items, read_dictionary_rows, read_tag_columns
from lineartag.files.formats.table import Columns
from lineartag.files.movielens import open_release
from lineartag.files.options import ReadOptions
from lineartag.files.reading.reader import Reader
from lineartag.records import FeedbackKind, Item
from lineartag.storage.store import Store
from lineartag.storage.users.bulk_feedback import FEEDBACK_SCHEMA
from lineartag.storage.users.interests import check_interests

FEEDBACK_ROWS_IN_MEMORY = 1_100_000
# Tags and interests pass through Python objects, which take more memory than columns do.
RECORDS_IN_MEMORY = 200_000
# Costs, relative to one row of feedback.
NAME_COST = 3  # An item's id, URL or tag, or a user's interest.
ITEM_COST = 15
USER_COST = 5
SYNONYM_COST = 100
CHARACTERS_PER_COST = 100
_TAG_SCHEMA = pl.Schema({"item": pl.String, "tag": pl.String, "relevance": pl.Float64})
_INTEREST_SCHEMA = pl.Schema({"user": pl.String(), "interests": pl.List(pl.String)})

AnyBatch = ItemIdBatch | TagNameBatch | ItemBatch | PageBatch | DictionaryBatch | InterestBatch | FeedbackBatch


class ImportRequest(msgspec.Struct, frozen=True):
    path: Path
    progress: Callable[[int, int], None] = lambda done, total: None  # Called with the stored and the total row count.
    kind: FeedbackKind = FeedbackKind.RATING  # For rows of feedback that have none.
    add: bool = False  # Keep the items' other tags.
    min_relevance: float = 0
    genome: bool = False  # Also import the Tag Genome of a MovieLens release.
    overwrite: bool = False  # See `ImportPolicy` for this field and the next.
    include_erased: bool = False
    options: ReadOptions = ReadOptions()


@dataclass
class Planner:
    """Each `plan_*` method yields the batches of one type of file, and fills in `counts`."""

    store: Store
    reader: Reader
    request: ImportRequest
    counts: dict[str, Any] = field(default_factory=dict)
    kind_counts: Counter[str] = field(default_factory=Counter)  # The rows of feedback, by kind.
    event_sources: EventSourceMatcher = field(default_factory=EventSourceMatcher)

    def plan_ratings(self) -> Iterator[Batch]:
        parts = read_feedback_columns(self.reader, self.request.path, self.store.settings.scale, self.request.kind)
        yield from self._plan_feedback(parts)
        self.counts["feedback"] = dict(self.kind_counts)

    def plan_items(self) -> Iterator[Batch]:
        return self._plan_items(read_items(self.reader, self.request.path), add_tags=False)

    def plan_tags(self) -> Iterator[Batch]:
        item_ids: dict[str, None] = {}
        parts = read_tag_columns(self.reader, self.request.path, self.request.min_relevance)
        yield from self._plan_tags(parts, item_ids, add_tags=self.request.add)
        self.counts["items"] = len(item_ids)

    def plan_pages(self) -> Iterator[Batch]:
        self.counts.update(pages=0, for_tagger=0)
        validator = UrlValidator(self.store.database)
        for rows in split_by_cost(read_pages(self.reader, self.request.path), _estimate_page_cost):
            validator.check_pages([row.page for row in rows])
            self.counts["pages"] += len(rows)
            self.counts["for_tagger"] += sum(bool(row.page.publisher or not row.page.item.tags) for row in rows)
            yield PageBatch(rows)

    def plan_dictionary(self) -> Iterator[Batch]:
        rows = read_dictionary_rows(self.reader, self.request.path)
        check_synonyms(self.store.database, rows)
        self.counts["tags"] = len(rows)
        return map(DictionaryBatch, split_by_cost(rows, lambda row: ITEM_COST + SYNONYM_COST * len(row.synonyms)))

    def plan_interests(self) -> Iterator[Batch]:
        self.counts.update(interests=0, users=0)
        with open_spool("user", RECORDS_IN_MEMORY) as spool:
            for columns in read_interest_columns(self.reader, self.request.path):
                spool.add_rows(pl.DataFrame(columns, _INTEREST_SCHEMA))
            for group in spool.iter_groups():
                names = pl.col("interests").explode().drop_nulls().unique(maintain_order=True)
                rows = group.group_by("user", maintain_order=True).agg(names).iter_rows()
                for part in split_by_cost(rows, lambda row: USER_COST + NAME_COST * len(row[1])):
                    interests: dict[str, list[str]] = dict(part)
                    check_interests(interests)
                    self.counts["users"] += len(interests)
                    self.counts["interests"] += sum(map(len, interests.values()))
                    yield InterestBatch(interests)

    def plan_movielens(self) -> Iterator[Batch]:
        with open_release(self.reader, self.request.path) as release:
            if self.request.genome and "genome-scores" not in release.files:
                raise InvalidInputError(f"{quote(self.request.path.name)} has no genome-scores.csv")
            yield from self._plan_items(release.read_films(), add_tags=True)
            if self.request.genome:
                parts = read_tag_columns(self.reader, release.files["genome-scores"], self.request.min_relevance)
                yield from self._plan_tags(parts, {}, add_tags=True)
            yield from self._plan_feedback(release.read_rating_columns(self.store.settings.scale))
            self.counts["ratings"] = self.kind_counts.total()

    def _plan_items(self, items: Iterable[Item], *, add_tags: bool) -> Iterator[Batch]:
        self.counts["items"] = 0
        validator = UrlValidator(self.store.database)
        for rows in split_by_cost(items, _estimate_item_cost):
            validator.check_items(rows)
            self.counts["items"] += len(rows)
            yield ItemBatch(rows, add_tags)

    def _plan_tags(self, parts: Iterable[Columns], item_ids: dict[str, None], *, add_tags: bool) -> Iterator[Batch]:
        names: dict[str, None] = {}
        with open_spool("item", RECORDS_IN_MEMORY) as spool:
            for columns in parts:
                spool.add_rows(pl.DataFrame(columns, _TAG_SCHEMA))
                item_ids.update(dict.fromkeys(columns["item"]))
                names.update(dict.fromkeys(columns["tag"]))
            yield from map(ItemIdBatch, split_by_cost(item_ids, lambda _: NAME_COST))
            yield from map(TagNameBatch, split_by_cost(names, lambda _: NAME_COST))
            for group in spool.iter_groups():
                for items in split_by_cost(build_tagged_items(group.iter_rows()), _estimate_item_cost):
                    yield ItemBatch(items, add_tags)

    def _plan_feedback(self, parts: Iterable[Columns]) -> Iterator[Batch]:
        item_ids: dict[str, None] = {}
        with open_spool("user", FEEDBACK_ROWS_IN_MEMORY) as spool:
            for columns in parts:
                rows = self._build_feedback_frame(columns, first_position=spool.row_count)
                spool.add_rows(rows)
                self.event_sources.add_rows(rows)
                item_ids.update(dict.fromkeys(columns["item"]))
                self.kind_counts.update(dict(rows["kind"].value_counts().sort("kind").rows()))
            yield from map(ItemIdBatch, split_by_cost(item_ids, lambda _: NAME_COST))
            for group in spool.iter_groups():
                rows = self.event_sources.number_events(group.sort("user", maintain_order=True))
                start = 0
                for row_counts in split_by_cost(rows["user"].rle().struct["len"], lambda count: USER_COST + count):
                    yield FeedbackBatch.from_frame(rows.slice(start, sum(row_counts)))
                    start += sum(row_counts)

    def _build_feedback_frame(self, columns: Columns, first_position: int) -> pl.DataFrame:
        rows = pl.DataFrame(columns, {name: FEEDBACK_SCHEMA[name] for name in columns})
        return pl.concat([pl.DataFrame(schema=FEEDBACK_SCHEMA), rows], how="diagonal").with_columns(
            pl.col("kind").fill_null(self.request.kind.value),
            pl.col("rating").fill_null(1.0),
            position=pl.int_range(first_position, first_position + len(rows)),
        )


IMPORT_PLANNERS: dict[str, Callable[[Planner], Iterator[Batch]]] = {
    "ratings": Planner.plan_ratings,
    "items": Planner.plan_items,
    "tags": Planner.plan_tags,
    "pages": Planner.plan_pages,
    "dictionary": Planner.plan_dictionary,
    "interests": Planner.plan_interests,
    "movielens": Planner.plan_movielens,
}


def _estimate_item_cost(item: Item) -> int:
    name_count = len(item.tags or ()) + len(item.urls or ())
    return ITEM_COST + NAME_COST * name_count + len(item.summary or "") // CHARACTERS_PER_COST


def _estimate_page_cost(row: ReviewedPage) -> int:
    return _estimate_item_cost(row.page.item) + ITEM_COST + len(row.page.text) // CHARACTERS_PER_COST
