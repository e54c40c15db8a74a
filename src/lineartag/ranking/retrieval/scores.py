"""Every item's score as a sum of terms, with top-k selection and the decomposition of a score into reasons."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lineartag.models.base import ItemParameters
from lineartag.numerics.sparse_tables import CompressedMatrix, RelevanceIndex
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.ranking.retrieval.quantized_index import QuantizedIndex
from lineartag.ranking.retrieval.reasons import (
    MODEL_TERM_KEY,
    REASON_KINDS,
    ReasonKey,
    ReasonKind,
    ReasonLimit,
    ReasonTable,
)
from lineartag.ranking.retrieval.user_vectors import UserVectors

ScoreParts = Mapping[ReasonKind, NDArray[np.floating[Any]]]

_NO_FACTORS = np.empty(0), np.empty((0, 0), np.float32), np.empty(0, np.float32)
_NO_CONTRIBUTIONS = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32)


class HistoryTerm(NamedTuple):
    """Σ weight · similarity[entry // slot_count], over the entries for which entry % slot_count is `slot`."""

    similarity: CompressedMatrix
    entries: IndexArray
    weights: FloatArray
    slot: int = 0
    slot_count: int = 1


class ModelTerms(NamedTuple):
    """The terms of a model's score, other than the tags."""

    items: ItemParameters
    user: UserVectors
    base: NDArray[np.float64]  # The sum of the parts.
    histories: Sequence[HistoryTerm]  # A row of their similarities is an item.
    live_history: HistoryTerm | None  # A row of its similarity is a row of `user.recent`.
    quantized_index: QuantizedIndex | None  # Which prunes top-k selection. None if the user's factors are all zero.


class ItemScores:
    """score = Σ parts + relevance @ tag weights + the model's history and factor terms

    Args:
        parts: The terms that have one value per item, in the order of ReasonKind.
        tags: The relevance [items × tags] and the tag weights.
        model: The other terms of a personalised score.
    """

    def __init__(
        self,
        parts: ScoreParts,
        tags: tuple[RelevanceIndex, NDArray[np.float64]] = (RelevanceIndex(), np.empty(0)),
        model: ModelTerms | None = None,
    ) -> None:
        from lineartag.ranking.retrieval import kernels, reason_kernels

        relevance, self._tag_weights = tags
        self._kernels = kernels
        self._reason_kernels = reason_kernels
        self._parts = parts
        self._relevance = relevance.by_item
        self._model = model
        self._quantized_index = model.quantized_index if model else None
        base = model.base if model else np.ascontiguousarray(reduce(np.add, parts.values()), np.float64)
        self.item_count = len(base)
        sparse_weights = self._tag_weights
        factors = _NO_FACTORS
        if model and self._quantized_index:
            sparse_weights = sparse_weights - model.user.profile_weights
            factors = model.user.factor_weights, model.items.item_factors, model.user.factors
        sparse_scores = kernels.compute_tag_scores(self.item_count, sparse_weights, *relevance)
        for history in filter(None, [*model.histories, model.live_history] if model else ()):
            kernels.add_history_scores(sparse_scores, *history)
        self._terms = base, sparse_scores, self._relevance, *factors

    @cached_property
    def totals(self) -> NDArray[np.float64]:
        """Every item's score. `select_top_k` is much faster than sorting this."""
        return self.compute_totals(np.arange(self.item_count))

    def compute_totals(self, items: NDArray[np.intp]) -> NDArray[np.float64]:
        return self._kernels.compute_totals(items, self._terms)

    def select_top_k(self, excluded: NDArray[np.bool_], count: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Return up to `count` items outside the mask `excluded` and their scores, best first, newest first on ties."""
        count = min(count, self.item_count)
        if count <= 0:
            return np.empty(0, np.intp), np.empty(0)
        if self._quantized_index is None:
            return self._kernels.scan_top_k(excluded, count, *self._terms[:2])
        return self._kernels.search_top_k(excluded, count, self._terms, tuple(self._quantized_index))

    def compute_reasons(self, items: NDArray[np.intp], limit: ReasonLimit) -> ReasonTable:
        """Decompose the scores of the distinct `items`. Each item's contributions sum to its score."""
        item_factors, user_factors = self._terms[-2:]
        profile_factors = user_factors[: self._model.items.profile_rank] if self._model else user_factors
        residuals = self._kernels.compute_residuals(items, item_factors, profile_factors)
        contributions = [_NO_CONTRIBUTIONS, *(self._collect_contributions(self._model, items) if self._model else ())]
        columns = map(np.concatenate, zip(*contributions, strict=True))
        starts, codes, values, tag_magnitude, history_magnitude = self._reason_kernels.build_reasons(
            items,
            self._relevance,
            self._tag_weights,
            history_terms=self._reason_kernels.group_history_terms(len(items), self.item_count, *columns),
            part_codes=_encode_parts(MODEL_TERM_KEY if self._model else 0, *self._parts),
            parts=np.array([residuals, *(part[items] for part in self._parts.values())]),
            max_count=2**31 if limit.max_count is None else limit.max_count,
            include_all_tags=limit.include_all_tags,
            kind_count=len(REASON_KINDS),
        )
        other_magnitude = history_magnitude + sum(map(abs, residuals.tolist()))
        tag_share = tag_magnitude / (tag_magnitude + other_magnitude) if tag_magnitude else 0.0
        return ReasonTable(starts.tolist(), codes.tolist(), values, tag_share)

    def _collect_contributions(self, model: ModelTerms, items: NDArray[np.intp]) -> list[tuple[Any, Any, Any]]:
        """Return what the user's past items add to `items`, in `Contributions` for each term."""
        kernels = self._reason_kernels
        recent = model.user.recent
        contributions = [kernels.collect_history_terms(items, self.item_count, *term) for term in model.histories]
        if model.live_history:
            positions, rows, values = kernels.collect_history_terms(items, self.item_count, *model.live_history)
            contributions.append((positions, recent.items[rows], values))
        if model.items.history_rank and len(recent.items):
            factors = model.items.tag_factors, model.items.item_factors, model.user.factors[model.items.profile_rank :]
            rows = recent.items, recent.scales, recent.directions
            contributions.append(kernels.collect_factor_terms(items, self._relevance, *factors, *rows))
        return contributions


@cache
def _encode_parts(key: int, *kinds: ReasonKind) -> NDArray[np.intp]:
    """Return the codes of the latent residual and of `kinds`."""
    return np.array([ReasonKey(kind, key).to_code() for kind in (ReasonKind.ADJUSTMENT, *kinds)])
