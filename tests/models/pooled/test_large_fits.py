"""Code paths of large data sets, with the size limits lowered until the sample reaches them."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lineartag.models.pooled import ridge_sgd
from lineartag.models.pooled.blend import BlendConfig
from lineartag.models.pooled.components import ease
from lineartag.models.pooled.components.explicit_mf import block_solver
from lineartag.numerics import arrays, linalg
from lineartag.numerics.parallel import map_in_threads, partition_rows
from lineartag.training.blending import sample_blend_batches
from lineartag.training.pipeline import RefitPipeline, create_subtask_runner
from lineartag.training.registry import create_trainer
from lineartag.training.trainer import TrainingOptions


def refit(model, data, config=None, **options):
    return create_trainer("pooled", config).fit(data, TrainingOptions(previous=model, **options)).model


def test_batches_threads_and_compiled_products_give_the_same_model(films, film_data, monkeypatch):
    def compute_scores(model):
        return replace(films, model=model).compute_scores(film_data.interactions)

    expected = compute_scores(films.model)
    expected_after_refit = compute_scores(refit(films.model, film_data))
    monkeypatch.setattr(arrays, "ROWS_PER_BATCH", 3_000)
    np.testing.assert_allclose(compute_scores(films.model), expected, atol=1e-4)
    monkeypatch.setattr(linalg, "MIN_NUMBA_MULTIPLICATIONS", 100_000)
    monkeypatch.setattr(ridge_sgd, "ROWS_PER_BATCH", 64)
    monkeypatch.setattr(block_solver, "BLOCKS_PER_TASK", 1)
    np.testing.assert_allclose(compute_scores(refit(films.model, film_data)), expected_after_refit, atol=5e-3)


def test_subtasks_run_on_other_workers_in_any_order_give_the_same_model(films, film_data, monkeypatch):
    def run_remotely(group, runner):
        groups.append((group.kind, group.subtask_count))
        return reversed([create_subtask_runner(group)(index) for index in reversed(range(group.subtask_count))])

    groups = []
    config = {"ease.group_size": 40}
    expected = refit(films.model, film_data, config).to_arrays()
    monkeypatch.setattr(ease, "GROUPS_PER_SUBTASK", 3)
    np.testing.assert_equal(refit(films.model, film_data, config, executor=run_remotely).to_arrays(), expected)
    assert groups == [("pooled.explicit_mf", 1), ("pooled.implicit_als", 1), ("pooled.ease", 3)]


def test_the_blend_is_fitted_on_the_most_active_items(films, film_data):
    def sample_first_batch(**settings):
        config = msgspec.structs.replace(films.model.config, blend=BlendConfig(short_history_count=0, **settings))
        return next(sample_blend_batches(replace(films.model, config=config), pipeline.train, pipeline.validation))

    pipeline = RefitPipeline(create_trainer("pooled"), film_data)
    full = sample_first_batch()
    limited = sample_first_batch(max_items=200)
    items = np.sort(np.argsort(-np.bincount(pipeline.train.interactions.items), kind="stable")[:200])
    user = np.flatnonzero((full.is_seen[:, items] == limited.is_seen[0]).all(axis=1))[0]
    for name in ("popularity_baseline", "explicit_mf_baseline"):
        assert limited.scores[name] == pytest.approx(full.scores[name][items], abs=1e-5)
    assert limited.scores["tag_affinity"][0] == pytest.approx(full.scores["tag_affinity"][user, items], abs=1e-5)
    assert limited.hits[0].tolist() == full.hits[user, items].tolist()


def test_threads_work_without_cpu_affinity(monkeypatch):
    monkeypatch.delattr("os.sched_getaffinity")
    assert map_in_threads(abs, [-1, -2, 3]) == [1, 2, 3]


@given(st.lists(st.integers(0, 9)), st.integers(1, 20), st.integers(1, 5))
def test_partitions_cover_every_row_once_within_their_limits(lengths, max_entries, max_rows):
    partitions = list(partition_rows(np.cumsum([0, *lengths]), max_entries, max_rows))
    assert [length for rows in partitions for length in lengths[rows]] == lengths
    for rows in partitions:
        assert 1 <= len(lengths[rows]) <= max_rows
        assert sum(lengths[rows]) <= max_entries or len(lengths[rows]) == 1
