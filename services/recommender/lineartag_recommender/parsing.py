"""Converts request messages to validated records."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.struct_pb2 import Value
from google.protobuf.timestamp_pb2 import Timestamp

from lineartag.errors import InvalidInputError, join_truncated, quote
from lineartag.records import Feedback, FeedbackKind, Item, ItemTag, check_id
from lineartag.v1 import resources_pb2 as messages
from lineartag.v1.wire import MAX_BATCH_ROWS

Row = TypeVar("Row")
Record = TypeVar("Record")

MAX_MASK_PATHS = 200
FEEDBACK_KINDS = {messages.FeedbackKind.Value(f"FEEDBACK_KIND_{kind.name}"): kind for kind in FeedbackKind}
FEEDBACK_KINDS[messages.FEEDBACK_KIND_UNSPECIFIED] = FeedbackKind.RATING
_ITEM_FIELDS = frozenset(Item.__struct_fields__) - {"id", "added_attributes"}


def parse_rows(
    field: str, rows: Sequence[Row], parse_row: Callable[[Row], Record], limit: int = MAX_BATCH_ROWS
) -> list[Record]:
    """Apply `parse_row` to each of at most `limit` rows of the repeated `field`.

    Raises:
        InvalidInputError: With a violation for every invalid row, at a path such as `field[2].name`.
    """
    if len(rows) > limit:
        raise InvalidInputError.for_field(field, f"it has {len(rows):,} rows, and the limit is {limit:,} a call")
    records = []
    violations: dict[str, str] = {}
    for index, row in enumerate(rows):
        try:
            records.append(parse_row(row))
        except InvalidInputError as error:
            violations |= error.get_prefixed_fields(f"{field}[{index}]")
    if violations:
        raise InvalidInputError(f"{field} has invalid rows", violations)
    return records


def parse_enum(field: str, number: int, members: Mapping[Any, Record]) -> Record:
    """Return the member for a protobuf enum's `number`. `field` is the path for an error."""
    if number not in members:
        raise InvalidInputError.for_field(field, f"{number} is not a defined value" if number else "it is required")
    return members[number]


def get_optional(message: Any, field: str, default: Any = None) -> Any:
    """Return the value of a `field` with explicit presence, or `default` if it is unset."""
    return getattr(message, field) if message.HasField(field) else default


def parse_user_id(request: Any) -> str:
    return check_id("user", request.user_id, "user_id")


def parse_item_ids(field: str, ids: Sequence[str], limit: int = MAX_BATCH_ROWS) -> list[str]:
    return parse_rows(field, ids, lambda item_id: check_id("item", item_id), limit)


def parse_feedback(message: messages.Feedback) -> Feedback:
    kind = parse_enum("kind", message.kind, FEEDBACK_KINDS)
    if kind is FeedbackKind.RATING and not message.HasField("value"):
        raise InvalidInputError.for_field("value", "a rating needs a value")
    # This runs for every row of WriteFeedback, so it avoids the calls of `get_optional`.
    return Feedback(
        user=message.user_id,
        item=message.item_id,
        value=message.value if message.HasField("value") else 1.0,
        kind=kind,
        time=_parse_time(message, "event_time") if message.HasField("event_time") else None,
        event_id=message.event_id or None,
        list_id=message.list_id or None,
        model_version=message.model_version if message.HasField("model_version") else None,
    )


def parse_update_mask(mask: FieldMask) -> Collection[str]:
    """Return the mask's paths, each a field of Item or `attributes.NAME`."""
    if list(mask.paths) == ["*"]:
        return _ITEM_FIELDS
    if len(mask.paths) > MAX_MASK_PATHS:
        problem = f"it has {len(mask.paths):,} paths, and the limit is {MAX_MASK_PATHS}"
        raise InvalidInputError.for_field("update_mask", problem)
    unknown = [quote(path) for path in mask.paths if path not in _ITEM_FIELDS and not _parse_attribute_path(path)]
    if unknown:
        expected = f"{', '.join(sorted(_ITEM_FIELDS))} or attributes.NAME"
        raise InvalidInputError.for_field("update_mask", f"expected {expected}, got {join_truncated(unknown, ', ')}")
    return set(mask.paths)


def parse_item(message: messages.Item, mask_paths: Collection[str]) -> Item:
    """Convert `message` to an update of the fields in `mask_paths` or, without any, of its non-empty fields."""
    names = mask_paths or [field.name for field, _ in message.ListFields()]
    fields = {name: _parse_item_field(message, name) for name in names if name in _ITEM_FIELDS}
    if not mask_paths and "attributes" in fields:
        fields["added_attributes"] = fields.pop("attributes")
    attribute_names = [name for name in map(_parse_attribute_path, mask_paths) if name]
    if attribute_names:
        attributes = _parse_item_field(message, "attributes")
        # The JSON form of a mask turns the path attributes.inStock into attributes.in_stock.
        names_by_path = {re.sub("[A-Z]", r"_\g<0>", name).lower(): name for name in attributes}
        attribute_names = [name if name in attributes else names_by_path.get(name, name) for name in attribute_names]
        fields["added_attributes"] = {name: attributes.get(name) for name in attribute_names}
    return Item(message.id, **fields)


def parse_attribute(value: Value) -> Any:
    """Convert an attribute's value. A null becomes None, which deletes it. `Item` rejects the other invalid values."""
    kind = value.WhichOneof("kind")
    if kind == "list_value":
        return [parse_attribute(element) for element in value.list_value.values]
    if kind == "struct_value":
        return {}
    return None if kind in (None, "null_value") else getattr(value, kind)


def _parse_attribute_path(path: str) -> str:
    """Return NAME for the mask path attributes.NAME, which may be in backticks, and "" for any other path."""
    field, _, name = path.partition(".")
    return name.strip("`") if field == "attributes" else ""


def _parse_item_field(message: messages.Item, name: str) -> Any:
    match name:
        case "publish_time" | "expire_time":
            return _parse_time(message, name) if message.HasField(name) else None
        case "attributes":
            return {key: parse_attribute(value) for key, value in message.attributes.fields.items()}
        case "urls":
            return list(message.urls)
        case "tags":
            return [tag for tag in parse_rows("tags", message.tags, _parse_applied_tag) if tag]
    return getattr(message, name)


def _parse_applied_tag(tag: messages.ItemTag) -> ItemTag | None:
    """Return None for a predicted tag: a client that writes back what it read must not turn predictions into labels."""
    if tag.source == messages.TAG_SOURCE_PREDICTED:
        return None
    return ItemTag(tag.name, tag.relevance if tag.HasField("relevance") else 1.0)


def _parse_time(message: Any, field: str) -> datetime:
    timestamp: Timestamp = getattr(message, field)
    try:
        return timestamp.ToDatetime(UTC)
    except ValueError:
        problem = f"{timestamp.seconds} seconds and {timestamp.nanos} nanos is not a valid timestamp"
        raise InvalidInputError.for_field(field, problem) from None
