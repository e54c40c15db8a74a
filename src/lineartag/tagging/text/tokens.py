"""Tokenisation of batches of pages.

Python visits each token of a batch once, to assign it an id. Splitting, normalization and stemming run once for each
distinct string, and all later work is on integer arrays.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count, pairwise
from typing import Any

import numpy as np

from lineartag.tagging.text.languages import normalize_word, resolve_latin_language, stem_words
from lineartag.tagging.types import BoolArray, Document, IntArray

CHARACTERS_PER_BATCH = 10_000_000
PAGES_PER_BATCH = 10_000

# Chinese and Japanese have no spaces, so each character is a token.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
# \w excludes combining marks, which would split Hebrew, Arabic and Indic words at their vowels.
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x1000)) if unicodedata.category(mark).startswith("M"))
_LETTER = rf"[^\W_{_UNSPACED}]"
_WORD = re.compile(
    rf"{_LETTER}+(?:[{_MARKS}\u00ad\u200c\u200d]+{_LETTER}*)*(?:\+\+|#(?!{_LETTER}))?|(?=\w)[{_UNSPACED}]"
)
_HYPHENS = ("-", "\u2010", "\u2011")
# Translates ASCII punctuation to spaces. Nearly every remaining chunk is one word.
_TO_SPACES = bytes(byte if byte > 127 or chr(byte).isalnum() or chr(byte) in "+#-" else 32 for byte in range(256))


def create_id_map() -> defaultdict[Any, int]:
    """Return a dict that assigns consecutive ids to new keys."""
    return defaultdict(count().__next__)


def concatenate_ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Return `range(start, start + length)` for each pair, concatenated."""
    return np.asarray(np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum()))


def split_words(text: str) -> list[tuple[str, int, int, bool]]:
    """Return (normalized word, start, end, is_compound) for each word. The compound "email" follows "e" and "mail"."""
    if text.isalpha() and text.isascii():
        return [(normalize_word(text), 0, len(text), False)]
    words = [(normalize_word(match[0]), match.start(), match.end(), False) for match in _WORD.finditer(text)]
    if len(words) > 1 and all(text[left[2] : right[1]] in _HYPHENS for left, right in pairwise(words)):
        words.append((normalize_word("".join(word[0] for word in words)), words[0][1], words[-1][2], True))
    return words


class TokenBatch:
    """The concatenated tokens of some pages. Stop words are kept, because tags such as "The Who" need them.

    Page p has two fields: its title is field 2p, and its text is field 2p + 1.

    Attributes:
        field_starts: The index of each field's first token, and then the token count.
        field_ids: The field of each token.
        is_compound: Whether each token is the concatenation of the hyphenated tokens before it.
        forms: The distinct normalized words. `form_ids` has each token's index into them.
        terms: The distinct stems. `term_ids` has each token's index into them.
        languages: The stemming language of each page.
    """

    def __init__(self, documents: Sequence[Document]) -> None:
        self._fields = [field.encode(errors="replace") for page in documents for field in (page.title, page.text)]
        chunk_id_map = create_id_map()
        chunk_ids: list[int] = []
        field_ends = [0]
        for field in self._fields:
            chunk_ids += map(chunk_id_map.__getitem__, field.translate(_TO_SPACES).split())
            field_ends.append(len(chunk_ids))
        self._chunks = [chunk.decode() for chunk in chunk_id_map]
        chunk_words = list(map(split_words, self._chunks))
        self._words = [word for words in chunk_words for word in words]
        word_counts = np.fromiter(map(len, chunk_words), np.int32, len(chunk_words))
        self._chunk_ids = np.fromiter(chunk_ids, np.int32, len(chunk_ids))
        lengths = word_counts[self._chunk_ids]
        self._word_ids = concatenate_ranges((np.cumsum(word_counts) - word_counts)[self._chunk_ids], lengths)
        self._chunk_starts = np.concatenate([[0], np.cumsum(lengths)])

        self.page_count = len(documents)
        self.field_starts = self._chunk_starts[field_ends]
        self.field_ids = np.repeat(np.arange(len(self._fields), dtype=np.int32), np.diff(self.field_starts))
        self.text_lengths = np.diff(self.field_starts)[1::2]
        self.is_compound = np.array([word[3] for word in self._words], bool)[self._word_ids]
        form_id_map = create_id_map()
        self.form_ids = np.array([form_id_map[word[0]] for word in self._words], np.int32)[self._word_ids]
        self.forms: list[str] = list(form_id_map)
        self.languages = np.array([resolve_latin_language(page.language) for page in documents])
        self.terms, self.term_ids = self._stem_forms()

    def build_language_mask(self, language: str) -> BoolArray:
        """Return whether each token is on a page in `language`."""
        return np.repeat(self.languages == language, np.diff(self.field_starts[::2]))

    def extract_spans(self, first_tokens: IntArray, last_tokens: IntArray) -> list[str]:
        """Return the original text from each of `first_tokens` to the corresponding one of `last_tokens`."""
        tokens = np.array([first_tokens, last_tokens])
        chunk_ranges = (np.searchsorted(self._chunk_starts, tokens, "right") - 1).T.tolist()
        spans = []
        for (first, last), (first_word, last_word) in zip(chunk_ranges, self._word_ids[tokens].T.tolist(), strict=True):
            span = self._chunks[self._chunk_ids[last]][: self._words[last_word][2]]
            if first != last:
                text, offsets = self._text_and_chunk_offsets
                span = text[offsets[first] : offsets[last]].decode() + span
            spans.append(" ".join(span[self._words[first_word][1] :].split()))
        return spans

    @cached_property
    def _text_and_chunk_offsets(self) -> tuple[bytes, IntArray]:
        text = b" " + b" ".join(self._fields)
        is_in_chunk = np.frombuffer(text.translate(_TO_SPACES), np.uint8) != ord(" ")
        return text, np.flatnonzero(is_in_chunk[1:] > is_in_chunk[:-1]) + 1

    def _stem_forms(self) -> tuple[list[str], IntArray]:
        term_id_map = create_id_map()
        term_ids = np.empty_like(self.form_ids)
        form_to_term = np.empty(len(self.forms), np.int32)
        for language in np.unique(self.languages).tolist():
            mask = self.build_language_mask(language)
            form_ids = self.form_ids[mask]
            used_forms = np.flatnonzero(np.bincount(form_ids))
            stems = stem_words([self.forms[form] for form in used_forms.tolist()], language)
            form_to_term[used_forms] = [term_id_map[stem] for stem in stems]
            term_ids[mask] = form_to_term[form_ids]
        return list(term_id_map), term_ids


def tokenize_in_batches(documents: Sequence[Document], max_pages: int = PAGES_PER_BATCH) -> Iterator[TokenBatch]:
    """Yield the documents in order, in batches that take a few hundred megabytes at most."""
    start = character_count = 0
    for end, page in enumerate(documents, 1):
        character_count += len(page.title) + len(page.text)
        if character_count >= CHARACTERS_PER_BATCH or end - start == max_pages or end == len(documents):
            yield TokenBatch(documents[start:end])
            start = end
            character_count = 0
