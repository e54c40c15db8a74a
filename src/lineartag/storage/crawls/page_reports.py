"""Reports of each page's combined crawling and tagging state."""

from collections.abc import Collection, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from lineartag.crawling.urls import list_name_variants
from lineartag.storage.backends.postgres import Connection, Parameters, fetch_dict, to_json_param
from lineartag.storage.catalogue.items import URL_HASH, URL_HASHES
from lineartag.storage.catalogue.page_states import IS_DEAD_LETTER
from lineartag.storage.catalogue.tags import check_all_found
from lineartag.storage.crawls.crawl_queue import IS_DELETED


class IntakeState(StrEnum):
    QUEUED = "queued"
    RETRYING = "retrying"
    TAGGING = "tagging"
    TAGGED = "tagged"
    UNTAGGED = "untagged"
    FAILED = "failed"
    REFUSED = "refused"
    GONE = "gone"


class PageReport(NamedTuple):
    # The pagination key, which decreases along a list.
    position: int
    name: str
    state: IntakeState
    reason: str
    item_id: str
    title: str
    tags: list[str]
    feed_url: str
    fetch_time: datetime | None
    next_fetch_time: datetime | None


# Sorts crawled pages before the pages that were written directly.
_CRAWL_POSITION_OFFSET = 1 << 32
_TAGGING_STATE = f"""
    case when pages.state <> 'pending' then pages.state when {IS_DEAD_LETTER} then 'failed' else 'tagging' end
"""
_TAGGING_REASON = "coalesce((select reason from set_aside where topic = 'pages' and key = item_key), pages.reason)"
_CRAWL_STATE = f"""
    case when {IS_DELETED} then 'gone' when crawls.state = 'done' then {_TAGGING_STATE} else crawls.state end
"""
_CRAWLS = "crawls left join pages using (item_key) where not is_feed"
_UNCRAWLED_PAGES = "pages where not exists (select from crawls where item_key = pages.item_key)"
_CRAWL_COLUMNS = f"""
    key + {_CRAWL_POSITION_OFFSET} as position, url, {_CRAWL_STATE} as state,
    case
        when {IS_DELETED} then 'Its item was deleted. Submit it again to bring it back.'
        when crawls.state = 'done' then trim(remark || ' ' || {_TAGGING_REASON}) else crawls.reason
    end as reason,
    item_key, feed_key, fetch_time, case when claim is null and not {IS_DELETED} then due_time end as due_time
"""
_PAGE_COLUMNS = f"""
    item_key as position, null as url, {_TAGGING_STATE} as state, {_TAGGING_REASON} as reason,
    item_key, null::bigint as feed_key, null::timestamptz as fetch_time, null::timestamptz as due_time
"""


def read_reports(snapshot: Connection, names: Sequence[str]) -> list[PageReport]:
    """Return the report of each of `names`: URLs in any form, or item ids. Raise NotFoundError if one has none."""
    variants = {name: list_name_variants(name) for name in names}
    query = f"select {_CRAWL_COLUMNS} from {_CRAWLS} and hash = any({URL_HASHES})"
    urls = to_json_param([url for forms in variants.values() for url in forms])
    reports = {report.name: report for report in _query_reports(snapshot, query, [urls])}
    unmatched = [form for forms in variants.values() if reports.keys().isdisjoint(forms) for form in forms]
    if unmatched:
        reports |= _read_reports_by_item(snapshot, unmatched)
    # The earlier of a name's forms takes precedence.
    matches = {name: reports[form] for name, forms in variants.items() for form in reversed(forms) if form in reports}
    check_all_found("page", variants, matches)
    return [matches[name] for name in names]


def list_reports(
    snapshot: Connection, states: Collection[IntakeState], feed_key: int | None, before: int | None, limit: int
) -> list[PageReport]:
    """Return up to `limit` reports, newest first.

    Args:
        states: The states to include. Empty means all.
        feed_key: If set, include only this feed's pages.
        before: The `position` of the last report of the previous call, or None.
    """
    query = f"""
        (
            select {_CRAWL_COLUMNS} from {_CRAWLS} and (%(feed)s::bigint is null or feed_key = %(feed)s)
                and key < %(before)s - {_CRAWL_POSITION_OFFSET} and {_CRAWL_STATE} = any(%(states)s)
            order by key desc limit %(limit)s
        ) union all (
            select {_PAGE_COLUMNS} from {_UNCRAWLED_PAGES} and %(feed)s::bigint is null
                and item_key < %(before)s and {_TAGGING_STATE} = any(%(states)s)
            order by item_key desc limit %(limit)s
        ) order by position desc limit %(limit)s
    """
    state_names = [state.value for state in states or IntakeState]
    before = 1 << 62 if before is None else before
    return _query_reports(snapshot, query, {"feed": feed_key, "before": before, "states": state_names, "limit": limit})


def count_reports(snapshot: Connection, feed_key: int | None) -> dict[IntakeState, int]:
    """Count the pages of the feed `feed_key`, or all pages, by state. States without pages are omitted."""
    query = f"""
        select state, count(*) from (
            select {_CRAWL_STATE} as state from {_CRAWLS} and (%(feed)s::bigint is null or feed_key = %(feed)s)
            union all select {_TAGGING_STATE} from {_UNCRAWLED_PAGES} and %(feed)s::bigint is null
        ) as reports group by state
    """
    counts = fetch_dict(snapshot, query, {"feed": feed_key}, prepare=False)
    return {state: counts[state] for state in IntakeState if state in counts}


def _read_reports_by_item(snapshot: Connection, names: Sequence[str]) -> dict[str, PageReport]:
    """Return reports by item URL or id. Of an item's crawls, a successful one that is not a duplicate is preferred."""
    query = f"""
        with requested as (select url, {URL_HASH} as hash from json_array_elements_text(%s) as input (url))
        select requested.url, id, key from requested join item_urls using (hash) join items on key = item_key
        union all select url, id, key from requested join items on id = url
    """
    ids = snapshot.execute(query, [to_json_param(names)], prepare=False).fetchall()
    query = f"""
        (
            select distinct on (item_key) {_CRAWL_COLUMNS} from {_CRAWLS} and item_key = any(%(keys)s::integer[])
            order by item_key, crawls.state <> 'done', remark <> '', key
        ) union all select {_PAGE_COLUMNS} from {_UNCRAWLED_PAGES} and item_key = any(%(keys)s::integer[])
    """
    item_keys = [key for _, _, key in ids]
    reports = {report.item_id: report for report in _query_reports(snapshot, query, {"keys": item_keys})}
    return {name: reports[item] for name, item, _ in ids if item in reports}


def _query_reports(snapshot: Connection, query: str, parameters: Parameters) -> list[PageReport]:
    query = f"""
        select position, coalesce(report.url, items.id), state, reason, coalesce(id, ''), coalesce(items.title, ''),
            array(
                select name from item_tags join tags on tags.key = tag_key where item_key = items.key
                order by relevance desc, name
            ),
            coalesce(feeds.url, ''), fetch_time, due_time
        from ({query}) as report left join items on items.key = item_key left join feeds on feeds.key = feed_key
        order by position desc
    """
    rows = snapshot.execute(query, parameters, prepare=False)
    return [PageReport(position, name, IntakeState(state), *rest) for position, name, state, *rest in rows]
