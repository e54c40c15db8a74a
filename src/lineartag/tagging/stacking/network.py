"""A small residual network that corrects a base logit. With few examples it stays close to that logit.

It is trained in NumPy, because importing JAX and compiling would take longer than the whole fit.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from lineartag.models.serialization import ArrayRecord
from lineartag.tagging.types import BoolArray, FloatArray

HIDDEN_UNITS = 48
BATCH_SIZE = 512
EPOCHS = 10
MIN_STEPS = 150
MAX_STEPS = 4_000
LEARNING_RATE = 0.015
PRIOR_PRECISION = 8.0  # Of a Gaussian prior on every weight.
MIN_STANDARD_DEVIATION = 0.1  # Limits the scaling of an input that is nearly constant in training.
ADAM_BETA_1 = 0.9
ADAM_BETA_2 = 0.99


@dataclass(frozen=True, eq=False)
class Network(ArrayRecord):
    """logit = base logit + x · direct + max(0, x · hidden) · output, where the last element of x is 1."""

    hidden: FloatArray  # [inputs + 1 × units]
    output: FloatArray  # [units]
    direct: FloatArray  # [inputs + 1]

    def compute_confidences(self, inputs: FloatArray, base_logits: FloatArray) -> FloatArray:
        """Return a probability for each row of `inputs` [examples × inputs]."""
        activations = np.maximum(inputs @ self.hidden[:-1] + self.hidden[-1], 0)
        logits = base_logits + activations @ self.output + inputs @ self.direct[:-1] + self.direct[-1]
        return np.asarray(special.expit(logits))


def fit_network(inputs: FloatArray, base_logits: FloatArray, targets: BoolArray) -> Network:
    """Minimise the log loss with Adam, at a learning rate that decays linearly to zero."""
    rng = np.random.default_rng(0)
    example_count, width = inputs.shape
    order = rng.permutation(example_count)
    mean = inputs.mean(axis=0)
    deviation = np.maximum(inputs.std(axis=0), MIN_STANDARD_DEVIATION)
    standardized = np.ones((example_count, width + 1), np.float32)
    standardized[:, :-1] = (inputs[order] - mean) / deviation

    weights, gradient, first_moment, second_moment = np.zeros((4, (width + 2) * (HIDDEN_UNITS + 1) - 1), np.float32)
    hidden, output, direct = np.split(weights, np.array([width + 1, width + 2]) * HIDDEN_UNITS)
    hidden = hidden.reshape(width + 1, HIDDEN_UNITS)
    hidden[:] = rng.normal(0, 0.5 / np.sqrt(width), hidden.shape)
    output[:] = rng.normal(0, 0.1, HIDDEN_UNITS)
    step_count = min(max(EPOCHS * example_count // BATCH_SIZE, MIN_STEPS), MAX_STEPS)
    starts = rng.integers(-BATCH_SIZE // 2, max(example_count - BATCH_SIZE // 2, 1), step_count)
    for step, start in enumerate(starts.tolist(), 1):
        batch = slice(max(start, 0), start + BATCH_SIZE) if example_count > BATCH_SIZE else slice(example_count)
        rows = standardized[batch]
        activations = np.maximum(rows @ hidden, 0)
        logits = base_logits[order[batch]] + activations @ output + rows @ direct
        errors = (special.expit(logits) - targets[order[batch]]) / len(rows)
        hidden_gradient = rows.T @ (errors[:, None] * (activations > 0)) * output
        np.concatenate([hidden_gradient.ravel(), errors @ activations, errors @ rows], out=gradient)
        gradient += PRIOR_PRECISION / example_count * weights
        first_moment += (1 - ADAM_BETA_1) * (gradient - first_moment)
        second_moment += (1 - ADAM_BETA_2) * (gradient * gradient - second_moment)
        rate = LEARNING_RATE * (1 - step / step_count) * (1 - ADAM_BETA_2**step) ** 0.5 / (1 - ADAM_BETA_1**step)
        weights -= rate * first_moment / (np.sqrt(second_moment) + 1e-8)

    for layer in (hidden, direct[:, None]):  # Fold the standardization into the weights.
        layer[:-1] /= deviation[:, None]
        layer[-1] -= mean @ layer[:-1]
    return Network(hidden, output, direct)
