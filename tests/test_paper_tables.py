"""`lineartag evaluate paper`, on a small dataset in which users like either horror or comedy."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.sparse import csr_array

from lineartag.cli.paper import paper
from lineartag.errors import InvalidInputError
from lineartag.evaluation import paper as experiments
from lineartag.models.base import Interactions
from lineartag.models.paper import training
from lineartag.records import RatingScale

USER_COUNT = 12
ITEM_COUNT = 40
GENRES = ("horror", "comedy")
TEXTS = ("A film with Boris Karloff.", "A film with Buster Keaton.")


@pytest.fixture
def run_command(tmp_path):
    """A function that runs the command. Keyword arguments give files by content, and override `default_files`."""
    pairs = [(user, item) for user in range(USER_COUNT) for item in range(ITEM_COUNT)]
    default_files = {
        "ratings": "user,item,rating\n" + "".join(f"u{u},{i},{1 if (u + i) % 2 else 5}\n" for u, i in pairs),
        "tags": "item,tag\n" + "".join(f"{item},{GENRES[item % 2]}\n" for item in range(ITEM_COUNT)),
    }

    def invoke(*options, **files):
        for name, content in (default_files | files).items():
            path = tmp_path / f"{name}.{'jsonl' if name == 'texts' else 'csv'}"
            path.write_text(content)
            options += f"--{name}", str(path)
        return CliRunner().invoke(paper, ["--folds", "2", *options], catch_exceptions=False).stdout

    return invoke


def parse_rows(output):
    """Return (RMSE, published RMSE) by (model, features)."""
    matches = re.findall(r"^(\S.*?) +(\w+) +(\d\.\d{5}) +\d\.\d{5} +(\d\.\d{5})$", output, re.MULTILINE)
    return {(model, features): (float(rmse), float(published)) for model, features, rmse, published in matches}


def test_all_tables_are_printed(run_command):
    output = run_command(
        "--user",
        "u1",
        tags="item,tag,relevance\n"
        + "".join(f"{i},{GENRES[i % 2]},0.9\n{i},{GENRES[~i % 2]},0.1\n" for i in range(40)),
        texts="".join(json.dumps({"item": item, "text": TEXTS[item % 2]}) + "\n" for item in range(ITEM_COUNT)),
        items="item,title\n0,Frankenstein\n1,The General\n",
    )

    rows = parse_rows(output)
    assert sorted(published for _, published in rows.values()) == sorted(experiments.PUBLISHED_RMSE.values())
    assert rows["Adjusted LinearKeyword+B", "bm25"][1] == 0.90914
    # Only the tags separate the two groups: the error of the mean is always 2.
    assert rows["LinearTag+B", "hard"][0] < rows["LinearTag+B", "soft"][0] < 2 <= rows["RSVD+B", "latent"][0]
    assert "Rated highest, 5: The General\nRated lowest, 1: Frankenstein\n" in output
    assert re.search(r"^\+\S+ comedy +-\S+ horror +\+\S+ BusterKeaton +-\S+ BorisKarloff$", output, re.MULTILINE)


def test_setups_without_features_are_omitted(run_command):
    output = run_command()
    assert {features for _, features in parse_rows(output)} == {"latent", "hard", "soft"}
    assert "Keyword" not in output
    assert "User u0, 40 ratings" in output


@pytest.mark.parametrize(
    ("options", "files", "message"),
    [
        (["--user", "nobody"], {}, "no ratings by the user"),
        ([], {"ratings": "user,item,rating\nu0,0,5\n"}, "too few ratings for 2 folds"),
        ([], {"ratings": "user,item,kind\nu0,0,view\n"}, "has no ratings"),
    ],
)
def test_insufficient_input_is_rejected(run_command, options, files, message):
    with pytest.raises(InvalidInputError, match=message):
        run_command(*options, **files)


def test_folds_partition_the_ratings(monkeypatch):
    users, items = np.indices((5, 8), np.int32).reshape(2, -1)
    ratings = Interactions.create(users, items, np.linspace(1, 5, 40))
    training_ratings = []
    steps = []
    fit_paper_model = training.fit_paper_model

    def record_fit(name, data, *args, **options):
        training_ratings.append(data.interactions.ratings)
        return fit_paper_model(name, data, *args, **options)

    monkeypatch.setattr(training, "fit_paper_model", record_fit)
    experiment = experiments.Experiment(ratings, 5, RatingScale(1, 5), {"hard": csr_array((8, 0), dtype=np.float32)})

    rmse = experiment.cross_validate(3, lambda *step: steps.append(step))

    held_out = [np.setdiff1d(ratings.ratings, values) for values in training_ratings[::3]]
    assert sorted(np.concatenate(held_out)) == ratings.ratings.tolist()
    # Without tags or biases every prediction is 0.
    expected = [np.sqrt(np.mean(values**2)) for values in held_out]
    assert rmse[experiments.Setup("lineartag", "hard")] == pytest.approx(expected)
    assert steps == [(done, 900) for done in range(1, 901)]


def test_low_relevance_is_not_an_applied_tag():
    relevances = experiments.build_relevances(csr_array(np.float32([[1, 0.5, 0.25, 0]])), None)
    assert relevances["hard"].toarray().tolist() == [[1, 1, 0, 0]]
    assert relevances["given"].toarray().tolist() == [[1, 0.5, 0.25, 0]]
