"""Topics by latent Dirichlet allocation, for an operator to name."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from lineartag.models.subtasks import Arrays
from lineartag.tagging.corpus import stack_rows
from lineartag.tagging.serialization import ARRAY_FORMAT, decode_json, encode_json, validate_arrays
from lineartag.tagging.text.features import Vectorizer, count_terms
from lineartag.tagging.text.languages import load_stop_words
from lineartag.tagging.text.tokens import TokenBatch, create_id_map, tokenize_in_batches
from lineartag.tagging.types import Document, FloatArray

MAX_TERMS = 10_000
TOP_WORD_COUNT = 10
MIN_WORD_BYTES = 3
MAX_PAGE_SHARE = 0.5  # A term on more of the pages does not distinguish topics.
EPOCHS = 15
TOPIC_PRIOR = 0.1  # α. A small value makes each page have few topics.
INFERENCE_STEPS = 30


class TopicModel(NamedTuple):
    top_words: list[list[str]]  # For each topic.
    vocabulary: Vectorizer
    weights: FloatArray  # [terms × topics]: exp E[log p(term | topic)].

    def infer_shares(self, documents: Sequence[Document]) -> FloatArray:
        """Return [pages × topics]. A row sums to 1, or is zero if the page has no term of the vocabulary."""
        shares = np.zeros((len(documents), len(self.top_words)), np.float32)
        first_page = 0
        for batch in tokenize_in_batches(documents):
            counts = count_terms(batch, self.vocabulary.find_columns(batch.terms), len(self.weights))
            for page, (start, end) in enumerate(pairwise(counts.indptr), first_page):
                if end > start:
                    shares[page] = _infer_page_shares(counts.data[start:end], self.weights[counts.indices[start:end]])
            first_page += batch.page_count
        return shares

    def to_arrays(self) -> dict[str, np.ndarray]:
        strings = {"words": encode_json(self.top_words), "terms": encode_json(self.vocabulary.terms)}
        return strings | {"format": np.array([ARRAY_FORMAT]), "weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        with validate_arrays(arrays):
            top_words = decode_json(arrays["words"])
            terms = decode_json(arrays["terms"])
            return cls(top_words, Vectorizer(terms), arrays["weights"].reshape(len(terms), len(top_words)))


def fit_topic_model(documents: Sequence[Document], topic_count: int) -> TopicModel | None:
    """Return a model with the largest topic first, or None if the pages share no informative term."""
    from sklearn.decomposition import LatentDirichletAllocation  # Slow to import, and tagging does not need it.

    shuffled = [documents[page] for page in np.random.default_rng(0).permutation(len(documents))]
    terms, forms, counts = _count_terms_and_forms(shuffled)
    kept = _select_informative_terms(forms, counts)
    if not kept:
        return None
    lda = LatentDirichletAllocation(topic_count, doc_topic_prior=TOPIC_PRIOR, max_iter=EPOCHS, random_state=0)
    lda.fit(counts[:, kept].astype(np.float64))
    order = np.argsort(-lda.components_.sum(axis=1), kind="stable")
    top_columns = np.argsort(-lda.components_[order], axis=1, kind="stable")[:, :TOP_WORD_COUNT]
    top_words = [[forms[kept[column]] for column in columns] for columns in top_columns]
    weights = np.ascontiguousarray(lda.exp_dirichlet_component_[order].T, np.float32)
    return TopicModel(top_words, Vectorizer([terms[term] for term in kept]), weights)


def _count_terms_and_forms(documents: Sequence[Document]) -> tuple[list[str], list[str], sparse.csr_array]:
    """Return the terms, the most frequent word form of each, and their counts [pages × terms]."""
    term_ids = create_id_map()
    form_counts: Counter[tuple[str, str]] = Counter()
    blocks = []
    for batch in tokenize_in_batches(documents) if documents else [TokenBatch([])]:
        columns = np.array([term_ids[term] for term in batch.terms], np.int32)
        blocks.append(count_terms(batch, columns, len(term_ids)))
        keys, counts = np.unique_counts(batch.term_ids * np.int64(len(batch.forms)) + batch.form_ids)
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            term, form = divmod(key, len(batch.forms))
            form_counts[batch.terms[term], batch.forms[form]] += count
    top_forms = dict(pair for pair, _ in reversed(form_counts.most_common()))
    return list(term_ids), [top_forms[term] for term in term_ids], stack_rows(blocks)


def _select_informative_terms(forms: Sequence[str], counts: sparse.csr_array) -> list[int]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    stop_words = ENGLISH_STOP_WORDS | load_stop_words("ru")
    page_counts = np.bincount(counts.indices, minlength=len(forms))
    return [
        term
        for term in np.argsort(-page_counts, kind="stable").tolist()
        if 2 <= page_counts[term] <= max(MAX_PAGE_SHARE * counts.shape[0], 2)
        and len(forms[term].encode()) >= MIN_WORD_BYTES
        and not (forms[term][0].isdigit() or forms[term] in stop_words)
    ][:MAX_TERMS]


def _infer_page_shares(counts: FloatArray, weights: FloatArray) -> FloatArray:
    """Return each topic's share of a page's words, by the variational updates of Blei, Ng and Jordan."""
    topic_counts = np.full(weights.shape[1], counts.sum() / weights.shape[1])
    for _ in range(INFERENCE_STEPS):
        odds = np.exp(special.digamma(topic_counts + TOPIC_PRIOR))
        topic_counts = odds * ((counts / (weights @ odds + 1e-100)) @ weights)
    return np.asarray(topic_counts / counts.sum())
