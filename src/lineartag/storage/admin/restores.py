"""Detecting that Postgres was restored to an earlier state, in which Redis and the services hold newer revisions."""

import uuid

from lineartag.errors import UnavailableError
from lineartag.storage.backends.postgres import RESTORED_MESSAGE, Connection, fetch_value, read_site_id
from lineartag.storage.store import Store

# Changes with every write, and with every publication.
_CHANGE_TOKEN = "(select concat(pg_sequence_last_value('outbox_id_seq'), ':', served_version) from site)"


def detect_restore(store: Store) -> None:
    """Compare the history mark in Postgres with its copy in Redis, and advance both if there have been writes.

    Only this function advances the mark, and only after the comparison, so new writes cannot mask a restore.

    Raises:
        UnavailableError: Postgres was restored. The site has a new id, and this process must restart.
    """
    key = store.redis.prefix + "history"
    cached_mark = int(store.redis.run_command("ZSCORE", key, "mark") or 0)
    with store.database.transaction() as transaction:
        if read_site_id(transaction) != store.database.site_id:
            raise UnavailableError(RESTORED_MESSAGE)
        ((mark, has_changed),) = transaction.execute(f"select number, stamp <> {_CHANGE_TOKEN} from history_mark")
        is_restored = mark < cached_mark
        if is_restored:
            renew_site_id(transaction)
        elif has_changed:
            query = f"update history_mark set number = number + 1, stamp = {_CHANGE_TOKEN} returning number"
            mark = fetch_value(transaction, query)
    if is_restored:
        store.redis.delete_keys()
        raise UnavailableError(RESTORED_MESSAGE)
    if mark > cached_mark:
        store.redis.run_command("ZADD", key, "GT", mark, "mark")


def renew_site_id(transaction: Connection) -> None:
    """Assign a new site id, which abandons the site's Redis keys and cached models, and makes every service restart."""
    transaction.execute("update site set id = %s", [uuid.uuid4()])
