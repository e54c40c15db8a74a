import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lineartag.errors import NotFoundError
from lineartag.records import Item, ItemTag
from lineartag.records.pages import Page, PageState
from lineartag.storage.catalogue.items import find_url_owners, write_items
from lineartag.storage.catalogue.tag_changes import delete_tags, merge_tags
from lineartag.storage.crawls.page_reports import read_reports
from lineartag.storage.messaging.dead_letters import add_dead_letters
from lineartag.storage.messaging.transaction import Topic
from lineartag.storage.pages.contents import TaggingResult, read_pending_pages, write_tagging_results
from lineartag.storage.pages.page_tags import read_page_tags, read_reviewed_tags, read_uncertain_tags
from lineartag.storage.pages.retagging import request_retagging
from lineartag.storage.pages.tagger_corpus import read_documents, read_labels
from tagger_support import TaggerHarness, generate_pages, generate_text


@pytest.fixture
def harness(store):
    return TaggerHarness(store)


@pytest.fixture
def trained_harness(harness):
    harness.write_pages(*generate_pages())
    harness.run_until_idle()
    return harness


def read_named_labels(harness, *names):
    """Return the names of each page's positive tags and of its observed tags."""
    labels = harness.run_read(read_labels, [harness.get_tag_key(name) for name in names])
    return [
        ({names[tag] for tag in positives}, observed and {names[tag] for tag in observed})
        for positives, observed in labels.values()
    ]


def test_missing_category_is_negative_only_if_the_publisher_uses_it(harness):
    harness.write_pages(
        Page.from_fields("text", "a1", tags=["x"], publisher="a"),
        Page.from_fields("text", "a2", tags=["y"], publisher="a"),
        Page.from_fields("text", "a3", publisher="a"),
        Page.from_fields("text", "b1", tags=["z"], publisher="b"),
        Page.from_fields("text", "own", tags=["x"]),
    )
    harness.review_tag("a2", "z", "confirmed")
    harness.review_tag("a3", "y", "rejected")
    assert read_named_labels(harness, "x", "y", "z") == [
        ({"x"}, {"x", "y"}),
        ({"y", "z"}, {"x", "y", "z"}),
        (set(), {"y"}),
        ({"z"}, {"z"}),
        ({"x"}, None),
    ]


def test_predicted_tags_of_a_publisher_page_are_not_labels(trained_harness):
    page = Page.from_fields(generate_text("baking", 99), "feed", tags=["Weekend"], publisher="blog")
    trained_harness.write_pages(page)
    trained_harness.retrain()
    assert trained_harness.get_tag_origins("feed") == {"Weekend": "publisher", "baking": "model"}
    assert read_named_labels(trained_harness, "baking", "Weekend")[-1] == ({"Weekend"}, {"Weekend"})
    trained_harness.write_pages(page, Page.from_fields(page.text, "feed"))
    assert trained_harness.get_tag_origins("feed") == {"Weekend": "publisher", "baking": "model"}
    trained_harness.write_pages(Page.from_fields(page.text, "feed", tags=["Weekend"]))
    assert trained_harness.get_tag_origins("feed") == {"Weekend": "applied"}


def test_feed_does_not_recreate_a_deleted_tag(harness):
    page = Page.from_fields("text", "p", tags=["Uncategorized", "x"], publisher="blog")
    harness.write_pages(page)
    harness.run_write(delete_tags, [harness.get_tag_key("uncategorized")])
    harness.write_pages(page)
    assert harness.get_tag_origins("p") == {"x": "publisher"}


def test_reviews_survive_retraining_and_rewrites_until_withdrawn(trained_harness):
    trained_harness.review_tag("chess-15", "chess", "rejected")
    trained_harness.review_tag("chess-15", "sailing", "confirmed")
    assert trained_harness.get_tag_origins("chess-15") == {"sailing": "review"}
    trained_harness.write_pages(Page.from_fields(generate_text("chess", 99), "chess-15"))
    trained_harness.retrain()
    assert trained_harness.get_tag_origins("chess-15") == {"sailing": "review"}
    assert [row.tag.tag.decision for row in trained_harness.run_read(read_reviewed_tags, None, 10)] == [
        "confirmed",
        "rejected",
    ]
    trained_harness.review_tag("chess-15", "chess", "withdrawn")
    trained_harness.review_tag("chess-15", "sailing", "withdrawn")
    trained_harness.retrain()
    assert trained_harness.get_tag_origins("chess-15") == {"chess": "model"}


def test_rewriting_a_confirmed_tag_keeps_predicted_tags(trained_harness):
    trained_harness.review_tag("chess-15", "sailing", "confirmed")
    trained_harness.run_write(write_items, [Item("chess-15", tags=[ItemTag("sailing")])])
    trained_harness.run_until_idle()
    assert trained_harness.get_tag_origins("chess-15") == {"sailing": "review", "chess": "model"}


def test_review_applies_to_the_merged_tag(trained_harness):
    trained_harness.edit_dictionary("add", "board games")
    trained_harness.review_tag("chess-15", "board games", "rejected")
    trained_harness.review_tag("chess-0", "board games", "rejected")
    trained_harness.review_tag("baking-15", "board games", "confirmed")
    trained_harness.run_write(
        merge_tags, [trained_harness.get_tag_key("board games")], trained_harness.get_tag_key("chess")
    )
    trained_harness.run_until_idle()
    assert [trained_harness.get_tag_origins(page).get("chess") for page in ("chess-15", "chess-0", "baking-15")] == [
        None,
        None,
        "review",
    ]
    trained_harness.review_tag("chess-0", "chess", "withdrawn")
    assert trained_harness.get_tag_origins("chess-0") == {"chess": "applied"}


