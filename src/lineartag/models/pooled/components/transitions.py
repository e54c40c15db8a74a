"""A ridge regression that predicts a user's next item from the items just before it.

C_ji counts how often item i followed item j, decayed with their distance. The normal equations are then

    (D + G) S = C + reverse_weight · Cᵀ        D = diag(n) / (1 − decay²) + ridge
                                               G = (C + Cᵀ) · decay / (1 − decay²)

S takes one damped Jacobi step from D⁻¹ times the right side, which ranks as well as the exact solution and keeps every
matrix sparse.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import msgspec
import numpy as np
from scipy.sparse import csr_array, vstack

from lineartag.models.config import Fraction, PositiveFloat, SmallPositiveInt
from lineartag.models.pooled.blend import GainPrior
from lineartag.models.pooled.component import ComponentInput, FitContext
from lineartag.models.pooled.similarity_component import SimilarityComponent
from lineartag.numerics.arrays import keep_largest, replace_values, scale_rows
from lineartag.numerics.parallel import map_in_threads

STEP_SIZE = 0.6
# The entries in each row of G that the Jacobi step uses.
COUPLING_COUNT = 40
# Only this many of the site's latest interactions are counted, which bounds the memory of C.
MAX_INTERACTIONS = 3_000_000
ROWS_PER_TASK = 1_024


class TransitionsConfig(msgspec.Struct, frozen=True):
    """The hyperparameters of `Transitions`.

    Attributes:
        context_length: How many of a user's latest items predict the next one.
        decay: An item's weight is multiplied by this for each later item.
        reverse_weight: The weight of a pair of items in the opposite order.
        ridge: The regularisation of S.
        neighbor_count: The entries that are kept in each row of S.
    """

    context_length: Annotated[int, msgspec.Meta(ge=1, le=64)] = 10
    decay: Annotated[float, msgspec.Meta(ge=0.01, le=0.95)] = 0.6
    reverse_weight: Fraction = 0.5
    ridge: PositiveFloat = 100.0
    neighbor_count: SmallPositiveInt = 100


@dataclass(frozen=True, eq=False)
class Transitions(SimilarityComponent[TransitionsConfig]):
    """The term is Σ_j decay^(the user's items after j) · S_ji."""

    name = "transitions"
    config_type = TransitionsConfig
    personal_prior = GainPrior(10)
    requires_times = True
    fit_cost = 10
    is_subtask = True

    def fit(self, data: ComponentInput, context: FitContext) -> Self:
        config = self.config
        rows = data.order.select_latest(data.by_pair.times, MAX_INTERACTIONS)
        if not len(rows):
            return self
        users = data.by_pair.users[rows]
        items = data.by_pair.items[rows]
        weights = data.feedback.preference.data[rows].clip(0, 1)
        item_count = data.relevance.shape[0]
        counts = csr_array((item_count, item_count), dtype=np.float32)
        for distance in range(1, config.context_length + 1):
            sources = np.flatnonzero(users[distance:] == users[:-distance])
            values = weights[sources] * weights[sources + distance] * config.decay ** (distance - 1)
            counts += csr_array((values, (items[sources], items[sources + distance])), counts.shape)

        variance = 1 / (1 - config.decay**2)
        inverse_diagonal = (1 / (variance * np.bincount(items, weights, item_count) + config.ridge)).astype(np.float32)
        reversed_counts = counts.T.tocsr()
        initial = scale_rows(counts + config.reverse_weight * reversed_counts, inverse_diagonal)
        coupling = scale_rows(counts + reversed_counts, inverse_diagonal * (STEP_SIZE * config.decay * variance))
        tasks = [slice(start, start + ROWS_PER_TASK) for start in range(0, item_count, ROWS_PER_TASK)]
        pruned = vstack(map_in_threads(lambda task: keep_largest(initial[task], config.neighbor_count), tasks), "csr")

        def solve_rows(task: slice) -> csr_array:
            correction = keep_largest(coupling[task], COUPLING_COUNT) @ pruned
            return keep_largest(initial[task] - correction, config.neighbor_count)

        return replace(self, similarity=vstack(map_in_threads(solve_rows, tasks), "csr").sorted_indices())

    def _compute_history(self, data: ComponentInput) -> csr_array:
        later_counts = data.order.later_counts
        weights = self.config.decay**later_counts * (later_counts < self.config.context_length)
        preference = data.feedback.preference
        return replace_values(preference, preference.data.clip(0, 1) * weights.astype(np.float32))
