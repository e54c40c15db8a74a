"""Word-prefix matching of search queries against titles and tag names."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lineartag.errors import InvalidInputError

MAX_QUERY_LENGTH = 500
MAX_QUERY_WORDS = 50

SearchTexts = NDArray[Any]

_ACCENTS_AND_APOSTROPHES = re.compile("[\u0300-\u036f'’]")
# Chinese and Japanese have no spaces, so each of their characters is a word. C++ and C# keep their suffixes.
_CJK_RANGES = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_CJK_RANGES}]|[^\\W_{_CJK_RANGES}]+[+#]*")


def tokenize_text(text: str) -> list[str]:
    """Return the words of `text`, case-folded and without accents or punctuation."""
    return _WORD.findall(_ACCENTS_AND_APOSTROPHES.sub("", unicodedata.normalize("NFKD", text).casefold()))


def tokenize_query(query: str) -> list[str]:
    """Return the distinct words of `query`, or raise InvalidInputError if it exceeds a limit."""
    words = list(dict.fromkeys(tokenize_text(query[:MAX_QUERY_LENGTH])))
    if len(query) > MAX_QUERY_LENGTH or len(words) > MAX_QUERY_WORDS:
        raise InvalidInputError(f"a search has at most {MAX_QUERY_LENGTH} characters and {MAX_QUERY_WORDS} words")
    return words


def build_search_texts(texts: Iterable[str]) -> SearchTexts:
    """Return each text as its words, with a space before and after each word."""
    return np.array([f" {' '.join(tokenize_text(text))} " for text in texts], np.dtypes.StringDType())


def match_word_prefix(texts: SearchTexts, prefix: str) -> NDArray[np.bool_]:
    """Return a mask of the `texts` that have a word starting with `prefix`."""
    return np.asarray(np.strings.find(texts, " " + prefix) >= 0)
