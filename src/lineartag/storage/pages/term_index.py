"""A full-text index that finds the pages that may contain a phrase. The phrase matcher decides whether they do."""

from collections.abc import Collection, Iterable, Sequence

from lineartag.storage.backends.postgres import Connection, fetch_column, to_array_param, to_json_param
from lineartag.storage.catalogue.page_states import IS_FULLY_LABELLED
from lineartag.storage.pages.contents import StoredPage
from lineartag.tagging import Document
from lineartag.tagging.serialization import ARRAY_FORMAT
from lineartag.tagging.text.spelling import list_required_terms
from lineartag.tagging.text.tokens import TokenBatch

# Postgres rejects a tsvector over 1 MB, and a term over 2 KB. A page with either is a candidate for every phrase.
MAX_VECTOR_BYTES = 1_000_000
MAX_TERM_BYTES = 2_000

_IS_INDEXED = f"page_terms.item_key = pages.item_key and page_terms.digest = pages.digest and format = {ARRAY_FORMAT}"


def index_pages(connection: Connection, pages: Sequence[StoredPage]) -> None:
    """Store the terms of those `pages` that are new or changed."""
    query = f"select pages.item_key from pages join page_terms on {_IS_INDEXED} and pages.item_key = any(%s::int[])"
    indexed_keys = set(fetch_column(connection, query, [to_array_param(page.key for page in pages)], prepare=False))
    rows = [
        {"key": page.key, "read_digest": page.digest, "words": _extract_terms(page)}
        for page in pages
        if page.key not in indexed_keys
    ]
    if rows:
        query = """
            insert into page_terms select key, read_digest, %s, array_to_tsvector(words)
            from json_to_recordset(%s) as page (key integer, read_digest text, words text[])
            join pages on item_key = key where digest = read_digest order by key for key share of pages skip locked
            on conflict (item_key) do update
            set digest = excluded.digest, format = excluded.format, terms = excluded.terms
        """
        connection.execute(query, [ARRAY_FORMAT, to_json_param(rows)], prepare=False)


def find_candidates(connection: Connection, phrases: Iterable[str]) -> list[int]:
    """Return the keys of the pages that have all the terms of some phrase, or whose terms are not indexed."""
    term_sets = (terms for phrase in phrases for terms in list_required_terms(phrase) if _fits_tsvector(terms))
    text_queries = [" & ".join(map(_quote_term, terms)) for terms in term_sets]
    query = f"""
        select item_key from json_array_elements_text(%s) as query join page_terms on terms @@ query::tsquery
        union select item_key from pages
        where not exists (select from page_terms where {_IS_INDEXED} and terms is not null) and not {IS_FULLY_LABELLED}
    """
    return fetch_column(connection, query, [to_json_param(text_queries)], prepare=False)


def _extract_terms(page: StoredPage) -> list[str] | None:
    terms = [term for term in TokenBatch([Document(page.title, page.text, page.language)]).terms if term]
    return terms if _fits_tsvector(terms) else None


def _fits_tsvector(terms: Collection[str]) -> bool:
    sizes = [len(term.encode()) for term in terms]
    # A tsvector has an overhead of four bytes for each term.
    return max(sizes, default=0) <= MAX_TERM_BYTES and sum(sizes) + 4 * len(sizes) <= MAX_VECTOR_BYTES


def _quote_term(term: str) -> str:
    return "'" + term.replace("\\", "\\\\").replace("'", "''") + "'"
