"""The tags in memory: their names, their synonyms, and redirects for those that were merged or deleted."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from lineartag.errors import NotFoundError
from lineartag.ranking.catalogue.text_search import SearchTexts, build_search_texts, match_word_prefix
from lineartag.records import normalize_tag


class TagEntry(msgspec.Struct, frozen=True, gc=False):
    key: int
    name: str
    canonical_key: int | None  # `key` itself, the key of the tag that it was merged into, or None if it was deleted.
    synonyms: list[str] = []


class TagIndex:
    """Look-ups over `entries`, in which each tag's position is its key."""

    def __init__(self, entries: Sequence[TagEntry] = ()) -> None:
        self.entries = entries
        self.names = [entry.name for entry in entries]
        self.redirects = {entry.key: entry.canonical_key for entry in entries if entry.canonical_key != entry.key}
        self._redirected_keys = np.array(list(self.redirects), np.intp)

    def merge_weights(self, weights: NDArray[np.float64]) -> None:
        """Zero the `weights` of redirected tags in place. A merge's target keeps the weight of larger magnitude.

        This is needed until the next refit, since the model still learns a merged tag under its old key.
        """
        if not self.redirects:
            return
        for source in self._redirected_keys[weights[self._redirected_keys] != 0].tolist():
            target = self.redirects[source]
            if target is not None and abs(weights[source]) > abs(weights[target]):
                weights[target] = weights[source]
            weights[source] = 0

    @cached_property
    def keys_by_name(self) -> dict[str, int]:
        """The key for each normalised name and synonym of a canonical tag."""
        canonical = (entry for entry in self.entries if entry.key not in self.redirects)
        return {normalize_tag(name): entry.key for entry in canonical for name in (entry.name, *entry.synonyms)}

    @cached_property
    def sorted_names(self) -> list[tuple[str, int]]:
        """The normalised name and the key of each canonical tag."""
        return sorted((normalize_tag(name), key) for key, name in enumerate(self.names) if key not in self.redirects)

    @cached_property
    def search_texts(self) -> tuple[SearchTexts, NDArray[np.intp]]:
        """Every name and synonym as a search text, and the tag key of each."""
        return build_search_texts(self.keys_by_name), np.array(list(self.keys_by_name.values()), np.intp)

    def get_keys(self, names: Sequence[str]) -> list[int]:
        """Return the key for each name or synonym, or raise NotFoundError with all unknown `names`."""
        unknown = [name for name in names if normalize_tag(name) not in self.keys_by_name]
        if unknown:
            raise NotFoundError.for_ids("tag", unknown)
        return [self.keys_by_name[normalize_tag(name)] for name in names]

    def complete_query(self, words: Sequence[str], item_counts: NDArray[Any], count: int) -> list[int]:
        """Return up to `count` keys of tags that match every one of `words` as a word prefix.

        An exact match is first, then names that start with the query, then the rest, each by descending `item_counts`.
        """
        texts, keys = self.search_texts
        matches = np.flatnonzero(np.all([match_word_prefix(texts, word) for word in words or [""]], axis=0))
        texts = texts[matches]
        keys = keys[matches]
        query = " " + " ".join(words)
        order = np.lexsort((-item_counts[keys], ~np.strings.startswith(texts, query), texts != query + " "))
        return list(dict.fromkeys(keys[order].tolist()))[:count]
