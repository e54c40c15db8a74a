"""The inner loops that divide scores into reasons, compiled by Numba. The notes in `kernels` apply here too."""

import numpy as np
from numba import types

from lineartag.numerics.numba_signatures import (
    COMPRESSED_MATRIX,
    FLOAT32_1D,
    FLOAT32_2D,
    FLOAT64_1D,
    INT32_1D,
    INTP_1D,
    Array,
    compile_kernel,
)
from lineartag.numerics.sparse_tables import CompressedMatrix
from lineartag.ranking.retrieval.kernels import HISTORY_TERM, KEYS_AND_VALUES

# The positions of these kinds in `scores.ReasonKind`.
TAG_KIND, HISTORY_KIND, REMAINDER_KIND = range(3)

# For each contribution of a past item to a listed item: the listed item's position, the past item, and the value.
Contributions = tuple[Array, Array, Array]

_PARTS = types.float64[:, ::1]
_INT8_2D = types.Array(types.int8, 2, "C", readonly=True)


@compile_kernel(INTP_1D, types.intp, *HISTORY_TERM)
def collect_history_terms(
    items: Array,
    item_count: int,
    similarity: CompressedMatrix,
    entries: Array,
    weights: Array,
    slot: int,
    slot_count: int,
) -> Contributions:
    """Return what each row of a `HistoryTerm` adds to each of the distinct `items`."""
    indptr, targets, similarities = similarity
    buckets = np.zeros(item_count, np.int32)  # 1 + the position in `items`, or 0.
    for position, item in enumerate(items):
        buckets[item] = position + 1
    capacity = 0
    for index in entries:
        if index % slot_count == slot:
            capacity += min(indptr[index // slot_count + 1] - indptr[index // slot_count], len(items))
    positions = np.empty(capacity, np.int32)
    sources = np.empty(capacity, np.int32)
    values = np.empty(capacity, np.float32)
    count = 0
    for row, index in enumerate(entries):
        if index % slot_count != slot:
            continue
        source = index // slot_count
        for entry in range(np.uint32(indptr[source]), np.uint32(indptr[source + 1])):
            if buckets[np.uint32(targets[entry])]:
                positions[count] = buckets[targets[entry]] - 1
                sources[count] = source
                values[count] = weights[row] * similarities[entry]
                count += 1
    return positions[:count], sources[:count], values[:count]


@compile_kernel(
    INTP_1D, COMPRESSED_MATRIX, *[FLOAT32_2D] * 2, FLOAT32_1D, INT32_1D, FLOAT32_1D, _INT8_2D, fastmath={"reassoc"}
)
def collect_factor_terms(
    items: Array,
    relevance: CompressedMatrix,
    tag_factors: Array,
    item_factors: Array,
    user_factors: Array,
    recent_items: Array,
    scales: Array,
    directions: Array,
) -> Contributions:
    """Divide the term of the last `len(user_factors)` factors among the rows of a `RecentHistory`.

    The latest row gets what the others leave, so that their quantisation does not change the sum.
    """
    indptr, tags, relevances = relevance
    rank = len(user_factors)
    values = np.zeros((len(items), len(recent_items)), np.float32)
    vector = np.empty(rank, np.float32)
    for position, item in enumerate(items):
        vector[:] = 0
        if item < len(item_factors):
            vector += item_factors[item, -rank:]
        for entry in range(indptr[item], indptr[item + 1]):
            tag_vector = tag_factors[tags[entry], -rank:]
            for column in range(rank):
                vector[column] += relevances[entry] * tag_vector[column]
        for row in range(1, len(recent_items)):
            product = np.float32(0)
            for column in range(rank):
                product += np.float32(directions[row, column]) * vector[column]
            values[position, row] = scales[row] * product
        values[position, 0] = (vector * user_factors).sum() - values[position].sum()
    indices = np.arange(values.size)
    return (indices // len(recent_items)).astype(np.int32), recent_items[indices % len(recent_items)], values.ravel()


@compile_kernel(types.intp, types.intp, INT32_1D, INT32_1D, FLOAT32_1D)
def group_history_terms(
    row_count: int, item_count: int, positions: Array, sources: Array, values: Array
) -> Contributions:
    """Return `Contributions` as CSR arrays with a row for each position, in which a past item has one entry."""
    ends = np.zeros(row_count + 1, np.int32)
    for position in positions:
        ends[position + 1] += 1
    ends = np.cumsum(ends).astype(np.int32)
    order = np.empty(len(positions), np.int32)
    for term, position in enumerate(positions):  # A counting sort, which moves each row's start to its end.
        order[ends[position]] = term
        ends[position] += 1
    indptr = np.zeros(row_count + 1, np.int32)
    keys = np.empty(len(order), np.int32)
    sums = np.zeros(len(order), np.float32)
    entry_ends = np.zeros(item_count, np.int32)  # 1 + the index of each past item's latest entry.
    count = 0
    for row in range(row_count):
        for term in order[ends[row - 1] if row else 0 : ends[row]]:
            if entry_ends[sources[term]] <= indptr[row]:
                keys[count] = sources[term]
                count += 1
                entry_ends[sources[term]] = count
            sums[entry_ends[sources[term]] - 1] += values[term]
        indptr[row + 1] = count
    return indptr, keys[:count], sums[:count]


@compile_kernel(*KEYS_AND_VALUES, types.intp, types.intp, types.intp)
def _sort_partially(codes: Array, values: Array, start: int, end: int, count: int) -> None:
    """Move the `count` largest magnitudes in [start, end) to its front, by selection sort."""
    for position in range(start, min(end, start + count)):
        largest = position
        for other in range(position + 1, end):
            if abs(values[other]) > abs(values[largest]):
                largest = other
        codes[position], codes[largest] = codes[largest], codes[position]
        values[position], values[largest] = values[largest], values[position]


@compile_kernel(
    INTP_1D, COMPRESSED_MATRIX, FLOAT64_1D, COMPRESSED_MATRIX, INTP_1D, _PARTS, types.intp, types.b1, types.intp
)
def build_reasons(
    items: Array,
    relevance: CompressedMatrix,
    tag_weights: Array,
    history_terms: CompressedMatrix,
    part_codes: Array,
    parts: Array,
    max_count: int,
    include_all_tags: bool,
    kind_count: int,
) -> tuple[Array, Array, Array, float, float]:
    """List each item's reasons in display order. A reason's code is key · kind_count + kind.

    Args:
        history_terms: The result of `group_history_terms`.
        part_codes: The code of each row of `parts` [parts × items], the score terms that are neither tags nor history.
        max_count: See `ReasonLimit`, as for `include_all_tags`.

    Returns:
        The offsets of the items' reasons [items + 1], the reasons' codes, their contributions, and the sums over the
        items of |tag score| and of |history score|.
    """
    indptr, tags, relevances = relevance
    history_indptr, history_items, history_values = history_terms
    capacity = len(history_items) + len(items) * (len(part_codes) + 1)
    if len(tag_weights):
        for item in items:
            capacity += indptr[item + 1] - indptr[item]
    offsets = np.zeros(len(items) + 1, np.intp)
    codes = np.empty(capacity, np.intp)
    values = np.empty(capacity)

    def append_reason(end: int, key: int, kind: int, value: float) -> int:
        """Write a reason at `end` and return the new end, which drops the reason if its `value` is zero."""
        codes[end] = key * kind_count + kind
        values[end] = value
        return end + (value != 0)

    tag_magnitude = history_magnitude = 0.0
    for position, item in enumerate(items):
        start = end = offsets[position]
        if len(tag_weights):
            for entry in range(indptr[item], indptr[item + 1]):
                end = append_reason(end, tags[entry], TAG_KIND, relevances[entry] * tag_weights[tags[entry]])
        history_start = end
        for entry in range(history_indptr[position], history_indptr[position + 1]):
            end = append_reason(end, history_items[entry], HISTORY_KIND, np.float64(history_values[entry]))
        tag_magnitude += abs(values[start:history_start].sum())
        history_magnitude += abs(values[history_start:end].sum())
        _sort_partially(codes, values, start, history_start, history_start - start if include_all_tags else max_count)
        _sort_partially(codes, values, history_start, end, max_count)

        # Merge by magnitude. The listed reasons are [start, tag_end) and [history_start, history_end).
        tag_end = history_start if include_all_tags else start
        history_end = history_start
        for _ in range(min(max_count, end - tag_end)):
            if history_end == end or (tag_end < history_start and abs(values[tag_end]) >= abs(values[history_end])):
                tag_end += 1
            else:
                history_end += 1
        omitted_count = history_start - tag_end + end - history_end
        remainder = values[tag_end:history_start].sum() + values[history_end:end].sum()
        end = tag_end
        for listed in range(history_start, history_end):
            end = append_reason(end, codes[listed] // kind_count, HISTORY_KIND, values[listed])
        end = append_reason(end, omitted_count, REMAINDER_KIND, remainder)
        for row, code in enumerate(part_codes):
            key, kind = divmod(code, kind_count)
            # The last kind, the baseline, is listed even if it is zero.
            end = max(append_reason(end, key, kind, parts[row, position]), end + (kind == kind_count - 1))
        offsets[position + 1] = end
    return offsets, codes[: offsets[-1]], values[: offsets[-1]], tag_magnitude, history_magnitude
