"""OperationsService: status, jobs, versions, refits and rollbacks."""

import itertools
from types import SimpleNamespace

import pytest

from lineartag import records
from lineartag.application.status import overview
from lineartag.application.status.overview import read_overview
from lineartag.client import Feedback, Item, ItemTag
from lineartag.errors import AlreadyExistsError, InvalidInputError, NotFoundError
from lineartag.storage.catalogue.items import create_items, write_items
from lineartag.storage.jobs.job_queue import list_jobs
from lineartag.storage.jobs.training_jobs import submit_refit
from lineartag.v1 import operations_pb2 as api
from lineartag.v1 import resources_pb2 as messages
from support import wait_until


def wait_for_success(client, job):
    wait_until(lambda: client.get_job(job.id).state >= api.JOB_STATE_SUCCEEDED)
    job = client.get_job(job.id)
    assert job.state == api.JOB_STATE_SUCCEEDED, job.error
    return job


@pytest.fixture(scope="module")
def client(site):
    """The client of a deployment with two model versions."""
    client = site.client
    assert client.list_model_versions() == []
    client.write_items(Item(id=f"i{n}", tags=[ItemTag(name=f"t{n % 3}")]) for n in range(12))
    client.write_feedback(
        Feedback(user_id=f"u{user}", item_id=f"i{n}", value=1 + (user + n) % 5) for user in range(10) for n in range(8)
    )
    for _ in range(2):
        wait_for_success(client, client.refit_model(force=True))
    return client


def test_get_status_matches_the_status_command(site, client):
    status = client.get_status()
    report = site.run_json("status")
    assert list(status.problems) == report["problems"] == []
    assert {row.name: row.count for row in status.counts} == report["counts"]
    assert report["counts"]["users"] == len(list(client.list_users()))
    running_services = {service.name for service in status.services if service.process_count}
    assert running_services == report["processes"].keys() - {"up", "web"}
    assert (status.model_version, status.model) == (report["model"]["version"], "pooled")
    settings = client.get_site_settings()
    assert (settings.rating_min, settings.rating_max, settings.models[0]) == (0.5, 5, "pooled")


def test_pending_feedback_is_reported_as_a_backlog_with_a_lag(site, client):
    def get_profile_queue():
        return next(queue for queue in client.get_status().queues if queue.name == "profiles")

    wait_until(lambda: get_profile_queue().length == 0)
    with site.paused("trainer-profiles"):
        client.rate("u0", "i0", 3)
        wait_until(lambda: get_profile_queue().lag.ToMilliseconds() > 200)
        assert get_profile_queue().length == 1
    wait_until(lambda: get_profile_queue().length == 0)
    assert get_profile_queue().lag.ToMilliseconds() == 0


def test_the_overview_counts_rows(store):
    with store.write() as transaction:
        write_items(transaction, [records.Item(f"i{n}", tags=[records.ItemTag(f"t{n % 3}")]) for n in range(12)])
    counts = read_overview(store).counts
    assert (counts["items"], counts["tags"]) == (12, 3)


def test_services_that_are_not_running_are_problems(store):
    overview = read_overview(store)
    assert any(problem.startswith("trainer is not running") for problem in overview.problems)
    assert set(overview.processes.values()) == set(overview.counts.values()) == {0}


def test_click_through_counts_an_item_once_for_the_version_that_showed_it(client):
    reply = client.recommend("u1", 4)
    ids = [recommendation.item.id for recommendation in reply.recommendations]
    version_field = {"model_version": reply.model_version}
    for _ in range(2):
        client.report_shown("u1", ids, reply.list_id, **version_field)
    client.write_feedback(
        Feedback(user_id="u1", item_id=ids[0], kind=kind, list_id=reply.list_id, **version_field)
        for kind in (messages.FEEDBACK_KIND_CLICK, messages.FEEDBACK_KIND_SAVE)
    )
    client.rate("u1", ids[1], 5)
    served, other = sorted(client.list_model_versions(), key=lambda version: not version.served)
    assert (served.shown_count, served.click_count, served.click_through) == (4, 1, 0.25)
    assert (other.shown_count, other.HasField("click_through")) == (0, False)
    (refit,) = [job for job in client.list_jobs() if job.kind == "refit" and job.result["version"] == served.version]
    assert served.event_count == refit.result["events"] >= 80
    assert served.quality.rmse > 0
    assert served.popularity_quality.rmse > 0


def test_a_retried_rollback_goes_back_one_version_only(client):
    job = wait_for_success(client, client.roll_back_model(job_id="back"))
    assert (job.kind, job.result["version"]) == ("publish", 1)
    assert client.roll_back_model(job_id="back") == job
    assert [version.served for version in client.list_model_versions()] == [True, False]
    assert [job.kind for job in client.list_jobs() if job.kind in ("publish", "refit")] == ["publish", "refit", "refit"]
    with pytest.raises(NotFoundError, match="No version before"):
        client.roll_back_model()
    with pytest.raises(AlreadyExistsError, match="publish job"):
        client.refit_model(job_id="back")


@pytest.mark.parametrize(
    ("call", "error_type", "field"),
    [
        (lambda client: client.refit_model("rsvd"), InvalidInputError, "model"),
        (lambda client: client.refit_model(job_id="a\0"), InvalidInputError, "job_id"),
        (lambda client: client.roll_back_model(99), NotFoundError, "version"),
        (lambda client: client.get_job("none"), NotFoundError, "id"),
    ],
)
def test_an_invalid_request_names_its_field_and_starts_no_job(client, call, error_type, field):
    before = list(client.list_jobs())
    with pytest.raises(error_type) as raised:
        call(client)
    assert (list(raised.value.fields), list(client.list_jobs())) == ([field], before)


def test_pagination_is_stable_for_jobs_with_equal_times(store):
    with store.database.transaction() as transaction:
        ids = [submit_refit(transaction, None, False) for _ in range(5)]
        first = list_jobs(transaction, 2)
        rest = list_jobs(transaction, 10, (first[-1].create_time, first[-1].id))
    assert [job.id for job in first + rest] == sorted(ids, reverse=True)


def test_large_counts_are_cached(store, monkeypatch):
    def add_item_and_count(item):
        with store.write() as transaction:
            create_items(transaction, [item])
        return read_overview(store).counts["items"]

    monkeypatch.setattr(overview, "MIN_ROWS_TO_CACHE_COUNTS", 2)
    monkeypatch.setattr(overview, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    assert [add_item_and_count(item) for item in "abcd"] == [1, 2, 3, 3]
