"""Peers that make top-ten lists."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from lightfm import LightFM
from scipy import linalg, sparse
from scipy.sparse import csr_array, csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.tasks import Scorer, Task
from lineartag.numerics.types import FloatArray

Signal = Literal["likes", "all"]
# Too small to reorder scores, but a user with no history gets the most liked items.
TIE_BREAK = 1e-6


class ListPeer(Protocol):
    def fit(self, task: Task) -> Scorer: ...


class MostLiked(NamedTuple):
    def fit(self, task: Task) -> Scorer:
        popularity = _compute_popularity(task)
        return lambda users: np.tile(popularity, (len(users), 1))


class Ease(NamedTuple):
    """Steck's closed form: B = I − P / diag(P), with P = (XᵀX + λI)⁻¹."""

    signal: Signal
    penalty: float

    def fit(self, task: Task, histories: Task | None = None) -> Scorer:
        """Users are scored from their events in `histories`, which are by default those of the fit."""
        interactions = _build_interaction_matrix(task, self.signal)
        gram = (interactions.T @ interactions).toarray()
        gram[np.diag_indices_from(gram)] += self.penalty
        weights = np.ascontiguousarray(linalg.inv(gram, overwrite_a=True, assume_a="pos"))
        weights /= -weights.diagonal()
        np.fill_diagonal(weights, 0)
        known = _build_interaction_matrix(histories or task, self.signal)
        fallback = TIE_BREAK * _compute_popularity(task)
        return lambda users: known[users] @ weights + fallback


class TfIdfProfile(NamedTuple):
    """The match of an item's tags with the sum of those of the user's items, plus popularity."""

    signal: Signal
    idf_power: float
    length_power: float  # 1 makes the match a cosine; less favours items with many tags.
    popularity_weight: float

    def fit(self, task: Task) -> Scorer:
        relevance = task.test.relevance
        idf = np.log(relevance.shape[0] / relevance.count_nonzero(axis=0).clip(1), dtype=np.float32)
        weighted = csr_array(relevance * idf**self.idf_power)
        profiles = normalize_rows(_build_interaction_matrix(task, self.signal) @ normalize_rows(weighted))
        norms = _compute_row_norms(weighted)
        items = csr_array(weighted / (norms**self.length_power * norms.mean() ** (1 - self.length_power)))
        baseline = self.popularity_weight * np.sqrt(_compute_popularity(task))
        return lambda users: np.add((items @ profiles[users].toarray().T).T, baseline, order="C")


class ImplicitAls(NamedTuple):
    factors: int
    penalty: float
    confidence: float
    iterations: int = 15

    def fit(self, task: Task) -> Scorer:
        with threadpool_limits(1, "blas"):  # implicit runs threads of its own.
            model = AlternatingLeastSquares(
                self.factors, self.penalty, self.confidence, iterations=self.iterations, random_state=0
            )
            model.fit(csr_matrix(_build_interaction_matrix(task, "all")), show_progress=False)
        return lambda users: model.user_factors[users] @ model.item_factors.T


class LightFm(NamedTuple):
    """WARP on likes. An item is its tags and, with `item_ids`, a feature of its own if it was in the fit."""

    components: int
    epochs: int
    rate: float
    item_ids: bool

    def fit(self, task: Task) -> Scorer:
        # Left in the fit, held-out items would be drawn as negatives.
        seen = np.unique(task.test.train.items)
        features = normalize_rows(task.test.relevance)
        if self.item_ids:
            identity_features = sparse.eye_array(task.test.known_item_count, dtype=np.float32, format="csr")[:, seen]
            features = sparse.hstack([features, identity_features], format="csr")
        model = LightFM(self.components, loss="warp", learning_rate=self.rate, random_state=0)
        likes = csr_matrix(_build_interaction_matrix(task, "likes")[:, seen])
        model.fit(likes, item_features=csr_matrix(features[seen]), epochs=self.epochs)
        bias, vectors = model.get_item_representations(csr_matrix(features))

        def score(users: Sequence[int]) -> FloatArray:
            return model.user_embeddings[users] @ vectors.T + bias

        return score


def normalize_rows(matrix: csr_array) -> csr_array:
    return csr_array(matrix / _compute_row_norms(matrix))


def _compute_row_norms(matrix: csr_array) -> FloatArray:
    """A column of the rows' lengths, with 1 for an empty row."""
    norms = np.sqrt(matrix.power(2).sum(axis=1))
    return np.where(norms > 0, norms, np.float32(1))[:, None]


def _build_interaction_matrix(task: Task, signal: Signal) -> csr_array:
    events = task.test.select_liked(task.test.train) if signal == "likes" else task.test.train
    return csr_array((np.ones(len(events.users), np.float32), (events.users, events.items)), task.shape)


def _compute_popularity(task: Task) -> FloatArray:
    likes = _build_interaction_matrix(task, "likes").sum(axis=0)
    return likes / likes.max()
