"""The paper's first two experiments: RMSE by model and feature set, and one user's tag and keyword profiles."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.models.base import Interactions, Model, Profiles, ProgressCallback, TrainingSet, split_progress
from lineartag.models.interactions import assign_folds
from lineartag.models.paper import SERVED_MODEL_NAMES
from lineartag.numerics.types import FloatArray
from lineartag.records import RatingScale
from lineartag.training.pipeline import train_model
from lineartag.training.registry import create_trainer
from lineartag.training.trainer import TrainingOptions

# With graded relevances, as in the Tag Genome, a tag counts as applied from this relevance up.
MIN_APPLIED_RELEVANCE = 0.5


class Setup(NamedTuple):
    model: str
    features: str  # latent, hard, soft, given or bm25


# The paper's figures, on MovieLens 1M. Its `given` relevances are the Tag Genome's.
PUBLISHED_RMSE = {
    Setup("rsvd", "latent"): 0.86446,
    Setup("rsvd-b", "latent"): 0.86420,
    Setup("lineartag", "hard"): 2.20035,
    Setup("lineartag", "soft"): 0.96330,
    Setup("lineartag", "given"): 0.89355,
    Setup("lineartag", "bm25"): 3.73389,
    Setup("lineartag-b", "hard"): 0.90123,
    Setup("lineartag-b", "soft"): 0.88835,
    Setup("lineartag-b", "given"): 0.85265,
    Setup("lineartag-b", "bm25"): 0.90912,
    Setup("adjusted", "hard"): 0.88629,
    Setup("adjusted", "soft"): 0.87565,
    Setup("adjusted", "given"): 0.83525,
    Setup("adjusted", "bm25"): 0.90914,
}
TABLE_4 = tuple(setup for setup in PUBLISHED_RMSE if setup.features != "bm25")
TABLE_7 = tuple(Setup(model, features) for model in SERVED_MODEL_NAMES for features in ("bm25", "soft"))
TAG_PROFILE = Setup("lineartag-b", "soft")
KEYWORD_PROFILE = Setup("lineartag-b", "bm25")


class Experiment(NamedTuple):
    ratings: Interactions
    user_count: int
    scale: RatingScale
    relevances: Mapping[str, csr_array]  # By `Setup.features`.

    def cross_validate(self, fold_count: int, progress: ProgressCallback | None = None) -> dict[Setup, list[float]]:
        """Return the RMSE on each fold, unclipped as in the paper, for each setup whose features are available.

        `progress` counts the epochs of all the fits.
        """
        folds = assign_folds(self.ratings.users, self.ratings.items, fold_count)
        if len(np.unique(folds)) < fold_count:
            raise InvalidInputError(f"There are too few ratings for {fold_count} folds")
        rmse: dict[Setup, list[float]] = {setup: [] for setup in PUBLISHED_RMSE if setup.features in self.relevances}
        for index, (fold, setup) in enumerate(product(range(fold_count), rmse)):
            fit_progress = split_progress(progress, index, fold_count * len(rmse))
            model, profiles = self._fit_setup(setup, self.ratings.take(folds != fold), fit_progress)
            test = self.ratings.take(folds == fold)
            predicted = model.predict(profiles, self.relevances[setup.features], test.users, test.items)
            rmse[setup].append(float(np.sqrt(np.mean(np.square(test.ratings - predicted), dtype=np.float64))))
        return rmse

    def fit_user_weights(self, setup: Setup, user: int, progress: ProgressCallback | None = None) -> FloatArray:
        """Return the user's p_u [features], from a fit to all the ratings."""
        return np.asarray(self._fit_setup(setup, self.ratings, progress)[1].weights[[user]].toarray()[0])

    def _fit_setup(self, setup: Setup, rows: Interactions, progress: ProgressCallback | None) -> tuple[Model, Profiles]:
        data = TrainingSet(rows, self.relevances[setup.features], self.user_count, self.scale)
        options = TrainingOptions(progress, soft_relevance=setup.features == "soft")
        return train_model(create_trainer(setup.model), data, options)


def build_relevances(tags: csr_array, keywords: csr_array | None) -> dict[str, csr_array]:
    """Return q for each available value of `Setup.features`. `given` is available if some relevance is below 1."""
    relevances = dict.fromkeys(("latent", "hard", "soft"), (tags >= MIN_APPLIED_RELEVANCE).astype(np.float32))
    if (tags.data < 1).any():
        relevances["given"] = tags
    if keywords is not None:
        relevances["bm25"] = keywords
    return relevances
