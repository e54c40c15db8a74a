"""Evaluating a tagger on test pages that its training never sees."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from lineartag.records import normalize_tag
from lineartag.records.pages import Page
from lineartag.tagging import Document
from lineartag.tagging.corpus import Corpus
from lineartag.tagging.tagger import Tagger
from lineartag.tagging.text.phrases import PhraseMatcher
from lineartag.tagging.text.tokens import tokenize_in_batches

Pairs = set[tuple[int, int]]  # The index of a test page, and the index of a tag.


class MicroScores(NamedTuple):
    micro_f1: float
    precision: float
    recall: float


class TaggerMetrics(NamedTuple):
    all_tags: MicroScores
    absent_tags: MicroScores  # Of the true and predicted tags whose phrase does not occur in their page.


@dataclass(frozen=True)
class TaggerSplit:
    tags: list[str]  # In the dictionary's spelling.
    train: list[Document]
    labels: list[list[int]]
    test: list[Document]
    true_pairs: Pairs

    @classmethod
    def from_pages(cls, train: Sequence[Page], test: Sequence[Page], dictionary: Sequence[str]) -> Self:
        names = {normalize_tag(name): name for name in dictionary}
        indices = {normal_name: index for index, normal_name in enumerate(names)}
        labels = [sorted(indices[tag] for tag in _get_normal_tags(page) if tag in indices) for page in train]
        # A true tag outside the dictionary also gets an index, and counts as a false negative.
        true_tags = [[indices.setdefault(tag, len(indices)) for tag in _get_normal_tags(page)] for page in test]
        return cls(list(names.values()), _to_documents(train), labels, _to_documents(test), _to_pairs(true_tags))

    def build_corpus(self) -> Corpus:
        return Corpus.from_documents(self.train, self.labels, [[tag] for tag in self.tags])

    def predict_tags(self, tagger: Tagger) -> list[list[int]]:
        return [[prediction.tag for prediction in page] for page in tagger.predict_tags(self.test)]

    def score_predictions(self, predictions: Iterable[Iterable[int]]) -> TaggerMetrics:
        """`predictions` has the tag indices of each test page."""
        pairs = _to_pairs(predictions)
        absent_scores = _compute_scores(self.true_pairs - self._mentioned_pairs, pairs - self._mentioned_pairs)
        return TaggerMetrics(_compute_scores(self.true_pairs, pairs), absent_scores)

    @cached_property
    def _mentioned_pairs(self) -> Pairs:
        matcher = PhraseMatcher([[tag] for tag in self.tags])
        pairs: Pairs = set()
        first_page = 0
        for batch in tokenize_in_batches(self.test):
            mentions = matcher.find_mentions(batch)
            pairs.update(zip((first_page + mentions.pages).tolist(), mentions.tags.tolist(), strict=True))
            first_page += batch.page_count
        return pairs


def _compute_scores(true_pairs: Pairs, predicted_pairs: Pairs) -> MicroScores:
    hit_count = len(true_pairs & predicted_pairs)
    f1 = 2 * hit_count / max(len(true_pairs) + len(predicted_pairs), 1)
    return MicroScores(f1, hit_count / max(len(predicted_pairs), 1), hit_count / max(len(true_pairs), 1))


def _to_pairs(tags_by_page: Iterable[Iterable[int]]) -> Pairs:
    return {(page, tag) for page, tags in enumerate(tags_by_page) for tag in tags}


def _get_normal_tags(page: Page) -> set[str]:
    return {normalize_tag(tag.name) for tag in page.item.tags or ()}


def _to_documents(pages: Sequence[Page]) -> list[Document]:
    return [Document(page.item.title or "", page.text, page.item.language or "") for page in pages]
