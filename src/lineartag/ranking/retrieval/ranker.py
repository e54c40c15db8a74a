"""A model's scores, which are the sum that `lineartag.models.base` describes."""

from collections.abc import Sequence
from copy import copy
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.models.base import ItemParameters, Model, RecentHistory
from lineartag.models.signals import ItemSignals
from lineartag.numerics.arrays import build_mask, take_or_zero
from lineartag.numerics.sparse_tables import RelevanceIndex, replace_rows, replace_sparse_rows, unpack_matrix
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.ranking.retrieval.quantized_index import QuantizedIndex
from lineartag.ranking.retrieval.reasons import ReasonKind
from lineartag.ranking.retrieval.scores import HistoryTerm, ItemScores, ModelTerms, ScoreParts
from lineartag.ranking.retrieval.user_vectors import UserParameters, UserVectors

# The penalty for each impression that the user ignored, as a fraction of `max_tag_weight`, and how many of them count.
IGNORED_PENALTY = 0.1
MAX_IGNORED_COUNT = 20
_MARGIN_SAMPLE_SIZE = 200


class Ranker:
    """Scores one catalogue with one model. `relevance` may include items and tags that are newer than the fit.

    The terms that follow the stream are 0 until `apply_signals`.
    """

    def __init__(self, model: Model, relevance: csr_array) -> None:
        self.model = model
        self.relevance = relevance
        self.item_parameters = _make_contiguous(model.compute_item_parameters(relevance))
        self._signals: ItemSignals | None = None
        self._baseline = self.item_parameters.baseline.astype(np.float64)
        self._parts: ScoreParts = {ReasonKind.STANDING: self._baseline}
        self._quantized_index = QuantizedIndex.from_parameters(self.item_parameters)
        self._relevance_index = RelevanceIndex.from_matrix(self.item_parameters.relevance)
        self._similarities = list(map(unpack_matrix, self.item_parameters.item_similarities))
        select_top_k(np.empty(0), 0)  # Import the kernels now, so that the first request does not wait for them.

    def apply_changes(self, relevance: csr_array, changed_items: IndexArray) -> "Ranker":
        """Return a ranker for `relevance`, in which only the sorted `changed_items` are new or different.

        `item_factors` is shared with this ranker, and gets no rows for new items. Signals must be applied again.
        """
        old = self.item_parameters
        changed = _make_contiguous(self.model.compute_item_parameters(relevance, changed_items))
        is_unadjusted = old.relevance is self.relevance
        adjusted = relevance if is_unadjusted else replace_sparse_rows(old.relevance, changed_items, changed.relevance)
        baseline = replace_rows(old.baseline, changed_items, changed.baseline)
        ranker = copy(self)
        ranker.relevance = relevance
        ranker.item_parameters = changed._replace(baseline=baseline, relevance=adjusted, item_factors=old.item_factors)
        ranker._signals = None
        ranker._baseline = baseline.astype(np.float64)
        ranker._parts = {ReasonKind.STANDING: ranker._baseline}
        index = self._quantized_index.replace_baseline(old.baseline) if self._signals else self._quantized_index
        ranker._quantized_index = index.apply_changes(changed_items, changed)
        ranker._relevance_index = self._relevance_index.apply_changes(adjusted, changed_items)
        ranker._similarities = list(map(unpack_matrix, changed.item_similarities))
        return ranker

    def apply_signals(self, signals: ItemSignals) -> "Ranker":
        """Return a ranker whose live terms are those of `signals`, which must cover the same items."""
        parameters = self.item_parameters
        if not parameters.uses_signals:
            return self
        ranker = copy(self)
        ranker._signals = signals
        if self._signals is None or signals.counts is not self._signals.counts:
            parts = {ReasonKind(kind): compute(signals) for kind, compute in parameters.live_baselines.items()}
            ranker._parts = parts | {ReasonKind.STANDING: parameters.baseline}
            baseline = reduce(np.add, ranker._parts.values())
            ranker._baseline = baseline.astype(np.float64)
            ranker._quantized_index = self._quantized_index.replace_baseline(baseline)
        if parameters.live_similarity and not self._signals:
            parameters.live_similarity(RecentHistory(), signals)  # Import its kernel before the first request.
        return ranker

    def score_items(self, user: UserVectors, ignored: Sequence[int] | IndexArray = ()) -> ItemScores:
        """Score the catalogue for `user`. `ignored` lists an item once for each impression that the user ignored."""
        parameters = self.item_parameters
        parts = self._parts
        base = self._baseline
        if len(ignored):
            items, counts = np.unique_counts(np.compress(np.less(ignored, len(base)), ignored))
            penalties = np.zeros(len(base))
            penalties[items] = -IGNORED_PENALTY * parameters.max_tag_weight * np.minimum(counts, MAX_IGNORED_COUNT)
            parts = {ReasonKind.IGNORED: penalties, **parts}
            base = base + penalties
        histories = [
            HistoryTerm(similarity, *user.history, slot, len(self._similarities))
            for slot, similarity in enumerate(self._similarities)
        ]
        live_history = None
        if self._signals and parameters.live_similarity and len(user.recent.items):
            similarity = parameters.live_similarity(user.recent, self._signals)
            rows = np.arange(len(similarity[0]) - 1, dtype=np.int32)
            live_history = HistoryTerm(similarity, rows, np.ones(len(rows), np.float32))
        index = self._quantized_index if np.count_nonzero(user.factors) else None
        terms = ModelTerms(parameters, user, base, histories, live_history, index)
        return ItemScores(parts, (self._relevance_index, user.weights), terms)

    def compute_score_margin(self, user: UserVectors) -> float:
        """Return the best score outside the user's history, minus the mean score of a sample of the catalogue."""
        scores = self.score_items(user)
        seen = user.history.indices // self.item_parameters.history_slot_count
        _, best_scores = scores.select_top_k(build_mask(scores.item_count, seen, user.recent.items), 1)
        sample = np.arange(0, scores.item_count, 1 + scores.item_count // _MARGIN_SAMPLE_SIZE)
        return float(best_scores[0] - scores.compute_totals(sample).mean()) if len(best_scores) else 0.0

    def predict_ratings(self, user: UserParameters, items: IndexArray) -> FloatArray:
        """Return the user's predicted ratings of `items`. Profile edits affect lists, but not these."""
        return self.model.predict(user.to_profiles(self.item_parameters), self.relevance, np.zeros_like(items), items)

    def compute_item_similarity(self, item: int) -> FloatArray:
        """Return the cosine of every item's vector with that of `item`, shrunk towards 0 for vectors of small norm."""
        parameters = self.item_parameters
        norms = np.hypot(*self._quantized_index.norms.T)
        residual = take_or_zero(parameters.item_factors, np.array([item]))
        vector = (parameters.relevance[[item]] @ parameters.tag_factors + residual)[0]
        products = parameters.relevance @ (parameters.tag_factors @ vector)
        products[: len(parameters.item_factors)] += parameters.item_factors @ vector
        return np.asarray(products / np.maximum((norms + norms.mean() / 2) * norms[item], 1e-30))


def select_top_k(scores: NDArray[Any], count: int, *excluded: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the indices of up to `count` scores that are neither −∞ nor `excluded`, best first, last first on ties."""
    return ItemScores({ReasonKind.STANDING: scores}).select_top_k(build_mask(len(scores), *excluded), count)[0]


def _make_contiguous(parameters: ItemParameters) -> ItemParameters:
    return parameters._replace(
        tag_factors=np.ascontiguousarray(parameters.tag_factors, np.float32),
        item_factors=np.ascontiguousarray(parameters.item_factors, np.float32),
    )
