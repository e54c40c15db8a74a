"""Impressions: the items that were displayed to each user. They are stored in the table `showings`."""

from collections.abc import Sequence
from datetime import datetime

from lineartag.storage.backends.postgres import Connection, to_array_param
from lineartag.storage.catalogue.items import require_item_keys
from lineartag.storage.messaging.transaction import Topic, Transaction
from lineartag.storage.users.locks import lock_users

# Older impressions are deleted, so that an item that they demoted is eventually recommended again.
MAX_IMPRESSIONS_PER_USER = 1_000
COUNTER_SHARDS = 16  # Rows per model version in `showing_counts`, which spread the lock contention.


def write_impressions(
    transaction: Transaction, user: str, items: Sequence[str], list_id: str, model_version: int | None
) -> None:
    """Record that `user` was shown `items` in the list `list_id`, and count the new ones for `model_version`."""
    connection = transaction.connection
    item_keys = list(require_item_keys(connection, items).values())
    key = lock_users(transaction, [user], Topic.EDITS)[user]
    query = "insert into showings select %s, unnest(%s::integer[]), %s on conflict do nothing"
    inserted_count = connection.execute(query, [key, to_array_param(item_keys), list_id]).rowcount
    query = """
        delete from showings where user_key = %(key)s and (item_key, list_id) in (
            select item_key, list_id from showings where user_key = %(key)s order by time desc offset %(limit)s
        )
    """
    connection.execute(query, {"key": key, "limit": MAX_IMPRESSIONS_PER_USER})
    if inserted_count and model_version is not None:
        query = """
            insert into showing_counts values (%s, %s, %s)
            on conflict (model_version, lane) do update set count = showing_counts.count + excluded.count
        """
        connection.execute(query, [model_version, key % COUNTER_SHARDS, inserted_count])


def read_impressions(connection: Connection, user_key: int) -> list[tuple[str, str, datetime]]:
    """Return the (item id, list id, time) of each of the user's impressions, newest first."""
    query = """
        select id, list_id, time from showings join items on key = item_key
        where user_key = %s and id is not null order by time desc, id
    """
    return connection.execute(query, [user_key]).fetchall()
