"""The interface of a score component of the default model.

A component has a baseline term, a personal term, or both, and the blend gives each term a gain. A personal term has the
linear form that the ranker serves and explains exactly, using any of these three parts:

    term(u, i) = z_u · (Wᵀ q_i + δ_i)  +  Σ_g w_ug q_ig  +  Σ_j h_uj S_ji

The user side (z, w, h) is any function of the user's interactions. `fold_in` and `attribute` return it as `UserTerms`,
and `get_factors` and `get_similarity` return the item side. Terms that follow the stream are `FeatureComponent`s.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.models.base import Interactions, ProgressCallback, RecentHistory, TrainingSet
from lineartag.models.config import ConfigT
from lineartag.models.likes import is_counted_like
from lineartag.models.pooled.blend import GainPrior
from lineartag.models.pooled.implicit_feedback import FeedbackConfig, ImplicitFeedback
from lineartag.models.pooled.order import InteractionOrder
from lineartag.models.serialization import ArrayRecord
from lineartag.models.subtasks import ArrayDict, Arrays, SubtaskRunner
from lineartag.numerics.arrays import renumber_indices, take_or_zero
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.records import RatingScale

MAX_RECENT_COUNT = 64


@dataclass(frozen=True, eq=False)
class ComponentInput(TrainingSet, ArrayRecord):
    """The data of a fit or a fold-in, with the derived matrices that components share."""

    feedback_config: FeedbackConfig

    @cached_property
    def feedback(self) -> ImplicitFeedback:
        return ImplicitFeedback.from_training_set(replace(self, interactions=self.by_pair), self.feedback_config)

    @cached_property
    def by_pair(self) -> Interactions:
        """The interactions in the order of the entries of `feedback`."""
        return self.interactions.sort_by_pair()

    @cached_property
    def order(self) -> InteractionOrder:
        """The chronological order of `by_pair`."""
        return InteractionOrder.from_interactions(self.by_pair)

    @cached_property
    def recent_rows(self) -> NDArray[np.intp]:
        """The row of `by_pair` for each row of `recent`."""
        return self.order.select_recent(MAX_RECENT_COUNT)

    @cached_property
    def recent(self) -> RecentHistory:
        return self.select_recent(self.recent_rows)

    def select_recent(self, rows: NDArray[np.intp]) -> RecentHistory:
        """Return a result of `order.select_recent` as a history without factors."""
        recent = self.by_pair.take(rows)
        indptr = np.searchsorted(recent.users, np.arange(self.user_count + 1)).astype(np.int32)
        no_factors = np.zeros(len(rows), np.float32), np.zeros((len(rows), 0), np.int8)
        return RecentHistory(indptr, recent.items, is_counted_like(recent.ratings, self.scale), *no_factors)

    @cached_property
    def compact_feedback(self) -> tuple[IndexArray, ImplicitFeedback]:
        """The items that have feedback, and `feedback` with only those columns."""
        matrix = self.feedback.preference
        items, columns = renumber_indices(matrix.indices, matrix.shape[1])
        shape = (self.user_count, len(items))
        matrices = (csr_array((part.data, columns, matrix.indptr), shape) for part in self.feedback)
        return items, ImplicitFeedback._make(matrices)


def _run_subtasks_locally(inputs: Arrays, count: int, runner: SubtaskRunner) -> Iterator[Arrays]:
    return map(runner, range(count))


class FitContext(NamedTuple):
    """The services that a fit can use.

    Attributes:
        dependencies: The fitted components that `dependencies` names.
        progress: Receives the fit's progress.
        run_subtasks: Given the inputs, count and runner of some subtasks, shares them among workers and yields their
            results in order. Another worker passes the inputs to `create_subtask_runner`.
    """

    dependencies: Mapping[str, Any] = {}
    progress: ProgressCallback = lambda done, total: None
    run_subtasks: Callable[[Arrays, int, SubtaskRunner], Iterator[Arrays]] = _run_subtasks_locally


class UserTerms(NamedTuple):
    """The user side of one component, before gains. All are float32, and None where the component has no such part."""

    factors: FloatArray | None = None  # z [rows × rank]
    tag_weights: csr_array | None = None  # w [rows × tags]
    history: csr_array | None = None  # h [rows × items], with sorted indices
    bias: FloatArray | None = None  # [rows], used only for predicted ratings
    recent_factors: FloatArray | None = None  # The part of z for each of `ComponentInput.recent`, if z is history


class ItemFactors(NamedTuple):
    """The item vectors `scale · (Wᵀ q_i + δ_i)`. Tags and items beyond the last row have zeros."""

    tag_factors: FloatArray  # W [tags × rank]
    item_factors: FloatArray  # δ [items × rank]
    scale: float = 1
    is_history: bool = False  # The whole term is shown as reasons from past items, and is no part of the profile.

    def compute_tag_vectors(self, relevance: csr_array) -> FloatArray:
        """Return Wᵀ q_i for each row of `relevance`, without `scale`."""
        return np.asarray(relevance[:, : len(self.tag_factors)] @ self.tag_factors)

    def compute_vectors(self, relevance: csr_array, items: IndexArray) -> FloatArray:
        """Return Wᵀ q_i + δ_i for `items`, without `scale`. No other row of `relevance` is read."""
        return self.compute_tag_vectors(relevance[items]) + take_or_zero(self.item_factors, items)


class Candidates(NamedTuple):
    """One component's item side, restricted to some items. `ScoreComponent.select_candidates` builds it."""

    relevance: csr_array  # [candidates × tags]
    baseline: FloatArray | None  # [candidates]
    tag_vectors: FloatArray | None  # The part of `vectors` that the visible profile accounts for.
    vectors: FloatArray | None  # [candidates × rank]
    similarity: csr_array | None  # [items × candidates]


