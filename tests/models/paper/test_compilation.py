"""What the models import and compile, and that XLA still compiles an epoch to one native function."""

import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array

from lineartag.models.base import Interactions
from lineartag.models.paper import SERVED_MODEL_NAMES, PaperModel, dense_sgd, sparse_sgd
from lineartag.models.paper.sgd import Parameters, StepOptions
from lineartag.models.paper.training import fold_in_users
from models.paper.examples import SCALE

ARRAY_SIZE = sparse_sgd.PADDED_SIZES[-1]
INTS = jax.ShapeDtypeStruct((ARRAY_SIZE,), np.int32)
FLOATS = jax.ShapeDtypeStruct((ARRAY_SIZE,), np.float32)
STEP = StepOptions(*np.ones(4, np.float32))


def fold_in_full_matrix(name, user_count, item_count):
    users, items = np.indices((user_count, item_count)).reshape(2, -1)
    ratings = Interactions.create(users, items, 1 + (users + items) % 5)
    relevance = csr_array(np.eye(7, dtype=np.float32)[np.arange(item_count) % 7])
    fold_in_users(PaperModel.create_untrained(name, SCALE), ratings, relevance, user_count)


@pytest.fixture
def count_compilations(caplog):
    """A function that counts JAX's compilations, starting from empty caches."""
    jax.clear_caches()
    with jax.log_compiles():
        yield lambda: sum("Finished XLA compilation" in message for message in caplog.messages)


def test_only_training_imports_jax_and_it_initializes_no_backend():
    code = """
import sys, lineartag.models.paper, lineartag.cli.paper
print("jax" in sys.modules)
import lineartag.models.paper.training, jax._src.xla_bridge as bridge
print(bridge.backends_are_initialized())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "False"]


def test_fold_in_compiles_once_per_padded_size(count_compilations):
    fold_in_full_matrix("lineartag", 1, 1)
    assert count_compilations() == 1
    for name in SERVED_MODEL_NAMES:
        for user_count, item_count in [(0, 0), (1, 1), (1, 100), (1, 3000), (40, 90)]:
            fold_in_full_matrix(name, user_count, item_count)
    assert count_compilations() == 1
    for user_count in (20, 150, 170, 500, 1200):
        fold_in_full_matrix("lineartag-b", user_count, 100)
    assert count_compilations() == 2


def lower_sparse_epoch(learns_items):
    data = sparse_sgd.SparseData(np.int32(0), INTS, INTS, FLOATS, INTS, INTS, FLOATS, INTS, INTS, INTS)
    return sparse_sgd.run_epoch.lower(data, STEP, Parameters(*[FLOATS] * 4), learns_items)


def lower_dense_epoch(learns_items):
    vectors = jax.ShapeDtypeStruct((ARRAY_SIZE, 5008), np.float32)
    data = dense_sgd.DenseData(INTS, INTS, FLOATS, FLOATS, jax.ShapeDtypeStruct(vectors.shape, np.uint8))
    return dense_sgd.run_epoch.lower(data, STEP, Parameters(*[vectors, FLOATS] * 2), learns_items)


@pytest.mark.parametrize("lower_epoch", [lower_sparse_epoch, lower_dense_epoch])
@pytest.mark.parametrize("learns_items", [False, True])
def test_epoch_is_one_native_function_without_array_copies(lower_epoch, learns_items, tmp_path):
    program = lower_epoch(learns_items).compile({"xla_dump_to": str(tmp_path)}).as_text()

    assert re.search(rf"\[{ARRAY_SIZE}\b\S* dynamic-update-slice\(", program)
    assert not re.search(rf"\[{ARRAY_SIZE}\b\S* copy\(", program)
    assert "reduce-window" not in program
    # If XLA falls back to tasks, it emits one object file per task.
    assert len(list(tmp_path.glob("*.o"))) == 1
