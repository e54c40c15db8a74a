"""Submits URLs, documents and feeds to the crawler, and reports their progress."""

from collections.abc import Collection, Sequence

from lineartag.crawling.content import Upload
from lineartag.crawling.urls import normalize_url
from lineartag.errors import map_not_found_to_fields, prefix_error_field
from lineartag.storage.crawls import feeds, submissions
from lineartag.storage.crawls.page_reports import IntakeState, PageReport, count_reports, list_reports, read_reports
from lineartag.storage.store import Store


def submit_urls(store: Store, urls: Sequence[str]) -> list[PageReport]:
    with store.write() as transaction:
        return read_reports(transaction.connection, submissions.submit_urls(transaction, urls))


def submit_uploads(store: Store, uploads: Sequence[Upload]) -> list[PageReport]:
    with store.write() as transaction:
        return read_reports(transaction.connection, submissions.submit_uploads(transaction, uploads))


def list_page_reports(
    store: Store, states: Collection[IntakeState], feed_url: str, before: int | None, limit: int
) -> tuple[list[PageReport], dict[IntakeState, int]]:
    """Return up to `limit` reports that precede the position `before`. An empty `states` or `feed_url` matches any.

    The second result is the number of pages in each state. It is computed only if `before` is None.
    """
    with store.database.snapshot() as snapshot:
        with prefix_error_field("feed_url"):
            feed_key = feeds.find_feeds(snapshot, [normalize_url(feed_url)])[0].key if feed_url else None
        reports = list_reports(snapshot, states, feed_key, before, limit)
        return reports, count_reports(snapshot, feed_key) if before is None else {}


def create_feeds(store: Store, subscriptions: Sequence[tuple[str, float | None]]) -> list[feeds.StoredFeed]:
    """Subscribe to each normalised URL, with its poll interval in seconds if one is given."""
    with store.database.transaction() as connection:
        feeds.create_feeds(connection, dict(subscriptions))
        return feeds.find_feeds(connection, [url for url, _ in subscriptions])


def poll_feeds(store: Store, urls: Sequence[str]) -> list[feeds.StoredFeed]:
    """Queue the feeds with the normalised `urls` to be fetched now."""
    with store.database.transaction() as connection, map_not_found_to_fields("urls[{}]", urls):
        feeds.poll_feeds(connection, urls)
        return feeds.find_feeds(connection, urls)
