"""Looking up and writing items: their fields, URLs and applied tags."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import UNSET

from lineartag.errors import InvalidInputError, join_truncated, quote
from lineartag.records import MAX_ATTRIBUTES_BYTES, Item, TagSource, check_attributes
from lineartag.storage.backends.postgres import Connection, fetch_dict, iter_chunks, to_array_param, to_json_param
from lineartag.storage.catalogue.baselines import Subject, record_baselines
from lineartag.storage.catalogue.item_tags import ITEMS_PER_STATEMENT, publish_item_changes, replace_item_tags
from lineartag.storage.catalogue.page_states import requeue_changed_pages
from lineartag.storage.catalogue.tags import check_all_found, create_tags
from lineartag.storage.messaging.transaction import Topic, Transaction

URL_HASH = "sha256(convert_to(url, 'UTF8'))"
# The hashes of the URLs in one JSON parameter.
URL_HASHES = f"array(select {URL_HASH} from json_array_elements_text(%s) as input (url))"
_COLUMNS = ("title", "summary", "image_url", "language", "publish_time", "expire_time", "hidden", "attributes")
_OLD_VALUES = ", ".join(f"items.{name}" for name in _COLUMNS)
_NEW_VALUES = ", ".join(f"new.{name}" for name in _COLUMNS)
# An unchanged item keeps its revision, so that no recommender reloads it.
_UPDATE_ITEMS = f"""
    with new as (
        select stored.key, {", ".join(f"new.{name}" for name in _COLUMNS if name != "attributes")},
            jsonb_strip_nulls(new.attributes || coalesce((change -> 'added')::jsonb, '{{}}')) as attributes
        from json_array_elements(%s) as change,
            lateral (select items as item, key from items where key = (change ->> 'key')::integer offset 0) as stored,
            json_populate_record(stored.item, change) as new
    )
    update items set ({", ".join(_COLUMNS)}) = ({_NEW_VALUES}), revision = %s
    from new where items.key = new.key and ({_OLD_VALUES}) is distinct from ({_NEW_VALUES})
    returning items.id,
        case when octet_length(items.attributes::text) > {MAX_ATTRIBUTES_BYTES} then items.attributes end
