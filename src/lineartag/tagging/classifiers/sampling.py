"""Sampling the training pages, and splitting them into folds."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lineartag.tagging.types import Document, IntArray, LabelMatrix, Labels

MAX_LABELLED_PAGES = 20_000
MAX_UNLABELLED_PAGES = 12_000
MAX_UNLABELLED_CHARACTERS = 8_000_000
MAX_COUNTED_CHARACTERS = 20_000  # Of one page, so that a few books do not fill the sample.
RESERVED_PAGES_PER_TAG = 5
FOLD_COUNT = 5
MIN_HELD_OUT_POSITIVES = 1_000  # Only two parameters are fitted to them, so further folds would only cost time.
BAG_COUNT = 3


class Fold(NamedTuple):
    """The pages of one fit of all classifiers, as indices into the sample, whose labelled pages come first."""

    training_pages: IntArray
    held_out_pages: IntArray
    weight: float  # In the mean that gives the final weights.


def sample_pages(documents: Sequence[Document], labels: Sequence[Labels]) -> list[int]:
    """Return the indices of the training pages: labelled and then unlabelled, each in a fixed shuffled order."""
    order = np.random.default_rng(0).permutation(len(labels)).tolist()
    labelled = [page for page in order if labels[page].is_labelled]
    unlabelled = [page for page in order if not labels[page].is_labelled][:MAX_UNLABELLED_PAGES]
    if len(labelled) > MAX_LABELLED_PAGES:
        kept = set(_sort_rare_tags_first(labelled, labels)[:MAX_LABELLED_PAGES])
        labelled = [page for page in labelled if page in kept]
    character_counts = np.cumsum([min(len(documents[page].text), MAX_COUNTED_CHARACTERS) for page in unlabelled])
    return labelled + unlabelled[: np.searchsorted(character_counts, MAX_UNLABELLED_CHARACTERS, "right")]


def _sort_rare_tags_first(pages: list[int], labels: Sequence[Labels]) -> list[int]:
    """Move each tag's first pages to the front, so that sampling drops no rare tag and no page with only negatives."""
    tag_counts: Counter[int] = Counter()
    ranks = {}
    for page in pages:
        ranks[page] = min(RESERVED_PAGES_PER_TAG, min((tag_counts[tag] for tag in labels[page].positives), default=0))
        tag_counts.update(labels[page].positives)
    return sorted(pages, key=ranks.__getitem__)


def build_validation_folds(labels: LabelMatrix, page_count: int) -> list[Fold]:
    """Return as many folds as hold out MIN_HELD_OUT_POSITIVES, and then one of all pages for the final weights.

    Args:
        labels: The labels of the labelled pages, which are the first of `page_count`.
    """
    pages = np.arange(page_count)
    folds = []
    positive_count = 0
    for fold in range(min(FOLD_COUNT, len(labels))):
        held_out = pages[fold : len(labels) : FOLD_COUNT]
        folds.append(Fold(np.delete(pages, held_out), held_out, weight=0))
        positive_count += int(np.count_nonzero(labels[held_out] > 0))
        if positive_count >= MIN_HELD_OUT_POSITIVES:
            break
    return [*folds, Fold(pages, pages[:0], weight=1)]


def build_bagging_folds(labels: LabelMatrix, page_count: int) -> list[Fold]:
    """Return equally weighted folds. Each labelled page is held out of one, and each unlabelled page is in one."""
    pages = np.arange(page_count)
    is_labelled = pages < len(labels)
    masks = (pages % BAG_COUNT == bag for bag in range(BAG_COUNT))
    return [Fold(pages[is_labelled != mask], pages[is_labelled & mask], 1 / BAG_COUNT) for mask in masks]
