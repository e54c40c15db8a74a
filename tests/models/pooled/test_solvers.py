"""The solvers, against dense implementations of their equations."""

import time

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.sparse import csr_array

from lineartag.models.pooled import tag_regression
from lineartag.models.pooled.blend import KNOTS, compute_knot_weights
from lineartag.models.pooled.component import FitContext
from lineartag.models.pooled.components.ease import EASE, EASEConfig
from lineartag.models.pooled.implicit_feedback import ImplicitFeedback
from lineartag.models.pooled.model import PooledModel
from lineartag.models.pooled.ridge_sgd import solve_ridge_rows
from lineartag.numerics import gram
from lineartag.training import blending

from .examples import FIVE_STARS


@pytest.fixture
def data(films, film_data):
    return films.model.create_input(film_data.interactions, films.relevance, film_data.user_count)


def fit_similarity(model, data, **settings):
    component = EASE.create_untrained(EASEConfig(**settings), model.scale).fit(data, FitContext(model.components))
    return component.get_similarity(data.relevance.shape[0]).toarray()


def test_sgd_reaches_the_ridge_solution(films, data):
    als = films.model.components["implicit_als"]
    vectors = als.get_factors().compute_vectors(data.relevance, np.arange(data.relevance.shape[0]))
    factors = solve_ridge_rows(
        data.feedback, float(als.confidence), vectors, als.precision, als.config.fold_in_pass_count
    )
    preference, confidence = (matrix.toarray() for matrix in data.feedback)
    for user in range(5):
        weighted = vectors.T * als.confidence * confidence[user]
        expected = np.linalg.solve(weighted @ vectors + np.diag(als.precision), weighted @ preference[user])
        assert np.linalg.norm(factors[user] - expected) < 0.01 * np.linalg.norm(expected)


def test_an_sgd_step_runs_at_native_speed():
    # Only the CPU time shows whether XLA copies a table at each step, or falls back to its task runtime.
    ones = csr_array(np.ones((100, 300), np.float32))
    vectors = np.random.default_rng(0).normal(0, 0.01, (300, 112)).astype(np.float32)
    durations = []
    for _ in range(4):
        start_time = time.process_time()
        solve_ridge_rows(ImplicitFeedback(ones, ones), 1, vectors, np.ones(112, np.float32), pass_count=10)
        durations.append(time.process_time() - start_time)
    assert min(durations) / (10 * ones.nnz) < 500e-9


def test_tag_regression_solves_its_normal_equations():
    rng = np.random.default_rng(0)
    relevance = (rng.random((60, 8)) * (rng.random((60, 8)) < 0.3)).astype(np.float32)
    values = rng.normal(size=(60, 3)).astype(np.float32)
    weights = (np.arange(60) % 4).astype(np.float32)
    tag_factors, residuals = tag_regression.regress_on_tags(values, csr_array(relevance), weights)

    products = relevance.T * weights @ relevance
    rarity = (tag_regression.RARE_TAG_ITEM_COUNT / np.count_nonzero(relevance[weights > 0], axis=0)) ** 2
    ridge = np.diag(tag_regression.RIDGE + products.diagonal() * rarity)
    expected = np.linalg.solve(products + ridge, relevance.T * weights @ values)
    np.testing.assert_allclose(tag_factors, expected, atol=1e-5)
    np.testing.assert_allclose((relevance @ tag_factors + residuals)[weights > 0], values[weights > 0], atol=1e-5)
    assert not residuals[weights == 0].any()


def test_ease_links_only_the_most_active_items(films, data):
    similarity = fit_similarity(films.model, data, max_items=50)
    is_linked = similarity.any(axis=0)
    assert is_linked.sum() == 50
    assert is_linked.tolist() == similarity.any(axis=1).tolist()
    assert data.feedback.item_activity[is_linked].min() >= data.feedback.item_activity[~is_linked].max()


@pytest.mark.parametrize("cached_columns", [1, 100, 1_000])
def test_small_ease_blocks_approximate_one_block_of_all_items(films, data, monkeypatch, cached_columns):
    monkeypatch.setattr(gram, "MAX_CACHED_COLUMNS", cached_columns)
    expected = films.item_parameters.item_similarities[0].toarray()
    pruned = fit_similarity(films.model, data, group_size=20, block_size=200, neighbor_count=30)
    assert np.count_nonzero(pruned, axis=1).max() == 30
    assert not pruned.diagonal().any()
    assert np.linalg.norm((pruned - expected)[pruned != 0]) < 0.15 * np.linalg.norm(pruned)


def test_the_blend_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(6, 9, 4))
    centered = terms - terms.mean(axis=1, keepdims=True)
    lists = blending._CandidateLists(centered, compute_knot_weights(3.0 ** np.arange(6)), np.eye(6, 9))
    parameters = rng.normal(0, 0.3, 2 + 4 + 2 * len(KNOTS))
    arguments = (lists, np.array([False, True, False, True]), rng.uniform(0.5, 1, len(parameters)))
    expected = approx_fprime(parameters, lambda point: blending._compute_loss(point, *arguments)[0], 1e-4)
    np.testing.assert_allclose(blending._compute_loss(parameters, *arguments)[1], expected, atol=0.02)


def test_the_blend_favours_the_predictive_term_and_keeps_gains_positive():
    rng = np.random.default_rng(0)
    model = PooledModel.create_untrained(FIVE_STARS)
    scores = {term: rng.random((500, 60), np.float32) for term in model.blend}
    hits = (scores["ease"] - scores["popularity_baseline"] > 0.5).astype(np.float32)
    batch = blending.BlendBatch(scores, np.full(500, 16, np.float32), np.zeros(hits.shape, bool), hits)
    blend = blending.fit_blend(model, [batch], 8000)
    assert blend["ease"][KNOTS == 16] > 3 * blend["implicit_als"][KNOTS == 16]
    assert 0 < blend["popularity_baseline"] < blend["implicit_als"][KNOTS == 16]
