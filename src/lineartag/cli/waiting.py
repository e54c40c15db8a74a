"""Waits for the services: for a job, for the tagger, and for the restart that a new site id causes."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lineartag.application.status.backlogs import count_page_backlog
from lineartag.errors import LinearTagError, UnavailableError
from lineartag.runtime.progress import print_notice, show_progress_bar
from lineartag.runtime.settings import get_data_directory, load_settings
from lineartag.storage.admin.heartbeats import read_healthy_processes
from lineartag.storage.jobs.job_queue import JobState, read_job
from lineartag.storage.store import Store

POLL_SECONDS = 0.1
MISSING_SERVICE_TIMEOUT_SECONDS = 30
# The time that rebuilding Redis takes does not count towards it.
RESTART_TIMEOUT_SECONDS = 60


def wait_for_job(store: Store, job_id: str, worker: str = "trainer-jobs") -> dict[str, Any]:
    """Return the result of a job that the service `worker` runs. Raises LinearTagError if it does not succeed."""
    sleep = _create_poll_sleep(store, "trainer", worker)
    stage = None
    with ExitStack() as progress_bars:
        while True:
            job = store.database.run_query(read_job, job_id)
            if job.state is JobState.FAILED:
                raise LinearTagError(f"Job {job_id} failed: {job.error}")
            if job.state is JobState.CANCELLED:
                raise LinearTagError(f"Job {job_id} was cancelled: {job.error}")
            if job.state is JobState.SUCCEEDED:
                return job.result or {}
            if job.progress and job.progress.total:
                if job.progress.stage != stage:
                    stage = job.progress.stage
                    progress_bars.close()
                    print_notice(f"{stage.capitalize()}…")
                    unit = "users" if stage == "publishing" else "steps"
                    update_progress = progress_bars.enter_context(show_progress_bar(stage.capitalize(), unit))
                update_progress(job.progress.done, job.progress.total)
            sleep()


def wait_for_tagger(store: Store) -> None:
    """Return when no page awaits tagging."""
    sleep = _create_poll_sleep(store, "tagger")
    total = 0
    with show_progress_bar("Tagging", "pages") as update_progress:
        while True:
            with store.database.snapshot() as snapshot:
                pending_count = count_page_backlog(snapshot)
            if not pending_count:
                return
            total = max(total, pending_count)
            update_progress(total - pending_count, total)
            sleep()


@contextmanager
def await_service_restart(store: Store) -> Iterator[None]:
    """Wrap a change that renews the site id: delete the old id's cached data, and wait for the services."""
    services = _read_healthy_services(store)
    yield
    # Delete now, so that no list uses the replaced data, and again once the old processes have stopped writing.
    store.redis.delete_keys()
    if services:
        print_notice("Waiting for the services to restart…")
        _wait_for_services(services)
        store.redis.delete_keys()
    for model_directory in (get_data_directory() / "models").glob(f"{store.database.site_id}-*"):
        shutil.rmtree(model_directory, ignore_errors=True)


def _wait_for_services(services: set[str]) -> None:
    deadline = time.monotonic() + RESTART_TIMEOUT_SECONDS
    with Store(load_settings()) as store:  # A new store, which has the new site id.
        while missing := services - _read_healthy_services(store):
            if store.cache.read_active_version().next_version is not None:
                deadline = time.monotonic() + RESTART_TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                raise UnavailableError(f"The change is stored, but {min(missing)} has not restarted. Start it.")
            time.sleep(POLL_SECONDS)


def _create_poll_sleep(store: Store, *services: str) -> Callable[[], None]:
    """Return the function that sleeps between polls. It raises UnavailableError if one of `services` stays down."""
    last_seen_time = time.monotonic()

    def sleep() -> None:
        nonlocal last_seen_time
        time.sleep(POLL_SECONDS)
        missing = set(services) - _read_healthy_services(store)
        if not missing:
            last_seen_time = time.monotonic()
        elif time.monotonic() - last_seen_time > MISSING_SERVICE_TIMEOUT_SECONDS:
            raise UnavailableError(f"{min(missing)} is not running. The work is stored, and resumes when it restarts.")

    return sleep


def _read_healthy_services(store: Store) -> set[str]:
    return {process.service for process in read_healthy_processes(store.redis)}
