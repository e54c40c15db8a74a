"""The training data of the recurrence: histories packed end to end, and cut into windows."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.models.pooled.component import MAX_RECENT_COUNT, ComponentInput
from lineartag.models.pooled.components.sequence.network import SequenceConfig, encode_contexts
from lineartag.numerics.arrays import concatenate_ranges, keep_largest, replace_values, select_most_frequent
from lineartag.numerics.types import FloatArray, IndexArray, TimeArray

WINDOW_LENGTH = MAX_RECENT_COUNT
# A site that has more interactions than `max_samples` allows still makes this many passes, over its latest ones.
MIN_EPOCH_COUNT = 2
NEW_SHARE = 0.15
MAX_TAGS = 8_192
TAGS_PER_ITEM = 6


class Tokens(NamedTuple):
    """Interactions, with each user's consecutive and in chronological order."""

    items: IndexArray  # Indices into the vocabulary.
    contexts: IndexArray  # For `embed_contexts`.
    is_first: NDArray[np.bool_]  # Of its user.
    target_weights: FloatArray  # How much predicting it counts: 0 for a user's first, and for a dislike.


class Corpus(NamedTuple):
    items: IndexArray  # The vocabulary.
    tokens: Tokens
    times: TimeArray  # [tokens]

    @classmethod
    def from_input(cls, data: ComponentInput, config: SequenceConfig) -> Self:
        rows = data.order.select_latest(data.by_pair.times, config.max_samples // MIN_EPOCH_COUNT)
        vocabulary = select_most_frequent(np.bincount(data.by_pair.items[rows]), config.max_items)
        rows = rows[np.isin(data.by_pair.items[rows], vocabulary)]
        is_first = np.diff(data.by_pair.users[rows], prepend=-1) != 0
        tokens = Tokens(
            items=np.searchsorted(vocabulary, data.by_pair.items[rows]).astype(np.int32),
            contexts=encode_contexts(data, rows),
            is_first=is_first,
            target_weights=data.feedback.preference.data[rows].clip(0, 1) * ~is_first,
        )
        return cls(vocabulary, tokens, data.by_pair.times[rows])

    def generate_batches(
        self, batch_size: int, is_new: NDArray[np.bool_] | None, rng: np.random.Generator
    ) -> Iterator[Tokens]:
        """Yield batches [(WINDOW_LENGTH + 1) × batch_size] without end. Each token is the target of the one before it.

        Args:
            is_new: In a warm fit, the tokens that it has not seen. NEW_SHARE of the windows are drawn for them.
        """
        token_count = len(self.times)
        starts = np.flatnonzero(self.tokens.is_first)
        lengths = np.diff(starts, append=token_count)
        offsets = np.arange(WINDOW_LENGTH + 1)[:, None]
        window_count = -(-token_count // (WINDOW_LENGTH * batch_size)) * batch_size
        while True:
            users = rng.permutation(len(starts))
            packed = np.resize(concatenate_ranges(starts[users], lengths[users]), window_count * WINDOW_LENGTH)
            windows = rng.permutation(window_count)
            if is_new is not None and is_new.any():
                new_counts = is_new[packed].reshape(window_count, -1).sum(axis=1)
                is_redrawn = rng.random(window_count) < NEW_SHARE
                windows[is_redrawn] = rng.choice(window_count, is_redrawn.sum(), p=new_counts / new_counts.sum())
            for batch in windows.reshape(-1, batch_size):
                rows = packed.take(batch * WINDOW_LENGTH + offsets, mode="clip")
                yield Tokens._make(column[rows] for column in self.tokens)


def select_item_tags(relevance: csr_array) -> tuple[IndexArray, IndexArray, FloatArray]:
    """Choose the commonest tags of each row of `relevance`, among those that several rows share.

    Returns:
        The tags that occur, each row's indices into them [rows × TAGS_PER_ITEM], and weights of the same shape, which
        are 0 where a row has fewer tags.
    """
    counts = np.bincount(relevance.indices, minlength=relevance.shape[1])
    tags = select_most_frequent(counts * (counts > 1), MAX_TAGS)
    shared = relevance[:, tags]
    chosen = keep_largest(replace_values(shared, shared.data * counts[tags][shared.indices]), TAGS_PER_ITEM)
    lengths = np.diff(chosen.indptr)
    is_present = np.arange(TAGS_PER_ITEM) < lengths[:, None]
    indices = np.zeros(is_present.shape, np.int32)
    indices[is_present] = chosen.indices
    weights = np.zeros(is_present.shape, np.float32)
    weights[is_present] = chosen.data / counts[tags][chosen.indices] / np.sqrt(np.repeat(lengths, lengths))
    return tags, indices, weights
