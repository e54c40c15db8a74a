"""The catalogue in memory. An item's key is its row in the relevance matrix, and a tag's key is its column."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from lineartag.errors import NotFoundError
from lineartag.numerics.arrays import build_mask, replace_values
from lineartag.numerics.sparse_tables import RelevanceIndex, replace_rows, replace_sparse_rows, unpack_matrix
from lineartag.numerics.types import IndexArray
from lineartag.ranking.catalogue.facets import FacetIndex
from lineartag.ranking.catalogue.tag_index import TagEntry, TagIndex
from lineartag.ranking.catalogue.text_search import SearchTexts, build_search_texts
from lineartag.records import Attribute, TagSource

ItemKeys = NDArray[np.integer[Any]]


class CatalogueTag(msgspec.Struct, frozen=True, array_like=True, gc=False):
    key: int
    relevance: float
    source: TagSource


class CatalogueItem(msgspec.Struct, frozen=True, gc=False):
    key: int
    id: str  # Empty for a deleted item, which is also hidden.
    create_time: datetime
    title: str = ""
    summary: str = ""
    image_url: str = ""
    language: str = ""
    publish_time: datetime | None = None
    expire_time: datetime | None = None
    attributes: dict[str, Attribute] = {}
    hidden: bool = False
    urls: tuple[str, ...] = ()
    tags: tuple[CatalogueTag, ...] = ()

    @property
    def name(self) -> str:
        return self.title or self.id


class CatalogueChanges(NamedTuple):
    """The items and tags that were added or changed up to `revision`."""

    revision: int
    items: Sequence[CatalogueItem]
    tags: Sequence[TagEntry]

    @property
    def item_keys(self) -> IndexArray:
        """The keys of `items`, sorted."""
        return np.sort(np.array([item.key for item in self.items], np.int32))


class ItemColumns(NamedTuple):
    """The fields that filters and searches scan, each [items]. Times are Unix seconds."""

    deleted: NDArray[np.bool_]
    hidden: NDArray[np.bool_]
    publish_times: NDArray[np.float64]
    expire_times: NDArray[np.float64]
    titles: SearchTexts

    @classmethod
    def from_items(cls, items: Sequence[CatalogueItem]) -> "ItemColumns":
        return cls(
            deleted=np.array([not item.id for item in items], bool),
            hidden=np.array([item.hidden for item in items], bool),
            publish_times=np.array([(item.publish_time or item.create_time).timestamp() for item in items]),
            expire_times=np.array([item.expire_time.timestamp() if item.expire_time else np.inf for item in items]),
            titles=build_search_texts(item.name for item in items),
        )


@dataclass(frozen=True)
class Catalogue:
    """One revision of the catalogue. It is immutable, so that a request sees the same revision throughout.

    Revisions share their inverted indexes. The items that changed since those were built are stale, and are looked up
    in small indexes of their own.
    """

    revision: int = -1
    items: Sequence[CatalogueItem] = ()
    tags: TagIndex = field(default_factory=TagIndex)
    relevance: csr_array = field(default_factory=lambda: csr_array((0, 0), dtype=np.float32))
    columns: ItemColumns = field(default_factory=lambda: ItemColumns.from_items([]))
    relevance_index: RelevanceIndex = field(default_factory=RelevanceIndex)
    _facets: FacetIndex = field(default_factory=FacetIndex)
    _tag_counts: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))  # Including hidden items.
    # Shared by all revisions, which is safe because a key is never reassigned to another id.
    _keys_by_id: dict[str, int] = field(default_factory=dict)

    def find_key(self, item_id: str) -> int | None:
        """Return the key of `item_id`, or None if it is unknown or deleted in this revision."""
        key = self._keys_by_id.get(item_id, len(self.items))
        return key if key < len(self.items) and self.items[key].id else None

    def get_keys(self, item_ids: Sequence[str]) -> IndexArray:
        """Return the keys of `item_ids`, or raise NotFoundError with all unknown ids."""
        keys = [self.find_key(item_id) for item_id in item_ids]
        if None in keys:
            raise NotFoundError.for_ids("item", [item_id for item_id in item_ids if self.find_key(item_id) is None])
        return np.array(keys, np.int32)

    def get_display_name(self, key: int) -> str:
        """Return the item's name for a history reason, or a placeholder, since no response may reveal a hidden item."""
        return "an item that is no longer shown" if self.items[key].hidden else self.items[key].name

    def find_by_tag(self, tag: int) -> ItemKeys:
        """Return the keys of the items that have `tag`, in no particular order."""
        _, (indptr, items, _), stale_items = self.relevance_index
        indexed = items[indptr[tag] : indptr[tag + 1]] if tag + 1 < len(indptr) else items[:0]
        if not len(stale_items):
            return indexed
        stale = self._stale_by_tag
        return self._merge_matches(indexed, stale_items[stale.indices[stale.indptr[tag] : stale.indptr[tag + 1]]])

    def find_by_facet(self, find: Callable[[FacetIndex], IndexArray]) -> ItemKeys:
        """Return the keys that `find` selects, over both the indexed and the stale items."""
        return self._merge_matches(find(self._facets), find(self._stale_facets))

    @cached_property
    def item_counts(self) -> NDArray[np.intp]:
        """The number of items with each tag, excluding hidden items."""
        return self._tag_counts - _count_tags(self.relevance[np.flatnonzero(self.columns.hidden)])

    def compute_tfidf(self, rows: csr_array) -> csr_array:
        """Return relevance `rows` weighted by idf and L2-normalised, so that the dot product of two is a cosine."""
        idf = np.log1p(len(self.items) / np.maximum(self._tag_counts, 1), dtype=np.float32)
        values = rows.data * idf[rows.indices]
        norms = np.sqrt(replace_values(rows, values**2).sum(axis=1))
        return replace_values(rows, values / np.repeat(norms, np.diff(rows.indptr)))

    @cached_property
    def tfidf_index(self) -> RelevanceIndex:
        """The TF-IDF vectors. All items are marked stale, which saves building an inverted index for each revision."""
        by_item = unpack_matrix(self.compute_tfidf(self.relevance))
        return RelevanceIndex(by_item, stale_items=np.arange(len(self.items), dtype=np.int32))

    @cached_property
    def earliest_expire_time(self) -> float:
        return float(self.columns.expire_times.min(initial=np.inf))

    def apply_changes(self, changes: CatalogueChanges) -> "Catalogue":
        """Return the next revision. Only the changed items are processed, unless the indexes are due for a rebuild."""
        tags = TagIndex(_replace_by_key(self.tags.entries, changes.tags)) if changes.tags else self.tags
        changed = sorted(changes.items, key=lambda item: item.key)
        keys = changes.item_keys
        items = _replace_by_key(self.items, changed)
        rows = _build_relevance(changed, len(tags.entries))
        relevance = replace_sparse_rows(self.relevance, keys, rows)
        counts = _count_tags(rows)
        counts[: len(self._tag_counts)] += self._tag_counts - _count_tags(self.relevance[keys[keys < len(self.items)]])
        index = self.relevance_index.apply_changes(relevance, keys)
        facets = self._facets if index.by_tag is self.relevance_index.by_tag else FacetIndex(items)
        column_pairs = zip(self.columns, ItemColumns.from_items(changed), strict=True)
        columns = ItemColumns(*(replace_rows(old, keys, new) for old, new in column_pairs))
        self._keys_by_id.update((item.id, item.key) for item in changed)
        return Catalogue(changes.revision, items, tags, relevance, columns, index, facets, counts, self._keys_by_id)

    def _merge_matches(self, indexed: IndexArray, stale: IndexArray) -> ItemKeys:
        return np.concatenate([indexed[self._is_indexed.take(indexed)], stale])

    @cached_property
    def _is_indexed(self) -> NDArray[np.bool_]:
        return ~build_mask(len(self.items), self.relevance_index.stale_items)

    @cached_property
    def _stale_by_tag(self) -> csc_array:
        return self.relevance[self.relevance_index.stale_items].tocsc()

    @cached_property
    def _stale_facets(self) -> FacetIndex:
        return FacetIndex([self.items[key] for key in self.relevance_index.stale_items.tolist()])


def _replace_by_key(entries: Sequence[Any], changed: Iterable[Any]) -> list[Any]:
    result = list(entries)
    for entry in sorted(changed, key=lambda entry: entry.key):
        result[entry.key : entry.key + 1] = [entry]  # Keys have no gaps, so this appends a new entry.
    return result


def _build_relevance(items: Sequence[CatalogueItem], tag_count: int) -> csr_array:
    tags = [tag for item in items for tag in item.tags]
    data = np.array([tag.relevance for tag in tags], np.float32)
    indices = np.array([tag.key for tag in tags], np.int32)
    indptr = np.cumsum([0, *(len(item.tags) for item in items)], dtype=np.int32)
    return csr_array((data, indices, indptr), shape=(len(items), tag_count)).sorted_indices()


def _count_tags(rows: csr_array) -> NDArray[np.intp]:
    return np.bincount(rows.indices, minlength=rows.shape[1])
