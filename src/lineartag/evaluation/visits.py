"""The lists that a model and the simple baselines would have shown just before each of some visits."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.evaluation.metrics import LIST_LENGTH, EvaluationSplit, Lists
from lineartag.models.base import Model, Profiles
from lineartag.models.signals import HALF_LIFE_SECONDS
from lineartag.numerics.arrays import encode_pairs
from lineartag.ranking.retrieval.ranker import Ranker, select_top_k
from lineartag.ranking.retrieval.user_vectors import UserParameters, UserVectors
from lineartag.records import RatingScale
from lineartag.training.timeline import VisitSample


def rank_visits(
    model: Model,
    profiles: Profiles,
    relevance: csr_array,
    visits: VisitSample,
    indices: NDArray[np.integer],
    include_seen: bool = False,
) -> Lists:
    """Return the recommender's list for each of the sorted `indices`. `profiles` are those of `visits.histories`."""
    ranker = Ranker(model, relevance)
    lists = {}
    for index, signals in zip(indices.tolist(), visits.generate_signals(indices), strict=True):
        ranker = ranker.apply_signals(signals)
        user = UserVectors.from_parameters(ranker.item_parameters, UserParameters.from_profiles(profiles, index))
        excluded = find_excluded_items(visits, index, include_seen)
        lists[index] = ranker.score_items(user).select_top_k(excluded, LIST_LENGTH)[0].tolist()
    return lists


def rank_by_recent_likes(visits: VisitSample, indices: NDArray[np.integer]) -> list[Lists]:
    """Return lists of the most liked unseen items, for each half-life and each of the sorted `indices`."""
    all_lists: list[Lists] = [{} for _ in HALF_LIFE_SECONDS]
    for index, signals in zip(indices.tolist(), visits.generate_signals(indices), strict=True):
        excluded = find_excluded_items(visits, index)
        for lists, counts in zip(all_lists, signals.counts.values, strict=True):
            lists[index] = select_top_k(counts, LIST_LENGTH, excluded).tolist()
    return all_lists


def find_excluded_items(visits: VisitSample, index: int, include_seen: bool = False) -> NDArray[np.bool_]:
    """Return a mask of the items that were not yet published at visit `index`, or that its user had seen."""
    excluded: NDArray[np.bool_] = visits.available_times > visits.times[index]
    if not include_seen:
        excluded[visits.histories.select_users(np.array([index])).items] = True
    return excluded


def build_visit_split(
    visits: VisitSample, relevance: csr_array, scale: RatingScale, drop_repeats: bool = False
) -> EvaluationSplit:
    """Return the split in which each visit is a user. `drop_repeats` omits its feedback on items that it had seen."""
    histories = visits.histories
    targets = visits.targets
    if drop_repeats:
        seen_keys = encode_pairs(histories.users, histories.items)
        targets = targets.take(~np.isin(encode_pairs(targets.users, targets.items), seen_keys))
    return EvaluationSplit(histories, targets, relevance, relevance.shape[0], scale)
