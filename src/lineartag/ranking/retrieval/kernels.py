"""The inner loops of scoring and top-k selection, compiled by Numba. NumPy is several times slower.

Importing this module takes most of a second, and a few more the first time on a machine, so callers import it lazily.
No index is bounds-checked, and casts to unsigned types avoid the check for negative indices. The kernels share one
module because Numba's cache does not notice a change to a callee in another file.
"""

from typing import Any

import numpy as np
from numba import types

from lineartag.numerics.numba_signatures import (
    BOOL_1D,
    COMPRESSED_MATRIX,
    FLOAT32_1D,
    FLOAT32_2D,
    FLOAT64_1D,
    INT32_1D,
    INTP_1D,
    Array,
    TupleType,
    compile_kernel,
)
from lineartag.numerics.sparse_tables import CompressedMatrix
from lineartag.ranking.retrieval.quantized_index import ITEMS_PER_BLOCK, QUANTIZATION_STEPS

# Upper bounds are multiplied by this, to cover floating-point error.
BOUND_MARGIN = 1.001
# An item whose sparse score is below this fraction of the median item's norm bound is left to the block scan.
SPARSE_THRESHOLD_RATIO = 0.05

# (base, sparse_scores, relevance, factor_weights, item_factors, user_factors), which give each item the score
# base + sparse_scores + relevance @ factor_weights + item_factors @ user_factors.
ScoreTerms = tuple[Array, Array, CompressedMatrix, Array, Array, Array]

_TERMS = TupleType([FLOAT64_1D, FLOAT32_1D, COMPRESSED_MATRIX, FLOAT64_1D, FLOAT32_2D, FLOAT32_1D])
_INT8_2D = types.Array(types.int8, 2, "C", readonly=True)
_INDEX = TupleType([FLOAT32_2D, INT32_1D, INT32_1D, INT32_1D, FLOAT32_2D, _INT8_2D, _INT8_2D, FLOAT32_2D])
HISTORY_TERM = COMPRESSED_MATRIX, INT32_1D, FLOAT32_1D, types.intp, types.intp
KEYS_AND_VALUES = types.intp[::1], types.float64[::1]


# Scoring


@compile_kernel(FLOAT32_2D, types.intp, FLOAT32_1D, fastmath={"reassoc", "contract"})
def _dot_row(matrix: Array, row: int, vector: Array) -> float:
    """Return `matrix[row] @ vector`, or 0 for a row past the end."""
    result = np.float32(0)
    for column in range(len(vector) if row < len(matrix) else 0):
        result += matrix[row, column] * vector[column]
    return float(result)


@compile_kernel(COMPRESSED_MATRIX, types.intp, FLOAT64_1D)
def _dot_sparse_row(matrix: CompressedMatrix, row: int, vector: Array) -> float:
    indptr, indices, data = matrix
    result = 0.0
    for entry in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
        result += vector[np.uint32(indices[entry])] * data[entry]
    return result


@compile_kernel(
    FLOAT32_2D, FLOAT32_1D, types.intp, INT32_1D, FLOAT32_1D, types.float64, fastmath={"reassoc", "contract"}
)
def compute_tag_weights(
    tag_factors: Array, z: Array, profile_rank: int, tags: Array, values: Array, limit: float
) -> tuple[Array, Array, Array]:
    """Return three arrays [tags]: the last one plus w, clipped to ±`limit`; W z; and W z up to `profile_rank`.

    `tags` and `values` are the sparse vector w.
    """
    factor_weights = np.empty(len(tag_factors))
    profile_weights = np.empty(len(tag_factors))
    for tag in range(len(tag_factors)):
        profile_weights[tag] = _dot_row(tag_factors, tag, z[:profile_rank])
        history_weight = np.float32(0)
        for column in range(np.uint32(profile_rank), np.uint32(len(z))):
            history_weight += tag_factors[tag, column] * z[column]
        factor_weights[tag] = profile_weights[tag] + history_weight
    weights = profile_weights.copy()
    for entry, tag in enumerate(tags):
        if tag < len(weights):
            weights[tag] += values[entry]
    for tag in range(len(weights)):
        weights[tag] = min(max(weights[tag], -limit), limit)
    return weights, factor_weights, profile_weights


@compile_kernel(types.intp, FLOAT64_1D, COMPRESSED_MATRIX, COMPRESSED_MATRIX, INT32_1D)
def compute_tag_scores(
    item_count: int, weights: Array, by_item: CompressedMatrix, by_tag: CompressedMatrix, stale_items: Array
) -> Array:
    """Return relevance @ `weights` [items]. The last three parameters are a `RelevanceIndex`."""
    indptr, items, relevances = by_tag
    scores = np.zeros(item_count, np.float32)
    for tag in range(len(indptr) - 1):
        weight = weights[tag]
        if weight:
            for entry in range(np.uint32(indptr[tag]), np.uint32(indptr[tag + 1])):
                scores[np.uint32(items[entry])] += weight * relevances[entry]
    for item in stale_items:
        scores[item] = _dot_sparse_row(by_item, item, weights)
    return scores


