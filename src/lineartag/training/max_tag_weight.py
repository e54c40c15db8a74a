"""Calibrates the tag weight that fills most users' lists with the tag."""

import numpy as np

from lineartag.models.base import TrainingSet
from lineartag.models.pooled.model import PooledModel
from lineartag.models.signals import ItemSignals
from lineartag.numerics.arrays import build_mask
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.retrieval.user_vectors import SparseVector, UserParameters, UserVectors

SAMPLED_USER_COUNT = 200
TAGS_PER_USER = 5
LIST_LENGTH = 10
# A tag's items compete with the others among this many of a user's best. A tag that has nearly all of them is skipped.
CANDIDATE_COUNT = 50
# The weight must give the tag's items this many positions of a list, for this fraction of sampled (user, tag) pairs.
TARGET_POSITION_COUNT = 8
SUCCESS_RATE = 0.85
# It must also be at least the largest learned weight of this fraction of the users.
USER_COVERAGE = 0.98


def calibrate_max_tag_weight(model: PooledModel, data: TrainingSet, signals: ItemSignals | None) -> float:
    """Return `ItemParameters.max_tag_weight` for `model`, measured on a sample of the users of `data`."""
    rng = np.random.default_rng(0)
    users = np.sort(rng.permutation(np.unique(data.interactions.users))[:SAMPLED_USER_COUNT])
    interactions = data.interactions.take(np.isin(data.interactions.users, users))
    interactions = interactions._replace(users=np.searchsorted(users, interactions.users).astype(np.int32))
    profiles = model.fold_in(interactions, data.relevance, len(users))
    ranker = Ranker(model, data.relevance)
    if signals:
        ranker = ranker.apply_signals(signals)
    unclipped = ranker.item_parameters._replace(max_tag_weight=np.inf)
    by_tag = data.relevance.T.tocsr()
    common_tags = np.flatnonzero(np.diff(by_tag.indptr) >= 2 * LIST_LENGTH)

    required_weights = []
    largest_weights = []
    for user in range(len(users)):
        vectors = UserVectors.from_parameters(unclipped, UserParameters.from_profiles(profiles, user))
        scores = ranker.score_items(vectors)
        is_seen = build_mask(scores.item_count, interactions.items[interactions.users == user])
        largest_weights.append(np.abs(vectors.weights).max(initial=0))
        best_items, best_scores = scores.select_top_k(is_seen, CANDIDATE_COUNT)
        for tag in rng.permutation(common_tags)[:TAGS_PER_USER]:
            tagged_items, relevances = SparseVector.from_row(by_tag, tag)
            is_candidate = (relevances > 0) & ~is_seen[tagged_items]
            other_scores = best_scores[~np.isin(best_items, tagged_items)]
            if min(is_candidate.sum(), len(other_scores)) >= LIST_LENGTH:
                tagged_scores = scores.compute_totals(tagged_items[is_candidate].astype(np.intp))
                gaps = other_scores[LIST_LENGTH - TARGET_POSITION_COUNT] - tagged_scores
                increase = np.sort(gaps / relevances[is_candidate])[TARGET_POSITION_COUNT - 1]
                required_weights.append(vectors.weights[tag] + increase)
    if not required_weights:
        return float(max([model.max_tag_weight, *largest_weights]))
    return float(max(np.quantile(required_weights, SUCCESS_RATE), np.quantile(largest_weights, USER_COVERAGE)))
