import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lineartag.models.paper.keywords import compute_bm25_relevance, extract_keywords


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Starring: Tom Cruise, Samuel L. Jackson and Will Ferrell.", "starring TomCruise SamuelLJackson WillFerrell"),
        ("By Joe Johnston. Loosely based", "JoeJohnston loosely based"),
        ("The Witch is in Paris", "witch paris"),
        ("Woody Allen’s 10th film of 1995", "WoodyAllen film"),
        ("It's an up-and-coming boxer's story", "upandcoming boxer story"),
        ("Фильм снял Андрей Тарковский", "фильм снял АндрейТарковский"),
        ("", ""),
    ],
)
def test_keywords_join_names_and_drop_numbers_and_stop_words(text, expected):
    assert list(extract_keywords(text)) == expected.split()


def test_vocabulary_is_bounded_by_document_frequency():
    counts = {"rare": 9, "scarce": 10, "common": 38, "ubiquitous": 39, "film": 40}
    texts = [" ".join(word for word, count in counts.items() if item < count) for item in range(40)]
    assert compute_bm25_relevance(texts + [""] * 10)[1] == ["common", "scarce"]


def test_weights_match_bm25():
    texts = ["witch witch boxer"] * 10 + ["boxer"] * 5 + ["trainer"] * 15 + [""]

    def compute_bm25(tf, df, length):
        return math.log(1 + (30 - df + 0.5) / (df + 0.5)) * 2.2 * tf / (1.2 * (0.25 + 0.75 * length / (50 / 30)) + tf)

    relevance, words = compute_bm25_relevance(texts)

    assert words == ["boxer", "trainer", "witch"]
    expected = np.array(
        [
            [compute_bm25(1, 15, 3), 0, compute_bm25(2, 10, 3)],
            [compute_bm25(1, 15, 1), 0, 0],
            [0, compute_bm25(1, 15, 1), 0],
            [0] * 3,
        ]
    )
    np.testing.assert_allclose(relevance.toarray()[[0, 10, 15, 30]], expected / expected.max(), rtol=1e-6)


@settings(max_examples=50)
@given(st.lists(st.text("abAB .'-1é", max_size=12) | st.text(max_size=12), max_size=5))
def test_relevance_is_valid_for_any_texts(texts):
    relevance, words = compute_bm25_relevance(texts * 10)
    assert relevance.shape == (10 * len(texts), len(words))
    assert relevance.dtype == np.float32
    assert relevance.has_sorted_indices
    assert ((relevance.data > 0) & (relevance.data <= 1)).all()