"""


def require_item_keys(connection: Connection, ids: Iterable[str], *, lock: bool = False) -> dict[str, int]:
    """Return the key of each of `ids`, or raise NotFoundError. For `lock`, see `read_item_keys`."""
    ids = list(dict.fromkeys(ids))
    return check_all_found("item", ids, read_item_keys(connection, ids, lock=lock))


def read_item_keys(connection: Connection, ids: Sequence[str], *, lock: bool = False) -> dict[str, int]:
    """Return the keys of those of `ids` that exist.

    With `lock`, they cannot be deleted until the transaction ends. The lock blocks no other change to the items.
    """
    query = "select id, key from items where id = any(array(select json_array_elements_text(%s)))"
    if lock:
        query += " order by key + 0 for key share"  # With + 0, Postgres does not scan the index of keys to sort.
    return fetch_dict(connection, query, [to_json_param(ids)])


def create_items(transaction: Transaction, ids: Iterable[str]) -> dict[str, int]:
    """Return the key of each of `ids`, after creating an empty item for each that is unknown."""
    ids = list(dict.fromkeys(ids))
    keys = read_item_keys(transaction.connection, ids) if ids else {}
    if len(keys) < len(ids):
        revision = transaction.lock_catalogue()
        # Another writer may have created some while this one waited for the lock.
        keys |= read_item_keys(transaction.connection, [item_id for item_id in ids if item_id not in keys])
        query = """
            insert into items (key, id, revision)
            select (select coalesce(max(key), -1) from items) + position, id, %s
            from json_array_elements_text(%s) with ordinality as new (id, position)
            returning id, key
        """
        new_ids = [item_id for item_id in ids if item_id not in keys]
        keys |= fetch_dict(transaction.connection, query, [revision, to_json_param(new_ids)])
        transaction.add_catalogue_event()
    return keys


def write_items(transaction: Transaction, items: Sequence[Item], *, add_tags: bool = False) -> dict[str, int]:
    """Create or update `items`, in order, and return the key of each id. With `add_tags`, other tags are kept."""
    transaction.lock_catalogue()
    keys = read_item_keys(transaction.connection, [item.id for item in items])
    record_baselines(transaction, Subject.ITEM, keys.values())
    keys |= create_items(transaction, (item.id for item in items if item.id not in keys))
    _update_fields(transaction, items, keys)
    urls = {keys[item.id]: item.urls for item in items if item.urls is not UNSET}
    moved_items = _replace_urls(transaction.connection, urls) if urls else set()

    tags_by_item = {keys[item.id]: item.tags for item in items if item.tags is not UNSET}
    tag_keys = create_tags(transaction, (tag.name for tags in tags_by_item.values() for tag in tags))
    relevances = {item: {tag_keys[tag.name]: tag.relevance for tag in tags} for item, tags in tags_by_item.items()}
    relabelled_items = replace_item_tags(transaction, relevances, TagSource.APPLIED, keep_others=add_tags)

    publish_item_changes(transaction, moved_items | relabelled_items)
    requeue_changed_pages(transaction, list(keys.values()), relabelled_items)
    transaction.add_event(Topic.ITEMS, keys.values())
    return keys


def find_url_owners(connection: Connection, urls: Iterable[str]) -> dict[str, str]:
    """Return the id of the item for each of `urls` that belongs to one."""
    query = f"select url, id from item_urls join items on key = item_key where hash = any({URL_HASHES})"
    return fetch_dict(connection, query, [to_json_param(list(urls))])


def reject_shared_urls(conflicts: Sequence[tuple[str, str]]) -> None:
    """Raise InvalidInputError if there are `conflicts`, each a URL with the id of the item that already has it."""
    if conflicts:
        messages = [f"{quote(url)} is the URL of item {quote(owner)}" for url, owner in conflicts]
        raise InvalidInputError(f"Two items cannot share a URL: {join_truncated(messages)}")


def _update_fields(transaction: Transaction, items: Sequence[Item], keys: Mapping[str, int]) -> None:
    changes: dict[str, dict[str, Any]] = {}
    for item in items:
        change = changes.setdefault(item.id, {"key": keys[item.id]})
        change |= {name: getattr(item, name) for name in _COLUMNS if getattr(item, name) is not UNSET}
        if item.attributes is not UNSET:
            change.pop("added", None)
        if item.added_attributes:
            change["added"] = change.get("added", {}) | item.added_attributes
    for chunk in iter_chunks([change for change in changes.values() if len(change) > 1], ITEMS_PER_STATEMENT):
        parameters = [to_json_param(chunk), transaction.lock_catalogue()]
        for item_id, large_attributes in transaction.connection.execute(_UPDATE_ITEMS, parameters, prepare=False):
            try:
                if large_attributes:
                    check_attributes(large_attributes)
            except InvalidInputError as error:
                raise InvalidInputError(f"item {quote(item_id)}, with its stored attributes: {error}") from None


def _replace_urls(connection: Connection, urls_by_item: Mapping[int, Sequence[str]]) -> set[int]:
    """Return the keys of the items whose URLs changed."""
    query = """
        select item_key, array_agg(url order by position) from item_urls
        where item_key = any(%s::integer[]) group by item_key
    """
    old_urls = fetch_dict(connection, query, [to_array_param(urls_by_item)], prepare=False)
    new_urls = {item: list(dict.fromkeys(urls)) for item, urls in urls_by_item.items()}
    changed_items = [item for item, urls in new_urls.items() if urls != old_urls.get(item, [])]
    query = "delete from item_urls where item_key = any(%s::integer[])"
    connection.execute(query, [to_array_param(changed_items)], prepare=False)
    rows = [
        {"url": url, "item_key": item, "position": position}
        for item in changed_items
        for position, url in enumerate(new_urls[item])
    ]
    query = f"""
        insert into item_urls select {URL_HASH}, url, item_key, position
        from json_to_recordset(%s) as input (url text, item_key integer, position integer)
        on conflict do nothing returning url, item_key
    """
    for chunk in iter_chunks(rows, ITEMS_PER_STATEMENT):
        inserted = set(connection.execute(query, [to_json_param(chunk)]))
        shared_urls = [row["url"] for row in chunk if (row["url"], row["item_key"]) not in inserted]
        if shared_urls:
            reject_shared_urls(sorted(find_url_owners(connection, map(str, shared_urls)).items()))
    return set(changed_items)
