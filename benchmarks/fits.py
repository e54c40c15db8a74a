"""Our models, fitted to a task. No peer is imported here, so a new process that runs these holds none in memory."""

from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from benchmarks.tasks import Scorer, Task
from benchmarks.timing import Isolated, run_isolated
from lineartag.evaluation.metrics import predict_ratings
from lineartag.models.base import Interactions, Model, Profiles, ProgressCallback, TrainingSet
from lineartag.models.paper import SERVED_MODEL_NAMES
from lineartag.numerics.arrays import replace_values
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.retrieval.user_vectors import UserParameters, UserVectors
from lineartag.training import pipeline
from lineartag.training.registry import DEFAULT_MODEL, create_trainer
from lineartag.training.trainer import TrainingOptions


class Fit(NamedTuple):
    model: Model
    profiles: Profiles

    def fold_in(self, task: Task, interactions: Interactions) -> "Fit":
        """The same model, with profiles learned from these interactions, as happens between refits."""
        return Fit(self.model, pipeline.fold_in_users(self.model, interactions, task.test.relevance, task.user_count))

    def compute_rmse(self, task: Task) -> float:
        return task.compute_rmse(predict_ratings(self.model, self.profiles, task.test.relevance, *task.pairs))

    def create_scorer(self, task: Task, *, visible_only: bool = False) -> Scorer:
        """Return a scorer of all items. With `visible_only`, it uses only the tag weights that users see."""
        ranker = Ranker(self.model, task.test.relevance)

        def score_user(user: int) -> np.ndarray:
            parameters = UserParameters.from_profiles(self.profiles, user)
            vectors = UserVectors.from_parameters(ranker.item_parameters, parameters)
            return ranker.score_items(vectors.drop_hidden_terms() if visible_only else vectors).totals

        return lambda users: np.stack([score_user(user) for user in users])


class Paper(NamedTuple):
    name: str
    soft: bool

    def fit(self, task: Task, progress: ProgressCallback | None = None) -> Fit:
        applied = replace_values(task.test.relevance, np.ones_like(task.test.relevance.data))
        data = TrainingSet(_build_interactions(task), applied, task.user_count, task.test.scale)
        options = TrainingOptions(progress, soft_relevance=self.soft)
        return Fit(*pipeline.train_model(create_trainer(self.name), data, options))


PAPER_MODELS = [Paper(name, soft) for soft in (False, True) for name in SERVED_MODEL_NAMES]


class _CompiledError(Exception):
    """Ends a fit early."""


def compile_paper_models(task: Task) -> None:
    """One epoch of each compiles all that a hundred need."""

    def stop(done: int, total: int) -> None:
        if done:
            raise _CompiledError

    for model in PAPER_MODELS:
        with suppress(_CompiledError):
            model.fit(task, stop)


@cache
def fit_default_model(task: Task) -> Isolated[Fit]:
    """A whole refit with the defaults: the validation fit, the fit to all interactions, and every profile."""
    return run_isolated(partial(_fit_pooled, task))


def _fit_pooled(task: Task) -> Fit:
    data = TrainingSet(task.test.train, task.test.relevance, task.user_count, task.test.scale)
    return Fit(*pipeline.train_model(create_trainer(DEFAULT_MODEL), data))


def _build_interactions(task: Task) -> Interactions:
    """From the same unsorted columns as the timed peers start from."""
    return Interactions.create(task.columns.users, task.columns.items, task.columns.values)
