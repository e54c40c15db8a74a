import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from click.testing import CliRunner

from lineartag.cli import main
from lineartag.client import Feedback, Page
from lineartag.errors import InvalidInputError, NotFoundError, PreconditionError
from lineartag.runtime.settings import Settings
from lineartag.storage.backends.postgres import AdvisoryLock
from lineartag.storage.backends.redis import SOCKET_TIMEOUT_SECONDS
from lineartag.storage.models.versions import ModelPurpose, load_arrays, save_version
from lineartag.storage.store import Store
from lineartag.v1 import resources_pb2 as messages
from lineartag.v1 import tagging_pb2 as api
from support import wait_until
from tagger_support import WORDS, generate_text


def run_tagger(site, *arguments):
    """Run a `lineartag tagger` command in this process, and return its standard output."""
    result = CliRunner().invoke(main, ["tagger", *map(str, arguments)], env=site.environment)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_tagger_json(site, *arguments):
    return json.loads(run_tagger(site, *arguments, "--json"))


def wait_for_page(site, page_id):
    """Return the item once the tagger has processed it."""
    wait_until(lambda: site.client.get_item(page_id).page.state != messages.PAGE_STATE_PENDING)
    return site.client.get_item(page_id)


def wait_until_idle(site):
    def get_idle_status():
        status = site.client.get_tagger()
        return not (status.awaiting_page_count or status.training) and status

    return wait_until(get_idle_status)


def get_tag_names(site, page_id):
    return [tag.name for tag in site.client.get_item(page_id).tags]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def database(site):
    with Store(Settings(postgres_url=site.get_url("postgres"), redis_url=site.get_url("redis"))) as store:
        yield store.database


@pytest.fixture
def initial_version(site, corpus):
    return site.wait_for_tagger()


def test_later_dictionary_and_interests_tag_stored_pages(site, tmp_path):
    site.client.write_pages([Page(id="paper", title="Origami for Lock, Stock fans", text="Fold twice.")])
    (tmp_path / "tags.txt").write_text("origami\n")
    site.run("import", "dictionary", tmp_path / "tags.txt")
    (tmp_path / "likes.csv").write_text('user,interest\na,"Lock, Stock"\nb,"lock, stock"\nc,"Lock, Stock"\nc,fans\n')
    site.run("import", "interests", tmp_path / "likes.csv")
    wait_until(lambda: sorted(get_tag_names(site, "paper")) == ["Lock, Stock", "origami"])
    entries = run_tagger_json(site, "dictionary", "list")["entries"]
    usage = {entry["name"]: (entry["sources"], entry["user_count"]) for entry in entries}
    assert usage["Lock, Stock"] == (["interests"], 3)
    assert usage["origami"] == (["operator"], 0)
    assert "fans" not in usage


@pytest.fixture(scope="module")
def corpus(site, tmp_path_factory):
    pages = [
        {
            "id": f"{topic}-{index}",
            "title": "",
            "text": generate_text(topic, index),
            "tags": [topic] if index < 8 else [],
        }
        for topic in WORDS
        for index in range(30)
    ]
    site.run("import", "pages", write_lines(tmp_path_factory.mktemp("pages") / "pages.jsonl", pages), "--wait")
    return pages


def test_imported_pages_get_the_tag_of_their_subject(site, corpus):
    for page in corpus:
        (tag,) = site.client.get_item(page["id"]).tags
        assert tag.name == page["id"].partition("-")[0]
        assert tag.source == (messages.TAG_SOURCE_APPLIED if page["tags"] else messages.TAG_SOURCE_PREDICTED)


def test_new_page_is_recommended_with_confidence_as_relevance(site, corpus):
    site.client.write_feedback(Feedback(user_id="baker", item_id=f"baking-{index}", value=5) for index in range(5))
    (page_id,) = site.client.write_pages([Page(url="https://example.org/loaf", text=generate_text("baking", 99))])
    assert [tag.name for tag in wait_for_page(site, page_id).tags] == ["baking"]
    assert site.wait_for_weights("baker")["baking"] > 0
    listed = {entry.item.id: entry for entry in site.client.recommend("baker", 26).recommendations}[page_id]
    tag = site.client.get_page_tags(page_id).tags[0]
    assert (listed.reasons[0].label, tag.origin) == ("baking", api.TAG_ORIGIN_MODEL)
    assert listed.item.tags[0].relevance == pytest.approx(tag.confidence)
    assert tag.words[0] in WORDS["baking"]


def test_rewriting_an_item_keeps_its_tags_predicted(site, corpus):
    site.client.write_items([site.client.get_item("chess-20")])
    assert [tag.source for tag in site.client.get_item("chess-20").tags] == [messages.TAG_SOURCE_PREDICTED]


def test_draft_gets_suggestions_and_is_not_stored(site, corpus, database, tmp_path):
    (tmp_path / "draft.txt").write_text(generate_text("sailing", 99))
    tag = run_tagger_json(site, "suggest", tmp_path / "draft.txt")["tags"][0]
    assert (tag["name"], tag["origin"], tag["given"]) == ("sailing", "model", True)
    with database.connection() as connection:
        assert not connection.execute("select 1 from pages where text = %s", [generate_text("sailing", 99)]).fetchall()


