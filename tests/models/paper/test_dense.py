"""Soft relevances and the latent baselines, apart from their update equations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.models.paper import BASELINE_MODEL_NAMES, SERVED_MODEL_NAMES
from lineartag.models.paper.training import fold_in_users
from lineartag.records import RatingScale
from models.paper.examples import ALL_PAIRS, SCALE, compute_scores, create_ratings, fit_model

pytestmark = pytest.mark.parametrize("name", SERVED_MODEL_NAMES + BASELINE_MODEL_NAMES)


def test_fit_is_invariant_to_order_and_rating_scale(name, ratings, relevance):
    model, profiles = fit_model(name, ratings, relevance, 4, SCALE, soft=True)
    expected = model.predict(profiles, relevance, *ALL_PAIRS)

    @settings(max_examples=5)
    @given(st.permutations(range(len(ratings.ratings))), st.integers(-10, 10), st.integers(1, 100))
    def check_invariance(order, low, span):
        rescaled = ratings._replace(ratings=low + (ratings.ratings - 1) / 4 * span).take(np.array(order))
        model, profiles = fit_model(name, rescaled, relevance, 4, RatingScale(low, low + span), soft=True)
        predicted = model.predict(profiles, relevance, *ALL_PAIRS)
        assert_allclose(1 + (predicted - low) / span * 4, expected, atol=1e-4)

    check_invariance()


def test_scores_match_predictions_on_new_items_and_tags(name, ratings, relevance):
    model, profiles = fit_model(name, ratings, relevance, 4, SCALE, soft=True)
    extended = csr_array(np.pad(relevance.toarray(), (0, 1), constant_values=1))
    padded_profiles = profiles._replace(weights=csr_array(np.pad(profiles.weights.toarray(), [(0, 0), (0, 1)])))

    predicted = model.predict(profiles, extended, *np.indices((5, 7)).reshape(2, -1)).reshape(5, 7)

    assert_allclose(predicted[:4] - profiles.bias[:, None], compute_scores(model, extended, padded_profiles), atol=1e-5)
    for unrated_user in (2, 4):
        assert_array_equal(predicted[unrated_user], model.compute_item_parameters(extended).baseline)


@pytest.mark.parametrize(("users", "items", "tags"), [(0, 0, 0), (2, 3, 4)])
def test_fit_without_ratings_predicts_the_intercept(name, users, items, tags):
    relevance = csr_array(np.ones((items, tags), np.float32))
    model, profiles = fit_model(name, create_ratings(), relevance, users, SCALE, soft=True)
    assert_array_equal(compute_scores(model, relevance, profiles), np.full((users, items), model.intercept))


def test_fit_is_stable_with_the_maximum_tag_count(name):
    relevance = csr_array(np.float32([[0] * 5000, [1] * 5000]))
    ratings = create_ratings((0, 0, 1), (0, 1, 5), (1, 0, 5), (1, 1, 1))
    model, profiles = fit_model(name, ratings, relevance, 2, SCALE, soft=True)
    assert np.abs(model.predict(profiles, relevance, ratings.users, ratings.items) - 3).max() < 4


def test_storage_and_fold_in_are_rejected(name, ratings, relevance):
    model, _ = fit_model(name, ratings, relevance, 4, SCALE, soft=True)
    with pytest.raises(InvalidInputError, match="for evaluation"):
        model.to_arrays()
    with pytest.raises(InvalidInputError, match="for evaluation"):
        fold_in_users(model, ratings, relevance, 4)
