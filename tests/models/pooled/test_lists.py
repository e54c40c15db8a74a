"""What users must see in their lists and profiles."""

import numpy as np
import pytest

from lineartag.models.base import Interactions
from lineartag.models.pooled.model import PooledModel
from lineartag.sample import DEMO_USER

from .examples import FIVE_STARS, NOISE_TAG, ReferenceScorer, fit_model

BAKING, CARS, NEW_TAG = range(3)


def build_pages(*topics):
    """Return ten pages for each topic. A page also has one of seven uninformative tags, and a unique tag."""
    count = 10 * len(topics)
    return np.hstack([np.eye(3)[np.repeat(topics, 10)], np.eye(7)[np.arange(count) % 7], np.eye(count)])


@pytest.mark.parametrize(("rating", "weight"), [(5, 1), (np.nan, 0.2)], ids=["likes", "views"])
@pytest.mark.parametrize("fitted_items", [None, range(5), range(10, 18)], ids=["untrained", "baking", "cars"])
def test_a_tiny_deployment_recommends_by_tag(fitted_items, rating, weight):
    if fitted_items is None:
        scorer = ReferenceScorer(PooledModel.create_untrained(FIVE_STARS), None)
    else:
        scorer = fit_model(Interactions.create(0, fitted_items, rating), build_pages(BAKING, CARS))
    scorer = scorer.replace_catalogue(build_pages(BAKING, CARS, BAKING))
    items = scorer.rank_items(Interactions.create(0, range(5), rating, weight))[0]
    assert set(items[:15]) == {*range(5, 10), *range(20, 30)}


def test_a_tag_newer_than_the_fit_is_learned():
    scorer = fit_model(Interactions.create(0, range(8), 5), build_pages(BAKING, CARS)[:, :NEW_TAG])
    scorer = scorer.replace_catalogue(build_pages(BAKING, CARS, NEW_TAG))
    assert set(scorer.rank_items(Interactions.create(0, range(20, 25), 5))[0, :5]) == set(range(25, 30))


def test_a_new_item_is_recommended_by_its_tags(films, film_data):
    relevance = films.relevance.toarray()
    new_items = np.eye(relevance.shape[1])[[film_data.tags.index("horror"), film_data.tags.index("comedy")]]
    scorer = films.replace_catalogue(np.vstack([relevance, new_items]))
    scores = scorer.compute_scores(Interactions.create(0, film_data.find_tagged("horror")[:8], 5))[0]
    assert scores[-2] > np.quantile(scores, 0.8) > scores[-1]


def test_the_demo_users_profile_matches_their_simulated_preferences(films, film_data):
    weights = films.compute_tag_weights(film_data.interactions)[film_data.users.index(DEMO_USER)]
    ranked_tags = [film_data.tags[tag] for tag in np.argsort(-weights)]
    assert set(ranked_tags[:2]) == {"sci-fi", "space"}
    assert set(ranked_tags[-2:]) == {"romance", "musical"}


@pytest.mark.parametrize("tag", ["horror", "comedy", "sci-fi", "war", "romance"])
def test_dislikes_lower_a_tag_and_its_items(films, film_data, tag):
    def measure_tag(interactions):
        ranks = np.argsort(-films.compute_scores(interactions)[0]).argsort()
        return films.compute_tag_weights(interactions)[0, film_data.tags.index(tag)], ranks[tagged[4:]].mean()

    tagged = film_data.find_tagged(tag)
    likes = Interactions.create(0, np.setdiff1d(np.arange(0, 300, 25), tagged), 4)
    weight_before, rank_before = measure_tag(likes)
    weight_after, rank_after = measure_tag(Interactions.concatenate([likes, Interactions.create(0, tagged[:4], 0.5)]))
    assert weight_after < min(weight_before, 0)
    assert rank_after > rank_before


def test_opposite_ratings_give_disjoint_lists(films, film_data):
    horror = film_data.find_tagged("horror")
    items = np.union1d(horror[:5], film_data.find_tagged("romance")[:5])
    ratings = np.where(np.isin(items, horror), 5, 0.5)
    first_list = films.rank_items(Interactions.create(0, items, ratings))[0, :10]
    second_list = films.rank_items(Interactions.create(0, items, 5.5 - ratings))[0, :10]
    assert not set(first_list) & set(second_list)


