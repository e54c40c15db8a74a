"""Tag weights counted from a user's own interactions. They need no fit, so they serve new deployments and new tags.

    w_ug = (Σ_j x_uj q_jg − share_g Σ_j x_uj) · support_ug · rarity_g · novelty_g · reach_g

The first factor is how much more of the tag the user chose than the average user would have. Reach is small for a tag
on one or two items, which does not generalise beyond them.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.models.config import Fraction, PositiveFloat, SmallPositiveInt
from lineartag.models.pooled.blend import PRIOR_ACTIVITY, GainPrior
from lineartag.models.pooled.component import ComponentInput, FitContext, ScoreComponent, UserTerms, create_empty_array
from lineartag.models.pooled.tag_regression import RARE_TAG_ITEM_COUNT
from lineartag.numerics.arrays import (
    encode_entries,
    keep_largest,
    lookup_sorted,
    replace_values,
    scatter_columns,
    take_or_zero,
)
from lineartag.numerics.types import FloatArray


class TagAffinityConfig(msgspec.Struct, frozen=True):
    """The hyperparameters of `TagAffinity`.

    Attributes:
        max_weights: How many weights a user keeps: those of the largest magnitude.
        half_support: Support is 1/2 when this many of the user's items have the tag. One item's tags may be noise.
        common_tag_items: Rarity falls with the square root of a tag's item count, from about this count.
        half_novelty: Novelty is halfway to its minimum when the tag's items have this many interactions, from which
            the factor models learn the tag instead.
        min_novelty: The lower bound of novelty.
    """

    max_weights: SmallPositiveInt = 100
    half_support: PositiveFloat = 2.0
    common_tag_items: PositiveFloat = 20.0
    half_novelty: PositiveFloat = 100.0
    min_novelty: Fraction = 0.1


@dataclass(frozen=True, eq=False)
class TagAffinity(ScoreComponent[TagAffinityConfig]):
    """The term is Σ_g w_ug q_ig. The fit only counts how common each tag is."""

    name = "tag_affinity"
    config_type = TagAffinityConfig
    stored_name = "usage"
    stored_names: ClassVar = {"item_counts": "items", "activity": "events", "shares": "share"}
    personal_prior = GainPrior(1, half_activity=PRIOR_ACTIVITY, logit_scale=10)
    is_essential = True

    item_counts: FloatArray = field(default_factory=create_empty_array)  # Σ_i q_ig [tags]
    activity: FloatArray = field(default_factory=create_empty_array)  # Σ_i n_i q_ig [tags]
    shares: FloatArray = field(default_factory=create_empty_array)  # The mean q_ig of a chosen item [tags]

    def fit(self, data: ComponentInput, context: FitContext) -> Self:
        strengths = np.maximum(data.feedback.strength.sum(axis=0), 0)
        return replace(
            self,
            item_counts=data.relevance.sum(axis=0),
            activity=data.feedback.item_activity @ data.relevance,
            shares=strengths @ data.relevance / (strengths.sum() + data.feedback_config.smoothing_count),
        )

    def fold_in(self, data: ComponentInput) -> UserTerms:
        return UserTerms(tag_weights=self._compute_weights(*self._select_inputs(data)))

    def attribute(self, data: ComponentInput) -> UserTerms:
        strength, is_counted, relevance = self._select_inputs(data)
        weights = self._compute_weights(strength, is_counted, relevance)
        tags = weights.indices
        excess = strength.data[:, None] * (relevance[:, tags].toarray() - take_or_zero(self.shares, tags))
        totals = excess.sum(axis=0)
        scales = np.divide(weights.data, totals, out=np.zeros_like(totals), where=totals != 0)
        return UserTerms(tag_weights=scatter_columns(excess * scales, tags, weights.shape[1]))

    def _compute_weights(self, strength: csr_array, is_counted: NDArray[np.bool_], relevance: csr_array) -> csr_array:
        """Return w [users × tags]. `relevance` has a row for each column of `strength`."""
        config = self.config
        totals = strength @ relevance
        totals.sort_indices()
        counts = replace_values(strength, is_counted.astype(np.float32)) @ relevance
        counts.sort_indices()
        all_users = np.arange(totals.shape[0])
        users = np.repeat(all_users, np.diff(totals.indptr))
        tags = totals.indices
        count = lookup_sorted(encode_entries(counts, all_users), counts.data, encode_entries(totals, all_users), 0)
        item_count = take_or_zero(self.item_counts, tags)

        excess = totals.data - take_or_zero(self.shares, tags) * strength.sum(axis=1)[users]
        support = count / (count + config.half_support)
        rarity = 1 / np.sqrt(1 + item_count / config.common_tag_items)
        saturation = 1 + take_or_zero(self.activity, tags) / config.half_novelty
        novelty = config.min_novelty + (1 - config.min_novelty) / saturation
        reach = 1 - 1 / (1 + (np.maximum(item_count, count) / RARE_TAG_ITEM_COUNT) ** 2)
        values = excess * support * rarity * novelty * reach
        return keep_largest(replace_values(totals, values), config.max_weights)

    def _compute_row_weights(self, data: ComponentInput) -> FloatArray:
        """Return a further factor of x for each of `data.by_pair`. An interaction with 0 is not counted at all."""
        return np.ones(len(data.by_pair.users), np.float32)

    def _select_inputs(self, data: ComponentInput) -> tuple[csr_array, NDArray[np.bool_], csr_array]:
        """Return x, which of its entries count, and q, for the items that have feedback.

        In x, a dislike weighs as much as a like, with the opposite sign.
        """
        items, feedback = data.compact_feedback
        preferences = feedback.preference.data
        signed = np.minimum(preferences, 2 * preferences - data.feedback_config.midpoint_preference)
        weights = feedback.confidence.data * self._compute_row_weights(data)
        return replace_values(feedback.preference, signed * weights), weights > 0, data.relevance[items]
