"""The three-way merge of a file's values with the stored ones, which keeps the changes made since through the API."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from msgspec import UNSET, structs

from lineartag.application.imports.batch import BatchContext, SkipReason
from lineartag.errors import quote
from lineartag.records import Item, ItemTag
from lineartag.storage.catalogue.baselines import FieldVersions, Subject, advance_baselines, read_field_versions
from lineartag.storage.catalogue.items import read_item_keys
from lineartag.storage.catalogue.tags import find_deleted_tags, read_tag_keys, read_tag_redirects
from lineartag.storage.users.item_deletion import delete_item_tombstones, read_deletion_times

_PLAIN_FIELDS = ("title", "summary", "image_url", "language", "hidden", "publish_time", "expire_time", "urls")


def find_skipped_items(context: BatchContext, ids: Iterable[str]) -> set[str]:
    """Return those of `ids` that are deleted and must stay deleted. The caller holds the catalogue's lock."""
    connection = context.transaction.connection
    deleted_ids = list(read_deletion_times(connection, ids))
    if context.staged.policy.overwrite:
        delete_item_tombstones(connection, deleted_ids)
        return set()
    return set(deleted_ids) - read_item_keys(connection, deleted_ids).keys()


def find_skipped_tags(context: BatchContext, names: Iterable[str]) -> set[str]:
    """Return those of `names` that are deleted and must stay deleted. The caller holds the catalogue's lock."""
    return set() if context.staged.policy.overwrite else find_deleted_tags(context.transaction.connection, names)


class FieldMerge:
    """Decides which fields of some items, tags or users a batch may write. Call `update_baselines` after writing.

    Args:
        context: The context of the batch.
        subject: The type of the rows.
        keys: The key of each existing row, by its id or name.
    """

    def __init__(self, context: BatchContext, subject: Subject, keys: Mapping[str, int]) -> None:
        self._context = context
        self._subject = subject
        self._keys = keys
        versions = read_field_versions(context.transaction.connection, subject, keys.values())
        # Only for the rows that an API call has changed.
        self._versions = {name: versions[key] for name, key in keys.items() if key in versions}
        self._imported_fields: dict[int, list[str]] = {key: [] for key in versions}

    def accept_field(self, name: str, field: str, value: object, label: str = "") -> bool:
        """Return whether to write `value` to `field` of the row `name`. A stale value is reported, as `label`."""
        if name in self._versions:
            if self._versions[name].is_stale(field, value) and not self._context.staged.policy.overwrite:
                self.report_skipped(name, label or field)
                return False
            self._imported_fields[self._keys[name]].append(field)
        return True

    def report_skipped(self, name: str, label: str) -> None:
        example = f"the {label} of {self._subject} {quote(name)}"
        self._context.report.add_skipped(SkipReason.CHANGED_FIELDS, 1, example)

    def update_baselines(self) -> None:
        advance_baselines(self._context.transaction.connection, self._subject, self._imported_fields)


class ItemMerge(FieldMerge):
    """Filters the `items` of one batch. `other_tags` are the tags that it names outside the items."""

    def __init__(self, context: BatchContext, items: Sequence[Item], other_tags: Iterable[str] = ()) -> None:
        connection = context.transaction.connection
        ids = [item.id for item in items]
        tag_names = {tag.name for item in items for tag in item.tags or ()}.union(other_tags)
        self.deleted_items = find_skipped_items(context, ids)
        self.deleted_tags = find_skipped_tags(context, tag_names)
        context.report.add_skipped_names(SkipReason.DELETED_ITEMS, list(filter(self.deleted_items.__contains__, ids)))
        context.report.add_skipped_names(SkipReason.DELETED_TAGS, self.deleted_tags)

        super().__init__(context, Subject.ITEM, read_item_keys(connection, ids))
        self._tag_keys = read_tag_keys(connection, tag_names) if self._versions else {}
        baseline_tags = {tag for versions in self._versions.values() for tag, _ in versions.baseline["tags"]}
        redirects = read_tag_redirects(connection, list(baseline_tags))
        for versions in self._versions.values():
            for fields in versions:
                fields["tags"] = _collect_relevances((redirects.get(tag, tag), value) for tag, value in fields["tags"])

    def filter_item(self, item: Item, add_tags: bool = False) -> Item:
        """Return `item` without its deleted tags, and without the values that a later call has replaced."""
        if item.tags and self.deleted_tags:
            item = structs.replace(item, tags=[tag for tag in item.tags if tag.name not in self.deleted_tags])
        if item.id not in self._versions:
            return item
        changes: dict[str, Any] = {}
        for name in _PLAIN_FIELDS:
            value = getattr(item, name)
            if isinstance(value, datetime):
                value = value.timestamp()
            if value is not UNSET and not self.accept_field(item.id, name, value):
                changes[name] = UNSET
        if item.added_attributes:
            changes["added_attributes"] = {
                name: value
                for name, value in item.added_attributes.items()
                if self.accept_field(item.id, f"attributes.{name}", value)
            }
        if item.tags is not UNSET:
            if add_tags:
                changes["tags"] = [tag for tag in item.tags if self._accept_added_tag(item.id, tag)]
            elif not self.accept_field(item.id, "tags", self._resolve_tags(item.tags)):
                changes["tags"] = UNSET
        return structs.replace(item, **changes)

    def accept_text(self, item_id: str, text: str) -> bool:
        """Return False if a later call has replaced this text of the page."""
        if item_id not in self._versions:
            return True
        return self.accept_field(item_id, "text", hashlib.sha256(text.encode()).hexdigest())

    def accept_review(self, item_id: str, tag: str, is_confirmed: bool) -> bool:
        """Return False if `tag` is deleted, or if a later review has replaced this decision."""
        if tag in self.deleted_tags:
            return False
        if tag not in self._tag_keys:
            return True
        return self.accept_field(item_id, f"verdict.{self._tag_keys[tag]}", is_confirmed, f"verdict on {quote(tag)}")

    def _accept_added_tag(self, item_id: str, tag: ItemTag) -> bool:
        versions = FieldVersions(*(fields["tags"] for fields in self._versions[item_id]))
        is_stale = any(versions.is_stale(*pair) for pair in self._resolve_tags([tag]).items())
        if is_stale and not self._context.staged.policy.overwrite:
            self.report_skipped(item_id, f"tag {quote(tag.name)}")
            return False
        return True

    def _resolve_tags(self, tags: Iterable[ItemTag]) -> Mapping[Any, float]:
        return _collect_relevances((self._tag_keys.get(tag.name, tag.name), tag.relevance) for tag in tags)


def _collect_relevances(pairs: Iterable[tuple[int | str | None, float]]) -> dict[int | str, float]:
    """Map each tag to its highest relevance, at the stored precision. The tag None is a deleted one."""
    relevances: dict[int | str, float] = {}
    for tag, relevance in pairs:
        if tag is not None and relevance:
            relevances[tag] = max(relevances.get(tag, 0), float(np.float32(relevance)))
    return relevances
