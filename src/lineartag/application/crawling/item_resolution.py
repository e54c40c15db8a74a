"""Storing a parsed page in the catalogue: as a new item, as an update of an item, or as an alias of one."""

import itertools
from typing import NamedTuple

from lineartag.crawling.content import ParsedPage, compute_digest
from lineartag.crawling.fingerprints import NEAR_DUPLICATE_SIMILARITY, estimate_similarity
from lineartag.crawling.identity import Owners, ResolvedItem, resolve_item
from lineartag.errors import InvalidInputError, quote
from lineartag.records import MAX_ID_LENGTH
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.crawls import crawled_items
from lineartag.storage.crawls.crawl_queue import CrawlTask, requeue_other_urls
from lineartag.storage.crawls.crawled_items import find_item_by_id, find_items_by_url
from lineartag.storage.messaging.transaction import Transaction

DUPLICATE_MESSAGE = "It has the same text as its item's page, and was folded into it."


class StoreResult(NamedTuple):
    """The fields are arguments of `finish_task`."""

    item_key: int
    has_changed: bool
    remark: str


def store_page(transaction: Transaction, task: CrawlTask, page: ParsedPage) -> StoreResult:
    """Resolve `page` to an item, and update that item's URLs and, if the page may, its content.

    The caller must have locked the catalogue and the task.
    """
    connection = transaction.connection
    chain = task.redirect_chain
    owners = _find_owners(connection, task, [*chain, page.canonical_url])
    item_id, (old_item, can_write, is_duplicate, urls) = _match_page(connection, task, page, owners)
    has_changed = can_write and crawled_items.write_parsed_page(transaction, item_id, chain[-1] if chain else "", page)
    item = find_item_by_id(connection, item_id)
    assert item
    crawled_items.attach_urls(transaction, item, urls, prepend=can_write)
    if old_item and can_write and old_item.is_gone:
        crawled_items.clear_gone(transaction, old_item)
    if old_item and has_changed and estimate_similarity(old_item.signature, page.signature) < NEAR_DUPLICATE_SIMILARITY:
        requeue_other_urls(connection, task, old_item.key)
    for url in () if task.is_temporary else chain[:-1]:
        owner = owners.get(url)
        # The crawler created an item for this URL, which now redirects permanently to another item's page.
        if owner and owner.key != item.key and owner.is_primary_url(url) and url in owner.added_urls:
            crawled_items.mark_gone(transaction, owner)
    return StoreResult(item.key, has_changed, DUPLICATE_MESSAGE if is_duplicate else "")


def mark_page_gone(transaction: Transaction, task: CrawlTask) -> int | None:
    """Mark as gone the crawled item whose primary URL the task fetched. Return the key of the task's item, if any."""
    owners = _find_owners(transaction.connection, task, task.redirect_chain)
    for url in reversed([task.input_url, *task.redirect_chain]):
        item = owners.get(url)
        if item and item.source_url is not None and item.is_primary_url(url):
            if not item.is_gone:
                crawled_items.mark_gone(transaction, item)
                requeue_other_urls(transaction.connection, task, item.key)
            return item.key
    return task.item_key


def has_item(connection: Connection, task: CrawlTask) -> bool:
    """Return whether the task has stored an item before, or an item has its URL."""
    return task.item_key is not None or task.url in _find_owners(connection, task, [task.url])


def _find_owners(connection: Connection, task: CrawlTask, urls: list[str]) -> Owners:
    """Return the item of each of `urls`. An item that has the URL as submitted also owns its normalized form."""
    input_url = task.upload.url if task.upload else task.input_url
    owners = find_items_by_url(connection, [*urls, input_url])
    if input_url in owners and task.redirect_chain:
        owners.setdefault(task.redirect_chain[0], owners[input_url])
    return owners


def _match_page(connection: Connection, task: CrawlTask, page: ParsedPage, owners: Owners) -> tuple[str, ResolvedItem]:
    """Return the id of the page's item, which may not exist yet, and the resolution."""
    upload = task.upload
    if (upload and upload.id) or not task.redirect_chain:
        # The task's name is the id. Feed entries without a page are often short and similar, so are not deduplicated.
        item_id = _to_item_id(task.url)
        anchor = task.entry.anchor_url if task.entry and not upload else ""
        urls = [anchor] if anchor and anchor not in find_items_by_url(connection, [anchor]) else task.redirect_chain
        for url in task.redirect_chain:
            owner = owners.get(url)
            if owner and owner.id != item_id and owner.urls and not owner.can_reassign_url(url):
                raise InvalidInputError(f"{quote(url)} is the URL of item {quote(owner.id)}")
        return item_id, ResolvedItem(find_item_by_id(connection, item_id), can_write=True, urls=urls)
    has_tags = bool(upload and upload.tags)  # Deduplication would discard the caller's tags.
    candidates = [] if has_tags else crawled_items.find_near_duplicates(connection, page.signature)
    resolved = resolve_item(page, task.redirect_chain, owners, candidates)
    if resolved.item:
        return resolved.item.id, resolved._replace(can_write=resolved.can_write or has_tags)
    # Ids are immutable, so the URL may still be the id of an item that no longer has that URL.
    ids = (_to_item_id(resolved.urls[0] + (f"#{number}" if number > 1 else "")) for number in itertools.count(1))
    return next(item_id for item_id in ids if not find_item_by_id(connection, item_id)), resolved


def _to_item_id(name: str) -> str:
    return name if len(name) <= MAX_ID_LENGTH else compute_digest(name)
