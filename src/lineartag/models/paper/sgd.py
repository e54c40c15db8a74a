"""What the sparse and the dense SGD kernel share: their inputs, their parameters and the loop over epochs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from lineartag.models.base import ProgressCallback
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.numerics.xla_loops import put_on_cpu


class Targets(NamedTuple):
    """The ratings, sorted by user. SGD visits them in this order."""

    users: IndexArray
    items: IndexArray
    values: FloatArray  # r_ui minus the fixed part of r̂_ui, on the paper's scale

    def compute_indptr(self, user_count: int) -> NDArray[np.intp]:
        """Return the index of each user's first rating [users + 1]."""
        return np.searchsorted(self.users, np.arange(user_count + 1))


class StepOptions(NamedTuple):
    """A kernel traces these as float32 scalars, so that no combination of them needs its own compilation."""

    learning_rate: Any  # ξ
    regularization: Any  # λ
    learns_user_bias: Any
    learns_item_bias: Any


class SgdOptions(NamedTuple):
    step: StepOptions
    epoch_count: int
    learns_item_weights: bool = False
    progress: ProgressCallback | None = None


class Parameters(NamedTuple):
    """What SGD learns, as JAX arrays inside a kernel. The shapes of the weights depend on the kernel."""

    user_weights: Any  # p_ug
    user_bias: Any  # b_u [users]
    item_weights: Any  # c_ig in the sparse kernel, v_ig in the dense one
    item_bias: Any  # b_i [items]


def run_epochs(run_epoch: Callable[..., Parameters], data: Any, initial: Parameters, options: SgdOptions) -> Parameters:
    """Run the kernel `run_epoch` over `data` for each epoch, and return the parameters as NumPy arrays."""
    data, step, parameters = put_on_cpu((data, jax.tree.map(np.float32, options.step), initial))
    for epoch in range(1, options.epoch_count + 1):
        parameters = run_epoch(data, step, parameters, options.learns_item_weights)
        if options.progress:
            jax.block_until_ready(parameters)
            options.progress(epoch, options.epoch_count)
    # Callers strip the padding with NumPy, since JAX would compile a slice for each length.
    return Parameters(*map(np.asarray, parameters))
