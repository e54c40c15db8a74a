"""Reading items with their tags, and the catalogue's changes since a revision."""

from collections.abc import Sequence

import msgspec

from lineartag.ranking.catalogue.items import CatalogueChanges, CatalogueItem, CatalogueTag
from lineartag.ranking.catalogue.tag_index import TagEntry
from lineartag.records.pages import PageState
from lineartag.storage.backends.postgres import Connection, fetch_value, to_array_param, to_json_param
from lineartag.storage.catalogue.tags import check_all_found, read_tag_names

_ITEM_JSON = """
    json_build_object(
        'key', key, 'id', coalesce(id, ''), 'create_time', create_time,
        'title', title, 'summary', summary, 'image_url', image_url, 'language', language,
        'publish_time', publish_time, 'expire_time', expire_time, 'attributes', attributes, 'hidden', hidden,
        'urls', array(select url from item_urls where item_key = key order by position),
        'tags', array(
            select json_build_array(tag_key, relevance, source) from item_tags where item_key = key
            order by relevance desc, tag_key
        )
    )::text
"""
_decode_item = msgspec.json.Decoder(CatalogueItem).decode


class ItemDetails(msgspec.Struct, frozen=True):
    item: CatalogueItem
    tag_names: dict[int, str]
    page_state: PageState | None = None  # None for an item that is not a page.
    page_reason: str | None = None


def read_catalogue_revision(connection: Connection) -> int:
    return int(fetch_value(connection, "select catalogue_revision from site"))


def count_items(connection: Connection) -> int:
    """Return the number of item keys, which includes those of deleted items."""
    return int(fetch_value(connection, "select coalesce(max(key), -1) + 1 from items"))


def read_catalogue_changes(snapshot: Connection, after_revision: int) -> CatalogueChanges:
    """Return the items and tags that changed after `after_revision`, or all of them if it is -1."""
    query = """
        select key, name, meaning, array(select name from tag_synonyms where tag_key = key order by normal_name)
        from tags where revision > %s
    """
    return CatalogueChanges(
        revision=read_catalogue_revision(snapshot),
        items=_read_items(snapshot, "revision > %s", after_revision),
        tags=[TagEntry(*row) for row in snapshot.execute(query, [after_revision], prepare=False)],
    )


def read_item_details(snapshot: Connection, ids: Sequence[str]) -> list[ItemDetails]:
    """Return the details of each of `ids`, in order, or raise NotFoundError."""
    items = _read_items(snapshot, "id = any(array(select json_array_elements_text(%s)))", to_json_param(ids))
    tag_names = read_tag_names(snapshot, {tag.key for item in items for tag in item.tags})
    query = "select item_key, state, reason from pages where item_key = any(%s::integer[])"
    rows = snapshot.execute(query, [to_array_param([item.key for item in items])])
    pages = {key: (PageState(state), reason) for key, state, reason in rows}
    details = {item.id: ItemDetails(item, tag_names, *pages.get(item.key, ())) for item in items}
    check_all_found("item", ids, details)
    return [details[item_id] for item_id in ids]


def _read_items(connection: Connection, condition: str, parameter: object) -> list[CatalogueItem]:
    rows = connection.execute(f"select {_ITEM_JSON} from items where {condition}", [parameter], prepare=False)
    # Without interning, equal tags would take half of a catalogue's memory.
    intern_tag = dict[CatalogueTag, CatalogueTag]().setdefault
    items = (_decode_item(text) for (text,) in rows)
    return [msgspec.structs.replace(item, tags=tuple(map(intern_tag, item.tags, item.tags))) for item in items]
