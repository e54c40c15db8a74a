"""One pass of jitted, variance-reduced SGD (SVRG) over each user's ratings, in minibatches, in item order.

A minibatch's gradient is taken relative to the point where the pass began, and the full gradient at that point is
added in equal fractions. Unlike plain SGD, this converges to the exact minimum with a constant learning rate. Each
coordinate's rate is proportional to its posterior variance, which preconditions by the prior and the ratings together.
An exact line search along the total change ends the pass, so a pass never increases the loss.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lineartag.models.pooled.components.explicit_mf.posterior import GaussianPosterior, QuadraticLoss
from lineartag.models.pooled.components.explicit_mf.rating_matrix import RatingMatrix
from lineartag.numerics.arrays import pad_array, round_up_size
from lineartag.numerics.parallel import partition_rows
from lineartag.numerics.types import FloatArray
from lineartag.numerics.xla_loops import get_at, get_row_bounds, run_native, set_at

# A pass shrinks the distance to the minimum by about exp(−LEARNING_RATE), until gradient noise dominates.
LEARNING_RATE = 2
MINIBATCH_SIZE = 16
# Each shape is compiled separately, so a batch of users is padded to MIN_CAPACITY · CAPACITY_RATIOⁿ ratings.
MIN_CAPACITY = 2**10
CAPACITY_RATIO = 16
RATINGS_PER_BATCH = MIN_CAPACITY * CAPACITY_RATIO
# A batch has one user slot for this many rating slots.
RATINGS_PER_USER = 16
_EPSILON = 1e-20

T = TypeVar("T")


class _Batch(NamedTuple):
    """Padded arrays: NumPy's outside the kernel, and JAX's inside."""

    user_count: Any
    indptr: Any  # [users + 1]
    inputs: Any  # y [ratings × (1 + rank)]
    targets: Any  # r − offset [ratings]
    weights: Any  # precision · w [ratings]
    user_terms: Any  # [users × (start, quadratic term, linear term, preconditioner) × (1 + rank)]


def run_svrg_pass(
    ratings: RatingMatrix, items: GaussianPosterior, loss: QuadraticLoss, start: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return x [users × (1 + rank)] after one pass from `start`, and Σ w (r − r̂)² at x [users]."""
    matrix = ratings.weights
    inputs = items.build_inputs()
    offsets = items.mean[:, 0].copy()
    user_terms = start, loss.quadratic_term, loss.linear_term, loss.preconditioner
    solution = np.empty_like(start)
    squared_error = np.empty(len(start), np.float32)
    for users in partition_rows(matrix.indptr, RATINGS_PER_BATCH, RATINGS_PER_BATCH // RATINGS_PER_USER):
        indptr = matrix.indptr[users.start : users.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        rated = matrix.indices[entries]
        precisions = np.repeat(loss.precision[users], np.diff(indptr))
        user_count = len(indptr) - 1
        capacity = round_up_size(max(len(rated), user_count * RATINGS_PER_USER), MIN_CAPACITY, CAPACITY_RATIO)
        rating_capacity = capacity + MINIBATCH_SIZE  # The last user's last minibatch reads past their ratings.
        batch = _Batch(
            user_count=np.int32(user_count),
            indptr=pad_array((indptr - indptr[0]).astype(np.int32), capacity // RATINGS_PER_USER + 1),
            inputs=inputs.take(pad_array(rated, rating_capacity), axis=0),
            targets=pad_array(ratings.values[entries] - offsets.take(rated), rating_capacity),
            weights=pad_array(matrix.data[entries] * items.precision_scale.take(rated) * precisions, rating_capacity),
            user_terms=pad_array(np.stack([term[users] for term in user_terms], axis=1), capacity // RATINGS_PER_USER),
        )
        # The steps are sequential, which would leave an accelerator idle.
        with jax.default_device(jax.devices("cpu")[0]):
            results = np.asarray(_update_batch(batch))[:user_count]
        solution[users] = results[:, :-1]
        squared_error[users] = results[:, -1]
    return solution, squared_error / loss.precision


@jax.jit
def _update_batch(batch: _Batch) -> Array:
    """Return each user's new x, followed by the weighted squared error at x [users × (1 + rank + 1)]."""

    def store_user(user: Array, results: Array) -> Array:
        return set_at(results, user, _update_user(batch, user))

    user_capacity, _, column_count = batch.user_terms.shape
    zeros = jnp.zeros((user_capacity, column_count + 1), jnp.float32)
    return cast(Array, run_native(lambda: lax.fori_loop(0, batch.user_count, store_user, zeros)))


def _update_user(batch: _Batch, user: Array) -> Array:
    (first, end), terms = run_native(lambda: (get_row_bounds(batch.indptr, user), get_at(batch.user_terms, user)))
    start, quadratic_term, linear_term, preconditioner = terms
    minibatch_count = (end - first + MINIBATCH_SIZE - 1) // MINIBATCH_SIZE

    def fold_minibatches(update: Callable[[T, Array, Array, Array], T], initial: T) -> T:
        def visit_minibatch(index: Array, state: T) -> T:
            offset = first + index * MINIBATCH_SIZE
            y, targets, weights = (
                lax.dynamic_slice_in_dim(array, offset, MINIBATCH_SIZE, allow_negative_indices=False)
                for array in (batch.inputs, batch.targets, batch.weights)
            )
            return update(state, y, targets, jnp.where(offset + jnp.arange(MINIBATCH_SIZE) < end, weights, 0))

        final: T = lax.fori_loop(0, minibatch_count, lambda *args: run_native(lambda: visit_minibatch(*args)), initial)
        return final

    def add_errors(sums: tuple[Array, Array], y: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        errors = targets - y @ start
        return sums[0] + (weights * errors) @ y, sums[1] + weights @ errors**2

    error_sum, squared_error = fold_minibatches(add_errors, (jnp.zeros_like(start), jnp.float32(0)))
    negative_gradient = error_sum + linear_term - quadratic_term * start

    # Each minibatch applies an equal fraction of the full gradient and of the quadratic term.
    fraction = 1 / jnp.maximum(minibatch_count, 1).astype(jnp.float32)
    decay = 1 / (1 + LEARNING_RATE * preconditioner * fraction * quadratic_term)
    rate = LEARNING_RATE * preconditioner * decay
    drift = rate * fraction * negative_gradient

    def take_step(change: Array, y: Array, _: Array, weights: Array) -> Array:
        change = decay * change + drift
        gradient = (weights * (y @ change)) @ y
        direction = rate * gradient
        # Damped like an implicit step, which cannot overshoot however correlated the minibatch's items are.
        slope = gradient @ direction
        damping = slope / (slope + weights @ (y @ direction) ** 2 + _EPSILON)
        return jnp.subtract(change, damping * direction)

    change = fold_minibatches(take_step, jnp.zeros_like(start))
    curvature = fold_minibatches(lambda total, y, _, weights: total + weights @ (y @ change) ** 2, jnp.float32(0))
    step_size = negative_gradient @ change / (curvature + quadratic_term @ change**2 + _EPSILON)
    squared_error += step_size * (step_size * curvature - 2 * error_sum @ change)
    return jnp.concatenate([start + step_size * change, jnp.maximum(squared_error, 0)[None]])
