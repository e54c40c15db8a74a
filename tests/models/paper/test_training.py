import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.models.base import Interactions
from lineartag.models.paper import SERVED_MODEL_NAMES, PaperModel
from lineartag.models.paper.sparse_sgd import PADDED_SIZES
from lineartag.models.paper.training import fold_in_users
from lineartag.records import MAX_MAGNITUDE, RatingScale
from models.paper.examples import ALL_PAIRS, SCALE, create_ratings, fit_model


@st.composite
def draw_problem(draw):
    """Draw a model name, ratings by five users, relevances, and the ends of the rating scale."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    low, high = draw(st.sampled_from([(1, 5), (-1, 1), (0, 100)]))
    shape = draw(st.integers(1, 8)), draw(st.sampled_from([0, 1, 6, 300]))
    values = np.ones(shape) if draw(st.booleans()) else 1 - rng.random(shape)
    relevance = csr_array(np.float32(values * (rng.random(shape) < rng.random((shape[0], 1)))))
    users, items = np.nonzero(rng.random((5, shape[0])) < rng.random())
    ratings = Interactions.create(users, items, rng.uniform(low, high, len(users)))
    return draw(st.sampled_from(SERVED_MODEL_NAMES)), ratings, relevance, (low, high)


@settings(max_examples=40)
@given(draw_problem())
def test_training_does_not_diverge(problem):
    name, ratings, relevance, scale = problem
    model, fitted = fit_model(name, ratings, relevance, 5, RatingScale(*scale))
    initial_error = np.linalg.norm(ratings.ratings - model.intercept)
    for profiles in (fitted, fold_in_users(model, ratings, relevance, 5)):
        error = np.linalg.norm(ratings.ratings - model.predict(profiles, relevance, ratings.users, ratings.items))
        assert error <= initial_error * 1.05


@settings(max_examples=40)
@given(draw_problem(), st.integers(0, 4))
def test_fold_in_is_invariant_to_order_and_batch(problem, user):
    name, ratings, relevance, scale = problem
    model, _ = fit_model(name, ratings, relevance, 5, RatingScale(*scale))
    user_ratings = ratings.take(np.flatnonzero(ratings.users == user)[::-1])

    batched = fold_in_users(model, ratings, relevance, 5)
    single = fold_in_users(model, user_ratings._replace(users=np.zeros_like(user_ratings.users)), relevance, 1)

    assert single.bias[0] == batched.bias[user]
    assert_array_equal(single.weights.toarray()[0], batched.weights.toarray()[user])


@pytest.mark.parametrize("user_count", [PADDED_SIZES[0] + 1, PADDED_SIZES[-1] + 1])
def test_fold_in_is_invariant_to_padding(ratings, relevance, user_count):
    model = PaperModel.create_untrained("lineartag-b", SCALE)
    small, large = (fold_in_users(model, ratings, relevance, count) for count in (4, user_count))
    assert_array_equal(large.bias[:4], small.bias)
    assert_array_equal(large.weights[:4].toarray(), small.weights.toarray())


def test_fit_is_invariant_to_order(name, ratings, relevance):
    forward, backward = (
        fit_model(name, ratings.take(slice(None, None, step)), relevance, 4, SCALE) for step in (1, -1)
    )
    np.testing.assert_equal(forward[0].to_arrays(), backward[0].to_arrays())
    assert_array_equal(forward[1].weights.toarray(), backward[1].weights.toarray())


def test_item_order_does_not_bias_a_profile():
    relevance = csr_array(np.ones((1000, 1), np.float32))
    ratings = Interactions.create(np.zeros(1000), np.arange(1000), np.linspace(5, 1, 1000))
    profiles = fold_in_users(PaperModel.create_untrained("lineartag", SCALE), ratings, relevance, 1)
    assert profiles.weights[0, 0] == pytest.approx(3, abs=0.1)


def test_profile_has_only_tags_of_rated_items(name, ratings, relevance):
    _, profiles = fit_model(name, ratings, relevance, 4, SCALE)
    assert profiles.weights.indices.tolist() == [0, 1, 3, 4] * 3
    assert profiles.weights.indptr.tolist() == [0, 4, 8, 8, 12]
    assert profiles.bias[2] == 0
    assert profiles.weights.dtype == profiles.bias.dtype == np.float32


@pytest.mark.parametrize(("users", "items", "tags"), [(0, 0, 0), (2, 3, 0), (2, 3, 4)])
def test_fit_without_ratings_returns_the_prior(name, users, items, tags):
    relevance = csr_array(np.ones((items, tags), np.float32))
    model, fitted = fit_model(name, create_ratings(), relevance, users, SCALE)
    assert (
        model.compute_item_baseline(np.arange(2)).tolist()
        == PaperModel.create_untrained(name, SCALE).compute_item_baseline(np.arange(2)).tolist()
    )
    for profiles in (fitted, fold_in_users(model, create_ratings(), relevance, users)):
        assert profiles.bias.tolist() == [0] * users
        assert profiles.weights.shape == (users, tags)
        assert profiles.weights.nnz == 0


def test_one_rating_raises_its_tag_weights(name, relevance):
    model, fitted = fit_model(name, create_ratings((0, 3, 5)), relevance, 1, SCALE)
    for profiles in (fitted, fold_in_users(model, create_ratings((0, 3, 5)), relevance, 1)):
        assert profiles.weights[0, 4] > 0.05


def test_untrained_fold_in_is_symmetric(relevance):
    ratings = create_ratings((0, 0, 5), (0, 3, 1), (1, 0, 1), (1, 3, 5))
    weights = fold_in_users(PaperModel.create_untrained("lineartag-b", SCALE), ratings, relevance, 2).weights.toarray()
    assert weights[0, 0] > 0.05 > -0.05 > weights[0, 4]
    assert_allclose(weights[1], -weights[0])


@pytest.mark.parametrize(("low", "high"), [(1, 5), (-1, 1), (0, 100)])
def test_fit_is_stable_with_0_and_1000_tags(name, low, high):
    relevance = csr_array(np.float32([[0] * 1000, [1] * 1000, [1] * 990 + [0] * 10]))
    ratings = create_ratings(
        *[(user, item, high if (user + item) % 2 else low) for user in range(6) for item in range(3)]
    )
    model, fitted = fit_model(name, ratings, relevance, 6, RatingScale(low, high))
    for profiles in (fitted, fold_in_users(model, ratings, relevance, 6)):
        predicted = model.predict(profiles, relevance, ratings.users, ratings.items)
        assert np.abs(predicted - ratings.ratings).max() < 1.5 * (high - low)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 100), (0, 1e-3), (-MAX_MAGNITUDE, MAX_MAGNITUDE)])
def test_fit_is_invariant_to_the_rating_scale(name, ratings, relevance, low, high):
    def predict_normalized(scale):
        rescaled = ratings._replace(ratings=np.float32(scale.low + (ratings.ratings - 1) / 4 * scale.span))
        model, fitted = fit_model(name, rescaled, relevance, 4, scale)
        assert model.compute_item_parameters(relevance).max_tag_weight == scale.span
        both = fitted, fold_in_users(model, rescaled, relevance, 4)
        return [(model.predict(profiles, relevance, *ALL_PAIRS) - scale.low) / scale.span for profiles in both]

    assert_allclose(predict_normalized(RatingScale(low, high)), predict_normalized(SCALE), atol=1e-5)


def test_unrated_interactions_are_ignored(name, relevance):
    with_views = create_ratings((0, 0, 5), (0, 3, np.nan), (1, 1, np.nan))
    model, expected = fit_model(name, create_ratings((0, 0, 5)), relevance, 2, SCALE)
    model_with_views, profiles = fit_model(name, with_views, relevance, 2, SCALE)
    np.testing.assert_equal(model_with_views.to_arrays(), model.to_arrays())
    assert_array_equal(profiles.weights.toarray(), expected.weights.toarray())
    assert fold_in_users(model, with_views, relevance, 2).weights.indices.tolist() == [0, 1]


def test_fold_in_learns_new_items_and_tags(name, ratings, relevance):
    model, _ = fit_model(name, ratings, relevance, 4, SCALE)
    extended = np.pad(relevance.toarray(), (0, 1))
    extended[6, 5] = 1
    profiles = fold_in_users(model, create_ratings((0, 6, 5)), csr_array(extended), 1)
    assert profiles.weights.indices.tolist() == [5]
    assert profiles.weights[0, 5] > 0.05


def test_fold_in_memory_is_independent_of_catalogue_size(name, ratings, relevance):
    model, _ = fit_model(name, ratings, relevance, 4, SCALE)
    count = 2_000_000
    rows = np.arange(count + 1, dtype=np.int32)
    catalogue = csr_array((np.ones(count, np.float32), rows[:-1], rows))
    history = create_ratings((0, 1, 5), (0, count - 1, 1))
    fold_in_users(model, history, catalogue, 1)  # Compile initial_error tracing allocations.

    tracemalloc.start()
    try:
        profiles = fold_in_users(model, history, catalogue, 1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert profiles.weights.indices.tolist() == [1, count - 1]
    assert peak < count


def test_progress_counts_epochs(ratings, relevance):
    calls = []
    fit_model("lineartag-b", ratings, relevance, 4, SCALE, progress=lambda *call: calls.append(call))
    assert calls == [(done, 100) for done in range(1, 101)]


@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        (create_ratings((0, 0, -np.inf)), "finite"),
        (create_ratings((0, 0, 1e30)), "within"),
        (create_ratings((4, 0, 3)), "user indices"),
        (create_ratings((-1, 0, 3)), "user indices"),
        (create_ratings((0, 6, 3)), "item indices"),
        (create_ratings((0, -1, 3)), "item indices"),
        (create_ratings((0, 0, 3))._replace(ratings=np.float32([3, 4])), "equal lengths"),
    ],
)
def test_invalid_ratings_are_rejected(invalid, message, relevance):
    with pytest.raises(InvalidInputError, match=message):
        fit_model("lineartag-b", invalid, relevance, 4, SCALE)
    with pytest.raises(InvalidInputError, match=message):
        fold_in_users(PaperModel.create_untrained("lineartag-b", SCALE), invalid, relevance, 4)
