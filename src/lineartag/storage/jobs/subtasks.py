"""The subtasks of a job, which any worker can claim, and the array payloads that are their inputs and results.

In the tables, a subtask is a `piece`, its group is a `work`, and a payload is a `bundle`.
"""

import io
from collections.abc import Mapping
from itertools import groupby
from uuid import UUID

import msgspec
import numpy as np

from lineartag.models.subtasks import Arrays, TaskGroup
from lineartag.storage.backends.postgres import Connection, fetch_value, to_json_param
from lineartag.storage.jobs.job_queue import ClaimedJob
from lineartag.storage.messaging.leases import Lease, LeaseTable
from lineartag.storage.models.versions import encode_array_chunks

# The lease is short, and its token is that of the job's attempt, because running a subtask twice only costs time.
SUBTASK_LEASES = LeaseTable(name="work_pieces", key="work_id || '-' || piece", seconds=5)
_HAS_LIVE_ATTEMPT = "lease_token in (select lease_token from jobs where lease_token is not null)"
_IS_FIRST_UNCLAIMED = f"""
    work_id = %(group_id)s and piece = (
        select piece from work_pieces where work_id = %(group_id)s and not is_done and {SUBTASK_LEASES.is_expired}
        order by piece limit 1 for update skip locked
    )
"""


class Subtask(msgspec.Struct, frozen=True):
    job_id: str
    group_id: str
    index: int
    kind: str
    payload_ids: dict[str, str]  # Of the group's inputs, by name.
    lease_token: UUID  # Of the attempt that created the subtask.


def create_subtasks(
    connection: Connection, job: ClaimedJob, group_id: str, group: TaskGroup, payload_ids: Mapping[str, str]
) -> None:
    """Queue the subtasks of `group`, whose inputs are stored under `payload_ids`."""
    query = """
        insert into work_pieces (job_id, lease_token, work_id, piece, kind, bundles)
        select %s, %s, %s, generate_series(0, %s - 1), %s, %s
    """
    parameters = [job.id, job.lease_token, group_id, group.subtask_count, group.kind, to_json_param(payload_ids)]
    connection.execute(query, parameters)


def withdraw_subtask(connection: Connection, group_id: str) -> int | None:
    """Delete the first unclaimed subtask, if there is one, and return its index for the job's own worker to run."""
    query = f"delete from work_pieces where {_IS_FIRST_UNCLAIMED} returning piece"
    index: int | None = fetch_value(connection, query, {"group_id": group_id})
    return index


def claim_subtask(connection: Connection, group_id: str) -> Subtask | None:
    """Lease the first unclaimed subtask, unless the attempt that created it has lost its job."""
    query = f"""
        update work_pieces set lease_end = {SUBTASK_LEASES.new_end} where {_IS_FIRST_UNCLAIMED} and {_HAS_LIVE_ATTEMPT}
        returning job_id, work_id, piece, kind, bundles, lease_token
    """
    row = connection.execute(query, {"group_id": group_id}).fetchone()
    return Subtask(*row) if row else None


def renew_subtask(connection: Connection, subtask: Subtask) -> None:
    SUBTASK_LEASES.renew(connection, Lease(_format_key(subtask.group_id, subtask.index), subtask.lease_token))


def finish_subtask(transaction: Connection, subtask: Subtask, result: Arrays) -> None:
    """Store `result`, unless the subtask is withdrawn or finished, or the attempt that created it has lost its job."""
    query = f"""
        update work_pieces set is_done = true where (work_id, piece) = (%s, %s) and not is_done and {_HAS_LIVE_ATTEMPT}
    """
    if transaction.execute(query, [subtask.group_id, subtask.index]).rowcount:
        save_payload(transaction, subtask.lease_token, _format_key(subtask.group_id, subtask.index), result)


def is_subtask_done(connection: Connection, group_id: str, index: int) -> bool | None:
    """Return whether the subtask has a result, or None if it is withdrawn or deleted."""
    query = "select is_done from work_pieces where (work_id, piece) = (%s, %s)"
    is_done: bool | None = fetch_value(connection, query, [group_id, index])
    return is_done


def load_result(snapshot: Connection, group_id: str, index: int) -> Arrays:
    return load_payload(snapshot, _format_key(group_id, index))


def save_payload(transaction: Connection, lease_token: UUID, payload_id: str, arrays: Arrays) -> None:
    """Store `arrays` until the attempt `lease_token` ends."""
    query = "insert into work_chunks (lease_token, bundle, array_name, position, bytes) values (%s, %s, %s, %s, %b)"
    for chunk in encode_array_chunks(arrays):
        transaction.execute(query, [lease_token, payload_id, *chunk])


def load_payload(connection: Connection, payload_id: str) -> Arrays:
    """Return the arrays of a payload, or an empty mapping if its attempt has ended."""
    query = "select array_name, bytes from work_chunks where bundle = %s order by array_name, position"
    rows = connection.cursor(binary=True).stream(query, [payload_id])
    return {
        name: np.load(io.BytesIO(b"".join(chunk for _, chunk in chunks)), allow_pickle=False)
        for name, chunks in groupby(rows, lambda row: row[0])
    }


def delete_subtasks(connection: Connection, lease_token: UUID | None = None) -> None:
    """Delete the subtasks and payloads of the attempt `lease_token`, and of every attempt that has ended."""
    for table in ("work_pieces", "work_chunks"):
        connection.execute(f"delete from {table} where lease_token = %s or not {_HAS_LIVE_ATTEMPT}", [lease_token])


def _format_key(group_id: str, index: int) -> str:
    """Return the key of a subtask's lease, which is also the id of its result's payload."""
    return f"{group_id}-{index}"
