"""Formats lists, profiles and items as terminal text and as JSON."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import click
import msgspec
from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from lineartag.runtime.terminal import escape_controls, replace_controls_with_spaces
from lineartag.v1 import lists_pb2 as lists
from lineartag.v1 import resources_pb2 as messages

BAR_WIDTH = 20
REASONS_PER_LINE = 4
_REASON_HEADINGS = {
    messages.REASON_KIND_TAG: "tags",
    messages.REASON_KIND_HISTORY: "history",
    messages.REASON_KIND_REMAINDER: "history",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    """Print `value`, in which each protobuf message is converted by `message_to_short_dict`."""
    encoded = msgspec.json.encode(value, enc_hook=message_to_short_dict)
    click.echo(escape_controls(msgspec.json.format(encoded).decode()))


def print_lines(lines: Iterable[str]) -> None:
    """Print `lines` without control characters, because titles and tags are untrusted text."""
    for line in lines:
        click.echo(replace_controls_with_spaces(line))


def print_result(as_json: bool, value: object, lines: Iterable[str], empty_notice: str = "") -> None:
    """Print `value` as JSON, or else `lines`. If there are no lines, print `empty_notice` to standard error."""
    if as_json:
        print_json(value)
        return
    lines = list(lines)
    print_lines(lines)
    if empty_notice and not lines:
        click.echo(empty_notice, err=True)


def print_list(response: Any, as_json: bool, *, full: bool = False) -> None:
    """Print any response that has `recommendations`. With `full`, the text output lists every reason."""
    empty_notice = "There is nothing to list: every item is seen, hidden, blocked or filtered out."
    print_result(as_json, list_to_dict(response), format_list(response, full=full), empty_notice)


def message_to_dict(message: Message, **options: Any) -> dict[str, Any]:
    """Return `message` in protobuf's JSON mapping. `options` are those of `MessageToDict`."""
    fields = MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True, **options
    )
    fields.pop("next_page_token", None)  # No command accepts a page token.
    return fields


def message_to_short_dict(message: Message) -> Any:
    """Return `message_to_dict(message)` with each enum value as in `format_enum`, or None if it is unspecified."""
    return _shorten_enums(message_to_dict(message, use_integers_for_enums=True), message.DESCRIPTOR)


def _shorten_enums(value: Any, descriptor: Any) -> Any:
    """Convert the enum numbers in `value`. `descriptor` is its message or enum type, or None for a scalar."""
    if descriptor is None or descriptor.file.package == "google.protobuf":
        return value
    if isinstance(value, list):
        return [_shorten_enums(element, descriptor) for element in value]
    if isinstance(descriptor, EnumDescriptor):
        return format_enum(EnumTypeWrapper(descriptor), value) if value else None
    field_types = {field.name: field.enum_type or field.message_type for field in descriptor.fields}
    return {name: _shorten_enums(member, field_types[name]) for name, member in value.items()}


def list_to_dict(response: Any) -> dict[str, Any]:
    items = [
        {
            "id": recommendation.item.id,
            "title": recommendation.item.title,
            "score": recommendation.score,
            "tags": [tag.name for tag in recommendation.item.tags],
            "reasons": [_reason_to_dict(reason) for reason in recommendation.reasons],
        }
        for recommendation in response.recommendations
    ]
    fields = [field for field in response.DESCRIPTOR.fields if field.name not in ("recommendations", "next_page_token")]
    return {"items": items} | {field.name: getattr(response, field.name) for field in fields}


def _reason_to_dict(reason: messages.Reason) -> dict[str, Any]:
    kind = format_enum(messages.ReasonKind, reason.kind)
    return {"kind": kind, "label": reason.label, "contribution": reason.contribution}


def format_list(response: Any, *, full: bool = False) -> Iterator[str]:
    for rank, recommendation in enumerate(response.recommendations, 1):
        yield from _format_recommendation(rank, recommendation, full=full)


def format_explanation(explanation: lists.ExplainItemResponse) -> Iterator[str]:
    if explanation.shown:
        yield "It is in the list."
    else:
        yield f"It is not in the list, whose lowest score is {explanation.score_needed:.2f}."
    yield from (obstacle.message for obstacle in explanation.obstacles)
    if explanation.HasField("recommendation"):
        yield from _format_recommendation(explanation.rank, explanation.recommendation, full=False)


