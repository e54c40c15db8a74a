"""The semi-supervised SVM by deterministic annealing (Sindhwani and Keerthi, 2006), for many tags at once.

It relaxes the transductive SVM: an unknown label is positive with probability p, and adds to the objective

    C (l / u) · [p · max(0, 1 − w·x)² + (1 − p) · max(0, 1 + w·x)² + T · (p log p + (1 − p) log(1 − p))]

The p of a tag sum to its given number of positives. They converge to 0 or 1 as the temperature T falls.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from lineartag.tagging.classifiers.svm import COST, MAX_STEPS, fit_svm, minimize_loss
from lineartag.tagging.classifiers.tsvm import Problem
from lineartag.tagging.types import BoolArray, FloatArray, IntArray

TEMPERATURES = (0.4, 0.2, 0.1, 0.05)
STEPS_PER_ROUND = 3
BISECTION_STEPS = 18
SATURATED_LOGIT = 20  # At ± this logit, p is 1 or 0.


def fit_annealed_svm(problem: Problem) -> FloatArray:
    """Return weights [features × tags]. With no unknown labels this is the supervised SVM."""
    if problem.labels.all():
        return fit_svm(problem.inputs, problem.labels)
    *_, (weights, _probabilities) = iterate_rounds(problem, TEMPERATURES)
    return weights


def iterate_rounds(problem: Problem, temperatures: Sequence[float]) -> Iterator[tuple[FloatArray, FloatArray]]:
    """At each temperature, optimise p and improve the weights. Yield the weights and p, which is 0 for known labels."""
    is_unknown = problem.labels == 0
    # Each page occurs twice: as a positive and as a negative.
    inputs = sparse.vstack([problem.inputs] * 2, format="csr")
    labels = np.vstack([np.ones_like(problem.labels), -np.ones_like(problem.labels)])
    known_costs = np.float32(COST) * (np.vstack([problem.labels] * 2) == labels)
    weights, scores, positive_counts = problem.initialize(MAX_STEPS)
    scores = np.vstack([scores] * 2)
    for temperature in temperatures:
        hinted_scores = scores[: len(is_unknown)] + problem.hints
        loss_difference = np.maximum(1 + hinted_scores, 0) ** 2 - np.maximum(1 - hinted_scores, 0) ** 2
        probabilities = _balance_probabilities(loss_difference / temperature, is_unknown, positive_counts)
        costs = known_costs + problem.pseudo_label_costs * np.vstack([probabilities, is_unknown - probabilities])
        weights, scores = minimize_loss(inputs, labels, costs, (weights, scores), STEPS_PER_ROUND)
        yield weights, probabilities


def _balance_probabilities(logits: FloatArray, is_unknown: BoolArray, positive_counts: IntArray) -> FloatArray:
    """Return p = σ(logit − ν), where bisection finds each tag's Lagrange multiplier ν.

    It uses σ(x) = (1 + tanh(x / 2)) / 2, because NumPy vectorises tanh.
    """
    low = (logits.min(axis=0) - SATURATED_LOGIT) / 2
    high = (logits.max(axis=0) + SATURATED_LOGIT) / 2
    half_logits = np.where(is_unknown, logits / 2, np.float32(-np.inf))
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        doubled_probabilities: FloatArray = 1 + np.tanh(half_logits - middle)
        has_too_many = doubled_probabilities.sum(axis=0) > 2 * positive_counts
        low, high = np.where(has_too_many, [middle, high], [low, middle])
    return doubled_probabilities / 2
