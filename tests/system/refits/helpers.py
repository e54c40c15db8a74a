"""Submitting and running jobs in tests."""

from contextlib import contextmanager

from celery import Celery

from lineartag.application.jobs.runner import run_job
from lineartag.client import Feedback, Item, ItemTag
from lineartag.storage.backends.postgres import AdvisoryLock, acquire_lock, fetch_value
from lineartag.storage.jobs.job_queue import JobKind, claim_job, read_job, submit_job
from support import wait_until


def create_celery_client(site):
    """Return an app with Celery's default configuration."""
    url = site.get_url("broker")
    return Celery(broker=url, backend=url, set_as_current=False)


def load_ratings(site):
    site.client.write_items(Item(id=str(n), tags=[ItemTag(name=f"tag-{n % 3}")]) for n in range(30))
    site.client.write_feedback(
        Feedback(user_id=f"u{user}", item_id=str(n), value=5 if n % 3 == user % 3 else 2)
        for user in range(12)
        for n in range(user, user + 15)
    )


def query_value(store, query, *parameters):
    with store.database.connection() as connection:
        return fetch_value(connection, query, parameters)


def get_job(store, job_id):
    with store.database.connection() as connection:
        return read_job(connection, job_id)


def wait_for_end(store, job_id):
    wait_until(lambda: not get_job(store, job_id).is_open)
    return get_job(store, job_id)


def start_attempt(store, kind, /, **arguments):
    """Submit a job, and claim it before any worker can."""
    with store.database.transaction() as transaction:
        return claim_job(transaction, submit_job(transaction, kind, arguments))


def run_in_process(store, job, enqueue_subtask_worker=lambda group_id: None):
    """Run the claimed `job` in this process, and return its row."""
    run_job(store, job, lambda progress: None, enqueue_subtask_worker)
    return get_job(store, job.id)


def run_refit(store, **arguments):
    return run_in_process(store, start_attempt(store, JobKind.REFIT, **arguments)).result


@contextmanager
def block_refits(store):
    """Hold the lock that a refit needs to save its version. Yields a function that waits until one is blocked."""
    query = "select exists (select from pg_stat_activity where %s = any(pg_blocking_pids(pid)))"
    with store.database.transaction() as transaction:
        acquire_lock(transaction, AdvisoryLock.VERSIONS)
        yield lambda: wait_until(lambda: query_value(store, query, transaction.info.backend_pid))
