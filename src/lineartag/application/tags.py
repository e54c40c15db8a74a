"""Creates, renames, merges and deletes tags. Each function is one transaction under the catalogue lock.

Results are read from Postgres, since a recommender's catalogue in memory can lag behind a large write.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lineartag.errors import map_not_found_to_fields, prefix_error_field
from lineartag.storage.catalogue import tag_changes
from lineartag.storage.catalogue.tags import create_tags, read_tag_details, read_tag_keys, require_tag_keys
from lineartag.storage.messaging.transaction import Transaction
from lineartag.storage.store import Store

TagDetails = tuple[int, str, list[str], int]  # The key, the name, the synonyms and the number of visible items.


class TagChange(NamedTuple):
    name: str  # The tag is created if it does not exist, unless `new_name` is set.
    new_name: str
    add_synonyms: Sequence[str]
    remove_synonyms: Sequence[str]


class TagMerge(NamedTuple):
    sources: Sequence[str]
    target: str


def write_tags(store: Store, changes: Sequence[TagChange]) -> list[TagDetails]:
    """Apply `changes` in order, and return each one's tag."""
    with store.write() as transaction:
        transaction.lock_catalogue()
        transaction.add_catalogue_event()
        if not any(change.new_name or change.add_synonyms or change.remove_synonyms for change in changes):
            keys_by_name = create_tags(transaction, (change.name for change in changes))
            return _read_details(transaction, [keys_by_name[change.name] for change in changes])
        keys = []
        for index, change in enumerate(changes):
            with prefix_error_field(f"tags[{index}]"):
                keys.append(_apply_change(transaction, change))
        return _read_details(transaction, keys)


def merge_tags(store: Store, merges: Sequence[TagMerge]) -> list[TagDetails]:
    """Apply `merges` in order, and return each one's target."""
    with store.write() as transaction:
        transaction.lock_catalogue()
        transaction.add_catalogue_event()
        for index, (sources, target) in enumerate(merges):
            with (
                prefix_error_field(f"merges[{index}]"),
                map_not_found_to_fields("sources[{}]", sources),
                map_not_found_to_fields("target", [target]),
            ):
                keys = require_tag_keys(transaction.connection, [*sources, target])
            tag_changes.merge_tags(transaction, list(keys.values()), keys[target])
        target_keys = require_tag_keys(transaction.connection, (merge.target for merge in merges))
        return _read_details(transaction, [target_keys[merge.target] for merge in merges])


def delete_tags(store: Store, names: Sequence[str]) -> int:
    """Delete those of the tags `names` that exist, and return their number."""
    with store.write() as transaction:
        transaction.lock_catalogue()
        keys = set(read_tag_keys(transaction.connection, names).values())
        tag_changes.delete_tags(transaction, list(keys))
    return len(keys)


def _apply_change(transaction: Transaction, change: TagChange) -> int:
    if change.new_name:
        with prefix_error_field("name"):
            key = require_tag_keys(transaction.connection, [change.name])[change.name]
        with prefix_error_field("new_name"):
            tag_changes.rename_tag(transaction, key, change.new_name)
    else:
        key = create_tags(transaction, [change.name])[change.name]
    tag_changes.remove_synonyms(transaction, key, change.remove_synonyms)
    with prefix_error_field("add_synonyms"):
        tag_changes.add_synonyms(transaction, key, change.add_synonyms)
    return key


def _read_details(transaction: Transaction, keys: Sequence[int]) -> list[TagDetails]:
    details = read_tag_details(transaction.connection, keys)
    return [(key, *details[key]) for key in keys]
