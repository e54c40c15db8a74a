"""The default calibrator: one small network, shared by all tags, combines the SVM's score with other features."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from lineartag.models.serialization import ArrayRecord
from lineartag.tagging.stacking.calibration import PRIOR_CALIBRATOR, Predictions, compute_best_f1
from lineartag.tagging.stacking.mention_statistics import MentionStatistics
from lineartag.tagging.stacking.network import Network, fit_network
from lineartag.tagging.stacking.similarity import LsaModel, SimilarityFeatures
from lineartag.tagging.text.document_features import DocumentFeatures
from lineartag.tagging.types import BoolArray, FloatArray, IntArray, LabelMatrix

# A page's candidates are the tags that it mentions, the SVM's top tags, and the tags that similar pages mention most.
CANDIDATES_BY_SCORE = 12
CANDIDATES_BY_SIMILARITY = 5
PAGES_PER_BATCH = 1_000
MAX_TRAINING_PAIRS = 1_000_000
ACCEPTED_MENTION_LOGIT = 1.5  # Added to the base logit if the phrase matcher accepts the tag.
# Full-text search cannot find the tags that a page does not mention. Their threshold is interpolated by this weight
# from the optimum for all tags towards the optimum for them alone.
ABSENT_TAG_WEIGHT = 0.5


class Candidates(NamedTuple):
    """The (page, tag) pairs that the network scores."""

    pages: IntArray
    tags: IntArray
    is_mentioned: BoolArray
    inputs: FloatArray  # [pairs × features]
    base_logits: FloatArray


@dataclass(frozen=True, eq=False)
class FeatureExtractor(ArrayRecord):
    lsa: LsaModel
    similarity: SimilarityFeatures
    statistics: MentionStatistics

    stored_names: ClassVar = {"lsa": "latent", "similarity": "likeness", "statistics": "habits"}

    def build_candidates(
        self,
        documents: DocumentFeatures,
        scores: FloatArray,
        labels: LabelMatrix | None = None,
        leverages: FloatArray | float = 0.0,
    ) -> Candidates:
        """Select candidates and compute their features. `labels` and `leverages` are set for training pages."""
        mentions = documents.mentions
        targets = 0.0 if labels is None else _impute_targets(labels, scores)
        embeddings = self.lsa.transform(documents.vectors)
        similarities = self.similarity.compute_scores(embeddings, mentions, targets, leverages)
        sorted_scores = [np.sort(values) for values in (scores, *similarities)]
        indices = mentions.indices.toarray()
        is_candidate = (indices > 0) | (scores >= _get_kth_largest(sorted_scores[0], CANDIDATES_BY_SCORE)[:, None])
        min_similarities = _get_kth_largest(sorted_scores[1], CANDIDATES_BY_SIMILARITY)
        is_candidate |= (similarities[0] >= min_similarities[:, None]) & (similarities[0] > 0)
        pages, tags = np.nonzero(is_candidate if labels is None else is_candidate & (labels != 0))
        pair_labels = np.zeros(len(pages), np.int8) if labels is None else labels[pages, tags]
        features = self.statistics.compute_features(documents, pages, tags, pair_labels)
        for values, sorted_values in zip((scores, *similarities), sorted_scores, strict=True):
            pair_values = values[pages, tags]
            features += [pair_values, *(pair_values - _get_kth_largest(sorted_values, k)[pages] for k in (1, 3))]
        indices = indices[pages, tags]
        logits = PRIOR_CALIBRATOR.compute_logits(scores[pages, tags])
        logits += ACCEPTED_MENTION_LOGIT * mentions.features.is_accepted[indices]
        return Candidates(pages, tags, indices > 0, np.array(features, np.float32).T, logits)


@dataclass(frozen=True, eq=False)
class Stacker(ArrayRecord):
    extractor: FeatureExtractor
    network: Network
    thresholds: FloatArray  # On the confidence of a tag that the page does not mention, and of one that it does.

    stored_names: ClassVar = {"extractor": "signals"}

    @classmethod
    def fit(
        cls,
        documents: DocumentFeatures,
        labels: LabelMatrix,
        scores: FloatArray,
        lsa_result: tuple[LsaModel, FloatArray],
        name_weights: sparse.csr_array,
    ) -> Self:
        """`labels` and the out-of-fold `scores` are for the labelled pages, which are the first of `documents`."""
        lsa, embeddings = lsa_result
        similarity, leverages = SimilarityFeatures.fit(embeddings, documents.mentions, _impute_targets(labels, scores))
        extractor = FeatureExtractor(lsa, similarity, MentionStatistics.fit(documents, labels, name_weights))
        batches = []
        for start in range(0, len(labels), PAGES_PER_BATCH):
            pages = slice(start, min(start + PAGES_PER_BATCH, len(labels)))
            batch_documents = documents.select_pages(pages)
            batch = extractor.build_candidates(batch_documents, scores[pages], labels[pages], leverages[pages, None])
            batches.append(batch._replace(pages=batch.pages + start))
            if sum(len(batch.pages) for batch in batches) > MAX_TRAINING_PAIRS:
                break
        pairs = Candidates(*map(np.concatenate, zip(*batches, strict=True)))
        targets = labels[pairs.pages, pairs.tags] > 0
        positive_count = int(np.count_nonzero(labels[: pages.stop] > 0))
        network = fit_network(pairs.inputs, pairs.base_logits, targets)
        confidences = network.compute_confidences(pairs.inputs, pairs.base_logits)
        f1 = compute_best_f1(confidences, positive_count)
        absent_positive_count = positive_count - targets[pairs.is_mentioned].sum()
        absent_f1 = compute_best_f1(confidences[~pairs.is_mentioned], absent_positive_count)
        return cls(extractor, network, np.array([f1 + ABSENT_TAG_WEIGHT * min(absent_f1 - f1, 0), f1], np.float32) / 2)

    def predict(self, documents: DocumentFeatures, scores: FloatArray) -> Predictions:
        pairs = self.extractor.build_candidates(documents, scores)
        confidences = np.zeros_like(scores)
        confidences[pairs.pages, pairs.tags] = self.network.compute_confidences(pairs.inputs, pairs.base_logits)
        return Predictions(confidences, confidences > self.thresholds[documents.mentions.indices.sign().toarray()])


def _impute_targets(labels: LabelMatrix, scores: FloatArray) -> FloatArray:
    """Return 1 or 0 for a known label, and the SVM's confidence for an unknown one."""
    targets = (labels > 0).astype(np.float32)
    targets[labels == 0] = PRIOR_CALIBRATOR.compute_confidences(scores[labels == 0])
    return targets


def _get_kth_largest(sorted_rows: FloatArray, k: int) -> FloatArray:
    return sorted_rows[:, -min(k, sorted_rows.shape[1])]
