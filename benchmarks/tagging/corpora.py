"""Splits a tagged corpus by a hash of its ids: a tenth stays tagged, a fifth is the test, the rest is untagged."""

import hashlib
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from lineartag.evaluation.tagger import TaggerSplit
from lineartag.files.loaders import read_pages
from lineartag.records.pages import Page

TAGGED_PERCENT = 10
TRAINING_PERCENT = 80
MIN_PAGES_PER_TAG = 20
MAX_TAGS = 500


def hash_to_percentile(key: str, salt: str) -> int:
    return int.from_bytes(hashlib.sha1((salt + key).encode()).digest()) % 100


def load_split(source: Path, salt: str, validation: bool = False) -> TaggerSplit:
    """For `validation`, the test pages are left out, and as many of the untagged pages take their place."""
    pages = read_pages(source)
    counts = Counter(name for page in pages for name in {tag.name for tag in page.item.tags or ()})
    ranked = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_TAGS]
    dictionary = {name for name in ranked if counts[name] >= MIN_PAGES_PER_TAG}
    train: list[Page] = []
    test: list[Page] = []
    for page in pages:
        percentile = hash_to_percentile(page.item.id, salt)
        if validation and percentile >= TRAINING_PERCENT:
            continue
        if validation and percentile >= 2 * TRAINING_PERCENT - 100:
            percentile = TRAINING_PERCENT
        hidden = TAGGED_PERCENT <= percentile < TRAINING_PERCENT
        tags = [] if hidden else [tag for tag in page.item.tags or () if tag.name in dictionary]
        (train if percentile < TRAINING_PERCENT else test).append(replace(page, item=replace(page.item, tags=tags)))
    return TaggerSplit.from_pages(train, test, sorted(dictionary))