def test_confirmations_train_an_unmentioned_tag(trained_harness):
    trained_harness.edit_dictionary("add", "outdoors")
    for index in range(12):
        trained_harness.review_tag(f"sailing-{index}", "outdoors", "confirmed")
    trained_harness.run_until_idle()
    assert trained_harness.get_tag_origins("sailing-19") == {"sailing": "model", "outdoors": "model"}


def test_reviews_override_written_tags(harness):
    harness.edit_dictionary("add", *"abc")
    steps = st.tuples(st.sampled_from("abc"), st.sampled_from(["confirmed", "rejected", "withdrawn"]))
    pages = iter(range(1_000))

    @settings(max_examples=20)
    @given(st.lists(st.sets(st.sampled_from("abc"), min_size=1) | steps, min_size=3, max_size=8))
    def check_history(history):
        page = str(next(pages))
        harness.write_pages(Page.from_fields("text", page))
        written = set()
        decisions = {}
        for step in history:
            if isinstance(step, set):
                written = step
                harness.write_pages(Page.from_fields("text", page, tags=sorted(written)))
            else:
                harness.review_tag(page, *step)
                decisions[step[0]] = step[1]
            confirmed = {tag for tag in decisions if decisions[tag] == "confirmed"}
            rejected = {tag for tag in decisions if decisions[tag] == "rejected"}
            expected = (written | confirmed) - rejected
            assert harness.get_tag_origins(page).keys() == expected

    check_history()


def test_review_queue_is_sorted_by_uncertainty_and_omits_reviewed_tags(trained_harness):
    first = trained_harness.run_read(read_uncertain_tags, None, None, 5)
    rows = first + trained_harness.run_read(read_uncertain_tags, None, first[-1].cursor, 1_000)
    assert rows == trained_harness.run_read(read_uncertain_tags, None, None, 1_000)
    distances = [abs(row.tag.tag.confidence - 0.5) for row in rows]
    assert distances == pytest.approx(sorted(distances), abs=1e-6)
    trained_harness.review_tag(first[0].item_id, first[0].tag.name, "rejected")
    assert trained_harness.run_read(read_uncertain_tags, None, None, 1_000) == rows[1:]


def test_small_confidence_change_does_not_rewrite_the_item(harness):
    harness.edit_dictionary("add", "x")
    harness.write_pages(Page.from_fields("text", "p"))

    def write_result(version, confidence):
        (page,) = harness.run_read(read_pending_pages, [0], version)
        harness.run_write(write_tagging_results, [TaggingResult(page, {0: confidence}, PageState.TAGGED)], version)
        return harness.fetch_value("select revision from items"), harness.fetch_value("select relevance from item_tags")

    first = write_result(1, 0.5)
    assert write_result(2, 0.56) == first
    assert write_result(3, 0.75) > (first[0], 1)
    assert harness.run_read(read_page_tags, "p").tags[0].tag.confidence == 0.75


def test_retagging_skips_fully_labelled_pages(trained_harness):
    assert trained_harness.run_write(request_retagging, None) == 36
    assert trained_harness.run_write(request_retagging, ["chess-0", "chess-15"]) == 1
    assert trained_harness.get_tag_origins("chess-15") == {"chess": "model"}
    trained_harness.run_until_idle()
    assert trained_harness.run_read(read_page_tags, "chess-15").version == trained_harness.version
    with pytest.raises(NotFoundError, match="Unknown page: 'nothing'"):
        trained_harness.run_write(request_retagging, ["nothing"])


def test_only_the_longest_texts_are_truncated(harness):
    harness.write_pages(*(Page.from_fields("x" * length, str(length)) for length in (10, 500, 1_000)))
    assert [len(page.text) for page in harness.run_read(read_documents, [0, 1, 2], 410)] == [10, 200, 200]
    assert [len(page.text) for page in harness.run_read(read_documents, [0, 1, 2], 1_510)] == [10, 500, 1_000]


def test_url_lookup_returns_only_the_requested_url(harness):
    harness.write_pages(*(Page.from_fields("Text", name, f"https://example.org/{name}") for name in "ab"))
    assert harness.run_read(find_url_owners, ["https://example.org/a"]) == {"https://example.org/a": "a"}


def test_dead_lettered_page_is_failed_and_not_pending(harness, store):
    harness.write_pages(Page.from_fields("Text", "bad"))
    harness.run_write(lambda transaction: add_dead_letters(transaction.connection, Topic.PAGES, {0: "It broke"}))
    store.page_stream.acknowledge(
        [entry for batch in store.page_stream.read_batches(9, 9, 0) for entry in batch.entries]
    )
    harness.run_until_idle()
    (report,) = harness.run_read(read_reports, ["bad"])
    assert (report.state, report.reason) == ("failed", "It broke")


def test_page_without_labels_or_dictionary_is_untagged_with_a_reason(harness):
    harness.write_pages(Page.from_fields("Fold the origami crane.", "first", title="Origami for beginners"))
    harness.run_until_idle()
    page = harness.run_read(read_page_tags, "first")
    assert page.state is PageState.UNTAGGED
    assert "tagged pages or a dictionary" in page.reason
