"""Cancelling jobs."""

from collections.abc import Sequence

import msgspec

from lineartag.errors import PreconditionError, quote
from lineartag.storage.backends.postgres import Connection, fetch_column
from lineartag.storage.jobs.fencing import terminate_backends
from lineartag.storage.jobs.job_queue import Job, JobState, read_job

CANCELLED_BY_OPERATOR = "An operator cancelled it"
_CANCELLABLE = "id = any(%s) and state in ('queued', 'running') and not is_committed"


def cancel_job(connection: Connection, job_id: str) -> None:
    """Cancel a queued or running job for an operator. A job that is already cancelled stays as it is.

    Raises:
        NotFoundError: There is no job `job_id`.
        PreconditionError: The job has ended, or has committed its effect.
    """
    cancel_jobs(connection, [job_id], reason=CANCELLED_BY_OPERATOR)
    job = read_job(connection, job_id)
    if job.state is not JobState.CANCELLED:
        cause = "committed its effect" if job.is_open else job.state.value
        raise PreconditionError(f"Job {quote(job_id)} cannot be cancelled: it has already {cause}")


def cancel_jobs(connection: Connection, job_ids: Sequence[str], reason: str) -> None:
    """Cancel those of `job_ids` that are open and have committed nothing. `reason` becomes their `error`."""
    parameters = [list(job_ids)]
    with connection.transaction():
        # A locked row belongs to a transaction that is about to commit, possibly in a suspended worker.
        connection.execute(f"select from jobs where {_CANCELLABLE} for update skip locked", parameters)
        terminate_backends(connection, _CANCELLABLE, parameters)
        query = f"""
            update jobs set state = 'cancelled', error = %s, lease_token = null, cancel_time = now(),
                is_unreported = true
            where {_CANCELLABLE}
        """
        connection.execute(query, [reason, *parameters])


def list_unreported_cancellations(connection: Connection) -> list[Job]:
    """Return the cancelled jobs whose Celery result has not been stored."""
    return msgspec.convert(fetch_column(connection, "select to_json(jobs) from jobs where is_unreported"), list[Job])


def mark_cancellation_reported(connection: Connection, job_id: str) -> None:
    connection.execute("update jobs set is_unreported = false where id = %s", [job_id])
