"""Adding a component takes its module and one registry entry, and any list of components can be blended."""

import numpy as np
import pytest

from lineartag.local import Recommender
from lineartag.models.base import Interactions, TrainingSet
from lineartag.models.pooled.config import COMPONENT_TYPES
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.retrieval.reasons import NO_REASON_LIMIT, ReasonKind
from lineartag.ranking.retrieval.user_vectors import UserParameters, UserVectors
from lineartag.training.pipeline import fold_in_users, train_model
from lineartag.training.registry import create_trainer, deserialize_model

from .examples import fit_model, reload_arrays
from .toy_component import Transitions

PAGE_COUNT = 60
# Each user reads four consecutive pages. The set of pages does not show the direction, but their order does.
READS = [(user, (user + step) % PAGE_COUNT) for user in range(240) for step in range(4)]


@pytest.fixture
def register_toy_component(monkeypatch):
    monkeypatch.setitem(COMPONENT_TYPES, Transitions.name, Transitions)


@pytest.mark.usefixtures("register_toy_component")
def test_a_new_component_is_fitted_blended_stored_and_served(film_data, tmp_path):
    relevance = film_data.relevance[:PAGE_COUNT]
    data = TrainingSet(Interactions.create(*np.transpose(READS), np.nan), relevance, 240, film_data.scale)
    fitted, _ = train_model(create_trainer("pooled", {"toy_transitions.decay": 0.25}), data)
    assert fitted.blend["toy_transitions"] != pytest.approx(Transitions.personal_prior.weight)

    model = deserialize_model(reload_arrays(fitted.to_arrays(), tmp_path))
    assert model.config.toy_transitions.decay == 0.25
    ranker = Ranker(model, relevance)
    profiles = fold_in_users(model, Interactions.create(0, [10, 11], np.nan), relevance, 1)
    scores = ranker.score_items(
        UserVectors.from_parameters(ranker.item_parameters, UserParameters.from_profiles(profiles, 0))
    )
    items, totals = scores.select_top_k(np.isin(np.arange(PAGE_COUNT), [10, 11]), 5)
    assert items[0] == 12
    reasons = scores.compute_reasons(items, NO_REASON_LIMIT)
    for index, total in enumerate(totals):
        assert sum(value for _, value in reasons.get_item_reasons(index)) == pytest.approx(total, abs=1e-6)
    # EASE and the new component both link item 11 to item 12, and are one reason.
    assert [key.key for key, _ in reasons.get_item_reasons(0) if key.kind is ReasonKind.HISTORY] == [11, 10]


@pytest.mark.usefixtures("register_toy_component")
def test_the_order_of_feedback_reaches_a_new_component():
    recommender = Recommender([(*read, 5) for read in READS], [], config={"components": "explicit_mf,toy_transitions"})
    recommender.add_feedback([("forward", 10, 5), ("forward", 30, 5), ("backward", 30, 5), ("backward", 10, 5)])
    assert [recommender.recommend(user)[0].item for user in ("forward", "backward")] == ["31", "11"]


def test_a_version_keeps_its_components_when_another_is_registered(films, film_data, monkeypatch):
    arrays = films.model.to_arrays()
    monkeypatch.setitem(COMPONENT_TYPES, Transitions.name, Transitions)
    assert list(deserialize_model(arrays).components) == list(films.model.components)


@pytest.mark.parametrize("components", [["explicit_mf"], ["tag_affinity", "ease", "explicit_mf", "implicit_als"]])
def test_any_valid_list_of_components_is_blended(film_data, components):
    interactions = film_data.select_users(30).interactions
    scorer = fit_model(interactions, film_data.relevance, film_data.scale, {"components": components})
    assert list(scorer.model.components) == components
    assert np.isfinite(scorer.compute_scores(interactions)).all()
    predicted = scorer.model.predict(scorer.fold_in(interactions), scorer.relevance, *interactions[:2])
    assert np.std(predicted - interactions.ratings) < np.std(interactions.ratings)
