"""Top-k and rating metrics of a model, and of the popularity baseline, on held-out interactions."""

from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.models.base import Interactions, Model, Profiles, ProgressCallback
from lineartag.models.likes import is_relevant
from lineartag.models.signals import ItemSignals
from lineartag.numerics.arrays import build_mask
from lineartag.numerics.types import FloatArray, IndexArray, TimeArray
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.retrieval.reasons import ReasonKind
from lineartag.ranking.retrieval.scores import ItemScores
from lineartag.ranking.retrieval.user_vectors import SparseVector, UserParameters, UserVectors
from lineartag.records import RatingScale

LIST_LENGTH = 10
ITEM_MEAN_PSEUDO_RATINGS = 5
_DISCOUNTS = 1 / np.log2(np.arange(LIST_LENGTH) + 2)

Lists = dict[int, list[int]]  # Each user's best items, in order.


class Metrics(msgspec.Struct, frozen=True):
    """`rmse` is None without held-out ratings, and the others without a liked held-out item. The names are stored."""

    rmse: float | None
    ndcg: float | None
    recall: float | None
    coverage: float | None


class EvaluationSplit(NamedTuple):
    """Training and held-out interactions. Items from `known_item_count` on occur only in the latter."""

    train: Interactions
    held_out: Interactions
    relevance: csr_array
    known_item_count: int
    scale: RatingScale
    publish_times: TimeArray | None = None  # As in `ItemSignals`.

    def select_rated(self) -> Interactions:
        """Return the held-out interactions that have a rating."""
        return self.held_out.take(~np.isnan(self.held_out.ratings))

    def select_liked(self, interactions: Interactions) -> Interactions:
        return interactions.take(is_relevant(interactions.ratings, self.scale))


class EvaluationResult(NamedTuple):
    metrics: Metrics
    lists: Lists
    predicted: NDArray[np.floating]  # For the rows of `EvaluationSplit.select_rated()`.


def evaluate_model(
    model: Model,
    profiles: Profiles,
    split: EvaluationSplit,
    users: IndexArray,
    progress: ProgressCallback | None = None,
) -> EvaluationResult:
    """Measure the lists of `users`, and the predictions of all held-out ratings."""
    ranker = Ranker(model, split.relevance)
    if ranker.item_parameters.uses_signals:  # Without publish times, a fit drops the items' age.
        unknown_times = np.full(split.relevance.shape[0], np.inf)
        publish_times = unknown_times if split.publish_times is None else split.publish_times
        ranker = ranker.apply_signals(ItemSignals.from_likes(split.train.select_likes(split.scale), publish_times))
    parameters = (UserParameters.from_profiles(profiles, user) for user in users.tolist())
    scores = (ranker.score_items(UserVectors.from_parameters(ranker.item_parameters, user)) for user in parameters)
    lists = select_lists(scores, split, users, progress)
    rated = split.select_rated()
    predicted = predict_ratings(model, profiles, split.relevance, rated.users, rated.items)
    return EvaluationResult(compute_metrics(split, lists, predicted), lists, predicted)


def evaluate_popularity(split: EvaluationSplit, users: IndexArray) -> EvaluationResult:
    """Measure lists of the most liked items, and each item's shrunk mean rating as its prediction."""
    item_count = split.relevance.shape[0]
    like_counts = np.bincount(split.select_liked(split.train).items, minlength=item_count).astype(np.float64)
    lists = select_lists(repeat(ItemScores({ReasonKind.STANDING: like_counts}), len(users)), split, users)
    predicted = compute_item_means(split.train, item_count, split.scale)[split.select_rated().items]
    return EvaluationResult(compute_metrics(split, lists, predicted), lists, predicted)


