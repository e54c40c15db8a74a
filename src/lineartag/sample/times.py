"""Simulated times for the sample's ratings, so that the demo has sessions and trends."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random

from lineartag.sample.catalogue import Film
from lineartag.sample.raters import DEMO_USER, SimulatedRating

_SEED = 1
_DAY_SECONDS = 86_400
_PERIOD_SECONDS = 90 * _DAY_SECONDS
_FILMS_PER_SESSION = (1, 3)
_SECONDS_PER_FILM = (60, 600)
# Each film has a peak of attention. This fraction of the sessions that begin with it are soon after that peak.
_PEAK_FRACTION = 0.3
_PEAK_SECONDS = 3 * _DAY_SECONDS


def simulate_ages(films: Sequence[Film], ratings: Sequence[SimulatedRating]) -> list[float]:
    """Return how many seconds ago each of `ratings` was given, with a fixed seed.

    A session is a few minutes in which one rater rates films that share tags. DEMO_USER's are in order of their first
    film's rating, so that the latest ones are the most liked.
    """
    rng = Random(_SEED)
    tags = {film.id: set(film.tags) for film in films}
    peak_ages = {film.id: rng.uniform(0, _PERIOD_SECONDS) for film in films}
    by_user = defaultdict(list)
    for rating in ratings:
        by_user[rating.user].append(rating)
    ages = {}
    for user, user_ratings in by_user.items():
        for session in _split_sessions(user_ratings, tags, rng):
            age = peak_ages[session[0].film] - rng.expovariate(1 / _PEAK_SECONDS)
            if age < 0 or rng.random() > _PEAK_FRACTION:
                age = rng.uniform(0, _PERIOD_SECONDS)
            if user == DEMO_USER:
                age = (5 - session[0].stars + rng.random() / 2) / 5 * _PERIOD_SECONDS
            for rating in reversed(session):
                ages[rating] = age
                age += rng.uniform(*_SECONDS_PER_FILM)
    return [ages[rating] for rating in ratings]


def _split_sessions(
    ratings: Sequence[SimulatedRating], tags: dict[str, set[str]], rng: Random
) -> Iterator[list[SimulatedRating]]:
    remaining = rng.sample(ratings, len(ratings))
    while remaining:
        first_tags = tags[remaining[0].film]
        remaining.sort(key=lambda rating: -len(first_tags & tags[rating.film]))
        length = rng.randint(*_FILMS_PER_SESSION)
        yield remaining[:length]
        remaining = rng.sample(remaining[length:], len(remaining[length:]))
