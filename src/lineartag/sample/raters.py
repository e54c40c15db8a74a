"""Simulated raters, whose ratings are generated from the films' true tags."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

from lineartag.sample.catalogue import Film

DEMO_USER = "demo"

_SEED = 1
_RATER_COUNT = 200
_RATINGS_PER_RATER = (25, 70)
_LIKED_TAGS_PER_RATER = (3, 5)
_DISLIKED_TAGS_PER_RATER = (2, 4)

# In stars. Item quality varies less than a tag's effect, so that raters get different recommendations.
_NEUTRAL_RATING = 3.0
_TAG_EFFECT = (0.6, 1.2)
_QUALITY_DEVIATION = 0.15
_BIAS_DEVIATION = 0.3
_NOISE_DEVIATION = 0.35

# The factor by which a film's sampling weight grows for each star that its tags add to the rater's rating.
_WATCH_ODDS_PER_STAR = 2.0

# Listed rather than sampled, so that the best-known science fiction remains to be recommended, and so that the other
# tags of the liked and disliked films vary too much to explain the ratings.
_DEMO_FILM_IDS = {
    # Liked
    "return-of-the-jedi",
    "gravity",
    "moon",
    "solaris",
    "galaxy-quest",
    "event-horizon",
    "forbidden-planet",
    "contact",
    "first-man",
    "edge-of-tomorrow",
    "12-monkeys",
    "close-encounters-of-the-third-kind",
    # Disliked
    "the-notebook",
    "notting-hill",
    "titanic",
    "ghost",
    "grease",
    "moulin-rouge",
    "the-sound-of-music",
    "chicago",
    "mary-poppins",
    "frozen",
    # Neutral
    "die-hard",
    "raiders-of-the-lost-ark",
    "knives-out",
    "12-angry-men",
    "toy-story",
    "psycho",
    "the-kings-speech",
    "true-grit",
}


class SimulatedRating(NamedTuple):
    user: str
    film: str
    stars: float


class _Rater(NamedTuple):
    name: str
    tag_effects: Mapping[str, float]
    bias: float
    noise_deviation: float

    def sum_tag_effects(self, film: Film) -> float:
        return sum(self.tag_effects.get(tag, 0.0) for tag in film.tags)

    def rate_film(self, film: Film, quality: float, rng: Random) -> SimulatedRating:
        stars = _NEUTRAL_RATING + self.bias + quality + self.sum_tag_effects(film) + rng.gauss(0, self.noise_deviation)
        return SimulatedRating(self.name, film.id, min(max(round(2 * stars) / 2, 0.5), 5.0))


# Less noisy than the others, so that a reader can see the preferences in the ratings.
_DEMO_RATER = _Rater(
    DEMO_USER, {"sci-fi": 1.2, "space": 0.7, "romance": -1.2, "musical": -1.0}, bias=0.0, noise_deviation=0.15
)


def simulate_ratings(films: Sequence[Film]) -> list[SimulatedRating]:
    """Return half-star ratings from 0.5 to 5 by DEMO_USER and by "rater-001" onwards, with a fixed seed.

    DEMO_USER likes sci-fi and space, and dislikes romance and musicals. The other raters' preferences are random.
    """
    rng = Random(_SEED)
    tags = sorted({tag for film in films for tag in film.tags})
    quality = {film.id: rng.gauss(0, _QUALITY_DEVIATION) for film in films}

    ratings = [_DEMO_RATER.rate_film(film, quality[film.id], rng) for film in films if film.id in _DEMO_FILM_IDS]
    for number in range(1, _RATER_COUNT + 1):
        rater = _draw_rater(f"rater-{number:03}", tags, rng)
        ratings += [rater.rate_film(film, quality[film.id], rng) for film in _draw_films(rater, films, rng)]
    return ratings


def _draw_rater(name: str, tags: Sequence[str], rng: Random) -> _Rater:
    signs = [1] * rng.randint(*_LIKED_TAGS_PER_RATER) + [-1] * rng.randint(*_DISLIKED_TAGS_PER_RATER)
    shuffled_tags = rng.sample(tags, len(tags))
    tag_effects = {tag: sign * rng.uniform(*_TAG_EFFECT) for tag, sign in zip(shuffled_tags, signs, strict=False)}
    return _Rater(name, tag_effects, rng.gauss(0, _BIAS_DEVIATION), _NOISE_DEVIATION)


def _draw_films(rater: _Rater, films: Sequence[Film], rng: Random) -> list[Film]:
    # Taking the smallest of exponential variates gives a weighted sample without replacement.
    ordered = sorted(films, key=lambda film: rng.expovariate(_WATCH_ODDS_PER_STAR ** rater.sum_tag_effects(film)))
    return ordered[: rng.randint(*_RATINGS_PER_RATER)]
