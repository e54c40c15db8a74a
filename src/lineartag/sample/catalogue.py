"""The sample's films, and the subset whose tags the demo gives the tagger as training labels."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from importlib import resources

import msgspec

TAGGED_FRACTION = 0.4
MIN_TAGGED_PER_TAG = 6


class Film(msgspec.Struct, frozen=True):
    id: str
    title: str
    description: str
    tags: tuple[str, ...]


def films() -> list[Film]:
    """Return every film of the sample, with its true tags."""
    lines = resources.files("lineartag.sample").joinpath("films.jsonl").read_bytes()
    return msgspec.json.Decoder(Film).decode_lines(lines)


def select_tagged_films(films: Sequence[Film]) -> set[str]:
    """Return the ids of the films that the demo loads with their tags. It loads the rest untagged.

    Each tag gets MIN_TAGGED_PER_TAG films, or all of its films if it has fewer. Further films then bring the total up
    to TAGGED_FRACTION. The result does not depend on the order of `films`.
    """
    # Sorting by a hash shuffles the same way on every Python version.
    shuffled = sorted(films, key=lambda film: hashlib.sha256(film.id.encode()).digest())
    films_per_tag = Counter(tag for film in films for tag in film.tags)
    selected: set[str] = set()

    # Rare tags go first, because their films fill the quotas of common tags too.
    for tag in sorted(films_per_tag, key=lambda tag: (films_per_tag[tag], tag)):
        tagged = [film.id for film in shuffled if tag in film.tags]
        unselected = [film_id for film_id in tagged if film_id not in selected]
        shortfall = MIN_TAGGED_PER_TAG - (len(tagged) - len(unselected))
        selected.update(unselected[: max(shortfall, 0)])

    unselected = [film.id for film in shuffled if film.id not in selected]
    shortfall = round(TAGGED_FRACTION * len(films)) - len(selected)
    return selected.union(unselected[: max(shortfall, 0)])
