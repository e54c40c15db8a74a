"""The item parameters of the three models of Becerra, Gonzalez and Gelbukh's "LinearTag Models".

lineartag     r̂_ui =                 Σ_g q_ig · p_ug
lineartag-b   r̂_ui = μ + b_i + b_u + Σ_g q_ig · p_ug
adjusted      r̂_ui = μ + b_i + b_u + Σ_g q_ig · c_ig · p_ug

The relevances q are inputs, and the rest is learned. Training rescales ratings to the paper's scale of 1 to 5, for
which its ξ and λ were tuned. Models and profiles are in the units of the deployment's own rating scale.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import msgspec
import numpy as np
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.models.attribution import attribute_ridge_solution, center_residuals
from lineartag.models.base import Interactions, ItemParameters, Profiles
from lineartag.models.serialization import ArrayRecord
from lineartag.numerics import arrays
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.records import RatingScale

SERVED_MODEL_NAMES = ("lineartag", "lineartag-b", "adjusted")
BASELINE_MODEL_NAMES = ("rsvd", "rsvd-b")
PAPER_SCALE = RatingScale(1, 5)
ARRAY_FORMAT = 1
# Prediction expands each (user, item) pair to the item's tags, so chunking the pairs bounds its memory.
PAIRS_PER_CHUNK = 8192
# The fold-in stops early, which shrinks a weight about as much as a ridge penalty of this many zero ratings.
EQUIVALENT_RIDGE_PENALTY = 10.0

# With the bound on λ, this keeps ξλ <= 0.01, so that the lazy weight decay of `sparse_sgd` cannot underflow.
_LearningRate = Annotated[float, msgspec.Meta(gt=0, le=0.05)]
_PositiveInt = Annotated[int, msgspec.Meta(ge=1, le=10_000)]


class PaperConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Hyperparameters of the paper's models. The first three defaults are the paper's.

    Attributes:
        learning_rate: ξ of a fit.
        epoch_count: Epochs of a fit.
        regularization: λ, the L2 penalty on every parameter.
        fold_in_learning_rate: ξ when users are learned with the items fixed.
        fold_in_epoch_count: Epochs of that fold-in. By default ξ · epochs is half of a fit's: with biases, stopping
            this early predicts held-out ratings better.
        mean_prior_count: Pseudo-ratings at the midpoint of the scale that are added to μ. Without them μ would equal
            a first rating, and leave no residual for the profile to learn.
        factor_deviation: Standard deviation of the baselines' initial factors, which the paper does not give. Of
            0.001, 0.01 and 0.03, the default predicts MovieLens 1M best.
    """

    learning_rate: _LearningRate = 0.001
    epoch_count: _PositiveInt = 100
    regularization: Annotated[float, msgspec.Meta(ge=0, le=0.2)] = 0.011
    fold_in_learning_rate: _LearningRate = 0.005
    fold_in_epoch_count: _PositiveInt = 10
    mean_prior_count: _PositiveInt = 5
    factor_deviation: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.01


DEFAULT_CONFIG = PaperConfig()


