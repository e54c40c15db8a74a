"""Cancelling jobs for Celery's `revoke()`, and giving cancelled jobs the state REVOKED.

The workers take no remote control commands, because on a shared broker those are addressed to another app. The
dispatcher subscribes to the default control channel, and acts on `revoke` alone.
"""

import base64
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, Literal

import msgspec

from lineartag.application.service import RetryLoop, run_forever
from lineartag.errors import UnavailableError
from lineartag.runtime.logs import log
from lineartag.runtime.metrics import JOB_COUNTER
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.backends.redis import Redis
from lineartag.storage.jobs.cancellation import cancel_jobs, list_unreported_cancellations, mark_cancellation_reported
from lineartag.storage.jobs.job_queue import list_open_job_ids
from lineartag.storage.store import Store
from lineartag_trainer import broker

REVOKED_BY_CLIENT = "A Celery client revoked it"
# Celery's own limit. A revocation can arrive before its task, so the ids of unknown tasks are kept too.
MAX_REVOKED_IDS = 50_000
PING_SECONDS = 1
SILENCE_TIMEOUT_SECONDS = 4
POLL_SECONDS = 0.25


class _Envelope(msgspec.Struct):
    body: str


class _RevokeArguments(msgspec.Struct):
    task_id: str | list[str]


class _RevokeCommand(msgspec.Struct):
    method: Literal["revoke"]
    arguments: _RevokeArguments


class RevokedIds:
    """The task ids that Celery clients have revoked, in a sorted set on the broker."""

    def __init__(self, broker_redis: Redis) -> None:
        self._redis = broker_redis
        self._key = broker_redis.prefix + "revoked_tasks"

    def add_ids(self, task_ids: Sequence[str]) -> None:
        with self._redis.client() as client:
            pipeline = client.pipeline(transaction=False)
            pipeline.zadd(self._key, dict.fromkeys(task_ids, time.time()))
            pipeline.zremrangebyrank(self._key, 0, -MAX_REVOKED_IDS - 1)
            pipeline.expire(self._key, broker.RESULT_TTL_SECONDS)
            pipeline.execute()

    def cancel_revoked_jobs(self, connection: Connection, job_ids: Sequence[str]) -> None:
        """Cancel those of `job_ids` that are revoked."""
        if not job_ids:
            return
        with self._redis.client() as client:
            scores = client.zmscore(self._key, job_ids)
        revoked_ids = [job_id for job_id, score in zip(job_ids, scores, strict=True) if score is not None]
        if revoked_ids:
            cancel_jobs(connection, revoked_ids, reason=REVOKED_BY_CLIENT)


def run_revocation_listener(store: Store) -> None:
    """Record each revoked id. This needs no Postgres, so a revocation outlasts an outage of it."""
    broker_redis = broker.connect_redis(store)
    revoked_ids = RevokedIds(broker_redis)
    retry_loop = RetryLoop()
    while True:
        with retry_loop.suppress_and_backoff(), _subscribe_to_control(broker_redis) as subscription:
            for payload in _receive_messages(subscription):
                retry_loop.is_failing = False
                task_ids = parse_revoked_ids(payload)
                if task_ids:
                    revoked_ids.add_ids(task_ids)


def run_cancellation_loop(store: Store) -> None:
    """Cancel the revoked jobs, and store the Celery result of each cancelled job."""
    revoked_ids = RevokedIds(broker.connect_redis(store))
    app = broker.create_app(store, results=True)

    def process_cancellations() -> None:
        with store.database.connection() as connection:
            revoked_ids.cancel_revoked_jobs(connection, list_open_job_ids(connection))
            for job in list_unreported_cancellations(connection):
                with broker.translate_errors():
                    app.backend.mark_as_revoked(job.id, str(job.error))
                mark_cancellation_reported(connection, job.id)
                log.info("Job %r is cancelled: %s", job.id, job.error)
                JOB_COUNTER.labels(job.kind, job.state).inc()

    run_forever(process_cancellations, POLL_SECONDS)


def parse_revoked_ids(payload: bytes) -> list[str]:
    """Return the task ids in a control message, or an empty list if it is not a `revoke` command in JSON."""
    try:
        body = base64.b64decode(msgspec.json.decode(payload, type=_Envelope).body)
        task_id = msgspec.json.decode(body, type=_RevokeCommand).arguments.task_id
    except (msgspec.DecodeError, ValueError):
        return []
    return [task_id] if isinstance(task_id, str) else task_id


@contextmanager
def _subscribe_to_control(broker_redis: Redis) -> Iterator[Any]:
    with broker_redis.client() as client, closing(client.pubsub()) as subscription:
        database = client.connection_pool.connection_kwargs.get("db", 0)
        subscription.subscribe(f"/{database}.celery.pidbox")
        yield subscription


def _receive_messages(subscription: Any) -> Iterator[bytes]:
    """Yield each message's payload, or b"" for any other reply. Raises UnavailableError if pings get no reply."""
    unanswered_count = 0
    while True:
        reply = subscription.get_message(timeout=PING_SECONDS)
        if reply:
            unanswered_count = 0
            yield reply["data"] if reply["type"] == "message" else b""
        elif unanswered_count * PING_SECONDS >= SILENCE_TIMEOUT_SECONDS:
            raise UnavailableError(f"The broker has not answered a ping for {SILENCE_TIMEOUT_SECONDS} s")
        else:
            subscription.ping()
            unanswered_count += 1
