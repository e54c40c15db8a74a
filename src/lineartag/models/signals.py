"""What is happening on the site now: decayed like counts, and who has just chosen what.

These signals are no part of a model version. The recommender derives them from the stream, and a refit from the
feedback as it stood before each held-out visit. Their clock is the site's latest like, not the wall clock, so that
imported history behaves as it did live. A like is one that the popular list counts, once for each user and item.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lineartag.numerics.arrays import encode_pairs, pad_array, renumber_indices
from lineartag.numerics.types import FloatArray, IndexArray, TimeArray

# From 30 minutes to 85 days.
HALF_LIFE_SECONDS = 1_800 * 4.0 ** np.arange(7)
# Co-visitation is counted over this many of the site's latest likes.
WINDOW_SIZE = 50_000
# Smaller values become 0, since arithmetic on subnormal numbers is slow.
_MIN_COUNT = 1e-6
_MAX_HALF_LIVES = 40
_EARLIEST_TIME = -1e12


class Likes(NamedTuple):
    """Each user's rows are in chronological order."""

    users: NDArray[np.integer] = np.empty(0, np.int64)
    items: IndexArray = np.empty(0, np.int32)
    times: TimeArray = np.empty(0)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> "Likes":
        return Likes._make(column[rows] for column in self)

    def append_rows(self, other: "Likes") -> "Likes":
        return Likes._make(map(np.concatenate, zip(self, other, strict=True)))

    def select_latest(self, count: int) -> "Likes":
        """Return the latest `count` rows, in their present order. On a tie, the last rows are the latest."""
        if len(self.times) <= count:
            return self
        cutoff = np.partition(self.times, -count)[-count]
        is_selected = self.times > cutoff
        is_selected[np.flatnonzero(self.times == cutoff)[np.count_nonzero(is_selected) - count :]] = True
        return self.take(is_selected)


def compute_decays(ages: ArrayLike, half_lives: TimeArray = HALF_LIFE_SECONDS) -> FloatArray:
    """Return 0.5^(age / half-life) [half-lives × ages]. A negative age counts as 0."""
    exponents = np.outer((1 / half_lives).astype(np.float32), np.maximum(ages, 0).astype(np.float32))
    is_positive = exponents < _MAX_HALF_LIVES
    return np.exp2(-exponents, out=np.zeros_like(exponents), where=is_positive)


class DecayedCounts(NamedTuple):
    """Each item's events, decayed to the Unix time `clock` with each of `half_lives`."""

    clock: float = _EARLIEST_TIME
    values: FloatArray = np.empty((len(HALF_LIFE_SECONDS), 0), np.float32)  # [half-lives × items]
    half_lives: TimeArray = HALF_LIFE_SECONDS

    @classmethod
    def create_empty(cls, half_lives: TimeArray, item_count: int) -> Self:
        return cls(values=np.zeros((len(half_lives), item_count), np.float32), half_lives=half_lives)

    def add_events(self, items: IndexArray, times: TimeArray, weights: NDArray[np.integer] | int = 1) -> Self:
        """Return the counts with these events added, at the time of the latest event so far."""
        if not len(items):
            return self
        clock = max(self.clock, float(times.max()))
        values = self.resize_items(max(self.values.shape[1], int(items.max()) + 1)).values
        values = values * compute_decays([clock - self.clock], self.half_lives)
        changed_items, columns = renumber_indices(items, values.shape[1])
        decays = compute_decays(clock - times, self.half_lives) * weights
        values[:, changed_items] += np.array([np.bincount(columns, row) for row in decays])
        values *= values > _MIN_COUNT
        return self._replace(clock=clock, values=values)

    def resize_items(self, item_count: int) -> Self:
        """Return the counts of the first `item_count` items, with zeros for new ones."""
        if item_count == self.values.shape[1]:
            return self
        return self._replace(values=pad_array(self.values[:, :item_count], len(self.values), item_count))


class LikeIndex(NamedTuple):
    """Likes, in which both an item's latest occurrences and their neighbours in a user's history can be looked up."""

    users: NDArray[np.int64]  # Each user's rows are consecutive and chronological.
    items: IndexArray
    ranks: IndexArray  # Each row's index in the chronological order of all rows.
    keys: NDArray[np.int64]  # The pair keys of (item, rank), sorted.
    rows_by_rank: IndexArray

    @classmethod
    def from_likes(cls, likes: Likes) -> Self:
        likes = likes.take(np.argsort(likes.users, kind="stable"))
        rows_by_rank = np.argsort(likes.times, kind="stable").astype(np.int32)
        ranks = np.empty_like(rows_by_rank)
        ranks[rows_by_rank] = np.arange(len(ranks))
        keys = np.sort(encode_pairs(likes.items, ranks))
        return cls(likes.users.astype(np.int64), likes.items.astype(np.int32), ranks, keys, rows_by_rank)


class ItemSignals(NamedTuple):
    """The live signals of a catalogue at one moment.

    Attributes:
        counts: The likes of every item.
        publish_times: When each item was published or else created [items]. Infinite if neither is known.
        likes: The latest likes. In a replay, it holds later ones too.
        like_count: Only the likes with a lower rank have happened.
    """

    counts: DecayedCounts
    publish_times: TimeArray
    likes: LikeIndex
    like_count: int

    @classmethod
    def from_likes(cls, likes: Likes, publish_times: TimeArray) -> Self:
        """Return the signals after `likes`, which are all those of the site."""
        counts = DecayedCounts().add_events(likes.items, likes.times).resize_items(len(publish_times))
        index = LikeIndex.from_likes(likes.select_latest(WINDOW_SIZE))
        return cls(counts, publish_times, index, len(index.items))
