"""Lists feedback, edits wish lists, and exports everything that is stored about a user."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from lineartag.errors import map_not_found_to_fields, prefix_error_field
from lineartag.ranking.profile.overrides import ProfileOverrides
from lineartag.records import Feedback, FeedbackKind, check_id
from lineartag.storage.catalogue.items import require_item_keys
from lineartag.storage.catalogue.tags import read_tag_names
from lineartag.storage.store import Store
from lineartag.storage.users import feedback
from lineartag.storage.users.edits import read_edit_history, read_overrides
from lineartag.storage.users.impressions import read_impressions
from lineartag.storage.users.queries import StoredUser, find_user, read_aliases


class UserExport(NamedTuple):
    user: StoredUser
    aliases: list[str]
    stored_feedback: list[feedback.StoredFeedback]
    deleted_feedback: list[feedback.StoredFeedback]
    overrides: list[ProfileOverrides]  # The current ones, then each step that can be restored, the latest first.
    tag_names: dict[int, str]  # Of the tags in `overrides`.
    impressions: list[tuple[str, str, datetime]]  # The item id, the list id and the time.


def export_user(store: Store, user_id: str) -> UserExport:
    with store.database.snapshot() as snapshot:
        with prefix_error_field("user_id"):
            user = find_user(snapshot, user_id)
        overrides = [read_overrides(snapshot, user.key), *read_edit_history(snapshot, user.key)]
        return UserExport(
            user=user,
            aliases=read_aliases(snapshot, user.id),
            stored_feedback=feedback.list_feedback(snapshot, user_key=user.key),
            deleted_feedback=feedback.list_feedback(snapshot, user_key=user.key, deleted=True),
            overrides=overrides,
            tag_names=read_tag_names(snapshot, [edit.tag for step in overrides for edit in step.edits]),
            impressions=read_impressions(snapshot, user.key),
        )


def list_feedback(
    store: Store, user: str, item: str, kind: FeedbackKind | None, after: feedback.FeedbackCursor | None, limit: int
) -> list[feedback.StoredFeedback]:
    """Return up to `limit` rows that follow `after`. An empty `user`, `item` or `kind` matches any."""
    with store.database.connection() as connection:
        with prefix_error_field("user_id"):
            user_key = find_user(connection, check_id("user", user)).key if user else None
        with prefix_error_field("item_id"):
            item_key = require_item_keys(connection, [check_id("item", item)])[item] if item else None
        return feedback.list_feedback(
            connection, user_key=user_key, item_key=item_key, kind=kind, after=after, limit=limit
        )


def edit_wish_list(store: Store, user: str, saves: Sequence[Feedback], removed_ids: Sequence[str]) -> None:
    """Add the items of `saves` to `user`'s wish list, and then remove the items `removed_ids`."""
    added_ids = [save.item for save in saves]
    with (
        map_not_found_to_fields("add_item_ids[{}]", added_ids),
        map_not_found_to_fields("remove_item_ids[{}]", removed_ids),
        store.write() as transaction,
    ):
        require_item_keys(transaction.connection, [*added_ids, *removed_ids], lock=True)  # Lock items before the user.
        feedback.add_to_wish_list(transaction, user, saves)
        feedback.delete_feedback(transaction, [(user, item, FeedbackKind.SAVE) for item in removed_ids])
