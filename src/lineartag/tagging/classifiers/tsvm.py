"""The multi-switch transductive SVM (Sindhwani and Keerthi, 2006), for many tags at once. It minimises

    ½‖w‖² + C Σ_known max(0, 1 − y w·x)² + C λ′ (l / u) Σ_unknown max(0, 1 − y′ w·x)²

over w and the u pseudo-labels y′, of which a given number are positive; l labels are known. Hints are added to the
scores when pseudo-labels are assigned, so that a page that mentions a tag is more likely to get it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lineartag.tagging.classifiers.svm import COST, MAX_STEPS, fit_svm, minimize_loss
from lineartag.tagging.types import BoolArray, FloatArray, IntArray

# The cap on l / u. A heavier pseudo-label reinforces itself, and its page is then tagged with too much confidence.
MAX_PSEUDO_LABEL_WEIGHT = 0.25
MIN_EVIDENCE = 0.05  # How much a page's words must add to the bias.


class Problem(NamedTuple):
    """The input of a solver, which returns weights [features × tags]."""

    inputs: sparse.csr_array  # [pages × features]
    labels: FloatArray  # [pages × tags]: ±1, or 0 if unknown.
    positive_counts: IntArray  # For each tag, how many of the unknown labels are positive.
    hints: FloatArray | float = 0.0

    @property
    def pseudo_label_costs(self) -> FloatArray:
        """C · l / u for each tag."""
        known_counts = np.count_nonzero(self.labels, axis=0)
        ratios = known_counts / np.maximum(len(self.labels) - known_counts, 1)
        return np.asarray(COST * np.minimum(ratios, MAX_PSEUDO_LABEL_WEIGHT, dtype=np.float32))

    def initialize(self, max_steps: int) -> tuple[FloatArray, FloatArray, IntArray]:
        """Return the supervised SVM's weights and scores, and each tag's number of positive pseudo-labels.

        That number is capped at the pages with evidence for the tag. Otherwise each tag would fill it with outliers.
        """
        weights = fit_svm(self.inputs, self.labels, max_steps)
        scores = self.inputs @ weights
        is_candidate = has_evidence(scores + self.hints, weights[-1]) & (self.labels == 0)
        return weights, scores, np.minimum(self.positive_counts, np.count_nonzero(is_candidate, axis=0))


class SolverSchedule(NamedTuple):
    initial_steps: int  # Of the supervised SVM that initialises the search.
    pseudo_label_weights: Sequence[float]  # λ′ in each round. It rises, so that early pseudo-labels can be undone.
    steps_per_round: int = 3


FULL_SCHEDULE = SolverSchedule(MAX_STEPS, (0.3, 1.0, 1.0))
SHORT_SCHEDULE = SolverSchedule(4, (1.0,))  # As accurate as the full one when the scores are inputs of the stacker.


def has_evidence(scores: FloatArray, biases: FloatArray) -> BoolArray:
    """Return whether the page's words raise the tag's score, or the tag is on most pages anyway."""
    return np.asarray(scores > np.minimum(biases + MIN_EVIDENCE, 0))


def fit_tsvm(problem: Problem, schedule: SolverSchedule = FULL_SCHEDULE) -> FloatArray:
    """Return weights [features × tags]. With no unknown labels this is the supervised SVM."""
    if problem.labels.all():
        return fit_svm(problem.inputs, problem.labels)
    *_, (weights, _labels) = iterate_rounds(problem, schedule)
    return weights


def iterate_rounds(problem: Problem, schedule: SolverSchedule) -> Iterator[tuple[FloatArray, FloatArray]]:
    """For each λ′, switch pseudo-labels and improve the weights. Yield the weights and all labels [pages × tags]."""
    known_costs = COST * np.abs(problem.labels)
    weights, scores, positive_counts = problem.initialize(schedule.initial_steps)
    for pseudo_label_weight in schedule.pseudo_label_weights:
        labels = _switch_labels(scores + problem.hints, problem.labels, positive_counts)
        costs = np.maximum(known_costs, pseudo_label_weight * problem.pseudo_label_costs)
        weights, scores = minimize_loss(problem.inputs, labels, costs, (weights, scores), schedule.steps_per_round)
        yield weights, labels


def _switch_labels(scores: FloatArray, known_labels: FloatArray, positive_counts: IntArray) -> FloatArray:
    """Return the known labels, with the top-scoring unknown ones positive and the other unknown ones negative.

    That is the result of making every switch at once. Switching a positive pseudo-label with a negative one that has a
    higher score lowers the objective and keeps the class balance.
    """
    labels = np.where(known_labels > 0, np.float32(1), np.float32(-1))
    max_count = positive_counts.max()
    if max_count:
        sort_keys = np.where(known_labels == 0, -scores, np.float32(np.inf)).T.copy()
        top_pages = np.argpartition(sort_keys, max_count - 1)[:, :max_count]
        top_pages = np.take_along_axis(top_pages, np.argsort(np.take_along_axis(sort_keys, top_pages, 1)), 1)
        tags, ranks = np.nonzero(np.arange(max_count) < positive_counts[:, None])
        labels[top_pages[tags, ranks], tags] = 1
    return labels
