"""The import and export commands, against Postgres and Redis with no services running."""

import csv
import gzip
import io
import itertools
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from lineartag.application import imports
from lineartag.application.imports import planning, spool
from lineartag.cli import main
from lineartag.files import sources
from lineartag.files.writing import write_csv
from lineartag.records import Feedback, FeedbackKind, Item, ItemTag
from lineartag.records.pages import Page
from lineartag.storage.catalogue.items import write_items
from lineartag.storage.catalogue.tag_changes import add_synonyms
from lineartag.storage.users.feedback import EXPORT_COLUMNS, write_feedback
from lineartag.storage.users.interests import write_interests
from tagger_support import TaggerHarness

FILE_TYPES = ("dictionary", "pages", "items", "tags", "interests", "ratings")
DAY = datetime(2024, 1, 31, 1, 2, 3, 450, tzinfo=UTC)
example_numbers = itertools.count()


@pytest.fixture
def run_cli(store):
    def invoke(*arguments, status=0, database=store.settings.postgres_url):
        environment = {"LINEARTAG_POSTGRES_URL": database, "LINEARTAG_REDIS_URL": store.settings.redis_url}
        result = CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def import_text(run_cli, tmp_path):
    def write_and_import(file_type, content, *options, status=0):
        path = tmp_path / f"{file_type}.csv"
        path.write_text(content)
        return run_cli("import", file_type, path, *options, status=status)

    return write_and_import


def export_text(run_cli, file_type, **options):
    return run_cli("export", file_type, *["--all-kinds"] * (file_type == "ratings"), **options).stdout


def export_rows(run_cli, file_type):
    return list(csv.DictReader(io.StringIO(export_text(run_cli, file_type))))


def write_edge_cases(harness):
    formula_item = Item(
        "=1+1", " +a\r\nb ", "@x", "https://a.example/i", "pt-BR", DAY, DAY, {"n": 0.1, "l": ["a|b"]}, True
    )
    tags = [ItemTag("salt, pepper"), ItemTag("-x", 0.25), ItemTag("a|b")]
    list_item = Item("007", urls=["https://a.example/1,2", "https://a.example/0"], tags=tags)
    harness.run_write(write_items, [formula_item, list_item, Item("7", "NULL", tags=[ItemTag("=cmd"), ItemTag("NA")])])
    harness.write_pages(
        Page.from_fields("\t=2\n", "p", "https://a.example/p", ["NA", "=cmd"], "blog"), Page.from_fields("Text", "q")
    )
    for page, tag, decision in (("p", "NA", "rejected"), ("q", "-x", "confirmed")):
        harness.review_tag(page, tag, decision)
    harness.edit_dictionary("add", "@home")
    harness.edit_dictionary("exclude", "a|b")
    harness.run_write(add_synonyms, harness.get_tag_key("NA"), ["n, a", "+na"])
    harness.run_write(write_interests, {"-u": ["Lock, Stock", "=x"]})
    view = Feedback("-u", "7", kind=FeedbackKind.VIEW)
    full_feedback = Feedback("007", "=1+1", 4.5, time=DAY, event_id="@e", list_id="NULL", model_version=3)
    harness.run_write(
        write_feedback, [full_feedback, Feedback("7", "007", 1), view, view, Feedback("7", "7", 2, "like", DAY)]
    )


@pytest.mark.parametrize("suffix", [".csv", ".jsonl.gz"])
def test_exports_round_trip(store, run_cli, new_servers, tmp_path, suffix):
    harness = TaggerHarness(store)
    write_edge_cases(harness)
    before = {file_type: export_text(run_cli, file_type) for file_type in FILE_TYPES}
    empty_database = new_servers()["postgres_url"]
    queries = (
        "select json_agg(json_build_array(id, revision, title) order by key)::text from items",
        "select lessons from site",
    )
    expected_counters = list(map(harness.fetch_value, queries))
    for file_type in FILE_TYPES:
        path = tmp_path / f"{file_type}{suffix}"
        run_cli("export", file_type, "-o", path, *["--all-kinds"] * (file_type == "ratings"))
        run_cli("import", file_type, path)
        run_cli("import", file_type, path, database=empty_database)
    for file_type in FILE_TYPES:
        assert export_text(run_cli, file_type) == before[file_type]
        assert sorted(export_text(run_cli, file_type, database=empty_database).split("\n")) == sorted(
            before[file_type].split("\n")
        )
        cells = [cell for row in csv.reader(io.StringIO(before[file_type])) for cell in row]
        assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)
    assert list(map(harness.fetch_value, queries)) == expected_counters
    assert suffix == ".csv" or gzip.decompress(path.read_bytes()).startswith(b'{"user":')


