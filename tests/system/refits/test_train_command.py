"""`lineartag train` and `versions` on the built-in sample, with the jobs run in this process."""

import json
import random

import pytest
from click.testing import CliRunner

from lineartag import sample
from lineartag.application.status.overview import read_overview
from lineartag.application.status.site_metrics import render_metrics
from lineartag.cli import main, training
from lineartag.records import Feedback, Item, ItemTag
from lineartag.runtime.settings import Settings
from lineartag.storage.catalogue.items import write_items
from lineartag.storage.jobs.job_queue import claim_job
from lineartag.storage.models.snapshots import load_model
from lineartag.storage.store import Store
from lineartag.storage.users.feedback import write_feedback

from .helpers import query_value, run_in_process

FILMS = sample.films()
RATINGS = [Feedback(*rating) for rating in sample.simulate_ratings(FILMS)]


@pytest.fixture
def store(new_servers, monkeypatch):
    def run_job(store, job_id, **options):
        with store.database.connection() as connection:
            job = claim_job(connection, job_id)
        return run_in_process(store, job).result

    urls = new_servers()
    for name, url in urls.items():
        monkeypatch.setenv(f"LINEARTAG_{name.upper()}", url)
    monkeypatch.setattr(training, "wait_for_job", run_job)
    with Store(Settings(**urls)) as store:
        with store.write() as transaction:
            write_items(transaction, [Item(film.id, tags=tuple(map(ItemTag, film.tags))) for film in FILMS])
            write_feedback(transaction, RATINGS)
        yield store


def run_command(command, exit_code=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output if exit_code else result.stdout


def list_versions():
    return json.loads(run_command("versions --json"))["versions"]


def test_a_clearly_worse_refit_is_published_only_if_forced(store):
    metrics = json.loads(run_command("evaluate ratings --site --folds 2 --json"))
    assert metrics["pooled"]["rmse"] < metrics["popularity"]["rmse"]
    assert "Published version 1" in run_command("train --wait")

    rng = random.Random(0)
    with store.write() as transaction:
        write_feedback(transaction, [Feedback(rating.user, rating.item, rng.choice([0.5, 5])) for rating in RATINGS])
    assert "Not published, as its" in run_command("train --wait", exit_code=1)
    assert [version["version"] for version in list_versions() if version["served"]] == [1]
    assert "Validation rejected 1 refit" in run_command("status", exit_code=1)
    assert any("Validation rejected 1 refit" in problem for problem in read_overview(store).problems)
    assert "lineartag_rejected_refits 1.0" in render_metrics(store)

    output = run_command("train --wait --force")
    assert "Published version 2" in output
    assert "On a held-out tenth: nDCG@10" in output
    assert "lineartag_rejected_refits 0.0" in render_metrics(store)


def test_a_config_is_stored_and_inherited_by_refits_of_the_same_model(store):
    run_command("train --wait --config implicit_als.rank=8 --config ease.neighbor_count=20")
    run_command("train --wait --force --config ease.neighbor_count=")
    run_command("train --wait --force --model lineartag-b --config epoch_count=3")
    versions = list_versions()
    assert [version["config_overrides"] for version in versions] == [
        {"implicit_als.rank": "8", "ease.neighbor_count": "20"},
        {"implicit_als.rank": "8"},
        {"epoch_count": "3"},
    ]
    assert versions[1]["config"]["ease.neighbor_count"] == 300
    assert "2: pooled implicit_als.rank=8, " in run_command("versions")
    assert load_model(store, 2).components["implicit_als"].item_factors.shape[1] == 8
    assert load_model(store, 3).config.epoch_count == 3

    query_value(store, "update model_versions set details = details - 'config' - 'config_overrides' returning 1")
    assert list_versions()[0]["config"]["implicit_als.rank"] == 112


def test_an_invalid_config_submits_no_job(store):
    assert "Unknown config key 'rank'" in run_command("train --config rank=8", exit_code=1)
    assert "'0' for implicit_als.rank" in run_command("train --config implicit_als.rank=0", exit_code=1)
    assert "expected KEY=VALUE, got 'rank'" in run_command("train --config rank", exit_code=2)
    assert query_value(store, "select count(*) from jobs") == 0
