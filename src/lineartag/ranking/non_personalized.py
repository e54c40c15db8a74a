"""Scores for the lists that do not depend on a user: similar items and search."""

from collections.abc import Sequence

import numpy as np

from lineartag.ranking.catalogue.text_search import match_word_prefix
from lineartag.ranking.filters import Mask
from lineartag.ranking.retrieval.reasons import ReasonKind
from lineartag.ranking.retrieval.scores import ItemScores
from lineartag.ranking.snapshot import Snapshot

# A match of the whole title scores 1.5, so a title outranks a tag, and popularity only breaks near ties.
TAG_MATCH_SCORE = 0.6
PREFIX_MATCH_SCORE = 0.75
POPULARITY_WEIGHT = 0.3


def score_similar_items(snapshot: Snapshot, item: int) -> ItemScores:
    """Score by the mean of two cosines with `item`: of the TF-IDF tag vectors, and of the model's item vectors."""
    catalogue = snapshot.catalogue
    weights = catalogue.compute_tfidf(catalogue.relevance[[item]]).toarray()[0].astype(np.float64)
    parts = {ReasonKind.AUDIENCE: snapshot.ranker.compute_item_similarity(item) / 2}
    return ItemScores(parts, (catalogue.tfidf_index, weights / 2))


def score_search_query(snapshot: Snapshot, words: Sequence[str]) -> tuple[ItemScores, Mask]:
    """Score by how well titles and tag names match the query's `words`.

    Returns:
        The scores, and a mask of the items to exclude: those for which one of `words` is not a prefix of any word in
        the title or in a tag's name.
    """
    catalogue = snapshot.catalogue
    titles = catalogue.columns.titles
    names, name_tags = catalogue.tags.search_texts
    unmatched = np.zeros(len(titles), bool)
    word_scores = np.zeros(len(titles))
    title_characters = np.zeros(len(titles))  # The matched characters, with one space per word.
    name_characters = np.zeros(len(names))
    for word in words:
        in_title = match_word_prefix(titles, word)
        in_name = match_word_prefix(names, word)
        word_scores[in_title] += np.where(match_word_prefix(titles[in_title], word + " "), 1, PREFIX_MATCH_SCORE)
        title_characters[in_title] += len(word) + 1
        name_characters[in_name] += len(word) + 1
        matched_tags = np.zeros(len(catalogue.tags.names), np.float32)
        matched_tags[name_tags[in_name]] = 1
        unmatched |= ~in_title & (catalogue.relevance @ matched_tags == 0)
    name_coverage = name_characters / np.maximum(np.strings.str_len(names) - 1, name_characters)
    name_scores = TAG_MATCH_SCORE * name_coverage**2 * name_characters / sum(len(word) + 1 for word in words)
    tag_weights = np.zeros(len(catalogue.tags.names))
    np.maximum.at(tag_weights, name_tags, name_scores)
    popularity = np.log1p(snapshot.activity.like_counts)
    parts = {
        ReasonKind.TITLE: word_scores / len(words) + (title_characters / np.strings.str_len(titles)).clip(max=1) / 2,
        ReasonKind.STANDING: POPULARITY_WEIGHT * popularity / popularity.max(initial=1),
    }
    return ItemScores(parts, (catalogue.relevance_index, tag_weights)), unmatched
