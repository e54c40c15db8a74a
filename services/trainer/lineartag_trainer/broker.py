"""Celery's configuration: task and queue names, and connections that survive a failover behind one endpoint."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from celery import Celery
from celery.backends.redis import RedisBackend
from celery.exceptions import BackendError
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown
from kombu import Connection
from kombu.exceptions import OperationalError
from kombu.transport import redis as redis_transport
from redis.exceptions import MasterDownError

from lineartag.errors import UnavailableError
from lineartag.runtime.watchdog import report_progress
from lineartag.storage.backends.redis import Redis
from lineartag.storage.jobs.job_queue import TRAINER_JOB_KINDS, JobKind
from lineartag.storage.store import Store

JOB_TASKS = {kind: f"lineartag.{kind}" for kind in TRAINER_JOB_KINDS}
LEARN_PROFILES = "lineartag.learn_profiles"
RUN_SUBTASKS = "lineartag.help"
REBUILD = "lineartag.rebuild"
PUBLIC_QUEUE = "lineartag"
RESULT_TTL_SECONDS = 7 * 86_400
RECONNECT_SECONDS = 1
# A broker at maxmemory accepts a connection and then fails at once. Celery logs an error at five restarts a second.
RESTART_DELAY_SECONDS = 0.3
SOCKET_TIMEOUT_SECONDS = 2
# kombu drops a connection whose BRPOP reply is overdue by this long.
HEALTH_CHECK_SECONDS = 2
_TRANSPORT_OPTIONS = {
    # How long a dead worker's prefetched message waits. Tasks are safe to deliver twice.
    "visibility_timeout": 60,
    # kombu applies that timeout to every message under these keys, so they must not be another app's.
    "unacked_key": "lineartag:unacked",
    "unacked_index_key": "lineartag:unacked_index",
    "unacked_mutex_key": "lineartag:unacked_mutex",
    "socket_timeout": SOCKET_TIMEOUT_SECONDS,
    "socket_connect_timeout": SOCKET_TIMEOUT_SECONDS,
    "socket_keepalive": True,
    "retry_on_timeout": True,
    "health_check_interval": HEALTH_CHECK_SECONDS,
}
# UNBLOCKED ends a BRPOP that was waiting at the moment of a demotion. MISCONF is the reply while the disk is full.
_OUTAGE_CODES = ("UNBLOCKED", "MISCONF", "NOREPLICAS")
_OUTAGE_ERRORS = (redis.ReadOnlyError, redis.OutOfMemoryError, MasterDownError)


class FailoverMixin:
    """Reports a server that refuses writes as a lost connection, so that Celery reconnects to the endpoint."""

    def read_response(self: Any, *arguments: Any, **options: Any) -> Any:
        try:
            response = super().read_response(*arguments, **options)  # type: ignore[misc]
        except redis.ResponseError as error:
            if isinstance(error, _OUTAGE_ERRORS) or str(error).startswith(_OUTAGE_CODES):
                self.disconnect()
                raise redis.ConnectionError(f"The server refuses writes: {error}") from None
            raise
        report_progress()  # An idle worker gets a reply to its BRPOP every second.
        return response


class FailoverChannel(redis_transport.Channel):
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        return _add_failover_handling(super()._connparams(asynchronous))  # type: ignore[misc]


class FailoverTransport(redis_transport.Transport):
    Channel = FailoverChannel


class FailoverBackend(RedisBackend):
    connparams: dict[str, Any]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.connparams = _add_failover_handling(self.connparams)


def _add_failover_handling(parameters: dict[str, Any]) -> dict[str, Any]:
    base_class = parameters.get("connection_class", redis.Connection)
    return parameters | {"connection_class": type(base_class.__name__, (FailoverMixin, base_class), {})}


class FastReconnectConsumer(Consumer):
    """Reconnects every RECONNECT_SECONDS. Celery's default backs off for up to 30 s, and logs each attempt."""

    def ensure_connected(self, conn: Connection) -> Connection:
        delay = RECONNECT_SECONDS
        conn.ensure_connection(interval_start=delay, interval_step=delay, interval_max=delay, callback=maybe_shutdown)
        return conn

    def on_connection_error_before_connected(self, exc: Exception) -> None:
        super().on_connection_error_before_connected(exc)
        time.sleep(RESTART_DELAY_SECONDS)

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        super().on_connection_error_after_connected(exc)
        time.sleep(RESTART_DELAY_SECONDS)


def create_app(store: Store, *, results: bool) -> Celery:
    """Return the Celery app. With `results`, it has the broker as its result backend."""
    url = store.settings.celery_broker_url
    backend = f"lineartag_trainer.broker:FailoverBackend+{url}" if results else None
    app = Celery("lineartag", broker=url, backend=backend)
    app.conf.update(
        accept_content=["json"],
        result_accept_content=["json"],
        result_expires=RESULT_TTL_SECONDS,
        result_backend_always_retry=True,
        result_backend_max_retries=3,
        broker_connection_max_retries=None,
        redis_socket_timeout=SOCKET_TIMEOUT_SECONDS,
        redis_socket_connect_timeout=SOCKET_TIMEOUT_SECONDS,
        redis_retry_on_timeout=True,
        broker_transport="lineartag_trainer.broker:FailoverTransport",
        broker_transport_options=_TRANSPORT_OPTIONS,
        broker_channel_error_retry=True,
        # Another app's broadcasts, such as shutdown, must not reach our workers. See revocations.py for `revoke`.
        worker_enable_remote_control=False,
        worker_consumer=FastReconnectConsumer,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # Only silences a warning: ours acknowledge early.
        worker_prefetch_multiplier=1,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


def connect_redis(store: Store) -> Redis:
    """Return a plain connection to the broker's server."""
    return Redis(store.settings.celery_broker_url, store.database.site_id)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise UnavailableError for a failure to send a message or to store a result."""
    try:
        yield
    except (OperationalError, redis.RedisError, BackendError) as error:
        raise UnavailableError(f"The broker is unavailable: {error}") from error


def get_profile_queue(store: Store) -> str:
    return f"lineartag.{store.database.site_id}.profiles"


def get_job_queue(store: Store) -> str:
    return f"lineartag.{store.database.site_id}.jobs"


def get_rollback_queue(store: Store) -> str:
    return f"lineartag.{store.database.site_id}.rollbacks"


def get_queue_for_kind(store: Store, kind: JobKind) -> str:
    """Return the queue of the worker that runs jobs of `kind`."""
    return get_rollback_queue(store) if kind is JobKind.PUBLISH else get_job_queue(store)


def get_submission_queues(store: Store) -> list[str]:
    """Return the queues that clients send jobs to. On a shared broker, Celery's default queue is another app's."""
    return [PUBLIC_QUEUE, "celery"] if store.settings.broker_is_private else [PUBLIC_QUEUE]
