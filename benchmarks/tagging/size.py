"""Trains and tags 100,000 generated pages with 2,000 tags, and prints the time and the process's peak memory.

./run python -m benchmarks.tagging.size
"""

import numpy as np

from benchmarks.timing import run_isolated, time_call
from lineartag import tagging

PAGES = 100_000
TAGS = 2_000
VOCABULARY = 60_000
WORDS_PER_PAGE = 300
TAGS_PER_PAGE = 3
WORDS_PER_TAG = 30


def sample_zipf(rng: np.random.Generator, count: int, shape: tuple[int, int]) -> np.ndarray:
    weights = 1 / np.arange(10, count + 10)
    return rng.choice(count, shape, p=weights / weights.sum())


def train_and_tag() -> tuple[float, float]:
    """All pages have tags. A tenth of a page's words belong to its tags."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(entry) for entry in rng.choice(list("bdfgklmnprtvaiou"), (VOCABULARY, 7))], object)
    tag_words = rng.integers(0, VOCABULARY, (TAGS, WORDS_PER_TAG))
    labels = sample_zipf(rng, TAGS, (PAGES, TAGS_PER_PAGE))
    pages = []
    for part in np.array_split(labels, 100):
        for tags, common in zip(part, sample_zipf(rng, VOCABULARY, (len(part), WORDS_PER_PAGE)), strict=True):
            common[::10] = rng.choice(tag_words[tags].ravel(), WORDS_PER_PAGE // 10)
            pages.append(tagging.Document("", " ".join(words[common])))
    names = [" ".join(words[page_tags[:2]]) for page_tags in tag_words]
    tagger, seconds = time_call(lambda: tagging.fit(pages, list(map(set, labels.tolist())), names))
    return seconds, time_call(lambda: tagger.tag(pages)).seconds


if __name__ == "__main__":
    (training, tagging_seconds), _, _, peak = run_isolated(train_and_tag)
    print(f"Training {training:.0f} s, tagging {tagging_seconds:.0f} s, {peak / 1e9:.1f} GB with the pages")
