"""Minimises every row's loss during a fit. Rows of similar length are solved together, in blocks that fit the cache."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lineartag.models.pooled.components.explicit_mf.posterior import GaussianPosterior, QuadraticLoss
from lineartag.models.pooled.components.explicit_mf.rating_matrix import RatingMatrix
from lineartag.numerics.linalg import solve_conjugate_gradient
from lineartag.numerics.parallel import map_in_threads
from lineartag.numerics.types import FloatArray, IndexArray

RATINGS_PER_BLOCK = 8192
BLOCKS_PER_TASK = 128
# Few suffice, since each solve is warm-started and the loss changes between solves.
CG_ITERATIONS = 3


class _Block(NamedTuple):
    """All but `rows` are [rows × length of the longest row], padded with zero weights."""

    rows: IndexArray
    columns: IndexArray
    values: FloatArray
    weights: FloatArray


class BlockSolver:
    def __init__(self, ratings: RatingMatrix) -> None:
        matrix = ratings.weights
        lengths = np.diff(matrix.indptr)
        remaining = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)].astype(np.int32)
        self._blocks = []
        while len(remaining):
            slots = np.arange(lengths[remaining[0]])
            rows, remaining = np.split(remaining, [max(1, RATINGS_PER_BLOCK // len(slots))])
            is_used = slots < lengths[rows, None]
            entries = matrix.indptr[rows, None] + slots * is_used
            weights = matrix.data[entries] * is_used
            self._blocks.append(_Block(rows, matrix.indices[entries], ratings.values[entries], weights))

    def minimize_loss(
        self, other: GaussianPosterior, loss: QuadraticLoss, start: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return x [rows × (1 + rank)] after CG_ITERATIONS steps from `start`, and Σ w (r − r̂)² at x [rows]."""
        solution = start.copy()
        squared_error = np.zeros(len(start), np.float32)
        offsets = other.mean[:, 0].copy()

        def solve_block(block: _Block, inputs: FloatArray, weights: FloatArray) -> None:
            def multiply_hessian(vectors: FloatArray) -> FloatArray:
                return np.asarray(np.vecmat(precisions * np.matvec(inputs, vectors), inputs) + quadratic * vectors)

            rows = block.rows
            precisions = weights * loss.precision[rows, None]
            quadratic = loss.quadratic_term[rows]
            errors = block.values - offsets.take(block.columns) - np.matvec(inputs, start[rows])
            residual = np.vecmat(precisions * errors, inputs) + loss.linear_term[rows] - quadratic * start[rows]
            change = solve_conjugate_gradient(multiply_hessian, residual, loss.preconditioner[rows], CG_ITERATIONS)
            errors -= np.matvec(inputs, change)
            solution[rows] += change
            squared_error[rows] = np.vecdot(weights * errors, errors)

        self._visit_blocks(other, solve_block)
        return solution, squared_error

    def compute_curvature(self, other: GaussianPosterior, change: FloatArray) -> FloatArray:
        """Return Σ w (change · y)² for each row."""
        curvature = np.zeros(len(change), np.float32)

        def measure_block(block: _Block, inputs: FloatArray, weights: FloatArray) -> None:
            curvature[block.rows] = np.vecdot(weights, np.matvec(inputs, change[block.rows]) ** 2)

        self._visit_blocks(other, measure_block)
        return curvature

    def _visit_blocks(self, other: GaussianPosterior, visit: Callable[[_Block, FloatArray, FloatArray], None]) -> None:
        """Call `visit` with each block, its y [rows × ratings × (1 + rank)] and its w [rows × ratings]."""
        inputs = other.build_inputs()

        def run_task(start: int) -> None:
            for block in self._blocks[start : start + BLOCKS_PER_TASK]:
                weights = block.weights * other.precision_scale.take(block.columns)
                visit(block, inputs.take(block.columns, axis=0), weights)

        map_in_threads(run_task, range(0, len(self._blocks), BLOCKS_PER_TASK))
