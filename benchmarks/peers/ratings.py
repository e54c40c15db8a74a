"""Peers that predict ratings. Each prepares its own arrays, so that a timed fit includes the preparation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from cornac.data import Dataset
from cornac.models import MF
from myfm import MyFMRegressor, RelationBlock
from scipy import sparse
from scipy.sparse import csr_matrix

from benchmarks.peers.lists import normalize_rows
from benchmarks.tasks import Predictor, Task
from lineartag.numerics.types import FloatArray, IndexArray

MAX_EPOCHS = 100
EARLY_STOPPING_EPOCHS = 8  # A search stops after this many epochs without improvement.
PAIRS_PER_BLOCK = 4096


class MyFm(NamedTuple):
    """A Bayesian factorisation machine over the user, the item and the item's tags, by Gibbs sampling."""

    rank: int
    sweeps: int = 150

    def fit(self, task: Task) -> Predictor:
        (user_count, item_count) = task.shape
        tags = normalize_rows(task.test.relevance)
        user_features = csr_matrix(sparse.eye_array(user_count))
        item_features = csr_matrix(sparse.hstack([sparse.eye_array(item_count), tags]))

        def blocks(users: IndexArray, items: IndexArray) -> list[RelationBlock]:
            # A block holds each item's tags once, and not once for each of its ratings.
            return [RelationBlock(users, user_features), RelationBlock(items, item_features)]

        train = task.columns
        groups = [user_count, item_count, tags.shape[1]]
        model = MyFMRegressor(self.rank)
        model.fit(None, train.values, blocks(train.users, train.items), n_iter=self.sweeps, group_shapes=groups)
        return _clip_predictions(task, lambda users, items: model.predict(None, blocks(users, items)))


class CornacMf(NamedTuple):
    """Biased matrix factorisation by SGD."""

    factors: int
    rate: float
    penalty: float
    epochs: int = MAX_EPOCHS
    threads: int = 1

    def fit(self, task: Task) -> Predictor:
        return _clip_predictions(task, _build_predictor(self._build_model().fit(self._build_dataset(task))))

    def iterate_errors(self, task: Task) -> Iterator[float]:
        """The RMSE after each epoch. The rate is constant, so stopping and going on changes nothing."""
        dataset = self._build_dataset(task)
        model = self._replace(epochs=1)._build_model()
        for _ in range(self.epochs):
            model.is_fitted = False  # It keeps its factors, and would warn otherwise.
            yield task.compute_rmse(_clip_predictions(task, _build_predictor(model.fit(dataset)))(*task.pairs))

    def find_min_epochs(self, task: Task, target: float) -> tuple["CornacMf", float]:
        """Stopped at the first epoch that reaches the target, or else at the best one; and its RMSE."""
        best = self
        min_error = np.inf
        for epochs, error in enumerate(self.iterate_errors(task), 1):
            if error < min_error:
                best = self._replace(epochs=epochs)
                min_error = error
            if error <= target or epochs > best.epochs + EARLY_STOPPING_EPOCHS:
                break
        return best, min_error

    def _build_model(self) -> MF:
        model = MF(k=self.factors, max_iter=self.epochs, learning_rate=self.rate, lambda_reg=self.penalty, seed=0)
        model.num_threads = self.threads  # The constructor allows only one thread with a seed.
        return model

    def _build_dataset(self, task: Task) -> Dataset:
        # Made directly: `from_uir` would spend longer on numbering the ids than the fit takes.
        train = task.columns
        return Dataset(*task.shape, {}, {}, (train.users.astype(np.int64), train.items.astype(np.int64), train.values))


def _build_predictor(model: MF) -> Predictor:
    def predict(users: IndexArray, items: IndexArray) -> FloatArray:
        blocks = (slice(start, start + PAIRS_PER_BLOCK) for start in range(0, len(users), PAIRS_PER_BLOCK))
        fits = [np.vecdot(model.u_factors[users[block]], model.i_factors[items[block]]) for block in blocks]
        return model.global_mean + model.u_biases[users] + model.i_biases[items] + np.concatenate(fits)

    return predict


def _clip_predictions(task: Task, predict: Predictor) -> Predictor:
    return lambda users, items: predict(users, items).clip(task.test.scale.low, task.test.scale.high)
