"""An import of many batches stores all or nothing, and blocks no other write."""

import time

import msgspec
import pytest

from lineartag.application import imports
from lineartag.application.imports import batch
from lineartag.application.imports.catalogue_batches import ItemBatch, PageBatch
from lineartag.errors import AlreadyExistsError, InvalidInputError, UnavailableError
from lineartag.records import Feedback, Item
from lineartag.runtime.logs import Trace, current_trace
from lineartag.storage.catalogue.items import write_items
from lineartag.storage.messaging import staged_imports
from lineartag.storage.users.erasures import erase_user
from lineartag.storage.users.feedback import write_feedback
from lineartag.storage.users.interests import write_interests
from tagger_support import TaggerHarness

ROW_COUNT = 12
FILES = {
    "ratings": "user,item,rating\n" + "".join(f"u{index},i{index},3\n" for index in range(ROW_COUNT)),
    "items": "item,url\n" + "".join(f"i{index},https://a.example/{index}\n" for index in range(ROW_COUNT)),
    "tags": "item,tag\n" + "".join(f"i{index},t{index}\n" for index in range(ROW_COUNT)),
    "pages": "id,text\n" + "".join(f"i{index},Text\n" for index in range(ROW_COUNT)),
    "interests": "user,interest\n" + "".join(f"u{index},chess\n" for index in range(ROW_COUNT)),
    "dictionary": "tag,synonyms\n" + "".join(f"t{index},s{index}\n" for index in range(ROW_COUNT)),
}


class Deadline(Trace):
    def __init__(self, seconds):
        super().__init__(["call"])
        self.deadline = time.monotonic() + seconds

    def get_remaining_seconds(self):
        return self.deadline - time.monotonic()


@pytest.fixture
def harness(store, monkeypatch):
    monkeypatch.setattr(batch, "BATCH_COST", 24)
    monkeypatch.setattr(staged_imports, "STALLED_SECONDS", 0)
    return TaggerHarness(store)


@pytest.fixture
def import_text(store, tmp_path):
    def write_and_import(file_type, content, after_batch=lambda: None):
        path = tmp_path / f"{file_type}.csv"
        path.write_text(content)
        return imports.import_file(
            store, file_type, imports.ImportRequest(path, lambda done, total: done and after_batch())
        )

    return write_and_import


def write_with_deadline(harness, function, argument, seconds=30):
    token = current_trace.set(Deadline(seconds))
    try:
        harness.run_write(function, argument)
    finally:
        current_trace.reset(token)


def test_other_writes_proceed_during_every_kind_of_import(harness, import_text):
    completed = []

    def write_to_imported_rows():
        write_with_deadline(harness, write_items, [Item("i0", title=f"Title {len(completed)}")])
        write_with_deadline(harness, write_feedback, [Feedback("u0", "i0", 5)])
        write_with_deadline(harness, write_interests, {"u0": ["go"]})
        completed.append(True)

    for file_type, content in FILES.items():
        completed.clear()
        import_text(file_type, content, write_to_imported_rows)
        assert len(completed) > 2


def test_catalogue_lock_blocks_only_catalogue_writes_until_their_deadline(store, harness):
    harness.run_write(write_items, [Item("a")])
    with store.write() as transaction:
        write_items(transaction, [Item("a", title="Locked")])
        write_with_deadline(harness, write_feedback, [Feedback("ann", "a", 5)])
        write_with_deadline(harness, write_interests, {"ann": ["go"]})
        with pytest.raises(UnavailableError):
            write_with_deadline(harness, write_items, [Item("b")], seconds=0.3)
    assert harness.fetch_value("select count(*) from feedback join interests using (user_key)") == 1


def test_interrupted_import_resumes_without_users_erased_since(store, harness, import_text):
    def raise_interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_text("ratings", FILES["ratings"], raise_interrupt)
    assert 0 < harness.fetch_value("select count(*) from feedback") < ROW_COUNT
    harness.run_write(erase_user, "u9")
    imports.finish_stalled_imports(store)
    assert harness.fetch_value("select array[count(*), count(distinct user_key)] from feedback") == [ROW_COUNT - 1] * 2
    assert harness.fetch_value("select count(*) from import_batches") == 0


@pytest.mark.parametrize(
    ("file_type", "last_row", "message"),
    [
        ("items", "other,https://a.example/0", "'https://a.example/0' is the URL of item 'i0'"),
        ("items", "other,https://a.example/stored", "is the URL of item 'stored'"),
        ("dictionary", "other,s0", "'s0' names another tag"),
    ],
)
def test_conflict_in_the_last_batch_stores_nothing(harness, import_text, file_type, last_row, message):
    harness.run_write(write_items, [Item("stored", urls=["https://a.example/stored"])])
    with pytest.raises((InvalidInputError, AlreadyExistsError), match=message):
        import_text(file_type, f"{FILES[file_type]}{last_row}\n")
    assert harness.fetch_value("select (select count(*) from items) + (select count(*) from tags)") == 1


def test_url_can_move_between_items_in_one_file(harness, import_text):
    harness.run_write(write_items, [Item("i0", urls=["https://a.example/moved"])])
    assert import_text("items", FILES["items"] + "other,https://a.example/moved\n") == {"items": ROW_COUNT + 1}


def test_row_invalidated_by_a_concurrent_write_is_reported(harness, import_text):
    def assign_last_url():
        harness.run_write(write_items, [Item("other", urls=[f"https://a.example/{ROW_COUNT - 1}"])])

    result = import_text("items", FILES["items"], assign_last_url)
    assert result["kept"] == {"conflicts": 1}
    assert harness.fetch_value("select count(*) from items where starts_with(id, 'i')") == ROW_COUNT - 1


def test_staged_batches_keep_their_stored_field_names():
    stored_items = {"type": "ItemBatch", "items": [{"id": "a"}], "add_tags": True}
    assert msgspec.convert(stored_items, ItemBatch) == ItemBatch([Item("a")], add_tags=True)
    stored_page = {"item": {"id": "https://a.example/"}, "text": "Text", "named_by_url": True, "publisher": ""}
    (row,) = msgspec.convert({"type": "PageBatch", "rows": [[stored_page, {}]]}, PageBatch).rows
    assert row.page.is_identified_by_url
