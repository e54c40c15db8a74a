"""The queries that export a site's data as rows that can be imported again."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from lineartag.storage.backends.postgres import Connection

ROWS_PER_FETCH = 5_000
PAGES_PER_FETCH = 200


class Export(NamedTuple):
    """A query. `columns` maps each output column to its SQL expression, and `source` is the text after FROM."""

    columns: dict[str, str]
    source: str
    rows_per_fetch: int = ROWS_PER_FETCH

    def iter_rows(self, snapshot: Connection) -> Iterator[tuple[Any, ...]]:
        """Yield the rows through a server-side cursor, so that memory use does not depend on their number."""
        with snapshot.cursor("export") as cursor:
            cursor.itersize = self.rows_per_fetch
            yield from cursor.execute(f"select {', '.join(self.columns.values())} from {self.source}")


def _select_iso_time(column: str) -> str:
    return f"to_json({column}) #>> '{{}}'"


def _select_tag_list(source: str) -> str:
    """Return SQL for a JSON array of the tags in `source`: a name if the relevance is 1, and otherwise an object."""
    return f"""(
        select json_agg(
            case when relevance = 1 then to_json(name) else json_build_object('name', name, 'relevance', relevance) end
            order by relevance desc, name
        ) from ({source}) as input join tags on tags.key = tag_key where relevance > 0
    )"""


def _select_reviewed_tags(condition: str) -> str:
    return _select_tag_list(f"select tag_key, 1 as relevance from verdicts where item_key = items.key and {condition}")


_APPLIED_TAGS = "select tag_key, relevance from item_tags where item_key = items.key and source = 'applied'"
# The tags that the page was written with, before any review decision.
_ORIGINAL_TAGS = f"""
    {_APPLIED_TAGS} and tag_key not in (select tag_key from verdicts where item_key = items.key)
    union all select tag_key, written from verdicts where item_key = items.key
"""
_ITEM_COLUMNS = {
    "item": "items.id",
    "title": "title",
    "summary": "summary",
    "url": """(
        select case when count(*) = 1 then to_json(min(url)) else json_agg(url order by position) end
        from item_urls where item_key = items.key
    )""",
    "image_url": "image_url",
    "language": "language",
    "publish_time": _select_iso_time("publish_time"),
    "expire_time": _select_iso_time("expire_time"),
    "hidden": "hidden",
    "attributes": "nullif(attributes, '{}')",
    "tags": _select_tag_list(_APPLIED_TAGS),
}
_IS_IN_DICTIONARY = "key in (select meaning from tags where in_dictionary)"
_SYNONYMS = "(select json_agg(name order by normal_name) from tag_synonyms where tag_key = key)"

EXPORTS = {
    "items": Export(_ITEM_COLUMNS, "items where id is not null order by key"),
    "pages": Export(
        _ITEM_COLUMNS
        | {"tags": _select_tag_list(_ORIGINAL_TAGS), "publisher": "publisher"}
        | {
            "confirmed": _select_reviewed_tags("confirmed"),
            "rejected": _select_reviewed_tags("not confirmed"),
            "text": "text",
        },
        "pages join items on key = item_key order by key",
        PAGES_PER_FETCH,
    ),
    "tags": Export(
        {"item": "items.id", "tag": "tags.name", "relevance": "relevance", "source": "source"},
        """
        item_tags join items on items.key = item_key join tags on tags.key = tag_key
        order by item_key, relevance desc, tags.name
        """,
    ),
    "dictionary": Export(
        {
            "tag": "name",
            "action": f"case when excluded then 'exclude' when {_IS_IN_DICTIONARY} then 'add' else 'reset' end",
            "synonyms": _SYNONYMS,
        },
        f"""
        tags where meaning = key and (excluded or {_IS_IN_DICTIONARY} or key in (select tag_key from tag_synonyms))
        order by normal_name collate "C"
        """,
    ),
    "interests": Export(
        {"user": "id", "interest": "name"}, 'interests join users on key = user_key order by id collate "C", position'
    ),
}
