"""Parsing of RSS, Atom and JSON feeds, and of sitemaps."""

import io
import re
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import feedparser
import msgspec
from lxml import etree

from lineartag.crawling import content, markup
from lineartag.crawling.content import FeedEntry, FeedEntryMetadata, PageContent, clean_line
from lineartag.crawling.outcomes import CrawlError
from lineartag.crawling.urls import get_site, resolve_link

# The limits of the sitemap protocol.
MAX_FEED_BYTES = 50 << 20
MAX_ENTRIES = 50_000

_ROOT_ELEMENT = re.compile(r"<(?![?!])(?:[\w.-]+:)?([\w.-]+)")
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)


class ParsedFeed(NamedTuple):
    """A feed or a sitemap. `entries` are its pages, and `sitemaps` the children of a sitemap index."""

    format: str
    title: str
    entries: list[FeedEntry]
    sitemaps: list[FeedEntry]


class _Post(NamedTuple):
    link: str
    id: str
    updated: str
    content: PageContent

    @property
    def identity(self) -> str:
        return self.id or self.content.title or self.content.text


def parse_feed(data: bytes, content_type: str, url: str) -> ParsedFeed | None:
    """Parse a feed or a sitemap, which may be gzipped. Return None if `data` is neither.

    The format is detected from `data`, since servers often send the wrong media type. `content_type` gives the charset.
    """
    text = markup.decode_html(_decompress(data), content_type, url).lstrip()
    if text.startswith("{"):
        return _parse_json_feed(text, url)
    if text.startswith(("http://", "https://")):
        links = (resolve_link(url, line) for line in text.splitlines())
        return ParsedFeed("sitemap", "", [FeedEntry(link, "") for link in links if link], [])
    root = _ROOT_ELEMENT.search(_COMMENT.sub("", text[:10_000]))
    if root and root[1] in ("urlset", "sitemapindex"):
        return _parse_sitemap(text, url)
    return _parse_xml_feed(text, url) if root and root[1].lower() in ("rss", "feed", "rdf") else None


def _decompress(data: bytes) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        data = zlib.decompressobj(wbits=31).decompress(data, MAX_FEED_BYTES + 1)
    except zlib.error:
        raise CrawlError("The gzip file is corrupt.") from None
    if len(data) > MAX_FEED_BYTES:
        raise CrawlError(f"The gzip file decompresses to more than the limit of {MAX_FEED_BYTES:,} bytes.")
    return data


def _parse_sitemap(text: str, url: str) -> ParsedFeed:
    # An unescaped & in a URL is a common error, and the parser's recovery would change the URL.
    text = re.sub(r"(<!\[CDATA\[.*?\]\]>)|&(?!#?\w+;)", lambda match: match[1] or "&amp;", text)
    parser = etree.XMLParser(encoding="utf-8", recover=True, resolve_entities=False)
    root = etree.fromstring(text.encode(), parser)

    def iter_entries(tag: str) -> Iterator[FeedEntry]:
        for element in () if root is None else root.iterfind(f"{{*}}{tag}"):
            if link := resolve_link(url, element.findtext("{*}loc", "")):
                yield FeedEntry(link, clean_line(element.findtext("{*}lastmod")))

    return ParsedFeed("sitemap", "", list(iter_entries("url")), list(iter_entries("sitemap")))


def _parse_xml_feed(text: str, url: str) -> ParsedFeed:
    # Pass a stream, because feedparser opens a string or bytes as a URL or a file. Omit the feed's URL, against which
    # it would resolve every id as a link. Sanitizing is unnecessary, since all HTML is reduced to text.
    headers = {"content-type": "application/xml; charset=utf-8"}
    stream = io.BytesIO(text.encode())
    parsed = feedparser.parse(stream, response_headers=headers, sanitize_html=False, resolve_relative_uris=False)
    posts = [_parse_xml_post(entry, parsed.feed.get("language"), url) for entry in parsed.entries]
    title = clean_line(_get_text_field(parsed.feed, "title"))
    return ParsedFeed("atom" if parsed.version.startswith("atom") else "rss", title, _build_entries(posts, url), [])


