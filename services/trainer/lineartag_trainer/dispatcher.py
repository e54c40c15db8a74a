"""The dispatcher: it turns stream entries and job rows into Celery tasks, and repairs the effects of failures."""

import threading
import time
from typing import Any

from lineartag.application.service import run_forever
from lineartag.runtime.logs import log
from lineartag.runtime.watchdog import watch_progress
from lineartag.storage.admin.heartbeats import start_heartbeat
from lineartag.storage.admin.restores import detect_restore
from lineartag.storage.backends.postgres import AdvisoryLock, acquire_lock, try_acquire_lock
from lineartag.storage.jobs.fencing import terminate_expired_backends
from lineartag.storage.jobs.job_queue import JobKind, is_refit_due, requeue_expired_jobs, submit_job
from lineartag.storage.jobs.training_jobs import replace_unreadable_version
from lineartag.storage.models.refits import Lineage, find_rejection, get_last_refit_details
from lineartag.storage.models.versions import UNTRAINED, get_served_version
from lineartag.storage.store import Store
from lineartag.training.registry import DEFAULT_MODEL
from lineartag_trainer import broker, maintenance, revocations

RECONCILE_SECONDS = 0.25
SCHEDULE_SECONDS = 5
BUSY_POLL_SECONDS = 0.01
STALL_TIMEOUT_SECONDS = 20
ENTRIES_PER_TASK = 1_000
USERS_PER_TASK = 2_000
BACKGROUND_LOOPS = (
    maintenance.run_activity_loop,
    maintenance.run_retention_loop,
    maintenance.run_profile_cleanup_loop,
    maintenance.run_import_recovery_loop,
    revocations.run_revocation_listener,
    revocations.run_cancellation_loop,
)


class Dispatcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._app = broker.create_app(store, results=False)
        self._broker = broker.connect_redis(store)
        self._profile_queue = broker.get_profile_queue(store)
        self._queue_by_kind = {kind: broker.get_queue_for_kind(store, kind) for kind in broker.JOB_TASKS}
        self._readable_version: int | None = None
        self._next_reconcile_time = 0.0
        self._next_schedule_time = time.monotonic() + SCHEDULE_SECONDS

    def run(self) -> None:
        start_heartbeat(self._store.redis, "trainer")
        for loop in BACKGROUND_LOOPS:
            threading.Thread(target=loop, args=[self._store], name=loop.__name__, daemon=True).start()
        with watch_progress(STALL_TIMEOUT_SECONDS):
            run_forever(self._run_due_work)

    def _run_due_work(self) -> None:
        now = time.monotonic()
        if now >= self._next_schedule_time:
            self._schedule_refit()
            self._next_schedule_time = now + SCHEDULE_SECONDS
        if now >= self._next_reconcile_time:
            self._reconcile()
            self._next_reconcile_time = now + RECONCILE_SECONDS
        self._dispatch_profiles()

    def _dispatch_profiles(self) -> None:
        # While the workers are busy, entries stay in the stream, where those of one user are merged.
        if self._has_tasks(self._profile_queue):
            time.sleep(BUSY_POLL_SECONDS)
            return
        # New feedback has priority. The last read blocks, and is this loop's sleep when idle.
        for stream, max_entries, wait_seconds in (
            (self._store.feedback_stream, ENTRIES_PER_TASK, 0),
            (self._store.relearn_stream, 1, 0),
            (self._store.feedback_stream, 1, RECONCILE_SECONDS),
        ):
            batches = stream.read_batches(max_entries, USERS_PER_TASK, wait_seconds)
            for batch in batches:
                self._send_task(broker.LEARN_PROFILES, {"stream": stream.name, **batch._asdict()}, self._profile_queue)
            if batches:
                return

    def _reconcile(self) -> None:
        detect_restore(self._store)
        row_count = self._store.sweep_outbox()
        if row_count:
            log.info("Delivered %d abandoned outbox rows", row_count)
        with self._store.database.connection() as connection:
            terminate_expired_backends(connection)
            served = get_served_version(connection)
        self._dispatch_jobs()
        if served.number != self._readable_version:
            self._check_version_format(served.number)
        active = self._store.cache.read_active_version()
        if active.version != served.number or active.next_version is not None:
            self._reconcile_redis(served.number)

    def _dispatch_jobs(self) -> None:
        # While a queue has messages, none is known to be lost, and more copies would only accumulate.
        empty_queues = {queue for queue in set(self._queue_by_kind.values()) if not self._has_tasks(queue)}
        kinds = [kind for kind, queue in self._queue_by_kind.items() if queue in empty_queues]
        for job in self._store.database.run_query(requeue_expired_jobs, kinds):
            self._send_task(broker.JOB_TASKS[job.kind], job.arguments, self._queue_by_kind[job.kind], job.id)

    def _check_version_format(self, version: int) -> None:
        with self._store.database.transaction() as transaction:
            if not try_acquire_lock(transaction, AdvisoryLock.PUBLISHING):
                return
            job_id = replace_unreadable_version(transaction)
        if job_id:
            log.warning("Version %d is in another release's format. Refit %r replaces it.", version, job_id)
        else:
            self._readable_version = version

    def _reconcile_redis(self, version: int) -> None:
        """Make Redis serve `version` and no next version, unless a publication is in progress."""
        with self._store.database.transaction() as transaction:
            if not try_acquire_lock(transaction, AdvisoryLock.PUBLISHING):
                return
            if self._store.cache.read_active_version().version == version:
                self._store.cache.abort_publishing()  # Its publisher has failed or died.
            elif not self._has_tasks(self._profile_queue):
                self._send_task(broker.REBUILD, {}, self._profile_queue)

    def _schedule_refit(self) -> None:
        interval_seconds = self._store.settings.refit_minutes * 60
        if not interval_seconds:
            return
        with self._store.database.transaction() as transaction:
            acquire_lock(transaction, AdvisoryLock.SCHEDULE)
            served = get_served_version(transaction)
            # Not the served version's details, so that a rollback or a rejection holds until there is new data.
            last_refit = get_last_refit_details(transaction, served.details.get("model", DEFAULT_MODEL))
            if served is UNTRAINED and not find_rejection(transaction):
                last_refit = {}
            fitted_revision = last_refit.get("revision", -1)
            if last_refit.get("warm") and Lineage.from_details(last_refit).is_expired(time.time()):
                fitted_revision = -1  # A cold refit is due even if nothing has changed.
            if is_refit_due(transaction, interval_seconds, fitted_revision, last_refit.get("feedback_rows", 0)):
                log.info("Scheduled refit %r", submit_job(transaction, JobKind.REFIT, {"warm": True}))

    def _has_tasks(self, queue: str) -> bool:
        return bool(self._broker.run_command("LLEN", queue))

    def _send_task(self, task: str, arguments: dict[str, Any], queue: str, task_id: str | None = None) -> None:
        with broker.translate_errors():
            self._app.send_task(task, kwargs=arguments, queue=queue, task_id=task_id)