def _format_recommendation(rank: int, recommendation: messages.Recommendation, *, full: bool) -> Iterator[str]:
    yield f"{rank:>2}. {recommendation.score:5.2f}  {format_item_heading(recommendation.item)}"
    for heading, reasons in groupby(recommendation.reasons, lambda reason: _REASON_HEADINGS.get(reason.kind, "other")):
        terms = [(reason.label, reason.contribution) for reason in reasons if reason.contribution]
        omitted = terms[REASONS_PER_LINE:]
        if omitted and not full:
            terms[REASONS_PER_LINE:] = [(f"{len(omitted)} more", sum(contribution for _, contribution in omitted))]
        if terms:
            yield f"{heading:>18}  " + ", ".join(f"{label} {contribution:+.2f}" for label, contribution in terms)


def profile_to_dict(profile: messages.Profile) -> dict[str, Any]:
    scalar_names = ("seen_count", "model_version", "revision", "learning", "etag", "visible_only")
    return {
        "user": profile.user_id,
        "tags": list(profile.tags),
        "removed": [tag.name for tag in profile.removed_tags],
        "blocked": [tag.name for tag in profile.blocked_tags],
        "interests": list(profile.interests),
    } | {name: getattr(profile, name) for name in scalar_names}


def format_profile(profile: messages.Profile, count: int) -> Iterator[str]:
    """Yield the lines for the `count` most liked tags, the `count` most disliked tags, and every edited tag."""
    yield f"{profile.user_id}: feedback on {profile.seen_count:,} items, {len(profile.tags):,} weighted tags"
    if profile.visible_only:
        yield "Lists are ranked by these tags alone."
    liked_tags = [tag for tag in profile.tags if tag.weight >= 0]
    disliked_tags = [tag for tag in reversed(profile.tags) if tag.weight < 0]
    max_magnitude = max((abs(tag.weight) for tag in profile.tags), default=0) or 1
    for heading, tags in (("Likes", liked_tags), ("Dislikes", disliked_tags)):
        if tags:
            yield heading
        for rank, tag in enumerate(tags):
            is_learned = tag.source == messages.WEIGHT_SOURCE_LEARNED
            if rank < count or not is_learned:
                bar = "#" * round(BAR_WIDTH * abs(tag.weight) / max_magnitude)
                source = "" if is_learned else f" ({format_enum(messages.WeightSource, tag.source)})"
                yield f"  {tag.weight:+.3f} {bar:<{BAR_WIDTH}} {tag.name}{source}"
                if tag.evidence:
                    yield f"{'from':>{BAR_WIDTH + 16}} " + ", ".join(map(_format_evidence, tag.evidence))
    for heading, edited_tags in (("Removed", profile.removed_tags), ("Blocked", profile.blocked_tags)):
        if edited_tags:
            yield f"{heading}: {', '.join(tag.name for tag in edited_tags)}"


def _format_evidence(evidence: messages.Evidence) -> str:
    return (evidence.title or evidence.item_id) + (f" ({evidence.rating:g})" if evidence.HasField("rating") else "")


def format_item_heading(item: messages.Item) -> str:
    return f"{item.title or item.id}  [{item.id}]{' (hidden)' if item.hidden else ''}"


def format_item(item: messages.Item) -> Iterator[str]:
    yield format_item_heading(item)
    yield from filter(None, (item.summary, *item.urls))
    if item.HasField("page"):
        yield f"Page {format_enum(messages.PageState, item.page.state)}. {item.page.reason}".strip()
    for tag in item.tags:
        yield f"  {tag.relevance:.2f} {tag.name} ({format_enum(messages.TagSource, tag.source)})"


def format_tag(tag: messages.Tag) -> str:
    return f"{tag.item_count:>7,} {tag.name}" + (f" (also {', '.join(tag.synonyms)})" if tag.synonyms else "")


def print_tags(tags: Iterable[messages.Tag]) -> None:
    print_lines(map(format_tag, tags))


def format_feedback(feedback: messages.Feedback) -> str:
    kind = format_enum(messages.FeedbackKind, feedback.kind)
    return f"{feedback.event_time.ToDatetime():%Y-%m-%d %H:%M} {kind:<7} {feedback.value:<4g} {feedback.item_id}"


def format_enum(enum: Any, number: int) -> str:
    """Return a protobuf enum value's name in lower case without its prefix, such as "tag" for REASON_KIND_TAG."""
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return str(enum.Name(number)).removeprefix(prefix).lower()


def get_enum_choices(enum: Any) -> dict[str, Any]:
    """Map the `format_enum` name of each specified value to its number."""
    return {format_enum(enum, number): number for number in enum.values() if number}