def _parse_xml_post(entry: Any, language: str | None, url: str) -> _Post:
    summary = _get_text_field(entry, "summary")
    bodies = [_convert_to_text(body["value"], body["type"]) for body in entry.get("content", ())]
    published = entry.get("published_parsed") or dict.get(entry, "updated_parsed")
    media = [*entry.get("media_content", ()), *entry.get("enclosures", ())]
    images = [*entry.get("media_thumbnail", ())]
    images += [file for file in media if "image" in file.get("medium", file.get("type", ""))]
    # feedparser substitutes the id for a missing link, even if the id is not a URL.
    link = "" if entry.get("guidislink") and not entry.get("links") and "//" not in entry.id else entry.get("link", "")
    page = PageContent(
        title=clean_line(_get_text_field(entry, "title")),
        text=max([summary, *bodies], key=len),
        summary=clean_line(summary, content.MAX_SUMMARY_LENGTH),
        image_url=resolve_link(url, images[0].get("url") or "") if images else "",
        language=content.parse_language_code(language or entry.get("title_detail", {}).get("language")),
        publish_time=content.parse_past_time(published and time.strftime("%Y-%m-%dT%H:%M:%S", published)),
        categories=content.clean_categories(tag.get("label") or tag.get("term") or "" for tag in entry.get("tags", ())),
    )
    return _Post(entry.get("feedburner_origlink") or link, entry.get("id", ""), dict.get(entry, "updated", ""), page)


def _get_text_field(element: Any, name: str) -> str:
    # The `value` of the detail may belong to a nested element, such as the author's title.
    return _convert_to_text(element.get(name, ""), element.get(f"{name}_detail", {}).get("type", "html"))


def _convert_to_text(value: str, media_type: str) -> str:
    return markup.strip_markup(value) if "html" in media_type else content.clean_text(value)


def _parse_json_feed(text: str, url: str) -> ParsedFeed | None:
    try:
        feed = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise CrawlError(f"The JSON cannot be parsed: {error}.") from None
    if not isinstance(feed.get("items"), list):
        return None
    strings = _select_strings(feed)
    posts = [_parse_json_post(item, strings["language"], url) for item in feed["items"] if isinstance(item, dict)]
    return ParsedFeed("json", clean_line(strings["title"]), _build_entries(posts, url), [])


def _parse_json_post(item: dict[str, Any], language: str, url: str) -> _Post:
    strings = _select_strings(item)
    tags = item["tags"] if isinstance(item.get("tags"), list) else strings["tags"].split(",")
    page = PageContent(
        title=clean_line(strings["title"]),
        text=markup.strip_markup(strings["content_html"]) or content.clean_text(strings["content_text"]),
        summary=clean_line(markup.strip_markup(strings["summary"]), content.MAX_SUMMARY_LENGTH),
        image_url=resolve_link(url, strings["image"] or strings["banner_image"]),
        language=content.parse_language_code(strings["language"] or language),
        publish_time=content.parse_past_time(strings["date_published"]),
        categories=content.clean_categories(tag for tag in tags if isinstance(tag, str)),
    )
    return _Post(strings["url"] or strings["external_url"], str(item.get("id") or ""), strings["date_modified"], page)


def _select_strings(fields: dict[str, Any]) -> defaultdict[str, str]:
    """Return the string values of a JSON object. A field that is missing or has another type reads as empty."""
    return defaultdict(str, {name: value for name, value in fields.items() if isinstance(value, str)})


def _build_entries(posts: list[_Post], feed_url: str) -> list[FeedEntry]:
    linked_posts = [(resolve_link(feed_url, post.link), post) for post in posts]
    # Change logs and podcasts link many entries to one page.
    post_counts = Counter(url for url, _ in {(url, post.identity) for url, post in linked_posts})
    site = get_site(feed_url)
    entries = []
    for url, post in linked_posts:
        change_token = content.compute_digest([post.updated, post.content])
        if url and post_counts[url] == 1:
            is_own = get_site(url) == site
            metadata = FeedEntryMetadata(post.content, publisher=site if is_own else feed_url, is_own=is_own)
            entries.append(FeedEntry(url, change_token, metadata))
        elif post.content.title or post.content.text:
            fragment = re.search(r"#[!-~]{1,200}$", post.link.strip())
            anchor_url = url + fragment[0] if url and fragment else ""
            metadata = FeedEntryMetadata(post.content, publisher=site, is_own=True, anchor_url=anchor_url)
            name = f"{feed_url}#{content.compute_digest(post.identity)}"
            entries.append(FeedEntry(name, change_token, metadata, has_page=False))
    return entries
