"""Feedback, items and profile edits. Each record validates its fields on construction.

The `check_*` functions raise InvalidInputError. Their `noun` names the value in the message, and their `field` is its
path in the API request, for `InvalidInputError.fields`.
"""

import math
import re
import time
import unicodedata
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum

from msgspec import UNSET, Struct, UnsetType, json

from lineartag.errors import InvalidInputError, quote

MAX_ID_LENGTH = 255
MAX_TAG_LENGTH = 255
MAX_TITLE_LENGTH = 2_000
MAX_URL_LENGTH = 8_000
MAX_SUMMARY_LENGTH = 20_000
MAX_TAGS_PER_ITEM = 5_000
MAX_URLS_PER_ITEM = 100
MAX_ATTRIBUTES_BYTES = 64_000
MAX_MAGNITUDE = 1e6
MAX_VERSION = 2**31 - 1
# A rating from the future could never be replaced. One day allows for any wrong time zone.
MAX_CLOCK_SKEW_SECONDS = 86_400

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_UNSTORABLE_CHARACTER = re.compile("[\x00\ud800-\udfff]")
_WEB_URL = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}(-[a-z0-9]{1,8}){0,4}", re.IGNORECASE)

Attribute = str | float | bool | list[str]


class FeedbackKind(StrEnum):
    RATING = "rating"
    LIKE = "like"
    DISLIKE = "dislike"
    VIEW = "view"
    CLICK = "click"
    SAVE = "save"


class EditAction(StrEnum):
    SET = "set"
    REMOVE = "remove"
    BLOCK = "block"
    RESET = "reset"
    MOVE = "move"


class TagSource(StrEnum):
    APPLIED = "applied"
    PREDICTED = "predicted"


class RatingScale(Struct, frozen=True):
    """The inclusive range of valid ratings."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not -MAX_MAGNITUDE <= self.low < self.high <= MAX_MAGNITUDE:
            raise InvalidInputError(f"rating_min must be below rating_max, and both within ±{MAX_MAGNITUDE:,.0f}")

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    @property
    def midpoint(self) -> float:
        return (self.low + self.high) / 2

    @property
    def span(self) -> float:
        return self.high - self.low

    def check_feedback(self, feedback: "Feedback") -> "Feedback":
        """Return `feedback`, or raise InvalidInputError if it is a rating outside the scale."""
        if feedback.kind is FeedbackKind.RATING and not self.low <= feedback.value <= self.high:
            message = f"rating {feedback.value:g} is outside the scale, {self} (see `lineartag rating-scale --help`)"
            raise InvalidInputError.for_field("value", message)
        return feedback


ANY_SCALE = RatingScale(-MAX_MAGNITUDE, MAX_MAGNITUDE)


class FeedbackPolicy(Struct, frozen=True):
    """The weights and time decay of feedback. A rating, like or dislike weighs 1. A half-life of 0 means no decay."""

    scale: RatingScale
    view_weight: float = 1.0
    click_weight: float = 2.0
    save_weight: float = 4.0
    half_life_days: float = 0.0

    def __post_init__(self) -> None:
        for name in self.__struct_fields__[1:]:
            if not 0 <= getattr(self, name) <= MAX_MAGNITUDE:
                raise InvalidInputError(f"{name} must be from 0 to {MAX_MAGNITUDE:,.0f}")

    def get_weight(self, kind: FeedbackKind) -> float:
        """Return the interaction weight that one event of `kind` adds, which is 0 for a rating, like or dislike."""
        return float(getattr(self, f"{kind}_weight", 0.0))


class Feedback(Struct, frozen=True, gc=False):
    """One rating or other event.

    Attributes:
        value: The rating, or the magnitude of another kind of event.
        time: When it happened. None means when it is stored.
        event_id: An idempotency key, so that a retry counts once.
        list_id: The recommendation list that led to the event.
        model_version: The version of the model that produced that list.
    """

    user: str
    item: str
    value: float = 1.0
    kind: FeedbackKind = FeedbackKind.RATING
    time: datetime | None = None
    event_id: str | None = None
    list_id: str | None = None
    model_version: int | None = None

    def __post_init__(self) -> None:
        check_id("user", self.user, "user_id")
        check_id("item", self.item, "item_id")
        if not -MAX_MAGNITUDE <= self.value <= MAX_MAGNITUDE:
            message = f"the value must be a number within ±{MAX_MAGNITUDE:,.0f}, not {self.value}"
            raise InvalidInputError.for_field("value", message)
        if self.time is not None:
            check_event_time(self.time)
        if self.event_id is not None:
            check_id("event id", self.event_id, "event_id")
        if self.list_id is not None:
            check_id("list id", self.list_id, "list_id")
        if self.model_version is not None:
            check_model_version(self.model_version)


class ItemTag(Struct, frozen=True, gc=False):
    name: str
    relevance: float = 1.0

    def __post_init__(self) -> None:
        check_tag(self.name, "name")
        if not 0 <= self.relevance <= 1:
            message = f"the relevance of {quote(self.name)} must be from 0 to 1, not {self.relevance}"
            raise InvalidInputError.for_field("relevance", message)


class Item(Struct, frozen=True, omit_defaults=True):
    """A change to an item. A field left UNSET keeps its stored value."""

    id: str
    title: str | UnsetType = UNSET
    summary: str | UnsetType = UNSET
    image_url: str | UnsetType = UNSET
    language: str | UnsetType = UNSET
    publish_time: datetime | UnsetType | None = UNSET
    expire_time: datetime | UnsetType | None = UNSET
    attributes: dict[str, Attribute] | UnsetType = UNSET
    hidden: bool | UnsetType = UNSET
    urls: list[str] | UnsetType = UNSET
    tags: list[ItemTag] | UnsetType = UNSET
    # Merged by name, where `attributes` replaces them all. None deletes an attribute.
    added_attributes: dict[str, Attribute | None] | UnsetType = UNSET

    def __post_init__(self) -> None:
        check_id("item", self.id, "id")
        check_text("title", self.title or "", MAX_TITLE_LENGTH, "title")
        check_text("summary", self.summary or "", MAX_SUMMARY_LENGTH, "summary")
        _check_count("tags", len(self.tags or ()), MAX_TAGS_PER_ITEM, "tags")
        _check_count("URLs", len(self.urls or ()), MAX_URLS_PER_ITEM, "urls")
        for url in self.urls or ():
            check_url(url, "urls")
        if self.image_url:
            check_url(self.image_url, "image_url")
        if self.language:
            check_language(self.language, "language")
        if self.attributes or self.added_attributes:
            check_attributes({**(self.attributes or {}), **(self.added_attributes or {})})


class Edit(Struct, frozen=True):
    """A user's change to one tag of their profile."""

    tag: str
    action: EditAction
    weight: float | None = None
    after: str = ""  # For a move: the tags that will rank directly above and directly below this one.
    before: str = ""

    def __post_init__(self) -> None:
        check_tag(self.tag, "tag")
        if self.action is not EditAction.SET and self.weight is not None:
            raise InvalidInputError.for_field("weight", f"{self.action} takes no weight")
        if self.action is EditAction.SET and (self.weight is None or not -1 <= self.weight <= 1):
            raise InvalidInputError.for_field("weight", f"the weight of {quote(self.tag)} must be from -1 to 1")
        if (self.action is EditAction.MOVE) != bool(self.after or self.before):
            raise InvalidInputError.for_field("after_tag", "a move, and only a move, takes a tag to go after or before")
        for name, field in ((self.after, "after_tag"), (self.before, "before_tag")):
            if name:
                check_tag(name, field)


