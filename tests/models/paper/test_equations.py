"""The sparse and dense SGD kernels, against a reference implementation of the paper's equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from lineartag.models.base import Interactions
from lineartag.models.paper import BASELINE_MODEL_NAMES, PaperConfig, PaperModel, training
from lineartag.models.paper.sgd import SgdOptions, StepOptions, Targets
from lineartag.models.paper.sparse_sgd import STEPS_PER_CHUNK, run_sparse_sgd
from lineartag.models.paper.training import compute_shuffle_keys, fold_in_users
from models.paper.examples import ALL_PAIRS, SCALE, compute_scores, create_ratings, fit_model

LAMBDA = 0.011
FIT_RATES = [0.001] * 100
FOLD_IN_RATES = [0.005] * 10


def order_ratings(ratings):
    return list(zip(*ratings.take(np.lexsort((compute_shuffle_keys(ratings.items), ratings.users)))[:3], strict=True))


def run_reference_sgd(name, ratings, q, user_count, mean, rates, *, frozen_items=None, penalty=LAMBDA):
    """Return p, b_u, b_i and c. `frozen_items` is a fixed (b_i, c)."""
    p = np.zeros((user_count, q.shape[1]))
    user_bias = np.zeros(user_count)
    item_bias, c = frozen_items or (np.zeros(len(q)), np.ones(q.shape))
    for rate in rates:
        for u, i, rating in order_ratings(ratings):
            biases = 0 if name == "lineartag" else mean + item_bias[i] + user_bias[u]
            error = rating - biases - np.sum(q[i] * c[i] * p[u])
            p[u] += rate * (q[i] * c[i] * error - penalty * p[u])
            if name == "adjusted" and not frozen_items:
                c[i] += rate * (q[i] * p[u] * error - penalty * c[i])
            if name != "lineartag" and not frozen_items:
                item_bias[i] += rate * (error - penalty * item_bias[i])
            if name != "lineartag":
                user_bias[u] += rate * (error - penalty * user_bias[u])
    return p, user_bias, item_bias, c


def run_reference_rsvd(name, ratings, p, q, mean):
    """Return r̂ [users × items], from the factors' initial values."""
    user_bias = np.zeros(len(p))
    item_bias = np.zeros(len(q))
    for _ in range(100):
        for u, i, rating in order_ratings(ratings):
            error = rating - mean - item_bias[i] - user_bias[u] - q[i] @ p[u]
            p[u] += 0.001 * (q[i] * error - LAMBDA * p[u])
            q[i] += 0.001 * (p[u] * error - LAMBDA * q[i])
            if name == "rsvd-b":
                item_bias[i] += 0.001 * (error - LAMBDA * item_bias[i])
                user_bias[u] += 0.001 * (error - LAMBDA * user_bias[u])
    return mean + item_bias + user_bias[:, None] + p @ q.T


def compute_shrunk_mean(ratings, prior_count=5):
    return (ratings.ratings.sum(dtype=float) + prior_count * SCALE.midpoint) / (len(ratings.ratings) + prior_count)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=5e-5, atol=5e-6)


@pytest.mark.parametrize("soft", [False, True])
def test_fit_and_predict_match_the_reference(name, soft, ratings, relevance):
    q = np.where(relevance.toarray() > 0, 0.7, 0.1) if soft else relevance.toarray()
    mean = compute_shrunk_mean(ratings)
    p, user_bias, item_bias, c = run_reference_sgd(name, ratings, q, 4, mean, FIT_RATES)
    baseline = np.zeros(6) if name == "lineartag" else mean + item_bias

    model, profiles = fit_model(name, ratings, relevance, 4, SCALE, soft=soft)

    assert_close(profiles.weights.toarray(), p)
    assert_close(profiles.bias, user_bias)
    assert_close(model.compute_item_baseline(np.arange(6)), baseline)
    assert_close(model.adjust_relevance(relevance, np.arange(6)).toarray(), q * c)
    expected = baseline + user_bias[:, None] + p @ (q * c).T
    assert_close(model.predict(profiles, relevance, *ALL_PAIRS), expected.ravel())
    assert_close(compute_scores(model, relevance, profiles), expected - user_bias[:, None])


