"""The inputs and outputs of every model. Users, items and tags are indices.

    score(u, i, t) = baseline_i(t) + Σ_g q_ig · p_ug + δ_i · z_u + Σ_j h_uj · S_ji(t) + Σ_j c_uj · v_i
                                     tags              residual    history              history

p_u = W z_u + w_u is the visible profile. The last sum is over the user's latest items, and v_i is made of the columns
of Wᵀ q_i + δ_i from `profile_rank` on, which the other terms leave out. A model without one of these terms gives its
arrays no columns or no entries.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from lineartag.models.likes import is_counted_like
from lineartag.models.signals import ItemSignals, Likes
from lineartag.numerics.arrays import check_indices, concatenate_ranges, encode_pairs
from lineartag.numerics.sparse_tables import CompressedMatrix
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.records import RatingScale

ProgressCallback = Callable[[int, int], None]  # Receives the completed and the total number of steps.


def split_progress(progress: ProgressCallback | None, index: int, count: int) -> ProgressCallback | None:
    """Return the callback for stage `index` of `count` stages that have equal numbers of steps."""
    return progress and (lambda done, total: progress(index * total + done, count * total))


class Interactions(NamedTuple):
    """Feedback aggregated to one row for each pair of a user and an item. The rows may be in any order.

    Attributes:
        users: User indices.
        items: Item indices.
        ratings: The latest rating, where a like is the scale's maximum and a dislike its minimum. NaN if there is none.
        weights: 1 for a rating, plus the weights of the pair's views, clicks and saves. Positive.
        recency: The time decay, in (0, 1]. It is 1 unless the feedback policy has a half-life.
        times: The time of the pair's latest feedback, in Unix seconds.
        kinds: The kind of that feedback, as an index into `FEEDBACK_KINDS`.
        sequence: The row number of that feedback in the input, which orders a user's interactions of equal time.
        event_counts: The number of the pair's events.
        decayed_counts: The same, with each event multiplied by `VISIT_DECAY` for each later visit of the user.
    """

    users: IndexArray
    items: IndexArray
    ratings: FloatArray
    weights: FloatArray
    recency: FloatArray
    times: NDArray[np.float64]
    kinds: NDArray[np.uint8]
    sequence: IndexArray
    event_counts: NDArray[np.float16]
    decayed_counts: NDArray[np.float16]

    @classmethod
    def create(
        cls, users: ArrayLike, items: ArrayLike, ratings: ArrayLike, weights: ArrayLike = 1, recency: ArrayLike = 1
    ) -> "Interactions":
        """Return untimed ratings, in the order given. The arguments are broadcast against each other."""
        columns = np.broadcast_arrays(users, items, ratings, weights, recency, 0, 0)
        dtypes = (np.int32, np.int32, np.float32, np.float32, np.float32, np.float64, np.uint8)
        sequence = np.arange(len(columns[0]), dtype=np.int32)
        counts = np.ones(len(sequence), np.float16)
        return cls._make([*map(np.ndarray.astype, columns, dtypes), sequence, counts, counts])

    @classmethod
    def concatenate(cls, parts: Iterable["Interactions"]) -> "Interactions":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: NDArray[Any]) -> "Interactions":
        """Return the rows that an index array or a boolean mask selects."""
        return Interactions._make(column[rows] for column in self)

    def select_users(self, users: NDArray[np.integer]) -> "Interactions":
        """Return the rows of the sorted `users`, each renumbered by its index. The rows must be sorted by user."""
        starts = np.searchsorted(self.users, users.astype(np.int32))
        lengths = np.searchsorted(self.users, users.astype(np.int32), side="right") - starts
        indices = np.repeat(np.arange(len(users), dtype=np.int32), lengths)
        return self.take(concatenate_ranges(starts, lengths))._replace(users=indices)

    def sort_by_pair(self) -> "Interactions":
        """Return the rows sorted by user and then by item. Sorted rows are not copied."""
        keys = encode_pairs(self.users, self.items)
        return self if (keys[:-1] < keys[1:]).all() else self.take(np.argsort(keys, kind="stable"))

    def sort_by_time(self) -> "Interactions":
        """Return the rows sorted by user, with each user's in chronological order."""
        return self.take(np.lexsort((self.sequence, self.times, self.users)))

    def select_likes(self, scale: RatingScale) -> Likes:
        """Return the rows that the live signals count, sorted by user and then by time."""
        liked = self.take(is_counted_like(self.ratings, scale)).sort_by_time()
        return Likes(liked.users, liked.items, liked.times)

    def build_matrix(self, values: FloatArray, shape: tuple[int, int]) -> csr_array:
        """Return `values`, one for each row, as a matrix [users × items]. The rows must be sorted by pair."""
        indptr = np.searchsorted(self.users, np.arange(shape[0] + 1, dtype=np.int32)).astype(np.int32)
        return csr_array((values, self.items.astype(np.int32, copy=False), indptr), shape, np.float32)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The data of a fit or a fold-in.

    Attributes:
        interactions: The feedback.
        relevance: The catalogue's tags, q [items × tags]: float32, with sorted indices.
        user_count: An upper bound on the user indices.
        scale: The scale of the ratings.
    """

    interactions: Interactions
    relevance: csr_array
    user_count: int
    scale: RatingScale

    def __post_init__(self) -> None:
        check_indices(self.interactions.users, self.user_count, "user")
        check_indices(self.interactions.items, self.relevance.shape[0], "item")


class RecentHistory(NamedTuple):
    """Users' latest interactions, in rows by user, with the latest first. The default is one user without any.

    c_uj = scale · direction is the part of the user's factors from `profile_rank` on that is due to interaction j. It
    is quantised, since it only divides a score among reasons.
    """

    indptr: IndexArray = np.zeros(2, np.int32)  # [users + 1]
    items: IndexArray = np.empty(0, np.int32)
    is_liked: NDArray[np.bool_] = np.empty(0, bool)
    scales: FloatArray = np.empty(0, np.float32)
    directions: NDArray[np.int8] = np.empty((0, 0), np.int8)

    @classmethod
    def concatenate(cls, parts: Iterable["RecentHistory"]) -> "RecentHistory":
        indptrs, *columns = zip(*parts, strict=True)
        indptr = np.cumulative_sum(np.concatenate(list(map(np.diff, indptrs))), dtype=np.int32, include_initial=True)
        return cls(indptr, *map(np.concatenate, columns))

    def select_user(self, user: int) -> "RecentHistory":
        if not len(self.items):
            return RecentHistory()
        start, end = self.indptr[user : user + 2]
        return RecentHistory._make([np.array([0, end - start], np.int32), *(column[start:end] for column in self[1:])])

    def drop_items_from(self, item_count: int) -> "RecentHistory":
        """Return one user's history without the items that are newer than a catalogue of `item_count`."""
        if self.items.max(initial=-1) < item_count:
            return self
        is_known = self.items < item_count
        return RecentHistory._make(
            [np.array([0, is_known.sum()], np.int32), *(column[is_known] for column in self[1:])]
        )


