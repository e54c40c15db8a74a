"""Storing a user's profile edits, and their undo history."""

from collections.abc import Sequence

import msgspec

from lineartag.errors import ConflictError, PreconditionError
from lineartag.ranking.profile.overrides import ProfileOverrides, TagEdit, TagRedirects
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, to_json_param
from lineartag.storage.catalogue.tags import read_tag_redirects
from lineartag.storage.messaging.transaction import Topic, Transaction
from lineartag.storage.users.locks import lock_users
from lineartag.storage.users.queries import OVERRIDES_JSON

UNDO_DEPTH = 50
_ETAG_MISMATCH_MESSAGE = "the profile has been edited since it was read. Read it again"


def write_edits(
    transaction: Transaction,
    user_id: str,
    edits: Sequence[TagEdit],
    *,
    reset_all: bool = False,
    visible_only: bool | None = None,
    etag: str = "",
) -> None:
    """Apply `edits` to the user's overrides, and add the previous overrides to the undo history.

    Args:
        reset_all: Remove all existing edits first.
        visible_only: The new value of that flag, or None to keep it.
        etag: If set, raise ConflictError unless it matches. A call that changes nothing succeeds with any etag,
            because it may be a retry.
    """
    connection = transaction.connection
    key = lock_users(transaction, [user_id], Topic.EDITS)[user_id]
    old = read_overrides(connection, key)
    new = old.apply_flags(reset_all, visible_only).apply_edits(edits, read_retired_tags(connection, old))
    if new.etag == old.etag:
        return
    if etag and etag != old.etag:
        raise ConflictError.for_field("etag", _ETAG_MISMATCH_MESSAGE)
    query = """
        with dropped as (
            delete from edit_history where user_key = %(key)s and step <= (
                select step from edit_history where user_key = %(key)s order by step desc offset %(offset)s limit 1
            )
        )
        insert into edit_history (user_key, steering) values (%(key)s, %(old)s)
    """
    connection.execute(query, {"key": key, "offset": UNDO_DEPTH - 1, "old": to_json_param(old)})
    write_overrides(connection, key, new)


def undo_edits(transaction: Transaction, user_id: str, etag: str = "") -> None:
    """Restore the overrides from before the last `write_edits`. A non-empty `etag` must match the current ones."""
    connection = transaction.connection
    key = lock_users(transaction, [user_id], Topic.EDITS)[user_id]
    if etag and etag != read_overrides(connection, key).etag:
        raise ConflictError.for_field("etag", _ETAG_MISMATCH_MESSAGE)
    query = """
        delete from edit_history
        where user_key = %(key)s and step = (select max(step) from edit_history where user_key = %(key)s)
        returning steering
    """
    previous = fetch_value(connection, query, {"key": key})
    if previous is None:
        raise PreconditionError("There is no edit to undo")
    write_overrides(connection, key, msgspec.convert(previous, ProfileOverrides))


def read_overrides(connection: Connection, user_key: int) -> ProfileOverrides:
    row = fetch_value(connection, f"select {OVERRIDES_JSON} from users where key = %s", [user_key])
    return msgspec.convert(row, ProfileOverrides)


def read_edit_history(connection: Connection, key: int) -> list[ProfileOverrides]:
    """Return the earlier overrides of the user `key`, newest first."""
    query = "select steering from edit_history where user_key = %s order by step desc"
    return msgspec.convert(fetch_column(connection, query, [key]), list[ProfileOverrides])


def read_retired_tags(connection: Connection, overrides: ProfileOverrides) -> TagRedirects:
    """Return the redirects of the edited tags that have been merged or deleted."""
    return read_tag_redirects(connection, [edit.tag for edit in overrides.edits])


def write_overrides(connection: Connection, key: int, overrides: ProfileOverrides) -> None:
    """Replace the overrides of the user `key`, who must be locked. The undo history is not changed."""
    query = """
        with dropped as (delete from profile_edits where user_key = %(key)s)
        update users set visible_only = %(visible_only)s where key = %(key)s
    """
    connection.execute(query, {"key": key, "visible_only": overrides.visible_only})
    # The distinct times preserve the order of the edits.
    query = """
        insert into profile_edits (user_key, tag_key, action, weight, time)
        select %s, (edit ->> 0)::integer, edit ->> 1, (edit ->> 2)::float8, now() + position * interval '1 microsecond'
        from json_array_elements(%s) with ordinality as input (edit, position)
    """
    connection.execute(query, [key, to_json_param(overrides.edits)])
