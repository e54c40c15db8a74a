"""Strictly sequential SGD for sparse relevances.

For each rating, with ε = r_ui − r̂_ui, the paper's updates are applied in its order, so c sees the new p:

    p_ug += ξ (q_ig · c_ig · ε − λ p_ug)    for every tag
    c_ig += ξ (q_ig · p_ug · ε − λ c_ig)    for the item's tags
    b_i  += ξ (ε − λ b_i)
    b_u  += ξ (ε − λ b_u)

A step costs O(the item's tags), through lazy weight decay: the current user's weights are scattered into a dense row
and represented as p_u = scale · row, so that the λ term of all other tags is one multiplication of `scale`.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.models.paper.sgd import Parameters, SgdOptions, StepOptions, Targets, run_epochs
from lineartag.numerics.arrays import pad_array, round_up_size
from lineartag.numerics.xla_loops import get_at, get_row_bounds, run_native, set_at

# Each combination of shapes is compiled separately, so all arrays are padded to the least of these that holds them.
PADDED_SIZES = (2**14, 2**17, 2**20)
# `scale` is multiplied into the weights after this many steps, before it could underflow.
STEPS_PER_CHUNK = 4096


class SparseData(NamedTuple):
    """Three CSR matrices. Every array may be padded: the loops are bounded by `user_count` and the `indptr` arrays."""

    user_count: Any
    rating_indptr: Any  # [users + 1]
    rating_items: Any  # [ratings]
    targets: Any  # r_ui minus the fixed part of r̂_ui [ratings]
    item_indptr: Any  # [items + 1]
    item_tags: Any  # [item-tag pairs], as are the item weights
    relevances: Any  # q_ig [item-tag pairs]
    user_indptr: Any  # [users + 1]
    user_tags: Any  # [user-tag pairs], as are the user weights
    tags: Any  # The tags in use, of which the kernel needs only the number. [tags]


class _UserState(NamedTuple):
    """The loop state between two ratings of one user."""

    row: Array  # p_u / scale [tags]
    scale: Array
    user_bias: Array  # b_u []
    adjustments: Array  # c_ig [item-tag pairs]
    item_bias: Array  # b_i [items]


def run_sparse_sgd(targets: Targets, relevance: csr_array, user_count: int, options: SgdOptions) -> Parameters:
    """Train from p = 0, b = 0 and c = 1.

    Returns:
        Parameters in which `user_weights` is a CSR matrix [users × tags], and `item_weights` has one c_ig for each
        stored entry of `relevance`.
    """
    item_count, tag_count = relevance.shape
    # Renumber the tags in use, so that the size of the scratch row does not depend on the size of the vocabulary.
    tags, item_tags = np.unique(relevance.indices, return_inverse=True)
    rating_indptr = targets.compute_indptr(user_count)
    rated = _build_pattern(rating_indptr, targets.items, item_count)
    user_tags = rated @ _build_pattern(relevance.indptr, item_tags, len(tags))  # The sparsity pattern of p.
    user_tags.sort_indices()
    max_length = max(user_count + 1, item_count + 1, len(targets.items), relevance.nnz, user_tags.nnz)
    shared_size = next((size for size in PADDED_SIZES if size >= max_length), PADDED_SIZES[-1])

    def pad_values(values: NDArray[Any]) -> NDArray[Any]:
        # An array beyond the shared size grows separately, to a power of two, so that memory follows its length.
        values = values.astype(np.float32 if values.dtype.kind == "f" else np.int32, copy=False)
        return pad_array(values, round_up_size(len(values), shared_size, 2))

    data = SparseData(
        user_count=np.int32(user_count),
        rating_indptr=pad_values(rating_indptr),
        rating_items=pad_values(targets.items),
        targets=pad_values(targets.values),
        item_indptr=pad_values(relevance.indptr),
        item_tags=pad_values(item_tags),
        relevances=pad_values(relevance.data),
        user_indptr=pad_values(user_tags.indptr),
        user_tags=pad_values(user_tags.indices),
        tags=pad_values(tags),
    )
    initial = Parameters(np.zeros(user_tags.nnz), np.zeros(user_count), np.ones(relevance.nnz), np.zeros(item_count))
    padded = run_epochs(run_epoch, data, Parameters(*map(pad_values, initial)), options)
    learned = Parameters(*(array[: len(start)].copy() for array, start in zip(padded, initial, strict=True)))
    weights = learned.user_weights, tags[user_tags.indices], user_tags.indptr
    return learned._replace(user_weights=csr_array(weights, shape=(user_count, tag_count)))


def _build_pattern(indptr: NDArray[Any], indices: NDArray[Any], column_count: int) -> csr_array:
    entries = np.ones(len(indices), np.bool_), indices.astype(np.int32), indptr.astype(np.int32)
    return csr_array(entries, shape=(len(indptr) - 1, column_count))


@partial(jax.jit, static_argnames="adjusts", donate_argnames="parameters")
def run_epoch(data: SparseData, step: StepOptions, parameters: Parameters, adjusts: bool) -> Parameters:
    """Visit every rating once, user by user. c is learned if `adjusts`, and is 1 otherwise. Donates `parameters`."""

    def update_users() -> Parameters:
        initial = parameters, jnp.zeros(len(data.tags), jnp.float32)  # With the scratch row.
        result: Parameters = lax.fori_loop(0, data.user_count, partial(_update_user, data, step, adjusts), initial)[0]
        return result

    return run_native(update_users)


def _update_user(
    data: SparseData, step: StepOptions, adjusts: bool, user: Array, carry: tuple[Parameters, Array]
) -> tuple[Parameters, Array]:
    parameters, scratch_row = carry

    def read_user() -> tuple[tuple[Array, Array], tuple[Array, Array], Array]:
        bounds = get_row_bounds(data.user_indptr, user), get_row_bounds(data.rating_indptr, user)
        return *bounds, get_at(parameters.user_bias, user)

    entries, (first_rating, end_rating), user_bias = run_native(read_user)

    def update_chunk(chunk: Array, chunk_carry: tuple[Array, _UserState]) -> tuple[Array, _UserState]:
        weights, state = chunk_carry

        # Earlier users' weights remain in the row, but none of this user's items has those tags.
        def scatter_weight(entry: Array, row: Array) -> Array:
            return set_at(row, get_at(data.user_tags, entry), get_at(weights, entry))

        def gather_weight(entry: Array, weights: Array) -> Array:
            return set_at(weights, entry, state.scale * get_at(state.row, get_at(data.user_tags, entry)))

        start = first_rating + chunk * STEPS_PER_CHUNK
        stop = jnp.minimum(start + STEPS_PER_CHUNK, end_rating)
        state = state._replace(row=lax.fori_loop(*entries, scatter_weight, state.row), scale=jnp.float32(1))
        state = lax.fori_loop(start, stop, partial(_update_rating, data, step, adjusts), state)
        return lax.fori_loop(*entries, gather_weight, weights), state

    chunk_count = (end_rating - first_rating + STEPS_PER_CHUNK - 1) // STEPS_PER_CHUNK
    state = _UserState(scratch_row, jnp.float32(1), user_bias, parameters.item_weights, parameters.item_bias)
    weights, state = lax.fori_loop(0, chunk_count, update_chunk, (parameters.user_weights, state))
    user_biases = set_at(parameters.user_bias, user, state.user_bias)
    return Parameters(weights, user_biases, state.adjustments, state.item_bias), state.row


def _update_rating(data: SparseData, step: StepOptions, adjusts: bool, rating: Array, state: _UserState) -> _UserState:
    def read_rating() -> tuple[Array, tuple[Array, Array], Array, Array]:
        item = get_at(data.rating_items, rating)
        return item, get_row_bounds(data.item_indptr, item), get_at(state.item_bias, item), get_at(data.targets, rating)

    def read_entry(entry: Array, adjustments: Array) -> tuple[Array, Array, Array | float]:
        c = get_at(adjustments, entry) if adjusts else 1.0
        return get_at(data.item_tags, entry), get_at(data.relevances, entry), c

    def accumulate_tag(entry: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        predicted, gradient_norm = sums  # Partial sums of r̂ and ‖∇r̂‖².
        tag, q, c = read_entry(entry, state.adjustments)
        p = state.scale * get_at(state.row, tag)
        return predicted + q * c * p, gradient_norm + q * q * (c * c + p * p if adjusts else 1)

    item, entries, item_bias, target = run_native(read_rating)
    bias_sums = item_bias + state.user_bias, step.learns_item_bias + step.learns_user_bias
    predicted, gradient_norm = lax.fori_loop(*entries, accumulate_tag, bias_sums)
    error = target - predicted

    # The curvature of ε²/2 is at most ‖∇r̂‖², plus |ε| where c multiplies p. A step above its inverse overshoots.
    step_size = jnp.minimum(step.learning_rate, 1 / (gradient_norm + jnp.abs(error) if adjusts else gradient_norm))
    decay = 1 - step_size * step.regularization
    scaled_error = step_size * error
    scale = state.scale * decay
    row_error = scaled_error / scale

    def update_weight(entry: Array, row: Array) -> Array:
        tag, q, c = read_entry(entry, state.adjustments)
        return set_at(row, tag, get_at(row, tag) + row_error * q * c)

    def update_adjustment(entry: Array, adjustments: Array) -> Array:
        tag, q, c = read_entry(entry, adjustments)
        return set_at(adjustments, entry, decay * c + scaled_error * scale * q * get_at(row, tag))

    def update_row_and_bias() -> tuple[Array, Array]:
        new_bias = decay * item_bias + step.learns_item_bias * scaled_error
        return lax.fori_loop(*entries, update_weight, state.row), set_at(state.item_bias, item, new_bias)

    row, item_biases = run_native(update_row_and_bias)
    adjustments = lax.fori_loop(*entries, update_adjustment, state.adjustments) if adjusts else state.adjustments
    user_bias = decay * state.user_bias + step.learns_user_bias * scaled_error
    return _UserState(row, scale, user_bias, adjustments, item_biases)
