"""The rules that decide which item a fetched page belongs to, and whether the page may update that item.

Only a primary URL updates an item: its first URL, or the URL that it was last fetched from. An alias never does, so a
page cannot take over an item by copying its text, declaring it as canonical or redirecting to it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from lineartag.crawling.content import ParsedPage
from lineartag.crawling.fingerprints import NEAR_DUPLICATE_SIMILARITY, estimate_similarity, split_words
from lineartag.crawling.urls import get_site

# The threshold for a page that a canonical link or an earlier fetch has already associated with the item.
RELATED_SIMILARITY = 0.5


class KnownItem(msgspec.Struct, frozen=True):
    """A stored item, with the crawler's state for it.

    Attributes:
        source_url: The URL that the item was last fetched from, or None if the crawler has never written it.
        added_urls: Those of `urls` that the crawler added.
        signature: The MinHash signature of the last fetched text.
        is_gone: The item's page no longer exists.
    """

    key: int
    id: str
    title: str
    urls: list[str]
    source_url: str | None
    added_urls: list[str]
    signature: bytes
    is_gone: bool

    def is_primary_url(self, url: str) -> bool:
        """Return whether the page at `url`, which is one of the item's URLs, may update the item."""
        return self.source_url is None or url == self.source_url or [url] == self.urls[:1]

    def can_reassign_url(self, url: str) -> bool:
        """Return whether `url` is an alias that the crawler added, which may move to another item."""
        return url in self.added_urls and not self.is_primary_url(url)


Owners = dict[str, KnownItem]  # By URL.


class ResolvedItem(NamedTuple):
    """The item that a page belongs to.

    Attributes:
        item: None if the page needs a new item.
        can_write: The page may update the item's content.
        is_duplicate: The page was matched by its text alone.
        urls: The page's URLs to add to the item, in order of preference.
    """

    item: KnownItem | None
    can_write: bool
    is_duplicate: bool = False
    urls: Sequence[str] = ()


def resolve_item(page: ParsedPage, chain: list[str], owners: Owners, candidates: list[KnownItem]) -> ResolvedItem:
    """Match `page` to an item by its final URL, its canonical URL, its redirects or its text, in that order.

    Args:
        chain: The page's redirect chain, which starts with the requested URL and is not empty.
        owners: The item of each of the page's URLs that has one.
        candidates: The items whose text may be a near-duplicate of the page's.
    """
    canonical_item = owners.get(page.canonical_url)
    # Some templates give every page of a site the same canonical link.
    is_plausible = not canonical_item or canonical_item.source_url is None or _is_related(page, canonical_item)
    resolved = _match_item(page, chain, owners, canonical_item if is_plausible else None, candidates)
    canonical_url = page.canonical_url if is_plausible or canonical_item == resolved.item else ""
    urls = dict.fromkeys(filter(None, [canonical_url, *reversed(chain)]))
    free_urls = [url for url in urls if owners.get(url) in (None, resolved.item) or owners[url].can_reassign_url(url)]
    return resolved._replace(urls=free_urls)


def _match_item(
    page: ParsedPage, chain: list[str], owners: Owners, canonical: KnownItem | None, candidates: list[KnownItem]
) -> ResolvedItem:
    final_url = chain[-1]
    owner = owners.get(final_url)
    if owner and not owner.can_reassign_url(final_url):
        return ResolvedItem(owner, can_write=owner.is_primary_url(final_url) or owner.is_gone)
    if canonical:
        return ResolvedItem(canonical, can_write=canonical.source_url is None or canonical.is_gone)
    for url in reversed(chain[:-1]):
        moved_item = owners.get(url)
        if moved_item and not moved_item.can_reassign_url(url):
            return ResolvedItem(moved_item, can_write=moved_item.is_primary_url(url) or moved_item.is_gone)
    duplicates = [item for item in candidates if _is_duplicate(page, final_url, item)]
    if owner and estimate_similarity(page.signature, owner.signature) >= RELATED_SIMILARITY:
        duplicates.insert(0, owner)
    for item in duplicates:
        if not item.is_gone:
            return ResolvedItem(item, can_write=False, is_duplicate=True)
        if _is_same_site(final_url, item):  # The page has moved without a redirect. Its item keeps its feedback.
            return ResolvedItem(item, can_write=True)
    return ResolvedItem(None, can_write=True)


def _is_related(page: ParsedPage, item: KnownItem) -> bool:
    return page.content.title == item.title or estimate_similarity(page.signature, item.signature) >= RELATED_SIMILARITY


def _is_duplicate(page: ParsedPage, url: str, item: KnownItem) -> bool:
    if estimate_similarity(page.signature, item.signature) < NEAR_DUPLICATE_SIMILARITY:
        return False
    # Different pages of one site can consist mostly of boilerplate, so their titles must match too.
    page_words = set(split_words(page.content.title))
    item_words = set(split_words(item.title))
    return page_words <= item_words or item_words <= page_words or not _is_same_site(url, item)


def _is_same_site(url: str, item: KnownItem) -> bool:
    return bool(item.source_url and get_site(url) == get_site(item.source_url))
