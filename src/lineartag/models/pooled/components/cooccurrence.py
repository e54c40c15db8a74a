"""The share of an item's users who liked each other item, which ranks best for a user with very few interactions.

EASE and ALS remove what two items share only through their popularity or through heavy users. From one or two
interactions, that is most of what can be predicted.
"""

from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np
from scipy.sparse import csr_array

from lineartag.models.config import PositiveFloat, SmallPositiveInt
from lineartag.models.pooled.blend import GainPrior
from lineartag.models.pooled.component import ComponentInput, FitContext
from lineartag.models.pooled.similarity_component import SimilarityComponent
from lineartag.numerics.arrays import replace_values, scale_rows, select_most_frequent
from lineartag.numerics.parallel import map_in_threads
from lineartag.numerics.sparse_tables import unpack_matrix

# Users are sampled so that they have this many pairs of items in all, and only this many items are neighbours.
MAX_PAIRS = 1e9
MAX_ITEMS = 20_000
ROWS_PER_TASK = 256


class CooccurrenceConfig(msgspec.Struct, frozen=True):
    """The hyperparameters of `Cooccurrence`.

    Attributes:
        neighbor_count: The entries that are kept in each row of S.
        shrinkage: Pseudo-users of each item who liked nothing else.
        max_activity: The term falls linearly to 0 for a user with this many interactions, whom it then costs nothing.
    """

    neighbor_count: SmallPositiveInt = 100
    shrinkage: PositiveFloat = 10.0
    max_activity: PositiveFloat = 32.0


@dataclass(frozen=True, eq=False)
class Cooccurrence(SimilarityComponent[CooccurrenceConfig]):
    """The term is Σ_j x_uj S_ji. Each row of S has the largest share that it omits subtracted from it."""

    name = "cooccurrence"
    config_type = CooccurrenceConfig
    personal_prior = GainPrior(2, half_activity=1)
    fit_cost = 5

    def fit(self, data: ComponentInput, context: FitContext) -> Self:
        from lineartag.numerics.sparse_kernels import compute_gram_entries  # Fold-in does not need Numba.

        feedback = data.feedback
        items = select_most_frequent(feedback.item_activity, MAX_ITEMS)
        count = min(self.config.neighbor_count, len(items) - 1)
        if count < 1:
            return self
        step = int(np.square(np.diff(feedback.confidence.indptr), dtype=float).sum() / MAX_PAIRS) + 1
        users_by_item = feedback.confidence[::step][:, items].T.tocsr()
        users_by_item = scale_rows(users_by_item, 1 / (users_by_item.sum(axis=1) + self.config.shrinkage))
        operands = unpack_matrix(users_by_item), unpack_matrix(feedback.likes[::step][:, items])
        indices = np.arange(len(items), dtype=np.int32)
        item_count = data.relevance.shape[0]

        def compute_rows(start: int) -> csr_array:
            sources = items[start : start + ROWS_PER_TASK]
            shares = compute_gram_entries(indices[start : start + ROWS_PER_TASK], indices, *operands)
            np.fill_diagonal(shares[:, start:], 0)
            columns = np.argpartition(-shares, count, axis=1)[:, : count + 1]
            values = np.take_along_axis(shares, columns, axis=1)
            entries = (values - values[:, -1:]).ravel(), (np.repeat(sources, count + 1), items[columns].ravel())
            return csr_array(entries, (item_count, item_count))

        parts = map_in_threads(compute_rows, range(0, len(items), ROWS_PER_TASK))
        return replace(self, similarity=sum(parts, csr_array((item_count, item_count), dtype=np.float32)))

    def _compute_history(self, data: ComponentInput) -> csr_array:
        strength = data.feedback.strength
        fading = (1 - data.feedback.activity / self.config.max_activity).clip(min=0)
        return scale_rows(replace_values(strength, strength.data.clip(0, 1)), fading)
