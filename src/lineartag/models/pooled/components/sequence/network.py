"""The forward pass, written against the array API. Training runs it in JAX, and fold-in and visitors in NumPy.

    x_t = rmsnorm(v of the t-th item) + the embeddings of its time gap, feedback kind and preference
    h_t = a_t ⊙ h_{t−1} + √(1 − a_t²) ⊙ g_t ⊙ U x_t
    z_t = rmsnorm(x_t + O (o_t ⊙ h_t))

The gates a, g and o are sigmoids of linear maps of x_t. Given them, z_t is a sum with a term for each past item.
"""

from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from lineartag.models.config import PositiveInt, SmallPositiveInt
from lineartag.models.interactions import FEEDBACK_KINDS, SECONDS_PER_DAY
from lineartag.models.pooled.component import ComponentInput
from lineartag.numerics.types import IndexArray

Array = Any  # Of NumPy or JAX.

_GAP_SECONDS = (0.5, 4, 15, 60, 600, 6 * 3_600, 3 * SECONDS_PER_DAY, 30 * SECONDS_PER_DAY)
_PREFERENCES = (0.25, 0.75, 1.05)
# The rows of `context_embeddings`: those of the gaps, the first for an unknown one, then of kinds and preferences.
_FIRST_KIND_ROW = len(_GAP_SECONDS) + 2
_FIRST_PREFERENCE_ROW = _FIRST_KIND_ROW + len(FEEDBACK_KINDS)
CONTEXT_COUNT = _FIRST_PREFERENCE_ROW + len(_PREFERENCES) + 1


class SequenceConfig(msgspec.Struct, frozen=True):
    """The hyperparameters of `Sequence`.

    Attributes:
        rank: The width of the item vectors.
        max_state_size: The limit on the width of the recurrent state, which grows with the number of interactions.
        epoch_count: The passes of a cold fit over the interactions.
        min_interactions: With fewer interactions than this, the network is not fitted.
        max_samples: The limit on the interactions of all epochs together. A larger site trains on its latest ones.
        max_items: Only this many items, those with the most interactions, have vectors beyond their tags.
        batch_size: The windows of 64 interactions in a step. It is multiplied for catalogues of over 16,384 items.
        negative_count: The items that are sampled for the softmax of a step.
        learning_rate: AdamW's peak rate, which then falls linearly.
        weight_decay: AdamW's weight decay.
        dropout: The fraction of the inputs that are zeroed in training.
        temperature: A logit is the cosine of z and v divided by this.
    """

    rank: Annotated[int, msgspec.Meta(ge=2, le=512)] = 96
    max_state_size: Annotated[int, msgspec.Meta(ge=2, le=512)] = 128
    epoch_count: SmallPositiveInt = 6
    min_interactions: PositiveInt = 20_000
    max_samples: Annotated[int, msgspec.Meta(ge=1_000, le=10**10)] = 12_000_000
    max_items: PositiveInt = 50_000
    batch_size: SmallPositiveInt = 16
    negative_count: Annotated[int, msgspec.Meta(ge=1, le=8_192)] = 512
    learning_rate: Annotated[float, msgspec.Meta(ge=1e-5, le=1)] = 0.006
    weight_decay: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.08
    dropout: Annotated[float, msgspec.Meta(ge=0, le=0.9)] = 0.2
    temperature: Annotated[float, msgspec.Meta(ge=0.02, le=10)] = 0.09


class Network(NamedTuple):
    context_embeddings: Array  # [CONTEXT_COUNT × rank]
    gate_weights: Array  # For a, g and o [3 × rank × state]
    gate_biases: Array  # [3 × state]
    input_weights: Array  # U [rank × state]
    output_weights: Array  # O [state × rank]


class Gates(NamedTuple):
    """Each is [… × state]."""

    decays: Array  # a
    updates: Array  # √(1 − a²) ⊙ g ⊙ U x
    outputs: Array  # o


def encode_contexts(data: ComponentInput, rows: NDArray[np.intp]) -> IndexArray:
    """Return the three rows of `context_embeddings` for each of `rows` of `data.by_pair` [rows × 3]."""
    gaps = data.order.gaps[rows]
    columns = (
        np.where(np.isnan(gaps), 0, 1 + np.searchsorted(_GAP_SECONDS, gaps)),
        _FIRST_KIND_ROW + data.by_pair.kinds[rows],
        _FIRST_PREFERENCE_ROW + np.searchsorted(_PREFERENCES, data.feedback.preference.data[rows]),
    )
    return np.stack(columns, axis=1, dtype=np.int32)


def compute_inverse_rms(vectors: Array) -> Array:
    """Return the factor that scales each of `vectors` to a root mean square of 1 [… × 1]."""
    xp = vectors.__array_namespace__()
    return 1 / xp.sqrt(xp.mean(vectors * vectors, axis=-1, keepdims=True) + 1e-6)


def normalize_vectors(vectors: Array) -> Array:
    return vectors * compute_inverse_rms(vectors)


def embed_contexts(network: Network, contexts: Array) -> Array:
    """Return the sum of the embeddings of `contexts` [… × 3]. An index of −1 has none."""
    xp = contexts.__array_namespace__()
    is_present = xp.any(contexts[..., None] == xp.arange(CONTEXT_COUNT), axis=-2)
    return xp.astype(is_present, xp.float32) @ network.context_embeddings


def compute_gates(network: Network, inputs: Array) -> Gates:
    xp = inputs.__array_namespace__()
    # Each of these is twice a sigmoid.
    decays, admitted, outputs = (
        1 + xp.tanh(inputs @ network.gate_weights[gate] + network.gate_biases[gate]) for gate in range(3)
    )
    decays = decays / 2
    return Gates(decays, xp.sqrt(1.0001 - decays * decays) * admitted * (inputs @ network.input_weights), outputs)
