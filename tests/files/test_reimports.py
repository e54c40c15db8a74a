"""An import never undoes a later change, and reports the rows that it skipped."""

import itertools
from datetime import UTC, datetime, timedelta

import pytest

from lineartag.application import imports
from lineartag.records import Feedback, FeedbackKind, Item, ItemTag
from lineartag.records.pages import Page
from lineartag.storage.admin.exports import EXPORTS
from lineartag.storage.catalogue.items import create_items, write_items
from lineartag.storage.catalogue.tag_changes import delete_tags, merge_tags, remove_synonyms
from lineartag.storage.users.erasures import erase_user
from lineartag.storage.users.feedback import delete_feedback, export_feedback, write_feedback
from lineartag.storage.users.interests import write_interests
from lineartag.storage.users.item_deletion import delete_items
from lineartag.storage.users.merging import merge_users
from tagger_support import TaggerHarness

RATINGS = "user,item,rating\nann,a,1\nann,b,2\nann,c,3\nbob,a,4\ncy,a,5\n"
FUTURE_TIME = str(datetime.now(UTC) + timedelta(hours=9))  # As with a wrong time zone.
VIEWS_HEADER = "user,item,kind\n"


class ImportHarness(TaggerHarness):
    def __init__(self, store, directory):
        super().__init__(store)
        self.paths = (directory / f"{index}.csv" for index in itertools.count())

    def write_file(self, content):
        path = next(self.paths)
        path.write_text(content)
        return path

    def import_file(self, file_type, path, **options):
        return imports.import_file(self.store, file_type, imports.ImportRequest(path, **options))

    def import_text(self, file_type, content, **options):
        return self.import_file(file_type, self.write_file(content), **options)

    def read_feedback(self, kind="rating"):
        rows = self.run_read(lambda snapshot: list(export_feedback(snapshot, [FeedbackKind(kind)])))
        return sorted(row[:3] if kind == "rating" else row[:2] for row in rows)

    def export_rows(self, file_type):
        rows = self.run_read(lambda snapshot: list(EXPORTS[file_type].iter_rows(snapshot)))
        return [dict(zip(EXPORTS[file_type].columns, row, strict=True)) for row in rows]


@pytest.fixture
def harness(store, tmp_path):
    return ImportHarness(store, tmp_path)


@pytest.mark.parametrize("time", ["", "2024-01-31", FUTURE_TIME], ids=["no", "past", "future"])
def test_reimport_keeps_later_changes_deletions_and_erasures(harness, time):
    def add_times(content):
        return content.replace("\n", f",{time}\n").replace(f"rating,{time}", "rating,time")

    harness.import_text("ratings", add_times(RATINGS))
    harness.run_write(write_feedback, [Feedback("ann", "a", 5)])
    harness.run_write(delete_feedback, [("ann", "b", FeedbackKind.RATING)])
    harness.run_write(erase_user, "bob")
    harness.run_write(delete_items, ["c"])

    result = harness.import_text("ratings", add_times(RATINGS + "dee,a,2\n"))

    assert harness.read_feedback() == [("ann", "a", 5), ("cy", "a", 5), ("dee", "a", 2)]
    assert harness.fetch_value("select array_agg(id order by id) from users") == ["ann", "cy", "dee"]
    assert [row["item"] for row in harness.export_rows("items")] == ["a", "b"]
    assert result["kept"] == {"changed_feedback": 2, "erased_users": 1, "deleted_items": 1}
    assert result["feedback"] == {"rating": 2}
    assert "Skipped 1 row of deleted items, such as 'c'. To import these too, use --overwrite." in result["remarks"]


def test_overwrite_undoes_changes_but_not_erasures(harness):
    harness.import_text("ratings", RATINGS)
    expected = harness.read_feedback()
    harness.run_write(write_feedback, [Feedback("ann", "a", 5)])
    harness.run_write(delete_feedback, [("ann", "b", FeedbackKind.RATING)])
    harness.run_write(erase_user, "bob")
    harness.run_write(delete_items, ["c"])
    assert harness.import_text("ratings", RATINGS, overwrite=True)["kept"] == {"erased_users": 1}
    assert "kept" not in harness.import_text("ratings", RATINGS, include_erased=True)
    assert harness.read_feedback() == expected


def test_older_file_does_not_revert_a_newer_file(harness):
    older_path = harness.write_file("user,item,rating\nann,a,1\n")
    harness.import_file("ratings", older_path)
    harness.import_text("ratings", "user,item,rating\nann,a,2\n")
    assert harness.import_file("ratings", older_path)["kept"] == {"changed_feedback": 1}
    assert harness.read_feedback() == [("ann", "a", 2)]


def test_import_can_update_an_api_rating_after_matching_it(harness):
    harness.run_write(create_items, ["a"])
    harness.run_write(write_feedback, [Feedback("ann", "a", 5)])
    for value, expected in ((1, 5), (5, 5), (2, 2)):
        harness.import_text("ratings", f"user,item,rating\nann,a,{value}\n")
        assert harness.read_feedback() == [("ann", "a", expected)]


def test_recreated_user_gets_only_feedback_after_the_erasure(harness):
    harness.run_write(erase_user, "ann")
    harness.run_write(create_items, ["x"])
    harness.run_write(write_feedback, [Feedback("ann", "x", 3)])
    return_time = harness.fetch_value("select now()")
    harness.import_text("ratings", f"user,item,rating,time\nann,a,1,\nann,b,2,2024-01-31\nann,c,3,{return_time}\n")
    harness.import_text("interests", "user,interest\nann,chess\n")
    assert harness.read_feedback() == [("ann", "c", 3), ("ann", "x", 3)]
    assert harness.export_rows("interests") == []


