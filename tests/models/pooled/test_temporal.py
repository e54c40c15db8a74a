"""The default model on sites with times. No setting differs between them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import timed_sites
from lineartag.evaluation.validation import validate_model
from lineartag.models.attribution import sum_attributions
from lineartag.models.pooled.component import FitContext
from lineartag.models.pooled.components.sequence import network, training
from lineartag.models.pooled.config import COMPONENT_TYPES
from lineartag.models.pooled.feature_component import FeatureComponent
from lineartag.models.pooled.model import PooledModel
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.retrieval.reasons import NO_REASON_LIMIT, ReasonKind
from lineartag.ranking.retrieval.user_vectors import UserParameters, UserVectors
from lineartag.storage.cache.stored_profiles import StoredProfile
from lineartag.training.holdout import split_by_time
from lineartag.training.pipeline import RefitPipeline, fit_model
from lineartag.training.pooled_trainer import fit_components
from lineartag.training.registry import create_trainer
from lineartag.training.trainer import TrainingOptions
from timed_sites import HOUR, ITEM_COUNT, POLICY, RELEVANCE, START_TIME, build_log, build_training_set

from .examples import SMALL_SEQUENCE, reload_arrays

ALL_ITEMS = np.arange(ITEM_COUNT)
NOTHING = np.zeros(ITEM_COUNT, bool)


@cache
def fit_site(name):
    """Return the log, the validation and the final model of a simulated site."""
    log = getattr(timed_sites, f"simulate_{name}")()
    pipeline = RefitPipeline(create_trainer("pooled"), build_training_set(log), split_by_time(log))
    candidate = pipeline.fit_candidate(TrainingOptions())
    validation = validate_model(candidate, pipeline.train, pipeline.validation)
    return log, validation, pipeline.fit_final(candidate, TrainingOptions()).model


@pytest.fixture(scope="module")
def complete_model():
    """Every component, fitted to the series, with its prior gain."""
    config = create_trainer("pooled", SMALL_SEQUENCE | {"sequence.epoch_count": 40}).config
    model = PooledModel.create_untrained(POLICY.scale, config, has_times=True)
    data = model.create_input(fit_site("series")[0].interactions, RELEVANCE, 100)
    return replace(model, components=fit_components(model.components, data, TrainingOptions()))


def build_history(*items):
    return build_log([(0, item, START_TIME + HOUR * index) for index, item in enumerate(items)]).interactions


def score_items(model, signals, profiles):
    ranker = Ranker(model, RELEVANCE).apply_signals(signals)
    stored = StoredProfile.from_parameters(UserParameters.from_profiles(profiles, 0), 0, 0)
    return ranker.score_items(UserVectors.from_parameters(ranker.item_parameters, stored.to_parameters()))


def rank_items(model, log, *history, count=10):
    scores = score_items(model, log.compute_latest_signals(), model.fold_in(build_history(*history), RELEVANCE, 1))
    return scores.select_top_k(NOTHING, count)[0].tolist(), scores


def test_a_news_site_learns_that_old_articles_are_dead():
    log, validation, model = fit_site("news")
    assert validation.is_temporal
    assert validation.model.ndcg > max(validation.popularity.ndcg, 0.4)
    _, scores = rank_items(model, log)
    ages = log.feedback.times[-1] - log.publish_times
    assert (ages[scores.select_top_k(ages < 0, 5)[0]] < 8 * HOUR).all()
    assert not {"ease", "transitions", "sequence", "repeats"} & set(model.components)


def test_fresh_views_lift_an_item_without_a_refit():
    log, _, model = fit_site("news")
    item = 170
    views = timed_sites.build_views([(user, item, log.feedback.times[-1] + 60) for user in range(100, 400)])
    assert item not in rank_items(model, log)[0]
    items, scores = rank_items(model, replace(log, feedback=log.feedback.append_rows(views)))
    assert items[0] == item
    reasons = scores.compute_reasons(np.array([item]), NO_REASON_LIMIT).get_item_reasons(0)
    assert max(reasons, key=lambda reason: reason[1])[0].kind is ReasonKind.TREND


def test_the_latest_item_decides_the_next_one_and_is_its_reason():
    log, validation, model = fit_site("series")
    assert validation.model.ndcg > 5 * validation.popularity.ndcg
    assert "age" not in model.components
    for history in ([20, 51], [51, 20]):
        items, scores = rank_items(model, log, *history)
        assert items[0] == history[-1] + 7
        reasons = scores.compute_reasons(np.array(items[:1]), NO_REASON_LIMIT).get_item_reasons(0)
        assert max(reasons, key=lambda reason: reason[1])[0] == (ReasonKind.HISTORY, history[-1])


def test_a_shop_learns_that_users_buy_again():
    log, _, model = fit_site("shop")
    items, _ = rank_items(model, log, 5, 60, 5, 33, 5, 60, count=3)
    assert items == [5, 60, 33]


def test_without_times_no_component_needs_them():
    log = build_log([(user, (user + item) % ITEM_COUNT, 0) for user in range(60) for item in range(9)])
    model = fit_model(create_trainer("pooled"), build_training_set(log), TrainingOptions(), log).model
    assert list(model.components) == [name for name, cls in COMPONENT_TYPES.items() if not cls.requires_times]
    assert not model.compute_item_parameters(RELEVANCE).uses_signals


def test_a_stored_model_has_the_same_components_and_scores(tmp_path):
    log, _, model = fit_site("shop")
    loaded = PooledModel.from_arrays(reload_arrays(model.to_arrays(), tmp_path))
    assert list(loaded.components) == list(model.components) != list(model.config.components)
    np.testing.assert_array_equal(rank_items(loaded, log, 5, 6)[1].totals, rank_items(model, log, 5, 6)[1].totals)


@pytest.mark.parametrize("length", [0, 1, 5, 90])
def test_reasons_sum_to_scores_and_name_only_past_items(complete_model, length):
    history = np.random.default_rng(length).permutation(ITEM_COUNT)[:length].tolist()
    items, scores = rank_items(complete_model, fit_site("series")[0], *history)
    assert items == np.argsort(-scores.totals, kind="stable")[:10].tolist()
    table = scores.compute_reasons(ALL_ITEMS, NO_REASON_LIMIT)
    for item in ALL_ITEMS:
        reasons = table.get_item_reasons(item)
        assert sum(value for _, value in reasons) == pytest.approx(scores.totals[item], abs=1e-4)
        past_items = [key for (kind, key), _ in reasons if kind is ReasonKind.HISTORY]
        assert len(set(past_items)) == len(past_items)
        assert set(past_items) <= set(history)


@pytest.mark.parametrize("name", [name for name, cls in COMPONENT_TYPES.items() if issubclass(cls, FeatureComponent)])
def test_the_ranker_serves_the_features_that_the_blend_is_fitted_to(complete_model, name):
    signals = fit_site("news")[0].compute_latest_signals()
    history = build_history(150, 180, 150, 183, 181)
    others = {key: component for key, component in complete_model.components.items() if key != name}
    with_term, without_term = (
        score_items(model, signals, model.fold_in(history, RELEVANCE, 1)).totals
        for model in (complete_model, replace(complete_model, components=others))
    )
    component = complete_model.components[name]
    features = component.compute_features(complete_model.create_input(history, RELEVANCE, 1), 0, signals)
    assert features.any()
    np.testing.assert_allclose(with_term - without_term, component.coefficients @ features, atol=1e-4)


def test_a_visitor_is_scored_as_a_stored_user(complete_model):
    signals = fit_site("series")[0].compute_latest_signals()
    history = build_history(9, 120, 44, 51)
    stored = score_items(complete_model, signals, complete_model.fold_in(history, RELEVANCE, 1))
    visitor = score_items(complete_model, signals, sum_attributions(complete_model.attribute(history, RELEVANCE)))
    np.testing.assert_allclose(visitor.totals, stored.totals, atol=0.01)


def predict_next_item(model, component, *history):
    terms = component.fold_in(model.create_input(build_history(*history), RELEVANCE, 1))
    return (component.get_factors().compute_vectors(RELEVANCE, ALL_ITEMS) @ terms.factors[0]).argmax()


def test_the_recurrence_learns_the_next_item(complete_model):
    sequence = complete_model.components["sequence"]
    hits = [predict_next_item(complete_model, sequence, 3, item) == item + 7 for item in range(10, 110)]
    assert sum(hits) > 80


def test_fold_in_equals_the_forward_pass_of_training(complete_model):
    sequence = complete_model.components["sequence"]
    data = complete_model.create_input(build_history(*range(0, 60, 3)), RELEVANCE, 1)
    vectors = network.normalize_vectors(sequence.get_factors().compute_vectors(RELEVANCE, data.by_pair.items))
    inputs = vectors + network.embed_contexts(sequence.network, network.encode_contexts(data, data.order.rows))
    expected = training.compute_user_vectors(sequence.network, inputs[:, None], np.zeros((len(inputs), 1), bool))
    np.testing.assert_allclose(sequence.fold_in(data).factors, expected[-1], atol=1e-4)


def test_a_warm_fit_takes_few_steps_and_keeps_what_was_learned(complete_model):
    log = fit_site("series")[0]
    views = timed_sites.build_views([(100, item, log.feedback.times[-1] + item) for item in range(1, 50, 7)])
    interactions = replace(log, feedback=log.feedback.append_rows(views)).interactions
    step_counts = []
    context = FitContext(progress=lambda _, total: step_counts.append(total))
    sequence = complete_model.components["sequence"]
    continued = sequence.fit(complete_model.create_input(interactions, RELEVANCE, 101), context)
    assert step_counts[0] <= 0.03 * 40 * len(interactions.users) / (64 * sequence.config.batch_size)
    assert continued.state.latest_time == views.times.max()
    assert sum(predict_next_item(complete_model, continued, 3, item) == item + 7 for item in range(10, 110)) > 80
