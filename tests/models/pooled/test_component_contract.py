"""The contract of a score component. Each one that has a gain needs an entry in CASES.

Those whose coefficients are fitted with the blend are in `test_temporal`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from scipy.sparse import csr_array, issparse

from lineartag.errors import InvalidInputError
from lineartag.models.base import Interactions
from lineartag.models.config import flatten_config
from lineartag.models.pooled.blend import compute_gains
from lineartag.models.pooled.config import COMPONENT_TYPES
from lineartag.models.pooled.model import PooledModel
from lineartag.models.subtasks import run_locally
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.retrieval.reasons import NO_REASON_LIMIT
from lineartag.ranking.retrieval.user_vectors import UserParameters, UserVectors
from lineartag.training.pipeline import create_subtask_runner
from lineartag.training.pooled_trainer import fit_components
from lineartag.training.registry import create_trainer
from lineartag.training.trainer import TrainingOptions

from .examples import SMALL_SEQUENCE, reload_arrays
from .toy_component import Transitions

USER_COUNT = 40


class Case(NamedTuple):
    overrides: dict  # Config values that change the component's scores.
    attribution_error: float = 1e-4  # The tolerated relative error of the sum of `attribute`, against `fold_in`.


CASES = {
    "popularity": Case({"tag_shrinkage": 100}),
    "implicit_als": Case({"rank": 5}),
    # Attribution leaves out the user's prior mean and the items' uncertainty.
    "explicit_mf": Case({"rank": 3}, attribution_error=0.6),
    "ease": Case({"neighbor_count": 5}),
    "tag_affinity": Case({"max_weights": 2}),
    "cooccurrence": Case({"neighbor_count": 5}),
    "recent_tags": Case({"max_weights": 2}),
    "transitions": Case({"decay": 0.1}),
    "sequence": Case({"epoch_count": 2}),
    "toy_transitions": Case({"decay": 0.1}),
}


@pytest.fixture(scope="module", autouse=True)
def register_toy_component():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(COMPONENT_TYPES, Transitions.name, Transitions)
        yield


@pytest.fixture(scope="module")
def model(film_data, register_toy_component):
    config = create_trainer("pooled", SMALL_SEQUENCE | {"components": list(CASES)}).config
    model = PooledModel.create_untrained(film_data.scale, config, has_times=True)
    data = model.create_input(film_data.select_users(USER_COUNT).interactions, film_data.relevance, USER_COUNT)
    return replace(model, components=fit_components(model.components, data, TrainingOptions()))


@pytest.fixture
def data(model, film_data):
    """The fitted users. The catalogue has two more items and one more tag than the fit had."""
    relevance = np.pad(film_data.relevance.toarray(), ((0, 2), (0, 1)))
    relevance[-2:, [0, -1]] = 1
    return model.create_input(film_data.select_users(USER_COUNT).interactions, csr_array(relevance), USER_COUNT)


@pytest.fixture(params=[*(name for name, cls in COMPONENT_TYPES.items() if cls.get_gain_priors()), Transitions.name])
def component(request, model):
    return model.components[request.param]


def to_dense(terms, row_count):
    parts = [
        part.toarray() if issparse(part) else part for part in terms._replace(recent_factors=None) if part is not None
    ]
    return np.column_stack([np.zeros((row_count, 0)), *parts])


def compute_terms(component, data, visible_only=False):
    candidates = component.select_candidates(data.relevance, np.arange(data.relevance.shape[0], dtype=np.int32))
    return component.score(component.fold_in(data), candidates, np.full(data.user_count, visible_only))


def select_user(data, user):
    interactions = data.interactions.take(data.interactions.users == user).sort_by_pair()
    return replace(data, interactions=interactions._replace(users=np.zeros_like(interactions.users)), user_count=1)


def refit(component, model, data, executor=run_locally, **overrides):
    """Fit `component` from scratch to `data`, together with its dependencies."""
    overrides = {f"{component.name}.{key}": value for key, value in overrides.items()}
    config = create_trainer("pooled", SMALL_SEQUENCE | overrides).config
    untrained = PooledModel.create_untrained(model.scale, config, has_times=True).components
    components = {name: untrained[name] for name in (*component.dependencies, component.name)}
    return fit_components(components, data, TrainingOptions(executor=executor))[component.name]


def test_scores_match_the_declared_terms_and_are_finite_float32(component, data):
    terms = compute_terms(component, data)
    assert list(terms) == list(component.get_gain_priors()) != []
    for name, scores in terms.items():
        item_count = data.relevance.shape[0]
        assert scores.shape == ((USER_COUNT, item_count) if name == component.name else (item_count,))
        assert scores.dtype == np.float32
        assert np.isfinite(scores).all()
        assert scores.std() > 0


def test_the_ranker_serves_the_terms_times_their_gains(component, model, data):
    blend = {
        name: gain if name in component.get_gain_priors() else gain * np.float32(1e-12)
        for name, gain in model.blend.items()
    }
    model = replace(model, blend=blend, max_tag_weight=np.inf)
    data = select_user(data, 3)
    ranker = Ranker(model, data.relevance)
    profile = UserParameters.from_profiles(model.fold_in(data.interactions, data.relevance, 1), 0)
    vectors = UserVectors.from_parameters(ranker.item_parameters, profile)
    gains = compute_gains(blend, data.feedback.activity)
    for visible_only in (False, True):
        expected = sum(
            gains[name] * term.ravel() for name, term in compute_terms(component, data, visible_only).items()
        )
        scores = ranker.score_items(vectors.drop_hidden_terms() if visible_only else vectors)
        np.testing.assert_allclose(scores.totals, expected, atol=1e-5)
        items = np.arange(0, scores.item_count, 7)
        reasons = scores.compute_reasons(items, NO_REASON_LIMIT)
        sums = [sum(value for _, value in reasons.get_item_reasons(index)) for index in range(len(items))]
        np.testing.assert_allclose(sums, expected[items], atol=1e-5)


def test_fold_in_depends_only_on_the_users_interactions_and_those_items_tags(component, data):
    alone = select_user(data, 7)
    is_own_item = np.isin(np.arange(data.relevance.shape[0]), alone.interactions.items)
    shuffled = alone.interactions.take(np.random.default_rng(0).permutation(len(alone.interactions.users)))
    alone = replace(alone, interactions=shuffled, relevance=csr_array(data.relevance.toarray() * is_own_item[:, None]))
    expected = to_dense(component.fold_in(data), USER_COUNT)[7]
    np.testing.assert_allclose(to_dense(component.fold_in(alone), 1)[0], expected, atol=1e-5)


def test_a_user_without_interactions_has_zero_terms(component, data):
    empty = replace(data, interactions=Interactions.create([], [], []), user_count=1)
    assert not to_dense(component.fold_in(empty), 1).any()
    assert len(to_dense(component.attribute(empty), 0)) == 0


def test_attributions_sum_to_the_fold_in(component, data):
    data = select_user(data, 3)
    data = replace(data, interactions=data.interactions.take(np.arange(25)))
    attributions = to_dense(component.attribute(data)._replace(bias=None), len(data.interactions.users))
    expected = to_dense(component.fold_in(data)._replace(bias=None), 1)[0]
    error = np.linalg.norm(attributions.sum(axis=0) - expected)
    assert error <= CASES[component.name].attribution_error * np.linalg.norm(expected)


@pytest.mark.parametrize("is_trained", [False, True])
def test_stored_arrays_give_the_same_finite_scores(component, model, data, tmp_path, is_trained):
    if not is_trained:
        component = component.create_untrained(component.config, model.scale)
    loaded = component.from_arrays(reload_arrays(component.to_arrays(), tmp_path), config=component.config)
    terms = compute_terms(loaded, data)
    np.testing.assert_equal(terms, compute_terms(component, data))
    assert all(np.isfinite(scores).all() for scores in terms.values())


def test_fit_applies_the_config_and_is_the_same_on_any_worker(component, model, data):
    def run_remotely(group, runner):
        results = [create_subtask_runner(group)(index) for index in reversed(range(group.subtask_count))]
        return reversed(results)

    overrides = CASES[component.name].overrides
    fitted = refit(component, model, data, **overrides)
    np.testing.assert_equal(refit(component, model, data, run_remotely, **overrides).to_arrays(), fitted.to_arrays())
    default_terms = compute_terms(refit(component, model, data), data)
    assert any((scores != default_terms[name]).any() for name, scores in compute_terms(fitted, data).items())


def test_fit_accepts_no_interactions(component, model, data):
    fitted = refit(component, model, replace(data, interactions=Interactions.create([], [], [])))
    assert all(np.isfinite(scores).all() for scores in compute_terms(fitted, data).values())


@pytest.mark.parametrize("value", ["-1e30", "1e30", "nan"])
def test_numeric_config_values_have_bounds(component, value):
    for key, default in flatten_config(component.config, f"{component.name}.").items():
        if not isinstance(default, str):
            with pytest.raises(InvalidInputError, match=key):
                create_trainer("pooled", {key: value})
