"""Scalar loops over arrays that XLA's CPU backend compiles to a single native function.

By default XLA schedules each operation of a large loop as a separate task, which is about ten times slower. Two rules
keep a loop native. Breaking either changes only the speed, not the result, so the tests check both.

- Every read of an array that the loop writes must be a data dependency of that write. Otherwise XLA copies the array
  at every step.
- No two array accesses in one loop body may be independent, or JAX 0.12 falls back to tasks in order to run them in
  parallel. Several independent accesses count as one inside `run_native`.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import jax
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

T = TypeVar("T")


def run_native(compute: Callable[[], T]) -> T:
    """Return `compute()`, with the metadata that XLA gives to calls that it finds small enough to compile whole.

    XLA's own size threshold can be raised only for the whole process, through XLA_FLAGS.
    """
    return cast(T, set_xla_metadata(jax.jit(compute)(), inlineable="false", xla_cpu_small_call="true"))


def put_on_cpu(arrays: T) -> T:
    """Commit a pytree to the CPU. A GPU would be JAX's default device, and would launch a kernel per scalar step."""
    return cast(T, jax.device_put(arrays, jax.devices("cpu")[0]))


def get_at(array: Array, index: Array) -> Array:
    """Return `array[index]`, for `index` >= 0."""
    return cast(Array, lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False))


def set_at(array: Array, index: Array, value: Array) -> Array:
    """Return `array.at[index].set(value)` without a scatter, which cannot be part of a native function."""
    return cast(Array, lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False))


def get_row_bounds(indptr: Array, row: Array) -> tuple[Array, Array]:
    """Return the first and the end entry of a row of a CSR matrix."""
    return get_at(indptr, row), get_at(indptr, row + 1)
