"""Bag-of-words vectors of unit length."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse

from lineartag.tagging.text.tokens import TokenBatch, concatenate_ranges
from lineartag.tagging.types import FloatArray, IntArray

MAX_VOCABULARY_SIZE = 30_000  # The terms with the highest document frequency are kept.
# From these page counts on, the minimum document frequency is 2, 3, 4 and 5. A tiny corpus needs its rare words.
MIN_FREQUENCY_STEPS = (100, 1_000, 2_000, 4_000)
MAX_TERMS_PER_PAGE = 100  # The largest weights are kept. Training time is proportional to this.
# So that a long text does not outweigh its title, the title counts once for each so many words of text.
WORDS_PER_TITLE_REPEAT = 15
MAX_TITLE_REPEATS = 16


def count_terms(batch: TokenBatch, columns: IntArray, width: int) -> sparse.csr_array:
    """Return term counts [pages × width]. `columns` has the column of each of `batch.terms`, or −1 to skip it."""
    field_weights = np.ones(2 * batch.page_count, np.float32)
    field_weights[::2] = np.clip(batch.text_lengths // WORDS_PER_TITLE_REPEAT, 1, MAX_TITLE_REPEATS)
    parts = field_weights[batch.field_ids], (columns + 1)[batch.term_ids], batch.field_starts[::2].astype(np.int32)
    # Conversion to CSC sorts in linear time, which makes duplicates adjacent.
    counts = sparse.csr_array(parts, shape=(batch.page_count, width + 1)).tocsc()
    counts.sum_duplicates()
    return counts[:, 1:].tocsr()


def mark_title_terms(batch: TokenBatch, columns: IntArray, width: int) -> sparse.csr_array:
    """Return [pages × width] with 1 for each term of the title. See `count_terms` for `columns`."""
    lengths = np.diff(batch.field_starts)[::2]
    terms = (columns + 1)[batch.term_ids[concatenate_ranges(batch.field_starts[:-1:2], lengths)]]
    indices = np.repeat(np.arange(batch.page_count), lengths), terms
    return sparse.csr_array((np.ones(len(terms), np.float32), indices), (batch.page_count, width + 1))[:, 1:].sign()


def normalize_rows(vectors: FloatArray) -> FloatArray:
    """Scale each row to unit length. A zero row stays zero."""
    return np.asarray(vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + np.float32(1e-12))[:, None])


class Vectorizer:
    """A vocabulary. A term's weight is its count, or (1 + log count) · idf if `idf` is set."""

    def __init__(self, terms: Sequence[str], idf: FloatArray | None = None) -> None:
        self.terms = list(terms)
        self.idf = idf
        self._columns = {term: column for column, term in enumerate(terms)}

    @classmethod
    def fit(cls, terms: Sequence[str], counts: sparse.csr_array, *, use_idf: bool) -> tuple[Self, IntArray]:
        """Return a vectorizer for `counts` [pages × terms], and the columns of `counts` that it keeps."""
        frequencies = np.bincount(counts.indices, minlength=len(terms))
        kept = np.argsort(-frequencies, kind="stable")[:MAX_VOCABULARY_SIZE]
        kept = kept[frequencies[kept] > np.searchsorted(MIN_FREQUENCY_STEPS, counts.shape[0], "right")]
        idf = (1 + np.log((1 + counts.shape[0]) / (1 + frequencies[kept]))).astype(np.float32)
        return cls([terms[term] for term in kept.tolist()], idf if use_idf else None), kept

    def find_columns(self, terms: Sequence[str]) -> IntArray:
        """Return each term's column, or −1 if it is not in the vocabulary."""
        return np.array([self._columns.get(term, -1) for term in terms], np.int32)

    def weight_counts(self, rows: sparse.csr_array) -> sparse.csr_array:
        """Turn counts [pages × terms] into unit vectors, in place. A page with no known term has an empty row."""
        if self.idf is not None:
            rows.data = (1 + np.log(rows.data)) * self.idf[rows.indices]
        for page in np.flatnonzero(np.diff(rows.indptr) > MAX_TERMS_PER_PAGE).tolist():
            values = rows.data[rows.indptr[page] : rows.indptr[page + 1]]
            values[np.argpartition(values, -MAX_TERMS_PER_PAGE)[:-MAX_TERMS_PER_PAGE]] = 0
        rows.eliminate_zeros()
        rows.data /= np.repeat(np.sqrt(rows.power(2).sum(axis=1)), np.diff(rows.indptr))
        return rows