def create_empty_array() -> FloatArray:
    """Return the default value of a parameter that has an entry for each fitted item or tag."""
    return np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class ScoreComponent(ArrayRecord, ABC, Generic[ConfigT]):
    """An immutable dataclass whose fields are its config and its fitted parameters. The fields are what is stored.

    The recommender loads components and calls every method but `fit` and `fold_in`. Code that needs JAX belongs in
    `components/<name>/training.py`, which only those two methods import, in their bodies.
    Every method must accept a `relevance` with more items and tags than the fit had.

    Attributes:
        name: The component's key in configs, and an identifier.
        config_type: The class of `config`.
        stored_name: The prefix of its stored arrays, if that is not `name`.
        baseline_prior: The prior gain of its baseline term, or None if it has no such term.
        personal_prior: The prior gain of its personal term, or None if it has no such term.
        dependencies: The names of the components that `fit` reads.
        fit_cost: The relative duration of `fit`, which orders the fits and scales their progress.
        is_subtask: Another worker may run the whole of `fit`, while other components are fitted. It then has no
            dependencies.
        uses_warm_start: `fit` is called on the previous fit if there is one, and not on an untrained component.
        requires_times: It is fitted only on a site that is validated by time.
        is_essential: It stays even if it does not help the held-out visits, as when the profile needs it.
        recent_count: How many of a user's latest interactions it needs in their profile.
    """

    name: ClassVar[str]
    config_type: ClassVar[type[msgspec.Struct]]
    stored_name: ClassVar[str | None] = None
    baseline_prior: ClassVar[GainPrior | None] = None
    personal_prior: ClassVar[GainPrior | None] = None
    dependencies: ClassVar[tuple[str, ...]] = ()
    fit_cost: ClassVar[int] = 1
    is_subtask: ClassVar[bool] = False
    uses_warm_start: ClassVar[bool] = False
    requires_times: ClassVar[bool] = False
    is_essential: ClassVar[bool] = False
    recent_count: ClassVar[int] = 0

    config: ConfigT

    @classmethod
    def create_untrained(cls, config: ConfigT, scale: RatingScale) -> Self:
        """Return the component of a deployment that has had no fit."""
        return cls(config)

    @classmethod
    def get_gain_priors(cls) -> dict[str, GainPrior]:
        """Return the prior of each term, by the term's name in the blend: `<name>_baseline` and `<name>`."""
        priors = {f"{cls.name}_baseline": cls.baseline_prior, cls.name: cls.personal_prior}
        return {term: prior for term, prior in priors.items() if prior}

    def to_arrays(self) -> ArrayDict:
        """Return the fitted parameters. The config is stored with the model's, and passed to `from_arrays`."""
        return {name: array for name, array in super().to_arrays().items() if name != "config"}

    @abstractmethod
    def fit(self, data: ComponentInput, context: FitContext) -> Self:
        """Return a component with the same config, fitted to `data`. It must be deterministic."""

    def fold_in(self, data: ComponentInput) -> UserTerms:
        """Return a row for each user. A row depends only on that user's interactions and those items' tags."""
        return UserTerms()

    def attribute(self, data: ComponentInput) -> UserTerms:
        """Return a row for each interaction of one user, sorted by item. Their sum approximates `fold_in`."""
        return UserTerms()

    def compute_baseline(self, relevance: csr_array, items: IndexArray) -> FloatArray | None:
        """Return the baseline term of `items`, before its gain."""
        return None

    def get_factors(self) -> ItemFactors | None:
        """Return the item side of `UserTerms.factors`."""
        return None

    def get_similarity(self, item_count: int) -> csr_array | None:
        """Return S [item_count × item_count], the item side of `UserTerms.history`."""
        return None

    def select_candidates(self, relevance: csr_array, items: IndexArray) -> Candidates:
        """Return the item side of `items`, for any number of calls to `score`."""
        rows = relevance[items]
        tag_vectors = vectors = None
        factors = self.get_factors()
        if factors is not None:
            tag_vectors = factors.compute_tag_vectors(rows) * factors.scale
            vectors = tag_vectors + take_or_zero(factors.item_factors, items) * factors.scale
            tag_vectors *= not factors.is_history
        similarity = self.get_similarity(relevance.shape[0])
        if similarity is not None:
            similarity = similarity[:, items]
        return Candidates(rows, self.compute_baseline(relevance, items), tag_vectors, vectors, similarity)

    def score(self, users: UserTerms, candidates: Candidates, visible_only: NDArray[np.bool_]) -> dict[str, FloatArray]:
        """Return each term before its gain, by name. The ranker serves the sum of the terms times their gains.

        Args:
            users: The result of `fold_in`.
            candidates: The result of `select_candidates`.
            visible_only: Which users are scored by their visible tag weights alone, without δ and history [users].

        Returns:
            A baseline term [candidates], a personal term [users × candidates], or both.
        """
        terms = {} if candidates.baseline is None else {f"{self.name}_baseline": candidates.baseline}
        if self.personal_prior is None:
            return terms
        scores = np.zeros((len(visible_only), candidates.relevance.shape[0]), np.float32)
        if users.history is not None:
            scores += (users.history @ candidates.similarity).toarray()
            scores[visible_only] = 0
        if users.factors is not None:
            for rows, vectors in ((visible_only, candidates.tag_vectors), (~visible_only, candidates.vectors)):
                scores[rows] += users.factors[rows] @ np.asarray(vectors).T
        if users.tag_weights is not None:
            scores += (candidates.relevance @ users.tag_weights.T.toarray()).T
        return terms | {self.name: scores}

    def create_subtask_runner(self, data: ComponentInput, inputs: Arrays, context: FitContext) -> SubtaskRunner:
        """Return the runner of the subtasks that have these `inputs`. By default the only subtask is the whole fit."""
        return lambda _: self.fit(data, context).to_arrays()
