"""Row locks on users. Every writer takes them in the order of the ids, so writers cannot deadlock."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from lineartag.errors import PermissionDeniedError
from lineartag.storage.backends.postgres import Connection, fetch_column, to_array_param, to_json_param
from lineartag.storage.messaging.transaction import Topic, Transaction
from lineartag.storage.users.queries import follow_aliases

USER_DIGEST = "sha256(convert_to(id, 'UTF8'))"


class LockedUser(NamedTuple):
    key: int
    alias_of: str | None
    is_new: bool


def lock_users(transaction: Transaction, ids: Iterable[str], topic: Topic) -> dict[str, int]:
    """Create or lock users, increment their revisions and add an outbox event for `topic`.

    A write that changes nothing gets an event too: it may be the retry of one that never reached Redis.

    Returns:
        The key of each of `ids`. For an alias it is the account's key.
    """
    requested = set(ids)

    def select_accounts(locked: Mapping[str, LockedUser]) -> set[str]:
        return {locked[user_id].alias_of or user_id for user_id in requested}

    locked = lock_related_users(transaction.connection, requested, select_accounts, topic)
    if locked.keys() != requested and not follow_aliases.get():
        raise PermissionDeniedError("The token's user has been merged into an account. Use a token for the account.")
    keys = {user_id: locked[locked[user_id].alias_of or user_id].key for user_id in requested}
    transaction.add_event(topic, set(keys.values()))
    return keys


def lock_related_users(
    connection: Connection, ids: set[str], select_related: Callable[[Mapping[str, LockedUser]], set[str]], topic: Topic
) -> dict[str, LockedUser]:
    """Create or lock the users `ids`, and those that `select_related` derives from the locked rows.

    The related ids are reliable only under the lock. If they differ from those that were locked, the locks are released
    and taken again together, which keeps them in order. `topic` determines whether feedback revisions are incremented.
    """
    connection.execute("savepoint user_locks")
    candidates = ids
    while True:
        query = """
            insert into users (id, feedback_revision) select json_array_elements_text(%s), %s
            on conflict (id) do update set
                revision = users.revision + 1,
                feedback_revision = users.feedback_revision
                    + case when users.alias_of is null then excluded.feedback_revision else 0 end
            returning id, key, alias_of, revision = 1
        """
        rows = connection.execute(query, [to_json_param(sorted(candidates)), int(topic is Topic.FEEDBACK)])
        locked = {user_id: LockedUser(*fields) for user_id, *fields in rows.fetchall()}
        candidates = ids | select_related(locked)
        if candidates == locked.keys():
            return _renew_reused_keys(connection, locked)
        connection.execute("rollback to user_locks")


def lock_existing_users(transaction: Transaction, keys: Sequence[int]) -> None:
    """Lock the users `keys`, increment their feedback revisions and add an outbox event. Erased users are skipped."""
    query = """
        update users set revision = revision + 1, feedback_revision = feedback_revision + 1
        from (select key from users where key = any(%s::bigint[]) order by id collate "C" for no key update) as locked
        where users.key = locked.key returning users.key
    """
    locked_keys = fetch_column(transaction.connection, query, [to_array_param(keys)], prepare=False)
    transaction.add_event(Topic.FEEDBACK, locked_keys)


def _renew_reused_keys(connection: Connection, locked: dict[str, LockedUser]) -> dict[str, LockedUser]:
    """Give each new user whose id has been erased a key that is higher than the erased one, as Redis requires.

    An insert draws its key before it waits for a concurrent erasure, so that key can be the lower one.
    """
    new_keys = [user.key for user in locked.values() if user.is_new]
    if new_keys:
        query = f"""
            update users set key = default
            where key = any(%s::bigint[]) and (select true from erasures where digest = {USER_DIGEST}) returning id, key
        """
        for user_id, key in connection.execute(query, [to_array_param(new_keys)], prepare=False):
            locked[user_id] = locked[user_id]._replace(key=key)
    return locked
