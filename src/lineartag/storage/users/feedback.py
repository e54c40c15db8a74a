"""Writing, deleting and listing feedback, including the wish list, which is the feedback of kind `save`."""

import uuid
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from lineartag.records import Feedback, FeedbackKind
from lineartag.storage.backends.postgres import Connection, fetch_column, to_json_param
from lineartag.storage.catalogue.items import require_item_keys
from lineartag.storage.messaging.transaction import Topic, Transaction
from lineartag.storage.users.locks import lock_users
from lineartag.storage.users.queries import find_user_key

EXPORT_FETCH_SIZE = 20_000
EXPORT_COLUMNS = ("user", "item", "rating", "time", "kind", "event_id", "list_id", "model_version")
# User, item, kind, value, time, event id, list id, model version, and index in the batch.
INPUT_COLUMNS = "u bigint, i integer, k text, v double precision, t timestamptz, e text, l text, m integer, n bigint"

# An event id counts once. Feedback without a time gets now(), which is how the conflict clause recognises it.
# `replaces` is the condition under which a row replaces the stored one, and `time` is the time that it then has.
MERGE_FEEDBACK = """
    with input as ({input}), claimed as (
        insert into event_ids select u, e from input where e is not null on conflict do nothing returning *
    ), events as (
        select u, i, k, v, t, e, l, m, n from input where e is null
        union all (select distinct on (u, e) u, i, k, v, t, e, l, m, n from input where e is not null order by u, e, n)
    ), latest as (
        -- A repeated event still outranks the rows before it, or a second import would let one of them win.
        select distinct on (u, i, k, o) *, case when k = 'rating' then '' else coalesce(
            e, replace(to_char(t, 'YYYY-MM-DD"T"HH24:MI:SS.US"+00:00"'), '.000000', ''), %(origin)s || '-' || n
        ) end collate "C" as o
        from events order by u, i, k, o, t desc nulls first, n desc
    ), written as (
        insert into feedback as old
            (user_key, item_key, kind, occurrence, value, time, event_id, list_id, model_version, is_imported)
        select u, i, k, o, v, coalesce(t, now()), e, l, m, %(is_import)s from (
            select * from latest where e is null
            union all select latest.* from latest join claimed on (user_key, event_id) = (u, e)
        ) as fresh
        on conflict (user_key, item_key, kind, occurrence) do update set
            value = excluded.value, time = {time}, deleted = false, is_imported = excluded.is_imported,
            event_id = excluded.event_id, list_id = excluded.list_id, model_version = excluded.model_version
        where {replaces}
        returning user_key, item_key, kind, occurrence
    )
    {result}
"""
# The later of two timed rows wins, and a deletion wins a tie. `untimed` is the condition for a row without a time.
REPLACES = """
    case
        when excluded.time = now() then {untimed}
        when excluded.time = old.time then not old.deleted and old.value <> excluded.value
        else excluded.time > old.time
    end
"""
# A row without a time is later than the one that it replaces, even if that one is dated in the future.
LATER_TIME = "case when excluded.time = now() then greatest(old.time + '1 microsecond', now()) else excluded.time end"
_MERGE_REQUEST = MERGE_FEEDBACK.format(
    input=f"select * from json_to_recordset(%(rows)s) as input ({INPUT_COLUMNS})",
    # Confirming an imported value counts as a change, so that a later import does not replace it.
    replaces=REPLACES.format(untimed="old.deleted or old.value <> excluded.value or old.is_imported"),
    time=LATER_TIME,
    result="select",
)
_InputRow = msgspec.defstruct("_InputRow", [(name, object, None) for name in "uikvtelmn"], omit_defaults=True, gc=False)
_JOINS = "join users on users.key = user_key join items on items.key = item_key and items.id is not null"
_PRIMARY_KEY = "user_key, item_key, kind, occurrence"

WishListEntry = tuple[datetime, int]  # The time of the latest save, and the item's key.


class FeedbackCursor(NamedTuple):
    """The sort key of a row of feedback, for keyset pagination."""

    time: datetime
    user_key: int
    item_key: int
    kind: str
    occurrence: str


class StoredFeedback(NamedTuple):
    cursor: FeedbackCursor
    user: str
    item: str
    value: float
    event_id: str | None
    list_id: str | None
    model_version: int | None


def write_feedback(transaction: Transaction, feedback: Sequence[Feedback]) -> None:
    """Store `feedback`, creating its users. Raise NotFoundError if one of its items does not exist."""
    connection = transaction.connection
    items = require_item_keys(connection, (event.item for event in feedback), lock=True)
    users = lock_users(transaction, (event.user for event in feedback), Topic.FEEDBACK)
    rows = [
        _InputRow(users[e.user], items[e.item], e.kind, e.value, e.time, e.event_id, e.list_id, e.model_version, index)
        for index, e in enumerate(feedback)
    ]
    connection.execute(_MERGE_REQUEST, {"rows": to_json_param(rows), "origin": uuid.uuid4().hex, "is_import": False})


