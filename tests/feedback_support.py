"""A helper for the tests of storage that need feedback and do not care about its items."""

from lineartag.storage.catalogue.items import create_items
from lineartag.storage.users.feedback import write_feedback


def store_feedback(store, *feedback):
    """Write `feedback` in one transaction, creating the items that do not exist."""
    with store.write() as transaction:
        create_items(transaction, [event.item for event in feedback])
        write_feedback(transaction, feedback)
