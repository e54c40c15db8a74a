"""The rating model as a score component."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from lineartag.models.attribution import attribute_ridge_solution, center_residuals
from lineartag.models.pooled.blend import GainPrior
from lineartag.models.pooled.component import ComponentInput, FitContext, ItemFactors, ScoreComponent, UserTerms
from lineartag.models.pooled.components.explicit_mf.model import ExplicitMFConfig, ExplicitMFModel
from lineartag.models.subtasks import ArrayDict, Arrays
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.records import RatingScale


@dataclass(frozen=True, eq=False)
class ExplicitMF(ScoreComponent[ExplicitMFConfig]):
    """Both terms are fractions of the rating scale.

    The baseline is the average user's predicted rating minus the scale's midpoint, and the personal term is z_u · v_i.
    """

    name = "explicit_mf"
    config_type = ExplicitMFConfig
    stored_name = "stars"
    baseline_prior = GainPrior(0.2)
    # All users have one gain, so that predicted ratings can be recovered from a blended profile.
    personal_prior = GainPrior(0.25)
    fit_cost = 45
    is_subtask = True
    uses_warm_start = True
    is_essential = True

    model: ExplicitMFModel

    @classmethod
    def create_untrained(cls, config: ExplicitMFConfig, scale: RatingScale) -> Self:
        return cls(config, ExplicitMFModel.create_untrained(scale))

    def fit(self, data: ComponentInput, context: FitContext) -> Self:
        from lineartag.models.pooled.components.explicit_mf.training import fit_explicit_mf

        return replace(self, model=fit_explicit_mf(data, self.config, self.model, context.progress))

    def fold_in(self, data: ComponentInput) -> UserTerms:
        from lineartag.models.pooled.components.explicit_mf.training import fold_in_explicit_mf

        bias, factors = fold_in_explicit_mf(self.model, data, self.config)
        return UserTerms(factors=factors, bias=bias)

    def attribute(self, data: ComponentInput) -> UserTerms:
        model = self.model
        item_bias, vectors = model.compute_item_means(data.relevance, data.interactions.items)
        residuals = (data.interactions.ratings - model.mean) / model.unit - item_bias
        residuals, weights = center_residuals(residuals, data.interactions.recency)
        precision = np.reciprocal(model.user_variance[1:])
        return UserTerms(factors=attribute_ridge_solution(vectors, weights / model.noise, precision, residuals))

    def compute_baseline(self, relevance: csr_array, items: IndexArray) -> FloatArray:
        return (self.model.compute_item_baseline(relevance, items) - self.model.scale.midpoint) / self.model.scale.span

    def get_factors(self) -> ItemFactors:
        return ItemFactors(self.model.tag_factors, self.model.item_factors, self.model.unit / self.model.scale.span)

    def to_arrays(self) -> ArrayDict:
        return self.model.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays, **values: Any) -> Self:
        return cls(model=ExplicitMFModel.from_arrays(arrays), **values)
