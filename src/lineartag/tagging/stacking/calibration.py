"""Platt scaling of scores to confidences, and the threshold that all tags share."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from lineartag.models.serialization import ArrayRecord
from lineartag.tagging.text.document_features import DocumentFeatures
from lineartag.tagging.types import BoolArray, FloatArray

# The sigmoid is fitted to the top scores only: it must be accurate where tags are assigned, not among the negatives.
CANDIDATES_PER_POSITIVE = 2
PRIOR_PRECISION = 0.5  # Of a Gaussian prior on the slope and the intercept, which dominates if few pages are held out.
MIN_SLOPE = 0.5  # Confidence must rise with the score.
MIN_SCORE = -0.85  # Of an assigned tag. The negatives cluster at the margin, −1.
MIN_CONFIDENCE = 0.1  # The recommender's soft relevance of a tag that an item lacks.
PRIOR_TRUE_POSITIVES = 10  # A pseudo-count, which keeps the threshold conservative on few pages.
_NO_PAIRS = np.zeros(0, bool)


class Predictions(NamedTuple):
    confidences: FloatArray  # [pages × tags]
    is_assigned: BoolArray


@dataclass(frozen=True, eq=False)
class PlattCalibrator(ArrayRecord):
    slope: float
    intercept: float
    threshold: float = 0.5  # On the confidence.

    def compute_logits(self, scores: FloatArray) -> FloatArray:
        return np.float32(self.slope) * scores + np.float32(self.intercept)

    def compute_confidences(self, scores: FloatArray) -> FloatArray:
        return np.asarray(special.expit(self.compute_logits(scores)))

    def predict(self, documents: DocumentFeatures, scores: FloatArray) -> Predictions:
        confidences = self.compute_confidences(scores)
        return Predictions(confidences, confidences > self.threshold)


PRIOR_CALIBRATOR = PlattCalibrator(slope=3.5, intercept=0.5)


def fit_calibrator(scores: FloatArray, targets: BoolArray, is_preassigned: BoolArray) -> PlattCalibrator:
    """Fit the sigmoid and the threshold. Each argument has an element for each (page, tag) pair.

    Args:
        scores: Out-of-fold scores.
        targets: Whether the page has the tag.
        is_preassigned: Whether the page gets the tag regardless of its score.
    """
    positive_count = int(targets.sum())
    preassigned_targets = targets[is_preassigned]
    scores = scores[~is_preassigned]
    targets = targets[~is_preassigned]
    if not targets.any():
        return PRIOR_CALIBRATOR
    candidate_count = min(CANDIDATES_PER_POSITIVE * positive_count, len(scores))
    top = np.argpartition(-scores, candidate_count - 1)[:candidate_count]
    sigmoid = _fit_sigmoid(scores[top], targets[top])
    threshold = compute_best_f1(sigmoid.compute_confidences(scores[top]), positive_count, preassigned_targets) / 2
    return replace(sigmoid, threshold=max(threshold, float(sigmoid.compute_confidences(np.array(MIN_SCORE)))))


def compute_best_f1(confidences: FloatArray, positive_count: int, preassigned_targets: BoolArray = _NO_PAIRS) -> float:
    """Return the highest expected F1 of assigning the most confident pairs, besides any preassigned ones.

    Assigning a tag raises the expected F1 exactly if its confidence exceeds half of this value. Expected true positives
    have less variance than counted ones.
    """
    expected_counts = np.cumsum(np.append(0, np.sort(confidences)[::-1]))
    true_positives = preassigned_targets.sum() + PRIOR_TRUE_POSITIVES + expected_counts
    assigned_counts = len(preassigned_targets) + np.arange(len(true_positives))
    f1 = 2 * true_positives / (assigned_counts + positive_count + 2 * PRIOR_TRUE_POSITIVES)
    return float(np.clip(f1.max(), 2 * MIN_CONFIDENCE, 1))


def _fit_sigmoid(scores: FloatArray, targets: BoolArray) -> PlattCalibrator:
    """Return the maximum a posteriori slope and intercept."""
    from scipy import optimize  # Slow to import, and the default method does not need it.

    inputs = np.column_stack([scores, np.ones(len(scores))])
    prior = np.array([PRIOR_CALIBRATOR.slope, PRIOR_CALIBRATOR.intercept])

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ parameters
        shift = parameters - prior
        loss = np.sum(np.logaddexp(0, logits) - targets * logits) + PRIOR_PRECISION * shift @ shift / 2
        return loss, (special.expit(logits) - targets) @ inputs + PRIOR_PRECISION * shift

    result = optimize.minimize(compute_loss_and_gradient, prior, jac=True, bounds=[(MIN_SLOPE, None), (None, None)])
    return PlattCalibrator(*result.x.tolist())
