"""What the services rely on: storage, independence between users, degenerate inputs, and few compilations."""

import pickle
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import issparse, save_npz

from lineartag.errors import InvalidInputError
from lineartag.models.base import Interactions
from lineartag.models.pooled.model import PooledModel
from lineartag.records import RatingScale
from lineartag.training.pipeline import RefitPipeline
from lineartag.training.registry import create_trainer, deserialize_model
from lineartag.training.trainer import TrainingOptions

from .examples import fit_model, reload_arrays

SERVE_WITHOUT_JAX = """
import importlib, pkgutil, sys
import numpy as np, lineartag_recommender
from scipy.sparse import load_npz
from lineartag.models.base import Interactions
from lineartag.training import pipeline, registry

for module in pkgutil.walk_packages(lineartag_recommender.__path__, "lineartag_recommender."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
model = registry.deserialize_model(dict(np.load(sys.argv[1])))
relevance = load_npz(sys.argv[2])
model.compute_item_parameters(relevance)
interactions = Interactions.create(0, [1, 2], 5)
model.predict(model.attribute(interactions, relevance), relevance, interactions.users, interactions.items)
assert "jax" not in sys.modules

pipeline.preload_fold_in_modules()
assert not sys.modules["jax._src.xla_bridge"].backends_are_initialized()
"""


def to_dense(profiles):
    return np.column_stack([part.toarray() if issparse(part) else part for part in profiles[:4]])


