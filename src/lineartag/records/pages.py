"""Pages, which validate their fields on construction, and their tags."""

import hashlib
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from lineartag.errors import InvalidInputError
from lineartag.records import MAX_ID_LENGTH, MAX_URL_LENGTH, Item, ItemTag, check_text, check_url

MAX_PAGE_LENGTH = 2_000_000


class PageState(StrEnum):
    PENDING = "pending"
    TAGGED = "tagged"
    UNTAGGED = "untagged"
    FAILED = "failed"


class TagOrigin(StrEnum):
    APPLIED = "applied"
    PUBLISHER = "publisher"
    REVIEW = "review"
    MODEL = "model"
    PHRASE = "phrase"
    TOPIC = "topic"


class ReviewDecision(StrEnum):
    CONFIRMED = "confirmed"
    REJECTED = "rejected"
    WITHDRAWN = "withdrawn"


class PageTag(NamedTuple):
    """A tag that is assigned to a page, was predicted below the threshold, or was rejected in a review."""

    key: int
    origin: TagOrigin
    confidence: float
    words: Sequence[str]  # The page's words that are evidence for the tag.
    is_assigned: bool
    decision: ReviewDecision | None = None

    @property
    def sort_key(self) -> tuple[bool, float, int]:
        return not self.is_assigned, -self.confidence, self.key


class Page(msgspec.Struct, frozen=True, rename={"is_identified_by_url": "named_by_url"}):
    """An item with the text that the tagger reads. A staged import stores it as MessagePack."""

    item: Item
    text: str
    is_identified_by_url: bool = False  # The id was derived from the URL, so an item that has the URL is this page.
    # The website or feed whose categories the tags are. Without one, the tags are treated as a full labelling.
    publisher: str = ""

    def __post_init__(self) -> None:
        check_text("text", self.text, MAX_PAGE_LENGTH)
        check_text("publisher", self.publisher, MAX_URL_LENGTH)
        if not (self.text.strip() or (self.item.title or "").strip()):
            raise InvalidInputError("a page needs a title or a text")

    @classmethod
    def from_fields(
        cls,
        text: str,
        id: str = "",
        url: str = "",
        tags: Sequence[str | ItemTag] = (),
        publisher: str = "",
        **fields: Any,
    ) -> "Page":
        """Return a page with the `Item` fields `fields`, of which the empty ones keep their stored values.

        Without an `id`, the id is `url`, or its SHA-256 digest if it is longer than MAX_ID_LENGTH.
        """
        if not (id or url):
            raise InvalidInputError("a page needs an id or a URL")
        fields.setdefault("urls", [url] if url else None)
        fields["tags"] = [ItemTag(tag) if isinstance(tag, str) else tag for tag in tags]
        url_id = url if len(url) <= MAX_ID_LENGTH else hashlib.sha256(check_url(url).encode()).hexdigest()
        fields = {name: value for name, value in fields.items() if value not in (None, "", [])}
        return cls(Item(id or url_id, **fields), text, is_identified_by_url=not id, publisher=publisher)
