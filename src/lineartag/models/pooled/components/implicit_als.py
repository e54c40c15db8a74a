"""Matrix factorisation of implicit feedback, fitted by alternating least squares.

    minimise  Σ_all pairs (z_u · v_i)²  +  α Σ_interactions c_ui (t_ui − z_u · v_i)²  +  λ (‖Z‖² + ‖V‖²)

V is then split into Q W + δ. Shrinking V towards Q W during the fit ranks worse, since it weakens the shrinkage
towards zero.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import msgspec
import numpy as np

from lineartag.models.attribution import attribute_ridge_solution
from lineartag.models.config import PositiveFloat, SmallPositiveInt
from lineartag.models.pooled.blend import GainPrior
from lineartag.models.pooled.component import ComponentInput, FitContext, ItemFactors, ScoreComponent, UserTerms
from lineartag.models.pooled.implicit_feedback import ImplicitFeedback
from lineartag.models.pooled.tag_regression import regress_on_tags
from lineartag.numerics.types import FloatArray
from lineartag.records import RatingScale

# The ridge shrinks a factor that the data does not support towards subnormal numbers, whose arithmetic is slow.
_MIN_SQUARED_NORM = 1e-10


class ImplicitALSConfig(msgspec.Struct, frozen=True):
    """The hyperparameters of `ImplicitALS`. α and λ follow power laws through good values for MovieLens and goodbooks.

    Attributes:
        rank: The number of factors.
        iteration_count: The number of alternations between users and items.
        fit_pass_count: The SGD passes of each half-iteration. One is as good as an exact solution, as the other side
            changes next.
        fold_in_pass_count: The SGD passes of a fold-in.
        alpha_scale: α is this times density^-0.73: the sparser the data, the more an interaction must weigh.
        min_alpha: The lower bound of α.
        ridge_scale: λ is this times α^0.3 times the largest singular value that random data would have.
        tag_shrinkage: The regularisation of W.
    """

    rank: Annotated[int, msgspec.Meta(ge=1, le=512)] = 112
    iteration_count: SmallPositiveInt = 8
    fit_pass_count: SmallPositiveInt = 1
    fold_in_pass_count: SmallPositiveInt = 4
    alpha_scale: PositiveFloat = 0.17
    min_alpha: PositiveFloat = 2.0
    ridge_scale: PositiveFloat = 1.58
    tag_shrinkage: PositiveFloat = 1.0


@dataclass(frozen=True, eq=False)
class ImplicitALS(ScoreComponent[ImplicitALSConfig]):
    """The term is z_u · v_i, with v_i = Wᵀ q_i + δ_i, minus the average user's part, which popularity accounts for."""

    name = "implicit_als"
    config_type = ImplicitALSConfig
    stored_name = "choices"
    # The term is mostly noise for a user with far fewer than 40 interactions.
    personal_prior = GainPrior(2, half_activity=40, is_share=True)
    fit_cost = 20
    is_subtask = True
    is_essential = True

    tag_factors: FloatArray  # W [tags × rank]
    item_factors: FloatArray  # δ [items × rank]
    precision: FloatArray  # The prior precision of z_u: the diagonal matrix VᵀV + λ [rank]
    confidence: FloatArray  # α, for confidences that are not normalised []
    average_user: FloatArray  # z̄, scaled so that V z̄ has norm 1 [rank]
    average_overlap: FloatArray  # VᵀV z̄, whose product with z is the coordinate of z along z̄ [rank]

    @classmethod
    def create_untrained(cls, config: ImplicitALSConfig, scale: RatingScale) -> Self:
        table = np.zeros((0, config.rank), np.float32)
        zeros = np.zeros(config.rank, np.float32)
        ones = np.ones(config.rank, np.float32)
        return cls(config, table, table, ones, np.ones((), np.float32), average_user=zeros, average_overlap=zeros)

    def fit(self, data: ComponentInput, context: FitContext) -> Self:
        from lineartag.models.pooled.ridge_sgd import solve_ridge_rows

        config = self.config
        if not len(data.interactions.users):
            return self
        by_user = data.feedback.normalize_for_similarity(data.feedback_config)
        by_item = by_user.transpose()
        is_active_item = np.diff(by_item.preference.indptr) > 0
        user_count = np.count_nonzero(np.diff(by_user.preference.indptr))
        item_count = np.count_nonzero(is_active_item)
        density = by_user.preference.nnz / int(user_count * item_count)
        alpha = max(config.min_alpha, config.alpha_scale * density**-0.73)
        noise_singular_value = np.sqrt(density) * (np.sqrt(user_count) + np.sqrt(item_count))
        ridge = float(config.ridge_scale * alpha**0.3 * noise_singular_value)

        def solve_rows(feedback: ImplicitFeedback, vectors: FloatArray, spectrum: FloatArray) -> FloatArray:
            return solve_ridge_rows(feedback, alpha, vectors, spectrum + ridge, config.fit_pass_count)

        items = np.random.default_rng(0).normal(0, 0.02, (len(is_active_item), config.rank)).astype(np.float32)
        items, spectrum = _diagonalize(items * is_active_item[:, None])
        for _ in range(config.iteration_count):
            users, spectrum = _diagonalize(solve_rows(by_user, items, spectrum))
            items, spectrum = _diagonalize(solve_rows(by_item, users, spectrum))

        average_user = solve_rows(by_user, items, spectrum).sum(axis=0)
        average_user /= max(np.sqrt(average_user**2 @ spectrum), 1e-12)
        # Popular items are the best estimated and fill most lists, so the regression on tags weights them most.
        item_weights = by_item.activity / by_item.activity[is_active_item].mean()
        tag_factors, item_factors = regress_on_tags(items, data.relevance, item_weights, config.tag_shrinkage)
        return replace(
            self,
            tag_factors=tag_factors,
            item_factors=item_factors,
            precision=spectrum + ridge,
            confidence=np.array(alpha / data.feedback.confidence.data.mean(), np.float32),
            average_user=average_user,
            average_overlap=spectrum * average_user,
        )

    def fold_in(self, data: ComponentInput) -> UserTerms:
        from lineartag.models.pooled.ridge_sgd import solve_ridge_rows

        items, feedback = data.compact_feedback
        vectors = self.get_factors().compute_vectors(data.relevance, items)
        alpha = float(self.confidence)
        return self._center(solve_ridge_rows(feedback, alpha, vectors, self.precision, self.config.fold_in_pass_count))

    def attribute(self, data: ComponentInput) -> UserTerms:
        vectors = self.get_factors().compute_vectors(data.relevance, data.interactions.items)
        weights = self.confidence * data.feedback.confidence.data
        return self._center(attribute_ridge_solution(vectors, weights, self.precision, data.feedback.preference.data))

    def get_factors(self) -> ItemFactors:
        return ItemFactors(self.tag_factors, self.item_factors)

    def _center(self, factors: FloatArray) -> UserTerms:
        centered = factors - np.outer((factors * self.average_overlap).sum(axis=1), self.average_user)
        # An item that is chosen with probability p is fitted by about α p, so this gives expected counts.
        return UserTerms(factors=centered * np.float32(1 / float(self.confidence)))


def _diagonalize(factors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return `factors` rotated so that its columns are orthogonal, and their squared norms."""
    spectrum, rotation = np.linalg.eigh((factors.T @ factors).astype(np.float64))
    rotation *= spectrum > _MIN_SQUARED_NORM
    return factors @ rotation.astype(np.float32), np.maximum(spectrum, 0).astype(np.float32)
