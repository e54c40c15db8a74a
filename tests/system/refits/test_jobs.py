"""Refits, submitted as a data engineer would: from a Celery client that knows only the task's name."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from celery import chain

from lineartag.training.registry import MODEL_NAMES

from .helpers import create_celery_client, load_ratings


def run_refit(site, **options):
    with create_celery_client(site) as app:
        return app.send_task("lineartag.refit", queue="lineartag", **options).get(timeout=120)


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_each_model_is_published_and_preserves_edits(site, model):
    load_ratings(site)
    site.client.set_tag("u1", "tag-0", 1)
    result = run_refit(site, kwargs={"model": model, "force": True})
    assert (result["model"], result["users"]) == (model, len(list(site.client.list_users())))
    response = site.client.recommend("u0", 3)
    assert response.model_version == result["version"]
    assert {entry.item.tags[0].name for entry in response.recommendations} == {"tag-0"}
    assert site.wait_for_weights("u1")["tag-0"] == 1


def test_a_refit_defaults_to_the_served_model(site):
    load_ratings(site)
    run_refit(site, args=["adjusted", True])
    assert "adjusted" in site.run("train", "--wait").stdout


def test_rolling_back_restores_the_earlier_lists(site):
    load_ratings(site)
    earlier = run_refit(site, args=["pooled", True])["version"]
    before = site.client.recommend("u0").recommendations
    run_refit(site, args=["lineartag", True])
    assert f"Published version {earlier}: pooled" in site.run("rollback").stdout
    response = site.client.recommend("u0")
    assert (response.model_version, response.recommendations) == (earlier, before)
    assert [row["version"] for row in site.run_json("versions")["versions"] if row["served"]] == [earlier]
    assert "999 is not stored" in site.run("rollback", 999, status=1).stderr


def test_a_duplicate_delivery_is_idempotent(site):
    load_ratings(site)
    first = run_refit(site, task_id="once", kwargs={"force": True})
    assert run_refit(site, task_id="once") == first
    assert run_refit(site, kwargs={"force": True})["version"] == first["version"] + 1


def test_an_unknown_model_fails_the_task_and_lists_the_choices(site):
    with pytest.raises(Exception, match=r"Unknown model 'svd'.*lineartag-b"):
        run_refit(site, kwargs={"model": "svd"})


def test_a_job_from_the_command_line_can_be_read_by_celery(site):
    job_id = site.run("train", "--force").stdout.strip()
    with create_celery_client(site) as app:
        assert app.AsyncResult(job_id).get(timeout=120)["version"] == site.run_json("status")["model"]["version"]


def test_a_chain_continues_after_a_refit_and_after_a_rollback(site):
    load_ratings(site)
    version = run_refit(site, kwargs={"force": True})["version"]
    with create_celery_client(site) as app:
        steps = [
            ("refit", {"force": True}),
            ("publish", {"version": version}),
            ("export_lists", {"path": "chain.jsonl"}),
        ]
        tasks = [
            app.signature(f"lineartag.{name}", kwargs=kwargs, queue="lineartag", immutable=True)
            for name, kwargs in steps
        ]
        path = chain(tasks, app=app).apply_async().get(timeout=120)["path"]
    assert {json.loads(line)["model_version"] for line in Path(path).read_text().splitlines()} == {version}


def test_a_job_on_a_private_brokers_default_queue_reports_progress(demo):
    with create_celery_client(demo) as app, demo.paused("trainer-jobs"):
        job = app.send_task("lineartag.refit")
        assert job.state == "PENDING"
    states = []
    with app:
        job.get(timeout=120, on_message=states.append)
    assert states[0]["status"] == "PROGRESS"
    assert states[0]["result"].keys() == {"stage", "done", "total"}
    assert states[-1]["status"] == "SUCCESS"


def test_ratings_during_publishing_are_not_lost_and_no_call_fails(site):
    load_ratings(site)
    with ThreadPoolExecutor(1) as pool:
        refits = pool.submit(lambda: [run_refit(site, kwargs={"force": True}) for _ in range(2)])
        users = []
        while not refits.done():
            users.append(f"during-{len(users)}")
            site.client.rate(users[-1], "0", 5)
            assert "0" not in site.recommend_ids(users[-1], 30)
            time.sleep(0.02)
    assert refits.result()
    profiles = [site.wait_for_weights(user) for user in users]
    assert all(profile == pytest.approx(profiles[0], abs=1e-5) for profile in profiles)
