"""Reading users, their aliases, and the per-user state that the serving cache holds.

An alias is the id of a merged user. It refers to the account that received that user's data.
"""

import hashlib
import struct
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import NamedTuple

import msgspec

from lineartag.errors import NotFoundError
from lineartag.ranking.profile.overrides import ProfileOverrides, UserState
from lineartag.storage.backends.postgres import Connection, fetch_column, to_array_param, to_json_param

# False during a request with a visitor's token, which must not give access to the account.
follow_aliases: ContextVar[bool] = ContextVar("follow_aliases", default=True)
OVERRIDES_JSON = """
    json_build_array(
        array(select json_build_array(tag_key, action, weight) from profile_edits where user_key = key order by time),
        visible_only
    )
"""


class UserRef(NamedTuple):
    """A user's id and surrogate key. An id that is erased and used again gets a higher key."""

    id: str
    key: int


class Erasure(NamedTuple):
    """The outbox event of an erasure, which holds only integers: the user's key and both halves of `hash_user_id`."""

    key: int
    high: int
    low: int

    @classmethod
    def from_user(cls, user: UserRef) -> "Erasure":
        return cls(user.key, *struct.unpack(">qq", hash_user_id(user.id)))


class StoredUser(NamedTuple):
    id: str
    key: int
    create_time: datetime


def hash_user_id(user_id: str) -> bytes:
    """Return the digest that identifies the user in Redis, which holds no ids."""
    return hashlib.blake2b(user_id.encode(), digest_size=16).digest()


def read_aliases(connection: Connection, user_id: str) -> list[str]:
    """Return the ids that were merged into `user_id`."""
    return fetch_column(connection, 'select id from users where alias_of = %s order by id collate "C"', [user_id])


def find_aliases(connection: Connection, user_ids: Iterable[str]) -> set[str]:
    """Return those of `user_ids` that are aliases."""
    query = "select id from users where id = any(array(select json_array_elements_text(%s))) and alias_of is not null"
    return set(fetch_column(connection, query, [to_json_param(list(user_ids))]))


def find_user_key(connection: Connection, user_id: str) -> int | None:
    """Return the key of `user_id` or, for an alias, of its account. Return None if there is none."""
    account = _read_account(connection, user_id)
    return account.key if account else None


def find_user(connection: Connection, user_id: str) -> StoredUser:
    """Return the user `user_id` or, for an alias, its account. Raise NotFoundError if there is none."""
    account = _read_account(connection, user_id)
    if account is None:
        raise NotFoundError.for_ids("user", [user_id])
    return account


def list_users(connection: Connection, prefix: str, after: str, limit: int) -> list[StoredUser]:
    """Return the first `limit` accounts whose ids start with `prefix` and follow the id `after`, in byte order."""
    query = """
        select id, key, create_time from users
        where id collate "C" > %s and starts_with(id collate "C", %s) and alias_of is null
        order by id collate "C" limit %s
    """
    return [StoredUser(*row) for row in connection.execute(query, [after, prefix, limit], prepare=False)]


def read_user_states(connection: Connection, keys: Sequence[int]) -> dict[UserRef, UserState]:
    """Return the state to cache for each of the users `keys` that exists."""
    query = f"""
        select id, key, revision, feedback_revision,
            (select coalesce(string_agg(int4send(item_key), ''), '')
             from (select distinct item_key from feedback where user_key = key and not deleted) as seen),
            (select coalesce(string_agg(int4send(item_key), ''), '') from showings where user_key = key and not exists (
                select from feedback where (user_key, item_key) = (key, showings.item_key) and not deleted
            )),
            {OVERRIDES_JSON},
            exists (select from edit_history where user_key = key),
            array(select name from interests where user_key = key order by position),
            alias_of
        from users where key = any(%s::bigint[])
    """
    rows = connection.execute(query, [to_array_param(keys)], binary=True)
    states = {}
    for user_id, key, revision, feedback_revision, seen, ignored, overrides, can_undo, interests, alias_of in rows:
        states[UserRef(user_id, key)] = UserState(
            revision=revision,
            feedback_revision=feedback_revision,
            seen_bytes=seen,
            ignored_bytes=ignored,
            overrides=msgspec.convert(overrides, ProfileOverrides),
            can_undo=can_undo,
            interests=interests,
            account_digest=hash_user_id(alias_of) if alias_of else b"",
        )
    return states


def read_feedback_revisions(connection: Connection, keys: Sequence[int] | None = None) -> dict[UserRef, int]:
    """Return the feedback revisions of the users `keys`, or of all users, in key order. Aliases are omitted."""
    condition = "" if keys is None else "and key = any(%s::bigint[])"
    query = f"select id, key, feedback_revision from users where alias_of is null {condition} order by key"
    rows = connection.execute(query, None if keys is None else [to_array_param(keys)])
    return {UserRef(user_id, key): revision for user_id, key, revision in rows.fetchall()}


def find_users_with_feedback(
    connection: Connection, item_keys: Sequence[int], *, include_deleted: bool = False
) -> list[int]:
    """Return the keys of the users who have feedback on any of `item_keys`."""
    # One index lookup per item. The planner estimates 1,000 items as 10% of all feedback, and would scan the table.
    query = """
        select distinct user_key from unnest(%s::integer[]) as item,
            lateral (select user_key from feedback where item_key = item and (%s or not deleted) offset 0) as raters
    """
    return fetch_column(connection, query, [to_array_param(item_keys), include_deleted], prepare=False)


def list_user_keys(connection: Connection) -> list[int]:
    """Return the keys of all users, including aliases, in ascending order."""
    return fetch_column(connection, "select key from users order by key")


def list_user_ids(connection: Connection) -> list[str]:
    """Return the ids of all accounts, in byte order."""
    return fetch_column(connection, 'select id from users where alias_of is null order by id collate "C"')


def _read_account(connection: Connection, user_id: str) -> StoredUser | None:
    query = """
        select id, key, create_time from users
        where id = coalesce((select alias_of from users where id = %(id)s and %(follow)s), %(id)s) and alias_of is null
    """
    row = connection.execute(query, {"id": user_id, "follow": follow_aliases.get()}).fetchone()
    return StoredUser(*row) if row else None
