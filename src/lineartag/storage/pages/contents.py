"""Writing pages, reading those that need tagging, and storing the tagger's results."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from lineartag.records import Item, TagSource
from lineartag.records.pages import Page, PageState, PageTag
from lineartag.storage.backends.postgres import Connection, fetch_value, iter_chunks, to_array_param, to_json_param
from lineartag.storage.catalogue.item_tags import publish_item_changes, record_overridden_relevances, replace_item_tags
from lineartag.storage.catalogue.items import find_url_owners, write_items
from lineartag.storage.catalogue.page_states import IS_DEAD_LETTER, NEEDS_TAGGING, requeue_changed_pages
from lineartag.storage.catalogue.tags import find_deleted_tags, read_tag_keys
from lineartag.storage.messaging.transaction import Topic, Transaction
from lineartag.storage.pages.tagger_state import read_tagger_state

PAGES_PER_STATEMENT = 200
# Rewriting an item's tags recomputes the profiles of all its raters, which a smaller change does not justify.
MIN_CONFIDENCE_CHANGE = 0.1
NO_TAG_REASON = "No tag fits well enough"


class StoredPage(NamedTuple):
    key: int
    digest: str
    title: str
    text: str
    language: str


class TaggingResult(NamedTuple):
    page: StoredPage
    confidences: Mapping[int, float]  # Of the assigned tags, by key.
    state: PageState
    reason: str = ""
    predictions: Sequence[PageTag] = ()  # The assigned tags and the near misses.


def write_pages(transaction: Transaction, pages: Sequence[Page]) -> list[str]:
    """Create or update pages, and return their item ids. A page's publisher changes only if its tags are written."""
    connection = transaction.connection
    transaction.lock_catalogue()
    items = _resolve_items(connection, pages)
    keys = write_items(transaction, items)
    texts = {keys[item.id]: page.text for item, page in zip(items, pages, strict=True)}
    tagged = {keys[item.id]: page for item, page in zip(items, pages, strict=True) if item.tags is not msgspec.UNSET}
    query = """
        insert into pages (item_key, text, digest) select key::integer, value, '' from json_each_text(%s)
        on conflict (item_key) do update set text = excluded.text where pages.text <> excluded.text
    """
    for chunk in iter_chunks(list(texts), PAGES_PER_STATEMENT):
        connection.execute(query, [to_json_param({key: texts[key] for key in chunk})])
    requeue_changed_pages(transaction, list(texts), _store_provenance(connection, tagged))
    return [item.id for item in items]


def resolve_page_item(page: Page, url_owners: Mapping[str, str]) -> Item:
    """Return the change that `page` makes to an item. `url_owners` maps each known URL to the id of its item."""
    item = page.item
    owner = url_owners.get(item.urls[0]) if item.urls else None
    if item.urls and owner and (page.is_identified_by_url or owner == item.id):
        # The item already has this URL, and keeps its other URLs unless the page lists several.
        return msgspec.structs.replace(item, id=owner, urls=item.urls if item.urls[1:] else msgspec.UNSET)
    return item


def _resolve_items(connection: Connection, pages: Sequence[Page]) -> list[Item]:
    url_owners = find_url_owners(connection, (url for page in pages for url in page.item.urls or ()))
    categories = {tag.name for page in pages if page.publisher for tag in page.item.tags or ()}
    deleted_names = find_deleted_tags(connection, categories) if categories else set()
    items = []
    for page in pages:
        item = resolve_page_item(page, url_owners)
        if page.publisher and item.tags:
            # A feed must not recreate a tag that an operator has deleted.
            item = msgspec.structs.replace(item, tags=[tag for tag in item.tags if tag.name not in deleted_names])
        items.append(item)
    return items


def _store_provenance(connection: Connection, pages: Mapping[int, Page]) -> set[int]:
    """Record that the tags of `pages` come from their publisher or author, even those that a review confirmed before.

    Return the keys of the pages for which that is a change.
    """
    if not pages:
        return set()
    query = """
        update pages set publisher = value from json_each_text(%s)
        where item_key = key::integer and publisher <> value returning item_key
    """
    publishers = to_json_param({key: page.publisher for key, page in pages.items()})
    changed_keys = {key for (key,) in connection.execute(query, [publishers], prepare=False)}
    query = "select distinct item_key from tag_verdicts where item_key = any(%s::integer[])"
    reviewed = {key: pages[key].item.tags or () for (key,) in connection.execute(query, [to_array_param(pages)])}
    tag_keys = read_tag_keys(connection, (tag.name for tags in reviewed.values() for tag in tags))
    relevances = {
        key: {tag_keys[tag.name]: tag.relevance for tag in tags if tag.name in tag_keys}
        for key, tags in reviewed.items()
    }
    return changed_keys | record_overridden_relevances(connection, relevances)


