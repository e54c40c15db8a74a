"""Renaming, merging and deleting tags, and changing their synonyms. A tag's key is never reused."""

from collections.abc import Iterable, Sequence

from lineartag.errors import AlreadyExistsError, InvalidInputError, quote
from lineartag.records import normalize_tag
from lineartag.storage.backends.postgres import fetch_value, to_array_param
from lineartag.storage.catalogue.baselines import Subject, record_baselines
from lineartag.storage.catalogue.page_states import add_label_changes
from lineartag.storage.catalogue.tags import collapse_whitespace, read_tag_keys
from lineartag.storage.messaging.transaction import Transaction

MAX_SYNONYMS = 100
NAME_CONFLICT_MESSAGE = "{} names another tag. Merge the two instead"

_MERGE_STATEMENTS = (
    """
    insert into former_item_tags
    select distinct item_key, %(target)s::integer, %(revision)s::bigint, coalesce(kept.relevance, 0)
    from item_tags as moved left join (select * from item_tags where tag_key = %(target)s) as kept using (item_key)
    where moved.tag_key = any(%(tags)s::integer[]) on conflict do nothing
    """,
    # The source 'applied' sorts before 'predicted'.
    """
    insert into item_tags (item_key, tag_key, source, relevance)
    select item_key, %(target)s, min(source), max(relevance) from item_tags
    where tag_key = any(%(tags)s::integer[]) group by item_key
    on conflict (item_key, tag_key) do update set
        source = least(item_tags.source, excluded.source),
        relevance = greatest(item_tags.relevance, excluded.relevance)
    """,
    "update tag_synonyms set tag_key = %(target)s where tag_key = any(%(tags)s::integer[])",
    "insert into tag_synonyms select normal_name, name, %(target)s from tags where key = any(%(tags)s::integer[])",
    """
    update tags set in_dictionary = true
    where key = %(target)s and exists (select from tags where key = any(%(tags)s::integer[]) and in_dictionary)
    """,
    "update tags set normal_name = null where key = any(%(tags)s::integer[])",
)


def rename_tag(transaction: Transaction, tag: int, name: str) -> None:
    """Give `tag` the name `name`, and keep its old name as a synonym. Raise AlreadyExistsError if another has it."""
    _claim_name(transaction, tag, name)
    parameters = {"tag": tag, "name": collapse_whitespace(name), "normalized": normalize_tag(name)}
    for statement in (
        "delete from tag_synonyms where normal_name = %(normalized)s",
        "insert into tag_synonyms select normal_name, name, key from tags"
        " where key = %(tag)s and normal_name <> %(normalized)s",
        "update tags set name = %(name)s, normal_name = %(normalized)s where key = %(tag)s",
    ):
        transaction.connection.execute(statement, parameters)
    _publish_tag_change(transaction, tag)


def add_synonyms(transaction: Transaction, tag: int, names: Iterable[str]) -> None:
    """Add those of `names` that `tag` does not have. Raise AlreadyExistsError if another tag has one."""
    connection = transaction.connection
    has_changed = False
    for name in names:
        if _claim_name(transaction, tag, name):
            row = [normalize_tag(name), collapse_whitespace(name), tag]
            connection.execute("insert into tag_synonyms values (%s, %s, %s)", row)
            if fetch_value(connection, "select count(*) from tag_synonyms where tag_key = %s", [tag]) > MAX_SYNONYMS:
                raise InvalidInputError(f"a tag has at most {MAX_SYNONYMS} synonyms")
            has_changed = True
    if has_changed:
        _publish_tag_change(transaction, tag)


def remove_synonyms(transaction: Transaction, tag: int, names: Iterable[str]) -> None:
    transaction.lock_catalogue()
    record_baselines(transaction, Subject.TAG, [tag])
    query = "delete from tag_synonyms where tag_key = %s and normal_name = any(%s)"
    if transaction.connection.execute(query, [tag, list(map(normalize_tag, names))]).rowcount:
        _publish_tag_change(transaction, tag)


def merge_tags(transaction: Transaction, sources: Sequence[int], target: int) -> None:
    """Move the items and synonyms of the tags `sources` to `target`, and make their names its synonyms."""
    sources = sorted(set(sources) - {target})
    if sources:
        parameters = {"tags": to_array_param(sources), "target": target, "revision": transaction.lock_catalogue()}
        for statement in _MERGE_STATEMENTS:
            transaction.connection.execute(statement, parameters, prepare=False)
        _redirect_tags(transaction, sources, target)
        _publish_tag_change(transaction, target)


def delete_tags(transaction: Transaction, keys: Sequence[int]) -> None:
    transaction.lock_catalogue()
    query = "delete from tag_synonyms where tag_key = any(%s::integer[])"
    transaction.connection.execute(query, [to_array_param(keys)])
    _redirect_tags(transaction, keys, target=None)


def _redirect_tags(transaction: Transaction, keys: Sequence[int], target: int | None) -> None:
    """Remove the tags `keys` from their items, and set their canonical key to `target`, or None for a deletion."""
    query = """
        with removed as (
            delete from item_tags where tag_key = any(%(tags)s::integer[]) returning item_key, tag_key, relevance
        ), archived as (
            insert into former_item_tags select item_key, tag_key, %(revision)s, relevance from removed
            on conflict do nothing
        ), redirected as (
            update tags set meaning = %(target)s, in_dictionary = false, revision = %(revision)s
            where meaning = any(%(tags)s::integer[])
        )
        update items set revision = %(revision)s where key in (select item_key from removed)
    """
    parameters = {"tags": to_array_param(keys), "target": target, "revision": transaction.lock_catalogue()}
    add_label_changes(transaction, transaction.connection.execute(query, parameters, prepare=False).rowcount)
    transaction.add_catalogue_event()


def _claim_name(transaction: Transaction, tag: int, name: str) -> bool:
    """Return True if `name` is unused, and False if `tag` has it. Raise AlreadyExistsError if another tag has it."""
    revision = transaction.lock_catalogue()
    owner = read_tag_keys(transaction.connection, [name]).get(name)
    if owner is None:
        # A deleted tag with that name is redirected to this one, so that users' edits of that name apply again.
        query = "update tags set normal_name = null, meaning = %s, revision = %s where normal_name = %s"
        transaction.connection.execute(query, [tag, revision, normalize_tag(name)])
    elif owner != tag:
        raise AlreadyExistsError(NAME_CONFLICT_MESSAGE.format(quote(name)))
    return owner is None


def _publish_tag_change(transaction: Transaction, tag: int) -> None:
    transaction.connection.execute("update tags set revision = %s where key = %s", [transaction.lock_catalogue(), tag])
    transaction.add_catalogue_event()
