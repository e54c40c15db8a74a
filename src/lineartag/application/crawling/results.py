"""Recording the result of a crawl task. Each result is one transaction that checks the lease, so it applies once."""

import random
from typing import Any

from msgspec.structs import asdict, replace

from lineartag.application.crawling.item_resolution import has_item, mark_page_gone, store_page
from lineartag.crawling.content import ParsedPage
from lineartag.crawling.feeds import MAX_ENTRIES, ParsedFeed
from lineartag.crawling.outcomes import DAY, HOUR, MAX_ATTEMPTS, MAX_INTERVAL_SECONDS, CrawlError, CrawlState
from lineartag.crawling.parsing import parse_feed_entry
from lineartag.runtime.logs import log
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.crawls import feeds
from lineartag.storage.crawls.crawl_queue import CrawlTask, Validators, finish_task, lock_catalogue_and_task, lock_task
from lineartag.storage.crawls.submissions import enqueue_entries
from lineartag.storage.store import Store

# The backoff is 2 s after the first attempt and 8,192 s after the seventh, plus up to 25% of jitter.
FIRST_RETRY_SECONDS = 2
BACKOFF_FACTOR = 4
# The sitemap protocol forbids nested indexes, but they are common.
MAX_INDEX_DEPTH = 2


def record_page(store: Store, task: CrawlTask, page: ParsedPage, validators: Validators) -> None:
    """Store `page` and schedule its recheck."""
    with store.write() as transaction:
        if lock_catalogue_and_task(transaction.connection, task):
            result = store_page(transaction, task, page)
            interval = _compute_recheck_interval(CrawlState.DONE, 0 if result.has_changed else task.unchanged_seconds)
            columns = result._asdict() | asdict(validators) | {"was_stored": True, "is_abridged": False}
            finish_task(transaction.connection, task, CrawlState.DONE, interval if task.host else None, **columns)
            if result.has_changed:
                log.info("Stored %s", task.url)


def record_unchanged(store: Store, task: CrawlTask) -> None:
    """Schedule the next fetch of a page or feed that has not changed."""
    with store.database.transaction() as connection:
        if lock_task(connection, task):
            finish_task(connection, task, CrawlState.DONE, _compute_interval(connection, task, CrawlState.DONE))


def record_feed(store: Store, task: CrawlTask, feed: ParsedFeed, validators: Validators) -> None:
    """Enqueue the new and changed entries and sitemaps of `feed`, and schedule its next poll."""
    if feed.sitemaps and task.depth >= MAX_INDEX_DEPTH:
        raise CrawlError(f"Sitemap indexes are nested more than {MAX_INDEX_DEPTH} deep.")
    is_truncated = max(len(feed.entries), len(feed.sitemaps)) > MAX_ENTRIES
    with store.database.transaction() as connection:
        if task.feed_key is not None and lock_task(connection, task):
            if not task.depth:
                feeds.update_feed_metadata(connection, task, feed.title, feed.format)
            feeds.replace_sitemaps(connection, task, feed.sitemaps[:MAX_ENTRIES])
            enqueue_entries(connection, task.feed_key, feed.entries[:MAX_ENTRIES])
            remark = f"Only its first {MAX_ENTRIES:,} entries are read." if is_truncated else ""
            interval = feeds.read_poll_interval(connection, task)
            finish_task(connection, task, CrawlState.DONE, interval, remark=remark, **asdict(validators))


def record_failure(store: Store, task: CrawlTask, error: CrawlError) -> None:
    """Record `error` and schedule any retry. Hide the item of a page that is gone, or fall back on its feed entry."""
    reason = f"{error} It was redirected to {task.target_url}" if task.redirects else str(error)
    with store.write() as transaction:
        connection = transaction.connection
        if not lock_catalogue_and_task(connection, task):
            return
        columns: dict[str, Any] = {}
        if error.state is CrawlState.GONE and task.host and not task.is_feed:
            task = replace(task, item_key=mark_page_gone(transaction, task))
            # Discard the validators: if the page returns, it must be parsed even if it is unchanged.
            columns = {"source_url": "", "item_key": task.item_key, "was_stored": task.item_key is not None}
        state = _get_failure_state(task, error)
        delay = _compute_interval(connection, task, state)
        if state is CrawlState.RETRYING:
            backoff = FIRST_RETRY_SECONDS * BACKOFF_FACTOR ** (task.attempts - 1) * random.uniform(1, 1.25)
            delay = min(backoff, delay or backoff)
            columns = {"attempts": task.attempts, "priority": task.priority}
        elif state is not task.state:
            log.info("%s: %s", task.url, reason)
        delay = delay and max(delay, error.retry_after_seconds)
        if task.entry and _can_use_entry(task, error) and (task.is_abridged or not has_item(connection, task)):
            result = store_page(transaction, replace(task, redirects=[]), parse_feed_entry(task.entry))
            columns |= result._asdict() | {"was_stored": True, "is_abridged": True}
            columns["remark"] = f"Only the content of its feed entry is stored. {reason}"
            finish_task(connection, task, CrawlState.DONE, delay or _compute_recheck_interval(state, 0), **columns)
        else:
            is_newly_gone = _is_newly_gone(task, state)
            finish_task(connection, task, state, delay, has_changed=is_newly_gone, reason=reason, **columns)


def _get_failure_state(task: CrawlTask, error: CrawlError) -> CrawlState:
    retries_exhausted = error.state is CrawlState.RETRYING and task.attempts >= MAX_ATTEMPTS
    never_existed = error.state is CrawlState.GONE and task.item_key is None
    return CrawlState.FAILED if retries_exhausted or never_existed or not task.host else error.state


def _can_use_entry(task: CrawlTask, error: CrawlError) -> bool:
    """Return whether the task's feed entry may be stored in place of the page that failed."""
    has_content = task.entry and (task.entry.content.title or task.entry.content.text)
    return bool(has_content and task.host) and error.state in (CrawlState.FAILED, CrawlState.RETRYING)


def _is_newly_gone(task: CrawlTask, state: CrawlState) -> bool:
    return state is CrawlState.GONE and task.state is not CrawlState.GONE


def _compute_interval(connection: Connection, task: CrawlTask, state: CrawlState) -> float | None:
    """Return the seconds until the next regular poll or recheck, or None if there is none."""
    if task.is_feed:
        return feeds.read_poll_interval(connection, task)
    if task.item_key is None or not task.host:
        return None
    return _compute_recheck_interval(state, 0 if _is_newly_gone(task, state) else task.unchanged_seconds)


def _compute_recheck_interval(state: CrawlState, unchanged_seconds: float) -> float:
    """Return `unchanged_seconds`, clamped. The minimum is lower for a page that is gone, as it may return soon."""
    return min(max(unchanged_seconds, HOUR if state is CrawlState.GONE else DAY), MAX_INTERVAL_SECONDS)
