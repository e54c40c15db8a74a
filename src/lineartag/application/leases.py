"""Working under a lease: the renewal thread, and one attempt of a job from its claim to its outcome."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lineartag.application.service import DRAIN_SECONDS
from lineartag.errors import LinearTagError, UnavailableError
from lineartag.runtime.logs import Trace, describe_error, log
from lineartag.runtime.metrics import JOB_COUNTER
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.jobs import job_queue
from lineartag.storage.jobs.fencing import LeaseLostError, commit_job, lock_lease, tag_transaction
from lineartag.storage.jobs.job_queue import TRAINER_JOB_KINDS, ClaimedJob, JobKind, Progress
from lineartag.storage.store import Store

RENEWAL_SECONDS = 0.2
# A job that returns its progress runs again after a pause, which grows with the number of pages that it must check.
POLLED_PAGES_PER_SECOND = 2_000
MAX_PAUSE_SECONDS = 5

# Set by a Celery worker at SIGTERM. Celery itself would wait for the running task, however long it took.
shutdown_requested = threading.Event()

Write = Callable[[Connection], object]
JobOutcome = dict[str, Any] | Progress  # The result, or the progress of a job that is to run again.


@contextmanager
def run_periodically(
    step: Callable[[threading.Event], object], interval_seconds: float, *, first_delay_seconds: float = 0
) -> Iterator[None]:
    """Call `step` repeatedly in a thread during the block, ignoring outages.

    `step` receives an event that is set when the block ends.
    """
    finished = threading.Event()

    def run_steps() -> None:
        finished.wait(first_delay_seconds)
        while not finished.is_set():
            with suppress(UnavailableError):
                step(finished)
            finished.wait(interval_seconds)

    thread = threading.Thread(target=run_steps, name="lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextmanager
def renew_in_background(
    store: Store, renew: Write, release: Write = lambda _: None, interval_seconds: float = RENEWAL_SECONDS
) -> Iterator[None]:
    """Call `renew` every `interval_seconds` during the block, so that one long step cannot outlast a lease.

    If the block does not end soon after `shutdown_requested` is set, call `release` and exit the process.
    """

    def renew_or_exit(finished: threading.Event) -> None:
        if not shutdown_requested.is_set():
            store.database.run_query(renew)
        elif not finished.wait(DRAIN_SECONDS - 1):
            with suppress(UnavailableError), store.database.connection(wait_seconds=1) as connection:
                release(connection)
            os._exit(0)

    with run_periodically(renew_or_exit, interval_seconds):
        yield


class JobLease(Trace):
    """One attempt's right to write. While it is active, it fences every `Store.write()` of its thread.

    Attributes:
        job: The attempt.
        is_lost: A renewal has found that the job is cancelled or claimed by another worker.
    """

    def __init__(self, store: Store, job: ClaimedJob) -> None:
        super().__init__([job.id])
        self._store = store
        self._progress = Progress("reading")
        self.job = job
        self.is_lost = False

    @contextmanager
    def hold(self, on_progress: Callable[[Progress], None] = lambda _: None) -> Iterator[None]:
        """Renew the lease during the block, and periodically pass the latest reported progress to `on_progress`."""

        def forward_progress(_: threading.Event) -> None:
            if not self.is_lost:
                on_progress(self._progress)

        # Two threads, so that an `on_progress` that hangs on the broker does not delay a renewal.
        renewal = renew_in_background(self._store, self._renew, self._release)
        with renewal, run_periodically(forward_progress, RENEWAL_SECONDS):
            yield

    def create_stage_callback(self, stage: str) -> Callable[[int, int], None]:
        """Return a callback whose arguments the next renewal stores as the progress of `stage`.

        The callback raises LeaseLostError if the lease is lost.
        """

        def report_progress(done: int, total: int) -> None:
            self.raise_if_lost()
            self._progress = Progress(stage, done, total)

        return report_progress

    def raise_if_lost(self) -> None:
        """Stop work whose writes would be rejected."""
        if self.is_lost:
            raise LeaseLostError

    def begin_transaction(self, connection: Connection) -> None:
        tag_transaction(connection, self.job.lease)

    def check_commit(self, connection: Connection) -> None:
        # An import's first write stores the whole file. A crawl or a retagging stays cancellable after its write.
        if self.job.kind is JobKind.IMPORT:
            self.commit(connection)
        else:
            lock_lease(connection, self.job.lease)

    @contextmanager
    def open_transaction(self) -> Iterator[Connection]:
        """Yield a transaction that raises LeaseLostError, and rolls back, if the lease is lost before it commits."""
        with self._store.database.transaction() as transaction:
            self.begin_transaction(transaction)
            yield transaction
            lock_lease(transaction, self.job.lease)

    def commit(self, transaction: Connection, result: object = None) -> None:
        """Make `transaction` the job's commit point. See `commit_job`."""
        commit_job(transaction, self.job.lease, result)

    def _renew(self, connection: Connection) -> None:
        self.is_lost = not job_queue.renew_lease(connection, self.job, self._progress)

    def _release(self, connection: Connection) -> None:
        if job_queue.requeue_job(connection, self.job, "Its worker was stopped"):
            log.info("Stopping. Job %r is requeued.", self.job.id)


def run_attempt(store: Store, job: ClaimedJob, execute: Callable[[JobLease], JobOutcome]) -> str | None:
    """Call `execute` with the active lease of `job`, and store the outcome unless the lease is lost.

    Returns:
        The error message if the job failed, or else None.

    Raises:
        UnavailableError: An outage interrupted the attempt, and the job is queued again.
    """
    lease = JobLease(store, job)
    with lease.activate():
        try:
            return _execute_and_record(store, lease, execute)
        except LeaseLostError:
            log.info("The attempt stopped, as its job was cancelled or claimed by another worker")
            return None


def _execute_and_record(store: Store, lease: JobLease, execute: Callable[[JobLease], JobOutcome]) -> str | None:
    job = lease.job
    try:
        # If an earlier attempt committed a result, the work must not be repeated over a later rollback.
        outcome = execute(lease) if job.result is None else job.result
    except UnavailableError as error:
        _update_job(store, job_queue.requeue_job, job, reason=str(error))
        raise
    except LinearTagError as error:
        return _record_outcome(store, job, error=str(error))
    except Exception as error:
        log.exception("The job raised an error.")
        return _record_outcome(store, job, error=describe_error(error))
    if not isinstance(outcome, Progress):
        return _record_outcome(store, job, result=outcome)
    pause_seconds = min(outcome.total / POLLED_PAGES_PER_SECOND, MAX_PAUSE_SECONDS)
    _update_job(store, job_queue.pause_job, job, progress=outcome, seconds=pause_seconds)
    return None


def _record_outcome(store: Store, job: ClaimedJob, *, result: object = None, error: str | None = None) -> str | None:
    _update_job(store, job_queue.finish_job, job, result=result, error=error)
    if job.kind in TRAINER_JOB_KINDS:
        log.info("The job %s", f"failed: {error}" if error else "succeeded")
        JOB_COUNTER.labels(job.kind, "failed" if error else "succeeded").inc()
    return error


def _update_job(store: Store, update: Callable[..., bool], job: ClaimedJob, **values: object) -> None:
    """Retry `update` of `job` until Postgres is available. Raises LeaseLostError if it returns False."""
    while True:
        try:
            has_lease = store.database.run_query(update, job, **values)
            break
        except UnavailableError:
            if shutdown_requested.wait(RENEWAL_SECONDS):
                raise
    if not has_lease:
        raise LeaseLostError