def test_disliked_items_have_no_positive_history_weight(films):
    history = films.fold_in(Interactions.create(0, range(6), [0.5, 1, 2, 4, 5, np.nan])).history.toarray()[0]
    history = history.reshape(films.relevance.shape[0], -1)  # A column for each history slot.
    assert (history[:3] <= 0).all()
    assert (history[3:6] > 0).all()


def test_a_user_without_interactions_gets_the_most_liked_items(films, film_data):
    empty = Interactions.create([], [], [])
    profiles = films.fold_in(empty)
    assert not profiles.bias.any()
    assert not profiles.factors.any()
    assert profiles.weights.nnz == profiles.history.nnz == 0
    like_counts = np.bincount(film_data.interactions.items, film_data.interactions.ratings >= 4)
    assert like_counts[films.rank_items(empty)[0, :10]].mean() > np.quantile(like_counts, 0.9)


def test_a_preference_that_all_users_share_is_in_the_baseline():
    is_chosen = np.random.default_rng(0).random((150, 30)) < np.repeat([0.7, 0.1, 0.1], 10)
    interactions = Interactions.create(*np.nonzero(is_chosen), 5)
    scorer = fit_model(interactions, build_pages(BAKING, CARS, NEW_TAG))
    baseline = scorer.item_parameters.baseline
    assert baseline[:10].min() > baseline[10:].max()
    mean_weight = scorer.compute_tag_weights(interactions)[:, BAKING].mean()
    assert abs(mean_weight) < 0.1 * (baseline[:10].mean() - baseline[10:].mean())


def test_a_tag_on_one_or_two_items_tops_no_profile(films, film_data):
    top_tags = np.argsort(-films.compute_tag_weights(film_data.interactions))[:, :3]
    assert NOISE_TAG not in {film_data.tags[tag] for tag in top_tags.ravel()}


def test_the_max_tag_weight_is_just_enough_to_fill_a_list(films, film_data):
    def count_tagged_positions(weight):
        counts = []
        for tag in np.flatnonzero(relevance.sum(axis=0) >= 30):
            edited_scores = scores + np.outer(weight - weights[:, tag], relevance[:, tag])
            counts.append(relevance[np.argsort(-edited_scores)[:, :10], tag].sum(axis=1))
        return np.mean(counts)

    interactions = film_data.interactions
    relevance = films.relevance.toarray()
    weights = films.compute_tag_weights(interactions)
    scores = films.compute_scores(interactions)
    scores[interactions.users, interactions.items] = -np.inf
    max_weight = films.model.max_tag_weight
    assert count_tagged_positions(max_weight) >= 8 > count_tagged_positions(max_weight / 4)
    assert np.mean(np.abs(weights) <= max_weight) > 0.999


@pytest.mark.parametrize("column", ["weights", "recency"])
def test_interaction_weights_and_recency_shift_the_profile(films, film_data, column):
    def compute_weights(favoured_items):
        values = np.where(np.isin(items, favoured_items), 1, 0.1)
        return films.compute_tag_weights(Interactions.create(0, items, np.nan, **{column: values}))[0]

    war = film_data.find_tagged("war")[:4]
    comedy = film_data.find_tagged("comedy")[:4]
    items = np.union1d(war, comedy)
    change = compute_weights(war) - compute_weights(comedy)
    assert change[film_data.tags.index("war")] > 0 > change[film_data.tags.index("comedy")]


@pytest.mark.parametrize("has_ratings", [True, False])
def test_lists_beat_popularity_on_held_out_likes(film_data, has_ratings):
    def count_hits(ranked_items):
        return (ranked_items[test.users, :10] == test.items[:, None]).sum()

    interactions = film_data.interactions
    is_held_out = np.arange(len(interactions.users)) % 5 == 0
    train = interactions.take(~is_held_out)
    test = interactions.take(is_held_out & (interactions.ratings >= 4))
    if not has_ratings:
        train = train._replace(ratings=np.full_like(train.ratings, np.nan))
    scorer = fit_model(train, film_data.relevance, film_data.scale)
    popularity = np.tile(np.bincount(train.items), (film_data.user_count, 1))
    popularity[train.users, train.items] = -1
    assert count_hits(scorer.rank_items(train)) > 1.5 * count_hits(np.argsort(-popularity))
