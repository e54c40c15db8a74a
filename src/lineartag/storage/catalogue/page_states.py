"""The tagging state of pages, which changes to items and tags update."""

from collections.abc import Iterable, Sequence

from lineartag.records import TagSource
from lineartag.storage.backends.postgres import Connection, fetch_dict, to_array_param, to_json_param
from lineartag.storage.catalogue.item_tags import publish_item_changes, replace_item_tags
from lineartag.storage.catalogue.tags import check_all_found
from lineartag.storage.messaging.transaction import Topic, Transaction

_PAGE_DIGEST = "md5(json_build_array(items.title, items.language, pages.text)::text)"

# SQL conditions on a row of `pages`.
# The page has applied tags that come from neither a publisher nor a review. It is training data, and is not tagged.
IS_FULLY_LABELLED = """(publisher = '' and exists (
    select from item_tags as applied
    where applied.item_key = pages.item_key and applied.source = 'applied' and not exists (
        select from verdicts
        where verdicts.item_key = pages.item_key and verdicts.tag_key = applied.tag_key and written = 0
    )
))"""
HAS_APPLIED_TAGS = "exists (select from item_tags where item_tags.item_key = pages.item_key and source = 'applied')"
NEEDS_TAGGING = f"coalesce(tagger_version, -1) < %(version)s and not {IS_FULLY_LABELLED}"
IS_DEAD_LETTER = "item_key in (select key from set_aside where topic = 'pages')"


def require_page_keys(connection: Connection, ids: Iterable[str]) -> dict[str, int]:
    """Return the item key of each of the page `ids`, or raise NotFoundError."""
    ids = list(dict.fromkeys(ids))
    query = """
        select id, key from items join pages on key = item_key
        where id = any(array(select json_array_elements_text(%s)))
    """
    return check_all_found("page", ids, fetch_dict(connection, query, [to_json_param(ids)]))


def requeue_changed_pages(transaction: Transaction, keys: Sequence[int], relabelled: Iterable[int] = ()) -> None:
    """Queue for tagging those of the items `keys` that are pages, and have new text or are in `relabelled`."""
    connection = transaction.connection
    query = f"""
        update pages set digest = {_PAGE_DIGEST}, reason = '', tagger_version = null,
            state = case when {IS_FULLY_LABELLED} then 'tagged' else 'pending' end
        from items
        where key = item_key and key = any(%(keys)s::integer[])
            and (key = any(%(relabelled)s::integer[]) or digest <> {_PAGE_DIGEST})
        returning key, state = 'tagged', {HAS_APPLIED_TAGS} or key = any(%(relabelled)s::integer[])
    """
    parameters = {"keys": to_array_param(keys), "relabelled": to_array_param(relabelled)}
    rows = connection.execute(query, parameters, prepare=False).fetchall()
    if not rows:
        return
    labelled_keys = [key for key, is_fully_labelled, _ in rows if is_fully_labelled]
    if labelled_keys:
        connection.execute("delete from findings where item_key = any(%s::integer[])", [to_array_param(labelled_keys)])
        changed_items = replace_item_tags(transaction, {key: {} for key in labelled_keys}, TagSource.PREDICTED)
        publish_item_changes(transaction, changed_items)
    query = """
        update site set page_changes = page_changes + %(pages)s,
            label_changes = label_changes + %(labelled)s, lessons = lessons + %(labelled)s
    """
    connection.execute(query, {"pages": len(rows), "labelled": sum(changes_labels for _, _, changes_labels in rows)})
    transaction.add_event(Topic.PAGES, (key for key, is_fully_labelled, _ in rows if not is_fully_labelled))


def add_label_changes(transaction: Transaction, count: int) -> None:
    """Add `count` to the counter of the changes that may add a tag to the dictionary or remove one."""
    if count:
        transaction.connection.execute("update site set label_changes = label_changes + %s", [count])
