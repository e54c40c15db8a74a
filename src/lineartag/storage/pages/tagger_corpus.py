"""Reading the pages and labels that the tagger trains on. Predicted tags are never read here."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lineartag.storage.backends.postgres import Connection, fetch_column, iter_chunks, to_array_param
from lineartag.storage.catalogue.page_states import HAS_APPLIED_TAGS, IS_FULLY_LABELLED
from lineartag.tagging import Document, Labels

MAX_TAGGED_PAGES = 100_000
MAX_UNTAGGED_PAGES = 50_000
MAX_CHARACTERS = 250_000_000  # Of all texts in memory, at one to four bytes each.
PAGES_PER_READ = 500


def read_labels(snapshot: Connection, tag_keys: Sequence[int]) -> dict[int, Labels]:
    """Return the labels of the reviewed pages and the newest others, by ascending key, as indices into `tag_keys`."""
    indices = {key: index for index, key in enumerate(tag_keys)}
    query = f"""
        with selected as (
            select item_key from tag_verdicts
            union (select item_key from pages where {HAS_APPLIED_TAGS} order by 1 desc limit %s)
            union (select item_key from pages where not {HAS_APPLIED_TAGS} order by 1 desc limit %s)
        )
        select item_key, publisher, {IS_FULLY_LABELLED},
            array(select tag_key from item_tags where item_key = pages.item_key and source = 'applied' order by 1)
        from pages join selected using (item_key) order by item_key
    """
    rows = snapshot.execute(query, [MAX_TAGGED_PAGES, MAX_UNTAGGED_PAGES]).fetchall()
    rejected: defaultdict[int, set[int]] = defaultdict(set)
    added_by_review: set[tuple[int, int]] = set()
    for page, tag, confirmed, written in snapshot.execute("select item_key, tag_key, confirmed, written from verdicts"):
        if not confirmed and tag in indices:
            rejected[page].add(indices[tag])
        elif confirmed and not written:
            added_by_review.add((page, tag))
    publisher_tags: defaultdict[str, set[int]] = defaultdict(set)
    observed_by_page = {}
    for page, publisher, _, tags in rows:
        categories = [tag for tag in tags if (page, tag) not in added_by_review]
        if publisher and categories:  # A page without a category is no evidence about its publisher's categories.
            publisher_tags[publisher].update(indices[tag] for tag in categories if tag in indices)
            observed_by_page[page] = publisher_tags[publisher]  # Shared, and complete once this loop ends.

    labels = {}
    for page, _, is_fully_labelled, tags in rows:
        positives = [indices[tag] for tag in tags if tag in indices]
        observed = observed_by_page.get(page, set())
        if page in rejected or not observed.issuperset(positives):
            observed = observed.union(rejected[page], positives)
        labels[page] = Labels(positives, None if (is_fully_labelled and positives) or not observed else observed)
    return labels


def read_documents(snapshot: Connection, keys: Sequence[int], max_characters: int = MAX_CHARACTERS) -> list[Document]:
    """Return the pages `keys`, which must be ascending. The longest texts are truncated to fit in `max_characters`."""
    query = "select octet_length(text) from pages where item_key = any(%s::integer[])"
    max_length = _compute_max_length(fetch_column(snapshot, query, [to_array_param(keys)]), max_characters)
    query = """
        select title, substr(text, 1, %s), language from pages join items on key = item_key
        where item_key = any(%s::integer[]) order by key
    """
    return [
        Document(*row)
        for chunk in iter_chunks(keys, PAGES_PER_READ)
        for row in snapshot.execute(query, [max_length, to_array_param(chunk)], prepare=False)
    ]


def sample_page_keys(snapshot: Connection, limit: int) -> list[int]:
    """Return a sample of the pages that are not hidden, ascending. It is the same while the set of pages is."""
    query = "select key from pages join items on key = item_key where not hidden order by hashint4(key) limit %s"
    return sorted(fetch_column(snapshot, query, [limit]))


def _compute_max_length(lengths: Sequence[int], total: int) -> int:
    """Return the greatest limit such that `lengths`, capped at it, sum to at most `total`."""
    ascending = np.sort(np.array(lengths, np.int64))
    limits = (total - (np.cumsum(ascending) - ascending)) // np.arange(len(ascending), 0, -1)
    exceeded_limits = limits[ascending > limits]
    return int(exceeded_limits[0]) if len(exceeded_limits) else total
