"""Reading pages' tags with their origins and evidence, and the lists for review."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from psycopg.rows import namedtuple_row

from lineartag.records.pages import PageState, PageTag, ReviewDecision, TagOrigin
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.catalogue.page_states import require_page_keys

EXCERPT_LENGTH = 300


class ReviewCursor(NamedTuple):
    sort_key: float
    page_key: int
    tag_key: int


class NamedTag(NamedTuple):
    name: str
    tag: PageTag


class PageTags(NamedTuple):
    tags: list[NamedTag]
    state: PageState
    reason: str
    publisher: str
    version: int


class TagForReview(NamedTuple):
    item_id: str
    title: str
    url: str
    excerpt: str
    tag: NamedTag
    cursor: ReviewCursor


def read_page_tags(snapshot: Connection, item_id: str) -> PageTags:
    """Return the page's assigned tags, near misses and rejected tags, with its tagging state."""
    key = require_page_keys(snapshot, [item_id])[item_id]
    pair_query = """
        select %(key)s as page, tag_key as tag, 0 as sort_key from (
            select tag_key from item_tags where item_key = %(key)s
            union select tag_key from verdicts where item_key = %(key)s
            union select meaning from findings join tags on key = tag_key where item_key = %(key)s
        ) as related
    """
    tags = [row.tag for row in _read_pairs(snapshot, pair_query, {"key": key})]
    query = "select state, reason, publisher, coalesce(tagger_version, 0) from pages where item_key = %s"
    state, *details = snapshot.execute(query, [key]).fetchall()[0]
    return PageTags(sorted(tags, key=lambda named: named.tag.sort_key), PageState(state), *details)


def read_uncertain_tags(
    snapshot: Connection, tag_key: int | None, after: ReviewCursor | None, limit: int
) -> list[TagForReview]:
    """Return unreviewed predictions, nearest to a confidence of 0.5 first, optionally only those of `tag_key`.

    Topics are left out, because a topic's share is not a probability.
    """
    # Sorted first and then filtered row by row, so that the scan stops at the limit whatever Postgres has estimated.
    pair_query = """
        select * from (
            select item_key as page, tag_key as tag, abs(confidence - 0.5) as sort_key from findings
            where origin <> 'topic' and tag_key = coalesce(%(tag)s, tag_key) and abs(confidence - 0.5) >= %(sort_key)s
                and (abs(confidence - 0.5), item_key, tag_key) > (%(sort_key)s, %(page_key)s, %(tag_key)s)
            order by 3, 1, 2 offset 0
        ) as candidate
        where (
            select meaning = tags.key and not excluded and not hidden
                and not exists (select from item_tags where (item_key, tag_key, source) = (page, tag, 'applied'))
                and not exists (select from verdicts where (item_key, tag_key) = (page, tag))
            from tags, items where tags.key = tag and items.key = page
        )
        order by 3, 1, 2 limit %(limit)s
    """
    cursor = after or ReviewCursor(-1.0, 0, 0)
    return _read_pairs(snapshot, pair_query, cursor._asdict() | {"tag": tag_key, "limit": limit})


def read_reviewed_tags(snapshot: Connection, after: ReviewCursor | None, limit: int) -> list[TagForReview]:
    """Return the confirmed and rejected tags, newest first."""
    pair_query = """
        select item_key as page, tag_key as tag, -step as sort_key from verdicts
        where -step > %(sort_key)s order by 3 limit %(limit)s
    """
    return _read_pairs(snapshot, pair_query, {"sort_key": after.sort_key if after else -float("inf"), "limit": limit})


def _read_pairs(snapshot: Connection, pair_query: str, parameters: Mapping[str, Any]) -> list[TagForReview]:
    """`pair_query` selects the columns `page`, `tag` and `sort_key`."""
    query = f"""
        select sort_key::float, page, tag, items.id, title, tags.name, left(text, {EXCERPT_LENGTH}) as excerpt,
            coalesce((select url from item_urls where item_key = page order by position limit 1), '') as url,
            publisher, source, relevance, confirmed, origin, confidence, coalesce(words, '{{}}') as words
        from ({pair_query}) as pair
            join pages on pages.item_key = page join items on items.key = page join tags on tags.key = tag
            left join item_tags on (item_tags.item_key, item_tags.tag_key) = (page, tag)
            left join lateral (select * from verdicts where item_key = page and tag_key = tag) as review on true
            left join lateral (
                select origin, confidence, words from findings join tags on key = tag_key
                where item_key = page and meaning = tag order by confidence desc limit 1
            ) as prediction on true
        order by 1, 2, 3
    """
    rows: Any = snapshot.cursor(row_factory=namedtuple_row).execute(query, parameters, prepare=False)
    pairs = []
    for row in rows:
        tag = NamedTag(row.name, _build_tag(row))
        pairs.append(TagForReview(row.id, row.title, row.url, row.excerpt, tag, ReviewCursor(*row[:3])))
    return pairs


def _build_tag(row: Any) -> PageTag:
    if row.confirmed is not None:
        decision = ReviewDecision.CONFIRMED if row.confirmed else ReviewDecision.REJECTED
        return PageTag(row.tag, TagOrigin.REVIEW, float(row.confirmed), row.words, row.confirmed, decision)
    if row.source == "applied":
        origin = TagOrigin.PUBLISHER if row.publisher else TagOrigin.APPLIED
    else:
        origin = TagOrigin(row.origin or TagOrigin.MODEL)
    return PageTag(row.tag, origin, row.relevance or row.confidence or 0.0, row.words, row.source is not None)
