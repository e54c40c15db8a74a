"""The inflections and spellings of a phrase."""

import re
from functools import lru_cache
from itertools import islice, product

from lineartag.records import normalize_tag
from lineartag.tagging.text.languages import LATIN_LANGUAGES, normalize_word, stem_words, strip_accents
from lineartag.tagging.text.tokens import split_words

MAX_VARIANTS = 64
MAX_COMPOUND_WORDS = 3
MIN_RUSSIAN_BASE_LENGTH = 3

# Snowball stems some Russian nouns differently from case to case: канал to кана, but каналы to канал.
_RUSSIAN_WORD = re.compile("([а-я]+?)(?:[ыио]й|[ая]я|[оеыи]е|[аяыиоеьй])?")
_HARD_ENDINGS = ("", "а", "у", "ом", "е", "ы", "ов", "ой", "ам", "ами", "ах")
_SOFT_ENDINGS = ("й", "я", "ю", "ем", "е", "и", "ев", "ям", "ями", "ях")

# A separator between two digits is kept, as "1-2" is not "12", and so is one at either end, as in "B-".
_SEPARATOR = re.compile(r"(?<=[^\W\d])[-_\s\u2010]+(?=\w)|(?<=\d)[-_\s\u2010]+(?=[^\W\d])")
# Words whose final s is no plural ending, or changes the meaning. A lemmatiser would merge many of them.
_NOT_PLURAL = re.compile(
    ".*(ss|us|is|ics)|[^aeiouy]+|news|means|goods|arms|customs|glasses|windows|blues|series|species|lens|rails"
    "|sales|aliens|futures|securities|shorts|marines|spirits|canvas|mars|wales|aids|odds|times|woods|greens|macos"
)
_SINGULAR_ENDS_IN_IE = re.compile(".?.ies|(cook|mov|zomb|brown|smooth|calor|self|vegg|ind|hood|rook|newb|hipp)ies")


def generate_variants(phrase: str, language: str) -> set[tuple[str, ...]]:
    """Return the term sequences that match `phrase` on a page in `language`."""
    words = split_phrase(phrase)
    spellings = [words] if words else []
    if 1 < len(words) <= MAX_COMPOUND_WORDS:
        spellings.append([normalize_word("".join(words))])
    stems_by_spelling = ([_stem_inflections(word, language) for word in spelling] for spelling in spellings)
    return {terms for stems in stems_by_spelling for terms in islice(product(*stems), MAX_VARIANTS)}


def split_phrase(phrase: str) -> list[str]:
    return [word for word, _, _, is_compound in split_words(phrase) if not is_compound]


def list_required_terms(phrase: str) -> list[tuple[str, ...]]:
    """Return sets of terms such that a page that matches `phrase` has all the terms of at least one set."""
    return sorted({tuple(sorted(set(terms))) for code in LATIN_LANGUAGES for terms in generate_variants(phrase, code)})


@lru_cache(maxsize=50_000)
def _stem_inflections(word: str, language: str) -> list[str]:
    forms = [word]
    match = _RUSSIAN_WORD.fullmatch(word)
    if match and len(match[1]) >= MIN_RUSSIAN_BASE_LENGTH:
        forms += [match[1] + ending for ending in (_SOFT_ENDINGS if match[1][-1] in "аеиоуя" else _HARD_ENDINGS)]
    return list(dict.fromkeys(stem_words(forms, language)))


@lru_cache(maxsize=200_000)
def compute_spelling_key(name: str) -> str:
    """Return a key that is equal for names that are safe to merge automatically, such as "sci-fi" and "Sci Fi"."""
    *words, last_word = _SEPARATOR.split(strip_accents(normalize_tag(name)).replace("ё", "е"))
    return "".join(words) + _singularize(last_word)


def _singularize(word: str) -> str:
    """Return the singular of a regular English plural, and any other word unchanged."""
    if not re.fullmatch("[a-z]{3,}s", word) or _NOT_PLURAL.fullmatch(word):
        return word
    if re.search("(ss|x|sh|[^a]ch|[eo]ach|tato|mato|hero)es$", word):
        return word[:-2]
    if word.endswith("ies") and not _SINGULAR_ENDS_IN_IE.fullmatch(word):
        return word[:-3] + "y"
    return word[:-1]
