"""Extraction of the main text and metadata from a fetched page, a feed entry or an upload."""

import logging

import py3langid
from lxml.html import HtmlElement
from msgspec.structs import replace
from trafilatura import extract, extract_metadata

from lineartag.crawling import markup
from lineartag.crawling.content import (
    MAX_SUMMARY_LENGTH,
    CategoryPriority,
    FeedEntryMetadata,
    PageContent,
    ParsedPage,
    Upload,
    clean_categories,
    clean_line,
    clean_text,
    parse_language_code,
    parse_past_time,
)
from lineartag.crawling.fingerprints import compute_signature
from lineartag.crawling.outcomes import CrawlError
from lineartag.crawling.soft_errors import raise_for_soft_error
from lineartag.crawling.urls import get_site, normalize_url, redirects_to_root, resolve_link

# Templates often declare the wrong language, so it is detected for any text of at least this length.
MIN_LANGUAGE_SAMPLE_LENGTH = 200
MAX_LANGUAGE_SAMPLE_LENGTH = 3_000
MAX_DERIVED_TITLE_LENGTH = 100
NO_TEXT_MESSAGE = "The page has no text. It may show it only with JavaScript."
# The extensive search would use a copyright year as the date.
_DATE_OPTIONS = {"extensive_search": False, "original_date": True, "outputformat": "%Y-%m-%d"}
_PUBLISH_TIME_XPATH = (
    "//meta[@property='article:published_time' or @name='article:published_time']/@content"
    " | //*[@itemprop='datePublished']/@content | //*[@itemprop='datePublished']/@datetime"
)
_CATEGORY_XPATH = "//meta[@property='article:tag' or @property='article:section']/@content"

# These log every page that they cannot parse. The page's report already has that error.
for library in ("trafilatura", "htmldate"):
    logging.getLogger(library).setLevel(logging.CRITICAL)


def parse_page(document: HtmlElement | str, url: str, entry: FeedEntryMetadata | None) -> ParsedPage:
    """Extract the content of a fetched page. Raise CrawlError if it has no text or is a soft error.

    Args:
        document: An HTML tree, or plain text.
        url: The final URL, after redirects.
        entry: The page's feed entry, which fills the empty fields.
    """
    content, canonical_url = _extract_content(document, url)
    if not entry:
        return _build_page(content, canonical_url, get_site(url))
    content = content.merge(entry.content)
    # A redirect may have left the feed's site.
    if not (entry.is_own and entry.publisher == get_site(url)):
        return _build_page(content, canonical_url, entry.publisher, CategoryPriority.OTHER_FEED)
    # A page with far less text than its entry is a teaser, or its extraction failed. Feeds have more reliable times.
    text = entry.content.text if len(entry.content.text) > 2 * len(content.text) else content.text
    content = replace(content, text=text, publish_time=entry.content.publish_time or content.publish_time)
    return _build_page(content, canonical_url, entry.publisher, CategoryPriority.OWN_FEED)


def parse_feed_entry(entry: FeedEntryMetadata) -> ParsedPage:
    """Build a page from a feed entry alone, for when it has no page or the fetch failed."""
    priority = CategoryPriority.OWN_FEED if entry.is_own else CategoryPriority.OTHER_FEED
    return _build_page(entry.content, "", entry.publisher, priority)


def parse_upload(upload: Upload) -> ParsedPage:
    """Extract the content of `upload`. Raise CrawlError if it has no text or is a soft error."""
    url = upload.url and normalize_url(upload.url)
    html = upload.html
    document = markup.parse_html(markup.decode_html(html, upload.content_type, url)) if html else upload.text
    content, canonical_url = _extract_content(document, url)
    # Without a publisher, the tagger would treat the categories as the page's complete labels.
    content = replace(content, title=upload.title or content.title, categories=content.categories if url else ())
    page = _build_page(content, canonical_url, url and get_site(url))
    overrides = {name: getattr(upload, name) for name in ("title", "language") if getattr(upload, name)}
    return page._replace(content=replace(page.content, **overrides), overrides={"text", *overrides}, tags=upload.tags)


def _extract_content(document: HtmlElement | str, url: str) -> tuple[PageContent, str]:
    """Return the content and the canonical URL, which is empty if there is none."""
    if not isinstance(document, str):
        return _extract_html_content(document, url), markup.find_canonical_url(document, url)
    text = clean_text(document)
    if not text:
        raise CrawlError(NO_TEXT_MESSAGE)
    return PageContent(text=text), ""


def _extract_html_content(tree: HtmlElement, url: str) -> PageContent:
    text = clean_text(extract(tree, include_comments=False) or "")
    raise_for_soft_error(tree, text)
    _demote_site_headings(tree, url)
    metadata = extract_metadata(tree, url or None, dict(_DATE_OPTIONS), extensive=False)
    summary = clean_line(metadata.description, MAX_SUMMARY_LENGTH)
    if not (text or summary):
        raise CrawlError(NO_TEXT_MESSAGE)
    times = map(parse_past_time, [*tree.xpath(_PUBLISH_TIME_XPATH)[:1], metadata.date])
    return PageContent(
        title=clean_line(metadata.title),
        text=text or summary,
        summary=summary,
        image_url=resolve_link(markup.find_base_url(tree, url), metadata.image or ""),
        language=parse_language_code(metadata.language),
        publish_time=next(filter(None, times), None),
        categories=clean_categories(name for names in tree.xpath(_CATEGORY_XPATH) for name in names.split(",")),
    )


def _demote_site_headings(tree: HtmlElement, url: str) -> None:
    """Turn each h1 that links to the site's root into a div, or the site's name would be extracted as the title."""
    for heading in tree.xpath("//h1"):
        targets = (resolve_link(url, link) for link in heading.xpath("ancestor::a/@href | .//a/@href"))
        if any(target and redirects_to_root(url, target) for target in targets):
            heading.tag = "div"


def _build_page(
    content: PageContent, canonical_url: str, publisher: str, priority: CategoryPriority = CategoryPriority.PAGE
) -> ParsedPage:
    """Detect the language, derive a missing title or summary from the start of the text, and compute the signature."""
    sample = f"{content.title}\n{content.text[:MAX_LANGUAGE_SAMPLE_LENGTH]}"
    body = content.text.removeprefix(content.title).strip()
    content = replace(
        content,
        language=py3langid.classify(sample)[0] if len(sample) >= MIN_LANGUAGE_SAMPLE_LENGTH else content.language,
        title=content.title or clean_line(body.partition("\n")[0], MAX_DERIVED_TITLE_LENGTH),
        summary=content.summary or clean_line(body, MAX_SUMMARY_LENGTH),
    )
    return ParsedPage(content, compute_signature(content.text), canonical_url, publisher, priority)
