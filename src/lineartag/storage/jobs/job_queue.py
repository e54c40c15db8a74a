"""The `jobs` table. The row is the job: a Celery message only tells a worker which row to claim."""

import uuid
from collections.abc import Collection
from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec

from lineartag.errors import NotFoundError, quote
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_dict, fetch_value, to_json_param
from lineartag.storage.jobs.fencing import JOB_LEASES, terminate_expired_backends
from lineartag.storage.messaging.leases import Lease
from lineartag.storage.messaging.staged_imports import has_unfinished_imports

# The delay after which a worker without a connection loses its lease, and an unclaimed job's message counts as lost.
GRACE_SECONDS = 3
MAX_ATTEMPTS = 3
MAX_INTERRUPTED_ATTEMPTS = 20
# A deployment with fewer feedback rows is refitted after this interval whenever its feedback has doubled.
SMALL_DEPLOYMENT_ROWS = 100_000
SMALL_DEPLOYMENT_REFIT_SECONDS = 60
TAGGER_JOB_ID = "lineartag.tagger"

_GRACE_END = f"now() + interval '{GRACE_SECONDS} seconds'"
_RECORD_HOLDER = "state = 'running', renew_time = now(), holder = pg_backend_pid()"
_IS_DUE = f"""(
    {JOB_LEASES.is_expired} or state = 'running' and renew_time < now() - interval '{GRACE_SECONDS} seconds'
        and not exists (select from pg_stat_get_activity(holder))
)"""


class JobKind(StrEnum):
    REFIT = "refit"
    PUBLISH = "publish"
    IMPORT = "import"
    EXPORT_LISTS = "export_lists"
    CRAWL = "crawl"
    RETAG = "retag"
    TRAIN_TAGGER = "train_tagger"
    FIND_TOPICS = "find_topics"


# The tagger schedules and runs its own jobs. The others are Celery tasks, and only those are shown to operators.
TAGGER_JOB_KINDS = (JobKind.TRAIN_TAGGER, JobKind.FIND_TOPICS)
TRAINER_JOB_KINDS = tuple(kind for kind in JobKind if kind not in TAGGER_JOB_KINDS)


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Progress(msgspec.Struct, frozen=True):
    stage: str
    done: int = 0
    total: int = 0


class Job(msgspec.Struct, frozen=True):
    id: str
    kind: JobKind
    arguments: dict[str, Any]
    state: JobState
    attempts: int
    progress: Progress | None
    result: dict[str, Any] | None
    error: str | None  # Why it failed or was cancelled.

    @property
    def is_open(self) -> bool:
        return self.state in (JobState.QUEUED, JobState.RUNNING)


class DatedJob(Job, frozen=True, kw_only=True):
    create_time: datetime


class ClaimedJob(Job, frozen=True):
    """One attempt of a job. `lease_token` fences its writes."""

    lease_token: uuid.UUID

    @property
    def lease(self) -> Lease:
        return Lease(self.id, self.lease_token)


def submit_job(connection: Connection, kind: JobKind, arguments: dict[str, Any], job_id: str | None = None) -> str:
    """Queue a job and return its id, by default a new UUID. If `job_id` exists, nothing changes."""
    job_id = job_id or str(uuid.uuid4())
    query = "insert into jobs (id, kind, arguments) values (%s, %s, %s) on conflict do nothing"
    connection.execute(query, [job_id, kind.value, to_json_param(arguments)])
    return job_id


def mark_job_sent(connection: Connection, job_id: str) -> None:
    """Keep the dispatcher from sending a queued job for GRACE_SECONDS, because the caller has a message for it."""
    connection.execute(f"update jobs set lease_end = {_GRACE_END} where id = %s and state = 'queued'", [job_id])


def find_job(connection: Connection, job_id: str) -> DatedJob | None:
    row = fetch_value(connection, "select to_json(jobs) from jobs where id = %s", [job_id])
    return row and msgspec.convert(row, DatedJob)


def read_job(connection: Connection, job_id: str) -> DatedJob:
    """Return the job `job_id`. Raises NotFoundError if there is none."""
    job = find_job(connection, job_id)
    if job is None:
        raise NotFoundError(f"Unknown job: {quote(job_id)}")
    return job


def list_jobs(connection: Connection, count: int, after: tuple[datetime, str] | None = None) -> list[DatedJob]:
    """Return up to `count` of the trainer's jobs, newest first.

    Args:
        after: The creation time and the id of the last job of the previous page.
    """
    condition = "and (create_time, id) < (%s, %s)" if after else ""
    query = f"select to_json(jobs) from jobs where id <> %s {condition} order by create_time desc, id desc limit %s"
    return msgspec.convert(fetch_column(connection, query, [TAGGER_JOB_ID, *(after or ()), count]), list[DatedJob])


def list_open_job_ids(connection: Connection, kinds: Collection[JobKind] = TRAINER_JOB_KINDS) -> list[str]:
    """Return the ids of the queued and running jobs of `kinds`."""
    query = "select id from jobs where state in ('queued', 'running') and kind = any(%s)"
    return fetch_column(connection, query, [[kind.value for kind in kinds]])


def count_open_jobs(connection: Connection) -> dict[str, int]:
    """Return the numbers of the trainer's queued and running jobs, by state."""
    query = "select state, count(*) from jobs where state in ('queued', 'running') and id <> %s group by state"
    return {"queued": 0, "running": 0} | fetch_dict(connection, query, [TAGGER_JOB_ID])


