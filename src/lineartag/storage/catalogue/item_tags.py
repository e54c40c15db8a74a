"""The `item_tags` table: the applied and predicted tags of items."""

from collections.abc import Collection, Mapping

import numpy as np

from lineartag.records import TagSource
from lineartag.storage.backends.postgres import Connection, fetch_column, iter_chunks, to_array_param, to_json_param
from lineartag.storage.messaging.transaction import Topic, Transaction

ITEMS_PER_STATEMENT = 5_000
# Postgres rejects a smaller `real` as an underflow, so it is stored as 0.
MIN_RELEVANCE = float(np.finfo(np.float32).tiny)

Relevances = Mapping[int, Mapping[int, float]]  # By item key, then by tag key.

_STORE_ITEM_TAGS = """
    with input as (
        select item as item_key, meaning as tag_key, max(relevance) as relevance
        from json_to_recordset(%(pairs)s) as pair (item integer, tag integer, relevance real) join tags on key = tag
        where meaning is not null and (%(source)s = 'applied' or (item, meaning) not in (
            select item_key, tag_key from item_tags
            where item_key = any(%(items)s::integer[]) and source = 'applied'
            union all select item_key, tag_key from verdicts where item_key = any(%(items)s::integer[])
        ))
        group by item, meaning
    ), stale as (
        select item_key, tag_key from item_tags as old left join input using (item_key, tag_key)
        where item_key = any(%(items)s::integer[])
            and coalesce(input.relevance = 0, old.source = %(source)s and not %(keep)s)
    ), deleted as (
        delete from item_tags where (item_key, tag_key) in (select * from stale) returning item_key
    ), written as (
        insert into item_tags select item_key, tag_key, %(source)s, relevance from input where relevance > 0
        on conflict (item_key, tag_key) do update set source = excluded.source, relevance = excluded.relevance
        where (item_tags.source, item_tags.relevance) <> (excluded.source, excluded.relevance)
        returning item_key
    )
    select item_key from deleted union select item_key from written
"""


def replace_item_tags(
    transaction: Transaction, relevances: Relevances, source: TagSource, *, keep_others: bool = False
) -> set[int]:
    """Replace the tags that the items have from `source`, and return the keys of the items that changed.

    Review decisions override applied tags, and both override predicted ones. A merged tag is replaced by its target,
    and a deleted tag is ignored.

    Args:
        transaction: The transaction, which takes the catalogue's lock.
        relevances: The new tags of each item. A relevance of 0 removes the tag.
        source: The source of the new tags.
        keep_others: Keep the item's tags that are not in `relevances`.
    """
    transaction.lock_catalogue()
    changed_items: set[int] = set()
    if source is TagSource.APPLIED:
        relevances, changed_items = _apply_reviews(transaction.connection, relevances, keep_others)
    return store_item_tags(transaction, relevances, source, keep_others=keep_others) | changed_items


def store_item_tags(
    transaction: Transaction, relevances: Relevances, source: TagSource, *, keep_others: bool
) -> set[int]:
    """Do as `replace_item_tags`, for applied `relevances` that already reflect the review decisions."""
    transaction.lock_catalogue()
    changed_items: set[int] = set()
    for items in iter_chunks(list(relevances), ITEMS_PER_STATEMENT):
        pairs = _to_pairs_param(relevances, items)
        parameters = {"pairs": pairs, "items": to_array_param(items), "source": source.value, "keep": keep_others}
        changed_items.update(fetch_column(transaction.connection, _STORE_ITEM_TAGS, parameters, prepare=False))
    query = "delete from former_item_tags where item_key = any(%s::integer[])"
    transaction.connection.execute(query, [to_array_param(changed_items)], prepare=False)
    transaction.add_event(Topic.RETAGGED, changed_items)
    return changed_items


def publish_item_changes(transaction: Transaction, keys: Collection[int]) -> None:
    """Set the revision of the items `keys`, so that the recommenders reload them."""
    if keys:
        query = "update items set revision = %s where key = any(%s::integer[])"
        transaction.connection.execute(query, [transaction.lock_catalogue(), to_array_param(keys)], prepare=False)
        transaction.add_catalogue_event()


def record_overridden_relevances(connection: Connection, relevances: Relevances) -> set[int]:
    """Store `relevances` with the review decisions that override them. Return the keys of the items that changed."""
    query = """
        update tag_verdicts set written = pair.relevance
        from json_to_recordset(%s) as pair (item integer, tag integer, relevance real) join tags on meaning = tag
        where item_key = item and tag_key = key and written <> pair.relevance returning item_key
    """
    return set(fetch_column(connection, query, [_to_pairs_param(relevances, relevances)], prepare=False))


def _to_pairs_param(relevances: Relevances, items: Collection[int]) -> object:
    """Return the JSON parameter that has one record for each tag of `items`."""
    pairs = [
        {"item": item, "tag": tag, "relevance": relevance if relevance >= MIN_RELEVANCE else 0}
        for item in items
        for tag, relevance in relevances[item].items()
    ]
    return to_json_param(pairs)


def _apply_reviews(connection: Connection, relevances: Relevances, keep_others: bool) -> tuple[Relevances, set[int]]:
    """Return `relevances` with the review decisions applied, and the items whose overridden relevances changed."""
    query = """
        select item_key, tag_key, confirmed,
            array(select tag_key from item_tags where item_key = verdicts.item_key and source = 'applied')
        from verdicts where item_key = any(%s::integer[])
    """
    rows = connection.execute(query, [to_array_param(relevances)], prepare=False)
    reviewed: dict[int, dict[int, float]] = {}
    overridden: dict[int, dict[int, float]] = {}
    for item, tag, is_confirmed, applied_tags in rows:
        reviewed.setdefault(item, dict(relevances[item]))[tag] = float(is_confirmed)
        # A caller that writes back the tags that it read does not declare the confirmed tags to be a full labelling.
        if relevances[item].keys() != set(applied_tags) and (tag in relevances[item] or not keep_others):
            overridden.setdefault(item, {})[tag] = relevances[item].get(tag, 0)
    return {**relevances, **reviewed}, record_overridden_relevances(connection, overridden) if overridden else set()