class Profiles(NamedTuple):
    """The user side of the score, with a row for each user. A user without feedback has zeros."""

    bias: FloatArray  # b_u [users], used only for predicted ratings
    weights: csr_array  # w_u [users × tags]
    factors: FloatArray  # z_u [users × rank]
    history: csr_array  # h_u [users × (items · history slots)]
    recent: RecentHistory = RecentHistory()


class ItemParameters(NamedTuple):
    """The item side of the score, for a catalogue that may have items and tags newer than the fit.

    Attributes:
        baseline: The non-personalised score [items].
        relevance: q, or q · c for the adjusted model [items × tags].
        tag_factors: W [tags × rank].
        item_factors: δ [items × rank].
        item_similarities: S for each history slot [items × items]. A row is what one history entry adds to each item.
            The entry of `item` in `slot` has the index `item * history_slot_count + slot`.
        max_tag_weight: The p_ug that fills most users' lists with the tag. Learned weights are clipped to it.
        split_rank: The factors before this column and those from it on have different scales.
        history_rank: The number of factors, at the end, that are shown as history and are no part of the profile.
        live_baselines: The functions that return the other parts of the baseline [items], by the kind of their reason.
        live_similarity: Returns S(t), with a row for each of the first of a user's latest items.
    """

    baseline: FloatArray
    relevance: csr_array
    tag_factors: FloatArray
    item_factors: FloatArray
    item_similarities: tuple[csr_array, ...]
    max_tag_weight: float
    split_rank: int = 0
    history_rank: int = 0
    live_baselines: Mapping[str, Callable[[ItemSignals], FloatArray]] = {}
    live_similarity: Callable[[RecentHistory, ItemSignals], CompressedMatrix] | None = None

    @property
    def profile_rank(self) -> int:
        return int(self.tag_factors.shape[1]) - self.history_rank

    @property
    def history_slot_count(self) -> int:
        return len(self.item_similarities) or 1

    @property
    def history_size(self) -> int:
        return int(self.relevance.shape[0]) * self.history_slot_count

    @property
    def uses_signals(self) -> bool:
        return bool(self.live_baselines or self.live_similarity)


class Model(Protocol):
    """An immutable fit. The `relevance` argument is always the current catalogue's, as in `TrainingSet`."""

    @property
    def name(self) -> str:
        """The model's name in the registry."""

    @property
    def config(self) -> msgspec.Struct:
        """The hyperparameters of the fit."""

    def compute_item_parameters(self, relevance: csr_array, items: IndexArray | None = None) -> ItemParameters:
        """Return the item side of the score. `items` restricts the rows of baseline, relevance and item_factors."""

    def predict(self, profiles: Profiles, relevance: csr_array, users: IndexArray, items: IndexArray) -> FloatArray:
        """Return the predicted rating of each pair (users[n], items[n])."""

    def attribute(self, interactions: Interactions, relevance: csr_array) -> Profiles:
        """Return one user's profile in closed form, as a row for each of their `interactions`, sorted by item.

        The sum of the rows is close to what fold-in gives, and `recent` is the user's. This method imports no JAX.
        """

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return arrays that `np.save` stores without pickling. They include `name`, `format` and `config`."""