@compile_kernel(types.float32[::1], *HISTORY_TERM)
def add_history_scores(
    scores: Array, similarity: CompressedMatrix, entries: Array, weights: Array, slot: int, slot_count: int
) -> None:
    """Add a `HistoryTerm` to `scores` [items]."""
    indptr, targets, similarities = similarity
    for row, index in enumerate(entries):
        if index % slot_count != slot:
            continue
        source = index // slot_count
        weight = weights[row]
        for entry in range(np.uint32(indptr[source]), np.uint32(indptr[source + 1])):
            scores[np.uint32(targets[entry])] += weight * similarities[entry]


@compile_kernel(INTP_1D, FLOAT32_2D, FLOAT32_1D)
def compute_residuals(items: Array, item_factors: Array, user_factors: Array) -> Array:
    """Return the latent residuals δ_i · z_u for `items`."""
    residuals = np.empty(len(items))
    for position, item in enumerate(items):
        residuals[position] = _dot_row(item_factors, item, user_factors)
    return residuals


@compile_kernel(types.intp, _TERMS)
def _compute_total(item: int, terms: ScoreTerms) -> float:
    base, sparse_scores, relevance, factor_weights, item_factors, user_factors = terms
    score = float(base[item] + sparse_scores[item])
    if len(user_factors):
        score += _dot_sparse_row(relevance, item, factor_weights) + _dot_row(item_factors, item, user_factors)
    return score


@compile_kernel(INTP_1D, _TERMS)
def compute_totals(items: Array, terms: ScoreTerms) -> Array:
    scores = np.empty(len(items))
    for position, item in enumerate(items):
        scores[position] = _compute_total(item, terms)
    return scores


# Top-k selection. Results are (items, scores), by descending score, and then by descending item index (newest first).


@compile_kernel(*KEYS_AND_VALUES, types.intp, types.intp, types.float64)
def _replace_heap_root(items: Array, scores: Array, size: int, item: int, score: float) -> None:
    """Replace the root of the min-heap of (score, item) in the first `size` slots, and sift down."""
    parent = 0
    child = 1
    while child < size:
        if child + 1 < size and (scores[child + 1], items[child + 1]) < (scores[child], items[child]):
            child += 1
        if (score, item) < (scores[child], items[child]):
            break
        items[parent] = items[child]
        scores[parent] = scores[child]
        parent = child
        child = 2 * child + 1
    items[parent] = item
    scores[parent] = score


@compile_kernel(*KEYS_AND_VALUES)
def _sort_heap(items: Array, scores: Array) -> tuple[Array, Array]:
    """Heapsort in place, and drop the unused slots, whose item is −1."""
    count = len(items)
    for size in range(len(items) - 1, -1, -1):
        root = items[0], scores[0]
        _replace_heap_root(items, scores, size, items[size], scores[size])
        items[size], scores[size] = root
        count -= items[size] < 0
    return items[:count], scores[:count]


@compile_kernel(BOOL_1D, types.intp, FLOAT64_1D, FLOAT32_1D)
def scan_top_k(excluded: Array, count: int, base: Array, sparse_scores: Array) -> tuple[Array, Array]:
    """Return the top `count` of `base + sparse_scores`, by a full scan."""
    items = np.full(count, -1, np.intp)
    scores = np.full(count, -np.inf)
    threshold = -np.inf
    for item in range(len(base) - 1, -1, -1):
        score = base[np.uint32(item)] + sparse_scores[np.uint32(item)]
        if score > threshold and not excluded[item]:
            _replace_heap_root(items, scores, count, item, score)
            threshold = scores[0]
    return _sort_heap(items, scores)


