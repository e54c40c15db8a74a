"""Corpus statistics of each tag's name: its frequency, and how often a page that mentions it has the tag."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse, special

from lineartag.models.serialization import ArrayRecord
from lineartag.tagging.text.document_features import DocumentFeatures, MentionFeatures
from lineartag.tagging.text.features import Vectorizer
from lineartag.tagging.text.languages import stem_words
from lineartag.tagging.text.spelling import split_phrase
from lineartag.tagging.types import FloatArray, IntArray, LabelMatrix

PRIOR_MENTIONS = 2  # A tag's precision is smoothed with this many mentions at the precision of all tags.


@dataclass(frozen=True, eq=False)
class MentionStatistics(ArrayRecord):
    example_counts: FloatArray  # [tags]: the pages that have the tag.
    mention_counts: FloatArray  # [mention kinds × tags], on the pages whose label for the tag is known.
    positive_mention_counts: FloatArray  # The same, on the pages that have the tag.
    tag_features: FloatArray  # [features × tags], from all pages. The first is the log frequency of mentions.
    name_weights: sparse.csr_array  # [terms × tags]: each term's share of the name.
    name_containment: sparse.csr_array  # [tags × tags]: 1 if the row's name contains the column's ("olive oil", "oil").

    stored_names: ClassVar = {
        "example_counts": "examples",
        "mention_counts": "mentions",
        "positive_mention_counts": "right_mentions",
        "tag_features": "traits",
        "name_weights": "words",
        "name_containment": "longer",
    }

    @classmethod
    def fit(cls, documents: DocumentFeatures, labels: LabelMatrix, name_weights: sparse.csr_array) -> Self:
        """`labels` is for the labelled pages, which are the first of `documents`."""
        mentions = documents.mentions
        pairs = mentions.indices[: len(labels)].tocoo()
        pair_labels = labels[pairs.row, pairs.col]
        kinds = _compute_mention_kinds(mentions.features, pairs.data)
        mention_counts, positive_counts = (
            np.array([np.bincount(pairs.col, kind * mask, labels.shape[1]) for kind in kinds], np.float32)
            for mask in (pair_labels != 0, pair_labels > 0)
        )
        summands = mentions.features.is_mentioned, mentions.features.is_in_title, mentions.features.log_count
        page_counts, title_counts, log_count_sums = (mentions.to_sparse(values).sum(axis=0) for values in summands)
        name_lengths = name_weights.sign().sum(axis=0)
        tag_features = [
            np.log(page_counts / len(documents.log_lengths) + 1e-4),
            np.log((title_counts + 0.5) / (page_counts + 2)),
            (log_count_sums + 1) / (page_counts + 1),
            np.log1p(mention_counts[0]),
            name_lengths > 1,
        ]
        overlap = (name_weights.sign().T @ name_weights.sign()).tocoo()
        contains = (overlap.data == name_lengths[overlap.col]) & (name_lengths[overlap.row] > name_lengths[overlap.col])
        containment = sparse.csr_array((contains.astype(np.float32), overlap.coords), shape=overlap.shape)
        examples = np.count_nonzero(labels > 0, axis=0).astype(np.float32)
        return cls(examples, mention_counts, positive_counts, np.array(tag_features, "f4"), name_weights, containment)

    def compute_features(
        self, documents: DocumentFeatures, pages: IntArray, tags: IntArray, labels: LabelMatrix
    ) -> list[FloatArray]:
        """Return the network's mention inputs, each with an element for each pair of `pages` and `tags`.

        Args:
            labels: Each pair's label in the fit, or 0. Its contribution is left out of the statistics.
        """
        mentions = documents.mentions
        features = mentions.features
        indices = mentions.indices.toarray()[pages, tags]
        kinds = _compute_mention_kinds(features, indices)
        example_counts = self.example_counts[tags] - (labels > 0)
        positive_counts = self.positive_mention_counts[:, tags] - kinds * (labels > 0)
        mention_counts = self.mention_counts[:, tags] - kinds * (labels != 0)
        prior = (self.positive_mention_counts.sum(axis=1) + 1) / (self.mention_counts.sum(axis=1) + 2)
        precisions = (positive_counts + PRIOR_MENTIONS * prior[:, None]) / (mention_counts + PRIOR_MENTIONS)
        strengths = mentions.to_sparse(features.strength)
        prominences = strengths.toarray() * np.maximum(-self.tag_features[0], 0)
        containing_strengths = (strengths @ self.name_containment).toarray()[pages, tags]
        term_matrices = documents.title_terms, documents.vectors, documents.vectors.sign()
        page_totals = (mentions.to_sparse(flags).sum(axis=1) for flags in (features.is_mentioned, features.is_in_title))
        return [
            *(values[indices] for values in features),
            *special.logit(precisions.clip(1e-3, 1 - 1e-3)),
            *self.tag_features[:, tags],
            np.log(example_counts + 0.5),
            np.log((np.maximum(example_counts - positive_counts[0], 0) + 0.3) / (example_counts + 1)),
            prominences[pages, tags] / (prominences.max(axis=1)[pages] + 0.1),
            *((terms @ self.name_weights).toarray()[pages, tags] for terms in term_matrices),
            np.minimum(containing_strengths / (features.strength[indices] + 0.1), 1),
            documents.log_lengths[pages],
            *(np.log1p(totals)[pages] for totals in page_totals),
        ]


def compute_name_weights(names: Sequence[str], languages: Sequence[str], vectorizer: Vectorizer) -> sparse.csr_array:
    """Return [terms × tags]: each term's share of a tag's name, in proportion to its idf."""
    pairs = [(word, tag) for tag, name in enumerate(names) for word in split_phrase(name)]
    words = [word for word, _ in pairs]
    terms = np.concatenate([vectorizer.find_columns(stem_words(words, language)) for language in languages])
    tags = np.tile(np.array([tag for _, tag in pairs], np.int32), len(languages))
    idf = np.ones(len(vectorizer.terms), np.float32) if vectorizer.idf is None else vectorizer.idf
    # A word that is too rare for the vocabulary keeps its share, so that the rest of the name is not a full match.
    weights = np.append(idf, idf.max())[terms]
    shares = (weights / np.bincount(tags, weights)[tags]).astype(np.float32)
    return sparse.csr_array((shares[terms >= 0], (terms[terms >= 0], tags[terms >= 0])), shape=(len(idf), len(names)))


def _compute_mention_kinds(features: MentionFeatures, indices: IntArray) -> FloatArray:
    """Return [3 × pairs]: any mention, a mention in the title, and a mention weighted by its strength."""
    return np.array([features.is_mentioned[indices], features.is_in_title[indices], features.strength[indices] ** 2])