def normalize_tag(name: str) -> str:
    """Return the form in which tag names are compared. "Food" equals "food", but "C++" differs from "C#"."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def check_id(noun: str, value: str, field: str = "") -> str:
    if not value:
        raise InvalidInputError.for_field(field, f"the {noun} is empty")
    if value != value.strip():  # An import strips cells, so the id would change in an export and import.
        cause = "starts or ends with white space"
    elif len(value) > MAX_ID_LENGTH:
        cause = f"is longer than {MAX_ID_LENGTH} characters"
    elif not value.isprintable() and _CONTROL_CHARACTER.search(value):
        cause = "holds a control character"
    else:
        return value
    raise InvalidInputError.for_field(field, f"the {noun} {quote(value)} {cause}")


def check_tag(name: str, field: str = "") -> str:
    check_text("tag", name, MAX_TAG_LENGTH, field)
    check_id("tag", normalize_tag(name), field)
    return name


def check_url(url: str, field: str = "") -> str:
    check_text("URL", url, MAX_URL_LENGTH, field)
    if not _WEB_URL.fullmatch(url):
        raise InvalidInputError.for_field(field, f"{quote(url)} is not an http or https URL")
    return url


def check_language(code: str, field: str = "") -> str:
    if not _LANGUAGE_CODE.fullmatch(code):
        raise InvalidInputError.for_field(field, f"the language must be a code such as en or pt-BR, not {quote(code)}")
    return code


def check_event_time(event_time: datetime) -> None:
    if event_time.timestamp() > time.time() + MAX_CLOCK_SKEW_SECONDS:
        raise InvalidInputError.for_field("event_time", f"the time {event_time:%Y-%m-%d %H:%M} is in the future")


def check_model_version(version: int) -> int:
    if not 0 <= version <= MAX_VERSION:
        raise InvalidInputError.for_field("model_version", f"{version} is not a model version")
    return version


def check_text(noun: str, text: str, limit: int, field: str = "") -> None:
    if len(text) > limit:
        raise InvalidInputError.for_field(field, f"the {noun} has {len(text):,} characters, and the limit is {limit:,}")
    if match := _UNSTORABLE_CHARACTER.search(text):
        raise InvalidInputError.for_field(field, f"the {noun} holds the character {quote(match[0])}, which is not text")


def _check_count(noun: str, count: int, limit: int, field: str) -> None:
    if count > limit:
        raise InvalidInputError.for_field(field, f"the item has {count:,} {noun}, and the limit is {limit:,}")


def check_attributes(attributes: Mapping[str, Attribute | None]) -> None:
    for name, value in attributes.items():
        check_id("attribute name", name, "attributes")
        if value is None or (isinstance(value, int | float) and math.isfinite(value)):
            continue
        for text in value if isinstance(value, list) else [value]:
            if not isinstance(text, str):
                message = f"the attribute {quote(name)} must be text, a number, a boolean or a list of texts"
                raise InvalidInputError.for_field("attributes", message)
            check_text(f"attribute {quote(name)}", text, MAX_ATTRIBUTES_BYTES, "attributes")
    _check_count("bytes of attributes", len(json.encode(attributes)), MAX_ATTRIBUTES_BYTES, "attributes")
