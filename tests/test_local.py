import copy

import pytest

from lineartag import sample
from lineartag.errors import InvalidInputError, NotFoundError
from lineartag.local import Recommender
from lineartag.training.registry import MODEL_NAMES

FILMS = sample.films()
TAGS = {film.id: film.tags for film in FILMS}


@pytest.fixture(scope="module", params=MODEL_NAMES)
def fitted_recommender(request):
    pairs = [(film, tag) for film, tags in TAGS.items() for tag in tags]
    return Recommender(sample.simulate_ratings(FILMS), pairs, request.param)


@pytest.fixture
def recommender(fitted_recommender):
    """A copy that the test may change. The ranker is immutable, and is shared."""
    return copy.deepcopy(fitted_recommender, {id(fitted_recommender._ranker): fitted_recommender._ranker})


def test_reasons_sum_to_the_score_and_rated_items_are_excluded(recommender):
    rated = {rating.film for rating in sample.simulate_ratings(FILMS) if rating.user == "demo"}
    recommended = recommender.recommend("demo")
    assert len({entry.item for entry in recommended} - rated) == 10
    for entry in recommended:
        assert sum(reason.contribution for reason in entry.reasons) == pytest.approx(entry.score, abs=1e-4)


def test_the_profile_and_predictions_match_the_simulated_preferences(recommender):
    profile = recommender.profile("demo")
    assert profile["sci-fi"] > profile["romance"]
    assert recommender.predict("demo", "alien") > recommender.predict("demo", "notting-hill")


def test_a_new_user_item_and_tag_take_effect_without_a_refit(recommender):
    recommender.set_tags([(f"new-{number}", "kaiju") for number in range(6)])
    recommender.add_feedback([(7, f"new-{number}", 5) for number in range(5)])
    assert next(iter(recommender.profile("7"))) == "kaiju"
    (entry,) = [entry for entry in recommender.recommend(7, 1000) if entry.item == "new-5"]
    assert entry.reasons[0].label == "kaiju"


def test_a_float_id_equals_its_integer(recommender):
    recommender.add_feedback([(8.0, 9.0, 5), (8.0, "alien", 5)])
    assert recommender.profile(8.0) == recommender.profile("8")
    assert recommender.predict(8.0, 9.0) == recommender.predict("8", "9")


def test_changing_a_rating_undoes_its_effect(recommender):
    recommender.add_feedback([("unchanged", "alien", 5), ("changed", "alien", 0.5)])
    recommender.add_feedback([("changed", "alien", 5)])
    assert recommender.profile("changed") == pytest.approx(recommender.profile("unchanged"))


def test_edits_change_the_list(recommender):
    crime_counts = []
    for user in (f"rater-{number:03}" for number in range(1, 21)):
        recommender.edit(user, "Crime", "set", 1)
        recommender.edit(user, "comedy", "block")
        tags = [TAGS.get(entry.item, ()) for entry in recommender.recommend(user)]
        assert not any("comedy" in item_tags for item_tags in tags)
        crime_counts.append(sum("crime" in item_tags for item_tags in tags))
    assert sum(crime_counts) / len(crime_counts) >= 8


def test_invalid_arguments_are_named(recommender):
    with pytest.raises(NotFoundError, match="user"):
        recommender.profile("nobody")
    with pytest.raises(NotFoundError, match="item"):
        recommender.predict("demo", "nothing")
    with pytest.raises(InvalidInputError, match="outside the scale"):
        recommender.add_feedback([("demo", "alien", 50)])
    with pytest.raises(InvalidInputError, match="Unknown model"):
        Recommender([], [], "svd")
    with pytest.raises(InvalidInputError, match="Unknown config key 'xyz'"):
        Recommender([], [], config={"xyz": 1})


def test_a_string_is_not_split_into_a_row(recommender):
    with pytest.raises(InvalidInputError, match="the string '12'"):
        recommender.set_tags(("12", "ok"))
    with pytest.raises(InvalidInputError, match="the string '123'"):
        recommender.add_feedback(["123"])
