"""The interface through which every model is fitted, folded in and loaded."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

from scipy.sparse import csr_array

from lineartag.models.base import Interactions, Model, Profiles, ProgressCallback, TrainingSet
from lineartag.models.config import ConfigT
from lineartag.models.signals import ItemSignals
from lineartag.models.subtasks import Arrays, Executor, SubtaskRunner, TaskGroup, run_locally
from lineartag.training.holdout import TemporalHoldout

ModelT = TypeVar("ModelT", bound=Model)


class TrainingOptions(NamedTuple):
    """How to run a fit.

    Attributes:
        progress: Receives the fit's progress. An exception that it raises stops the fit.
        executor: Runs the fit's subtasks.
        soft_relevance: Learn the relevances from which tags were applied. Only the paper's models support it.
        validation: Held-out interactions or visits to tune on. Without them, a trainer keeps what was tuned in
            `previous`.
        previous: A fit of the same trainer to most of the same data, which may serve as a warm start.
        signals: The site's latest live signals, if it is validated by time.
    """

    progress: ProgressCallback | None = None
    executor: Executor = run_locally
    soft_relevance: bool = False
    validation: Interactions | TemporalHoldout | None = None
    previous: Model | None = None
    signals: ItemSignals | None = None


class FitResult(NamedTuple):
    model: Model
    profiles: Profiles | None = None  # Set by a trainer that learns the users as part of the fit.


@dataclass(frozen=True)
class ModelTrainer(ABC, Generic[ConfigT, ModelT]):
    """Fits the model `name` with `config`. The recommender imports trainers, so only their methods may import JAX.

    Attributes:
        readable_formats: The values of the stored array `format` that `deserialize` accepts.
        uses_validation: `fit` tunes the model on held-out interactions, so every refit needs two fits.
    """

    readable_formats: ClassVar[Collection[int]]
    uses_validation: ClassVar[bool] = False

    name: str
    config: ConfigT

    @classmethod
    @abstractmethod
    def get_config_type(cls) -> type[ConfigT]:
        """Return the class of `config`."""

    @abstractmethod
    def fit(self, data: TrainingSet, options: TrainingOptions) -> FitResult:
        """Fit a model to `data`."""

    @staticmethod
    @abstractmethod
    def fold_in(model: ModelT, /, interactions: Interactions, relevance: csr_array, user_count: int) -> Profiles:
        """Return each user's profile. It depends only on `model`, the user's interactions and those items' tags."""

    @staticmethod
    @abstractmethod
    def deserialize(arrays: Arrays) -> ModelT:
        """Return the model whose `to_arrays` gave `arrays`."""

    @staticmethod
    def create_subtask_runner(group: TaskGroup) -> SubtaskRunner:
        """Return the runner of a `group` that `fit` submitted on another worker. Its kind is `<model>.<anything>`."""
        raise NotImplementedError(f"No trainer runs subtasks of kind {group.kind!r}")
