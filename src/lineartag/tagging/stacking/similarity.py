"""Page embeddings, and three scores of a page's similarity to a tag's pages, leave-one-out on the labelled pages."""

import operator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from lineartag.models.serialization import ArrayRecord
from lineartag.numerics.linalg import compute_singular_vectors, orthonormalize
from lineartag.tagging.text.document_features import MentionMatrix
from lineartag.tagging.text.features import normalize_rows
from lineartag.tagging.types import FloatArray, IntArray

DIMENSION_COUNT = 96
MIN_VARIANCE_RATIO = 1e-5  # Of a direction to the largest one.
MAX_FEATURE_TAGS = 256
RIDGE_PENALTY = 1.0

_ArrayOrZero = FloatArray | float


@dataclass(frozen=True, eq=False)
class LsaModel(ArrayRecord):
    """Latent semantic analysis of labelled and unlabelled pages, which links terms that co-occur."""

    projection: FloatArray  # [terms × dimensions]
    centre: FloatArray  # The mean projection of the training pages.

    @classmethod
    def fit(cls, vectors: sparse.csr_array) -> tuple[Self, FloatArray]:
        """Fit to `vectors` [pages × terms]. Also return their embeddings."""
        # SciPy's product is used, because importing Numba would cost more than its kernels save.
        page_basis = compute_singular_vectors(vectors.T, DIMENSION_COUNT, 1, MIN_VARIANCE_RATIO, operator.matmul)
        term_basis = orthonormalize(vectors.T @ page_basis, MIN_VARIANCE_RATIO)
        projection = term_basis.compress(term_basis.any(axis=0), axis=1)
        projected = normalize_rows(vectors @ projection)
        centre = projected.mean(axis=0)
        return cls(projection, centre), normalize_rows(projected - centre)

    def transform(self, vectors: sparse.csr_array) -> FloatArray:
        """Return embeddings of unit length [pages × dimensions]."""
        return normalize_rows(normalize_rows(vectors @ self.projection) - self.centre)


@dataclass(frozen=True, eq=False)
class SimilarityFeatures(ArrayRecord):
    mention_centroids: FloatArray  # [dimensions × tags], of all pages, weighted by their mentions of the tag.
    example_sums: FloatArray  # [dimensions × tags], of the pages that have the tag.
    feature_tags: IntArray  # The most mentioned tags, whose mentions are features for other tags.
    feature_idf: FloatArray
    ridge_weights: FloatArray  # From a page's embedding, its mentions of `feature_tags` and a constant, to its tags.

    stored_names: ClassVar = {
        "mention_centroids": "naming_centres",
        "feature_tags": "telling_tags",
        "feature_idf": "rarities",
        "ridge_weights": "regression",
    }

    @classmethod
    def fit(cls, embeddings: FloatArray, mentions: MentionMatrix, targets: FloatArray) -> tuple[Self, FloatArray]:
        """Fit to `targets` [labelled pages × tags]. Also return each labelled page's leverage in the regression."""
        page_counts = mentions.to_sparse(mentions.features.is_mentioned).sum(axis=0)
        tags = np.argsort(-page_counts, kind="stable")[:MAX_FEATURE_TAGS]
        idf = np.log(1 + len(embeddings) / (1 + page_counts[tags]))
        centroids = normalize_rows(mentions.to_sparse(mentions.features.strength**2).T @ embeddings).T
        labelled = slice(len(targets))
        inputs = _build_ridge_inputs(embeddings[labelled], mentions.select_pages(labelled), tags, idf)
        solved = inputs @ np.linalg.inv(inputs.T @ inputs + RIDGE_PENALTY * np.eye(inputs.shape[1], dtype=np.float32))
        leverages = np.einsum("ij,ij->i", solved, inputs)
        return cls(centroids, embeddings[labelled].T @ targets, tags, idf, solved.T @ targets), leverages

    def compute_scores(
        self, embeddings: FloatArray, mentions: MentionMatrix, targets: _ArrayOrZero, leverages: _ArrayOrZero
    ) -> list[FloatArray]:
        """Return the three scores [pages × tags]. `targets` and `leverages` are the pages' own in the fit, or 0."""
        products = embeddings @ self.example_sums
        squared_norms = np.square(self.example_sums).sum(axis=0) - targets * (2 * products - targets)
        ridge_inputs = _build_ridge_inputs(embeddings, mentions, self.feature_tags, self.feature_idf)
        return [
            embeddings @ self.mention_centroids,
            (products - targets) / np.sqrt(np.maximum(squared_norms, 0.01)),
            (ridge_inputs @ self.ridge_weights - leverages * targets) / (1 - leverages),
        ]


def _build_ridge_inputs(embeddings: FloatArray, mentions: MentionMatrix, tags: IntArray, idf: FloatArray) -> FloatArray:
    strengths = mentions.to_sparse(mentions.features.strength)[:, tags].toarray() * idf
    return np.hstack([embeddings, normalize_rows(strengths), np.ones((len(embeddings), 1), np.float32)])