def test_bad_row_in_a_later_batch_stores_nothing_unless_skipped(run_cli, import_text, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 20)
    content = "id,hidden\n" + "".join(f"{number},no\n" for number in range(20)) + "20,maybe\n"
    assert "line 22: hidden must be" in import_text("items", content, status=1).stderr
    assert export_rows(run_cli, "items") == []
    result = import_text("items", content, "--skip-bad-rows")
    assert result.stdout == "Imported 20 items.\n"
    assert "line 22" in result.stderr
    assert len(export_rows(run_cli, "items")) == 20


def test_unknown_columns_are_merged_into_attributes(run_cli, import_text):
    assert "attribute the column 'year'" in import_text("items", "movieId,title,year\n1,Up,2009\n").stderr
    import_text("items", "movieId,imdbId,cost,year\n1,0114709,3,\n", "--ignore", "cost")
    assert [(row["title"], row["attributes"]) for row in export_rows(run_cli, "items")] == [
        ("Up", '{"year":2009.0,"imdbId":"0114709"}')
    ]


def test_import_of_views_without_ids_is_idempotent(run_cli, import_text):
    for content in ("user,item\nu,a\nu,a\nu,a\n", "User;Item\r\nu;a\r\n\r\nu;a\r\nu;a", "user,item\nu,a\n"):
        import_text("ratings", content, "--kind", "view")
    assert len(export_rows(run_cli, "ratings")) == 4


def test_tags_are_grouped_by_item_across_spooled_runs(run_cli, import_text, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 20)
    monkeypatch.setattr(spool, "ROWS_PER_SAMPLE", 2)
    monkeypatch.setattr(planning, "RECORDS_IN_MEMORY", 4)
    pairs = [(item, tag) for tag in "abc" for item in "54321"]
    content = "item,tag,relevance\n1,faint,0.1\n" + "".join(f"{item},{tag},1\n" for item, tag in pairs)
    import_text("tags", content, "--min-relevance", 0.5)
    assert sorted((row["item"], row["tag"]) for row in export_rows(run_cli, "tags")) == sorted(pairs)


def test_movielens_import_includes_the_genome(run_cli, tmp_path):
    files = {
        "movies": "movieId,title,genres\n1,Up,Drama\n",
        "ratings": "userId,movieId,rating,timestamp\n9,1,4.0,1706659200\n",
        "genome-scores": "movieId,tagId,relevance\n1,1,0.75\n",
        "genome-tags": "tagId,tag\n1,balloons\n",
    }
    for name, content in files.items():
        (tmp_path / f"{name}.csv").write_text(content)
    run_cli("import", "movielens", tmp_path, "--genome")
    assert [(row["tag"], row["relevance"]) for row in export_rows(run_cli, "tags")] == [
        ("Drama", "1.0"),
        ("balloons", "0.75"),
    ]
    assert [(row["rating"], row["time"]) for row in export_rows(run_cli, "ratings")] == [
        ("4.0", "2024-01-31T00:00:00+00:00")
    ]


events = st.tuples(
    st.sampled_from("uv"),
    st.sampled_from("ab"),
    st.sampled_from([1.0, 2.0]),
    st.sampled_from([None, DAY, DAY.replace(day=1, microsecond=0)]),
    st.sampled_from([FeedbackKind.RATING, FeedbackKind.RATING, FeedbackKind.VIEW]),
    st.sampled_from([None, None, "e"]),
)


@settings(max_examples=25)
@given(st.lists(st.lists(events, min_size=1, max_size=6), min_size=1, max_size=2))
def test_import_matches_write_feedback_and_is_idempotent(store, tmp_path, files):
    harness = TaggerHarness(store)
    number = next(example_numbers)
    harness.run_write(write_items, [Item("a"), Item("b")])

    def read_feedback(prefix, time):
        return harness.fetch_value(f"""
            select array_agg(row(right(id, 1), item_key, kind, value, {time}, event_id)::text order by row(
                id, item_key, kind, value, {time}, event_id
            )) from feedback join users on key = user_key where id like '{prefix}-{number}-%'
        """)

    for count, file in enumerate(files):
        file = [("w", "a", 1.0, None, FeedbackKind.RATING, None)] * count + file  # So that no two files are the same.
        feedback = [
            Feedback(f"call-{number}-{user}", item, value, kind, time, event_id)
            for user, item, value, time, kind, event_id in file
        ]
        harness.run_write(write_feedback, feedback)
        path = tmp_path / "a.csv"
        with path.open("w") as output:
            write_csv(output, EXPORT_COLUMNS[:6], [(f"file-{number}-{user}", *rest) for user, *rest in file])
        imports.import_file(store, "ratings", imports.ImportRequest(path))
        assert read_feedback("file", "least(time, '2025-01-01')") == read_feedback("call", "least(time, '2025-01-01')")
        before = read_feedback("file", "time")
        imports.import_file(store, "ratings", imports.ImportRequest(path))
        assert read_feedback("file", "time") == before
