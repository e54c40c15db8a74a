"""Training and test splits. Our models and the peers are evaluated on the same tasks, with the same metrics."""

import gzip
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.data import Data, Fold, load_release, load_tables
from lineartag.evaluation.metrics import EvaluationSplit, Lists, compute_metrics, select_lists
from lineartag.evaluation.trials import split_by_time
from lineartag.models.interactions import FEEDBACK_KINDS, FeedbackColumns, aggregate_feedback, assign_folds
from lineartag.numerics.types import IndexArray
from lineartag.ranking.retrieval.reasons import ReasonKind
from lineartag.ranking.retrieval.scores import ItemScores
from lineartag.records import FeedbackKind, FeedbackPolicy
from lineartag.tagging import Document
from lineartag.training.dataset import infer_rating_scale

Scorer = Callable[[Sequence[int]], NDArray[np.floating]]  # Returns some users' scores [users × items].

SCORES_PER_BLOCK = 1 << 20
LATE_SHARE = 0.2
ONLINE_FOLDS = 10
NEW_USER_RATING_COUNTS = (1, 3, 10)

Predictor = Callable[[IndexArray, IndexArray], NDArray[np.floating]]  # Ratings for pairs of users and items.


@dataclass(frozen=True, eq=False)
class Task:
    title: str
    columns: FeedbackColumns  # The training part in the file's order. Timed fits start from here.
    test: EvaluationSplit
    user_count: int
    excluded: NDArray[np.bool_] | None = None  # Items that are excluded from every list.

    @classmethod
    def from_split(
        cls,
        title: str,
        data: Data,
        train: FeedbackColumns,
        held_out: FeedbackColumns,
        excluded: NDArray[np.bool_] | None = None,
    ) -> "Task":
        policy = FeedbackPolicy(infer_rating_scale(data.ratings))
        test = EvaluationSplit(
            aggregate_feedback(train, policy),
            aggregate_feedback(held_out, policy),
            data.relevance,
            len(data.item_ids),
            policy.scale,
        )
        return cls(title, train, test, len(data.user_ids), excluded)

    @property
    def shape(self) -> tuple[int, int]:
        return self.user_count, self.test.known_item_count

    @cached_property
    def pairs(self) -> tuple[IndexArray, IndexArray]:
        """The users and items whose ratings `rmse` expects."""
        rated = self.test.select_rated()
        return rated.users, rated.items

    def compute_rmse(self, predicted: NDArray[np.floating]) -> float:
        error = compute_metrics(self.test, {}, predicted).rmse
        assert error is not None
        return error

    def compute_ndcg(self, scorer: Scorer, max_users: int | None = None) -> float:
        def allowed_scores(users: Sequence[int]) -> NDArray[np.floating]:
            return np.where(self.excluded, -np.inf, scorer(users))

        users = np.unique(self.test.select_liked(self.test.held_out).users)
        users = np.random.default_rng(0).permutation(users)[:max_users]
        gain = compute_metrics(
            self.test, compute_top_lists(scorer if self.excluded is None else allowed_scores, self.test, users)
        ).ndcg
        assert gain is not None
        return gain


