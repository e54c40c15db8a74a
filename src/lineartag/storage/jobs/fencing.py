"""Fencing of a job's writes.

Each attempt of a job has a token, which its row holds until the job ends, is cancelled or is claimed again. A write
transaction checks the token before it commits, under a lock that delays any change of the token. The attempt's
connections are tagged with a shared advisory lock on the token, so that those of a suspended worker can be terminated.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from lineartag.errors import UnavailableError
from lineartag.storage.backends.postgres import Connection, fetch_column, to_json_param
from lineartag.storage.messaging.leases import Lease, LeaseTable

JOB_LEASES = LeaseTable(name="jobs", key="id", seconds=30)


class LeaseLostError(UnavailableError):
    """The job was cancelled or claimed by another worker, so this attempt must not write."""

    def __init__(self) -> None:
        super().__init__("The job's lease was lost: it was cancelled, or another worker claimed it")


def tag_transaction(transaction: Connection, lease: Lease) -> None:
    """Mark `transaction` as the attempt's. Raises LeaseLostError if `lease` is stale."""
    _acquire_tag_lock(transaction, "pg_advisory_xact_lock_shared", lease.token)


@contextmanager
def tag_session(connection: Connection, lease: Lease) -> Iterator[None]:
    """Mark `connection` as the attempt's during the block. Raises LeaseLostError if `lease` is stale."""
    _acquire_tag_lock(connection, "pg_advisory_lock_shared", lease.token)
    try:
        yield
    finally:
        if not connection.broken:
            connection.execute("select pg_advisory_unlock_shared(%s)", [_compute_lock_key(lease.token)])


def lock_lease(transaction: Connection, lease: Lease) -> None:
    """Keep `lease` valid until `transaction` ends. Raises LeaseLostError if it is stale."""
    if not JOB_LEASES.lock(transaction, lease, "key share"):
        raise LeaseLostError


def commit_job(transaction: Connection, lease: Lease, result: object = None) -> None:
    """Record that `transaction` holds the job's effect, after which the job cannot be cancelled.

    With a `result`, a later attempt reports that result and does not repeat the work. Raises LeaseLostError if
    `lease` is stale.
    """
    stored_result = None if result is None else to_json_param(result)
    if not JOB_LEASES.update(transaction, lease, is_committed=True, result=stored_result):
        raise LeaseLostError


def terminate_backends(connection: Connection, job_condition: str, parameters: Sequence[Any] = ()) -> None:
    """Terminate the tagged connections of the jobs that match the SQL `job_condition`, which releases their locks."""
    query = f"select lease_token from jobs where lease_token is not null and {job_condition}"
    lock_keys = list(map(_compute_lock_key, fetch_column(connection, query, parameters)))
    if lock_keys:
        query = """
            select pg_terminate_backend(pid) from pg_stat_activity
            where datname = current_database() and usename = current_user and pid in (
                select pid from pg_locks
                where locktype = 'advisory' and (classid::bigint << 32 | objid::bigint) = any(%s::bigint[])
            )
        """
        connection.execute(query, [lock_keys])


def terminate_expired_backends(connection: Connection) -> None:
    """Release the locks of the attempts whose lease has expired."""
    terminate_backends(connection, f"(state = 'queued' or (state = 'running' and {JOB_LEASES.is_expired}))")


def _acquire_tag_lock(connection: Connection, lock_function: str, lease_token: UUID) -> None:
    query = f"select {lock_function}(%s) from jobs where lease_token = %s"
    if not connection.execute(query, [_compute_lock_key(lease_token), lease_token]).rowcount:
        raise LeaseLostError


def _compute_lock_key(lease_token: UUID) -> int:
    """Return the token's high 63 bits, which fit a bigint."""
    return lease_token.int >> 65
