"""The served tagger: a trained version, combined with the current dictionary and the named topics."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np

from lineartag.models.subtasks import Arrays
from lineartag.records import normalize_tag
from lineartag.records.pages import PageTag, TagOrigin
from lineartag.tagging.serialization import decode_json, encode_json, validate_arrays
from lineartag.tagging.tagger import Tagger
from lineartag.tagging.topics import TopicModel
from lineartag.tagging.training import build_phrase_tagger
from lineartag.tagging.types import Document

MIN_EXAMPLES = 2  # A tag with fewer tagged pages is assigned by its phrases.
MIN_TOPIC_SHARE = 0.3
MAX_TOPIC_WORDS = 5


class TrainedTag(msgspec.Struct, frozen=True, rename={"example_count": "examples"}):
    key: int
    phrases: list[str]
    example_count: int


class TrainedModel(NamedTuple):
    """A stored version: a tagger, and the dictionary that it was trained with."""

    tagger: Tagger
    tags: list[TrainedTag]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.tagger.to_arrays() | {"trained_tags": encode_json(msgspec.to_builtins(self.tags))}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        with validate_arrays(arrays):
            tags = msgspec.convert(decode_json(arrays["trained_tags"]), list[TrainedTag])
        return cls(Tagger.from_arrays(arrays), tags)


class TopicTags(NamedTuple):
    model: TopicModel
    topics_by_tag: Mapping[int, Sequence[int]]  # The indices of the topics that are named with each tag key.


class PageTagger:
    """Tags pages by the trained model, by phrases that the model lacks, and by topics. It is thread-safe.

    Attributes:
        phrases: The name and then the synonyms of each tag of the dictionary, by key.
        supervised_tags: The keys of the tags that the model has a classifier for, even outside the dictionary.
    """

    def __init__(
        self,
        model: TrainedModel | None,
        merge_targets: Mapping[int, int],
        phrases: Mapping[int, Sequence[str]],
        topics: Sequence[TopicTags],
    ) -> None:
        """`merge_targets` maps the key of each merged tag to the key of the tag that it was merged into."""
        trained_tags = model.tags if model else []
        self.phrases = phrases
        self.supervised_tags = {tag.key for tag in trained_tags if tag.example_count >= MIN_EXAMPLES}
        self._topics = topics
        # The current key of each trained tag, unless it has left the dictionary or lost a phrase that assigns it.
        model_outputs = {}
        trained_names: defaultdict[int, set[str]] = defaultdict(set)
        for index, tag in enumerate(trained_tags):
            key = merge_targets.get(tag.key, tag.key)
            names = set(map(normalize_tag, tag.phrases))
            is_supervised = tag.key in self.supervised_tags
            if key in phrases and (is_supervised or names <= set(map(normalize_tag, phrases[key]))):
                model_outputs[index] = key, TagOrigin.MODEL if is_supervised else TagOrigin.PHRASE
                trained_names[key] |= names
        self._taggers = [(model.tagger, model_outputs)] if model and model_outputs else []
        new_phrases = {}
        for key in phrases:
            new_names = [name for name in phrases[key] if normalize_tag(name) not in trained_names[key]]
            if new_names:
                new_phrases[key] = new_names
        if new_phrases:
            phrase_outputs = {index: (key, TagOrigin.PHRASE) for index, key in enumerate(new_phrases)}
            self._taggers.append((build_phrase_tagger(list(new_phrases.values())), phrase_outputs))

    def suggest_tags(self, documents: Sequence[Document]) -> list[list[PageTag]]:
        """Return each page's tags and then its near misses. Of several sources of a tag, the most confident is used."""
        best_tags: list[dict[int, PageTag]] = [{} for _ in documents]
        for page, tag in (*self._run_taggers(documents), *self._assign_topics(documents)):
            if tag.key not in best_tags[page] or tag.sort_key < best_tags[page][tag.key].sort_key:
                best_tags[page][tag.key] = tag
        return [sorted(tags.values(), key=lambda tag: tag.sort_key) for tags in best_tags]

    def _run_taggers(self, documents: Sequence[Document]) -> Iterator[tuple[int, PageTag]]:
        for tagger, outputs in self._taggers:
            for page, predictions in enumerate(tagger.predict_tags(documents, explain=True)):
                for index, confidence, is_assigned, words in predictions:
                    if index in outputs:
                        yield page, PageTag(*outputs[index], confidence, words, is_assigned)

    def _assign_topics(self, documents: Sequence[Document]) -> Iterator[tuple[int, PageTag]]:
        for model, topics_by_tag in self._topics:
            all_shares = model.infer_shares(documents)
            for key in topics_by_tag.keys() & self.phrases.keys():
                shares = all_shares[:, topics_by_tag[key]].sum(axis=1).clip(max=1)
                top_words = dict.fromkeys(word for topic in topics_by_tag[key] for word in model.top_words[topic])
                for page in np.flatnonzero(shares >= MIN_TOPIC_SHARE).tolist():
                    text = f"{documents[page].title} {documents[page].text}".casefold()
                    words = [word for word in top_words if word in text][:MAX_TOPIC_WORDS]
                    yield page, PageTag(key, TagOrigin.TOPIC, float(shares[page]), words, is_assigned=True)
