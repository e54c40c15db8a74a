"""Stored topics. A named topic keeps the model that found it, so that no later search or training changes it."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lineartag.errors import InvalidInputError, PreconditionError, map_not_found_to_fields
from lineartag.models.subtasks import Arrays
from lineartag.storage.backends.postgres import Connection, fetch_value, to_array_param, to_json_param
from lineartag.storage.catalogue.tags import check_all_found, create_tags
from lineartag.storage.messaging.transaction import Transaction
from lineartag.storage.pages.retagging import increment_dictionary_generation, queue_retagging

DEFAULT_TOPIC_COUNT = 20
MIN_TOPIC_COUNT = 2
MAX_TOPIC_COUNT = 200

_TOPICS_WITH_TAGS = "topics left join tags named on named.key = tag_key left join tags tag on tag.key = named.meaning"


class NewTopic(NamedTuple):
    """Its fields are columns of `topics`."""

    position: int
    words: list[str]
    page_share: float
    example_keys: list[int]


class ListedTopic(NamedTuple):
    key: int
    words: list[str]
    name: str
    page_share: float
    example_titles: list[str]


class NamedTopic(NamedTuple):
    key: int
    model_key: int
    topic_index: int
    words: list[str]
    tag_key: int


def request_topics(connection: Connection, count: int) -> None:
    """Have the tagger search for `count` topics."""
    if not MIN_TOPIC_COUNT <= count <= MAX_TOPIC_COUNT:
        message = f"the number of topics must be from {MIN_TOPIC_COUNT} to {MAX_TOPIC_COUNT}, got {count:,}"
        raise InvalidInputError.for_field("count", message)
    page_count = fetch_value(connection, "select count(*) from (select from pages limit %s) as sample", [count])
    if page_count < count:
        raise PreconditionError(f"Finding {count} topics needs at least as many pages, and there are {page_count}")
    connection.execute("update tagger set topics_wanted = %s, topics_failure = ''", [count])


def finish_topic_search(connection: Connection, count: int, failure: str = "") -> None:
    """Record the outcome of a search for `count` topics, unless another count has been requested meanwhile."""
    query = "update tagger set topics_wanted = null, topics_failure = %s where topics_wanted = %s"
    connection.execute(query, [failure, count])


def save_topics(
    transaction: Transaction, arrays: Arrays, topics: Sequence[NewTopic], topic_mapping: Mapping[int, int]
) -> None:
    """Store a topic model, and replace the unnamed topics with its `topics`.

    Args:
        topic_mapping: The keys of named topics to move to this model, each with its index into `topics`.
    """
    connection = transaction.connection
    transaction.lock_catalogue()
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    query = "insert into topic_models (arrays) values (%b) returning key"
    model_key = fetch_value(connection, query, [file.getbuffer()])
    query = f"delete from topics where key in (select topics.key from {_TOPICS_WITH_TAGS} where tag.key is null)"
    connection.execute(query)
    rows = [topic._asdict() | {"model_key": model_key} for topic in topics]
    columns = "model_key, position, words, page_share, example_keys"
    values = f"select {columns} from json_populate_recordset(null::topics, %s)"
    unmapped_rows = [row for index, row in enumerate(rows) if index not in topic_mapping.values()]
    connection.execute(f"insert into topics ({columns}) {values}", [to_json_param(unmapped_rows)])
    for key, index in topic_mapping.items():
        query = f"update topics set ({columns}) = ({values}) where key = %s"
        connection.execute(query, [to_json_param([rows[index]]), key])
    connection.execute("delete from topic_models where key not in (select model_key from topics)")
    if topic_mapping:
        increment_dictionary_generation(transaction)
        queue_retagging(transaction)


def name_topics(transaction: Transaction, names: Sequence[tuple[str, str]]) -> None:
    """Apply each (topic id, tag name). An empty name removes the topic's tag."""
    connection = transaction.connection
    revision = transaction.lock_catalogue()
    old_tags = {str(key): tag_key for key, tag_key in connection.execute("select key, tag_key from topics")}
    topic_ids = [topic_id for topic_id, _ in names]
    with map_not_found_to_fields("names[{}].topic_id", topic_ids):
        check_all_found("topic", topic_ids, old_tags)
    keys = create_tags(transaction, filter(None, dict(names).values()))
    transaction.add_catalogue_event()
    changes = {topic: keys.get(name) for topic, name in dict(names).items() if keys.get(name) != old_tags[topic]}
    if changes:
        query = "update topics set tag_key = value::int from json_each_text(%s) as new where topics.key::text = new.key"
        connection.execute(query, [to_json_param(changes)])
        # A new tag revision makes the dictionary stale.
        tag_keys = [key for topic in changes for key in (changes[topic], old_tags[topic]) if key is not None]
        query = "update tags set revision = %s where key = any(%s::integer[])"
        connection.execute(query, [revision, to_array_param(tag_keys)])
        increment_dictionary_generation(transaction)
        queue_retagging(transaction)


def list_topics(connection: Connection) -> list[ListedTopic]:
    """Return the named topics and then the others, each by descending share of the pages."""
    query = f"""
        select topics.key, words, coalesce(tag.name, ''), page_share, array(
            select coalesce(nullif(title, ''), id) from unnest(example_keys) with ordinality as example (key, ordinal)
            join items using (key) where id is not null and not hidden order by ordinal
        )
        from {_TOPICS_WITH_TAGS} order by tag.key is null, page_share desc, topics.key
    """
    return [ListedTopic(*row) for row in connection.execute(query)]


def read_named_topics(connection: Connection) -> list[NamedTopic]:
    query = f"select topics.key, model_key, position, words, tag.key from {_TOPICS_WITH_TAGS} where tag.key is not null"
    return [NamedTopic(*row) for row in connection.execute(query)]


def read_topic_arrays(connection: Connection, model_key: int) -> Arrays:
    content = fetch_value(connection, "select arrays from topic_models where key = %s", [model_key])
    return dict(np.load(io.BytesIO(content), allow_pickle=False))
