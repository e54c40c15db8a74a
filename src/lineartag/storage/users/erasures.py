"""Erasing users, and the tombstones that keep them erased through imports and restores."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, to_array_param, to_json_param
from lineartag.storage.catalogue.baselines import Subject, delete_baselines
from lineartag.storage.messaging.dead_letters import USER_TOPICS
from lineartag.storage.messaging.transaction import Topic, Transaction
from lineartag.storage.users.interests import record_interest_changes
from lineartag.storage.users.locks import USER_DIGEST, lock_related_users
from lineartag.storage.users.queries import Erasure, UserRef, read_aliases


def erase_user(transaction: Transaction, user_id: str) -> None:
    """Delete the user and their aliases, and store a tombstone for each id. An alias is erased without its account.

    An unknown id is created and then deleted, which orders the erasure against a concurrent first write. Its outbox
    event also repairs Redis if this call is the retry of one that never reached it.
    """
    connection = transaction.connection
    locked = lock_related_users(connection, {user_id}, lambda _: set(read_aliases(connection, user_id)), Topic.ERASED)
    # A time zone mistake can date feedback in the future. The tombstone must be later than that too.
    query = f"""
        insert into erasures as old
        select {USER_DIGEST}, greatest(clock_timestamp(), (select max(time) from feedback where user_key = %s))
        from json_array_elements_text(%s) as id
        on conflict (digest) do update set time = greatest(excluded.time, old.time + '1 microsecond')
    """
    connection.execute(query, [locked[user_id].key, to_json_param(list(locked))])
    delete_users(connection, [user.key for user in locked.values()])
    for locked_id, user in locked.items():
        transaction.events.append((Topic.ERASED, list(Erasure.from_user(UserRef(locked_id, user.key)))))


def delete_users(connection: Connection, keys: Collection[int]) -> None:
    """Delete the users `keys` with all their rows. Streams hold only keys, which then refer to nothing."""
    parameters = [to_array_param(keys)]
    query = "select exists (select from interests where user_key = any(%s::bigint[]))"
    had_interests = fetch_value(connection, query, parameters)
    connection.execute("delete from users where key = any(%s::bigint[])", parameters)
    connection.execute("delete from feedback where user_key = any(%s::bigint[])", parameters, prepare=False)
    query = "delete from set_aside where key = any(%s::bigint[]) and topic = any(%s)"
    connection.execute(query, [*parameters, USER_TOPICS])
    delete_baselines(connection, Subject.USER, keys)
    if had_interests:
        record_interest_changes(connection, 1)


def read_erasure_times(connection: Connection, user_ids: Iterable[str]) -> dict[str, datetime]:
    """Return the time of the latest erasure for those of `user_ids` that have been erased."""
    query = f"""
        select id, time from json_array_elements_text(%s) as id,
            lateral (select time from erasures where digest = {USER_DIGEST} offset 0) as erasure
    """
    return dict(connection.execute(query, [to_json_param(list(user_ids))]).fetchall())


def find_users_by_digest(connection: Connection, digests: Sequence[bytes]) -> list[int]:
    """Return the keys of the users whose ids have these tombstone digests, and those of their aliases."""
    query = f"""
        with erased as (select key, id from users where {USER_DIGEST} in (select unnest(%s::bytea[])))
        select key from erased union select key from users where alias_of in (select id from erased)
    """
    return fetch_column(connection, query, [list(digests)]) if digests else []
