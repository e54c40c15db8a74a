import csv
import json
import math

import pytest
from click.testing import CliRunner

from lineartag import sample
from lineartag.cli import main
from lineartag.files.writing import write_csv

FILMS = sample.films()
RATINGS = [
    (*rating, 1_700_000_000 + index * 7_919 % 9_973) for index, rating in enumerate(sample.simulate_ratings(FILMS))
]


def run_evaluate(*arguments):
    result = CliRunner().invoke(main, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def write_table(path, header, rows):
    with path.open("w") as file:
        write_csv(file, header.split(), rows)
    return path


def read_rows(path):
    return list(csv.reader(path.read_text().splitlines()))[1:]


@pytest.fixture
def file_options(tmp_path):
    train = [rating for index, rating in enumerate(RATINGS) if index % 5]
    tags = write_table(tmp_path / "tags.csv", "item tag", [(film.id, tag) for film in FILMS for tag in film.tags])
    return ["--train", write_table(tmp_path / "train.csv", "user item rating time", train), "--tags", tags]


@pytest.mark.parametrize("model", ["pooled", "lineartag-b"])
def test_the_written_predictions_and_lists_give_the_printed_metrics(tmp_path, file_options, model):
    held_out = [*RATINGS[::5], ("stranger", "unheard-of", 4, 0)]
    test = write_table(tmp_path / "test.csv", "user item rating time", held_out)
    outputs = ["--predictions", tmp_path / "predicted.csv", "--lists", tmp_path / "lists.csv"]
    metrics = json.loads(run_evaluate("ratings", *file_options, "--test", test, "--model", model, *outputs, "--json"))
    errors = [
        float(row[2]) - expected[2]
        for row, expected in zip(read_rows(tmp_path / "predicted.csv"), held_out, strict=True)
    ]
    assert metrics[model]["rmse"] == pytest.approx(math.sqrt(sum(error**2 for error in errors) / len(errors)), abs=1e-5)
    assert metrics[model]["rmse"] < metrics["popularity"]["rmse"]
    listed = {tuple(row) for row in read_rows(tmp_path / "lists.csv")}
    assert len(listed) == 10 * len({row[0] for row in held_out})
    assert not listed & {tuple(row[:2]) for row in read_rows(tmp_path / "train.csv")}
    assert "unheard-of" not in {item for _, item in listed}


def test_the_test_file_never_reaches_the_fit(tmp_path, file_options):
    predictions = []
    for rows in (RATINGS[:50:5], [*RATINGS[::5], ("stranger", "unheard-of", 4, 0)]):
        test = write_table(tmp_path / "test.csv", "user item rating time", rows)
        run_evaluate("ratings", *file_options, "--test", test, "--predictions", tmp_path / "predicted.csv")
        predictions.append([float(row[2]) for row in read_rows(tmp_path / "predicted.csv")[:10]])
    assert predictions[0] == pytest.approx(predictions[1], abs=1e-6)


@pytest.mark.parametrize("split", [["--folds", 2], ["--by-time", 0.2]])
def test_one_file_is_split_into_folds_or_by_time(file_options, split):
    metrics = json.loads(run_evaluate("ratings", *file_options, *split, "--json"))
    assert metrics["pooled"]["ndcg"] > metrics["popularity"]["ndcg"]


def test_a_config_reaches_the_fit(file_options):
    options = ["ratings", *file_options, "--by-time", 0.2, "--model", "lineartag-b", "--json"]
    results = [json.loads(run_evaluate(*options, "--config", f"epoch_count={count}")) for count in (1, 30)]
    assert results[1]["lineartag-b"]["rmse"] < results[0]["lineartag-b"]["rmse"]


def test_feedback_without_ratings_has_no_rmse(tmp_path, file_options):
    write_table(tmp_path / "train.csv", "user item", [rating[:2] for rating in RATINGS if rating[2] >= 3.5])
    metrics = json.loads(run_evaluate("ratings", *file_options, "--kind", "view", "--folds", 2, "--json"))
    assert metrics["pooled"]["rmse"] is None
    assert metrics["pooled"]["ndcg"] > metrics["popularity"]["ndcg"]


def test_the_written_tags_give_the_printed_f1(tmp_path):
    def read_pairs(name):
        rows = map(json.loads, (tmp_path / name).read_text().splitlines())
        return {(page["id"], tag) for page in rows for tag in page["tags"]}

    train_ids = sample.select_tagged_films(FILMS)
    pages = [{"id": film.id, "title": film.title, "text": film.description, "tags": film.tags} for film in FILMS]
    for name, is_train in (("train", True), ("test", False)):
        lines = [json.dumps(page) + "\n" for page in pages if (page["id"] in train_ids) == is_train]
        (tmp_path / name).write_text("".join(lines))
    (tmp_path / "dictionary").write_text("\n".join({tag for film in FILMS for tag in film.tags}))
    output = run_evaluate(
        "tagger", *(f"--{name}={tmp_path / name}" for name in ("train", "test", "dictionary", "output"))
    )
    expected = read_pairs("test")
    predicted = read_pairs("output")
    f1 = 2 * len(expected & predicted) / (len(expected) + len(predicted))
    assert f1 > 0.5
    assert f"micro-F1 {f1:.4f}" in output
