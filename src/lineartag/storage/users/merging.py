"""Merging a visitor into an account."""

from collections.abc import Mapping

from lineartag.errors import InvalidInputError
from lineartag.ranking.profile.overrides import ProfileOverrides
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value
from lineartag.storage.catalogue.baselines import Subject, record_baselines
from lineartag.storage.messaging.transaction import Topic, Transaction
from lineartag.storage.users.edits import read_overrides, read_retired_tags, write_overrides
from lineartag.storage.users.erasures import delete_users
from lineartag.storage.users.locks import LockedUser, lock_related_users
from lineartag.storage.users.queries import Erasure, UserRef, read_aliases

_MOVE_STATEMENTS = (
    """
    insert into feedback as old
        (user_key, item_key, kind, occurrence, value, time, event_id, list_id, model_version, is_imported)
    select %(user)s, item_key, kind, occurrence, value, time, event_id, list_id, model_version, is_imported
    from feedback where user_key = %(visitor)s and not deleted
    on conflict (user_key, item_key, kind, occurrence) do update set
        (value, time, deleted, event_id, list_id, model_version, is_imported)
        = (excluded.value, excluded.time, false, excluded.event_id, excluded.list_id, excluded.model_version, false)
    where excluded.time > old.time
    """,
    # The visitor's deletions still block late duplicates and imports, but delete none of the account's feedback.
    """
    insert into feedback (user_key, item_key, kind, occurrence, value, time, deleted)
    select %(user)s, item_key, kind, occurrence, value, time, true
    from feedback where user_key = %(visitor)s and deleted
    on conflict do nothing
    """,
    """
    insert into event_ids select %(user)s, event_id from event_ids where user_key = %(visitor)s
    on conflict do nothing
    """,
    """
    insert into showings select %(user)s, item_key, list_id, time from showings where user_key = %(visitor)s
    on conflict do nothing
    """,
    """
    insert into interests
    select %(user)s, normal_name, name, position + (select count(*) from interests where user_key = %(user)s)
    from interests where user_key = %(visitor)s on conflict do nothing
    """,
)


def merge_users(transaction: Transaction, visitor_id: str, user_id: str) -> None:
    """Move the data of `visitor_id` to the account `user_id`, and make `visitor_id` an alias of that account.

    If `visitor_id` is already an alias, as on a shared computer, it is redirected and no data is moved.
    """
    if visitor_id == user_id:
        raise InvalidInputError.for_field("visitor_id", "a user cannot be merged into themselves")
    connection = transaction.connection

    def select_related(locked: Mapping[str, LockedUser]) -> set[str]:
        return {locked[user_id].alias_of or user_id, *read_aliases(connection, visitor_id)}

    locked = lock_related_users(connection, {visitor_id, user_id}, select_related, Topic.FEEDBACK)
    account_id = locked[user_id].alias_of or user_id
    account = locked[account_id]
    visitor = locked[visitor_id]
    has_data = not visitor.is_new and visitor.alias_of is None and account_id != visitor_id
    if has_data:
        record_baselines(transaction, Subject.USER, [account.key])
        for statement in _MOVE_STATEMENTS:
            connection.execute(statement, {"user": account.key, "visitor": visitor.key})
        _merge_edits(connection, visitor_key=visitor.key, account_key=account.key)
    if account.is_new and not has_data:  # A user exists from their first write.
        delete_users(connection, [account.key])
    else:
        transaction.add_event(Topic.FEEDBACK, [account.key])
    if account_id != visitor_id:
        # The new row has a higher key, which makes Redis drop the visitor's state and profiles.
        delete_users(connection, [visitor.key])
        query = "insert into users (id, alias_of) values (%s, %s) returning key"
        alias_keys = [fetch_value(connection, query, [visitor_id, account_id])]
        query = "update users set alias_of = %s where alias_of = %s returning key"
        alias_keys += fetch_column(connection, query, [account_id, visitor_id])
        transaction.add_event(Topic.EDITS, alias_keys)
        # The account now has the visitor's recent likes. The alias's higher key keeps its state from being erased.
        transaction.events.append((Topic.ERASED, list(Erasure.from_user(UserRef(visitor_id, visitor.key)))))


def _merge_edits(connection: Connection, *, visitor_key: int, account_key: int) -> None:
    visitor = read_overrides(connection, visitor_key)
    account = read_overrides(connection, account_key)
    combined = ProfileOverrides(visitor.edits + account.edits, visitor.visible_only or account.visible_only)
    # Edits of deleted tags stay, because they apply again if the tag is created again.
    merged_tags = {tag: target for tag, target in read_retired_tags(connection, combined).items() if target is not None}
    edits = combined.get_active_edits(merged_tags, tag_count=2**31)
    merged = ProfileOverrides(list(edits.values()), combined.visible_only)
    if merged.etag != account.etag:
        write_overrides(connection, account_key, merged)
        # Undoing to a step from before the merge would silently drop the visitor's blocks.
        connection.execute("delete from edit_history where user_key = %s", [account_key])
