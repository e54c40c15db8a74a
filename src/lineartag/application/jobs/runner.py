"""Running the trainer's jobs: the handler of each kind."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lineartag.application.jobs import data_jobs
from lineartag.application.jobs.distributed_executor import SubtaskWorkerEnqueuer, open_distributed_executor
from lineartag.application.jobs.refit import republish_version, run_refit
from lineartag.application.leases import JobLease, JobOutcome, run_attempt
from lineartag.runtime.logs import log
from lineartag.storage.jobs.job_queue import ClaimedJob, JobKind, Progress
from lineartag.storage.store import Store

# A handler takes (store, lease, **arguments), and returns the job's result.
JOB_HANDLERS: dict[JobKind, Callable[..., dict[str, Any]]] = {
    JobKind.REFIT: run_refit,
    JobKind.PUBLISH: republish_version,
    JobKind.IMPORT: data_jobs.run_import,
    JobKind.EXPORT_LISTS: data_jobs.export_lists,
}
# Their handlers also take, after `lease`, an executor that shares their subtasks with other workers.
DISTRIBUTED_JOB_KINDS = (JobKind.REFIT, JobKind.PUBLISH)
# Other services do the work of these jobs. A handler takes (store, last_progress, **arguments), and returns at once:
# either the result, or the progress, in which case it is called again.
POLLING_JOB_HANDLERS: dict[JobKind, Callable[..., JobOutcome]] = {
    JobKind.CRAWL: data_jobs.poll_crawl,
    JobKind.RETAG: data_jobs.poll_retagging,
}


def run_job(
    store: Store, job: ClaimedJob, on_progress: Callable[[Progress], None], enqueue_worker: SubtaskWorkerEnqueuer
) -> None:
    """Run one attempt of `job`. If the attempt loses its lease, it stops and leaves the job's row unchanged.

    Raises:
        UnavailableError: An outage interrupted the attempt, and the job is queued again.
    """
    is_polling = job.kind in POLLING_JOB_HANDLERS

    def execute(lease: JobLease) -> JobOutcome:
        if not (is_polling and job.progress):
            log.info("Starting a job: %s, attempt %d", job.kind, job.attempts)
        if is_polling:
            outcome = POLLING_JOB_HANDLERS[job.kind](store, job.progress, **job.arguments)
            if isinstance(outcome, Progress):
                on_progress(outcome)
            return outcome
        with lease.hold(on_progress):
            handler = partial(JOB_HANDLERS[job.kind], store, lease, **job.arguments)
            if job.kind not in DISTRIBUTED_JOB_KINDS:
                return handler()
            with open_distributed_executor(store, lease, enqueue_worker) as executor:
                return handler(executor)

    run_attempt(store, job, execute)
