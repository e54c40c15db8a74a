"""The hyperparameters and the fitted item parameters of the explicit MF."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import msgspec
import numpy as np
from scipy.sparse import csr_array

from lineartag.models.config import PositiveFloat, SmallPositiveInt
from lineartag.models.pooled.components.explicit_mf.regression import build_bias_design
from lineartag.models.serialization import ArrayRecord
from lineartag.numerics.arrays import check_indices, take_or_zero
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.records import RatingScale

# The variances before any fit, as fractions of the variance of the ratings.
INITIAL_NOISE = 0.6
INITIAL_USER_BIAS_VARIANCE = 0.15
INITIAL_ITEM_BIAS_VARIANCE = 0.1

_PAIRS_PER_CHUNK = 2**14


class ExplicitMFConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Hyperparameters of the explicit MF.

    Attributes:
        rank: The number of factors.
        max_learned_rank: Further factors would be too weak to learn from ratings. They are set from the items'
            implicit-feedback features instead, so that a residual carries over to items with the same audience.
        fixed_variance_ratio: The total variance of those fixed factors, relative to that of the learned ones.
        features_per_factor: Implicit-feedback features per learned factor, from which prior means are regressed.
        iteration_count: Alternations between users and items in a fit. A warm start runs half of them.
        fold_in_pass_count: SVRG passes over a user's ratings in a fold-in.
        precision_prior_count: Pseudo-ratings that shrink each row's noise precision towards the global one.
        scale_prior_count: Pseudo-factors that shrink each row's prior variance towards the global one.
        tag_factor_penalty: Ridge penalty of the regression from tags to factors, in items of average weight.
        tag_bias_penalty: The same for the regression from tags to biases.
    """

    rank: SmallPositiveInt = 79
    max_learned_rank: SmallPositiveInt = 47
    fixed_variance_ratio: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.25
    features_per_factor: SmallPositiveInt = 3
    iteration_count: SmallPositiveInt = 8
    fold_in_pass_count: SmallPositiveInt = 5
    precision_prior_count: PositiveFloat = 60.0
    scale_prior_count: PositiveFloat = 12.0
    tag_factor_penalty: PositiveFloat = 15.0
    tag_bias_penalty: PositiveFloat = 3.0


@dataclass(frozen=True, eq=False)
class ExplicitMFModel(ArrayRecord):
    """A fit. Fields after `unit` are standardised as (rating − mean) / unit. Of 1 + rank columns, the bias is first."""

    stored_names: ClassVar = {
        "item_precision_scale": "item_trust",
        "implicit_embeddings": "company_embeddings",
        "implicit_activity": "company_activity",
        "implicit_offset": "company_centre",
    }

    low: float  # The ends of the rating scale.
    high: float
    mean: float  # μ
    unit: float  # The standard deviation of the ratings.
    noise: float  # σ²

    # Regressed on the tags.
    tag_factors: FloatArray  # W [tags × rank]
    bias_coefficients: FloatArray  # for `build_bias_design` [(2 + tags) × 1]
    # v₀, shared by all items. Users are learned against v₀ + v_i, and z_u · v₀ is served as a part of b_u.
    common_factors: FloatArray  # [rank]
    new_item_variance: FloatArray  # [1 + rank]

    # Learned from the ratings, and zero for an item that had none.
    item_bias: FloatArray  # b_i [items]
    item_factors: FloatArray  # δ [items × rank]
    item_variance: FloatArray  # [items × (1 + rank)]
    item_precision_scale: FloatArray  # [items]

    # A user's prior. Its mean is given by the `ImplicitFeatures` of the first three fields.
    implicit_embeddings: FloatArray  # [items × (1 + rank)]
    implicit_activity: FloatArray  # [1 + rank]
    implicit_offset: FloatArray  # [1 + rank]
    user_variance: FloatArray  # [1 + rank]

    @classmethod
    def create_untrained(cls, scale: RatingScale) -> Self:
        """Return a model of rank 0, which predicts the midpoint of `scale` plus the user's bias."""
        return cls(
            low=scale.low,
            high=scale.high,
            mean=scale.midpoint,
            unit=scale.span / 4,
            noise=INITIAL_NOISE,
            tag_factors=_create_zeros(0, 0),
            bias_coefficients=_create_zeros(2, 1),
            common_factors=_create_zeros(0),
            new_item_variance=np.array([INITIAL_ITEM_BIAS_VARIANCE], np.float32),
            item_bias=_create_zeros(0),
            item_factors=_create_zeros(0, 0),
            item_variance=_create_zeros(0, 1),
            item_precision_scale=_create_zeros(0),
            implicit_embeddings=_create_zeros(0, 1),
            implicit_activity=_create_zeros(1),
            implicit_offset=_create_zeros(1),
            user_variance=np.array([INITIAL_USER_BIAS_VARIANCE], np.float32),
        )

    @property
    def scale(self) -> RatingScale:
        return RatingScale(self.low, self.high)

    @property
    def rank(self) -> int:
        return len(self.common_factors)

    def compute_item_baseline(self, relevance: csr_array, items: IndexArray) -> FloatArray:
        """Return μ + b_i for `items`, on the rating scale."""
        return self.mean + self.unit * self._compute_biases(self._select_fitted_tags(relevance, items), items)

    def compute_item_means(self, relevance: csr_array, items: IndexArray) -> tuple[FloatArray, FloatArray]:
        """Return the standardised b_i [items] and v_i [items × rank]. Only the rows `items` of `relevance` are read."""
        tags = self._select_fitted_tags(relevance, items)
        return self._compute_biases(tags, items), tags @ self.tag_factors + take_or_zero(self.item_factors, items)

    def predict(
        self, bias: FloatArray, factors: FloatArray, relevance: csr_array, users: IndexArray, items: IndexArray
    ) -> FloatArray:
        """Return r̂, clipped to the scale, for each (users[n], items[n]). `bias` is b_u and `factors` is z_u."""
        check_indices(users, len(bias), "user")
        check_indices(items, relevance.shape[0], "item")
        unique_items, inverse = np.unique(items, return_inverse=True)
        item_bias, item_factors = self.compute_item_means(relevance, unique_items)
        deviations = item_bias[inverse]
        for start in range(0, len(users), _PAIRS_PER_CHUNK):
            pairs = slice(start, start + _PAIRS_PER_CHUNK)
            deviations[pairs] += np.vecdot(factors[users[pairs]], item_factors[inverse[pairs]])
        return np.asarray(np.clip(self.mean + self.unit * deviations + bias[users], self.low, self.high))

    def _select_fitted_tags(self, relevance: csr_array, items: IndexArray) -> csr_array:
        return relevance[items][:, : len(self.tag_factors)]

    def _compute_biases(self, tags: csr_array, items: IndexArray) -> FloatArray:
        """Ratings are more informative than tags, so only an item that was unrated in the fit is biased by its tags."""
        biases = take_or_zero(self.item_bias, items)
        unrated = np.flatnonzero(take_or_zero(self.item_precision_scale, items) == 0)
        if len(unrated):
            estimates = build_bias_design(tags[unrated]).multiply(self.bias_coefficients)[:, 0]
            biases[unrated] = estimates.clip((self.low - self.mean) / self.unit, (self.high - self.mean) / self.unit)
        return biases


def _create_zeros(*shape: int) -> FloatArray:
    return np.zeros(shape, np.float32)
