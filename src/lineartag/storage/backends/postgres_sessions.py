"""Postgres sessions whose statements end at the caller's deadline, or when the connection is silently dropped.

A fixed timeout would cut off long statements, and TCP keepalives miss a proxy that acknowledges packets but forwards
nothing. So when a statement gets no data for a while, a second connection checks what its backend is doing.
"""

import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from enum import Enum, auto
from typing import Any, NamedTuple, NoReturn, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow
from psycopg.waiting import Wait

from lineartag.errors import MALFORMED_URL_MESSAGE, InvalidInputError, LinearTagError
from lineartag.runtime.logs import current_trace, log
from lineartag.runtime.watchdog import report_progress

T = TypeVar("T")

CONNECT_TIMEOUT_SECONDS = 5
TCP_USER_TIMEOUT_MILLISECONDS = 20_000
# The silence after which a statement's backend is checked. The interval grows with the silence, up to the maximum.
MIN_PROBE_INTERVAL_SECONDS = 1
MAX_PROBE_INTERVAL_SECONDS = 4
# The silence after which a connection counts as dropped on weak evidence: an upload may be slow, or the server paused.
SILENCE_TIMEOUT_SECONDS = 15
CANCEL_TIMEOUT_SECONDS = 0.5
TERMINATION_RETRY_SECONDS = 1
POOLER_CHECK_ROUNDS = 10

_DEFAULT_OPTIONS: dict[str, Any] = {
    "fallback_application_name": "lineartag",
    "connect_timeout": CONNECT_TIMEOUT_SECONDS,
    "keepalives_idle": 4,
    "keepalives_interval": 1,
    "keepalives_count": 4,
    "tcp_user_timeout": TCP_USER_TIMEOUT_MILLISECONDS,
}
_FIXED_OPTIONS = {"autocommit": True, "client_encoding": "utf8"}  # The URL cannot override these.
_SESSION_SETTINGS = {
    "jit": "off",  # Our statements are short or bulk loads, for which compiling costs more than it saves.
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    # With these, the server releases the locks of a client whose host has died.
    "tcp_keepalives_idle": "4",
    "tcp_keepalives_interval": "1",
    "tcp_keepalives_count": "4",
    "tcp_user_timeout": str(TCP_USER_TIMEOUT_MILLISECONDS),
    "client_connection_check_interval": "1000",
}
_NO_REPLY_MESSAGE = (
    f"the connection opened, but no reply came in {CONNECT_TIMEOUT_SECONDS} s. "
    "Behind PgBouncer, raise default_pool_size"
)
_TRANSACTION_POOLING_MESSAGE = (
    "postgres_url leads to a connection pooler, such as PgBouncer, in transaction or statement mode. LinearTag needs "
    "session-level advisory locks and prepared statements. Set pool_mode = session, or connect to Postgres directly."
)
_BACKEND_ROW = """
    pg_stat_activity where pid = %(pid)s and backend_start is not distinct from %(start_time)s and (
        %(lock_key)s::bigint is null or pid in (
            select pid from pg_locks
            where locktype = 'advisory' and (classid::bigint << 32 | objid::bigint) = %(lock_key)s
        )
    )
"""


class Backend(NamedTuple):
    """The server process of a session."""

    pid: int
    start_time: datetime
    # A pooler passes the process on to its next client. It is this session's while it holds this advisory lock.
    lock_key: int | None


class BackendState(Enum):
    EXECUTING = auto()
    WAITING_FOR_LOCK = auto()
    RECEIVING = auto()  # In the middle of a statement, it waits for more of our data.
    WAITING_FOR_CLIENT = auto()
    TERMINATED = auto()
    UNREACHABLE = auto()  # New connections time out.
    UNKNOWN = auto()  # New connections are refused, as at max_connections.


