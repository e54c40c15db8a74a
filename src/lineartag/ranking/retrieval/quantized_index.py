"""Norms and int8 directions of the item vectors Wᵀ q_i + δ_i, which bound their dot products with a user's factors.

A vector is split at `split_rank` into two parts, which are on different scales and are quantised separately. Items are
stored by descending norm, since most searches read only the longest vectors.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lineartag.models.base import ItemParameters
from lineartag.numerics.sparse_tables import replace_rows
from lineartag.numerics.types import FloatArray, IndexArray

QUANTIZATION_STEPS = 127
ITEMS_PER_BLOCK = 128
_ITEMS_PER_CHUNK = 2**10


class QuantizedIndex(NamedTuple):
    """`kernels.search_top_k` unpacks the fields in this order."""

    norms: FloatArray  # [items × 2]
    positions: IndexArray  # Each item's position in `order`, or −1 if it is stale.
    stale_items: IndexArray  # New or changed since the index was built. Only their norms bound them.
    order: IndexArray  # The item at each position.
    bounds: FloatArray  # [positions × (baseline, first norm, second norm)]
    first_directions: NDArray[np.int8]  # Unit vectors times QUANTIZATION_STEPS [positions × split_rank]
    second_directions: NDArray[np.int8]  # [positions × (rank − split_rank)]
    block_bounds: FloatArray  # The maxima of `bounds` over each block of ITEMS_PER_BLOCK positions.

    @classmethod
    def from_parameters(cls, parameters: ItemParameters) -> "QuantizedIndex":
        norms, directions = _quantize_vectors(parameters)
        # Sort by half-octave of the first norm and then by the second, so that both are similar within a block.
        bands = np.floor(2 * np.log2(np.maximum(norms[:, 0], 1e-6)))
        order = np.lexsort((-norms[:, 1], -bands)).astype(np.int32)
        positions = np.argsort(order).astype(np.int32)
        bounds = np.column_stack([parameters.baseline, norms]).astype(np.float32)[order]
        first, second = (part[order] for part in np.hsplit(directions, [parameters.split_rank]))
        return cls(norms, positions, order[:0], order, bounds, first, second, _compute_block_bounds(bounds))

    def replace_baseline(self, baseline: FloatArray) -> "QuantizedIndex":
        """Return the index for another `baseline` [items]."""
        bounds = self.bounds.copy()
        bounds[:, 0] = baseline[self.order]
        return self._replace(bounds=bounds, block_bounds=_compute_block_bounds(bounds))

    def apply_changes(self, changed_items: IndexArray, parameters: ItemParameters) -> "QuantizedIndex":
        """Return the index with `changed_items` marked stale. `parameters` has rows for those items only."""
        return self._replace(
            norms=replace_rows(self.norms, changed_items, _quantize_vectors(parameters)[0]),
            positions=replace_rows(self.positions, changed_items, np.full_like(changed_items, -1)),
            stale_items=np.union1d(self.stale_items, changed_items),
        )


def _compute_block_bounds(bounds: FloatArray) -> FloatArray:
    return np.maximum.reduceat(bounds, np.arange(0, len(bounds), ITEMS_PER_BLOCK))


def _quantize_vectors(parameters: ItemParameters) -> tuple[FloatArray, NDArray[np.int8]]:
    """Return the norms [items × 2] and the directions [items × rank]."""
    norms = np.empty((len(parameters.item_factors), 2), np.float32)
    directions = np.empty(parameters.item_factors.shape, np.int8)
    for start in range(0, len(norms), _ITEMS_PER_CHUNK):
        items = slice(start, start + _ITEMS_PER_CHUNK)
        vectors = parameters.relevance[items] @ parameters.tag_factors + parameters.item_factors[items]
        for column, part in enumerate(np.hsplit(vectors, [parameters.split_rank])):
            norms[items, column] = np.sqrt(np.vecdot(part, part))
            part *= QUANTIZATION_STEPS / np.maximum(norms[items, column, None], 1e-15)
        directions[items] = np.rint(vectors, out=vectors)
    return norms, directions
