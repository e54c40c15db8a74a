"""Looking up and creating tags by name. A synonym is accepted wherever a name is.

The column `tags.meaning` is a tag's canonical key: its own key, the key of its merge target, or null if it is deleted.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from lineartag.errors import NotFoundError
from lineartag.records import normalize_tag
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_dict, to_array_param, to_json_param
from lineartag.storage.messaging.transaction import Transaction

Value = TypeVar("Value")


def check_all_found(resource_type: str, ids: Iterable[str], values: dict[str, Value]) -> dict[str, Value]:
    """Return `values`, or raise NotFoundError for those of `ids` that are not among its keys."""
    unknown_ids = [name for name in ids if name not in values]
    if unknown_ids:
        raise NotFoundError.for_ids(resource_type, unknown_ids)
    return values


def require_tag_keys(connection: Connection, names: Iterable[str]) -> dict[str, int]:
    """Return the key for each of `names`, or raise NotFoundError."""
    names = list(dict.fromkeys(names))
    return check_all_found("tag", names, read_tag_keys(connection, names))


def read_tag_keys(connection: Connection, names: Iterable[str]) -> dict[str, int]:
    """Return the key for each of `names` that belongs to a tag."""
    normalized = {name: normalize_tag(name) for name in dict.fromkeys(names)}
    query = """
        with input as (select array(select json_array_elements_text(%s)) as names)
        select normal_name, key from tags, input where normal_name = any(names) and meaning is not null
        union all select normal_name, tag_key from tag_synonyms, input where normal_name = any(names)
    """
    keys = fetch_dict(connection, query, [to_json_param(list(normalized.values()))], prepare=False)
    return {name: keys[normal_name] for name, normal_name in normalized.items() if normal_name in keys}


def find_deleted_tags(connection: Connection, names: Iterable[str]) -> set[str]:
    """Return those of `names` that belong to a deleted tag. Creating the tag again, or reusing its name, ends that."""
    deleted_names = set(fetch_column(connection, "select normal_name from tags where meaning is null"))
    return {name for name in set(names) if normalize_tag(name) in deleted_names} if deleted_names else set()


def create_tags(transaction: Transaction, names: Iterable[str]) -> dict[str, int]:
    """Return the key for each of `names`, after creating the unknown tags.

    A new tag has its first spelling in `names`. A deleted tag is restored with its old key.
    """
    revision = transaction.lock_catalogue()
    names = list(dict.fromkeys(names))
    keys = read_tag_keys(transaction.connection, names)
    spellings = {normalize_tag(name): collapse_whitespace(name) for name in reversed(names) if name not in keys}
    if not spellings:
        return keys
    query = """
        with input as (select key as normal_name, value as name from json_each_text(%(spellings)s)),
        restored as (
            update tags set meaning = key, name = input.name, revision = %(revision)s
            from input where tags.normal_name = input.normal_name returning tags.normal_name
        ), new as (
            select *, (select coalesce(max(key), -1) from tags) + row_number() over (order by normal_name collate "C")
                as key
            from input where normal_name not in (select * from restored)
        )
        insert into tags (key, meaning, normal_name, name, revision)
        select key, key, normal_name, name, %(revision)s from new
    """
    transaction.connection.execute(query, {"spellings": to_json_param(spellings), "revision": revision})
    return read_tag_keys(transaction.connection, names)


def read_tag_details(connection: Connection, keys: Sequence[int]) -> dict[int, tuple[str, list[str], int]]:
    """Return the name, the synonyms and the number of visible items of each of the tags `keys`."""
    query = """
        select key, name, array(select name from tag_synonyms where tag_key = key order by normal_name),
            (select count(*) from item_tags join items on items.key = item_key where tag_key = tags.key and not hidden)
        from tags where key = any(%s::integer[])
    """
    return {row[0]: row[1:] for row in connection.execute(query, [to_array_param(keys)])}


def read_tag_redirects(connection: Connection, keys: Sequence[int]) -> dict[int, int | None]:
    """Return the target of each of `keys` that has been merged, and None for each that has been deleted."""
    query = "select key, meaning from tags where key = any(%s::integer[]) and meaning is distinct from key"
    return fetch_dict(connection, query, [to_array_param(keys)]) if keys else {}


def read_tag_names(connection: Connection, keys: Iterable[int]) -> dict[int, str]:
    query = "select key, name from tags where key = any(%s::integer[])"
    return fetch_dict(connection, query, [to_array_param(keys)])


def collapse_whitespace(name: str) -> str:
    return " ".join(name.split())