class Session(psycopg.Connection[TupleRow]):
    """A connection that checks each wait for the server. It is a plain one until `SessionManager.configure`."""

    manager: "SessionManager | None" = None
    backend: Backend
    release_time = 0.0
    _timeout_seconds = math.inf

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        report_progress()
        return super().wait(self._supervise(gen), *arguments, **options)

    @contextmanager
    def limit_waits(self, timeout_seconds: float) -> Iterator[None]:
        """Close the connection and raise ConnectionTimeout if the server is silent for `timeout_seconds`."""
        self._timeout_seconds = timeout_seconds
        try:
            yield
        finally:
            self._timeout_seconds = math.inf

    def close(self) -> None:
        if self.manager:
            self.manager.record_closed_backend(self.backend)
        super().close()

    def _supervise(self, operation: PQGen[T]) -> PQGen[T]:
        """Relay `operation`. psycopg resumes it with no event every 0.1 s while the socket is not ready."""
        silence = None
        has_uploaded = False
        try:
            awaited_events = next(operation)
            while True:
                ready_events = yield awaited_events
                has_uploaded = has_uploaded or bool(awaited_events & Wait.W)
                if ready_events:
                    silence = None
                else:
                    silence = silence or _Silence(has_uploaded)
                    self._check_silence(silence)
                awaited_events = operation.send(ready_events)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _check_silence(self, silence: "_Silence") -> None:
        if silence.get_seconds() > self._timeout_seconds:
            self._abort(psycopg.errors.ConnectionTimeout(_NO_REPLY_MESSAGE))
        if self.manager is None:
            return
        trace = current_trace.get()
        if trace and (trace.get_remaining_seconds() <= 0 or trace.is_abandoned()):
            self._cancel_statement(silence)
        elif silence.is_dropped:
            self._abort(psycopg.OperationalError("the connection was silently dropped"))
        else:
            silence.poll_backend(self.manager, self.backend)

    def _cancel_statement(self, silence: "_Silence") -> None:
        if silence.cancel_time is None:
            silence.cancel_time = time.monotonic()
            with suppress(psycopg.OperationalError):
                self.cancel_safe(timeout=CANCEL_TIMEOUT_SECONDS)
        elif time.monotonic() - silence.cancel_time > CANCEL_TIMEOUT_SECONDS:
            self._abort(psycopg.OperationalError("no reply before the caller's deadline"))

    def _abort(self, error: psycopg.OperationalError) -> NoReturn:
        self.pgconn.finish()  # Unlike close(), this leaves the connection marked as broken.
        if self.manager:
            self.manager.record_closed_backend(self.backend)
            self.manager.terminate_orphans()
        raise error


class _Silence:
    """A period in which a statement has received no data, and what the probes of its backend have found."""

    def __init__(self, has_uploaded: bool) -> None:
        self.is_dropped = False
        self.cancel_time: float | None = None
        self._has_uploaded = has_uploaded
        self._start_time = time.monotonic()
        self._next_probe_seconds: float = MIN_PROBE_INTERVAL_SECONDS
        self._previous_state = BackendState.UNKNOWN

    def get_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def poll_backend(self, manager: "SessionManager", backend: Backend) -> None:
        """Start a probe if one is due. It has its own thread, as a slow probe must not delay the statement's reply."""
        if self._previous_state is BackendState.EXECUTING:
            report_progress()
        if self.get_seconds() >= self._next_probe_seconds:
            self._next_probe_seconds = math.inf
            _start_thread(lambda: self._record_state(manager.read_backend_state(backend)))

    def _record_state(self, state: BackendState) -> None:
        seconds = self.get_seconds()
        is_awaiting_request = state is BackendState.WAITING_FOR_CLIENT and not self._has_uploaded
        is_certain = state is BackendState.TERMINATED or is_awaiting_request
        is_suspect = state in (BackendState.WAITING_FOR_CLIENT, BackendState.RECEIVING, BackendState.UNREACHABLE)
        # Twice, because a backend that has just finished also waits for its client.
        if state is self._previous_state:
            self.is_dropped = is_certain or (is_suspect and seconds > SILENCE_TIMEOUT_SECONDS)
        self._previous_state = state
        interval_seconds = min(max(seconds / 2, MIN_PROBE_INTERVAL_SECONDS), MAX_PROBE_INTERVAL_SECONDS)
        self._next_probe_seconds = seconds + (MIN_PROBE_INTERVAL_SECONDS if is_certain else interval_seconds)


