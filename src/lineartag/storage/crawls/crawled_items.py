"""The items that the crawler reads and writes: their content, their URLs, and whether their page is gone.

The crawler stores a digest of each field that it writes, so that it never overwrites another writer's value.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from psycopg.rows import dict_row

from lineartag.crawling.content import ParsedPage, compute_digest
from lineartag.crawling.fingerprints import compute_band_keys
from lineartag.crawling.identity import KnownItem
from lineartag.records import MAX_URLS_PER_ITEM, Item, ItemTag
from lineartag.records.pages import Page
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, to_json_param
from lineartag.storage.catalogue.items import URL_HASHES, write_items
from lineartag.storage.messaging.transaction import Transaction
from lineartag.storage.pages.contents import write_pages

MAX_DUPLICATE_CANDIDATES = 200
CONTENT_FIELDS = ("title", "text", "summary", "image_url", "language", "publish_time")


class _WriteRecord(msgspec.Struct, rename={"category_priority": "trust"}):
    """What the crawler last wrote to an item, stored as JSON in `crawled_items.written`."""

    digests: dict[str, str] = {}
    categories: tuple[str, ...] = ()
    tag_keys: list[int] = []
    category_priority: int = 0


def find_items_by_url(connection: Connection, urls: Iterable[str]) -> dict[str, KnownItem]:
    """Return the item of each known URL. An item without URLs, such as one created by ratings, matches by its id."""
    keys = f"""
        select item_key from item_urls where hash = any({URL_HASHES})
        union all select key from items where id = any(array(select json_array_elements_text(%s)))
    """
    items = _read_items(connection, f"key = any(array({keys}))", [to_json_param(list(urls))] * 2)
    return {item.id: item for item in items if not item.urls} | {url: item for item in items for url in item.urls}


def find_near_duplicates(connection: Connection, signature: bytes) -> list[KnownItem]:
    """Return the items that share a band with `signature`. They are candidates, whose similarity is not checked."""
    if not signature:
        return []
    keys = f"select item_key from crawled_items where bands && %s::bigint[] limit {MAX_DUPLICATE_CANDIDATES}"
    return _read_items(connection, f"key = any(array({keys}))", [compute_band_keys(signature)])


def find_item_by_id(connection: Connection, item_id: str) -> KnownItem | None:
    return next(iter(_read_items(connection, "id = %s", [item_id])), None)


def attach_urls(transaction: Transaction, item: KnownItem, urls: Sequence[str], *, prepend: bool) -> None:
    """Add `urls` to `item`, and remove them from any other item.

    With `prepend` they precede the URLs that the crawler added earlier, but still follow the imported ones.
    """
    imported_urls = [url for url in item.urls if url not in item.added_urls]
    ordered_urls = [*imported_urls, *urls, *item.urls] if prepend else [*item.urls, *urls]
    new_urls = list(dict.fromkeys(ordered_urls))[:MAX_URLS_PER_ITEM]
    if new_urls == item.urls:
        return
    owners = find_items_by_url(transaction.connection, new_urls)
    others = {owners[url].id: owners[url] for url in new_urls if url in owners and owners[url].key != item.key}
    updates = [Item(other.id, urls=[url for url in other.urls if url not in new_urls]) for other in others.values()]
    write_items(transaction, [*updates, Item(item.id, urls=new_urls)])
    query = "update crawled_items set added_urls = %s where item_key = %s"
    transaction.connection.execute(query, [[url for url in new_urls if url not in imported_urls], item.key])


def mark_gone(transaction: Transaction, item: KnownItem) -> None:
    """Hide an item whose page is gone. An item that is already marked is skipped: an operator may have unhidden it."""
    query = """
        update crawled_items set is_gone = true, is_hidden_as_gone = not hidden from items
        where key = %s and item_key = key and not is_gone returning is_hidden_as_gone
    """
    if fetch_value(transaction.connection, query, [item.key]):
        write_items(transaction, [Item(item.id, hidden=True)])


def clear_gone(transaction: Transaction, item: KnownItem) -> None:
    """Record that the item's page exists again, and unhide the item if it was `mark_gone` that hid it."""
    connection = transaction.connection
    if fetch_value(connection, "select is_hidden_as_gone from crawled_items where item_key = %s", [item.key]):
        write_items(transaction, [Item(item.id, hidden=False)])
    query = "update crawled_items set is_gone = false, is_hidden_as_gone = false where item_key = %s"
    connection.execute(query, [item.key])


