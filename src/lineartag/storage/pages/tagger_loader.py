"""Loading the current tagger from the database, for the tagger service and for suggestions."""

import threading
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from lineartag.errors import InvalidInputError
from lineartag.storage.backends.postgres import Connection, Database, fetch_dict
from lineartag.storage.models.versions import UNTRAINED, ModelPurpose, load_arrays
from lineartag.storage.pages.dictionary import read_kept_tags
from lineartag.storage.pages.tagger_state import TaggerState, read_tagger_state
from lineartag.storage.pages.topics import read_named_topics, read_topic_arrays
from lineartag.tagging.page_tagger import PageTagger, TopicTags, TrainedModel
from lineartag.tagging.topics import TopicModel


class CurrentTagger(NamedTuple):
    state: TaggerState
    tagger: PageTagger
    # What is stored in a format that this release cannot read. The tagger omits it until it is trained again.
    model_is_unreadable: bool
    unreadable_topic_keys: list[int]


class TaggerLoader:
    """Caches the tagger, and reloads only the parts that have changed. It is thread-safe."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._current: CurrentTagger | None = None
        self._version = UNTRAINED.number
        self._model: TrainedModel | None = None
        self._topic_models: dict[int, TopicModel] = {}

    def load_current(self) -> CurrentTagger:
        with self._lock:
            state = self._database.run_query(read_tagger_state)
            if self._current and _get_cache_key(self._current.state) == _get_cache_key(state):
                return self._current._replace(state=state)
            if state.version != self._version:
                self._model = self._load_model(state.version) if state.version else None
                self._version = state.version
            # Read after the state, so that it is at least as new.
            with self._database.snapshot() as snapshot:
                topics, unreadable_keys = self._load_topics(snapshot)
                merge_targets = fetch_dict(snapshot, "select key, meaning from tags where meaning <> key")
                phrases = {key: tag.phrases for key, tag in read_kept_tags(snapshot).items()}
            tagger = PageTagger(self._model, merge_targets, phrases, topics)
            self._current = CurrentTagger(state, tagger, bool(state.version and not self._model), unreadable_keys)
            return self._current

    def _load_model(self, version: int) -> TrainedModel | None:
        with suppress(InvalidInputError):
            return TrainedModel.from_arrays(load_arrays(self._database, ModelPurpose.TAGGER, version))
        return None

    def _load_topics(self, snapshot: Connection) -> tuple[list[TopicTags], list[int]]:
        named_topics = read_named_topics(snapshot)
        topics_by_tag: defaultdict[int, dict[int, list[int]]] = defaultdict(dict)  # For each model key.
        for topic in named_topics:
            topics_by_tag[topic.model_key].setdefault(topic.tag_key, []).append(topic.topic_index)
        models = {}
        for key in topics_by_tag:
            with suppress(InvalidInputError):
                models[key] = self._topic_models.get(key) or TopicModel.from_arrays(read_topic_arrays(snapshot, key))
        self._topic_models = models
        unreadable_keys = [topic.key for topic in named_topics if topic.model_key not in models]
        return [TopicTags(model, topics_by_tag[key]) for key, model in models.items()], unreadable_keys


def _get_cache_key(state: TaggerState) -> tuple[int, ...]:
    return state.version, state.dictionary_generation, state.tag_revision
