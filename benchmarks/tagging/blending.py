"""Turns a peer's scores into tags."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SHARES = np.linspace(0, 1, 11)


class Blend(NamedTuple):
    """A weighted mean of the backends, as in Annif's ensemble, and one threshold."""

    micro_f1: float  # where it was chosen
    share: float  # of the first backend
    threshold: float

    def tags(self, scores: NDArray[np.floating]) -> list[list[int]]:
        return [np.flatnonzero(page >= self.threshold).tolist() for page in _blend_scores(scores, self.share)]


def fit_blend(scores: NDArray[np.floating], labels: Sequence[Sequence[int]]) -> Blend:
    """Takes held-out scores for (backends, pages, tags)."""
    truth = np.zeros(scores.shape[1:], dtype=bool)
    for page, tags in enumerate(labels):
        truth[page, tags] = True
    blends = []
    for share in SHARES if len(scores) > 1 else [1.0]:
        blended = _blend_scores(scores, share).ravel()
        order = np.argsort(-blended)
        f1 = 2 * np.cumsum(truth.ravel()[order]) / (np.arange(1, len(order) + 1) + truth.sum())
        blends.append(Blend(f1.max(), share, blended[order[f1.argmax()]]))
    return max(blends)


def _blend_scores(scores: NDArray[np.floating], share: float) -> NDArray[np.floating]:
    return share * scores[0] + (1 - share) * scores[-1]
