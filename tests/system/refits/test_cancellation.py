"""Cancelled jobs, rollbacks during a refit, and workers that lose their lease."""

from contextlib import ExitStack

import pytest
from celery.exceptions import TaskRevokedError

from lineartag.errors import NotFoundError, PreconditionError
from lineartag.storage.jobs.job_queue import claim_job
from lineartag.v1 import operations_pb2 as api
from support import wait_until

from .helpers import (
    block_refits,
    get_job,
    load_ratings,
    query_value,
    run_in_process,
    wait_for_end,
)


@pytest.fixture
def served_version(site, site_store):
    load_ratings(site)
    return publish_refit(site, site_store)


def publish_refit(site, store):
    return wait_for_end(store, site.client.refit_model("pooled", force=True).id).result["version"]


def send_refit(app, **options):
    return app.send_task("lineartag.refit", kwargs={"force": True}, queue="lineartag", **options)


def wait_for_earlier_jobs(app):
    """trainer-jobs takes its messages in order."""
    app.send_task("lineartag.export_lists", ["after.csv"], queue="lineartag").get(timeout=60)


def assert_served(site, store, version):
    assert query_value(store, "select served_version from site") == version
    assert store.cache.read_active_version().version == version
    assert wait_until(lambda: site.client.recommend("u0").model_version == version)


def test_a_running_and_a_queued_job_are_cancelled_and_publish_nothing(site, site_store, served_version, app):
    with block_refits(site_store) as wait_until_blocked:
        running_id = site.client.refit_model(force=True).id
        wait_until_blocked()
        queued = send_refit(app)
        wait_until(lambda: queued.id in [job.id for job in site.client.list_jobs()])
        assert f"{queued.id}  refit queued" in site.run("job", "list").stdout
        assert site.run("job", "cancel", queued.id).stdout == f"Cancelled job '{queued.id}'\n"
        with pytest.raises(TaskRevokedError, match="An operator cancelled it"):
            queued.get(timeout=60)
        cancelled = site.client.cancel_job(running_id)
        assert cancelled.state == api.JOB_STATE_CANCELLED
        assert site.client.cancel_job(running_id) == cancelled
        wait_for_earlier_jobs(app)  # The worker is free, although the lock is still held.
    assert [get_job(site_store, job_id).attempts for job_id in (running_id, queued.id)] == [1, 0]
    assert app.AsyncResult(running_id).state == "REVOKED"
    assert site.client.list_model_versions()[-1].version == served_version
    assert_served(site, site_store, served_version)


def test_revoke_cancels_a_running_job_and_one_that_is_not_stored_yet(site, site_store, served_version, app):
    app.control.revoke("revoked-before-it-was-sent")
    with block_refits(site_store) as wait_until_blocked:
        running = send_refit(app)
        wait_until_blocked()
        running.revoke(terminate=True)
        assert wait_for_end(site_store, running.id).error == "A Celery client revoked it"
    for result in (running, send_refit(app, task_id="revoked-before-it-was-sent")):
        with pytest.raises(TaskRevokedError):
            result.get(timeout=60)
    wait_for_earlier_jobs(app)
    assert get_job(site_store, "revoked-before-it-was-sent").attempts == 0
    assert_served(site, site_store, served_version)


def test_a_job_that_has_ended_or_is_unknown_cannot_be_cancelled(site, site_store):
    job_id = wait_for_end(site_store, site.client.refit_model(force=True).id).id
    with pytest.raises(PreconditionError, match="it has already succeeded"):
        site.client.cancel_job(job_id)
    with pytest.raises(NotFoundError, match="Unknown job: 'absent'"):
        site.client.cancel_job("absent")


@pytest.mark.parametrize("interface", ["command", "celery"])
def test_a_rollback_cancels_a_running_refit(site, site_store, served_version, app, interface):
    publish_refit(site, site_store)
    with block_refits(site_store) as wait_until_blocked:
        refit_id = site.client.refit_model(force=True).id
        wait_until_blocked()
        with site.paused("trainer-jobs"):
            if interface == "command":
                site.run("rollback")
            else:
                app.send_task("lineartag.publish", [served_version], queue="lineartag").get(timeout=60)
    wait_for_earlier_jobs(app)
    refit = get_job(site_store, refit_id)
    assert (refit.state, refit.error) == ("cancelled", f"A rollback to version {served_version} superseded it")
    assert_served(site, site_store, served_version)


def test_a_worker_that_resumes_after_losing_its_lease_writes_nothing(site, site_store, served_version, app):
    def claim_expired_job():
        query_value(
            site_store, "update jobs set lease_end = now() where id = %s and state = 'running' returning 1", job_id
        )
        with site_store.database.connection() as connection:
            return claim_job(connection, job_id)

    with ExitStack() as pause:
        with block_refits(site_store) as wait_until_blocked:
            job_id = site.client.refit_model(force=True).id
            wait_until_blocked()
            pause.enter_context(site.paused("trainer-jobs"))
        # The suspended worker's transaction now holds the lock that the second attempt needs.
        result = run_in_process(site_store, wait_until(claim_expired_job)).result
        wait_for_end(site_store, site.client.roll_back_model(served_version).id)
    wait_for_earlier_jobs(app)
    assert site.client.list_model_versions()[-1].version == result["version"] == served_version + 1
    assert get_job(site_store, job_id).result == app.AsyncResult(job_id).get(timeout=60) == result
    assert_served(site, site_store, served_version)