def test_review_commands(site, corpus):
    first = run_tagger_json(site, "review", "-n", 1, "--tag", "chess")["tags"][0]
    run_tagger(site, "reject", first["item_id"], "chess")
    assert "chess" not in get_tag_names(site, first["item_id"])
    assert "0.00 chess (rejected)" in run_tagger(site, "show", first["item_id"])
    assert [row.item_id for row in site.client.list_reviewed_tags()] == [first["item_id"]]
    assert f"[{first['item_id']}]" in run_tagger(site, "review", "--done")
    run_tagger(site, "withdraw", first["item_id"], "chess")
    assert not list(site.client.list_reviewed_tags())


@pytest.mark.parametrize(
    ("call", "error", "field"),
    [
        (lambda client: client.confirm_tags("chess-20", "chess", "nothing"), NotFoundError, "reviews[1].tag"),
        (lambda client: client.reject_tags("nothing", "chess"), NotFoundError, "reviews[0].item_id"),
        (lambda client: client.review_tags([api.TagReview()]), InvalidInputError, "reviews[0].verdict"),
        (lambda client: client.get_page_tags("a\0"), InvalidInputError, "item_id"),
        (lambda client: client.reset_in_dictionary("nothing"), NotFoundError, "edits[0].tag"),
        (lambda client: client.name_topics({"x": "y"}), NotFoundError, "names[0].topic_id"),
        (lambda client: client.retag_pages([]), InvalidInputError, "item_ids"),
        (lambda client: client.find_topics(-1), InvalidInputError, "count"),
        (lambda client: client.find_topics(200), PreconditionError, None),
        (lambda client: client.suggest_tags(" "), InvalidInputError, None),
    ],
)
def test_invalid_request_names_its_field(site, corpus, call, error, field):
    with pytest.raises(error) as raised:
        call(site.client)
    assert next(iter(raised.value.fields), None) == field
    assert not list(site.client.list_reviewed_tags())


def test_topics_are_found_on_request(site, corpus):
    topics = run_tagger_json(site, "topics", "find", "-n", 3)["topics"]
    assert len(topics) == 3
    assert {word for topic in topics for word in topic["words"]} >= {"dough", "keel", "rook"}
    assert len(run_tagger(site, "topics", "list").splitlines()) == 3


def test_retag_status_and_dictionary_commands(site, corpus):
    assert run_tagger(site, "retag", "chess-20", "--wait") == "Retagged 1 pages.\n"
    assert "tagged and" in run_tagger(site, "status")
    assert run_tagger(site, "dictionary", "list", "sail", "--status", "kept").endswith("sailing (pages)\n")


def test_tagging_continues_during_training_and_after_an_idle_stream(site, initial_version, database):
    with database.hold_lock(AdvisoryLock.VERSIONS):  # The training cannot store its result.
        site.client.train_tagger()
        (process,) = wait_until(site.list_training_processes)
        time.sleep(SOCKET_TIMEOUT_SECONDS + 0.5)
        site.client.write_pages([Page(id="concurrent", text=generate_text("chess", 99), tags=["x"], publisher="blog")])
        wait_until(lambda: get_tag_names(site, "concurrent") == ["x", "chess"])
        assert site.client.get_page_tags("concurrent").tagger_version == initial_version
        site.kill("tagger")
        wait_until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
    assert wait_until_idle(site).versions[0].version == initial_version + 1


def test_killed_training_is_reported_and_can_be_retried(site, initial_version, database):
    with database.hold_lock(AdvisoryLock.VERSIONS):
        site.client.train_tagger()
        os.kill(wait_until(site.list_training_processes)[0].pid, signal.SIGKILL)
        assert "killed" in wait_until(lambda: site.client.get_tagger().failure)
    assert "is in service" in run_tagger(site, "train", "--wait")


def test_two_taggers_replace_an_unreadable_version_once(site, initial_version, database):
    urls = {f"LINEARTAG_{server.upper()}_URL": site.get_url(server) for server in ("postgres", "redis")}
    with subprocess.Popen([sys.executable, "-m", "lineartag_tagger"], env=site.environment | urls) as second_tagger:
        try:
            arrays = dict(load_arrays(database, ModelPurpose.TAGGER, initial_version))
            with database.transaction() as transaction:
                query = "select details from model_versions where purpose = 'tagger' and version = %s"
                (details,) = transaction.execute(query, [initial_version]).fetchone()
                save_version(transaction, ModelPurpose.TAGGER, arrays | {"format": arrays["format"] * 0}, details)
            wait_until(lambda: site.client.get_tagger().versions[0].version > initial_version + 1)
            assert wait_until_idle(site).versions[0].version == initial_version + 2
        finally:
            second_tagger.terminate()
    assert get_tag_names(site, "sailing-20") == ["sailing"]
