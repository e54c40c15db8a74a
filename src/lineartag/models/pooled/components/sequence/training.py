"""Fits the recurrence with a sampled softmax, on JAX's default device, which is a GPU if JAX has one."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from lineartag.models.base import ProgressCallback
from lineartag.models.pooled.component import ComponentInput
from lineartag.models.pooled.components.sequence.batches import WINDOW_LENGTH, Corpus, Tokens, select_item_tags
from lineartag.models.pooled.components.sequence.network import (
    Network,
    SequenceConfig,
    compute_gates,
    embed_contexts,
    normalize_vectors,
)
from lineartag.models.pooled.components.sequence.parameters import TrainingState, initialize_embeddings
from lineartag.numerics.arrays import pad_array, round_up_size
from lineartag.numerics.types import FloatArray

# Every new shape is compiled, so the tables are padded to a multiple of this many rows.
ROW_MULTIPLE = 1_024
# AdamW updates every embedding in every step, so the batch grows by `batch_size` for this many items.
ITEMS_PER_BATCH = 16_384
WARMUP_FRACTION = 0.05
FINAL_RATE_FRACTION = 0.02
# A visitor's items have no gaps, and their kind may be one that the site never sends.
CONTEXT_DROPOUT = 0.1
# A warm fit has these bounds on its steps, and this peak rate, as fractions of those of a cold fit.
WARM_STEP_FRACTIONS = (0.02, 0.12)
WARM_RATE_FRACTION = 0.1
STEPS_PER_REPORT = 20


class _Parameters(NamedTuple):
    item_embeddings: Array
    tag_embeddings: Array
    network: Network


class _ItemTables(NamedTuple):
    tags: Array  # [items × TAGS_PER_ITEM]
    tag_weights: Array  # [items × TAGS_PER_ITEM]
    logit_offsets: Array  # The baseline term, minus the logarithm of the item's probability as a negative [items]


class _Constants(NamedTuple):
    """The hyperparameters that are compiled into a step."""

    dropout: float
    temperature: float
    weight_decay: float


class _Batch(NamedTuple):
    tokens: Tokens
    negatives: Array  # [negatives]
    noise: Array  # Uniform bytes, for dropout [window × batch × rank]
    learning_rate: Array


def fit_network(
    data: ComponentInput, config: SequenceConfig, network: Network, state: TrainingState, progress: ProgressCallback
) -> tuple[Network, TrainingState, FloatArray]:
    """Train from `network` and `state`. If these have been trained before, it takes a fraction of the steps.

    Returns:
        The new network and state, and the vectors v of the state's items.
    """
    corpus = Corpus.from_input(data, config)
    tags, item_tags, tag_weights = select_item_tags(data.relevance[corpus.items])
    counts = np.bincount(corpus.tokens.items) + 1
    cumulative_shares = np.cumsum(np.sqrt(counts))  # A negative is drawn in proportion to the root of its count.
    offsets = np.log(counts, dtype=np.float32) / 2
    row_count = math.ceil(len(corpus.items) / ROW_MULTIPLE) * ROW_MULTIPLE
    tables = jax.device_put(
        _ItemTables._make(pad_array(table, row_count) for table in (item_tags, tag_weights, offsets))
    )
    item_embeddings = pad_array(initialize_embeddings(corpus.items, state.items, state.item_embeddings), row_count)
    tag_embeddings = initialize_embeddings(tags, state.tags, state.tag_embeddings)
    tag_embeddings = pad_array(tag_embeddings, round_up_size(len(tags), ROW_MULTIPLE, 2))
    parameters = jax.tree.map(jnp.array, (item_embeddings, tag_embeddings, network))
    parameters = _Parameters._make(parameters)

    batch_size = config.batch_size * math.ceil(row_count / ITEMS_PER_BATCH)
    sample_count = min(config.epoch_count * len(corpus.times), config.max_samples)
    peak_rate = config.learning_rate
    is_new = corpus.times > state.latest_time if len(state.items) else None
    if is_new is not None:
        sample_count = int(sample_count * np.clip(2 * is_new.mean(), *WARM_STEP_FRACTIONS))
        peak_rate *= WARM_RATE_FRACTION
    step_count = math.ceil(sample_count / (batch_size * WINDOW_LENGTH))
    fractions = np.arange(1, step_count + 1) / step_count
    rates = peak_rate * np.interp(fractions, (0, WARMUP_FRACTION, 1), (0, 1, FINAL_RATE_FRACTION))

    rng = np.random.default_rng(len(corpus.times))
    constants = _Constants(config.dropout, config.temperature, config.weight_decay)
    optimizer_state = _create_optimizer(constants).init(parameters)
    for step, tokens in zip(range(step_count), corpus.generate_batches(batch_size, is_new, rng), strict=False):
        tokens.contexts[rng.random(tokens.contexts.shape) < CONTEXT_DROPOUT] = -1
        quantiles = (np.arange(config.negative_count) + rng.random(config.negative_count)) / config.negative_count
        negatives = np.searchsorted(cumulative_shares, quantiles * cumulative_shares[-1]).astype(np.int32)
        noise = rng.integers(0, 256, (WINDOW_LENGTH, batch_size, config.rank), np.uint8)
        batch = _Batch._make((tokens, negatives, noise, np.float32(rates[step])))
        parameters, optimizer_state = _take_step(constants, parameters, optimizer_state, tables, batch)
        if step % STEPS_PER_REPORT == 0:
            jax.block_until_ready(parameters)
            progress(step, step_count)

    vectors = np.asarray(jax.jit(_compute_vectors)(parameters, tables, np.arange(row_count)))[: len(corpus.items)]
    item_embeddings, tag_embeddings, network = jax.device_get(parameters)
    embeddings = corpus.items, item_embeddings[: len(corpus.items)], tags, tag_embeddings[: len(tags)]
    return network, TrainingState(*embeddings, np.array(corpus.times.max())), vectors


def compute_user_vectors(network: Network, inputs: Array, is_first: Array) -> Array:
    """Return z_t for `inputs` x_t [window × batch × rank]. The state is reset where `is_first`."""

    def update_state(state: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        state = step[0] * state + step[1]
        return state, state

    decays, updates, outputs = compute_gates(network, inputs)
    _, states = lax.scan(update_state, jnp.zeros_like(updates[0]), (decays * ~is_first[..., None], updates))
    return jnp.asarray(normalize_vectors(inputs + (outputs * states) @ network.output_weights))


def _create_optimizer(constants: _Constants) -> optax.GradientTransformation:
    """The rate is applied outside, so that schedules of all lengths share one compilation."""
    return optax.adamw(1, b2=0.98, weight_decay=constants.weight_decay)


def _compute_vectors(parameters: _Parameters, tables: _ItemTables, items: Array) -> Array:
    tag_vectors = parameters.tag_embeddings[tables.tags[items]] * tables.tag_weights[items][..., None]
    return jnp.asarray(normalize_vectors(parameters.item_embeddings[items] + tag_vectors.sum(axis=-2)))


def _compute_loss(parameters: _Parameters, constants: _Constants, tables: _ItemTables, batch: _Batch) -> Array:
    tokens = batch.tokens
    all_items = jnp.concatenate([tokens.items.ravel(), batch.negatives])
    vectors, negative_vectors = jnp.split(_compute_vectors(parameters, tables, all_items), [tokens.items.size])
    vectors = vectors.reshape(*tokens.items.shape, -1)
    inputs = vectors[:-1] * (batch.noise >= int(256 * constants.dropout)) / (1 - constants.dropout)
    inputs += embed_contexts(parameters.network, tokens.contexts[:-1])
    users = compute_user_vectors(parameters.network, inputs, jnp.asarray(tokens.is_first[:-1]))
    rank = users.shape[-1]
    users = users.reshape(-1, rank) / (rank * constants.temperature)

    # A logit is at most 1 / temperature plus its offset, so no exponential overflows.
    targets = tokens.items[1:].ravel()
    target_logits = (users * vectors[1:].reshape(users.shape)).sum(axis=1) + tables.logit_offsets[targets]
    odds = jnp.exp(users @ negative_vectors.T + tables.logit_offsets[batch.negatives])
    total_odds = jnp.where(targets[:, None] == batch.negatives, 0, odds).sum(axis=1) + jnp.exp(target_logits)
    return ((jnp.log(total_odds) - target_logits) * tokens.target_weights[1:].ravel()).mean()


@partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def _take_step(
    constants: _Constants, parameters: _Parameters, optimizer_state: optax.OptState, tables: _ItemTables, batch: _Batch
) -> tuple[_Parameters, optax.OptState]:
    gradients = jax.grad(_compute_loss)(parameters, constants, tables, batch)
    updates, optimizer_state = _create_optimizer(constants).update(gradients, optimizer_state, parameters)
    return optax.apply_updates(parameters, optax.tree.scale(batch.learning_rate, updates)), optimizer_state
