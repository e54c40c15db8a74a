"""The tokenised training sample, on which any configuration can be trained."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from lineartag.errors import InvalidInputError
from lineartag.tagging.classifiers.sampling import sample_pages
from lineartag.tagging.text.document_features import DocumentFeatures, MentionMatrix, compute_log_lengths
from lineartag.tagging.text.features import Vectorizer, count_terms, mark_title_terms
from lineartag.tagging.text.phrases import PhraseMatcher
from lineartag.tagging.text.tokens import TokenBatch, create_id_map, tokenize_in_batches
from lineartag.tagging.types import Document, Labels


class Corpus(NamedTuple):
    """A shuffled sample of the pages, with the labelled ones first."""

    matcher: PhraseMatcher
    labels: list[Labels]
    languages: list[str]
    terms: list[str]
    raw_features: DocumentFeatures  # Its vectors are the counts of all `terms`.

    @classmethod
    def from_documents(
        cls,
        documents: Sequence[Document],
        page_labels: Sequence[Labels | Collection[int]],
        phrases: Sequence[Sequence[str]],
    ) -> Self:
        """Sample and tokenise `documents`.

        Args:
            page_labels: Each page's tags, as indices into `phrases`. An empty collection means an unlabelled page.
            phrases: Each tag's name and then its synonyms.
        """
        labels = [tags if isinstance(tags, Labels) else Labels(list(tags)) for tags in page_labels]
        _check_labels(labels, page_count=len(documents), tag_count=len(phrases))
        sample = sample_pages(documents, labels)
        matcher = PhraseMatcher(phrases)
        term_ids = create_id_map()
        languages = set()
        parts = []
        for batch in tokenize_in_batches([documents[page] for page in sample]) if sample else [TokenBatch([])]:
            columns = np.array([term_ids[term] for term in batch.terms], np.int32)
            mentions = MentionMatrix.from_mentions(batch, matcher.find_mentions(batch), len(phrases))
            term_matrices = count_terms(batch, columns, len(term_ids)), mark_title_terms(batch, columns, len(term_ids))
            parts.append((*term_matrices, compute_log_lengths(batch), mentions))
            languages.update(np.unique(batch.languages).tolist())
        counts, titles, log_lengths, all_mentions = zip(*parts, strict=True)
        mentions = MentionMatrix.concatenate(all_mentions)
        features = DocumentFeatures(stack_rows(counts), stack_rows(titles), np.concatenate(log_lengths), mentions)
        return cls(matcher, [labels[page] for page in sample], sorted(languages), list(term_ids), features)

    def vectorize(self, *, use_idf: bool) -> tuple[Vectorizer, DocumentFeatures, list[Labels]]:
        """Fit a vectorizer. Return it with the features and labels of the pages that have a term in its vocabulary."""
        raw = self.raw_features
        vectorizer, columns = Vectorizer.fit(self.terms, raw.vectors, use_idf=use_idf)
        vectors = vectorizer.weight_counts(raw.vectors[:, columns])
        pages = np.flatnonzero(np.diff(vectors.indptr))
        features = raw._replace(vectors=vectors, title_terms=raw.title_terms[:, columns]).select_pages(pages)
        return vectorizer, features, [self.labels[page] for page in pages.tolist()]


def stack_rows(blocks: Sequence[sparse.csr_array]) -> sparse.csr_array:
    """Stack the matrices of consecutive batches, after widening each in place to the last one's vocabulary."""
    for block in blocks:
        block.resize(block.shape[0], blocks[-1].shape[1])
    return sparse.vstack(blocks, format="csr")


def _check_labels(labels: Sequence[Labels], *, page_count: int, tag_count: int) -> None:
    if page_count != len(labels):
        raise InvalidInputError(f"expected labels for {page_count} pages, got {len(labels)}")
    for page, page_labels in enumerate(labels):
        for tag in page_labels.positives:
            if not 0 <= tag < tag_count:
                raise InvalidInputError(f"page {page} has tag {tag}, but the dictionary has {tag_count} tags")