def test_recreated_item_does_not_get_its_old_feedback(harness):
    path = harness.write_file("user,item,rating,time\nann,a,1,\nbob,a,2,2024-01-31\n")
    harness.import_file("ratings", path)
    harness.run_write(delete_items, ["a"])
    harness.run_write(write_items, [Item("a")])
    assert harness.import_file("ratings", path)["kept"] == {"deleted_items": 2}
    assert harness.read_feedback() == []


def test_merged_visitor_is_not_recreated_and_is_erased_with_the_account(harness):
    content = "user,item,rating,kind\nguest,a,1,rating\nguest,a,,view\nann,a,,view\n"
    harness.import_text("ratings", content)
    harness.run_write(merge_users, "guest", "ann")
    harness.import_text("ratings", content)
    assert (harness.read_feedback(), harness.read_feedback("view")) == ([("ann", "a", 1)], [("ann", "a")] * 2)
    harness.run_write(erase_user, "ann")
    harness.import_text("ratings", content)
    assert harness.fetch_value("select count(*) from users") == 0


@pytest.mark.parametrize(
    ("second_file", "expected"),
    [("ua ua vb wc", "ua ua vb wc"), ("vb ua wc ua ua", "ua ua ua vb wc"), ("ua wc", "ua ua ua vb wc")],
    ids=["appended", "reordered", "another file"],
)
def test_views_without_ids_or_times_are_deduplicated_across_file_versions(harness, second_file, expected):
    for pairs in ("ua ua vb", second_file, second_file, "ua ua vb"):
        harness.import_text("ratings", VIEWS_HEADER + "".join(f"{user},{item},view\n" for user, item in pairs.split()))
    assert harness.read_feedback("view") == [tuple(pair) for pair in expected.split()]


def test_deleted_views_stay_deleted(harness):
    harness.import_text("ratings", VIEWS_HEADER + "u,a,view\n")
    harness.run_write(delete_feedback, [("u", "a", FeedbackKind.VIEW)])
    assert harness.import_text("ratings", VIEWS_HEADER + "v,a,view\nu,a,view\n")["kept"] == {"changed_feedback": 1}
    assert harness.read_feedback("view") == [("v", "a")]


def test_item_fields_get_a_three_way_merge(harness):
    def import_items(stock, price, **options):
        header = "item,title,hidden,publish_time,url,tags,stock,price"
        rows = f"a,Old,no,2024-01-31T01:02:03.000456,https://a.example/,x|y,{stock},{price}\nb,B,no,,,x,1,1"
        return harness.import_text("items", f"{header}\n{rows}\n", **options)

    import_items(stock=5, price=10)
    change = Item(
        "a", "New", hidden=True, publish_time=None, urls=[], tags=[ItemTag("z")], added_attributes={"stock": 0}
    )
    harness.run_write(write_items, [change])
    harness.run_write(delete_items, ["b"])
    (expected,) = harness.export_rows("items")

    assert import_items(stock=5, price=12)["kept"] == {"changed_fields": 6, "deleted_items": 1}
    assert harness.export_rows("items") == [expected | {"attributes": {"stock": 0, "price": 12}}]
    for stock in (7, 5):
        import_items(stock=stock, price=12)
        assert harness.export_rows("items") == [expected | {"attributes": {"stock": stock, "price": 12}}]
    import_items(stock=5, price=12, overwrite=True)
    assert [(row["title"], row["hidden"]) for row in harness.export_rows("items")] == [("Old", False), ("B", False)]


@pytest.mark.parametrize("add", [False, True])
def test_reimport_keeps_tag_deletions_merges_and_removals(harness, add):
    content = "item,tag,relevance\na,typo,1\na,film,0.3\na,wrong,1\nb,movie,1\nb,typo,1\n"
    harness.import_text("tags", content, add=add)
    harness.run_write(write_items, [Item("a", tags=[ItemTag("typo"), ItemTag("film", 0.3)])])
    harness.run_write(delete_tags, [harness.get_tag_key("typo")])
    harness.run_write(merge_tags, [harness.get_tag_key("film")], harness.get_tag_key("movie"))
    assert harness.import_text("tags", content, add=add)["kept"] == {"changed_fields": 1, "deleted_tags": 1}
    assert [(row["item"], row["tag"]) for row in harness.export_rows("tags")] == [("a", "movie"), ("b", "movie")]


def test_reimport_keeps_later_page_text_and_reviews(harness):
    content = "id,text,confirmed\np,Old text,chess\n"
    harness.import_text("pages", content)
    harness.write_pages(Page.from_fields("New text", "p"))
    harness.review_tag("p", "chess", "rejected")
    assert harness.import_text("pages", content)["kept"] == {"changed_fields": 2}
    assert [(row["text"], row["rejected"]) for row in harness.export_rows("pages")] == [("New text", ["chess"])]


def test_reimport_keeps_later_interests_and_dictionary_edits(harness):
    files = {"interests": "user,interest\nann,Chess\nbob,go\n", "dictionary": "tag,synonyms\nchess,shah|szachy\n"}
    for file_type, content in files.items():
        harness.import_text(file_type, content)
    harness.run_write(write_interests, {"ann": ["sailing"]})
    harness.edit_dictionary("exclude", "chess")
    harness.run_write(remove_synonyms, harness.get_tag_key("chess"), ["shah"])
    kept = [harness.import_text(file_type, content)["kept"] for file_type, content in files.items()]
    assert kept == [{"changed_fields": 1}, {"changed_fields": 2}]
    assert [row["interest"] for row in harness.export_rows("interests")] == ["sailing", "go"]
    assert harness.export_rows("dictionary") == [{"tag": "chess", "action": "exclude", "synonyms": ["szachy"]}]
