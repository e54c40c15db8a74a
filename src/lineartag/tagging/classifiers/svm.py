"""The L2-SVM and RLSC, solved for many tags at once. Each column w of the weights minimises

    ½‖w‖² + Σ_i cost_i · max(0, 1 − y_i w·x_i)²      or, for RLSC,      ½‖w‖² + Σ_i cost_i · (y_i − w·x_i)²

The last feature of x is the constant 1, so the last weight is the bias. A label y is ±1, or 0 if it is unknown.
`inputs` is [pages × features]; `labels`, `costs` and `scores` are [pages × tags]; `weights` is [features × tags].
"""

from functools import partial

import numpy as np
from scipy import sparse

from lineartag.tagging.types import FloatArray

COST = 1.0  # C, the cost of a known label.
MAX_STEPS = 60
TOLERANCE = 1e-4  # A tag has converged when one step lowers its objective by less than this fraction.
LINE_SEARCH_STEPS = 2
PRECONDITIONER_WEIGHT = 0.1  # Of the Hessian's diagonal. The full diagonal slows the convergence of rare words.

_EPSILON = np.float32(1e-20)
_dot_columns = partial(np.einsum, "it,it->t")


def fit_svm(inputs: sparse.csr_array, labels: FloatArray, max_steps: int = MAX_STEPS, hinge: bool = True) -> FloatArray:
    """Return the weights of the supervised SVM, or of RLSC if `hinge` is False."""
    labelled = np.flatnonzero(labels.any(axis=1))
    labels = labels[labelled]
    weights = np.zeros((inputs.shape[1], labels.shape[1]), np.float32)
    weights[-1] = labels.sum(axis=0) / np.maximum(np.count_nonzero(labels, axis=0), 1)
    scores = np.broadcast_to(weights[-1], labels.shape)
    return minimize_loss(inputs[labelled], labels, COST * np.abs(labels), (weights, scores), max_steps, hinge=hinge)[0]


def minimize_loss(
    inputs: sparse.csr_array,
    labels: FloatArray,
    costs: FloatArray,
    start: tuple[FloatArray, FloatArray],
    max_steps: int,
    *,
    hinge: bool = True,
) -> tuple[FloatArray, FloatArray]:
    """Return the weights and scores after up to `max_steps` of preconditioned conjugate gradients.

    A step costs two sparse products for all tags together. Only the step sizes differ between tags.

    Args:
        start: The initial weights, and their scores `inputs @ weights`.
    """
    min_slack = np.float32(0 if hinge else -np.inf)
    weights = start[0].copy()
    slack = 1 - labels * start[1]
    transposed = inputs.T
    # The gradient of half the objective needs no factor of 2: it is w / 2 − Σ cost · max(min_slack, slack) · y x.
    diagonal = sparse.csc_array((inputs.data**2, inputs.indices, inputs.indptr), transposed.shape) @ costs.mean(axis=1)
    preconditioner = (1 / (0.5 + PRECONDITIONER_WEIGHT * diagonal))[:, None]
    direction, previous_descent = np.zeros((2, *weights.shape), weights.dtype)
    previous_norm = np.ones(weights.shape[1], np.float32)
    previous_loss: FloatArray = np.full_like(previous_norm, np.inf)
    for _ in range(max_steps):
        dual_variables = np.maximum(slack, min_slack)
        dual_variables *= costs
        loss = _dot_columns(dual_variables, slack) + _dot_columns(weights, weights) / 2
        if np.all(np.abs(previous_loss - loss) <= TOLERANCE * loss):
            break
        dual_variables *= labels
        negative_gradient = transposed @ dual_variables
        negative_gradient -= weights / 2
        descent = preconditioner * negative_gradient
        norm = _dot_columns(negative_gradient, descent)
        # Polak–Ribière, which restarts automatically when the set of pages inside the margin changes much.
        norm_change = norm - _dot_columns(negative_gradient, previous_descent)
        direction *= np.maximum(norm_change, 0) / (previous_norm + _EPSILON)
        direction += descent
        previous_loss = loss
        previous_descent = descent
        previous_norm = norm

        # Newton's method on t ↦ ½‖w + t·d‖² + Σ cost · max(min_slack, slack − t·gain)², which is piecewise quadratic.
        gain = inputs @ direction
        gain *= labels
        weighted_gain = costs * gain
        slope = _dot_columns(weights, direction) / 2
        curvature = _dot_columns(direction, direction) / 2
        step_size = np.zeros_like(slope)
        for iteration in range(LINE_SEARCH_STEPS):
            active_gain = weighted_gain * ((slack - step_size * gain if iteration else slack) > min_slack)
            step_size = _dot_columns(active_gain, slack) - slope
            step_size /= _dot_columns(active_gain, gain) + curvature + _EPSILON
        weights += step_size * direction
        gain *= step_size
        slack -= gain
    return weights, labels * (1 - slack)
