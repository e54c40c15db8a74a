"""The Postgres connection pool, migrations, advisory locks, and helpers for bulk parameters and results."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from importlib import resources
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg.rows import TupleRow
from psycopg.types.json import Json
from psycopg_pool import ConnectionPool

from lineartag.errors import LinearTagError, UnavailableError
from lineartag.runtime.logs import current_trace
from lineartag.storage.backends.postgres_sessions import CONNECT_TIMEOUT_SECONDS, Session, SessionManager

Connection = psycopg.Connection[TupleRow]
Parameters = Sequence[Any] | Mapping[str, Any] | None
P = ParamSpec("P")
T = TypeVar("T")

POOL_SIZE = 16
# Enough to take a free connection, so that a call can clean up after its deadline.
MIN_WAIT_SECONDS = 0.01
# A connection that has been idle for longer is tested before it is used, and replaced if it does not answer in time.
IDLE_CHECK_SECONDS = 1
IDLE_CHECK_TIMEOUT_SECONDS = 1
# How often the pool closes one unused connection. Behind a pooler, another client may be waiting for it.
MAX_IDLE_SECONDS = 600
MAX_IDLE_SECONDS_BEHIND_POOLER = 2
# A backup or an export stops reading while its output is blocked, which is no reason for the server to disconnect.
_NO_SEND_TIMEOUT = "set local tcp_user_timeout = 0"
RESTORED_MESSAGE = "The database has been restored from a backup, and the services are starting again."


class AdvisoryLock(IntEnum):
    """Keys of advisory locks. The high bytes spell LTAG, to avoid collisions with the keys of other programs."""

    MIGRATION = 0x4C544147_01
    PUBLISHING = 0x4C544147_02
    VERSIONS = 0x4C544147_03
    SCHEDULE = 0x4C544147_05


class Database:
    """A connection pool. Creating one applies the pending migrations, and outages raise UnavailableError."""

    def __init__(self, url: str, pool_size: int = POOL_SIZE) -> None:
        self.pool_size = pool_size
        self._sessions = SessionManager(url)
        # A direct connection fails at once with the cause, whereas the pool would only time out.
        with translate_postgres_errors(), self._sessions.connect() as connection:
            is_behind_pooler = self._sessions.detect_pooler(connection)
            self._sessions.configure(connection)
            apply_migrations(connection)
            self.site_id = read_site_id(connection)
        self._pool = ConnectionPool(
            connection_class=Session,
            kwargs=self._sessions.connection_options,
            min_size=0,
            max_size=pool_size,
            max_idle=MAX_IDLE_SECONDS_BEHIND_POOLER if is_behind_pooler else MAX_IDLE_SECONDS,
            # Without this the pool backs off for minutes, long after Postgres has recovered.
            reconnect_timeout=2,
            configure=self._sessions.configure,
            open=True,
        )

    @contextmanager
    def connection(self, wait_seconds: float = CONNECT_TIMEOUT_SECONDS) -> Iterator[Connection]:
        """Yield a pooled connection in autocommit mode.

        Args:
            wait_seconds: The longest wait for a free connection. The deadline of the current gRPC call, if there is
                one, also ends this wait, and cancels a statement.
        """
        with translate_postgres_errors():
            session = self._acquire_session(wait_seconds)
            try:
                with session:
                    yield session
            finally:
                self._release_session(session)

    def run_query(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Return `query(connection, *args, **kwargs)`, with a pooled connection in autocommit mode."""
        with self.connection() as connection:
            return query(connection, *args, **kwargs)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Yield a connection in a transaction that commits when the block ends."""
        with self.connection() as connection, connection.transaction():
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Yield a connection in a read-only transaction at the repeatable read isolation level."""
        with self.transaction() as connection:
            connection.execute("set transaction isolation level repeatable read, read only; " + _NO_SEND_TIMEOUT)
            yield connection

    @contextmanager
    def hold_lock(self, lock: AdvisoryLock) -> Iterator[Connection]:
        """Yield a connection that holds `lock` across transactions. A crash releases it, as it is session-level."""
        with self.connection() as connection:
            connection.execute("select pg_advisory_lock(%s)", [lock.value])
            try:
                yield connection
            finally:
                if not connection.broken:  # Otherwise this statement's error would hide the original one.
                    connection.execute("select pg_advisory_unlock(%s)", [lock.value])

    def close(self) -> None:
        self._pool.close(timeout=1)
        self._sessions.close()

    def _acquire_session(self, wait_seconds: float) -> Session:
        trace = current_trace.get()
        if trace:
            wait_seconds = min(wait_seconds, max(trace.get_remaining_seconds(), MIN_WAIT_SECONDS))
        deadline = time.monotonic() + wait_seconds
        while True:
            session = self._pool.getconn(deadline - time.monotonic())
            try:
                if time.monotonic() - session.release_time > IDLE_CHECK_SECONDS:
                    with session.limit_waits(IDLE_CHECK_TIMEOUT_SECONDS):
                        self._pool.check_connection(session)
            except BaseException as error:
                self._release_session(session)
                if not isinstance(error, psycopg.OperationalError):
                    raise
            else:
                return session

    def _release_session(self, session: Session) -> None:
        session.release_time = time.monotonic()
        if session.broken:  # The idle connections are probably dead too.
            self._sessions.record_closed_backend(session.backend)
            self._pool.drain()
            self._sessions.terminate_orphans()
        self._pool.putconn(session)


