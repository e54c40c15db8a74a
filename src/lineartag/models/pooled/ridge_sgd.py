"""Jitted SGD for many small ridge regressions, one for each row u of the feedback:

    minimise  Σ_j α c_uj (t_uj − z_u · v_j)²  +  Σ_k precision_k · z_uk²

A step follows one entry's gradient, in coordinates whitened by the prior. Each entry keeps its dual variable, which
gives the exact step size for it (stochastic dual coordinate ascent). So there is no learning rate, and a few passes
reach the minimum.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lineartag.models.pooled.implicit_feedback import ImplicitFeedback
from lineartag.numerics.arrays import pad_array, round_up_size
from lineartag.numerics.parallel import map_in_threads, partition_rows
from lineartag.numerics.types import FloatArray
from lineartag.numerics.xla_loops import get_at, get_row_bounds, put_on_cpu, run_native, set_at

# Every new shape is compiled, so tables are padded to this many rows times a power of four.
MIN_TABLE_ROWS = 1024
# The entry arrays are padded to this length for each row of the table, times a power of two.
ENTRIES_PER_ROW = 32
ROWS_PER_BATCH = MIN_TABLE_ROWS * 16


class _Problem(NamedTuple):
    row_count: Array
    pass_count: Array
    indptr: Array  # [rows + 1]
    columns: Array  # j [entries]
    targets: Array  # t_uj [entries]
    variances: Array  # 1 / (α c_uj) [entries]
    vectors: Array  # The whitened v_j [columns × rank]


def solve_ridge_rows(
    feedback: ImplicitFeedback, alpha: float, vectors: FloatArray, precision: FloatArray, pass_count: int
) -> FloatArray:
    """Return z [rows × rank] for `vectors` [columns × rank]. A row starts at zero, and visits its entries in order."""
    preference = feedback.preference
    table_size = round_up_size(max(preference.shape[0], len(vectors)), MIN_TABLE_ROWS, 4)
    row_capacity = min(table_size, ROWS_PER_BATCH)
    whitening = 1 / np.sqrt(precision)
    whitened_vectors = put_on_cpu(pad_array(vectors * whitening, table_size))
    factors = np.empty((preference.shape[0], len(precision)), np.float32)

    def solve_batch(rows: slice) -> None:
        indptr = preference.indptr[rows.start : rows.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        capacity = round_up_size(int(indptr[-1] - indptr[0]), row_capacity * ENTRIES_PER_ROW, 2)
        arrays = (
            np.int32(len(indptr) - 1),
            np.int32(pass_count),
            pad_array((indptr - indptr[0]).astype(np.int32), row_capacity + 1),
            pad_array(preference.indices[entries].astype(np.int32), capacity),
            pad_array(preference.data[entries], capacity),
            pad_array(1 / np.maximum(alpha * feedback.confidence.data[entries], 1e-12), capacity),
            whitened_vectors,
        )
        solution = _run_sgd(_Problem._make(put_on_cpu(arrays)))
        factors[rows] = np.asarray(solution)[: len(indptr) - 1] * whitening

    batches = partition_rows(preference.indptr, ROWS_PER_BATCH * ENTRIES_PER_ROW, ROWS_PER_BATCH)
    map_in_threads(solve_batch, list(batches))
    return factors


@jax.jit
def _run_sgd(problem: _Problem) -> Array:
    def visit_entry(entry: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        factors, duals = state

        def read_entry() -> tuple[Array, Array, Array, Array]:
            vector = get_at(problem.vectors, get_at(problem.columns, entry))
            return vector, get_at(problem.targets, entry), get_at(problem.variances, entry), get_at(duals, entry)

        vector, target, variance, dual = run_native(read_entry)

        def take_step() -> tuple[Array, Array]:
            step = (target - jnp.sum(factors * vector) - variance * dual) / (variance + jnp.sum(vector * vector))
            return factors + step * vector, set_at(duals, entry, dual + step)

        return run_native(take_step)

    def solve_row(row: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        table, duals = state
        bounds, factors = run_native(lambda: (get_row_bounds(problem.indptr, row), get_at(table, row)))
        factors, duals = lax.fori_loop(
            0, problem.pass_count, lambda _, state: lax.fori_loop(*bounds, visit_entry, state), (factors, duals)
        )
        return set_at(table, row, factors), duals

    table = jnp.zeros((len(problem.indptr) - 1, problem.vectors.shape[1]), jnp.float32)
    initial_state = (table, jnp.zeros_like(problem.targets))
    return cast(Array, run_native(lambda: lax.fori_loop(0, problem.row_count, solve_row, initial_state))[0])
