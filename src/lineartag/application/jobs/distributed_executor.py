"""Distributes a job's subtasks among the job workers, which share nothing but Postgres and Redis.

The job's worker stores the subtasks, and enqueues Celery tasks through which other workers claim them. It also runs
unclaimed subtasks and those whose lease expired, so it never depends on another worker.
"""

import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from lineartag.application.leases import JobLease, renew_in_background, shutdown_requested
from lineartag.application.profiles.publishing import PROFILES_SUBTASK_KIND, create_profile_runner
from lineartag.errors import UnavailableError
from lineartag.models.subtasks import Arrays, Executor, SubtaskRunner, TaskGroup, run_locally
from lineartag.runtime.logs import log, use_trace_ids
from lineartag.storage.admin.heartbeats import ServiceProcess, read_healthy_processes
from lineartag.storage.jobs import subtasks
from lineartag.storage.store import Store
from lineartag.training import pipeline

POLL_SECONDS = 0.05

SubtaskWorkerEnqueuer = Callable[[str], None]  # Enqueues one call of `run_subtasks` for the group of that id.


@contextmanager
def open_distributed_executor(
    store: Store, lease: JobLease, enqueue_worker: SubtaskWorkerEnqueuer
) -> Iterator[Executor]:
    """Yield an executor for the attempt that holds `lease`, and delete its subtasks and payloads afterwards."""

    def delete_subtasks() -> None:
        with store.database.transaction() as transaction:
            subtasks.delete_subtasks(transaction, lease.job.lease_token)

    delete_subtasks()  # Those of earlier attempts.
    try:
        yield _DistributedExecutor(store, lease, enqueue_worker)
    finally:
        with suppress(UnavailableError):
            delete_subtasks()


def run_subtasks(store: Store, group_id: str) -> None:
    """Claim and run subtasks of another worker's job, until the group has no unclaimed one."""
    runner: SubtaskRunner | None = None
    while not shutdown_requested.is_set():
        subtask = store.database.run_query(subtasks.claim_subtask, group_id)
        if subtask is None:
            return
        renew_lease = partial(subtasks.renew_subtask, subtask=subtask)
        with use_trace_ids(subtask.job_id), renew_in_background(store, renew_lease):
            runner = runner or _create_runner(store, subtask)
            if runner is None:
                return
            result = runner(subtask.index)
            with store.database.transaction() as transaction:
                subtasks.finish_subtask(transaction, subtask, result)
            log.info("Finished subtask %d of kind %s", subtask.index, subtask.kind)


def _create_runner(store: Store, subtask: subtasks.Subtask) -> SubtaskRunner | None:
    """Return None if the subtask's inputs were deleted because its attempt has ended."""
    with store.database.snapshot() as snapshot:
        inputs = {name: subtasks.load_payload(snapshot, payload_id) for name, payload_id in subtask.payload_ids.items()}
    if not all(inputs.values()):
        return None
    group = TaskGroup(subtask.kind, inputs)
    if group.kind == PROFILES_SUBTASK_KIND:
        return create_profile_runner(store, group)
    return pipeline.create_subtask_runner(group)


class _DistributedExecutor:
    def __init__(self, store: Store, lease: JobLease, enqueue_worker: SubtaskWorkerEnqueuer) -> None:
        self._store = store
        self._lease = lease
        self._enqueue_worker = enqueue_worker
        self._payloads: dict[str, tuple[Arrays, str]] = {}  # The latest input of each name, and its payload id.

    def __call__(self, group: TaskGroup, runner: SubtaskRunner) -> Iterator[Arrays]:
        worker_count = min(self._count_other_workers(), group.subtask_count)
        if not worker_count:
            return run_locally(group, runner)
        group_id = uuid.uuid4().hex
        payload_ids = {name: self._save_payload(name, arrays) for name, arrays in group.inputs.items()}
        with self._lease.open_transaction() as transaction:
            subtasks.create_subtasks(transaction, self._lease.job, group_id, group, payload_ids)
        for _ in range(worker_count):
            self._enqueue_worker(group_id)
        return self._collect_results(group_id, group.subtask_count, runner)

    def _count_other_workers(self) -> int:
        this_process = ServiceProcess("trainer-jobs", socket.gethostname(), os.getpid())
        with suppress(UnavailableError):  # A fit does not need Redis.
            processes = read_healthy_processes(self._store.redis)
            return sum(process.service == this_process.service and process != this_process for process in processes)
        return 0

    def _save_payload(self, name: str, arrays: Arrays) -> str:
        if name not in self._payloads or self._payloads[name][0] is not arrays:
            payload_id = uuid.uuid4().hex
            with self._lease.open_transaction() as transaction:
                subtasks.save_payload(transaction, self._lease.job.lease_token, payload_id, arrays)
            self._payloads[name] = (arrays, payload_id)
        return self._payloads[name][1]

    def _collect_results(self, group_id: str, subtask_count: int, runner: SubtaskRunner) -> Iterator[Arrays]:
        """Yield the results in order. While one is pending, run any unclaimed subtask in this process."""
        results: dict[int, Arrays] = {}
        for index in range(subtask_count):
            while index not in results:
                self._lease.raise_if_lost()
                with self._store.database.snapshot() as snapshot:
                    is_done = subtasks.is_subtask_done(snapshot, group_id, index)
                    if is_done:
                        results[index] = subtasks.load_result(snapshot, group_id, index)
                        break
                with self._store.database.connection() as connection:
                    local_index = index if is_done is None else subtasks.withdraw_subtask(connection, group_id)
                if local_index is None:
                    time.sleep(POLL_SECONDS)
                else:
                    results[local_index] = runner(local_index)
            yield results.pop(index)
