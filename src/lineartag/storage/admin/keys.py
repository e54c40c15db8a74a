"""API keys in Postgres, and the revocations and usage counts that recommenders share through Redis."""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from msgspec.structs import replace
from psycopg.errors import ForeignKeyViolation

from lineartag.errors import NotFoundError, UnauthenticatedError, UnavailableError
from lineartag.runtime import credentials
from lineartag.runtime.credentials import Key, Scope
from lineartag.runtime.owner_key import OwnerKey
from lineartag.runtime.processes import identify_process
from lineartag.storage.backends.postgres import Connection, fetch_value
from lineartag.storage.backends.redis import Redis
from lineartag.storage.store import Store

REVOCATION_TTL_SECONDS = 86_400
USAGE_TTL_SECONDS = 60
_COLUMNS = ", ".join(Key._fields)


def create_key(
    connection: Connection,
    name: str,
    scope: Scope,
    rate_limit: int = 0,
    lifetime: timedelta | None = None,
    *,
    parent_id: str | None = None,
) -> tuple[Key, str]:
    """Return a new key and its secret. With `parent_id` it is a session, which expires no later than that key."""
    secret = credentials.generate_secret()
    key_id = credentials.parse_key_id(secret)
    hashes = credentials.hash_secret(secret), credentials.derive_public_key(secret)
    connection.execute("delete from keys where expire_time < now()")
    query = f"""
        insert into keys ({_COLUMNS}) values (
            %s, %s, %s, %s, %s, %s, now(), least(now() + %s::interval, (select expire_time from keys where id = %s)), %s
        ) returning {_COLUMNS}
    """
    parameters = [key_id, name, scope.name.lower(), *hashes, rate_limit, lifetime, parent_id, parent_id]
    try:
        (row,) = connection.execute(query, parameters)
    except ForeignKeyViolation:  # The parent was revoked after the caller was authenticated.
        raise UnauthenticatedError(credentials.INVALID_CREDENTIAL_MESSAGE) from None
    return _parse_row(*row), secret


def read_keys(connection: Connection) -> list[Key]:
    query = f"select {_COLUMNS} from keys where coalesce(expire_time > now(), true) order by create_time"
    return [_parse_row(*row) for row in connection.execute(query)]


def revoke_key(store: Store, key_id: str) -> None:
    with store.database.connection() as connection:
        if not connection.execute("delete from keys where id = %s", [key_id]).rowcount:
            raise NotFoundError.for_ids("key", [key_id])
    # Also published in Redis, in case Postgres becomes unavailable before each recommender has reloaded its keys.
    redis_key = store.redis.prefix + "revoked"
    with suppress(UnavailableError):
        store.redis.execute_commands(("SADD", redis_key, key_id), ("EXPIRE", redis_key, REVOCATION_TTL_SECONDS))


def ensure_owner_key(store: Store, listener: str = "") -> str:
    """Return the secret of the owner's key, creating the key if the database lacks the one in the data directory.

    Args:
        store: The deployment.
        listener: The local address that this process has bound, to be recorded for clients. Empty to record none.
    """
    with store.database.transaction() as connection:
        connection.execute("lock table keys in exclusive mode")  # Replicas share the data directory.
        stored = OwnerKey.read()
        owner = stored
        query = "select exists (select from keys where digest = %s)"
        if not fetch_value(connection, query, [credentials.hash_secret(stored.secret)]):
            _, secret = create_key(connection, "owner", Scope.ADMIN)
            owner = replace(owner, secret=secret)
        if listener:
            listeners = stored.get_live_listeners() | {listener: identify_process(os.getpid())}
            address = "" if store.settings.address in listeners else store.settings.address
            owner = replace(owner, address=address, listeners=listeners)
        if owner != stored:
            owner.write()
    return owner.secret


def sync_key_state(redis: Redis, call_counts: Mapping[str, int]) -> tuple[set[str], dict[str, int]]:
    """Add `call_counts`, by key id, to the usage counters that all recommenders share.

    Returns:
        The ids of recently revoked keys, and the new value of each counter in `call_counts`.
    """
    commands: list[tuple[str | int, ...]] = [("SMEMBERS", redis.prefix + "revoked")]
    for key_id, call_count in call_counts.items():
        counter = f"{redis.prefix}spent:{key_id}"
        commands += [("INCRBY", counter, call_count), ("EXPIRE", counter, USAGE_TTL_SECONDS)]
    revoked_ids, *replies = redis.execute_commands(*commands)
    return {key_id.decode() for key_id in revoked_ids}, dict(zip(call_counts, replies[::2], strict=True))


def _parse_row(key_id: str, name: str, scope: str, *other_columns: Any) -> Key:
    return Key(key_id, name, Scope[scope.upper()], *other_columns)
