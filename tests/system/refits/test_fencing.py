"""Each write of a job, by an attempt that has lost its lease. No services run."""

import random
from contextlib import nullcontext
from functools import partial

import pytest

from lineartag.application import leases
from lineartag.application.leases import JobLease
from lineartag.application.profiles import publishing
from lineartag.errors import PreconditionError, UnavailableError
from lineartag.models.subtasks import TaskGroup
from lineartag.records import Feedback
from lineartag.storage.catalogue.items import create_items
from lineartag.storage.jobs import subtasks
from lineartag.storage.jobs.cancellation import cancel_job, cancel_jobs
from lineartag.storage.jobs.fencing import LeaseLostError, lock_lease
from lineartag.storage.jobs.job_queue import (
    JobKind,
    Progress,
    claim_job,
    finish_job,
    pause_job,
    renew_lease,
    requeue_expired_jobs,
    requeue_job,
)
from lineartag.storage.jobs.training_jobs import report_versions
from lineartag.storage.users.feedback import write_feedback

from .helpers import query_value, run_in_process, start_attempt


@pytest.fixture
def store(store):
    with store.write() as transaction:
        create_items(transaction, ["kite", "sail"])
        write_feedback(transaction, [Feedback("ann", "kite", 5), Feedback("bob", "sail", 4)])
    publishing.rebuild_cache(store)
    return store


def cancel_attempt(store, job):
    with store.database.connection() as connection:
        cancel_job(connection, job.id)


def take_over(store, job):
    """Expire the lease of `job`, and return the next attempt."""
    with store.database.connection() as connection:
        connection.execute("update jobs set lease_end = now() where id = %s", [job.id])
        requeue_expired_jobs(connection)
        return claim_job(connection, job.id)


@pytest.mark.parametrize("lose_lease", [cancel_attempt, take_over])
def test_a_write_that_began_under_the_lease_does_not_commit_without_it(store, lose_lease):
    job = start_attempt(store, JobKind.IMPORT)

    def write_item():
        with JobLease(store, job).activate(), store.write() as transaction:
            create_items(transaction, ["late"])
            lose_lease(store, job)

    with pytest.raises(UnavailableError):
        write_item()
    assert query_value(store, "select count(*) from items where id = 'late'") == 0


@pytest.mark.parametrize("is_symlink", [False, True])
def test_a_stale_attempt_imports_exports_and_submits_nothing(store, tmp_path, monkeypatch, is_symlink):
    monkeypatch.setattr(JobLease, "raise_if_lost", lambda lease: None)  # As if no renewal had run since the loss.
    ratings = tmp_path / "ratings.csv"
    ratings.write_text("user,item,rating\ncy,kite,3\n")
    lists = tmp_path / "lists.csv"
    if is_symlink:
        lists.symlink_to(tmp_path / "target.csv")
    lists.write_text("the previous export")
    for kind, arguments in {
        JobKind.IMPORT: {"what": "ratings", "path": str(ratings), "kind": "rating"},
        JobKind.EXPORT_LISTS: {"path": str(lists), "count": 5},
        JobKind.CRAWL: {"urls": ["http://127.0.0.1/page"]},
    }.items():
        job = start_attempt(store, kind, **arguments)
        take_over(store, job)
        assert run_in_process(store, job).state == "running"
    assert query_value(store, "select count(*) from users") == 2
    assert query_value(store, "select count(*) from crawls") == 0
    assert lists.read_text() == "the previous export"


def test_a_refit_that_loses_its_lease_while_publishing_changes_no_pointer(store, monkeypatch):
    job = start_attempt(store, JobKind.REFIT, force=True)
    monkeypatch.setattr(store, "sync_catalogue", lambda connection: take_over(store, job))  # The last step.
    assert run_in_process(store, job).state == "running"
    assert query_value(store, "select served_version from site") == store.cache.read_active_version().version == 0
    with store.database.snapshot() as snapshot:
        assert report_versions(snapshot) == []


def test_a_job_that_has_published_is_neither_cancelled_nor_repeated(store, monkeypatch):
    job = start_attempt(store, JobKind.REFIT, force=True)
    with monkeypatch.context() as crash:
        crash.setattr(leases, "_record_outcome", lambda *arguments, **options: None)
        assert run_in_process(store, job).state == "running"
    with pytest.raises(PreconditionError, match="already committed"):
        cancel_attempt(store, job)
    assert run_in_process(store, take_over(store, job)).result["version"] == 1
    assert query_value(store, "select count(*) from model_versions") == 1


def test_a_stale_attempt_does_not_disturb_the_subtasks_of_the_next(store):
    stale_job = start_attempt(store, JobKind.REFIT)
    with store.database.connection() as connection:
        subtasks.create_subtasks(connection, stale_job, "stale", TaskGroup("stars", {}, subtask_count=2), {})
        stale_subtask = subtasks.claim_subtask(connection, "stale")
        subtasks.create_subtasks(connection, take_over(store, stale_job), "current", TaskGroup("stars", {}), {})
        subtasks.finish_subtask(connection, stale_subtask, {})
        assert subtasks.is_subtask_done(connection, "stale", 0) is False
        assert subtasks.claim_subtask(connection, "stale") is None
        subtasks.delete_subtasks(connection, stale_job.lease_token)
        assert subtasks.claim_subtask(connection, "current").index == 0


def test_only_the_latest_attempt_of_an_open_job_can_write(store):
    """A seeded sequence of claims, expiries, pauses and cancellations."""
    rng = random.Random(17)
    for _ in range(30):
        holder = start_attempt(store, JobKind.CRAWL)
        attempts = [holder]
        for step in range(6):
            attempt = rng.choice(attempts)
            action = rng.choice(["expire", "expire", "pause", "requeue", "renew", "finish", "cancel"])
            with store.database.connection() as connection:
                if action == "expire":
                    holder = take_over(store, attempt)
                    attempts += [holder] if holder else []
                elif action == "cancel":
                    cancel_jobs(connection, [attempt.id], reason="test")
                    holder = None
                elif action == "renew":
                    assert renew_lease(connection, attempt, Progress("step", step)) == (attempt is holder)
                else:
                    release = {
                        "pause": partial(pause_job, progress=Progress("step"), seconds=0),
                        "requeue": partial(requeue_job, reason="test"),
                        "finish": finish_job,
                    }[action]
                    assert release(connection, attempt) == (attempt is holder)
                    holder = None if attempt is holder else holder
                for attempt in attempts:
                    with nullcontext() if attempt is holder else pytest.raises(LeaseLostError):
                        lock_lease(connection, attempt.lease)
