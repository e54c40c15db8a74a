"""The backfill, which retags stored pages. They wait in Postgres and not in the stream, so they delay no new page."""

from collections.abc import Sequence

from lineartag.records import check_id
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, to_array_param
from lineartag.storage.catalogue.page_states import IS_DEAD_LETTER, IS_FULLY_LABELLED, NEEDS_TAGGING, require_page_keys
from lineartag.storage.messaging.transaction import Transaction
from lineartag.storage.pages.tagger_state import start_backfill


def request_retagging(transaction: Transaction, item_ids: Sequence[str] | None) -> int:
    """Queue `item_ids`, or all pages, and return how many get predicted tags. They keep their tags meanwhile."""
    if item_ids is None:
        return queue_retagging(transaction)
    keys = require_page_keys(transaction.connection, (check_id("item", item_id) for item_id in item_ids))
    return queue_retagging(transaction, list(keys.values()))


def queue_retagging(transaction: Transaction, keys: Sequence[int] | None = None) -> int:
    """Like `request_retagging`, by key."""
    transaction.lock_catalogue()
    condition = "true" if keys is None else "item_key = any(%(keys)s::integer[])"
    query = f"update pages set tagger_version = null where {condition} and not {IS_FULLY_LABELLED}"
    count = transaction.connection.execute(query, {"keys": to_array_param(keys or [])}, prepare=False).rowcount
    start_backfill(transaction.connection)
    return count


def increment_dictionary_generation(transaction: Transaction) -> None:
    """Record a change in the tags that may be assigned. Results in flight are discarded and computed again."""
    transaction.lock_catalogue()
    transaction.connection.execute("update tagger set edition = edition + 1")


def advance_backfill(transaction: Connection, limit: int) -> list[int]:
    """Return the keys of the next pages that the latest version has not processed.

    All taggers share one cursor, which wraps around until no such page is left.
    """
    start = fetch_value(transaction, "select sweep_from from tagger for update")
    if start is None:
        return []
    version = fetch_value(transaction, "select coalesce(max(version), 0) from model_versions where purpose = 'tagger'")
    query = f"""
        select item_key from pages where item_key >= %(start)s and {NEEDS_TAGGING} and not {IS_DEAD_LETTER}
        order by 1 limit %(limit)s
    """
    keys = fetch_column(transaction, query, {"start": start, "version": version, "limit": limit}, prepare=False)
    cursor_at_end = 0 if start else None
    transaction.execute("update tagger set sweep_from = %s", [keys[-1] + 1 if keys else cursor_at_end])
    return keys