def read_page_text(connection: Connection, item_id: str) -> str:
    return str(fetch_value(connection, "select text from pages join items on key = item_key where id = %s", [item_id]))


def read_pending_pages(connection: Connection, keys: Sequence[int], version: int) -> list[StoredPage]:
    """Return those of `keys` that get predicted tags and that the tagger `version` has not processed."""
    query = f"""
        select key, digest, title, text, language from pages join items on key = item_key
        where key = any(%(keys)s::integer[]) and item_key = any(%(keys)s::integer[]) and {NEEDS_TAGGING}
    """
    rows = connection.execute(query, {"keys": to_array_param(keys), "version": version}, prepare=False)
    return [StoredPage(*row) for row in rows]


def enqueue_pending_pages(transaction: Transaction, version: int) -> None:
    """Add every page that the tagger `version` has not processed to the page stream."""
    query = f"select item_key from pages where {NEEDS_TAGGING}"
    transaction.add_event(Topic.PAGES, (key for (key,) in transaction.connection.execute(query, {"version": version})))


def count_pending_pages(connection: Connection, version: int) -> int:
    """Return the number of pages that need tagging. It is 0 only when every change so far has reached the pages."""
    state = read_tagger_state(connection)
    query = f"select count(*) from pages where {NEEDS_TAGGING} and not {IS_DEAD_LETTER}"
    # An urgent training's version will process every page.
    count = int(fetch_value(connection, query, {"version": version + state.is_training_urgent}))
    return max(count, int(state.page_change_count > 0 and (state.is_training_urgent or state.is_dictionary_stale)))


def write_tagging_results(transaction: Transaction, results: Sequence[TaggingResult], version: int) -> None:
    """Store the results of the tagger `version`, except for pages rewritten or tagged since they were read."""
    connection = transaction.connection
    transaction.lock_catalogue()
    query = f"""
        select item_key, digest, array(
            select json_build_array(tag_key, relevance) from item_tags
            where item_tags.item_key = pages.item_key and source = 'predicted'
        ), array(
            select tag_key from item_tags where item_tags.item_key = pages.item_key and source = 'applied'
            union all select tag_key from verdicts where verdicts.item_key = pages.item_key
        )
        from pages where item_key = any(%(keys)s::integer[]) and {NEEDS_TAGGING}
    """
    parameters = {"keys": to_array_param([result.page.key for result in results]), "version": version}
    rows = connection.execute(query, parameters, prepare=False)
    stored = {(key, digest): (dict(predicted), trusted) for key, digest, predicted, trusted in rows}
    results = [result for result in results if (result.page.key, result.page.digest) in stored]
    changed = {page.key: new for page, new, *_ in results if _has_changed(new, *stored[page.key, page.digest])}
    publish_item_changes(transaction, replace_item_tags(transaction, changed, TagSource.PREDICTED))
    query = """
        update pages set tagger_version = %s, (state, reason) = (
            select
                case when outcome in ('pending', 'failed') then outcome when tagged then 'tagged' else 'untagged' end,
                case when outcome in ('pending', 'failed') then detail when tagged then '' when detail = '' then %s
                    else detail end
            from (select exists (select from item_tags where item_tags.item_key = key) as tagged) as page
        )
        from json_to_recordset(%s) as result (key integer, outcome text, detail text) where item_key = key
    """
    outcomes = [{"key": result.page.key, "outcome": result.state, "detail": result.reason} for result in results]
    connection.execute(query, [version, NO_TAG_REASON, to_json_param(outcomes)], prepare=False)
    _replace_predictions(connection, results)


def _has_changed(confidences: Mapping[int, float], stored: Mapping[int, float], trusted_tags: Sequence[int]) -> bool:
    if confidences.keys() - trusted_tags != stored.keys():
        return True
    return any(abs(confidences[tag] - relevance) > MIN_CONFIDENCE_CHANGE for tag, relevance in stored.items())


def _replace_predictions(connection: Connection, results: Sequence[TaggingResult]) -> None:
    keys = to_array_param([result.page.key for result in results])
    connection.execute("delete from findings where item_key = any(%s::integer[])", [keys], prepare=False)
    rows = [
        {"item_key": result.page.key, "tag_key": key, "origin": origin, "confidence": confidence, "words": words}
        for result in results
        for key, origin, confidence, words, *_ in result.predictions
    ]
    query = "insert into findings select * from json_populate_recordset(null::findings, %s)"
    connection.execute(query, [to_json_param(rows)])
