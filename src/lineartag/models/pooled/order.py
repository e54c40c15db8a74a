"""The chronological order of each user's interactions."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lineartag.models.base import Interactions
from lineartag.numerics.types import IndexArray, TimeArray


class InteractionOrder(NamedTuple):
    """Every array but `rows` has a value for each interaction, in the order in which they were given."""

    rows: NDArray[np.intp]  # The indices that sort the interactions by user, and each user's chronologically.
    later_counts: IndexArray  # The number of the user's later interactions.
    ages: TimeArray  # The seconds until the user's latest interaction.
    gaps: TimeArray  # The seconds since the user's previous interaction. NaN for the first, and without times.

    @classmethod
    def from_interactions(cls, interactions: Interactions) -> Self:
        rows = np.lexsort((interactions.sequence, interactions.times, interactions.users))
        users = interactions.users[rows]
        times = interactions.times[rows]
        last_indices = np.cumsum(np.bincount(users))[users] - 1
        has_gap = (np.diff(users, prepend=-1) == 0) & (times != 0)
        inverse = np.empty_like(rows)
        inverse[rows] = np.arange(len(rows))
        return cls(
            rows=rows,
            later_counts=(last_indices[inverse] - inverse).astype(np.int32),
            ages=(times[last_indices] - times)[inverse],
            gaps=np.where(has_gap, np.diff(times, prepend=0), np.nan)[inverse],
        )

    def select_latest(self, times: TimeArray, count: int) -> NDArray[np.intp]:
        """Return the part of `rows` that is among the `count` latest of all users. Ties may add to that number."""
        if len(times) <= count:
            return self.rows
        return np.compress(times[self.rows] >= np.partition(times, -count)[-count], self.rows)

    def select_recent(self, count: int) -> NDArray[np.intp]:
        """Return the indices of each user's `count` latest interactions, sorted by user, with the latest first."""
        rows = self.rows[self.later_counts[self.rows] < count]
        later_counts = self.later_counts[rows]
        is_first = np.append(True, later_counts[:-1] == 0)[: len(rows)]
        first_indices = np.maximum.accumulate(np.arange(len(rows)) * is_first)
        return np.asarray(rows[first_indices + later_counts])
