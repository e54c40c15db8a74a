"""The paper's models in which every item has every feature. They are used only for evaluation, and never stored.

soft      the three models of `model`, with q_ig = 0.7 for an applied tag and 0.1 for any other
rsvd      r̂_ui =                 q̂_i · p̂_u
rsvd-b    r̂_ui = μ + b_i + b_u + q̂_i · p̂_u    with as many latent factors as there are tags
"""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.models.base import ItemParameters, Profiles
from lineartag.models.paper.model import PaperModel
from lineartag.numerics.arrays import select_rows, take_or_zero
from lineartag.numerics.types import FloatArray, IndexArray

APPLIED_RELEVANCE = np.float32(0.7)
UNAPPLIED_RELEVANCE = np.float32(0.1)


def soften_relevance(relevance: csr_array) -> FloatArray:
    """Return the soft q [items × tags]. Any relevance above 0 counts as an applied tag."""
    return np.where((relevance > 0).toarray(), APPLIED_RELEVANCE, UNAPPLIED_RELEVANCE)


class DenseModel(PaperModel):
    def to_arrays(self) -> NoReturn:
        raise InvalidInputError("soft relevances and latent factors are for evaluation only, and cannot be stored")


@dataclass(frozen=True, eq=False, kw_only=True)
class SoftModel(DenseModel):
    """A model whose methods take the applied tags as `relevance`, and soften them."""

    adjustment_offsets: FloatArray  # c_ig − 1 [items × tags]

    def adjust_relevance(self, relevance: csr_array, items: IndexArray) -> csr_array:
        return csr_array(self._compute_item_vectors(relevance, items))

    def _compute_item_vectors(self, relevance: csr_array, items: IndexArray) -> FloatArray:
        vectors = soften_relevance(relevance)
        vectors[:, : self.adjustment_offsets.shape[1]] *= 1 + take_or_zero(self.adjustment_offsets, items)
        return vectors

    def _dot_pairs(self, profiles: Profiles, relevance: csr_array, users: IndexArray, items: IndexArray) -> FloatArray:
        unique_users, inverse = np.unique(users, return_inverse=True)
        weights = profiles.weights[unique_users].toarray()
        vectors = self._compute_item_vectors(relevance[items], items)[:, : weights.shape[1]]
        return np.asarray(np.vecdot(weights[inverse], vectors))


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentModel(DenseModel):
    item_factors: FloatArray  # q̂_i [items × rank]

    def compute_item_parameters(self, relevance: csr_array, items: IndexArray | None = None) -> ItemParameters:
        tag_factors = np.zeros((relevance.shape[1], self.item_factors.shape[1]), np.float32)
        item_factors = take_or_zero(self.item_factors, select_rows(relevance, items)[1])
        without_factors = super().compute_item_parameters(relevance, items)
        return without_factors._replace(tag_factors=tag_factors, item_factors=item_factors)

    def _dot_pairs(self, profiles: Profiles, relevance: csr_array, users: IndexArray, items: IndexArray) -> FloatArray:
        return np.asarray(np.vecdot(profiles.factors[users], take_or_zero(self.item_factors, items)))
