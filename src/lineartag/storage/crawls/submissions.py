"""Adding URLs, uploads and feed entries to the crawl queue. Rows are locked in URL order, to prevent deadlocks."""

from collections.abc import Sequence

import msgspec

from lineartag.crawling.content import FeedEntry, Upload
from lineartag.crawling.urls import get_host, normalize_url
from lineartag.storage.backends.postgres import Connection, to_json_param
from lineartag.storage.catalogue.items import URL_HASH
from lineartag.storage.crawls.crawl_queue import IS_DELETED, Priority
from lineartag.storage.messaging.transaction import Transaction

# A larger submission is a bulk job, and has a lower priority than interactive requests.
MAX_INTERACTIVE_URLS = 20
# A task that is leased keeps its lease, so that it does not run twice.
REQUEUE = """
    state = 'queued', reason = '', attempts = 0, ready = crawls.claim is null,
    due_time = case when crawls.claim is not null then crawls.due_time end
"""
_REVOKE_AND_REQUEUE = "state = 'queued', reason = '', attempts = 0, ready = true, due_time = null, claim = null"


def submit_urls(transaction: Transaction, urls: Sequence[str]) -> list[str]:
    """Queue `urls` for an immediate fetch, even if they are known. Return their names, for `read_reports`."""
    names = [normalize_url(url) for url in urls]
    inputs = dict(zip(names, urls, strict=True))
    rows = [{"url": name, "given_url": url.strip(), "host": get_host(name)} for name, url in inputs.items()]
    query = f"""
        insert into crawls (hash, url, given_url, host, priority)
        select {URL_HASH}, url, given_url, host, %s
        from json_to_recordset(%s) as input (url text, given_url text, host text) order by url
        on conflict (hash) where not is_feed do update set {REQUEUE},
            priority = greatest(crawls.priority, excluded.priority), given_url = excluded.given_url,
            host = case when crawls.host = '' and crawls.upload is null then excluded.host else crawls.host end,
            was_stored = crawls.item_key is not null,
            source_url = case when crawls.item_key is null then '' else crawls.source_url end
    """
    transaction.connection.execute(query, [_get_priority(len(urls)), to_json_param(rows)])
    return names


def submit_uploads(transaction: Transaction, uploads: Sequence[Upload]) -> list[str]:
    """Queue `uploads`, each replacing any task with the same name. Return their names, for `read_reports`."""
    names = [upload.name for upload in uploads]
    latest = dict(zip(names, uploads, strict=True))
    query = f"""
        insert into crawls (hash, url, upload, host, priority)
        select {URL_HASH}, url, upload, '', %s from unnest(%s::text[], %b::bytea[]) as input (url, upload) order by url
        on conflict (hash) where not is_feed do update set {_REVOKE_AND_REQUEUE},
            priority = excluded.priority, upload = excluded.upload, host = '', redirects = '{{}}', source_url = '',
            was_stored = crawls.item_key is not null
    """
    payloads = [msgspec.msgpack.encode(upload) for upload in latest.values()]
    transaction.connection.execute(query, [_get_priority(len(uploads)), list(latest), payloads])
    return names


def enqueue_entries(connection: Connection, feed_key: int, entries: Sequence[FeedEntry]) -> None:
    """Queue those of `entries` that are new or changed.

    A page moves to this feed only if this one ranks higher: a feed of its own site, then another feed, then a sitemap.
    """
    rows = [
        {
            "url": entry.name,
            "host": get_host(entry.name) if entry.has_page else "",
            "stamp": entry.change_token,
            "listing": entry.metadata and msgspec.msgpack.encode(entry.metadata).hex(),
            "is_own": bool(entry.metadata and entry.metadata.is_own),
            "priority": Priority.FEED if entry.metadata else Priority.SITEMAP,
        }
        for entry in {entry.name: entry for entry in reversed(entries)}.values()
    ]
    query = f"""
        insert into crawls (hash, url, host, stamp, listing, is_own_listing, priority, feed_key)
        select {URL_HASH}, url, host, stamp, decode(listing, 'hex'), is_own, priority, %s
        from json_to_recordset(%s)
            as input (url text, host text, stamp text, listing text, is_own boolean, priority integer)
        order by url
        on conflict (hash) where not is_feed do update set {_REVOKE_AND_REQUEUE},
            priority = greatest(crawls.priority, excluded.priority), feed_key = excluded.feed_key,
            host = excluded.host, redirects = '{{}}', stamp = excluded.stamp,
            listing = coalesce(excluded.listing, crawls.listing),
            is_own_listing = excluded.is_own_listing or excluded.listing is null and crawls.is_own_listing,
            -- New categories are written with the page, so it must be parsed even if it is unchanged.
            source_url = case when excluded.listing is null then crawls.source_url else '' end
        where not {IS_DELETED} and crawls.upload is null and case
            when crawls.feed_key = excluded.feed_key then crawls.stamp <> excluded.stamp
            else crawls.feed_key is null
                or (excluded.is_own_listing, excluded.listing is not null)
                    > (crawls.is_own_listing, crawls.listing is not null)
        end
    """
    connection.execute(query, [feed_key, to_json_param(rows)])


def _get_priority(count: int) -> int:
    return int(Priority.INTERACTIVE if count <= MAX_INTERACTIVE_URLS else Priority.BULK)