def read_site_id(connection: Connection) -> str:
    """Return the id that prefixes this deployment's Redis keys, queues and cached models. A restore changes it."""
    return str(fetch_value(connection, "select id from site").hex[:12])


def apply_migrations(connection: Connection, only: Collection[str] | None = None) -> None:
    """Apply the pending scripts in `storage/migrations` in one transaction. Concurrent callers wait for it.

    Args:
        only: The file names to apply, as when a backup's schema is recreated. By default, all.
    """
    scripts = sorted((resources.files("lineartag.storage") / "migrations").iterdir(), key=lambda script: script.name)
    with connection.transaction():
        acquire_lock(connection, AdvisoryLock.MIGRATION)
        connection.execute("create table if not exists lineartag_migrations (name text primary key)")
        applied = set(fetch_column(connection, "select name from lineartag_migrations"))
        unknown = applied.union(only or ()) - {script.name for script in scripts}
        if unknown:
            raise LinearTagError(f"The database is from a newer LinearTag ({max(unknown)}). Upgrade this one.")
        for script in scripts:
            if script.name not in applied and (only is None or script.name in only):
                try:
                    connection.execute(script.read_bytes())
                except psycopg.errors.DuplicateTable as error:
                    raise LinearTagError(f"LinearTag needs a database of its own: {error}") from None
                connection.execute("insert into lineartag_migrations values (%s)", [script.name])


def acquire_lock(connection: Connection, lock: AdvisoryLock) -> None:
    """Wait for `lock`, and hold it until the transaction ends."""
    connection.execute("select pg_advisory_xact_lock(%s)", [lock.value])


def try_acquire_lock(connection: Connection, lock: AdvisoryLock) -> bool:
    """Hold `lock` until the transaction ends. Return False at once if another session holds it."""
    return bool(fetch_value(connection, "select pg_try_advisory_xact_lock(%s)", [lock.value]))


def fetch_value(connection: Connection, query: str, parameters: Parameters = None) -> Any:
    """Return the first column of the first row, or None if there is no row."""
    row = connection.execute(query, parameters, binary=True).fetchone()
    return row[0] if row else None


def fetch_column(connection: Connection, query: str, parameters: Parameters = None, **options: Any) -> list[Any]:
    """Return the values of the result's only column. `options` are those of `Connection.execute`."""
    return [value for (value,) in connection.execute(query, parameters, **options).fetchall()]


def fetch_dict(connection: Connection, query: str, parameters: Parameters = None, **options: Any) -> dict[Any, Any]:
    """Return a map from the result's first column to its second. `options` are those of `Connection.execute`."""
    return dict(connection.execute(query, parameters, **options).fetchall())


def to_json_param(value: object) -> Json:
    """Return `value` as one JSON parameter, which for many rows is much faster than adapting each field."""
    return Json(value, dumps=msgspec.json.encode)


def to_array_param(keys: Iterable[int] | NDArray[np.integer[Any]]) -> str:
    """Return `keys` as an array literal, which the query must cast with ::bigint[] or ::integer[]."""
    return "{" + ",".join(map(str, keys.tolist() if isinstance(keys, np.ndarray) else keys)) + "}"


def read_columns(
    connection: Connection, columns: Mapping[str, str], source: str, parameters: Sequence[Any] = ()
) -> list[NDArray[Any]]:
    """Return one array for each of `columns`, without creating a Python object for each row.

    Args:
        columns: A map from SQL expression to numeric Postgres type, such as int4 or float8.
        source: The query's text after FROM, with placeholders for `parameters`.
    """
    row_dtype = np.dtype([("", f">{kind[0]}{kind[-1]}") for kind in columns.values()])
    row = " || ".join(f"{kind}send(({expression})::{kind})" for expression, kind in columns.items())
    # Not prepared: the best plan depends on how many keys the parameters hold.
    cursor = connection.execute(f"select string_agg({row}, '') from {source}", parameters, binary=True, prepare=False)
    rows = np.frombuffer(cursor.fetchall()[0][0] or b"", row_dtype)
    return [rows[name].astype(row_dtype[name].newbyteorder("=")) for name in row_dtype.names or ()]


def iter_chunks(values: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (values[start : start + size] for start in range(0, len(values), size))


@contextmanager
def translate_postgres_errors() -> Iterator[None]:
    """Raise UnavailableError for an outage, and LinearTagError for a missing privilege."""
    try:
        yield
    except psycopg.errors.ProgramLimitExceeded:  # An OperationalError, but a retry would fail too.
        raise
    except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction) as error:
        raise UnavailableError(f"Postgres is unavailable: {str(error).splitlines()[0]}") from error
    except psycopg.errors.InsufficientPrivilege as error:
        raise LinearTagError(f"LinearTag's Postgres user must own its database: {error.diag.message_primary}") from None
