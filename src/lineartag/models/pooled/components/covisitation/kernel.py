"""The inner loop of live co-visitation, compiled by Numba."""

import numpy as np
from numba import types

from lineartag.numerics.numba_signatures import INT32_1D, INTP_1D, Array, TupleType, compile_kernel

# Only the latest occurrences of a source are read, which bounds the cost and follows a popular item most closely.
MAX_OCCURRENCES = 100
MAX_DISTANCE = 5
# By how much a neighbour's weight falls with each step of distance, and a source's with each later item of the user.
DISTANCE_DECAY = 0.7
SOURCE_DECAY = 0.6
# A feature is log(1 + SHARE_SCALE · count / (total count + PRIOR_COUNT)), which does not depend on a site's traffic.
SHARE_SCALE = 20
PRIOR_COUNT = 3
NEXT, PREVIOUS, NEAR = range(3)
RELATION_COUNT = 3
# A power of two, and twice the number of neighbours that a source can have.
_TABLE_SIZE = 2_048


@compile_kernel(INT32_1D, TupleType([INTP_1D, INT32_1D, INT32_1D, INTP_1D, INT32_1D]), *[types.intp] * 3)
def count_neighbors(
    sources: Array, likes: tuple[Array, ...], start_rank: int, end_rank: int, item_count: int
) -> tuple[Array, Array, Array]:
    """Return the neighbours of each of `sources` in the users' histories, as CSR arrays with a row for each source.

    Args:
        sources: A user's latest items, the latest first. −1 has no neighbours.
        likes: A `LikeIndex`.
        start_rank: The lowest rank of an occurrence that is read.
        end_rank: Likes of this rank or higher are ignored.
        item_count: Items with this index or a higher one are ignored.

    Returns:
        The row offsets, the neighbours, and their features [neighbours × (2 · RELATION_COUNT)]. The first source has
        the first half of the columns, and the others have the second half.
    """
    users, items, ranks, keys, rows_by_rank = likes
    indptr = np.zeros(len(sources) + 1, np.int32)
    targets = np.empty(len(sources) * MAX_OCCURRENCES * 2 * MAX_DISTANCE, np.int32)
    features = np.empty((len(targets), 2 * RELATION_COUNT), np.float32)
    table = np.full(_TABLE_SIZE, -1, np.int32)  # A hash table of indices into `targets`, with linear probing.
    end = 0
    for row, source in enumerate(sources):
        start = end
        column = RELATION_COUNT if row else 0
        totals = np.full(RELATION_COUNT, PRIOR_COUNT, np.float32)
        last_key = np.searchsorted(keys, (np.int64(source) << 32) + end_rank)
        first_key = np.searchsorted(keys, (np.int64(source) << 32) + max(start_rank, 0))
        for key in keys[max(first_key, last_key - MAX_OCCURRENCES) : last_key]:
            center = rows_by_rank[key & 0xFFFFFFFF]
            for neighbor in range(max(center - MAX_DISTANCE, 0), min(center + MAX_DISTANCE + 1, len(items))):
                item = items[neighbor]
                is_usable = ranks[neighbor] < end_rank and item < item_count and item != source
                if users[neighbor] != users[center] or not is_usable:
                    continue
                slot = item * 40_503 % _TABLE_SIZE
                while table[slot] >= start and targets[table[slot]] != item:  # Entries of earlier rows are free slots.
                    slot = (slot + 1) % _TABLE_SIZE
                if table[slot] < start:
                    table[slot] = end
                    targets[end] = item
                    features[end] = 0
                    end += 1
                distance = abs(neighbor - center)
                relation = NEXT if neighbor > center else PREVIOUS
                if distance > 1:
                    relation = NEAR
                weight = DISTANCE_DECAY ** (distance - 1)
                features[table[slot], column + relation] += weight
                totals[relation] += weight
        indptr[row + 1] = end
        source_weight = SOURCE_DECAY ** max(row - 1, 0)
        for entry in range(start, end):
            for relation in range(RELATION_COUNT):
                share = features[entry, column + relation] / totals[relation]
                if share:
                    features[entry, column + relation] = source_weight * np.log1p(SHARE_SCALE * share)
    return indptr, targets[:end], features[:end]
