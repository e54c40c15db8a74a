"""Strictly sequential SGD over dense rows, for items that have all or many of the features.

The updates are those of `sparse_sgd`, restated for v_ig = q_ig · c_ig so that a prediction is one dot product:

    p_u += ξ (v_i · ε − λ p_u)
    v_i += ξ (q_i² · p_u · ε − λ v_i)    if the item weights are learned

RSVD is the case q = 1, with v_i as the item's factors.
"""

from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from lineartag.models.paper.sgd import Parameters, SgdOptions, StepOptions, Targets, run_epochs
from lineartag.numerics.arrays import pad_array
from lineartag.numerics.types import FloatArray
from lineartag.numerics.xla_loops import get_at, get_row_bounds, run_native, set_at

FLOATS_PER_CACHE_LINE = 16
# The first pass splits a long sum into windows that it adds one number at a time, which triples the time of a step.
# The second turns a sum of thousands of numbers into a library call, which a native function cannot make.
COMPILER_OPTIONS = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter,dot-library-rewriter",
    "xla_cpu_prefer_vector_width": 512,
}


class DenseData(NamedTuple):
    rating_indptr: Any  # [users + 1]
    rating_items: Any  # [ratings]
    targets: Any  # r_ui minus the fixed part of r̂_ui [ratings]
    max_step_sizes: Any  # [items]
    scaled_squares: Any  # 100 · q_ig² [items × features], or one row for all items; uint8 or float32


def run_dense_sgd(
    targets: Targets, user_weights: FloatArray, item_weights: FloatArray, relevance: FloatArray, options: SgdOptions
) -> Parameters:
    """Train from b = 0, and return parameters with the shapes of the initial ones.

    Args:
        user_weights: The initial p [users × features].
        item_weights: The initial v [items × features].
        relevance: q [items × features], or one row for all items.
    """
    # 1 / ‖∇r̂‖², as in the sparse kernel, but computed once, from the initial weights.
    max_step_sizes = 1 / (np.square(item_weights).sum(axis=1) + 2)
    indptr = targets.compute_indptr(max(len(user_weights), 1))
    scaled_squares = _compress_to_bytes(100 * np.square(relevance))
    data = DenseData(indptr, *map(_pad_to_cache_lines, (targets.items, targets.values, max_step_sizes, scaled_squares)))
    user_bias = np.zeros(len(user_weights), np.float32)
    initial = Parameters(user_weights, user_bias, item_weights, np.zeros(len(item_weights), np.float32))
    padded = run_epochs(run_epoch, data, Parameters(*map(_pad_to_cache_lines, initial)), options)
    return Parameters(*(array[tuple(map(slice, start.shape))] for array, start in zip(padded, initial, strict=True)))


def _compress_to_bytes(values: FloatArray) -> NDArray[Any]:
    """Return `values` as uint8 if that is exact, as for the soft 1 and 49, since a step is bound by memory access."""
    rounded = np.rint(values).clip(0, 255).astype(np.uint8)
    return rounded if np.allclose(rounded, values, rtol=1e-6, atol=0) else values


def _pad_to_cache_lines(array: NDArray[Any]) -> NDArray[Any]:
    """Pad rows to whole cache lines, and an empty array to one row, which JAX can trace. The padding stays zero."""
    widths = [(width // FLOATS_PER_CACHE_LINE + 1) * FLOATS_PER_CACHE_LINE for width in array.shape[1:]]
    return pad_array(array, max(len(array), 1), *widths)


@partial(jax.jit, static_argnames="learns_items", donate_argnames="parameters", compiler_options=COMPILER_OPTIONS)
def run_epoch(data: DenseData, step: StepOptions, parameters: Parameters, learns_items: bool) -> Parameters:
    """Visit every rating once, user by user. Donates `parameters`."""

    def update_user(user: Array, state: Parameters) -> Parameters:
        def read_user() -> tuple[tuple[Array, Array], Array, Array]:
            ratings = get_row_bounds(data.rating_indptr, user)
            return ratings, get_at(state.user_weights, user), get_at(state.user_bias, user)

        def write_user() -> tuple[Array, Array]:
            return set_at(state.user_weights, user, new.user_weights), set_at(state.user_bias, user, new.user_bias)

        ratings, weights, bias = run_native(read_user)
        update_rating = partial(_update_rating, data, step, learns_items)
        new = lax.fori_loop(*ratings, update_rating, state._replace(user_weights=weights, user_bias=bias))
        return Parameters(*run_native(write_user), new.item_weights, new.item_bias)

    return cast(Parameters, run_native(lambda: lax.fori_loop(0, len(parameters.user_bias), update_user, parameters)))


def _update_rating(
    data: DenseData, step: StepOptions, learns_items: bool, rating: Array, state: Parameters
) -> Parameters:
    """Apply one SGD step. `state` holds one user's p_u and b_u, and the parameters of all items."""

    def read_rating() -> tuple[Array, Array, Array, Array]:
        item = get_at(data.rating_items, rating)
        step_size = jnp.minimum(step.learning_rate, get_at(data.max_step_sizes, item))
        return item, get_at(state.item_bias, item), step_size, get_at(data.targets, rating)

    item, item_bias, step_size, target = run_native(read_rating)
    vector = get_at(state.item_weights, item)
    error = target - item_bias - state.user_bias - jnp.sum(vector * state.user_weights)
    decay = 1 - step_size * step.regularization
    scaled_error = step_size * error
    user_weights = decay * state.user_weights + scaled_error * vector

    def write_item() -> tuple[Array, Array]:
        item_biases = set_at(state.item_bias, item, decay * item_bias + step.learns_item_bias * scaled_error)
        if not learns_items:
            return state.item_weights, item_biases
        scaled_squares = get_at(data.scaled_squares, jnp.minimum(item, len(data.scaled_squares) - 1))
        # Read the row again: passing `vector` in would be an access independent of the one in the sum.
        updated = decay * get_at(state.item_weights, item) + scaled_error / 100 * scaled_squares * user_weights
        return set_at(state.item_weights, item, updated), item_biases

    user_bias = decay * state.user_bias + step.learns_user_bias * scaled_error
    return Parameters(user_weights, user_bias, *run_native(write_item))
