"""Review decisions: confirmations and rejections of tags on pages.

The column `written` keeps the relevance that the page's author gave the tag, so that a withdrawal can restore it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lineartag.errors import map_not_found_to_fields
from lineartag.records import TagSource
from lineartag.records.pages import ReviewDecision
from lineartag.storage.backends.postgres import to_array_param, to_json_param
from lineartag.storage.catalogue import item_tags
from lineartag.storage.catalogue.baselines import Subject, record_baselines
from lineartag.storage.catalogue.page_states import requeue_changed_pages, require_page_keys
from lineartag.storage.catalogue.tags import require_tag_keys
from lineartag.storage.messaging.transaction import Transaction


class Review(NamedTuple):
    item: str
    tag: str
    decision: ReviewDecision


def write_reviews(transaction: Transaction, reviews: Sequence[Review]) -> None:
    """Store `reviews`, and apply them to the pages' tags. The last review of a page and tag wins."""
    connection = transaction.connection
    transaction.lock_catalogue()
    item_ids = [review.item for review in reviews]
    with map_not_found_to_fields("reviews[{}].item_id", item_ids):
        page_keys = require_page_keys(connection, item_ids)
    tag_names = [review.tag for review in reviews]
    with map_not_found_to_fields("reviews[{}].tag", tag_names):
        tag_keys = require_tag_keys(connection, tag_names)
    record_baselines(transaction, Subject.ITEM, page_keys.values())
    query = """
        select item_key, tag_key, confirmed, coalesce(written, relevance)
        from (select * from verdicts where item_key = any(%(pages)s::integer[])) as reviewed
        full join (select * from item_tags where item_key = any(%(pages)s::integer[]) and source = 'applied') as applied
        using (item_key, tag_key)
    """
    rows = connection.execute(query, {"pages": to_array_param(page_keys.values())}, prepare=False)
    stored = {(page, tag): (confirmed, written) for page, tag, confirmed, written in rows}
    changes = []
    relevances: dict[int, dict[int, float]] = {}
    decisions = {(page_keys[review.item], tag_keys[review.tag]): review.decision for review in reviews}
    for (page, tag), decision in decisions.items():
        was_confirmed, written = stored.get((page, tag), (None, 0.0))
        confirmed = None if decision is ReviewDecision.WITHDRAWN else decision is ReviewDecision.CONFIRMED
        if confirmed is not was_confirmed:
            changes.append({"page": page, "tag": tag, "confirmed": confirmed, "written": written})
            relevances.setdefault(page, {})[tag] = written if confirmed is None else float(confirmed)
    query = """
        with change as (
            select * from json_to_recordset(%s) as change (page integer, tag integer, confirmed boolean, written real)
        ), replaced as (
            delete from tag_verdicts using change, tags where item_key = page and tag_key = key and meaning = tag
        )
        insert into tag_verdicts (item_key, tag_key, confirmed, written)
        select * from change where confirmed is not null
    """
    connection.execute(query, [to_json_param(changes)])
    _apply_relevances(transaction, relevances)


def enforce_reviews(transaction: Transaction) -> None:
    """Reapply the reviews that a tag merge has violated: a decision on either tag applies to the merged one."""
    query = """
        select item_key, tag_key, confirmed, source = 'applied' and not confirmed, relevance
        from verdicts left join item_tags using (item_key, tag_key)
        where case when confirmed then source is distinct from 'applied' else source is not null end
    """
    relevances: dict[int, dict[int, float]] = {}
    overridden: dict[int, dict[int, float]] = {}
    for page, tag, confirmed, overrides_author, relevance in transaction.connection.execute(query).fetchall():
        relevances.setdefault(page, {})[tag] = float(confirmed)
        if overrides_author:
            overridden.setdefault(page, {})[tag] = relevance
    if relevances:
        item_tags.record_overridden_relevances(transaction.connection, overridden)
        _apply_relevances(transaction, relevances)


def _apply_relevances(transaction: Transaction, relevances: item_tags.Relevances) -> None:
    changes = item_tags.store_item_tags(transaction, relevances, TagSource.APPLIED, keep_others=True)
    item_tags.publish_item_changes(transaction, changes)
    requeue_changed_pages(transaction, list(relevances), relevances)
