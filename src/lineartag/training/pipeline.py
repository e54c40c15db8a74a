"""The refit pipeline, which the refit job, `lineartag.local` and evaluation share."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from scipy.sparse import csr_array

from lineartag.models.base import Interactions, Model, Profiles, TrainingSet, split_progress
from lineartag.models.interactions import assign_folds
from lineartag.models.subtasks import SubtaskRunner, TaskGroup
from lineartag.training.holdout import TemporalHoldout, split_by_time
from lineartag.training.registry import TRAINER_TYPES
from lineartag.training.timeline import FeedbackLog
from lineartag.training.trainer import FitResult, ModelTrainer, TrainingOptions

VALIDATION_FOLD_COUNT = 10


class RefitPipeline:
    """Fits a candidate to part of the interactions, which can be validated on the rest, and then a final model to all.

    Args:
        trainer: The model's trainer.
        data: All the interactions.
        holdout: A split of them by time. Without it, a random tenth is held out, and a pair of a user and an item is on
            the same side of the split in every refit.

    Attributes:
        train: The training split. `fit_final` replaces it with all the interactions.
        validation: The held-out interactions, or `holdout`.
    """

    def __init__(
        self, trainer: ModelTrainer[Any, Any], data: TrainingSet, holdout: TemporalHoldout | None = None
    ) -> None:
        interactions = data.interactions
        self.validation: Interactions | TemporalHoldout
        if holdout:
            self.train = replace(data, interactions=holdout.train)
            self.validation = holdout
            self._final_parts = [interactions]
        else:
            is_held_out = assign_folds(interactions.users, interactions.items, VALIDATION_FOLD_COUNT, salt=1) == 0
            self.train = replace(data, interactions=interactions.take(~is_held_out))
            self.validation = interactions.take(is_held_out)
            self._final_parts = [self.train.interactions, self.validation]
        self._signals = holdout.latest_signals if holdout else None
        self._trainer = trainer

    def fit_candidate(self, options: TrainingOptions) -> Model:
        return self._trainer.fit(self.train, options._replace(validation=self.validation, signals=self._signals)).model

    def fit_final(self, candidate: Model, options: TrainingOptions) -> FitResult:
        """Fit all interactions, starting from `candidate`, which was fitted to the training split."""
        # The splits are replaced step by step, since each copy takes a gigabyte at 25 million ratings.
        self.train = replace(self.train, interactions=Interactions.concatenate(self._final_parts))
        self._final_parts = []
        self.validation = Interactions.create([], [], [])
        self.train = replace(self.train, interactions=self.train.interactions.sort_by_pair())
        return self._trainer.fit(self.train, options._replace(previous=candidate, signals=self._signals))


def train_model(
    trainer: ModelTrainer[Any, Any],
    data: TrainingSet,
    options: TrainingOptions | None = None,
    log: FeedbackLog | None = None,
) -> tuple[Model, Profiles]:
    """Return the result of `fit_model`, with every user's profile."""
    model, profiles = fit_model(trainer, data, options or TrainingOptions(), log)
    return model, profiles or fold_in_users(model, data.interactions, data.relevance, data.user_count)


def fit_model(
    trainer: ModelTrainer[Any, Any], data: TrainingSet, options: TrainingOptions, log: FeedbackLog | None = None
) -> FitResult:
    """Run a cold refit without the publishing gate. Without the `log` of `data`, the model is blind to time."""
    if not trainer.uses_validation:
        return trainer.fit(data, options)
    pipeline = RefitPipeline(trainer, data, split_by_time(log) if log else None)
    candidate = pipeline.fit_candidate(options._replace(progress=split_progress(options.progress, 0, 2)))
    return pipeline.fit_final(candidate, options._replace(progress=split_progress(options.progress, 1, 2)))


def fold_in_users(model: Model, interactions: Interactions, relevance: csr_array, user_count: int) -> Profiles:
    """Return each user's profile. It depends only on `model`, the user's interactions and those items' tags."""
    return TRAINER_TYPES[model.name].fold_in(model, interactions, relevance, user_count)


def create_subtask_runner(group: TaskGroup) -> SubtaskRunner:
    """Return the runner of a `group` that a fit on another worker submitted."""
    return TRAINER_TYPES[group.kind.partition(".")[0]].create_subtask_runner(group)


def preload_fold_in_modules() -> None:
    """Import JAX and the modules that use it, for which the first fold-in would otherwise wait for seconds."""
    for name in ("paper.training", "pooled.ridge_sgd", "pooled.components.explicit_mf.training"):
        import_module(f"lineartag.models.{name}")
