import json

import pytest
from click.testing import CliRunner

from lineartag.cli.evaluate_tagger import tagger as evaluate
from tagger_support import WORDS, generate_text


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def generate_rows(indices, tagged):
    """Return pages for each topic. Those with an odd index mention it, and those in `tagged` have its tag."""
    return [
        {
            "id": f"{topic}-{index}",
            "title": topic * (index % 2),
            "text": generate_text(topic, index),
            "tags": [topic] * (index in tagged),
        }
        for topic in WORDS
        for index in indices
    ]


@pytest.fixture
def run_evaluate(tmp_path):
    write_lines(tmp_path / "train", generate_rows(range(30), range(10)))
    write_lines(tmp_path / "test", generate_rows(range(30, 34), range(30, 34)))
    (tmp_path / "dictionary").write_text("\n".join(WORDS))

    def run_evaluate(*options):
        files = [f"--{name}={tmp_path / name}" for name in ("train", "test", "dictionary")]
        result = CliRunner().invoke(evaluate, [*files, *options])
        assert result.exit_code == 0, result.output
        return [line.split() for line in result.stdout.splitlines() if line]

    return run_evaluate


def test_table_lists_each_method_and_then_the_default(run_evaluate):
    header, *rows, default, _ = run_evaluate()
    assert header == ["tags", "features", "pretag", "rlsc", "svm", "mtsvm", "dasvm"]
    assert len({tuple(row[:3]) for row in rows}) == 2 * 2 * 3
    assert all(cell == "-" if row[2] == "hint" else float(cell) > 0.8 for row in rows for cell in row[3:5])
    assert all(float(cell) > 0.8 for row in rows for cell in row[5:])
    assert default[:3] == ["stacked", "micro-F1", "1.0000"]


def test_absent_tags_exclude_mentioned_tags(run_evaluate, tmp_path):
    test_rows = [
        {"id": "named", "title": "Baking", "text": generate_text("baking", 1), "tags": ["baking"]},
        {"id": "unnamed", "text": generate_text("chess", 1), "tags": ["chess", "sailing", "not in the dictionary"]},
    ]
    write_lines(tmp_path / "test", test_rows)
    all_tags, absent = run_evaluate("--method=svm", "--pretag=off")
    assert all_tags[:7] == ["svm", "micro-F1", "0.6667", "precision", "1.0000", "recall", "0.5000"]
    assert absent[-6:] == ["micro-F1", "0.5000", "precision", "1.0000", "recall", "0.3333"]


def test_test_file_does_not_affect_training(run_evaluate, tmp_path):
    def predict_tags(test_rows):
        write_lines(tmp_path / "test", test_rows)
        assert len(run_evaluate(f"--output={tmp_path / 'output'}")) == 2
        return (tmp_path / "output").read_text().splitlines()[:12]

    correct = generate_rows(range(30, 34), range(30, 34))
    mislabelled = [
        page | {"id": f"{page['id']}-{index}" if index else page["id"], "tags": ["chess"]}
        for index in range(9)
        for page in correct
    ]
    assert predict_tags(correct) == predict_tags(mislabelled)