class SessionManager:
    """Configures the sessions of one database, probes their backends, and terminates those that are orphaned."""

    def __init__(self, url: str) -> None:
        try:
            url_options = conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            raise InvalidInputError(MALFORMED_URL_MESSAGE.format("Postgres")) from None
        self.connection_options: dict[str, Any] = _DEFAULT_OPTIONS | url_options | _FIXED_OPTIONS
        self._closed_backends: deque[Backend] = deque(maxlen=100)
        self._probe_lock = threading.Lock()
        self._unreachable_time = -math.inf
        self._termination_lock = threading.Lock()
        self._termination_thread: threading.Thread | None = None
        self._stopped = threading.Event()

    def connect(self) -> Session:
        return Session.connect(**self.connection_options)

    def detect_pooler(self, session: Session) -> bool:
        """Return whether `session` is behind a pooler. Raises LinearTagError if clients share its backends."""
        backend_pid = _read_backend_pid(session)
        if backend_pid == session.info.backend_pid:  # A pooler reports a pid of its own.
            return False
        with self.connect() as other_session:
            # With LIFO reuse the two get the same backend. With round-robin or other clients, a backend changes.
            for _ in range(POOLER_CHECK_ROUNDS):
                session_pids = {_read_backend_pid(session), _read_backend_pid(session)}
                if session_pids != {backend_pid} or _read_backend_pid(other_session) == backend_pid:
                    raise LinearTagError(_TRANSACTION_POOLING_MESSAGE)
        return True

    def configure(self, session: Session) -> None:
        """Apply the session settings that this server knows, and start supervising `session`."""
        settings_query = """
            select set_config(name, value, false) from unnest(%s::text[], %s::text[]) as settings (name, value)
            where current_setting(name, true) is not null
        """
        backend_query = "select pid, backend_start from pg_stat_get_activity(pg_backend_pid())"
        with session.limit_waits(CONNECT_TIMEOUT_SECONDS):
            session.execute(settings_query, [list(_SESSION_SETTINGS), list(_SESSION_SETTINGS.values())])
            if self._termination_thread:  # Behind a full pooler, that thread may be waiting for this very backend.
                self._terminate_closed_backends(session)
            ((pid, start_time),) = session.execute(backend_query)
            lock_key = None
            if pid != session.info.backend_pid:
                lock_key = secrets.randbits(63)
                session.execute("select pg_advisory_lock(%s)", [lock_key])
        session.backend = Backend(pid, start_time, lock_key)
        session.release_time = time.monotonic()
        session.manager = self

    def read_backend_state(self, backend: Backend) -> BackendState:
        """Probe one backend at a time, so that many waiting statements take one more connection, not one each."""
        request_time = time.monotonic()
        with self._probe_lock:
            if self._unreachable_time > request_time:  # The previous probe has just timed out.
                return BackendState.UNREACHABLE
            try:
                with self.connect() as session:
                    return _query_backend_state(session, backend)
            except psycopg.errors.ConnectionTimeout:
                self._unreachable_time = time.monotonic()
                return BackendState.UNREACHABLE
            except psycopg.Error:
                return BackendState.UNKNOWN

    def record_closed_backend(self, backend: Backend) -> None:
        with self._termination_lock:
            self._closed_backends.append(backend)

    def terminate_orphans(self) -> None:
        """In the background, terminate the backends that have not seen their sessions close, and may hold locks."""
        with self._termination_lock:
            if self._termination_thread is None:
                self._termination_thread = _start_thread(self._run_terminations)

    def close(self) -> None:
        self._stopped.set()
        thread = self._termination_thread
        if thread:
            thread.join(timeout=1)

    def _run_terminations(self) -> None:
        while True:
            with self._termination_lock:
                if not self._closed_backends:
                    self._termination_thread = None
                    return
            try:
                with self.connect() as session, session.limit_waits(CONNECT_TIMEOUT_SECONDS):
                    self._terminate_closed_backends(session)
            except psycopg.Error:
                if self._stopped.wait(TERMINATION_RETRY_SECONDS):
                    return

    def _terminate_closed_backends(self, session: Session) -> None:
        query = f"select pg_terminate_backend(pid) from {_BACKEND_ROW} and pid <> pg_backend_pid()"
        with self._termination_lock:
            backends = set(self._closed_backends)
        for backend in backends:
            try:
                session.execute(query, backend._asdict())
            except psycopg.errors.InsufficientPrivilege as error:
                log.warning("Cannot terminate the orphaned Postgres backend %d: %s", backend.pid, error)
            with self._termination_lock, suppress(ValueError):
                self._closed_backends.remove(backend)


def _read_backend_pid(session: Session) -> int:
    with session.limit_waits(CONNECT_TIMEOUT_SECONDS):
        ((backend_pid,),) = session.execute("select pg_backend_pid()", prepare=False)
    return int(backend_pid)


def _query_backend_state(session: Session, backend: Backend) -> BackendState:
    query = f"select state, wait_event_type, wait_event from {_BACKEND_ROW}"
    try:
        with session.limit_waits(CONNECT_TIMEOUT_SECONDS):
            row = session.execute(query, backend._asdict()).fetchone()
    except psycopg.errors.ConnectionTimeout:  # A pooler has no free backend.
        return BackendState.UNKNOWN
    match row:
        case None:
            return BackendState.TERMINATED
        case ("active", _, "ClientRead"):
            return BackendState.RECEIVING
        case (_, _, "ClientRead" | "ClientWrite"):
            return BackendState.WAITING_FOR_CLIENT
        case (_, "Lock", _):
            return BackendState.WAITING_FOR_LOCK
    return BackendState.EXECUTING


def _start_thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="postgres-sessions", daemon=True)
    thread.start()
    return thread