def compute_top_lists(scorer: Scorer, split: EvaluationSplit, users: IndexArray) -> Lists:
    """Return the lists of `users` under any method's dense scores."""
    block_size = max(1, SCORES_PER_BLOCK // max(split.relevance.shape[0], 1))
    blocks = (scorer(users[start : start + block_size].tolist()) for start in range(0, len(users), block_size))
    return select_lists((ItemScores({ReasonKind.STANDING: row}) for block in blocks for row in block), split, users)


class Tasks:
    """Each is made when it is first asked for, so a run reads only the files that its rows need."""

    def __init__(self, directory: Path, fold: Fold) -> None:
        self._folder = directory
        self._fold = fold

    @cached_property
    def ml1m(self) -> Task:
        return _split_task("MovieLens 1M", self._ml1m, self._ml1m_held_out)

    @cached_property
    def ml1m_abstracts(self) -> list[Document]:
        """For each item, and empty where it has none."""
        with gzip.open(self._folder / "ml1m" / "abstracts.jsonl.gz") as file:
            texts = {row["item"]: row["text"] for row in map(json.loads, file)}
        return [Document("", texts.get(item, ""), "en") for item in self._ml1m.item_ids]

    @property
    def ml1m_tag_names(self) -> list[str]:
        return self._ml1m.tag_names

    @cached_property
    def goodbooks(self) -> Task:
        data = load_tables(self._folder / "goodbooks", ".csv.gz")
        return _split_task("goodbooks", data, self._fold.contains_pairs(data))

    @cached_property
    def unseen_items(self) -> Task:
        data = self._ml1m
        held_out = self._fold.contains(data.item_ids)[data.ratings.items]
        excluded = np.bincount(data.ratings.items[held_out], minlength=len(data.item_ids)) == 0
        return _split_task("MovieLens 1M, unseen items", data, held_out, excluded)

    @cached_property
    def views(self) -> Task:
        train = self.ml1m.columns
        kinds = np.full_like(train.kinds, FEEDBACK_KINDS.index(FeedbackKind.VIEW))
        views = train._replace(kinds=kinds, values=np.ones_like(train.values))
        return Task.from_split("MovieLens 1M as views", self._ml1m, views, self._ml1m.ratings.take(self._ml1m_held_out))

    @cached_property
    def before_online(self) -> Task:
        """`ml1m` without a tenth of its training ratings."""
        train = self.ml1m.columns
        early = train.take(assign_folds(train.users, train.items, ONLINE_FOLDS) != 0)
        return Task.from_split(
            "MovieLens 1M less a tenth", self._ml1m, early, self._ml1m.ratings.take(self._ml1m_held_out)
        )

    @cached_property
    def before_new_users(self) -> Task:
        """A fifth of the users are held out whole."""
        data = self._ml1m
        return _split_task("MovieLens 1M, new users", data, self._fold.contains(data.user_ids)[data.ratings.users])

    @cached_property
    def new_users(self) -> dict[int, Task]:
        """By how many ratings, drawn at random, each held-out user has given. All their others are the test."""
        data = self._ml1m
        users = self._ml1m.ratings.users
        order = np.lexsort((np.random.default_rng(0).random(len(users)), users))
        positions = np.empty_like(order)
        positions[order] = np.arange(len(users)) - np.searchsorted(users[order], users[order])
        is_new = np.isin(users, self.before_new_users.test.held_out.users)
        return {
            count: _split_task(
                f"MovieLens 1M, new users with {count} of their ratings", data, is_new & (positions >= count)
            )
            for count in NEW_USER_RATING_COUNTS
        }

    @cached_property
    def latest(self) -> Task:
        return self._split_by_time(self._small.ratings)

    @cached_property
    def before_latest(self) -> Task:
        """For tuning, since a split by time has no other folds."""
        return self._split_by_time(self.latest.columns)

    @cached_property
    def _ml1m(self) -> Data:
        return load_tables(self._folder / "ml1m", ".csv")

    @cached_property
    def _ml1m_held_out(self) -> NDArray[np.bool_]:
        return self._fold.contains_pairs(self._ml1m)

    @cached_property
    def _small(self) -> Data:
        return load_release(self._folder / "ml-latest-small")

    def _split_by_time(self, ratings: FeedbackColumns) -> Task:
        split = split_by_time(ratings, self._small.relevance, LATE_SHARE)
        return Task.from_split("ml-latest-small by time", self._small, split.train, split.test)


def _split_task(title: str, data: Data, held_out: NDArray[np.bool_], excluded: NDArray[np.bool_] | None = None) -> Task:
    return Task.from_split(title, data, data.ratings.take(~held_out), data.ratings.take(held_out), excluded)
