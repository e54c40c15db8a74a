"""The initial values of the recurrence's parameters, and what a later fit needs to continue from an earlier one."""

import math
from typing import NamedTuple, Self

import numpy as np

from lineartag.models.pooled.components.sequence.network import CONTEXT_COUNT, Network, SequenceConfig
from lineartag.numerics.types import FloatArray, IndexArray, TimeArray

EMBEDDING_DEVIATION = 0.03
# The state's units start with time constants from 1 to this many interactions.
MAX_TIME_CONSTANT = 100


class TrainingState(NamedTuple):
    """In training, an item's vector is the normalised sum of its own embedding and those of its commonest tags."""

    items: IndexArray
    item_embeddings: FloatArray
    tags: IndexArray
    tag_embeddings: FloatArray
    latest_time: TimeArray  # Of the interactions that were fitted []

    @classmethod
    def create_empty(cls, rank: int) -> Self:
        embeddings = np.zeros(0, np.int32), np.zeros((0, rank), np.float32)
        return cls(*embeddings, *embeddings, np.zeros(()))


def initialize_network(config: SequenceConfig, interaction_count: int) -> Network:
    # A wider state only slows the fit of a small site.
    state_size = min(config.max_state_size, 32 * max(1, math.ceil(math.sqrt(interaction_count) / 250)))
    rng = np.random.default_rng(0)

    def draw_weights(*shape: int, gain: float = 1) -> FloatArray:
        return rng.normal(0, gain / np.sqrt(shape[-2]), shape).astype(np.float32)

    gate_biases = np.zeros((3, state_size), np.float32)
    gate_biases[0] = np.arctanh(2 * np.exp(-1 / np.geomspace(1, MAX_TIME_CONSTANT, state_size)) - 1)
    return Network(
        context_embeddings=np.zeros((CONTEXT_COUNT, config.rank), np.float32),
        gate_weights=draw_weights(3, config.rank, state_size, gain=0.25),
        gate_biases=gate_biases,
        input_weights=draw_weights(config.rank, state_size),
        output_weights=draw_weights(state_size, config.rank),
    )


def initialize_embeddings(indices: IndexArray, trained_indices: IndexArray, trained: FloatArray) -> FloatArray:
    """Return an embedding for each of `indices`: its row of `trained` if it has one, and otherwise a random one."""
    rng = np.random.default_rng(len(indices))
    embeddings = rng.normal(0, EMBEDDING_DEVIATION, (len(indices), trained.shape[1])).astype(np.float32)
    _, rows, trained_rows = np.intersect1d(indices, trained_indices, assume_unique=True, return_indices=True)
    embeddings[rows] = trained[trained_rows]
    return embeddings
