import json

from click.testing import CliRunner

from lineartag import sample
from lineartag.cli import main
from lineartag.files.loaders import read_dictionary, read_pages
from tagger_support import TaggerHarness


def test_service_and_evaluate_assign_the_same_tags(store, tmp_path):
    films = sample.films()
    pages = [{"id": film.id, "title": film.title, "text": film.description, "tags": film.tags} for film in films]
    train = [page | {"tags": page["tags"] * (index % 2)} for index, page in enumerate(pages[50:])]
    # With tags that no page has, and one that a single page has.
    train[1]["tags"] = [*train[1]["tags"], "island"]
    tags = {tag for page in pages + train for tag in page["tags"]} | {"city", "young man"}
    for name, rows in (("train", train), ("test", pages[:50])):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "dictionary").write_text("\n".join(sorted(tags, reverse=True)))
    options = [f"--{name}={tmp_path / name}" for name in ("train", "test", "dictionary", "output")]
    result = CliRunner().invoke(main, ["evaluate", "tagger", *options])
    assert result.exit_code == 0, result.output
    evaluated = {row["id"]: set(row["tags"]) for row in map(json.loads, (tmp_path / "output").read_text().splitlines())}

    harness = TaggerHarness(store)
    harness.edit_dictionary("add", *read_dictionary(tmp_path / "dictionary"))
    harness.write_pages(*read_pages(tmp_path / "train"))
    harness.run_until_idle()
    (tmp_path / "new").write_text("".join(json.dumps(page | {"tags": []}) + "\n" for page in pages[:50]))
    harness.write_pages(*read_pages(tmp_path / "new"))
    harness.run_until_idle()
    assert {page: set(harness.get_tag_origins(page)) for page in evaluated} == evaluated
    assert sum(map(len, evaluated.values())) > 50
