"""The words that explain a predicted tag, in the page's own spelling."""

import numpy as np
from scipy import sparse

from lineartag.tagging.text.languages import load_stop_words, normalize_word
from lineartag.tagging.text.phrases import Mentions
from lineartag.tagging.text.tokens import TokenBatch, concatenate_ranges
from lineartag.tagging.types import IntArray

MAX_WORDS = 5
MIN_RELATIVE_CONTRIBUTION = 0.15  # A word that adds less than this fraction of the top word's contribution is omitted.


def extract_evidence(
    batch: TokenBatch,
    columns: IntArray,
    vectors: sparse.csr_array,
    weights: sparse.csr_array,
    mentions: Mentions,
    pages: IntArray,
    tags: IntArray,
) -> list[list[str]]:
    """For each pair of `pages` and `tags`, return the tag's phrase if it occurs, and then the top contributing words.

    A stop word is returned only as the first word.

    Args:
        columns: The column in `vectors` of each of `batch.terms`.
        vectors: [pages × terms]
        weights: [terms × tags]
    """
    evidence: list[list[str]] = [[] for _ in pages]
    pair_keys = pages * weights.shape[1] + tags
    mention_keys = mentions.pages * weights.shape[1] + mentions.tags
    _, mentioned_pairs, indices = np.intersect1d(pair_keys, mention_keys, assume_unique=True, return_indices=True)
    first, last = (tokens[indices] for tokens in (mentions.first_tokens, mentions.last_tokens))
    for pair, phrase in zip(mentioned_pairs.tolist(), batch.extract_spans(first, last), strict=True):
        evidence[pair].append(phrase)

    pairs, terms = _find_top_terms(vectors, weights, pages, tags)
    width = np.int64(vectors.shape[1] + 1)
    token_columns = columns[batch.term_ids]
    lengths = last - first + 1
    phrase_keys = np.repeat(mentioned_pairs, lengths) * width + token_columns[concatenate_ranges(first, lengths)]
    pairs, terms = np.array([pairs, terms])[:, ~np.isin(pairs * width + terms, phrase_keys)]
    tokens = np.flatnonzero(np.isin(token_columns, terms, kind="table"))
    keys, first_occurrences = np.unique(batch.field_ids[tokens] // 2 * width + token_columns[tokens], return_index=True)
    tokens = tokens[first_occurrences[np.searchsorted(keys, pages[pairs] * width + terms)]]
    for pair, word in zip(pairs.tolist(), batch.extract_spans(tokens, tokens), strict=True):
        if not (evidence[pair] and any(normalize_word(word) in load_stop_words(code) for code in ("en", "ru"))):
            evidence[pair].append(word)
    return [words[:MAX_WORDS] for words in evidence]


def _find_top_terms(
    vectors: sparse.csr_array, weights: sparse.csr_array, pages: IntArray, tags: IntArray
) -> tuple[IntArray, IntArray]:
    """Return pair indices and terms, sorted by pair and then by descending contribution."""
    entries = vectors[pages].tocoo()
    if not entries.nnz:
        return entries.row, entries.col
    contributions = entries.data * weights[entries.col, tags[entries.row]]
    positive = np.flatnonzero(contributions > 0)
    order = positive[np.lexsort((-contributions[positive], entries.row[positive]))]
    pairs, terms, contributions = (array[order] for array in (entries.row, entries.col, contributions))
    top = np.searchsorted(pairs, pairs)
    ranks = np.arange(len(pairs)) - top
    is_kept = (ranks < MAX_WORDS) & (contributions >= MIN_RELATIVE_CONTRIBUTION * contributions[top])
    return pairs[is_kept], terms[is_kept]
