"""The Celery tasks of jobs. A task's id is its job's id, so a message that is delivered twice finds the same row.

trainer-jobs runs one job at a time, and reads no message meanwhile. So trainer-profiles receives what clients submit:
it stores each job, which can then be listed and cancelled, and forwards the message. It runs rollbacks itself, in a
thread, so that they wait for no other job.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import msgspec
from celery import Celery, Task, signals, states
from celery.canvas import Signature
from celery.exceptions import Ignore

from lineartag.application.jobs.arguments import validate_job_arguments
from lineartag.application.jobs.runner import run_job
from lineartag.errors import LinearTagError, UnavailableError
from lineartag.records import check_id
from lineartag.runtime.logs import log
from lineartag.runtime.watchdog import watch_progress
from lineartag.storage.jobs.cancellation import cancel_jobs
from lineartag.storage.jobs.job_queue import JobKind, JobState, Progress, claim_job, mark_job_sent, read_job, submit_job
from lineartag.storage.jobs.training_jobs import submit_refit, submit_rollback
from lineartag.storage.store import Store
from lineartag_trainer import broker
from lineartag_trainer.revocations import RevokedIds

RETRY_SECONDS = 2

Role = Literal["profiles", "jobs"]


class JobTasks:
    """Registers a task for each kind of job with `app`, for the worker of `role`."""

    def __init__(self, app: Celery, store: Store, role: Role) -> None:
        self._app = app
        self._store = store
        self._role = role
        self._revoked_ids = RevokedIds(broker.connect_redis(store))
        self._rollback_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="rollback")
        for kind in broker.JOB_TASKS:
            self._register_task(kind)
        signals.task_revoked.connect(self._cancel_expired_job, weak=False)

    def close(self) -> None:
        """Wait for a running rollback to end or to be requeued."""
        self._rollback_executor.shutdown(cancel_futures=True)

    def _register_task(self, kind: JobKind) -> None:
        @self._app.task(name=broker.JOB_TASKS[kind], bind=True, max_retries=None, throws=(LinearTagError,))
        def run_task(task: "Task[Any, Any]", /, *positional: Any, **keywords: Any) -> dict[str, Any] | None:
            return self._handle_message(task, kind, validate_job_arguments(kind, positional, keywords))

    def _handle_message(
        self, task: "Task[Any, Any]", kind: JobKind, arguments: dict[str, Any]
    ) -> dict[str, Any] | None:
        job_id = check_id("task id", str(task.request.id))
        try:
            self._store_job(job_id, kind, arguments)
        except UnavailableError as error:
            log.warning("Job %r is delayed: %s", job_id, error)
            raise task.retry(countdown=RETRY_SECONDS) from error
        try:
            if self._role == "jobs":
                with watch_progress(math.inf):  # One step of a large fit has no time limit.
                    self._run_job(job_id)
            job = self._store.database.run_query(read_job, job_id)
            if job.is_open and self._role == "profiles":
                # The copy keeps the message's callbacks and the rest of its chain.
                self._delegate_job(job_id, job.kind, task.signature_from_request())
        except UnavailableError as error:
            log.warning("Job %r is delayed: %s", job_id, error)
            raise Ignore from error  # The dispatcher sends it again.

        if job.state is JobState.SUCCEEDED:
            return job.result
        if job.state is JobState.FAILED:
            raise LinearTagError(str(job.error))
        if job.state is JobState.CANCELLED:
            with suppress(UnavailableError), broker.translate_errors():  # The dispatcher stores this state too.
                task.backend.mark_as_revoked(job_id, str(job.error), request=task.request)
        raise Ignore  # For an open job, the worker that finishes it stores the result.

    def _store_job(self, job_id: str, kind: JobKind, arguments: dict[str, Any]) -> None:
        with self._store.database.transaction() as transaction:
            if kind is JobKind.PUBLISH:
                submit_rollback(transaction, arguments["version"], job_id)
            elif kind is JobKind.REFIT:
                submit_refit(transaction, job_id=job_id, **arguments)
            else:
                submit_job(transaction, kind, arguments, job_id)
            mark_job_sent(transaction, job_id)

    def _delegate_job(self, job_id: str, kind: JobKind, message: "Signature[Any]") -> None:
        if kind is JobKind.PUBLISH:
            self._rollback_executor.submit(self._run_rollback, job_id, message)
        else:
            self._send_message(message, kind)

    def _run_rollback(self, job_id: str, message: "Signature[Any]") -> None:
        """Run the job, and then send `message` again, so that its task finds the outcome and stores the result."""
        try:
            if self._run_job(job_id):
                self._send_message(message, JobKind.PUBLISH)
        except UnavailableError as error:
            log.warning("Job %r is delayed: %s", job_id, error)
        except Exception:
            log.exception("The rollback raised an error.")

    def _run_job(self, job_id: str) -> bool:
        """Claim the job and run it. Return False if it has ended or another worker has it."""
        with self._store.database.connection() as connection:
            self._revoked_ids.cancel_revoked_jobs(connection, [job_id])
            job = claim_job(connection, job_id)
        if job:
            run_job(self._store, job, partial(self._store_progress, job_id), self._enqueue_subtask_worker)
        return job is not None

    def _send_message(self, message: "Signature[Any]", kind: JobKind) -> None:
        queue = broker.get_queue_for_kind(self._store, kind)
        with broker.translate_errors():
            message.apply_async(queue=queue, exchange="", routing_key=queue, priority=0)

    def _enqueue_subtask_worker(self, group_id: str) -> None:
        queue = broker.get_job_queue(self._store)
        with suppress(UnavailableError), broker.translate_errors():  # The job's worker runs the unclaimed subtasks.
            self._app.send_task(broker.RUN_SUBTASKS, [group_id], queue=queue, ignore_result=True)

    def _store_progress(self, job_id: str, progress: Progress) -> None:
        with suppress(UnavailableError), broker.translate_errors():  # The job's row has the progress too.
            backend = self._app.backend
            if backend.get_state(job_id) not in states.READY_STATES:
                backend.store_result(job_id, msgspec.structs.asdict(progress), "PROGRESS")

    def _cancel_expired_job(self, request: Any, **_: object) -> None:
        """Cancel a job whose message Celery dropped for its `expires`, so that the dispatcher does not resend it."""
        with suppress(UnavailableError), self._store.database.connection() as connection:
            cancel_jobs(connection, [request.id], reason="Its Celery message expired before it started")
