"""A trained tagger, and its stored form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from lineartag.models.serialization import decode_value, encode_values
from lineartag.models.subtasks import Arrays
from lineartag.tagging.classifiers.linear import LinearModel
from lineartag.tagging.classifiers.tsvm import has_evidence
from lineartag.tagging.evidence import extract_evidence
from lineartag.tagging.serialization import ARRAY_FORMAT, decode_json, encode_json, validate_arrays
from lineartag.tagging.stacking.calibration import MIN_CONFIDENCE, PlattCalibrator, Predictions
from lineartag.tagging.stacking.stacker import PAGES_PER_BATCH, Stacker
from lineartag.tagging.text.document_features import DocumentFeatures, MentionMatrix, compute_log_lengths
from lineartag.tagging.text.features import Vectorizer, count_terms, mark_title_terms
from lineartag.tagging.text.phrases import PhraseMatcher
from lineartag.tagging.text.tokens import tokenize_in_batches
from lineartag.tagging.types import BoolArray, Document, FloatArray, IntArray

NEAR_MISS_COUNT = 3
# The confidences of a phrase match in the title, of one in the text, and of a weakly supervised classifier's tag.
TITLE_CONFIDENCE = 0.6
TEXT_CONFIDENCE = 0.3
WEAK_CONFIDENCE = 0.25
CONFIDENCE_DECIMALS = 4


class TagPrediction(NamedTuple):
    tag: int  # An index into the training dictionary.
    confidence: float  # In (0, 1].
    is_assigned: bool  # False for a near miss.
    words: list[str]  # The evidence, in the page's spelling.


@dataclass(frozen=True, eq=False)
class Tagger:
    """The result of `train_tagger` or `from_arrays`. It is thread-safe.

    Attributes:
        is_phrase_tag: For each tag, whether it is assigned wherever the matcher accepts it.
        classifier_tags: The tag of each column of `model`.
        supervised_count: The first so many columns were trained on labels, and go to `calibrator`. The others are
            weakly supervised by phrase matches.
    """

    vectorizer: Vectorizer
    matcher: PhraseMatcher
    is_phrase_tag: BoolArray
    classifier_tags: IntArray
    supervised_count: int
    model: LinearModel
    calibrator: PlattCalibrator | Stacker

    def predict_tags(self, documents: Sequence[Document], *, explain: bool = False) -> list[list[TagPrediction]]:
        """Return each page's assigned tags, by descending confidence.

        Args:
            explain: Also return a few near misses after them, and fill in `words`.
        """
        results: list[list[TagPrediction]] = []
        width = len(self.vectorizer.terms)
        for batch in tokenize_in_batches(documents, PAGES_PER_BATCH):
            columns = self.vectorizer.find_columns(batch.terms)
            vectors = self.vectorizer.weight_counts(count_terms(batch, columns, width))
            mentions = self.matcher.find_mentions(batch)
            matrix = MentionMatrix.from_mentions(batch, mentions, self.matcher.tag_count)
            title_terms = mark_title_terms(batch, columns, width)
            features = DocumentFeatures(vectors, title_terms, compute_log_lengths(batch), matrix)
            confidences, is_assigned = self._predict_batch(features)
            pages, tags = _rank_tags(confidences, is_assigned, NEAR_MISS_COUNT if explain else 0)
            words: list[list[str]] = [[]] * len(pages)
            if explain:
                words = extract_evidence(batch, columns, vectors, self._weights_by_tag, mentions, pages, tags)
            rounded = confidences[pages, tags].astype(np.float64).round(CONFIDENCE_DECIMALS).tolist()
            predictions = list(map(TagPrediction, tags.tolist(), rounded, is_assigned[pages, tags].tolist(), words))
            starts = np.searchsorted(pages, np.arange(batch.page_count + 1)).tolist()
            results += (predictions[start:end] for start, end in pairwise(starts))
        return results

    @cached_property
    def _weights_by_tag(self) -> sparse.csr_array:
        weights = self.model.weights.tocoo()
        indices = weights.row, self.classifier_tags[weights.col]
        return sparse.csr_array((weights.data, indices), shape=(weights.shape[0], self.matcher.tag_count))

    def _predict_batch(self, documents: DocumentFeatures) -> Predictions:
        indices, features = documents.mentions
        supervised_tags, weak_tags = np.split(self.classifier_tags, [self.supervised_count])
        confidences = np.zeros(indices.shape, np.float32)
        is_assigned = np.zeros(indices.shape, bool)
        scores = self.model.compute_scores(documents.vectors)
        supervised_scores, weak_scores = np.hsplit(scores, [self.supervised_count])
        if self.supervised_count:
            predictions = self.calibrator.predict(documents.select_tags(supervised_tags), supervised_scores)
            confidences[:, supervised_tags], is_assigned[:, supervised_tags] = predictions
        is_assigned[:, weak_tags] = weak_scores > 0
        confidences[:, weak_tags] = WEAK_CONFIDENCE * is_assigned[:, weak_tags]
        # Without this, a page on a subject that the model has never seen would get the most frequent tags.
        is_supported = indices.toarray() > 0
        has_terms = np.diff(documents.vectors.indptr) > 0
        is_supported[:, self.classifier_tags] |= has_evidence(scores, self.model.biases) & has_terms[:, None]
        confidences *= is_supported
        is_assigned &= is_supported

        pairs = indices.tocoo()
        is_match = (features.is_accepted[pairs.data] > 0) & self.is_phrase_tag[pairs.col]
        matches = pairs.row[is_match], pairs.col[is_match]
        min_confidences = np.where(features.is_in_title[pairs.data[is_match]], TITLE_CONFIDENCE, TEXT_CONFIDENCE)
        confidences[matches] = np.maximum(confidences[matches], min_confidences)
        is_assigned[matches] = True
        return Predictions(confidences, is_assigned)

    def to_arrays(self) -> dict[str, np.ndarray]:
        values = {
            "format": ARRAY_FORMAT,
            "words": encode_json(self.vectorizer.terms),
            "idf": self.vectorizer.idf,
            "phrases": encode_json(self.matcher.phrases),
            "by_name": self.is_phrase_tag,
            "learned": self.classifier_tags,
            "taught": self.supervised_count,
            "model": self.model,
            "stack" if isinstance(self.calibrator, Stacker) else "calibration": self.calibrator,
        }
        return encode_values({name: value for name, value in values.items() if value is not None})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        calibrator_field = ("stack", Stacker) if "stack_thresholds" in arrays else ("calibration", PlattCalibrator)
        with validate_arrays(arrays):
            return cls(
                vectorizer=Vectorizer(decode_json(arrays["words"]), arrays.get("idf")),
                matcher=PhraseMatcher(decode_json(arrays["phrases"])),
                is_phrase_tag=arrays["by_name"],
                classifier_tags=arrays["learned"],
                supervised_count=arrays["taught"].item(),
                model=decode_value(arrays, "model", LinearModel),
                calibrator=decode_value(arrays, *calibrator_field),
            )


def _rank_tags(confidences: FloatArray, is_assigned: BoolArray, near_miss_count: int) -> IntArray:
    """Return pages and tags [2 × pairs]: each page's assigned tags and then its near misses, most confident first."""
    pages, tags = np.nonzero(is_assigned | (confidences > MIN_CONFIDENCE) if near_miss_count else is_assigned)
    # `pages` is sorted already, so the order changes only within a page.
    tags = tags[np.lexsort((-confidences[pages, tags], ~is_assigned[pages, tags], pages))]
    ranks = np.arange(len(pages)) - np.searchsorted(pages, pages)
    return np.array([pages, tags])[:, ranks < (is_assigned.sum(axis=1) + near_miss_count)[pages]]
