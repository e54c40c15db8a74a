"""The interests that users declare. They initialize profiles, and are a source of the tagger's dictionary."""

from collections.abc import Mapping, Sequence

from lineartag.errors import InvalidInputError, quote
from lineartag.records import check_id, check_tag, normalize_tag
from lineartag.storage.backends.postgres import Connection, to_array_param, to_json_param
from lineartag.storage.catalogue.baselines import Subject, record_baselines
from lineartag.storage.catalogue.tags import collapse_whitespace
from lineartag.storage.messaging.transaction import Topic, Transaction
from lineartag.storage.users.locks import lock_users

MAX_INTERESTS = 1_000


def check_interests(interests: Mapping[str, Sequence[str]]) -> None:
    """Raise InvalidInputError for an invalid user id, or a user with more than MAX_INTERESTS interests."""
    for user, names in interests.items():
        check_id("user", user)
        if len(names) > MAX_INTERESTS:
            raise InvalidInputError(f"{quote(user)} has {len(names):,} interests, and the limit is {MAX_INTERESTS:,}")


def write_interests(transaction: Transaction, interests: Mapping[str, Sequence[str]]) -> None:
    """Replace the interests of each user id in `interests` with the given tag names."""
    check_interests(interests)
    keys = lock_users(transaction, interests, Topic.EDITS)
    record_baselines(transaction, Subject.USER, keys.values())
    rows = [
        {
            "user_key": keys[user],
            "normal_name": normalize_tag(check_tag(name)),
            "name": collapse_whitespace(name),
            "position": position,
        }
        for user, names in interests.items()
        for position, name in enumerate(names)
    ]
    connection = transaction.connection
    query = "delete from interests where user_key = any(%s::bigint[])"
    connection.execute(query, [to_array_param(keys.values())])
    query = "insert into interests select * from json_populate_recordset(null::interests, %s) on conflict do nothing"
    connection.execute(query, [to_json_param(rows)])
    record_interest_changes(connection, len(interests))


def record_interest_changes(connection: Connection, count: int) -> None:
    """Have the tagger update its dictionary. Call it after locking users, as the counter is the last lock in order."""
    connection.execute("update interest_changes set count = count + %s", [count])
