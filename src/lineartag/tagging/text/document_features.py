"""The models' view of some pages: their term vectors, and their mentions of tags."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from lineartag.tagging.text.phrases import Mentions
from lineartag.tagging.text.tokens import TokenBatch
from lineartag.tagging.types import FloatArray, IntArray

TITLE_STRENGTH = 1.5  # Added to the logarithm of the count in the text.


class MentionFeatures(NamedTuple):
    """One element for each (page, tag) pair with a mention. Element 0 is zero, and stands for every other pair.

    The field order is that of the stored network's inputs.
    """

    is_mentioned: FloatArray
    is_accepted: FloatArray  # By the phrase matcher.
    is_in_title: FloatArray
    log_count: FloatArray  # log(1 + count in the text)
    verbatim_share: FloatArray  # The share of the mentions that are not inflected.
    earliness: FloatArray  # Of the first mention.
    strength: FloatArray  # A summary: about 2 for a mention in the title and one in a short text.


class MentionMatrix(NamedTuple):
    """The mention features of all (page, tag) pairs."""

    indices: sparse.csr_array  # [pages × tags], into `features`.
    features: MentionFeatures

    @classmethod
    def from_mentions(cls, batch: TokenBatch, mentions: Mentions, tag_count: int) -> Self:
        is_in_title = mentions.title_counts > 0
        log_counts = np.log1p(mentions.text_counts)
        features = (
            np.ones(len(log_counts)),
            mentions.is_accepted,
            is_in_title,
            log_counts,
            np.minimum(mentions.verbatim_counts / (mentions.title_counts + mentions.text_counts), 1),
            1 / (1 + np.log1p((mentions.first_tokens - batch.field_starts[2 * mentions.pages]) / 10)),
            4 * (log_counts + TITLE_STRENGTH * is_in_title) / compute_log_lengths(batch)[mentions.pages],
        )
        indices = np.arange(1, len(mentions.pages) + 1, dtype=np.int32)
        matrix = sparse.csr_array((indices, (mentions.pages, mentions.tags)), shape=(batch.page_count, tag_count))
        return cls(matrix, MentionFeatures(*np.pad(np.array(features, np.float32), [(0, 0), (1, 0)])))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the pages of all `parts`, in order."""
        offsets = np.cumsum([0, *(len(part.features.strength) for part in parts)])
        blocks = [part.to_sparse(np.arange(offsets[index], offsets[index + 1])) for index, part in enumerate(parts)]
        return cls(sparse.vstack(blocks, format="csr"), MentionFeatures(*np.hstack([part.features for part in parts])))

    def to_sparse(self, values: np.ndarray) -> sparse.csr_array:
        """Return `values`, which is indexed like `features`, as [pages × tags]."""
        indices = self.indices
        return sparse.csr_array((values[indices.data], indices.indices.copy(), indices.indptr.copy()), indices.shape)

    def build_accepted_mask(self) -> sparse.csr_array:
        """Return a boolean [pages × tags] of the mentions that the phrase matcher accepts."""
        return self.to_sparse(self.features.is_accepted) > 0

    def select_pages(self, pages: IntArray | slice) -> Self:
        return self._replace(indices=self.indices[pages])

    def select_tags(self, tags: IntArray) -> Self:
        return self._replace(indices=self.indices[:, tags].sorted_indices())


class DocumentFeatures(NamedTuple):
    vectors: sparse.csr_array  # [pages × terms], with rows of unit length.
    title_terms: sparse.csr_array  # [pages × terms], with 1 for each term of the title.
    log_lengths: FloatArray
    mentions: MentionMatrix

    def select_pages(self, pages: IntArray | slice) -> "DocumentFeatures":
        mentions = self.mentions.select_pages(pages)
        return DocumentFeatures(self.vectors[pages], self.title_terms[pages], self.log_lengths[pages], mentions)

    def select_tags(self, tags: IntArray) -> Self:
        return self._replace(mentions=self.mentions.select_tags(tags))


def compute_log_lengths(batch: TokenBatch) -> FloatArray:
    """Return the smoothed logarithm of the token count of each page's text."""
    return np.asarray(np.log(10 + batch.text_lengths, dtype=np.float32))