def delete_feedback(transaction: Transaction, feedback: Sequence[tuple[str, str, FeedbackKind]]) -> None:
    """Mark as deleted all feedback that matches one of the (user id, item id, kind) triples."""
    items = require_item_keys(transaction.connection, (item for _, item, _ in feedback), lock=True)
    users = lock_users(transaction, (user for user, _, _ in feedback), Topic.FEEDBACK)
    rows = [{"u": users[user], "i": items[item], "k": kind} for user, item, kind in feedback]
    # A rating that does not exist yet gets a tombstone too, because its deletion may have arrived first.
    query = """
        with input as (select * from json_to_recordset(%s) as input (u bigint, i integer, k text)),
        marked as (
            update feedback set deleted = true, time = greatest(time, now())
            from input where (user_key, item_key, kind) = (u, i, k) and not deleted
        )
        insert into feedback (user_key, item_key, kind, occurrence, value, time, deleted)
        select u, i, k, '', 0, now(), true from input
        where k = 'rating' and not exists (select from feedback where (user_key, item_key, kind) = (u, i, k))
        on conflict do nothing
    """
    transaction.connection.execute(query, [to_json_param(rows)], prepare=False)


def list_feedback(
    connection: Connection,
    *,
    user_key: int | None = None,
    item_key: int | None = None,
    kind: FeedbackKind | None = None,
    deleted: bool = False,
    after: FeedbackCursor | None = None,
    limit: int | None = None,
) -> list[StoredFeedback]:
    """Return up to `limit` rows that match every filter and follow the cursor `after`.

    With `user_key` the order is newest first. Otherwise it is that of the primary key, so that a page needs no sort.
    `deleted` selects tombstones instead of current feedback.
    """
    filters = {"user_key": user_key, "item_key": item_key, "kind": kind and kind.value, "deleted": deleted}
    values: list[Any] = [value for value in filters.values() if value is not None]
    conditions = [f"{column} = %s" for column, value in filters.items() if value is not None]
    if after and user_key is None:
        conditions.append(f"({_PRIMARY_KEY}) > (%s, %s, %s, %s)")
        values += after[1:]
    elif after:
        conditions.append(f"(time, {_PRIMARY_KEY}) < (%s, %s, %s, %s, %s)")
        values += after
    source = "feedback"
    if item_key is not None and user_key is None:  # Otherwise the planner scans the primary key for a rare item.
        source = "(select * from feedback where item_key = %s offset 0) as feedback"
        values.insert(0, item_key)
    query = f"""
        select time, {_PRIMARY_KEY}, users.id, items.id, value, event_id, list_id, model_version
        from {source} {_JOINS} where {" and ".join(conditions)}
        order by {_PRIMARY_KEY if user_key is None else f"(time, {_PRIMARY_KEY}) desc"} limit %s
    """
    rows = connection.execute(query, [*values, limit], prepare=False)
    return [StoredFeedback(FeedbackCursor(*row[:5]), *row[5:]) for row in rows]


def export_feedback(snapshot: Connection, kinds: Sequence[FeedbackKind]) -> Iterator[tuple[Any, ...]]:
    """Yield the current feedback of `kinds` as rows of EXPORT_COLUMNS."""
    with snapshot.cursor("ratings") as cursor:
        cursor.itersize = EXPORT_FETCH_SIZE
        query = f"""
            select users.id, items.id, value, to_json(time) #>> '{{}}', kind,
                case when kind = 'rating' then event_id else occurrence end, list_id, model_version
            from feedback {_JOINS} where kind = any(%s) and not deleted order by {_PRIMARY_KEY}
        """
        yield from cursor.execute(query, [[kind.value for kind in kinds]])


def add_to_wish_list(transaction: Transaction, user_id: str, saves: Sequence[Feedback]) -> None:
    """Store those of `saves` whose items are not on the user's wish list yet, which makes a retry idempotent."""
    item_keys = require_item_keys(transaction.connection, (save.item for save in saves), lock=True)
    user_key = lock_users(transaction, [user_id], Topic.FEEDBACK)[user_id]
    query = "select item_key from feedback where user_key = %s and kind = 'save' and not deleted"
    saved_keys = set(fetch_column(transaction.connection, query, [user_key]))
    new_saves = {save.item: save for save in saves if item_keys[save.item] not in saved_keys}
    if new_saves:
        write_feedback(transaction, list(new_saves.values()))


def read_wish_list(connection: Connection, user: str, after: WishListEntry | None, limit: int) -> list[WishListEntry]:
    """Return up to `limit` entries that follow `after`, newest first. Hidden items are omitted."""
    query = """
        select max(time), item_key from feedback join items on items.key = item_key
        where user_key = %s and kind = 'save' and not deleted and not hidden
        group by item_key having (max(time), item_key) < (%s::timestamptz, %s) order by 1 desc, 2 desc limit %s
    """
    return connection.execute(query, [find_user_key(connection, user), *(after or ("infinity", 0)), limit]).fetchall()