def test_dense_kernel_matches_the_reference(name, ratings, monkeypatch):
    monkeypatch.delattr(training, "run_sparse_sgd")
    q = np.float32(np.random.default_rng(0).uniform(-0.1, 0.3, (6, 2 * training.MIN_DENSE_TAG_COUNT)).clip(0))
    p, user_bias, item_bias, c = run_reference_sgd(name, ratings, q, 4, compute_shrunk_mean(ratings), FIT_RATES)

    model, profiles = fit_model(name, ratings, csr_array(q), 4, SCALE)

    parameters = PaperModel.from_arrays(model.to_arrays()).compute_item_parameters(csr_array(q))
    assert_close(profiles.weights.toarray(), p)
    assert_close(profiles.bias, user_bias)
    assert_close(parameters.baseline, model.intercept + item_bias)
    assert_close(parameters.relevance.toarray(), q * c)


@pytest.mark.parametrize("name", BASELINE_MODEL_NAMES)
def test_baselines_match_the_reference(name, ratings, relevance):
    config = PaperConfig(factor_deviation=0.5)  # Large enough for the factors to move in 100 epochs.
    user_factors, item_factors = training.initialize_factors(Targets(*ratings[:3]), 4, 5, config.factor_deviation)
    p = np.float64(user_factors)
    q = np.float64(np.pad(item_factors, [(0, 1), (0, 0)]))
    expected = run_reference_rsvd(name, ratings, p, q, compute_shrunk_mean(ratings) if name == "rsvd-b" else 0)

    model, profiles = fit_model(name, ratings, relevance, 4, SCALE, config=config)

    assert_close(profiles.factors, p)
    assert_close(model.compute_item_parameters(relevance).item_factors, q)
    assert_close(model.predict(profiles, relevance, *ALL_PAIRS), expected.ravel())
    assert_close(compute_scores(model, relevance, profiles), expected - profiles.bias[:, None])


def test_fold_in_matches_the_reference(name, ratings, relevance):
    model, _ = fit_model(name, ratings, relevance, 4, SCALE)
    adjusted = model.adjust_relevance(relevance, np.arange(6)).toarray()
    frozen = model.compute_item_baseline(np.arange(6)), np.ones(adjusted.shape)
    p, user_bias, _, _ = run_reference_sgd(name, ratings, adjusted, 4, 0, FOLD_IN_RATES, frozen_items=frozen)

    profiles = fold_in_users(model, ratings, relevance, 4)

    assert_close(profiles.weights.toarray(), p)
    assert_close(profiles.bias, user_bias)


def test_stored_config_sets_the_hyperparameters(ratings, relevance):
    config = PaperConfig(
        learning_rate=0.01,
        epoch_count=7,
        regularization=0.1,
        fold_in_learning_rate=0.02,
        fold_in_epoch_count=3,
        mean_prior_count=2,
    )
    q = relevance.toarray()
    mean = compute_shrunk_mean(ratings, prior_count=2)
    p, _, item_bias, c = run_reference_sgd("adjusted", ratings, q, 4, mean, [0.01] * 7, penalty=0.1)
    folded_p, *_ = run_reference_sgd(
        "adjusted", ratings, q, 4, mean, [0.02] * 3, frozen_items=(item_bias, c), penalty=0.1
    )

    model, profiles = fit_model("adjusted", ratings, relevance, 4, SCALE, config=config)
    loaded = PaperModel.from_arrays(model.to_arrays())

    assert_close(profiles.weights.toarray(), p)
    assert_close(fold_in_users(loaded, ratings, relevance, 4).weights.toarray(), folded_p)


def test_step_size_is_not_capped_at_150_tags():
    q = np.ones((1, 150), np.float32)
    ratings = create_ratings((0, 0, 5))
    p, *_ = run_reference_sgd("lineartag", ratings, q, 1, 0, FOLD_IN_RATES[:1])
    assert_close(run_one_epoch(ratings, q).toarray(), p)


def test_history_of_several_chunks_matches_the_reference():
    rng = np.random.default_rng(0)
    count = 2 * STEPS_PER_CHUNK + 10
    q = (rng.random((count, 4)) < 0.4).astype(np.float32)
    q[np.argsort(compute_shuffle_keys(np.arange(count)))[100:], 0] = 0  # after 100 steps this tag only decays
    ratings = Interactions.create(np.zeros(count), np.arange(count), rng.uniform(1, 5, count))
    p, *_ = run_reference_sgd("lineartag", ratings, q, 1, 0, FOLD_IN_RATES[:1])
    assert_allclose(run_one_epoch(ratings, q).toarray(), p, rtol=1e-3)


def run_one_epoch(ratings, q):
    ordered = ratings.take(np.argsort(compute_shuffle_keys(ratings.items)))
    step = StepOptions(FOLD_IN_RATES[0], LAMBDA, learns_user_bias=False, learns_item_bias=False)
    return run_sparse_sgd(Targets(*ordered[:3]), csr_array(q), 1, SgdOptions(step, epoch_count=1)).user_weights
