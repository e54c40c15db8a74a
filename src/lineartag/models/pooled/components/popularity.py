"""Each item's likes as a share of all interactions."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import msgspec
import numpy as np
from scipy.sparse import csr_array

from lineartag.models.config import PositiveFloat
from lineartag.models.pooled.blend import GainPrior
from lineartag.models.pooled.component import ComponentInput, FitContext, ScoreComponent, create_empty_array
from lineartag.models.pooled.tag_regression import regress_on_tags
from lineartag.numerics.arrays import take_or_zero
from lineartag.numerics.types import FloatArray, IndexArray


class PopularityConfig(msgspec.Struct, frozen=True):
    """The hyperparameters of `Popularity`.

    Attributes:
        tag_shrinkage: The regularisation of the estimate from tags. It is weak, since a rare tag says much about an
            item's popularity, and the estimate is in no profile.
    """

    tag_shrinkage: PositiveFloat = 0.1


@dataclass(frozen=True, eq=False)
class Popularity(ScoreComponent[PopularityConfig]):
    """The share of an item that had no feedback at the fit is estimated from its tags."""

    name = "popularity"
    config_type = PopularityConfig
    stored_names: ClassVar = {"item_activity": "item_events"}
    baseline_prior = GainPrior(1, is_share=True)

    item_shares: FloatArray = field(default_factory=create_empty_array)  # [items]
    item_activity: FloatArray = field(default_factory=create_empty_array)  # n_i [items]
    tag_shares: FloatArray = field(default_factory=create_empty_array)  # [tags]

    def fit(self, data: ComponentInput, context: FitContext) -> Self:
        feedback = data.feedback
        shares = feedback.likes.sum(axis=0) / (feedback.confidence.sum() + data.feedback_config.smoothing_count)
        activity = feedback.item_activity
        tag_shares, _ = regress_on_tags(shares[:, None], data.relevance, np.sign(activity), self.config.tag_shrinkage)
        return replace(self, item_shares=shares, item_activity=activity, tag_shares=tag_shares[:, 0])

    def compute_baseline(self, relevance: csr_array, items: IndexArray) -> FloatArray:
        tag_shares = take_or_zero(self.tag_shares, np.arange(relevance.shape[1], dtype=np.int32))
        estimates = (relevance[items] @ tag_shares).clip(0, self.item_shares.max(initial=0))
        return np.where(take_or_zero(self.item_activity, items) > 0, take_or_zero(self.item_shares, items), estimates)
