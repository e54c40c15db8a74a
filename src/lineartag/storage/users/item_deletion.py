"""Deleting items, and the tombstones that prevent imports from recreating them."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, to_array_param, to_json_param
from lineartag.storage.catalogue.baselines import Subject, delete_baselines
from lineartag.storage.messaging.transaction import Topic, Transaction
from lineartag.storage.users.locks import lock_existing_users
from lineartag.storage.users.queries import find_users_with_feedback


def delete_items(transaction: Transaction, ids: Sequence[str]) -> int:
    """Delete those of `ids` that exist, with all feedback on them, and return their number.

    An id that is used again is a new item.
    """
    connection = transaction.connection
    revision = transaction.lock_catalogue()
    # This waits for the writers of feedback on these items. Later writers wait, and then find the items unknown.
    query = """
        select key from items where id = any(array(select json_array_elements_text(%s))) order by key + 0 for update
    """
    keys = fetch_column(connection, query, [to_json_param(ids)])
    transaction.add_catalogue_event()
    transaction.add_event(Topic.ITEMS, keys)
    _lock_users_with_feedback(transaction, keys)
    connection.execute("set local enable_seqscan = off")  # See `find_users_with_feedback`.
    query = """
        insert into deleted_items as old
        select id, greatest(clock_timestamp(), (select max(time) from feedback where item_key = key))
        from items where key = any(%s::integer[])
        on conflict (id) do update set time = greatest(excluded.time, old.time)
    """
    connection.execute(query, [to_array_param(keys)], prepare=False)
    for table in ("feedback", "item_urls", "item_tags", "former_item_tags", "pages"):
        query = f"delete from {table} where item_key = any(%s::integer[])"
        connection.execute(query, [to_array_param(keys)], prepare=False)
    delete_baselines(connection, Subject.ITEM, keys)
    query = """
        update items set id = null, hidden = true, revision = %s,
            (title, summary, image_url, language, publish_time, expire_time, attributes)
            = (default, default, default, default, default, default, default)
        where key = any(%s::integer[])
    """
    connection.execute(query, [revision, to_array_param(keys)])
    return len(keys)


def read_deletion_times(connection: Connection, ids: Iterable[str]) -> dict[str, datetime]:
    """Return the time of the latest deletion for those of `ids` that have been deleted, also if they exist again."""
    if not fetch_value(connection, "select exists (select from deleted_items)"):  # Saves 5% of an import.
        return {}
    query = "select id, time from deleted_items where id = any(array(select json_array_elements_text(%s)))"
    return dict(connection.execute(query, [to_json_param(list(ids))]).fetchall())


def delete_item_tombstones(connection: Connection, ids: Iterable[str]) -> None:
    """Allow imports to create the items `ids` again."""
    query = "delete from deleted_items where id = any(array(select json_array_elements_text(%s)))"
    connection.execute(query, [to_json_param(list(ids))])


def _lock_users_with_feedback(transaction: Transaction, item_keys: Sequence[int]) -> None:
    """Lock every user who has a row of feedback on the items. A concurrent merge can move rows to another user."""
    connection = transaction.connection
    connection.execute("savepoint raters")
    user_keys = find_users_with_feedback(connection, item_keys, include_deleted=True)
    while True:
        lock_existing_users(transaction, user_keys)
        locked = set(user_keys)
        user_keys = find_users_with_feedback(connection, item_keys, include_deleted=True)
        if locked.issuperset(user_keys):
            return
        connection.execute("rollback to raters")
