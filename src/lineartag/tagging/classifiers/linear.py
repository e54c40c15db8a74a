"""One sparse linear classifier for each tag, trained in blocks of tags."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lineartag.models.serialization import ArrayRecord
from lineartag.tagging.classifiers.sampling import Fold
from lineartag.tagging.classifiers.tsvm import Problem
from lineartag.tagging.types import FloatArray, IntArray, LabelMatrix

TAGS_PER_BLOCK = 32  # Bounds a solver's dense [pages × tags] and [terms × tags] arrays.
MAX_WEIGHTS_PER_TAG = 1_000
MIN_WEIGHT = 0.01  # Vectors have unit length, so a smaller weight changes a score by less than this.

Solver = Callable[[Problem], FloatArray]


@dataclass(frozen=True, eq=False)
class LinearModel(ArrayRecord):
    weights: sparse.csr_array  # [terms × tags]
    biases: FloatArray

    def compute_scores(self, vectors: sparse.csr_array) -> FloatArray:
        """Return scores [pages × tags] for `vectors` [pages × terms]."""
        return np.asarray((vectors @ self.weights).toarray() + self.biases)


class TrainingSet(NamedTuple):
    vectors: sparse.csr_array  # [pages × terms], with the labelled pages first.
    labels: LabelMatrix
    labelled_count: int
    hints: sparse.csr_array  # [pages × tags]


def fit_linear_model(
    solver: Solver, data: TrainingSet, folds: Sequence[Fold], pool: Executor, report: Callable[[int, int], None]
) -> tuple[LinearModel, FloatArray]:
    """Return the model, and out-of-fold scores [labelled pages × tags], which are NaN for a page never held out.

    Args:
        report: Called on the caller's thread with the number of finished tags and the number of all tags.
    """
    page_count, term_count = data.vectors.shape
    tag_count = data.labels.shape[1]
    inputs = sparse.hstack([data.vectors, sparse.csr_array(np.ones((page_count, 1), np.float32))], format="csr")
    inputs.sort_indices()  # SciPy would otherwise sort in place on first use, while other threads are reading.
    fold_data = [
        (inputs[pages], inputs[held_out], data.hints[pages].tocsc(), _estimate_positive_counts(data, pages))
        for pages, held_out, _ in folds
    ]
    out_of_fold_scores = np.full((data.labelled_count, tag_count), np.nan, np.float32)
    biases = np.empty(tag_count, np.float32)

    def solve_block(tags: slice) -> sparse.csc_array:
        mean_weights = np.zeros((term_count + 1, tags.stop - tags.start), np.float32)
        for fold, (training_inputs, held_out_inputs, hints, positive_counts) in zip(folds, fold_data, strict=True):
            labels = data.labels[fold.training_pages, tags].astype(np.float32)
            weights = solver(Problem(training_inputs, labels, positive_counts[tags], hints[:, tags].toarray(order="C")))
            out_of_fold_scores[fold.held_out_pages, tags] = held_out_inputs @ weights
            mean_weights += fold.weight * weights
        biases[tags] = mean_weights[-1]
        return _prune_weights(mean_weights[:-1])

    blocks = [slice(start, min(start + TAGS_PER_BLOCK, tag_count)) for start in range(0, tag_count, TAGS_PER_BLOCK)]
    weight_blocks = [sparse.csc_array((term_count, 0), dtype=np.float32)]
    # NumPy and SciPy release the GIL. Blocks are independent, so the result does not depend on the thread count.
    for tags, weights in zip(blocks, pool.map(solve_block, blocks), strict=True):
        weight_blocks.append(weights)
        report(tags.stop, tag_count)
    return LinearModel(sparse.hstack(weight_blocks, format="csc").tocsr(), biases), out_of_fold_scores


def _estimate_positive_counts(data: TrainingSet, pages: IntArray) -> IntArray:
    """Return how many unknown labels of each tag are positive, if the tag is as frequent as on the labelled pages.

    The frequency is over all labelled pages, whether or not they observe the tag: one publisher's category can be on
    most of its pages and on few others.
    """
    labels = data.labels[pages]
    is_labelled = pages < data.labelled_count
    known_counts = np.count_nonzero(labels[is_labelled] > 0, axis=0)
    if not known_counts.any():
        return np.zeros(labels.shape[1], np.intp)
    # Shrunk by one example towards the mean frequency, because most tags have only a few examples.
    frequencies = (known_counts + 1) / (is_labelled.sum() * (1 + 1 / known_counts.mean()))
    unknown_counts = np.count_nonzero(labels == 0, axis=0)
    pretagged_counts = np.count_nonzero(labels[~is_labelled] > 0, axis=0)
    estimates = np.rint(frequencies * (unknown_counts + pretagged_counts)) - pretagged_counts
    return np.asarray(np.clip(estimates, 0, unknown_counts), np.intp)


def _prune_weights(weights: FloatArray) -> sparse.csc_array:
    magnitudes = np.abs(weights.T, order="C")
    is_kept = magnitudes >= MIN_WEIGHT
    if len(weights) > MAX_WEIGHTS_PER_TAG:
        is_kept &= magnitudes > np.partition(magnitudes, -MAX_WEIGHTS_PER_TAG - 1)[:, -MAX_WEIGHTS_PER_TAG - 1, None]
    tags, terms = np.nonzero(is_kept)
    return sparse.csc_array((weights[terms, tags], (terms, tags)), shape=weights.shape)
