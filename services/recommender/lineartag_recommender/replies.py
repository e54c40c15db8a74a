"""Converts items, tags and feedback to reply messages."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from google.protobuf.timestamp_pb2 import Timestamp

from lineartag.ranking.catalogue.items import Catalogue, CatalogueItem
from lineartag.records import FeedbackKind, TagSource
from lineartag.storage.users.feedback import StoredFeedback
from lineartag.v1 import resources_pb2 as messages

_TAG_SOURCES = {source: messages.TagSource.Value(f"TAG_SOURCE_{source.name}") for source in TagSource}
_FEEDBACK_KINDS = {kind.value: messages.FeedbackKind.Value(f"FEEDBACK_KIND_{kind.name}") for kind in FeedbackKind}


def build_timestamp(time: datetime | None) -> Timestamp | None:
    if time is None:
        return None
    message = Timestamp()
    message.FromDatetime(time)
    return message


def build_item(item: CatalogueItem, tag_names: Sequence[str] | Mapping[int, str]) -> messages.Item:
    """Convert `item`. `tag_names` is indexed by tag key."""
    message = messages.Item(
        id=item.id,
        title=item.title,
        summary=item.summary,
        image_url=item.image_url,
        language=item.language,
        hidden=item.hidden,
        urls=item.urls,
        publish_time=build_timestamp(item.publish_time),
        expire_time=build_timestamp(item.expire_time),
    )
    if item.attributes:
        message.attributes.update(item.attributes)
    for tag in item.tags:
        source = _TAG_SOURCES[tag.source]
        message.tags.add(id=str(tag.key), name=tag_names[tag.key], relevance=tag.relevance, source=source)
    return message


def build_items(catalogue: Catalogue, keys: Iterable[int]) -> list[messages.Item]:
    return [build_item(catalogue.items[key], catalogue.tags.names) for key in keys]


def build_tags(catalogue: Catalogue, keys: Iterable[int]) -> list[messages.Tag]:
    entries = catalogue.tags.entries
    item_counts = catalogue.item_counts
    return [
        messages.Tag(id=str(key), name=entries[key].name, synonyms=entries[key].synonyms, item_count=item_counts[key])
        for key in keys
    ]


def build_feedback(row: StoredFeedback) -> messages.Feedback:
    return messages.Feedback(
        user_id=row.user,
        item_id=row.item,
        kind=_FEEDBACK_KINDS[row.cursor.kind],
        value=row.value,
        event_time=build_timestamp(row.cursor.time),
        event_id=row.event_id or "",
        list_id=row.list_id or "",
        model_version=row.model_version,
    )
