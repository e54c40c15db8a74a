"""The paper's keyword features: the words and names in the items' texts, weighted by Okapi BM25.

    q_iw = idf(w) · (k1 + 1) tf / (K + tf)        K = k1 (1 − b + b · len(d_i) / avdl)

The paper prints idf(w) = log((M − df) / M), which is never positive, so the usual log(1 + (M − df + ½) / (df + ½)) is
used. All weights are then divided by the largest, since a relevance is at most 1 and the learning rate assumes that.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from scipy.sparse import csr_array

K1 = 1.2
B = 0.75
MIN_DOCUMENT_COUNT = 10
MAX_DOCUMENT_FRACTION = 0.95

# An initial, a word with its hyphens and apostrophes, or a punctuation mark, which ends a name.
_TOKEN = re.compile(r"\b[A-Z]\.|\w+(?:['-]\w+)*|\S")
# "Will" and "May" are omitted because they begin names.
_STOP_WORDS = frozenset(
    """a about above after again against all also although am among an and another any are as at be because been
    before being below between both but by can could did do does doing down during each either few for from further
    had has have having he her here hers herself him himself his how however i if in into is it its itself just me
    more most my neither no nor not now of off on once only onto or other our out over own same she should since so
    some such than that the their them themselves then there these they this those though through to too under until
    up upon very was we were what when where whether which while who whom whose why with within without would you
    your""".split()  # noqa: SIM905
)


def compute_bm25_relevance(texts: Sequence[str]) -> tuple[csr_array, list[str]]:
    """Return q [items × keywords] and the sorted keywords. `texts` has one text per item, which may be empty."""
    bags = [Counter(extract_keywords(text)) for text in texts]
    document_count = sum(map(bool, bags))  # M
    frequencies = Counter(word for bag in bags for word in bag)  # df
    max_count = MAX_DOCUMENT_FRACTION * document_count
    keywords = sorted(word for word, count in frequencies.items() if MIN_DOCUMENT_COUNT <= count <= max_count)
    if not keywords:
        return csr_array((len(texts), 0), dtype=np.float32), keywords

    columns = {word: column for column, word in enumerate(keywords)}
    entries = [(item, columns[word], bag[word]) for item, bag in enumerate(bags) for word in bag if word in columns]
    items, words, tf = np.array(entries, np.int32).T
    df = np.bincount(words)
    idf = np.log1p((document_count - df + 0.5) / (df + 0.5))
    lengths = np.bincount(items, tf)
    saturation = K1 * (1 - B + B * lengths[items] / (lengths.sum() / document_count))  # K
    weights = idf[words] * (K1 + 1) * tf / (saturation + tf)
    relevances = (weights / weights.max()).astype(np.float32)
    return csr_array((relevances, (items, words)), shape=(len(texts), len(keywords))), keywords


def extract_keywords(text: str) -> Iterator[str]:
    """Yield case-folded words, except numbers and stop words. Adjacent capitalised words form one name: TomCruise."""
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", text).replace("’", "'"))
    for is_capitalized, group in groupby(map(_normalize_token, tokens), key=lambda word: word[:1].isupper()):
        words = [word for word in group if word]
        if is_capitalized and len(words) > 1:
            yield "".join(words)
        else:
            yield from (word.casefold() for word in words if len(word) > 1)


def _normalize_token(token: str) -> str:
    """Return the letters of `token`, or "" for punctuation, a number or a stop word."""
    if token.casefold().removesuffix("'s") in _STOP_WORDS:
        return ""
    letters = re.sub(r"'s$|['.-]", "", token)
    return letters if letters.isalpha() else ""