def claim_job(connection: Connection, job_id: str) -> ClaimedJob | None:
    """Start an attempt. Return None if the job has ended or another worker has it."""
    query = f"""
        update jobs set attempts = attempts + 1, {JOB_LEASES.build_claim()}, {_RECORD_HOLDER}
        where id = %s and state = 'queued' returning to_json(jobs)
    """
    row = fetch_value(connection, query, [job_id])
    return row and msgspec.convert(row, ClaimedJob)


def claim_tagger_job(connection: Connection, kind: JobKind) -> ClaimedJob | None:
    """Submit and claim a job of the tagger. Return None if another process holds the lease of one.

    The tagger's jobs exclude each other by sharing one id. The previous one is replaced and not retried, because the
    tagger's state says what is due.
    """
    terminate_expired_backends(connection)
    with connection.transaction():
        connection.execute(f"delete from jobs where id = %s and (state <> 'running' or {_IS_DUE})", [TAGGER_JOB_ID])
        return claim_job(connection, submit_job(connection, kind, {}, TAGGER_JOB_ID))


def is_tagger_job_running(connection: Connection) -> bool:
    """Return whether a process holds the lease of a training or a topic search."""
    query = f"select state = 'running' and not {_IS_DUE} from jobs where id = %s"
    return bool(fetch_value(connection, query, [TAGGER_JOB_ID]))


def renew_lease(connection: Connection, job: ClaimedJob, progress: Progress) -> bool:
    """Extend the lease, even an expired one that no other worker has claimed. Return False if it is lost."""
    return JOB_LEASES.renew(connection, job.lease, _RECORD_HOLDER, progress=to_json_param(progress))


def pause_job(connection: Connection, job: ClaimedJob, progress: Progress, seconds: float) -> bool:
    """Have the job sent again after `seconds`, without counting this attempt. Return False if the lease is lost."""
    decrement = "attempts = attempts - 1"
    return JOB_LEASES.release(connection, job.lease, decrement, delay_seconds=seconds, progress=to_json_param(progress))


def finish_job(connection: Connection, job: ClaimedJob, *, result: object = None, error: str | None = None) -> bool:
    """Store the job's `result` or `error`. Return False if the lease is lost."""
    state = JobState.FAILED if error else JobState.SUCCEEDED
    return JOB_LEASES.release(connection, job.lease, state=state.value, result=to_json_param(result), error=error)


def requeue_job(connection: Connection, job: ClaimedJob, reason: str) -> bool:
    """Requeue the job after a shutdown or an outage. Return False if the lease is lost.

    The column `forgiven` counts such interrupted attempts, which do not count towards MAX_ATTEMPTS.
    """
    if job.attempts >= MAX_INTERRUPTED_ATTEMPTS:
        return finish_job(connection, job, error=f"It was interrupted {job.attempts} times. {reason}")
    return JOB_LEASES.release(connection, job.lease, "forgiven = forgiven + 1", state=JobState.QUEUED.value)


def requeue_expired_jobs(connection: Connection, kinds: Collection[JobKind] = TRAINER_JOB_KINDS) -> list[DatedJob]:
    """Return the jobs of `kinds` to send to Celery, oldest first: new ones, and those whose message or worker was lost.

    A job that has used up MAX_ATTEMPTS fails. It is returned too, so that its task stores the Celery result.
    """
    query = f"""
        with due as (
            select id, attempts - forgiven >= {MAX_ATTEMPTS} and result is null as is_exhausted from jobs
            where state in ('queued', 'running') and kind = any(%s) and {_IS_DUE} for update skip locked
        )
        update jobs set lease_end = {_GRACE_END},
            state = case when is_exhausted then 'failed' else 'queued' end,
            lease_token = case when not is_exhausted then lease_token end,
            error = case when is_exhausted then %s end
        from due where jobs.id = due.id returning to_json(jobs)
    """
    error = f"Its lease expired on {MAX_ATTEMPTS} of {MAX_ATTEMPTS} attempts. Check trainer-jobs for OOM kills."
    rows = fetch_column(connection, query, [[kind.value for kind in kinds], error])
    return sorted(msgspec.convert(rows, list[DatedJob]), key=lambda job: job.create_time)


def is_refit_due(connection: Connection, interval_seconds: float, fitted_revision: int, fitted_rows: int) -> bool:
    """Return whether there is feedback, the data has changed, and no refit, rollback or import is in progress.

    Args:
        interval_seconds: The minimum time since the last refit or rollback was submitted or cancelled.
        fitted_revision: The sum of the catalogue's and the users' revisions at the last refit.
        fitted_rows: The number of feedback rows at the last refit.
    """
    has_more_rows_query = "select exists (select from feedback where not deleted offset %s)"
    if fitted_rows < SMALL_DEPLOYMENT_ROWS and fetch_value(connection, has_more_rows_query, [2 * fitted_rows + 100]):
        interval_seconds = min(interval_seconds, SMALL_DEPLOYMENT_REFIT_SECONDS)
    has_recent_job_query = """
        select exists (
            select from jobs where kind in ('refit', 'publish') and (
                state in ('queued', 'running') or coalesce(cancel_time, create_time) > now() - make_interval(secs => %s)
            )
        )
    """
    revision_query = "select (select catalogue_revision from site) + (select sum(feedback_revision) from users)"
    return (
        not fetch_value(connection, has_recent_job_query, [interval_seconds])
        and not has_unfinished_imports(connection)
        and fetch_value(connection, has_more_rows_query, [0])
        and fetch_value(connection, revision_query) != fitted_revision
    )
