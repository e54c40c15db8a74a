"""Case folding, stop words and stemming, by language."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache

import Stemmer
from stop_words import get_stop_words

MAX_WORD_LENGTH = 40  # A longer run of letters is a hash or encoded data, and is truncated.

ENGLISH = "en"
# Snowball's languages that use the Latin script. The Serbian stemmer also reads Cyrillic.
LATIN_LANGUAGES = (ENGLISH, *"ca cs da de eo es et eu fi fr ga hu id it lt nl no pl pt ro sr st sv tr".split())  # noqa: SIM905
_LANGUAGE_ALIASES = {"nb": "no", "nn": "no"}
# A word in any other script is stemmed by its script and not by the page's language, as Russian and English mix freely.
_SCRIPTS = {"CYRILLIC": "ru", "GREEK": "el", "ARMENIAN": "hy", "ARABIC": "ar", "DEVANAGARI": "hi", "TAMIL": "ta"}

# Soft hyphens, joiners, and the stress marks of Russian dictionaries.
_IGNORED_CHARACTERS = re.compile("[\u00ad\u200c\u200d]|(?<=[\u0400-\u04ff])\u0301")
_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")
# The vowel that only some cases have, as in кошек and кошка, or рынок and рынка.
_FLEETING_VOWEL = re.compile("(?<=..)[оеьй](?=[кц]$)")


@lru_cache(maxsize=1_000)
def resolve_latin_language(language_tag: str) -> str:
    """Return the language for stemming a page's Latin-script words, given the page's BCP 47 tag."""
    code = re.split("[-_]", language_tag.strip().lower(), maxsplit=1)[0]
    code = _LANGUAGE_ALIASES.get(code, code)
    return code if code in LATIN_LANGUAGES else ENGLISH


def normalize_word(word: str) -> str:
    if not word.isalpha():
        word = _IGNORED_CHARACTERS.sub("", word)
    return unicodedata.normalize("NFKC", word).casefold().replace("ё", "е")[:MAX_WORD_LENGTH]


@cache
def load_stop_words(language: str) -> frozenset[str]:
    """Return the normalized stop words of `language`."""
    return frozenset(map(normalize_word, get_stop_words(language)))


def strip_accents(word: str) -> str:
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", word)))


def stem_words(words: Sequence[str], language: str) -> list[str]:
    """Return the stem of each normalized word. `language` is one of LATIN_LANGUAGES."""
    # A Stemmer is cheap to create, and is not thread-safe.
    stemmers = {language: Stemmer.Stemmer(language, 0).stemWord}
    stem_latin = stemmers[language]

    def stem_non_ascii(word: str) -> str:
        code = language if language == "sr" else _get_script_language(word[0]) or language
        if code not in stemmers:
            stemmers[code] = Stemmer.Stemmer(code, 0).stemWord
        if code == "ru":
            return _FLEETING_VOWEL.sub("", stemmers[code](word))
        # The English rules do not handle accents, and the other languages' rules need them.
        return strip_accents(stemmers[code](strip_accents(word) if code == ENGLISH else word))

    return [(strip_accents(stem_latin(word)) if word.isascii() else stem_non_ascii(word)) or word for word in words]


@lru_cache(maxsize=10_000)
def _get_script_language(letter: str) -> str | None:
    return _SCRIPTS.get(unicodedata.name(letter, "").partition(" ")[0])
