import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from statistics import mean

import numpy as np
import pytest

from lineartag import sample
from lineartag.sample import DEMO_USER, Film


@pytest.fixture(scope="module")
def films():
    return sample.films()


@pytest.fixture(scope="module")
def stars_by_user(films):
    films_by_id = {film.id: film for film in films}
    stars = defaultdict(dict)
    for rating in sample.simulate_ratings(films):
        stars[rating.user][films_by_id[rating.film]] = rating.stars
    return dict(stars)


def count_tags(films):
    return Counter(tag for film in films for tag in film.tags)


def fit_tag_weights(stars_by_film, tags):
    """Return one user's weight for each tag, by ridge regression."""
    has_tag = np.array([[tag in film.tags for tag in tags] for film in stars_by_film], dtype=float)
    has_tag -= has_tag.mean(axis=0)
    weights = np.linalg.solve(has_tag.T @ has_tag + np.eye(len(tags)), has_tag.T @ list(stars_by_film.values()))
    return dict(zip(tags, weights, strict=True))


def test_films_are_distinct(films):
    assert 280 <= len(films) <= 330
    for field in ("id", "title", "description"):
        assert len({getattr(film, field) for film in films}) == len(films)


def test_films_are_well_formed(films):
    for film in films:
        assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", film.id), film
        assert re.fullmatch(r".+ \((19|20)\d\d\)", film.title), film
        assert 20 <= len(film.description.split()) <= 30, film
        assert "\n" not in film.description, film
        assert 2 <= len(set(film.tags)) == len(film.tags) <= 5, film


def test_tag_vocabulary_is_small_and_frequent(films):
    films_per_tag = count_tags(films)
    assert 28 <= len(films_per_tag) <= 32
    for tag, count in films_per_tag.items():
        assert re.fullmatch(r"[a-z]+(-[a-z]+)*", tag)
        assert count >= 12, tag


def test_tagged_subset_covers_every_tag_partially(films):
    tagged_ids = sample.select_tagged_films(films)
    assert tagged_ids <= {film.id for film in films}
    assert len(tagged_ids) / len(films) == pytest.approx(0.4, abs=0.01)
    tagged_per_tag = count_tags(film for film in films if film.id in tagged_ids)
    for tag, count in count_tags(films).items():
        assert 6 <= tagged_per_tag[tag] < count, tag


def test_tagged_subset_is_invariant_to_order(films):
    assert sample.select_tagged_films(films[::-1]) == sample.select_tagged_films(films)


def test_rare_tag_is_selected_on_all_its_films():
    common = [Film(f"common-{number}", "", "", ("drama",)) for number in range(50)]
    rare = [Film(f"rare-{number}", "", "", ("opera",)) for number in range(3)]
    assert sample.select_tagged_films(common + rare) >= {film.id for film in rare}


@pytest.mark.parametrize("count", [0, 1, 40])
def test_subset_of_films_can_be_rated(films, count):
    rated = {rating.film for rating in sample.simulate_ratings(films[:count])}
    assert rated == {film.id for film in films[:count]}


def test_sample_is_independent_of_the_hash_seed():
    script = """
from lineartag.sample import *
print(sorted(select_tagged_films(films())), *simulate_ratings(films()), sep="\\n")
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": hash_seed})
        for hash_seed in ("1", "2")
    )
    assert first.splitlines() == second.splitlines()


def test_ratings_are_half_stars_and_unique(films):
    ratings = sample.simulate_ratings(films)
    assert {rating.stars for rating in ratings} == {halves / 2 for halves in range(1, 11)}
    assert len({(rating.user, rating.film) for rating in ratings}) == len(ratings)
    assert {rating.film for rating in ratings} == {film.id for film in films}


def test_rater_names_and_rating_counts(stars_by_user):
    assert set(stars_by_user) == {DEMO_USER} | {f"rater-{number:03}" for number in range(1, 201)}
    assert all(25 <= len(stars) <= 70 for stars in stars_by_user.values())


def test_preferences_vary_and_bias_film_selection(films, stars_by_user):
    films_per_tag = count_tags(films)
    favourite_tags, watch_ratios = [], []
    for stars in stars_by_user.values():
        weights = fit_tag_weights(stars, sorted(films_per_tag))
        favourite = max(weights, key=weights.get)
        favourite_tags.append(favourite)
        watch_ratios.append((count_tags(stars)[favourite] / len(stars)) / (films_per_tag[favourite] / len(films)))
    assert max(Counter(favourite_tags).values()) < len(stars_by_user) / 5
    assert mean(watch_ratios) > 1.4


def test_film_mean_explains_little_variance(stars_by_user):
    stars_by_film = defaultdict(list)
    for stars in stars_by_user.values():
        for film, value in stars.items():
            stars_by_film[film].append(value)
    variance_between_films = np.var([mean(values) for values in stars_by_film.values()])
    variance_within_films = np.mean([np.var(values) for values in stars_by_film.values()])
    assert variance_between_films < variance_within_films / 4


def test_demo_user_ratings_follow_genres(stars_by_user):
    assert len(stars_by_user[DEMO_USER]) == 30
    for film, stars in stars_by_user[DEMO_USER].items():
        if {"sci-fi", "space"} & set(film.tags):
            assert stars >= 3.5, film
        elif {"romance", "musical"} & set(film.tags):
            assert stars <= 2.5, film
        else:
            assert 2.5 <= stars <= 3.5, film


def test_demo_user_weights_are_recoverable(films, stars_by_user):
    weights = fit_tag_weights(stars_by_user[DEMO_USER], sorted(count_tags(films)))
    ascending = sorted(weights, key=weights.get)
    assert set(ascending[:2]) == {"romance", "musical"}
    assert set(ascending[-2:]) == {"sci-fi", "space"}


def test_demo_user_has_unrated_sci_fi(films, stars_by_user):
    unrated = {film.id for film in films if "sci-fi" in film.tags and film not in stars_by_user[DEMO_USER]}
    assert unrated >= {"alien", "star-wars", "2001-a-space-odyssey", "interstellar", "blade-runner", "the-matrix"}
    assert len(unrated) >= 50
