"""Checks of a file against the stored catalogue, made before staging so that a conflict rejects the whole file."""

from collections import defaultdict
from collections.abc import Sequence

from lineartag.errors import AlreadyExistsError, InvalidInputError, quote
from lineartag.files.file_types.tags import DictionaryRow
from lineartag.records import Item, normalize_tag
from lineartag.records.pages import Page
from lineartag.storage.backends.postgres import Database
from lineartag.storage.catalogue.items import find_url_owners, reject_shared_urls
from lineartag.storage.catalogue.tag_changes import MAX_SYNONYMS, NAME_CONFLICT_MESSAGE
from lineartag.storage.catalogue.tags import read_tag_keys
from lineartag.storage.pages.contents import resolve_page_item


class UrlValidator:
    """Simulates the batches' changes of URLs, in order, and rejects a URL that two items would share."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # URLs are held as hashes, since the strings of a million items would take several times the memory.
        self._owners: dict[int, str] = {}
        self._urls: dict[str, tuple[int, ...]] = {}

    def check_pages(self, pages: Sequence[Page]) -> None:
        owners = self._find_owners([page.item for page in pages])
        self._assign_urls([resolve_page_item(page, owners) for page in pages], owners)

    def check_items(self, items: Sequence[Item]) -> None:
        self._assign_urls(items, self._find_owners(items))

    def _find_owners(self, items: Sequence[Item]) -> dict[str, str]:
        urls = [url for item in items for url in item.urls or ()]
        stored = self._database.run_query(find_url_owners, urls) if urls else {}
        owners = {url: owner for url, owner in stored.items() if owner not in self._urls}
        return owners | {url: self._owners[hash(url)] for url in urls if hash(url) in self._owners}

    def _assign_urls(self, items: Sequence[Item], owners: dict[str, str]) -> None:
        urls_by_item = {item.id: item.urls for item in items if isinstance(item.urls, list)}
        owners = {url: owner for url, owner in owners.items() if owner not in urls_by_item}
        conflicts = []
        for item_id, urls in urls_by_item.items():
            for url_hash in self._urls.get(item_id, ()):
                del self._owners[url_hash]
            conflicts += [(url, owners[url]) for url in urls if owners.setdefault(url, item_id) != item_id]
        reject_shared_urls(conflicts)
        for item_id, urls in urls_by_item.items():
            self._urls[item_id] = tuple(set(map(hash, urls)))
            self._owners.update(dict.fromkeys(self._urls[item_id], item_id))


def check_synonyms(database: Database, rows: Sequence[DictionaryRow]) -> None:
    """Reject a synonym that names another tag, in the file or in the database, and a tag with too many synonyms."""
    if not any(row.synonyms for row in rows):
        return
    keys = database.run_query(read_tag_keys, (name for row in rows for name in (row.tag, *row.synonyms)))
    # A tag is identified by its key or, if it is new, by its normalized name.
    tags: dict[str, int | str] = {normalize_tag(row.tag): normalize_tag(row.tag) for row in rows}
    tags.update({normalize_tag(name): key for name, key in keys.items()})
    synonyms: defaultdict[int | str, set[str]] = defaultdict(set)
    for row in rows:
        tag = tags[normalize_tag(row.tag)]
        for name in row.synonyms:
            if tags.setdefault(normalize_tag(name), tag) != tag:
                raise AlreadyExistsError(NAME_CONFLICT_MESSAGE.format(quote(name)))
            synonyms[tag].add(normalize_tag(name))
        if len(synonyms[tag] - {normalize_tag(row.tag)}) > MAX_SYNONYMS:
            raise InvalidInputError(f"the tag {quote(row.tag)} has more than {MAX_SYNONYMS} synonyms")
