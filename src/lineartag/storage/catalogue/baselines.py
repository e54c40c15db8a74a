"""Baselines for a three-way merge of imports: the values that API calls have replaced.

A file that still has a field's baseline value predates the call that changed the field, so the import leaves it alone.
"""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from lineartag.storage.backends.postgres import Connection, to_array_param, to_json_param
from lineartag.storage.messaging.transaction import Transaction


class Subject(StrEnum):
    ITEM = "item"
    TAG = "tag"
    USER = "user"


class FieldVersions(NamedTuple):
    """Values by field name. An absent field is None."""

    baseline: dict[str, Any]
    current: dict[str, Any]

    def is_stale(self, field: str, value: object) -> bool:
        """Return True if writing `value` to `field` would undo a later change."""
        return bool(value == self.baseline.get(field) and value != self.current.get(field))


# For each subject, a query of the current fields of the row whose key is `subject_key`.
_CURRENT_FIELDS = {
    Subject.ITEM: """
        select jsonb_build_object(
            'title', title, 'summary', summary, 'image_url', image_url, 'language', language, 'hidden', hidden,
            'publish_time', extract(epoch from publish_time), 'expire_time', extract(epoch from expire_time),
            'urls', array(select url from item_urls where item_key = subject_key order by position),
            'text', (select encode(sha256(convert_to(text, 'UTF8')), 'hex') from pages where item_key = subject_key),
            'tags', array(
                select jsonb_build_array(tag_key, relevance) from item_tags
                where item_key = subject_key and source = 'applied'
            )
        ) || coalesce((
            select jsonb_object_agg(name, value) from (
                select 'attributes.' || key, value from jsonb_each(attributes)
                union all select 'verdict.' || tag_key, to_jsonb(confirmed) from verdicts where item_key = subject_key
            ) as entries (name, value)
        ), '{}')
        from items where key = subject_key
    """,
    Subject.TAG: """
        select jsonb_build_object(
            'action', case when excluded then 'exclude' when in_dictionary then 'add' else 'reset' end
        ) || coalesce((
            select jsonb_object_agg('synonym.' || normal_name, true) from tag_synonyms where tag_key = key
        ), '{}')
        from tags where key = subject_key
    """,
    Subject.USER: """
        select jsonb_build_object(
            'interests', array(select normal_name from interests where user_key = subject_key order by position)
        )
    """,
}


def record_baselines(transaction: Transaction, subject: Subject, keys: Collection[int]) -> None:
    """Store the current fields of the rows `keys`, unless they have a baseline. Call it before changing them."""
    if keys and not transaction.is_import:
        query = f"""
            insert into import_baselines
            select %(subject)s, subject_key, ({_CURRENT_FIELDS[subject]}) from unnest(%(keys)s::bigint[]) as subject_key
            where (select true from import_baselines where (subject, key) = (%(subject)s, subject_key)) is null
        """
        transaction.connection.execute(query, {"subject": subject.value, "keys": to_array_param(set(keys))})


def read_field_versions(connection: Connection, subject: Subject, keys: Collection[int]) -> dict[int, FieldVersions]:
    """Return the baseline and the current fields for those of `keys` that have a baseline."""
    query = f"""
        select subject_key, fields, ({_CURRENT_FIELDS[subject]})
        from import_baselines as baseline (subject, subject_key) where subject = %s and subject_key = any(%s::bigint[])
    """
    rows = connection.execute(query, [subject.value, to_array_param(keys)], prepare=False)
    return {key: FieldVersions(baseline, current) for key, baseline, current in rows}


def advance_baselines(connection: Connection, subject: Subject, imported_fields: Mapping[int, list[str]]) -> None:
    """Set the baseline of the fields that an import has written, given by row key, to their current values."""
    if imported_fields:
        query = f"""
            update import_baselines as baseline set fields = fields || (
                select coalesce(jsonb_object_agg(name, current -> name), '{{}}')
                from ({_CURRENT_FIELDS[subject]} offset 0) as stored (current), json_array_elements_text(names) as name
            )
            from (select key::bigint, value from json_each(%s)) as imported (subject_key, names)
            where (subject, baseline.key) = (%s, subject_key)
        """
        connection.execute(query, [to_json_param(imported_fields), subject.value], prepare=False)


def delete_baselines(connection: Connection, subject: Subject, keys: Collection[int]) -> None:
    query = "delete from import_baselines where subject = %s and key = any(%s::bigint[])"
    connection.execute(query, [subject.value, to_array_param(keys)])
