"""Subscriptions to feeds and sitemaps. Each has a row in the crawl queue, as does each sitemap of an index."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from lineartag.crawling.content import FeedEntry
from lineartag.crawling.urls import get_host
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, to_json_param
from lineartag.storage.catalogue.items import URL_HASH, URL_HASHES
from lineartag.storage.catalogue.tags import check_all_found
from lineartag.storage.crawls.crawl_queue import CrawlTask, Priority
from lineartag.storage.crawls.submissions import REQUEUE

DEFAULT_INTERVAL_SECONDS = 3_600
_HAS_URL = f"feeds.hash = any({URL_HASHES})"


class StoredFeed(NamedTuple):
    key: int
    url: str
    interval: timedelta
    title: str
    format: str
    state: str
    reason: str
    source_url: str
    page_count: int
    poll_time: datetime | None
    next_poll_time: datetime | None


def create_feeds(connection: Connection, intervals: Mapping[str, float | None]) -> None:
    """Subscribe to the normalized URLs in `intervals`, and queue a poll of each.

    The values are poll intervals in seconds. None keeps an existing feed's interval, and gives a new one the default.
    """
    query = f"""
        insert into feeds (hash, url, interval_seconds)
        select {URL_HASH}, url, {DEFAULT_INTERVAL_SECONDS} from json_array_elements_text(%s) as input (url)
        on conflict do nothing
    """
    connection.execute(query, [to_json_param(list(intervals))])
    rows = [{"url": url, "host": get_host(url), "seconds": seconds} for url, seconds in intervals.items()]
    query = f"""
        with input as (
            select {URL_HASH} as hash, * from json_to_recordset(%s) as input (url text, host text, seconds float8)
        ), timed as (
            update feeds set interval_seconds = seconds from input where feeds.hash = input.hash and seconds is not null
        )
        insert into crawls (hash, url, host, is_feed, feed_key, priority)
        select hash, input.url, host, true, key, {Priority.INTERACTIVE} from input join feeds using (hash)
        on conflict do nothing
    """
    connection.execute(query, [to_json_param(rows)])
    poll_feeds(connection, list(intervals))


def poll_feeds(connection: Connection, urls: Sequence[str]) -> None:
    """Queue an immediate poll of the feeds `urls` and of their sitemaps."""
    query = f"""
        update crawls set {REQUEUE}, priority = case when depth = 0 then {Priority.INTERACTIVE} else {Priority.FEED} end
        from feeds where is_feed and feed_key = feeds.key and {_HAS_URL}
    """
    connection.execute(query, [to_json_param(urls)])


def delete_feeds(connection: Connection, urls: Sequence[str]) -> int:
    """Delete the feeds `urls` and their pages that were never stored. Return the number of deleted feeds."""
    keys = fetch_column(connection, f"select key from feeds where {_HAS_URL}", [to_json_param(urls)])
    # In two steps: the first waits for any poll that is adding pages, and the second then sees them.
    connection.execute("delete from crawls where feed_key = any(%s) and is_feed", [keys])
    query = "delete from crawls where feed_key = any(%s) and not was_stored and given_url = '' and upload is null"
    connection.execute(query, [keys])
    return connection.execute("delete from feeds where key = any(%s)", [keys]).rowcount


def find_feeds(connection: Connection, urls: Sequence[str]) -> list[StoredFeed]:
    """Return the feeds `urls` in that order. Raise NotFoundError if one does not exist."""
    feeds = {feed.url: feed for feed in _read_feeds(connection, _HAS_URL, [to_json_param(urls)])}
    check_all_found("feed", urls, feeds)
    return [feeds[url] for url in urls]


def list_feeds(connection: Connection, after_key: int, limit: int) -> list[StoredFeed]:
    return _read_feeds(connection, "feeds.key > %s order by feeds.key limit %s", [after_key, limit])


def read_poll_interval(connection: Connection, task: CrawlTask) -> float:
    """Return the poll interval of the task's feed, in seconds."""
    return float(fetch_value(connection, "select interval_seconds from feeds where key = %s", [task.feed_key]))


def update_feed_metadata(connection: Connection, task: CrawlTask, title: str, format: str) -> None:
    connection.execute("update feeds set title = %s, format = %s where key = %s", [title, format, task.feed_key])


def replace_sitemaps(connection: Connection, index: CrawlTask, sitemaps: Sequence[FeedEntry]) -> None:
    """Make `sitemaps` the children of the sitemap index `index`, and queue those that are new or changed."""
    rows = [{"url": entry.name, "host": get_host(entry.name), "stamp": entry.change_token} for entry in sitemaps]
    query = f"""
        with input as (
            select distinct on (url) * from json_to_recordset(%(rows)s) as input (url text, host text, stamp text)
        ), dropped as (
            delete from crawls where parent_key = %(index)s and url not in (select url from input)
        )
        insert into crawls (hash, url, host, stamp, is_feed, feed_key, parent_key, depth, priority)
        select {URL_HASH}, url, host, stamp, true, %(feed)s, %(index)s, %(depth)s, {Priority.FEED} from input
        on conflict (feed_key, hash) where is_feed do update set {REQUEUE}, stamp = excluded.stamp
        where crawls.parent_key = excluded.parent_key and crawls.stamp <> excluded.stamp
    """
    parameters = {"rows": to_json_param(rows), "index": index.key, "feed": index.feed_key, "depth": index.depth + 1}
    connection.execute(query, parameters)


def _read_feeds(connection: Connection, condition: str, parameters: Sequence[Any]) -> list[StoredFeed]:
    query = f"""
        select feeds.key, feeds.url, make_interval(secs => interval_seconds), title, format,
            case worst.state when 'queued' then 'queued' when 'done' then 'active' else 'failing' end,
            case when worst.depth = 0 or message = '' then message else worst.url || ': ' || message end,
            root.source_url, (select count(*) from crawls where feed_key = feeds.key and not is_feed),
            root.fetch_time, case when root.claim is null then root.due_time end
        from feeds join crawls as root on root.is_feed and root.feed_key = feeds.key and root.hash = feeds.hash,
        lateral (
            select state, url, depth, case state when 'done' then remark else reason end as message
            from crawls where is_feed and feed_key = feeds.key
            order by state <> 'queued', state = 'done', remark = '', depth, key limit 1
        ) as worst
        where {condition}
    """
    return [StoredFeed(*row) for row in connection.execute(query, parameters)]
