"""Score components that consist of one pruned item-to-item matrix and a weight for each of a user's interactions."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from lineartag.models.config import ConfigT
from lineartag.models.pooled.component import ComponentInput, ScoreComponent, UserTerms
from lineartag.numerics.arrays import pad_matrix, split_entries
from lineartag.records import RatingScale


@dataclass(frozen=True, eq=False)
class SimilarityComponent(ScoreComponent[ConfigT]):
    """The term is Σ_j h_uj S_ji. A profile omits the interactions whose weight is 0."""

    similarity: csr_array

    @classmethod
    def create_untrained(cls, config: ConfigT, scale: RatingScale) -> Self:
        return cls(config, csr_array((0, 0), dtype=np.float32))

    def fold_in(self, data: ComponentInput) -> UserTerms:
        history = self._compute_history(data).copy()
        history.eliminate_zeros()
        return UserTerms(history=history)

    def attribute(self, data: ComponentInput) -> UserTerms:
        return UserTerms(history=split_entries(self._compute_history(data)))

    def get_similarity(self, item_count: int) -> csr_array:
        return pad_matrix(self.similarity.data, self.similarity.indices, self.similarity.indptr, item_count)

    @abstractmethod
    def _compute_history(self, data: ComponentInput) -> csr_array:
        """Return h, with an entry for every interaction."""
