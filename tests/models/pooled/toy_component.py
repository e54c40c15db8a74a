"""A complete score component, which predicts the next item from the order of a user's interactions."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np
from scipy.sparse import csr_array

from lineartag.models.config import Fraction
from lineartag.models.pooled.blend import GainPrior
from lineartag.models.pooled.component import ScoreComponent, UserTerms


class TransitionsConfig(msgspec.Struct, frozen=True):
    decay: Fraction = 0.5  # Of an item's weight, for each later interaction.


@dataclass(frozen=True, eq=False)
class Transitions(ScoreComponent[TransitionsConfig]):
    name = "toy_transitions"
    config_type = TransitionsConfig
    personal_prior = GainPrior(0.5)

    probabilities: csr_array  # That the column's item follows the row's [items × items]

    @classmethod
    def create_untrained(cls, config, scale):
        return cls(config, csr_array((0, 0), dtype=np.float32))

    def fit(self, data, context):
        users, items, *_ = data.interactions.sort_by_time()
        is_same_user = users[:-1] == users[1:]
        sources = items[:-1][is_same_user]
        weights = 1 / (1 + np.bincount(sources)[sources])
        shape = (data.relevance.shape[0],) * 2
        return replace(self, probabilities=csr_array((weights, (sources, items[1:][is_same_user])), shape, "f4"))

    def fold_in(self, data):
        return self._build_history(data, data.interactions.users, data.user_count)

    def attribute(self, data):
        count = len(data.interactions.users)
        return self._build_history(data, np.arange(count), count)

    def get_similarity(self, item_count):
        similarity = self.probabilities.copy()
        similarity.resize(item_count, item_count)
        return similarity

    def _build_history(self, data, rows, row_count):
        interactions = data.interactions
        order = np.lexsort((interactions.sequence, interactions.times, interactions.users))
        users = interactions.users[order]
        later_counts = np.searchsorted(users, users, side="right") - 1 - np.arange(len(users))
        entries = (self.config.decay**later_counts, (rows[order], interactions.items[order]))
        return UserTerms(history=csr_array(entries, (row_count, data.relevance.shape[0]), "f4"))