def test_the_recommender_imports_no_jax_and_preloading_starts_no_backend(films, tmp_path):
    np.savez(tmp_path / "model", **films.model.to_arrays())
    save_npz(tmp_path / "relevance", films.relevance)
    subprocess.run([sys.executable, "-c", SERVE_WITHOUT_JAX, "model.npz", "relevance.npz"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("is_trained", [False, True])
def test_arrays_round_trip_through_read_only_files(films, film_data, tmp_path, is_trained):
    scorer = films if is_trained else replace(films, model=PooledModel.create_untrained(film_data.scale))
    loaded = replace(scorer, model=deserialize_model(reload_arrays(scorer.model.to_arrays(), tmp_path)))
    assert loaded.model.name == "pooled"
    assert loaded.model.config == scorer.model.config
    assert loaded.model.max_tag_weight == scorer.model.max_tag_weight
    interactions = film_data.interactions
    np.testing.assert_array_equal(loaded.compute_scores(interactions), scorer.compute_scores(interactions))


def test_a_model_can_be_sent_to_another_process(films):
    np.testing.assert_equal(pickle.loads(pickle.dumps(films.model)).to_arrays(), films.model.to_arrays())


def test_an_unknown_format_is_rejected(films):
    with pytest.raises(InvalidInputError, match="format 0"):
        deserialize_model(films.model.to_arrays() | {"format": np.array(0)})


@pytest.mark.parametrize(("user", "item", "noun"), [(-1, 0, "user"), (1, 0, "user"), (0, -1, "item"), (0, 999, "item")])
def test_indices_out_of_range_are_rejected(films, user, item, noun):
    with pytest.raises(InvalidInputError, match=f"{noun} indices must be"):
        films.fold_in(Interactions.create([user], item, 3), user_count=1)


def test_the_blend_does_not_change_predicted_ratings(films, film_data):
    interactions = film_data.interactions
    component = films.model.components["explicit_mf"]
    terms = component.fold_in(films.model.create_input(interactions, films.relevance, film_data.user_count))
    pairs = (films.relevance, interactions.users, interactions.items)
    expected = component.model.predict(terms.bias, terms.factors, *pairs)
    np.testing.assert_allclose(films.model.predict(films.fold_in(interactions), *pairs), expected, atol=1e-5)


@settings(max_examples=10)
@given(user=st.integers(0, 200), seed=st.integers(0, 100))
def test_a_profile_depends_only_on_that_users_interactions(films, film_data, user, seed):
    interactions = film_data.interactions
    selected = interactions.take(np.random.default_rng(seed).permutation(np.flatnonzero(interactions.users == user)))
    is_selected_item = np.isin(np.arange(films.relevance.shape[0]), selected.items)
    scorer = films.replace_catalogue(films.relevance.toarray() * is_selected_item[:, None])
    profile = scorer.fold_in(selected._replace(users=np.zeros_like(selected.users)))
    np.testing.assert_allclose(to_dense(profile)[0], to_dense(films.fold_in(interactions))[user], atol=1e-5)


def test_fitting_is_deterministic_and_reports_progress(film_data):
    steps = []
    pipeline = RefitPipeline(create_trainer("pooled"), film_data.select_users(30))
    candidate = pipeline.fit_candidate(TrainingOptions(progress=lambda *step: steps.append(step)))
    np.testing.assert_equal(pipeline.fit_candidate(TrainingOptions()).to_arrays(), candidate.to_arrays())
    np.testing.assert_equal(pipeline.fit_final(candidate, TrainingOptions()).model.blend, candidate.blend)
    assert steps == sorted(steps)
    assert steps[-1][0] == steps[-1][1]


def test_scores_do_not_depend_on_the_units_of_the_scale(film_data):
    interactions = film_data.select_users(60).interactions
    rescaled = interactions._replace(ratings=interactions.ratings * 200 - 300)
    expected = fit_model(interactions, film_data.relevance, film_data.scale).compute_scores(interactions)
    scores = fit_model(rescaled, film_data.relevance, RatingScale(-200, 700)).compute_scores(rescaled)
    np.testing.assert_allclose(scores, expected, atol=0.01)


@settings(max_examples=15)
@given(
    count=st.sampled_from([0, 1, 2, 60]),
    tag_count=st.sampled_from([0, 3, 1000]),
    ratings=st.sampled_from([[np.nan], [1], [3], [5], [1, 2, 4, 5, np.nan]]),
    weight=st.sampled_from([1e-3, 1, 1e6]),
    recency=st.sampled_from([1e-20, 0.1, 1]),
)
def test_degenerate_data_gives_finite_and_small_profiles(count, tag_count, ratings, weight, recency):
    rng = np.random.default_rng(0)
    relevance = rng.random((12, tag_count)) * (rng.random((12, tag_count)) < np.linspace(0, 1, 12)[:, None])
    users, items = np.divmod(rng.permutation(8 * 12)[:count], 12)
    interactions = Interactions.create(users, items, rng.choice(ratings, count), weight, recency)
    scorer = fit_model(interactions, relevance)
    profiles = scorer.fold_in(interactions)
    predicted = scorer.model.predict(profiles, scorer.relevance, interactions.users, interactions.items)

    assert np.isfinite(scorer.compute_scores(interactions)).all()
    assert ((predicted >= 1) & (predicted <= 5)).all()
    assert 0 < scorer.model.max_tag_weight < np.inf
    items = scorer.item_parameters
    assert {part.dtype for part in (*profiles[:4], *items[:4], *items.item_similarities)} == {np.dtype(np.float32)}
    assert profiles.factors.shape[1] <= 192
    assert np.diff(profiles.weights.indptr).max() <= scorer.model.config.tag_affinity.max_weights
    assert profiles.history.nnz <= count * items.history_slot_count


def test_small_fold_ins_share_their_compilations(films, film_data, caplog):
    def count_compilations():
        return sum("Finished XLA compilation" in message for message in caplog.messages)

    jax.clear_caches()
    with jax.log_compiles():
        for count in range(1, 300, 7):
            films.fold_in(Interactions.create(0, range(count), 4))
        assert 1 <= count_compilations() <= 3
        for user_count in (2, 5, 20, 90, 201):
            films.fold_in(film_data.select_users(user_count).interactions)
        assert count_compilations() <= 6