@dataclass(frozen=True, eq=False)
class PaperModel(ArrayRecord):
    """The fitted item parameters. An item or (item, tag) pair that the fit did not see has b_i = 0 and c_ig = 1.

    The field names are the keys of the stored arrays.
    """

    name: str
    scale: RatingScale
    mean: float  # μ
    item_bias: FloatArray  # b_i [items]
    adjustment_keys: arrays.PairKeys  # (i, g), sorted [pairs]
    adjustments: FloatArray  # c_ig [pairs]
    config: PaperConfig = DEFAULT_CONFIG
    format: int = ARRAY_FORMAT

    def __post_init__(self) -> None:
        names = SERVED_MODEL_NAMES + BASELINE_MODEL_NAMES
        if self.name not in names:
            raise InvalidInputError(f"unknown model {self.name!r}: choose one of {', '.join(names)}")
        for array in (self.item_bias, self.adjustment_keys, self.adjustments):
            array.setflags(write=False)

    @classmethod
    def create_untrained(cls, name: str, scale: RatingScale) -> Self:
        """Return the model before any fit, to which every item is new."""
        return cls(name, scale, scale.midpoint, np.empty(0, np.float32), np.empty(0, np.int64), np.empty(0, np.float32))

    @property
    def has_biases(self) -> bool:
        return self.name not in ("lineartag", "rsvd")

    @property
    def has_adjustments(self) -> bool:
        return self.name == "adjusted"

    @property
    def rating_unit(self) -> float:
        """One unit of PAPER_SCALE, in the units of `scale`."""
        return self.scale.span / PAPER_SCALE.span

    @property
    def intercept(self) -> float:
        """r̂ when all parameters are zero: μ, or for a model without biases the zero of PAPER_SCALE."""
        return self.mean if self.has_biases else self.scale.low - PAPER_SCALE.low * self.rating_unit

    def compute_item_baseline(self, items: IndexArray) -> FloatArray:
        """Return μ + b_i, the non-personalised part of a prediction."""
        return arrays.take_or_zero(self.item_bias, items) + np.float32(self.intercept)

    def adjust_relevance(self, relevance: csr_array, items: IndexArray) -> csr_array:
        """Return q_ig · c_ig, where row n of `relevance` belongs to `items[n]`. May share memory with `relevance`."""
        if not self.has_adjustments:
            return relevance
        keys = arrays.encode_entries(relevance, items)
        adjustments = arrays.lookup_sorted(self.adjustment_keys, self.adjustments, keys, default=1)
        return arrays.replace_values(relevance, relevance.data * adjustments)

    def compute_item_parameters(self, relevance: csr_array, items: IndexArray | None = None) -> ItemParameters:
        tag_count = relevance.shape[1]
        relevance, items = arrays.select_rows(relevance, items)
        return ItemParameters(
            baseline=self.compute_item_baseline(items),
            relevance=self.adjust_relevance(relevance, items),
            tag_factors=np.zeros((tag_count, 0), np.float32),
            item_factors=np.zeros((len(items), 0), np.float32),
            item_similarities=(),
            max_tag_weight=self.scale.span,
        )

    def predict(self, profiles: Profiles, relevance: csr_array, users: IndexArray, items: IndexArray) -> FloatArray:
        """Return r̂, unclipped, for each (users[n], items[n]). Users and tags newer than `profiles` have p = 0."""
        arrays.check_indices(users, np.iinfo(np.int32).max, "user")
        arrays.check_indices(items, relevance.shape[0], "item")
        predicted = self.compute_item_baseline(items) + arrays.take_or_zero(profiles.bias, users)
        known_pairs = np.flatnonzero(users < len(profiles.bias))
        sorted_pairs = known_pairs[np.argsort(users[known_pairs])]  # By user, so that a chunk reads few profiles.
        for start in range(0, len(sorted_pairs), PAIRS_PER_CHUNK):
            pairs = sorted_pairs[start : start + PAIRS_PER_CHUNK]
            predicted[pairs] += self._dot_pairs(profiles, relevance, users[pairs], items[pairs])
        return predicted

    def _dot_pairs(self, profiles: Profiles, relevance: csr_array, users: IndexArray, items: IndexArray) -> FloatArray:
        """Return Σ_g q_ig · c_ig · p_ug for each pair."""
        adjusted = self.adjust_relevance(relevance[items], items)
        unique_users = np.unique(users)
        weights = profiles.weights[unique_users].sorted_indices()
        weight_keys = arrays.encode_entries(weights, unique_users)
        matched = arrays.lookup_sorted(weight_keys, weights.data, arrays.encode_entries(adjusted, users), default=0)
        return np.asarray(arrays.replace_values(adjusted, adjusted.data * matched).sum(axis=1))

    def attribute(self, interactions: Interactions, relevance: csr_array) -> Profiles:
        """Return each interaction's contribution to one user's profile, by a ridge approximation of the fold-in."""
        items = interactions.items
        rows = self.adjust_relevance(relevance[items], items)
        tags = np.unique(rows.indices)
        baseline = arrays.take_or_zero(self.item_bias, items) + self.mean
        residuals, weights = center_residuals(interactions.ratings - baseline, interactions.recency)
        precision = np.full(len(tags), EQUIVALENT_RIDGE_PENALTY, np.float32)
        contributions = attribute_ridge_solution(rows[:, tags].toarray(), weights, precision, residuals)
        return Profiles(
            bias=np.zeros(len(items), np.float32),
            weights=arrays.scatter_columns(contributions, tags, relevance.shape[1]),
            factors=np.zeros((len(items), 0), np.float32),
            history=csr_array((len(items), relevance.shape[0]), dtype=np.float32),
        )