def _read_items(connection: Connection, condition: str, parameters: Sequence[Any]) -> list[KnownItem]:
    query = f"""
        select key, id, title, array(select url from item_urls where item_key = key order by position),
            source_url, coalesce(added_urls, '{{}}'), coalesce(signature, ''), coalesce(is_gone, false)
        from items left join crawled_items on item_key = key where {condition} order by key
    """
    return [KnownItem(*row) for row in connection.execute(query, parameters, prepare=False)]


def write_parsed_page(transaction: Transaction, item_id: str, source_url: str, page: ParsedPage) -> bool:
    """Create or update the item `item_id` from `page`, and return whether its content changed."""
    connection = transaction.connection
    stored = _read_content(connection, item_id)
    record = msgspec.convert(stored.get("written") or {}, _WriteRecord)
    changes: dict[str, Any] = {}
    for name in CONTENT_FIELDS:
        old = stored.get(name) or None
        new = getattr(page.content, name)
        if name in page.overrides or (new and compute_digest(old) == record.digests.get(name, compute_digest(None))):
            # An empty digest protects the caller's value from later fetches. Text is exempt, as every upload has it.
            record.digests[name] = "" if name in page.overrides and name != "text" else compute_digest(new)
            if new != old:
                changes[name] = new
    uses_categories = not page.tags and _can_write_categories(connection, stored, record, page)
    if page.tags or uses_categories:
        changes["tags"] = [ItemTag(name) for name in page.tags or page.content.categories]
    has_changed = bool(changes)
    if has_changed or stored.get("text") is None:
        text = changes.pop("text", stored.get("text") or "")
        item = Item(item_id, title=changes.pop("title", stored.get("title") or ""), **changes)
        write_pages(transaction, [Page(item, text, publisher=page.publisher if uses_categories else "")])
        stored = _read_content(connection, item_id)
    if uses_categories:
        record = _WriteRecord(record.digests, page.content.categories, stored["tag_keys"], page.category_priority)
    query = """
        insert into crawled_items (item_key, source_url, added_urls, written, signature, bands)
        values (%s, %s, '{}', %s, %s, %s::bigint[]) on conflict (item_key) do update set
            source_url = excluded.source_url, written = excluded.written,
            signature = excluded.signature, bands = excluded.bands
    """
    bands = compute_band_keys(page.signature)
    connection.execute(query, [stored["key"], source_url, to_json_param(record), page.signature, bands])
    return has_changed


def _can_write_categories(connection: Connection, item: dict[str, Any], record: _WriteRecord, page: ParsedPage) -> bool:
    """Return whether the categories have changed, have at least the last ones' priority, and replace no one's edit."""
    is_outranked = record.categories and page.category_priority < record.category_priority
    if page.content.categories == record.categories or is_outranked:
        return False
    query = "select meaning from tags where key = any(%s::integer[]) and meaning is not null"
    return set(fetch_column(connection, query, [record.tag_keys])) == set(item.get("tag_keys", ()))


def _read_content(connection: Connection, item_id: str) -> dict[str, Any]:
    query = f"""
        select key, {", ".join(CONTENT_FIELDS)}, written,
            array(select tag_key from item_tags where item_key = key and source = 'applied') as tag_keys
        from items left join pages on pages.item_key = key left join crawled_items on crawled_items.item_key = key
        where id = %s
    """
    return connection.cursor(row_factory=dict_row).execute(query, [item_id]).fetchone() or {}
