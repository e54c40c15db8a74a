from datetime import UTC, datetime

import pytest

from lineartag.errors import InvalidInputError
from lineartag.ranking.catalogue.items import Catalogue
from lineartag.records import Item, ItemTag
from lineartag.records.pages import Page, PageState
from lineartag.storage.catalogue.items import write_items
from lineartag.storage.catalogue.queries import read_catalogue_changes, read_item_details
from lineartag.storage.pages.contents import TaggingResult, read_pending_pages, write_pages, write_tagging_results


def write_records(store, *records, **options):
    with store.write() as transaction:
        return (write_pages if isinstance(records[0], Page) else write_items)(transaction, records, **options)


def read_item(store, item):
    with store.database.snapshot() as snapshot:
        return read_item_details(snapshot, [item])[0]


def read_tag_sources(store, item):
    details = read_item(store, item)
    return {details.tag_names[tag.key]: tag.source for tag in details.item.tags}


def build_item(item, *names):
    return Item(item, tags=[ItemTag(name) for name in names])


def list_pending(store):
    with store.database.connection() as connection:
        return read_pending_pages(connection, range(10), 1)


def store_prediction(store, page):
    with store.write() as transaction:
        write_tagging_results(transaction, [TaggingResult(page, {0: 0.5}, PageState.TAGGED)], 1)


def test_update_keeps_unset_fields(store):
    publish_time = datetime(2024, 1, 31, tzinfo=UTC)
    write_records(
        store, Item("a", "Title", "Summary", publish_time=publish_time, attributes={"year": 1999.0, "cast": ["x"]})
    )
    write_records(store, Item("a", summary=""), Item("a", hidden=True))
    item = read_item(store, "a").item
    assert (item.title, item.summary, item.publish_time, item.hidden) == ("Title", "", publish_time, True)
    assert item.attributes == {"year": 1999, "cast": ["x"]}


def test_tags_are_replaced_unless_add_tags_is_set(store):
    write_records(store, build_item("i", "a", "b"))
    write_records(store, build_item("i", "B", "c"))
    assert read_tag_sources(store, "i").keys() == {"b", "c"}
    write_records(store, Item("i", tags=[ItemTag("d"), ItemTag("c", 0)]), add_tags=True)
    assert read_tag_sources(store, "i").keys() == {"b", "d"}


def test_tag_names_are_case_insensitive(store):
    write_records(store, build_item("i", "Food", "food", "C++", "C#"))
    assert read_tag_sources(store, "i").keys() == {"Food", "C++", "C#"}


def test_url_belongs_to_one_item(store):
    write_records(store, Item("a", urls=["https://example.org/1", "https://example.org/alias"]))
    with pytest.raises(InvalidInputError, match="URL of item 'a'"):
        write_records(store, Item("b", urls=["https://example.org/1"]))
    assert write_records(store, Page.from_fields("text", url="https://example.org/alias")) == ["a"]
    assert len(read_item(store, "a").item.urls) == 2


def test_incremental_changes_match_a_full_read(store):
    catalogue = Catalogue()
    for items in (
        [build_item("a", "x"), build_item("b", "y")],
        [Item("c"), build_item("a", "z", "y")],
        [Item("b", hidden=True)],
    ):
        write_records(store, *items)
        with store.database.snapshot() as snapshot:
            changes = read_catalogue_changes(snapshot, catalogue.revision)
            expected = Catalogue().apply_changes(read_catalogue_changes(snapshot, -1))
        catalogue = catalogue.apply_changes(changes)
        assert len(changes.items) == len(items)
        assert (catalogue.items, catalogue.tags.names) == (expected.items, expected.tags.names)
        assert catalogue.relevance.toarray().tolist() == expected.relevance.toarray().tolist()
        assert [column.tolist() for column in catalogue.columns] == [column.tolist() for column in expected.columns]


def test_only_changed_pages_are_requeued(store):
    write_records(store, Page.from_fields("text", "training", tags=["x"]), Page.from_fields("text", "p"))
    store_prediction(store, *list_pending(store))
    write_records(store, Page.from_fields("text", "p"))
    assert (list_pending(store), read_tag_sources(store, "p")) == ([], {"x": "predicted"})
    write_records(store, Item("p", title="New title"))
    assert [page.title for page in list_pending(store)] == ["New title"]


def test_stale_tagging_result_is_discarded(store):
    write_records(
        store,
        Page.from_fields("text", "training", tags=["x"]),
        Page.from_fields("old", "rewritten"),
        Page.from_fields("text", "labelled"),
    )
    pages = list_pending(store)
    write_records(store, Page.from_fields("new", "rewritten"), Page.from_fields("text", "labelled", tags=["y"]))
    for page in pages:
        store_prediction(store, page)
    assert (read_tag_sources(store, "rewritten"), read_tag_sources(store, "labelled")) == ({}, {"y": "applied"})


def test_applied_tags_replace_predictions_and_survive_an_untagged_write(store):
    write_records(store, Page.from_fields("text", "training", tags=["x"]), Page.from_fields("text", "p"))
    store_prediction(store, *list_pending(store))
    write_records(store, build_item("p", "y"), add_tags=True)
    write_records(store, Page.from_fields("text", "p"))
    assert read_tag_sources(store, "p") == {"y": "applied"}