def compute_item_means(train: Interactions, item_count: int, scale: RatingScale) -> NDArray[np.float64]:
    """Return each item's mean rating, shrunk towards the mean of all."""
    has_rating = ~np.isnan(train.ratings)
    items = train.items[has_rating]
    ratings = train.ratings[has_rating]
    mean = ratings.mean() if len(ratings) else scale.midpoint
    counts = np.bincount(items, minlength=item_count) + ITEM_MEAN_PSEUDO_RATINGS
    return np.asarray(mean + np.bincount(items, ratings - mean, item_count) / counts)


def predict_ratings(
    model: Model, profiles: Profiles, relevance: csr_array, users: IndexArray, items: IndexArray
) -> FloatArray:
    """Return the rating of each pair (users[n], items[n]). Users beyond `profiles` count as having no feedback."""
    is_known = users < len(profiles.bias)
    predicted = np.empty(len(users), np.float32)
    predicted[is_known] = model.predict(profiles, relevance, users[is_known], items[is_known])
    if not is_known.all():
        predicted[~is_known] = Ranker(model, relevance).predict_ratings(UserParameters(), items[~is_known])
    return predicted


def compute_metrics(split: EvaluationSplit, lists: Lists, predicted: NDArray[np.floating] | None = None) -> Metrics:
    """Return the metrics of `lists`, and of `predicted`, which has a value for each row of `split.select_rated()`.

    nDCG and recall are means over the users in `lists` who liked a held-out item.
    """
    rmse = None
    if predicted is not None and len(predicted):
        rmse = float(np.sqrt(np.mean(compute_squared_errors(split, predicted))))
    scores = compute_list_scores(split, lists)
    if not len(scores):
        return Metrics(rmse, None, None, None)
    ndcg, recall = np.mean(scores, axis=0).tolist()
    listed_items = {item for items in lists.values() for item in items}
    return Metrics(rmse, ndcg, recall, coverage=len(listed_items) / split.known_item_count)


def compute_squared_errors(split: EvaluationSplit, predicted: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the squared error of `predicted` for each row of `split.select_rated()`."""
    return np.square(split.select_rated().ratings - predicted.astype(np.float64))


def compute_list_scores(split: EvaluationSplit, lists: Lists) -> NDArray[np.float64]:
    """Return a row (nDCG, recall) for each user of `lists` who liked a held-out item, in the order of `lists`."""
    liked = _build_user_matrix(split.select_liked(split.held_out), split, np.array(list(lists), np.int32))
    scores = []
    for user, items in lists.items():
        relevant_items = set(SparseVector.from_row(liked, user).indices.tolist())
        if relevant_items:
            hits = [rank for rank, item in enumerate(items) if item in relevant_items]
            ndcg = _DISCOUNTS[hits].sum() / _DISCOUNTS[: len(relevant_items)].sum()
            scores.append((ndcg, len(hits) / len(relevant_items)))
    return np.array(scores, np.float64).reshape(-1, 2)


def select_lists(
    scores: Iterable[ItemScores], split: EvaluationSplit, users: IndexArray, progress: ProgressCallback | None = None
) -> Lists:
    """Rank all known items for each of `users` by their `scores`, except those of their training interactions."""
    seen = _build_user_matrix(split.train, split, users)
    lists = {}
    for user, user_scores in zip(users.tolist(), scores, strict=True):
        excluded = build_mask(user_scores.item_count, SparseVector.from_row(seen, user).indices)
        excluded[split.known_item_count :] = True
        lists[user] = user_scores.select_top_k(excluded, LIST_LENGTH)[0].tolist()
        if progress:
            progress(len(lists), len(users))
    return lists


def _build_user_matrix(interactions: Interactions, split: EvaluationSplit, users: IndexArray) -> csr_array:
    """Return which items each of `users` has in `interactions` [user indices × items]."""
    rows = np.isin(interactions.users, users)
    entries = (np.ones(rows.sum(), bool), (interactions.users[rows], interactions.items[rows]))
    return csr_array(entries, shape=(users.max(initial=0) + 1, split.relevance.shape[0]))
