"""Page content from HTML, feeds and uploads, and the functions that clean it to fit an item's fields.

`PageContent`, `FeedEntryMetadata` and `Upload` are stored as msgpack in the table `crawls`, under their field names.
"""

import hashlib
import html
import re
import textwrap
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

import msgspec
from dateutil.parser import isoparse

from lineartag.crawling.urls import normalize_url
from lineartag.errors import InvalidInputError
from lineartag.records import MAX_CLOCK_SKEW_SECONDS, Item, ItemTag, check_text, normalize_tag
from lineartag.records.pages import MAX_PAGE_LENGTH

MAX_PAGE_BYTES = 10_000_000
MAX_TITLE_LENGTH = 300
MAX_SUMMARY_LENGTH = 400
MAX_CATEGORIES = 30
MAX_CATEGORY_LENGTH = 60

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_LANGUAGE = re.compile(r"[a-z]{2,3}(?![a-z])")
# The default categories of publishing systems, and words that carry no topic.
_GENERIC_CATEGORY = re.compile(
    r"un(categori[sz]ed|tagged|sorted|filed)|no category|general|misc(ellaneous)?|others?|default|none|null|all|home"
    r"|(home|front) ?page|featured?|(blog ?)?posts?|blogs?|articles?|latest|top stories|rss|https?://.*|[\W\d_]*"
    r"|без (рубрики|категории)|разное|прочее|общее|главная|главное|статьи|блог|allgemein|sonstiges|non classé"
    r"|sin categoría|sem categoria|senza categoria|geen categorie|bez kategorii|未分類|未分类"
)


class PageContent(msgspec.Struct, frozen=True, omit_defaults=True):
    title: str = ""
    text: str = ""
    summary: str = ""
    image_url: str = ""
    language: str = ""
    publish_time: datetime | None = None
    categories: tuple[str, ...] = ()

    def merge(self, other: "PageContent") -> "PageContent":
        """Return a copy whose empty fields come from `other`, with the categories of both."""
        fields = {name: getattr(self, name) or getattr(other, name) for name in self.__struct_fields__}
        fields["categories"] = clean_categories(self.categories + other.categories)
        return PageContent(**fields)


class FeedEntryMetadata(msgspec.Struct, frozen=True):
    """A feed's description of a page.

    Attributes:
        is_own: The feed is on the page's site, or the entry has no page.
        anchor_url: For an entry that shares its page with other entries, its URL with the fragment, if it has one.
    """

    content: PageContent
    publisher: str
    is_own: bool
    anchor_url: str = ""


class FeedEntry(NamedTuple):
    """An entry of a feed or a sitemap.

    Attributes:
        name: The page's URL, or a generated identifier if `has_page` is False.
        change_token: A value that changes whenever the entry does.
        metadata: None for the entries of a sitemap.
        has_page: The entry links to a page that no other entry links to.
    """

    name: str
    change_token: str
    metadata: FeedEntryMetadata | None = None
    has_page: bool = True


class Upload(msgspec.Struct, frozen=True):
    """HTML or text that a caller submitted. Its id, title, language and tags are trusted."""

    id: str = ""
    url: str = ""
    html: bytes = b""
    text: str = ""
    content_type: str = ""
    title: str = ""
    language: str = ""
    tags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (self.html.strip() or self.text.strip()):
            raise InvalidInputError("a document needs HTML or text")
        if len(self.html) > MAX_PAGE_BYTES:
            raise InvalidInputError(f"the HTML has {len(self.html):,} bytes, and the limit is {MAX_PAGE_BYTES:,}")
        check_text("text", self.text, MAX_PAGE_LENGTH)
        if self.url:
            normalize_url(self.url)
        # The constructor validates these fields.
        Item(self.id or "new", title=self.title, language=self.language, tags=[ItemTag(tag) for tag in self.tags])

    @property
    def name(self) -> str:
        """The upload's name in the crawl queue: its id, else its URL, else a digest of its content."""
        if self.id or self.url:
            return self.id or normalize_url(self.url)
        return f"page-{compute_digest(self.html or self.text)}"


class CategoryPriority(IntEnum):
    """The source of a page's categories. They do not replace those of a higher source. The values are stored."""

    PAGE = 0
    OTHER_FEED = 1
    OWN_FEED = 2


class ParsedPage(NamedTuple):
    """A page that is ready to be stored.

    Attributes:
        signature: The MinHash signature of the text.
        overrides: The names of the fields that the caller set. They replace the stored values unconditionally.
        tags: The tags that the caller set, which also replace the stored ones.
    """

    content: PageContent
    signature: bytes
    canonical_url: str = ""
    publisher: str = ""
    category_priority: CategoryPriority = CategoryPriority.PAGE
    overrides: Collection[str] = ()
    tags: Sequence[str] = ()


def compute_digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:24]


def clean_text(text: str) -> str:
    """Return `text` truncated to MAX_PAGE_LENGTH, without control characters other than newlines and tabs."""
    return _UNPRINTABLE.sub("", text[:MAX_PAGE_LENGTH].replace("\r", "\n")).strip()


def clean_line(text: str | None, max_length: int = MAX_TITLE_LENGTH) -> str:
    """Return `text` as one line, truncated at a word. Entities are decoded, as publishers often escape text twice."""
    line = " ".join(_UNPRINTABLE.sub(" ", html.unescape((text or "")[: 20 * max_length])).split())
    return line if len(line) <= max_length else textwrap.wrap(line, max_length - 1)[0] + "…"


def clean_categories(names: Iterable[str]) -> tuple[str, ...]:
    """Return the first MAX_CATEGORIES distinct `names` that are neither generic nor too long."""
    categories: dict[str, str] = {}
    for name in (clean_line(name).lstrip("#") for name in names):
        if len(name) <= MAX_CATEGORY_LENGTH and not _GENERIC_CATEGORY.fullmatch(normalize_tag(name)):
            categories.setdefault(normalize_tag(name), name)
    return tuple(categories.values())[:MAX_CATEGORIES]


def parse_language_code(language_tag: str | None) -> str:
    """Return the primary subtag, such as "pt" for "pt_BR", or "" if there is none."""
    match = _LANGUAGE.match((language_tag or "").strip().lower())
    return match[0] if match else ""


def parse_past_time(text: str | None) -> datetime | None:
    """Parse an ISO 8601 time, in UTC by default.

    Returns:
        None if it is invalid, the Unix epoch, or in the future, which would keep the page ranked as the newest.
    """
    try:
        time = isoparse((text or "").strip())
        time = (time if time.tzinfo else time.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
    return time if time.timestamp() and time < datetime.now(UTC) + timedelta(seconds=MAX_CLOCK_SKEW_SECONDS) else None
