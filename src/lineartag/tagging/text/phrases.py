"""Matching tags' phrases in pages."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lineartag.tagging.text.spelling import generate_variants, split_phrase
from lineartag.tagging.text.tokens import TokenBatch, concatenate_ranges, create_id_map
from lineartag.tagging.types import BoolArray, IntArray

# A long text mentions many things incidentally, so the threshold rises by one mention for each hundred words.
WORDS_PER_MENTION = 100
MAX_MENTION_THRESHOLD = 10


class Mentions(NamedTuple):
    """One element for each (page, tag) pair whose phrase occurs in the page, sorted by page and tag."""

    pages: IntArray
    tags: IntArray
    title_counts: IntArray
    text_counts: IntArray
    verbatim_counts: IntArray  # Mentions in the title or the text that are not inflected.
    first_tokens: IntArray  # The token range of the earliest mention, inclusive.
    last_tokens: IntArray
    is_accepted: BoolArray  # The phrase is in the title, or its count in the text reaches the threshold.


class _Trie:
    """Finds many sequences of strings at once, with one vectorised pass for each word of the longest sequence."""

    def __init__(self, sequences: Iterable[tuple[Sequence[str], int]], tag_count: int) -> None:
        self._symbols = create_id_map()
        edges: dict[tuple[int, int], int] = {}
        terminals = set()
        for sequence, tag in sequences:
            node = 0
            for word in sequence:
                node = edges.setdefault((node, self._symbols[word]), len(edges) + 1)
            terminals.add((node, tag))
        keys = np.array([node * len(self._symbols) + symbol for node, symbol in edges], np.int64)
        self._edge_targets = np.argsort(keys) + 1
        self._edge_keys = np.append(np.sort(keys), np.iinfo(np.int64).max)
        nodes, tags = np.array(sorted(terminals), np.int64).reshape(-1, 2).T
        self._tags = sparse.csr_array((np.ones(len(nodes)), (nodes, tags)), shape=(len(edges) + 1, tag_count))

    def find_matches(self, batch: TokenBatch, strings: list[str], ids: IntArray, mask: BoolArray | bool) -> IntArray:
        """Return [3 × matches]: the tag, the first token and the last token of each match.

        Args:
            ids: Each token's index into `strings`.
            mask: The tokens at which a match may start.
        """
        string_symbols = np.array([self._symbols.get(string, -1) for string in strings], np.int64)
        first = last = np.flatnonzero((string_symbols >= 0)[ids] & mask)
        nodes = np.zeros_like(first)
        matches = [np.empty((3, 0), np.int64)]
        while len(first):
            symbols = string_symbols[ids[last]]
            keys = nodes * len(self._symbols) + symbols
            edges = np.searchsorted(self._edge_keys, keys)
            has_edge = (self._edge_keys[edges] == keys) & (symbols >= 0)
            first, last, edges = (array[has_edge] for array in (first, last, edges))
            nodes = self._edge_targets[edges]
            starts = self._tags.indptr[nodes]
            counts = self._tags.indptr[nodes + 1] - starts
            tags = self._tags.indices[concatenate_ranges(starts, counts)]
            matches.append(np.stack([tags, *np.repeat([first, last], counts, 1)]))
            last = last + 1 + batch.is_compound[np.minimum(last + 1, len(ids) - 1)]
            is_in_field = last < batch.field_starts[batch.field_ids[first] + 1]
            first, last, nodes = (array[is_in_field] for array in (first, last, nodes))
        return np.hstack(matches)


class PhraseMatcher:
    """Matches a phrase whose words are adjacent and in order, in any inflection, written together or apart."""

    def __init__(self, phrases: Sequence[Sequence[str]]) -> None:
        """`phrases` has each tag's name and then its synonyms."""
        self.phrases = [list(names) for names in phrases]
        self.tag_count = len(phrases)
        self._names = [(name, tag) for tag, names in enumerate(phrases) for name in names]
        # An empty sequence ends at the root, which no match reaches.
        self._verbatim_trie = _Trie(((split_phrase(name), tag) for name, tag in self._names), self.tag_count)
        self._tries: dict[str, _Trie] = {}

    def find_mentions(self, batch: TokenBatch) -> Mentions:
        matches = [
            self._get_trie(code).find_matches(batch, batch.terms, batch.term_ids, batch.build_language_mask(code))
            for code in np.unique(batch.languages).tolist()
        ]
        tags, first, last = np.hstack([np.empty((3, 0), np.int64), *matches])
        keys = self._encode_pairs(batch, tags, first)
        keys, first, last = np.array([keys, first, last])[:, np.lexsort((first, keys))]
        # Overlapping matches, such as "half-life" as two words and as a compound, are one mention.
        is_distinct = np.ones(len(keys), bool)
        is_distinct[1:] = (keys[1:] != keys[:-1]) | (first[1:] > last[:-1] + batch.is_compound[first[1:]])
        keys, first, last = (array[is_distinct] for array in (keys, first, last))
        pairs, starts, pair_indices, counts = np.unique_all(keys)
        text_counts = np.bincount(pair_indices[batch.field_ids[first] % 2 == 1], minlength=len(pairs))

        verbatim_matches = self._verbatim_trie.find_matches(batch, batch.forms, batch.form_ids, mask=True)
        verbatim_keys = np.sort(self._encode_pairs(batch, *verbatim_matches[:2]))
        verbatim_counts = np.searchsorted(verbatim_keys, pairs, "right") - np.searchsorted(verbatim_keys, pairs)
        pages, tags = np.divmod(pairs, self.tag_count)
        thresholds = np.minimum(1 + batch.text_lengths[pages] // WORDS_PER_MENTION, MAX_MENTION_THRESHOLD)
        title_counts = counts - text_counts
        is_accepted = (title_counts > 0) | (text_counts >= thresholds)
        return Mentions(
            pages, tags, title_counts, text_counts, verbatim_counts, first[starts], last[starts], is_accepted
        )

    def _encode_pairs(self, batch: TokenBatch, tags: IntArray, tokens: IntArray) -> IntArray:
        return (batch.field_ids[tokens] // 2).astype(np.int64) * self.tag_count + tags

    def _get_trie(self, language: str) -> _Trie:
        """Tag names have no language, so they are stemmed in the page's language."""
        if language not in self._tries:
            sequences = ((terms, tag) for name, tag in self._names for terms in generate_variants(name, language))
            self._tries[language] = _Trie(sequences, self.tag_count)
        return self._tries[language]
