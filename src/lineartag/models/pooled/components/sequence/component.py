"""The recurrence as a score component."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from lineartag.models.pooled.blend import GainPrior
from lineartag.models.pooled.component import (
    MAX_RECENT_COUNT,
    ComponentInput,
    FitContext,
    ItemFactors,
    ScoreComponent,
    UserTerms,
)
from lineartag.models.pooled.components.sequence.network import (
    Network,
    SequenceConfig,
    compute_gates,
    compute_inverse_rms,
    embed_contexts,
    encode_contexts,
    normalize_vectors,
)
from lineartag.models.pooled.components.sequence.parameters import TrainingState, initialize_network
from lineartag.models.pooled.tag_regression import regress_on_tags
from lineartag.numerics.arrays import scatter_rows, take_or_zero
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.records import RatingScale


@dataclass(frozen=True, eq=False)
class Sequence(ScoreComponent[SequenceConfig]):
    """The two terms add up to the logit of the next item.

    The baseline is the logarithm of 1 plus the item's interactions, so the personal term z_u · v_i is a lift over
    popularity. It is therefore near 0 for a new item, which is left to the live signals.
    """

    name = "sequence"
    config_type = SequenceConfig
    baseline_prior = GainPrior(0.5)
    personal_prior = GainPrior(0.5)
    requires_times = True
    recent_count = MAX_RECENT_COUNT
    fit_cost = 300
    is_subtask = True
    uses_warm_start = True

    network: Network
    state: TrainingState
    tag_factors: FloatArray  # W [tags × rank]
    item_factors: FloatArray  # δ [items × rank]
    log_counts: FloatArray  # [items]

    @classmethod
    def create_untrained(cls, config: SequenceConfig, scale: RatingScale) -> Self:
        table = np.zeros((0, config.rank), np.float32)
        state = TrainingState.create_empty(config.rank)
        return cls(config, initialize_network(config, 0), state, table, table, np.zeros(0, np.float32))

    def fit(self, data: ComponentInput, context: FitContext) -> Self:
        if len(data.interactions.users) < self.config.min_interactions and not len(self.state.items):
            return self
        from lineartag.models.pooled.components.sequence.training import fit_network

        network = self.network if len(self.state.items) else initialize_network(self.config, len(data.by_pair.users))
        network, state, vectors = fit_network(data, self.config, network, self.state, context.progress)
        item_count = data.relevance.shape[0]
        counts = np.bincount(data.interactions.items, minlength=item_count).astype(np.float32)
        item_weights = scatter_rows(np.ones(len(vectors), np.float32), state.items, item_count)
        vectors = scatter_rows(vectors, state.items, item_count)
        tag_factors, item_factors = regress_on_tags(vectors, data.relevance, item_weights)
        return type(self)(self.config, network, state, tag_factors, item_factors, np.log1p(counts))

    def fold_in(self, data: ComponentInput) -> UserTerms:
        """Unroll the recurrence, so that z is a sum with a term for each of `data.recent`."""
        items = data.recent.items
        vectors = self.get_factors().compute_vectors(data.relevance, items)
        inputs = normalize_vectors(vectors) + embed_contexts(self.network, encode_contexts(data, data.recent_rows))
        gates = compute_gates(self.network, inputs)
        users = data.by_pair.users[data.recent_rows]
        latest_rows = data.recent.indptr[users]
        # An update is multiplied by the decays of the user's later rows, which precede it.
        log_decays = np.log(np.maximum(gates.decays, 1e-6))
        log_products = np.cumsum(log_decays, axis=0, dtype=np.float64) - log_decays
        retained = np.exp(np.maximum(log_products - log_products[latest_rows], -30), dtype=np.float32)
        terms = (gates.outputs[latest_rows] * retained * gates.updates) @ self.network.output_weights
        terms[latest_rows] += inputs[latest_rows]
        entries = (np.ones_like(items, np.float32), np.arange(len(items)), data.recent.indptr)
        totals = csr_array(entries, (data.user_count, len(items))) @ terms
        scales = compute_inverse_rms(totals)
        return UserTerms(factors=totals * scales, recent_factors=terms * scales[users])

    def attribute(self, data: ComponentInput) -> UserTerms:
        terms = self.fold_in(data)
        factors = scatter_rows(np.asarray(terms.recent_factors), data.recent_rows, len(data.by_pair.users))
        return terms._replace(factors=factors)

    def compute_baseline(self, relevance: csr_array, items: IndexArray) -> FloatArray:
        return take_or_zero(self.log_counts, items)

    def get_factors(self) -> ItemFactors:
        scale = 1 / (self.config.rank * self.config.temperature)
        return ItemFactors(self.tag_factors, self.item_factors, scale, is_history=True)
