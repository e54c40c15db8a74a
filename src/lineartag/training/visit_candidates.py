"""The training data of the temporal blend: each held-out visit's best items, with the value of every term."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lineartag.models.pooled.blend import compute_gains
from lineartag.models.pooled.component import Candidates, ComponentInput
from lineartag.models.pooled.feature_component import FeatureComponent
from lineartag.models.pooled.model import PooledModel
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.training.timeline import VisitSample

SCORES_PER_BATCH = 1 << 20
# As in nDCG, a hit is worth less in a visit that has many. Together they weigh less than this many single hits.
MAX_VISIT_WEIGHT = 3
# A visit with only middling ratings has too little weight to be worth scoring.
MIN_LIKE_WEIGHT = 0.1


class CandidateLists(NamedTuple):
    """Only the visits that have a hit among their candidates."""

    # The terms that have a gain, in the order of the blend, and then the features of each `FeatureComponent`.
    values: FloatArray  # [visits × values × candidates]
    is_excluded: FloatArray  # Fills the list of a user who has too few items left [visits × candidates]
    hits: FloatArray  # [visits × candidates]
    activity: FloatArray  # [visits]


def select_candidate_lists(
    model: PooledModel, relevance: csr_array, items: IndexArray, visits: VisitSample, include_seen: bool
) -> CandidateLists | None:
    """Return the items that `model` ranks first for each visit, among the sorted `items` that were available."""
    likes = model.create_input(visits.targets, relevance, len(visits.users)).feedback.likes
    visits = visits.select_visits(np.flatnonzero(likes.sum(axis=1) >= MIN_LIKE_WEIGHT))
    components = model.components.values()
    feature_components = [component for component in components if isinstance(component, FeatureComponent)]
    coefficients = [component.coefficients for component in feature_components]
    candidates = {
        name: component.select_candidates(relevance, items)
        for name, component in model.components.items()
        if component.get_gain_priors()
    }
    count = min(model.config.blend.candidate_count, len(items))
    columns = items if len(items) < relevance.shape[0] else slice(None)
    available_times = visits.available_times[items]
    all_signals = visits.generate_signals()
    batch_size = max(1, SCORES_PER_BATCH // max(len(items), relevance.shape[1]))
    rows = []
    for start in range(0, len(visits.users), batch_size):
        batch = visits.select_visits(np.arange(start, min(start + batch_size, len(visits.users))))
        data = model.create_input(batch.histories, relevance, len(batch.users))
        terms = _score_terms(model, candidates, data)
        gains = compute_gains(model.blend, data.feedback.activity)
        scores = np.asarray(sum(gains[name][:, None] * term for name, term in terms.items()))
        is_excluded = available_times > batch.times[:, None]
        if not include_seen:
            is_excluded |= data.feedback.confidence[:, items].toarray() > 0
        hits = model.create_input(batch.targets, relevance, len(batch.users)).feedback.likes[:, items].toarray()
        hits *= ~is_excluded
        hits *= MAX_VISIT_WEIGHT / (np.maximum(hits.sum(axis=1, keepdims=True), 1) + MAX_VISIT_WEIGHT - 1)
        for index, signals in zip(range(len(batch.users)), all_signals, strict=False):
            features = [
                component.compute_features(data, index, signals)[:, columns] for component in feature_components
            ]
            totals = scores[index] + sum(map(np.matmul, coefficients, features))
            best = np.argpartition(np.where(is_excluded[index], np.inf, -totals), count - 1)[:count]
            if hits[index, best].any():
                blocks = [term[index] for term in terms.values()] + features
                values = np.vstack([block[..., best] for block in blocks])
                rows.append((values, is_excluded[index, best], hits[index, best], data.feedback.activity[index]))
    return CandidateLists._make(np.array(column, np.float32) for column in zip(*rows, strict=True)) if rows else None


def _score_terms(
    model: PooledModel, candidates: Mapping[str, Candidates], data: ComponentInput
) -> dict[str, FloatArray]:
    """Return each term that has a gain, before that gain, in the order of the blend [visits × items]."""
    terms: dict[str, FloatArray] = {}
    for name, component_candidates in candidates.items():
        component = model.components[name]
        terms |= component.score(component.fold_in(data), component_candidates, np.zeros(data.user_count, bool))
    return {name: np.broadcast_to(term, (data.user_count, term.shape[-1])) for name, term in terms.items()}
