"""Splits feedback into training and test parts, and fits a model to the training part alone."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.evaluation.metrics import EvaluationSplit
from lineartag.models.base import Model, Profiles, TrainingSet
from lineartag.models.interactions import FeedbackColumns, aggregate_feedback, assign_folds
from lineartag.numerics.types import TimeArray
from lineartag.records import FeedbackPolicy
from lineartag.training.dataset import infer_rating_scale
from lineartag.training.pipeline import train_model
from lineartag.training.timeline import FeedbackLog
from lineartag.training.trainer import ModelTrainer, TrainingOptions


class FeedbackSplit(NamedTuple):
    train: FeedbackColumns
    test: FeedbackColumns
    relevance: csr_array
    known_item_count: int  # Later items occur only in the test part, and are not candidates.
    # As in `ItemSignals`. None for a random split, whose test part is not the future, so that the fit ignores times.
    publish_times: TimeArray | None = None


class Trial(NamedTuple):
    model: Model
    profiles: Profiles
    split: EvaluationSplit


def split_into_folds(feedback: FeedbackColumns, relevance: csr_array, fold_count: int) -> Iterator[FeedbackSplit]:
    """Yield the splits of a cross-validation. All feedback on a pair of a user and an item is in one fold."""
    folds = assign_folds(feedback.users, feedback.items, fold_count)
    for fold in range(fold_count):
        yield FeedbackSplit(feedback.take(folds != fold), feedback.take(folds == fold), relevance, relevance.shape[0])


def split_by_time(
    feedback: FeedbackColumns, relevance: csr_array, publish_times: TimeArray, test_fraction: float
) -> FeedbackSplit:
    """Return a split whose test part is the latest `test_fraction` of all feedback."""
    if not len(feedback.times) or np.ptp(feedback.times) == 0:
        raise InvalidInputError("A split by time needs feedback with different times")
    cutoff = np.quantile(feedback.times, 1 - test_fraction)
    is_test = feedback.times >= cutoff if cutoff == feedback.times.max() else feedback.times > cutoff
    if not test_fraction / 2 <= is_test.mean() <= 2 * test_fraction:
        raise InvalidInputError(
            f"So much feedback has the same time that the test part would be {is_test.sum():,} of {len(is_test):,}"
            " rows. If it was imported without times, split it into folds instead"
        )
    return FeedbackSplit(feedback.take(~is_test), feedback.take(is_test), relevance, relevance.shape[0], publish_times)


def run_trial(
    trainer: ModelTrainer[Any, Any], split: FeedbackSplit, policy: FeedbackPolicy | None, options: TrainingOptions
) -> Trial:
    """Fit a model to `split.train`. A `policy` of None means the default one, on the scale that the ratings span."""
    if not (len(split.train.users) and len(split.test.users)):
        raise InvalidInputError("Both the training part and the test part need feedback")
    fit_policy = policy or FeedbackPolicy(infer_rating_scale(split.train))
    test_policy = policy or msgspec.structs.replace(fit_policy, scale=infer_rating_scale(split.train, split.test))
    log = None
    if split.publish_times is not None:
        log = FeedbackLog.create(split.train, fit_policy, split.publish_times[: split.known_item_count])
    train = log.interactions if log else aggregate_feedback(split.train, fit_policy)
    user_count = int(split.train.users.max()) + 1
    data = TrainingSet(train, split.relevance[: split.known_item_count], user_count, fit_policy.scale)
    model, profiles = train_model(trainer, data, options, log)
    test = aggregate_feedback(split.test, test_policy)
    held_out_split = EvaluationSplit(
        train, test, split.relevance, split.known_item_count, test_policy.scale, split.publish_times
    )
    return Trial(model, profiles, held_out_split)
