"""Leases on rows, and the jobs and subtasks that use them."""

from datetime import timedelta
from uuid import uuid4

import pytest

from lineartag.application.leases import run_attempt
from lineartag.errors import LinearTagError
from lineartag.models.subtasks import TaskGroup
from lineartag.storage.backends.postgres import fetch_value
from lineartag.storage.jobs import job_queue, subtasks
from lineartag.storage.jobs.job_queue import JobKind, Progress
from lineartag.storage.messaging.leases import Lease, LeaseTable
from support import wait_until

LEASES = LeaseTable(name="tasks", key="key", seconds=600)


@pytest.fixture
def connection(store):
    with store.database.connection() as connection:
        yield connection


@pytest.fixture
def leases(connection):
    """Two expired leases whose tokens are still current."""
    connection.execute("create table tasks (key integer, lease_token uuid, lease_end timestamptz, state text)")
    query = "insert into tasks select generate_series(1, 2), gen_random_uuid(), now() returning key, lease_token"
    return [Lease(*row) for row in connection.execute(query)]


def list_expired_keys(connection):
    return [key for (key,) in connection.execute(f"select key from tasks where {LEASES.is_expired} order by key")]


def test_only_the_current_token_renews_locks_or_releases(connection, leases):
    stale_lease = leases[0]._replace(token=uuid4())
    assert not LEASES.renew(connection, stale_lease)
    assert not LEASES.lock(connection, stale_lease, "key share")
    assert not LEASES.release(connection, stale_lease)
    assert list_expired_keys(connection) == [1, 2]
    assert LEASES.renew(connection, leases[0])
    assert list_expired_keys(connection) == [2]
    assert LEASES.release(connection, leases[0])
    assert not LEASES.renew(connection, leases[0])


@pytest.mark.parametrize(("delay_seconds", "expected"), [(None, None), (1.5, timedelta(seconds=1.5))])
def test_release_sets_the_due_time_and_other_columns(connection, leases, delay_seconds, expected):
    with connection.transaction():
        assert LEASES.release(connection, leases[0], "key = key + 10", delay_seconds=delay_seconds, state="done")
        row = connection.execute("select lease_token, lease_end - now(), state from tasks where key = 11").fetchone()
    assert row == (None, expected, "done")


def test_a_batch_renewal_skips_locked_rows(store, connection, leases):
    with store.database.transaction() as transaction:
        assert LEASES.lock(transaction, leases[0], "no key update")
        LEASES.renew_unlocked(connection, leases)
    assert list_expired_keys(connection) == [1]


def test_a_job_has_one_owner_and_fails_after_three_expired_leases(connection):
    job_id = job_queue.submit_job(connection, JobKind.REFIT, {})
    for _ in range(3):
        assert [job.state for job in job_queue.requeue_expired_jobs(connection)] == ["queued"]
        assert job_queue.claim_job(connection, job_id)
        assert job_queue.claim_job(connection, job_id) is None
        assert job_queue.requeue_expired_jobs(connection) == []
        connection.execute("update jobs set lease_end = now()")
    (job,) = job_queue.requeue_expired_jobs(connection)
    assert job.state == "failed"
    assert "expired on 3 of 3 attempts" in job.error


def test_an_attempt_stores_its_progress_and_its_failure(store, connection):
    job = job_queue.claim_job(connection, job_queue.submit_job(connection, JobKind.REFIT, {}))
    forwarded = []

    def execute(lease):
        with lease.hold(forwarded.append):
            lease.create_stage_callback("fitting")(1, 2)
            wait_until(lambda: job_queue.read_job(connection, job.id).progress == Progress("fitting", 1, 2))
            wait_until(lambda: Progress("fitting", 1, 2) in forwarded)
            raise LinearTagError("No data")

    assert run_attempt(store, job, execute) == "No data"
    assert job_queue.read_job(connection, job.id).state == "failed"


def test_tagger_jobs_exclude_each_other_and_are_hidden_from_the_trainer(connection):
    training = job_queue.claim_tagger_job(connection, JobKind.TRAIN_TAGGER)
    assert job_queue.is_tagger_job_running(connection)
    assert job_queue.claim_tagger_job(connection, JobKind.FIND_TOPICS) is None
    assert job_queue.list_jobs(connection, 10) == []
    assert job_queue.count_open_jobs(connection) == {"queued": 0, "running": 0}

    connection.execute("update jobs set lease_end = now()")
    assert job_queue.requeue_expired_jobs(connection) == []
    assert not job_queue.is_tagger_job_running(connection)
    search = job_queue.claim_tagger_job(connection, JobKind.FIND_TOPICS)
    assert not job_queue.finish_job(connection, training)
    assert job_queue.finish_job(connection, search)
    assert job_queue.claim_tagger_job(connection, JobKind.TRAIN_TAGGER)


def test_renewing_a_subtask_extends_only_its_own_lease(connection):
    job = job_queue.claim_job(connection, job_queue.submit_job(connection, JobKind.REFIT, {}))
    subtasks.create_subtasks(connection, job, "group", TaskGroup("profiles", {}, subtask_count=2), {})
    subtask = subtasks.claim_subtask(connection, "group")
    connection.execute("update work_pieces set lease_end = '2000-01-01'")
    subtasks.renew_subtask(connection, subtask)
    assert fetch_value(connection, "select array_agg(piece) from work_pieces where lease_end > '2000-01-01'") == [0]