@compile_kernel(FLOAT32_1D, BOOL_1D, types.float32, INT32_1D)
def _find_candidates(sparse_scores: Array, excluded: Array, threshold: np.float32, stale_items: Array) -> Array:
    """Return the items that are not excluded, and are stale or have a sparse score above `threshold`."""
    flags = np.zeros((len(sparse_scores) + 7) // 8 * 8, np.bool_)
    for item in range(len(sparse_scores)):
        flags[item] = (sparse_scores[item] > threshold) & ~excluded[item]
    for stale_item in stale_items:
        flags[stale_item] = not excluded[stale_item]
    candidates = np.empty(len(flags) + 1, np.uint32)
    count = 0
    for word_index, word in enumerate(flags.view(np.uint64)):
        if word:
            for index in range(8 * word_index, 8 * word_index + 8):  # Branch-free, to avoid mispredictions.
                candidates[np.uint32(count)] = index
                count += flags[np.uint32(index)]
    return candidates[:count]


@compile_kernel(_INT8_2D, types.intp, FLOAT32_1D, fastmath={"reassoc", "contract"})
def _dot_quantized_row(directions: Array, row: int, factors: Array) -> float:
    result = np.float32(0)
    for column in range(len(factors)):
        result += np.float32(directions[np.uint32(row), column]) * factors[column]
    return float(result)


@compile_kernel(BOOL_1D, types.intp, _TERMS, _INDEX)
def search_top_k(excluded: Array, count: int, terms: ScoreTerms, index: tuple[Array, ...]) -> tuple[Array, Array]:
    """Exact top-k with pruning: an item is scored only if its norm bound and its int8 bound reach the k-th best score.

    `index` is a `QuantizedIndex`. No item's base score in `terms` may exceed its baseline in `index`.
    """
    norms, positions, stale_items, order, bounds, first_directions, second_directions, block_bounds = index
    base, sparse_scores, _, _, _, user_factors = terms
    items = np.full(count, -1, np.intp)
    scores = np.full(count, -np.inf)
    first = user_factors[: first_directions.shape[1]]
    second = user_factors[first_directions.shape[1] :]
    user_norms = BOUND_MARGIN * np.sqrt((first**2).sum()), BOUND_MARGIN * np.sqrt((second**2).sum())
    max_rounding_errors = BOUND_MARGIN * np.abs(first).sum() / 2, BOUND_MARGIN * np.abs(second).sum() / 2

    def bound_by_norm(first_norm: float, second_norm: float) -> float:
        return float(first_norm * user_norms[0] + second_norm * user_norms[1])

    def bound_by_direction(row: Any) -> float:
        first_bound = bounds[row, 1] * (_dot_quantized_row(first_directions, row, first) + max_rounding_errors[0])
        second_bound = bounds[row, 2] * (_dot_quantized_row(second_directions, row, second) + max_rounding_errors[1])
        return float(first_bound + second_bound) / QUANTIZATION_STEPS

    def push_item(item: int) -> None:
        score = _compute_total(item, terms)
        if (score, item) > (scores[0], items[0]):
            _replace_heap_root(items, scores, count, item, score)

    median_bound = bound_by_norm(bounds[len(bounds) // 2, 1], bounds[len(bounds) // 2, 2]) if len(bounds) else 0.0
    sparse_threshold = np.float32(SPARSE_THRESHOLD_RATIO * median_bound)
    candidates = _find_candidates(sparse_scores, excluded, sparse_threshold, stale_items)

    # The totals of the candidates with the highest scores apart from the factors bound the k-th best score.
    for seed in candidates:
        if base[seed] + sparse_scores[seed] > scores[0]:
            _replace_heap_root(items, scores, count, seed, base[seed] + sparse_scores[seed])
    lower_bound = np.inf
    for top_seed in items:
        lower_bound = min(lower_bound, -np.inf if top_seed < 0 else _compute_total(int(top_seed), terms))
    items[:] = -1
    scores[:] = -np.inf

    for item in candidates:
        required = max(lower_bound, scores[0]) - base[item] - sparse_scores[item]
        passes_norm_bound = bound_by_norm(norms[item, 0], norms[item, 1]) >= required
        if passes_norm_bound and (positions[item] < 0 or bound_by_direction(positions[item]) >= required):
            push_item(item)

    # Scan the other items by block. Their sparse scores are at most `sparse_threshold`.
    allowed_rows = np.empty(ITEMS_PER_BLOCK + 1, np.uint32)
    for block in range(len(block_bounds)):
        required = max(lower_bound, scores[0]) - BOUND_MARGIN * sparse_threshold
        if block_bounds[block, 0] + bound_by_norm(block_bounds[block, 1], block_bounds[block, 2]) < required:
            continue
        allowed_count = 0
        for position in range(block * ITEMS_PER_BLOCK, min((block + 1) * ITEMS_PER_BLOCK, len(order))):
            allowed_rows[np.uint32(allowed_count)] = position
            allowed_count += not excluded[np.uint32(order[np.uint32(position)])]
        for row in allowed_rows[:allowed_count]:
            passes_bound = bounds[row, 0] + bound_by_direction(row) >= required
            if passes_bound and sparse_scores[order[row]] <= sparse_threshold and positions[order[row]] >= 0:
                push_item(order[row])
    return _sort_heap(items, scores)
