"""The tags that the tagger may assign: operators' edits, the usage counts, and the resulting entries."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from lineartag.errors import map_not_found_to_fields
from lineartag.records import normalize_tag
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, to_array_param, to_json_param
from lineartag.storage.catalogue.baselines import Subject, record_baselines
from lineartag.storage.catalogue.page_states import HAS_APPLIED_TAGS
from lineartag.storage.catalogue.tags import create_tags, require_tag_keys
from lineartag.storage.messaging.transaction import Transaction
from lineartag.tagging.dictionary.usage import DictionaryStatus, EntryCounts, InterestUsage, TagUsage, Usage

_SYNONYMS = "array(select name from tag_synonyms where tag_key = dictionary.tag_key order by normal_name)"


class DictionaryAction(StrEnum):
    ADD = "add"
    EXCLUDE = "exclude"
    RESET = "reset"


class KeptTag(NamedTuple):
    phrases: list[str]  # The name, then the synonyms.
    page_count: int


class DictionaryEntry(NamedTuple):
    tag_key: int | None
    name: str
    normal_name: str
    synonyms: list[str]
    is_listed: bool
    is_topic: bool
    status: str
    trusted_page_count: int
    predicted_page_count: int
    user_count: int


def edit_dictionary(transaction: Transaction, edits: Sequence[tuple[str, DictionaryAction]]) -> None:
    """Apply each (tag name, action). Any action but RESET creates an unknown tag."""
    create_tags(transaction, (name for name, action in edits if action is not DictionaryAction.RESET))
    names = [name for name, _ in edits]
    with map_not_found_to_fields("edits[{}].tag", names):
        keys = require_tag_keys(transaction.connection, names)
    record_baselines(transaction, Subject.TAG, keys.values())
    query = """
        update tags set in_dictionary = value = 'add', excluded = value = 'exclude', revision = %s
        from json_each_text(%s) as edit
        where meaning = edit.key::integer and (in_dictionary, excluded) <> (value = 'add', value = 'exclude')
    """
    actions = to_json_param({keys[name]: action for name, action in edits})
    transaction.connection.execute(query, [transaction.lock_catalogue(), actions])
    transaction.add_catalogue_event()


def read_kept_tags(connection: Connection) -> dict[int, KeptTag]:
    """Return the tags that the tagger may assign, by ascending key."""
    query = f"select tag_key, name || {_SYNONYMS}, pages from dictionary where status = 'kept' and tag_key is not null"
    return {key: KeptTag(phrases, page_count) for key, phrases, page_count in sorted(connection.execute(query))}


def read_entries(
    snapshot: Connection, text: str, status: DictionaryStatus | None, after: str, limit: int
) -> tuple[list[DictionaryEntry], int]:
    """Return up to `limit` entries whose name contains `text`, and the number of all such entries.

    Args:
        status: If set, only entries with this status match.
        after: The normal name of the last entry of the previous page.
    """
    matches = "dictionary where strpos(normal_name, %(text)s) > 0 and status = coalesce(%(status)s, status)"
    query = f"""
        select tag_key, name, normal_name, {_SYNONYMS}, listed, topical, status, pages,
            (select count(*) from item_tags where tag_key = dictionary.tag_key and source = 'predicted'), users
        from (
            select * from {matches} and normal_name collate "C" > %(after)s
            order by normal_name collate "C" limit %(limit)s
        ) as dictionary
        order by normal_name collate "C"
    """
    parameters = {"text": normalize_tag(text), "status": status and status.value, "after": after, "limit": limit}
    entries = [DictionaryEntry(*row) for row in snapshot.execute(query, parameters)]
    return entries, fetch_value(snapshot, f"select count(*) from {matches}", parameters)


def read_usage(snapshot: Connection) -> Usage:
    tag_query = """
        select key, name, normal_name, coalesce(synonyms, '{}'), coalesce(pages, 0), coalesce(items, 0),
            excluded or key in (select tag_key from dictionary where listed or topical)
                or normal_name in (select normal_name from settled_names)
        from tags left join (
            select tag_key as key, count(pages.item_key) as pages, count(*) as items
            from item_tags left join pages using (item_key) where source = 'applied' group by tag_key
        ) as applied using (key) left join (
            select tag_key as key, array_agg(normal_name) as synonyms from tag_synonyms group by tag_key
        ) as others using (key)
        where meaning = key order by key
    """
    interest_query = """
        select mode() within group (order by name), normal_name, count(*) from interests group by 2 order by 3 desc, 2
    """
    exclusion_query = """
        select normal_name from settled_names where parted
        union select normal_name from tags where meaning is null and normal_name is not null
    """
    return Usage(
        tags=[TagUsage(*row) for row in snapshot.execute(tag_query)],
        interests=[InterestUsage(*row) for row in snapshot.execute(interest_query)],
        merge_exclusions=set(fetch_column(snapshot, exclusion_query)),
        tagged_page_count=fetch_value(snapshot, f"select count(*) from pages where {HAS_APPLIED_TAGS}"),
        user_count=fetch_value(snapshot, "select count(distinct user_key) from interests"),
    )


def count_interested_users(snapshot: Connection, groups: Sequence[Sequence[str]]) -> list[int]:
    """For each group of normal names, return the number of distinct users who have any of them as an interest."""
    query = """
        select value::integer, count(distinct user_key)
        from json_each_text(%s) join interests on normal_name = key group by 1
    """
    group_indices = to_json_param({name: index for index, names in enumerate(groups) for name in names})
    counts: dict[int, int] = dict(snapshot.execute(query, [group_indices]).fetchall())
    return [counts.get(index, 0) for index in range(len(groups))]


def exclude_from_merging(connection: Connection, normal_name: str) -> None:
    query = "insert into settled_names values (%s, true) on conflict (normal_name) do update set parted = true"
    connection.execute(query, [normal_name])


def write_entries(connection: Connection, entries: Sequence[EntryCounts], change_token: Sequence[int]) -> None:
    """Replace the stored counts, and record the `TaggerState.dictionary_token` that they are up to date with."""
    query = """
        with latest as (select * from json_populate_recordset(null::dictionary_counts, %s)),
        deleted as (delete from dictionary_counts where normal_name not in (select normal_name from latest))
        insert into dictionary_counts (select * from latest except select * from dictionary_counts)
        on conflict (normal_name) do update set (name, tag_key, pages, users, status)
            = (excluded.name, excluded.tag_key, excluded.pages, excluded.users, excluded.status)
    """
    connection.execute(query, [to_json_param(entries)])
    connection.execute("update tagger set curated = %s::bigint[]", [to_array_param(change_token)])


def read_applied_phrases(connection: Connection) -> dict[int, list[str]]:
    """Return each tag's phrases as of the last time that the dictionary was applied to the stored pages."""
    return dict(connection.execute("select * from applied_phrases").fetchall())


def write_applied_phrases(connection: Connection, tags: Mapping[int, KeptTag], label_change_count: int) -> None:
    """Replace the applied phrases, and add `label_change_count` to the counter that triggers training."""
    connection.execute("delete from applied_phrases")
    query = "insert into applied_phrases select * from json_populate_recordset(null::applied_phrases, %s)"
    connection.execute(query, [to_json_param([{"tag_key": key, "phrases": tag.phrases} for key, tag in tags.items()])])
    connection.execute("update site set lessons = lessons + %s", [label_change_count])


def find_pages_with_other_predictions(connection: Connection, tag_keys: Sequence[int]) -> list[int]:
    """Return the keys of the pages with a stored prediction for a tag that is not in `tag_keys`."""
    query = "select distinct item_key from findings where tag_key <> all(%s::integer[])"
    return fetch_column(connection, query, [to_array_param(tag_keys)], prepare=False)
