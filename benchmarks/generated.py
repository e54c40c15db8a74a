"""Writes a synthetic site of a given size: items.csv, tags.csv and ratings.csv. It is for timing, and not for accuracy.

    ./run python -m benchmarks.generated SIZE DIRECTORY

Items belong to topics, which lend them half their tags. Each user takes most items from three topics, and rates those
higher. Popularity and tags follow power laws, and the lengths of histories are log-normal.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

TOPICS = 100
FAVOURITE_TOPICS = 3
FAVOURITE_SHARE = 0.6
TAGS_PER_ITEM = 10
WORDS = 20_000

Numbers = NDArray[Any]


class Size(NamedTuple):
    ratings: int
    users: int
    items: int
    tags: int
    # An item's popularity is (its rank + head) ** -decay.
    head: float
    decay: float


SIZES = {
    "small": Size(100_000, 2_000, 2_000, 200, head=100, decay=1.5),
    "25m-ratings": Size(25_000_000, 160_000, 60_000, 1_128, head=800, decay=2.5),  # Skewed like MovieLens 25M.
    "1m-items": Size(5_000_000, 50_000, 1_000_000, 10_000, head=100, decay=1),
}


def write_site(size: Size, directory: Path) -> None:
    rng = np.random.default_rng(0)
    topics = rng.integers(0, TOPICS, size.items)
    directory.mkdir(parents=True, exist_ok=True)
    titles = _make_words(_sample_indices(1 / np.arange(10, WORDS), 3 * size.items, rng)).reshape((-1, 3)).arr.join(" ")
    pl.DataFrame({"item": np.arange(size.items), "title": titles}).write_csv(directory / "items.csv")
    _generate_tags(size, topics, rng).write_csv(directory / "tags.csv")
    _generate_ratings(size, topics, rng).write_csv(directory / "ratings.csv")


def _generate_tags(size: Size, topics: Numbers, rng: np.random.Generator) -> pl.DataFrame:
    items = np.repeat(np.arange(size.items), 1 + rng.poisson(TAGS_PER_ITEM - 1, size.items))
    tags = _sample_indices(1 / np.arange(2, size.tags + 2), len(items), rng)
    of_topic = np.array([rng.permutation(size.tags) for _ in range(TOPICS)])
    tags = np.where(rng.random(len(items)) < 0.5, tags, of_topic[topics[items], tags])
    return pl.DataFrame({"item": items, "tag": _make_words(tags)}).unique(maintain_order=True)


def _generate_ratings(size: Size, topics: Numbers, rng: np.random.Generator) -> pl.DataFrame:
    popularity = (rng.permutation(size.items) + size.head) ** -float(size.decay)
    activity = rng.lognormal(0, 1.2, size.users)
    favourites = rng.integers(0, TOPICS, (size.users, FAVOURITE_TOPICS))
    by_topic = np.argsort(topics, kind="stable")
    ends = np.cumsum(
        popularity[by_topic] / np.bincount(topics, popularity)[topics[by_topic]]
    )  # Topic t spans t to t+1.
    pairs = pl.Series(np.empty(0, np.int64))
    while (missing := size.ratings - len(pairs)) > 0:  # A pair that is drawn again counts once.
        count = 2 * missing + 1_000
        users = np.repeat(np.arange(size.users), rng.multinomial(count, activity / activity.sum()))
        positions = favourites[users, rng.integers(0, FAVOURITE_TOPICS, count)] + rng.random(count)
        topic_items = by_topic[np.searchsorted(ends, positions).clip(max=size.items - 1)]
        items = np.where(rng.random(count) < FAVOURITE_SHARE, topic_items, _sample_indices(popularity, count, rng))
        pairs = pairs.append(pl.Series(users * size.items + items)).unique().sort()
    users, items = np.divmod(pairs.sample(size.ratings, seed=0).sort().to_numpy(), size.items)
    ratings = 3.3 + rng.normal(0, 0.4, size.users)[users] + rng.normal(0, 0.4, size.items)[items]
    ratings += 0.6 * (favourites[users] == topics[items, None]).any(axis=1) + rng.normal(0, 0.8, len(users))
    return pl.DataFrame({"user": users, "item": items, "rating": ratings.round().clip(1, 5).astype(np.int8)})


def _sample_indices(weights: Numbers, count: int, rng: np.random.Generator) -> Numbers:
    return rng.permutation(np.repeat(np.arange(len(weights)), rng.multinomial(count, weights / weights.sum())))


def _make_words(numbers: Numbers) -> pl.Series:
    """A different word of three syllables for each number."""
    syllables = np.array([consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"])
    first, second, third = (
        pl.Series(syllables).gather(numbers // len(syllables) ** n % len(syllables)) for n in range(3)
    )
    return first + second + third


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    write_site(SIZES[arguments.size], arguments.directory)
