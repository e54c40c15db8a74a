"""Dropped connections, deadlines and PgBouncer."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest

from lineartag.errors import LinearTagError, UnavailableError
from lineartag.runtime.logs import Trace, current_trace
from lineartag.storage.backends import postgres, postgres_sessions
from lineartag.storage.backends.postgres import AdvisoryLock, Database, acquire_lock, fetch_value, try_acquire_lock
from proxies import TcpProxy
from servers import PGBOUNCER, PgBouncer
from support import wait_until

pytestmark = pytest.mark.timeout(60)
needs_pgbouncer = pytest.mark.skipif(not PGBOUNCER, reason="pgbouncer is not installed")


@pytest.fixture(autouse=True)
def _shorten_probe_interval(monkeypatch):
    monkeypatch.setattr(postgres_sessions, "MIN_PROBE_INTERVAL_SECONDS", 0.3)


@pytest.fixture
def proxy(store):
    with TcpProxy(store.settings.postgres_url) as proxy:
        yield proxy


@pytest.fixture
def database(proxy):
    with closing(Database(proxy.url, pool_size=2)) as database:
        yield database


class DeadlineTrace(Trace):
    def __init__(self, timeout_seconds):
        super().__init__([])
        self._deadline = time.monotonic() + timeout_seconds

    def get_remaining_seconds(self):
        return self._deadline - time.monotonic()


@contextmanager
def call_with_deadline(timeout_seconds):
    token = current_trace.set(DeadlineTrace(timeout_seconds))
    try:
        yield
    finally:
        current_trace.reset(token)


def select_value(database, query):
    with database.connection() as connection:
        return fetch_value(connection, query)


def is_publishing_lock_free(store):
    with store.database.transaction() as transaction:
        return try_acquire_lock(transaction, AdvisoryLock.PUBLISHING)


def count_backends(store, condition):
    query = f"select count(*) from pg_stat_activity where datname = current_database() and {condition}"
    return select_value(store.database, query)


def test_a_statement_on_a_dropped_connection_fails_and_its_locks_are_released(store, proxy, database):
    def execute_under_lock():
        with database.hold_lock(AdvisoryLock.PUBLISHING) as connection:
            proxy.blackhole_connections()
            connection.execute("select 1")

    with pytest.raises(UnavailableError, match="silently dropped"):
        execute_under_lock()
    wait_until(lambda: is_publishing_lock_free(store))
    assert select_value(database, "select 1") == 1


def test_a_statement_whose_reply_is_dropped_fails(store, proxy, database):
    with ThreadPoolExecutor() as executor, store.database.hold_lock(AdvisoryLock.SCHEDULE) as holder:
        waiter = executor.submit(select_value, database, f"select pg_advisory_xact_lock({AdvisoryLock.SCHEDULE.value})")
        wait_until(lambda: count_backends(store, "wait_event_type = 'Lock'"))
        proxy.blackhole_connections()
        holder.execute("select pg_advisory_unlock_all()")
        with pytest.raises(UnavailableError, match="silently dropped"):
            waiter.result()


def test_a_dropped_copy_fails(proxy, database, monkeypatch):
    monkeypatch.setattr(postgres_sessions, "SILENCE_TIMEOUT_SECONDS", 0.5)

    def copy_rows():
        with database.transaction() as transaction:
            transaction.execute("create temporary table numbers (number integer)")
            with transaction.cursor().copy("copy numbers from stdin") as copy:
                proxy.blackhole_connections()
                copy.write("1\n")

    with pytest.raises(UnavailableError, match="silently dropped"):
        copy_rows()


def test_dropped_idle_connections_are_replaced_and_terminated(store, proxy, database, monkeypatch):
    with database.connection() as first, database.connection() as second:
        backend_pids = (first.info.backend_pid, second.info.backend_pid)
    proxy.blackhole_connections()
    monkeypatch.setattr(postgres, "IDLE_CHECK_SECONDS", 0)
    assert select_value(database, "select 1") == 1
    wait_until(lambda: count_backends(store, f"pid in {backend_pids}") == 0)


def test_a_statement_fails_if_new_connections_are_dropped_too(proxy, monkeypatch):
    monkeypatch.setattr(postgres_sessions, "SILENCE_TIMEOUT_SECONDS", 0)

    def execute_statement():
        with database.connection() as connection:
            proxy.switch_target(f"//127.0.0.1:{silent_server.getsockname()[1]}")
            proxy.blackhole_connections()
            connection.execute("select 1")

    with (
        socket.create_server(("127.0.0.1", 0)) as silent_server,
        closing(Database(f"{proxy.url}?connect_timeout=2")) as database,
        pytest.raises(UnavailableError, match="silently dropped"),
    ):
        execute_statement()


def test_a_long_statement_does_not_time_out(database, monkeypatch):
    monkeypatch.setattr(postgres_sessions, "SILENCE_TIMEOUT_SECONDS", 0.1)
    assert select_value(database, "select 7 from pg_sleep(2)") == 7


def test_the_server_checks_for_dead_clients(database):
    assert select_value(database, "show tcp_keepalives_idle") == "4"
    assert select_value(database, "show tcp_user_timeout") == "20000"
    with database.snapshot() as snapshot:
        assert fetch_value(snapshot, "show tcp_user_timeout") == "0"


def test_the_deadline_cancels_a_statement_and_keeps_its_connection(database):
    backend_pid = select_value(database, "select pg_backend_pid()")
    with call_with_deadline(0.2), pytest.raises(UnavailableError, match="cancel"):
        select_value(database, "select pg_sleep(600)")
    assert select_value(database, "select pg_backend_pid()") == backend_pid


def test_the_deadline_ends_a_wait_on_a_dropped_connection_and_releases_its_locks(store, proxy, database):
    def execute_under_lock():
        with database.transaction() as transaction, call_with_deadline(0):
            acquire_lock(transaction, AdvisoryLock.PUBLISHING)
            proxy.blackhole_connections()
            transaction.execute("select 1")

    with pytest.raises(UnavailableError, match="deadline"):
        execute_under_lock()
    wait_until(lambda: is_publishing_lock_free(store))


def test_the_deadline_ends_a_wait_for_the_pool(database):
    with (
        database.connection(),
        database.connection(),
        call_with_deadline(0.1),
        pytest.raises(UnavailableError, match="couldn't get a connection"),
        database.connection(wait_seconds=600),
    ):
        pass


@needs_pgbouncer
@pytest.mark.parametrize(
    "options",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "default_pool_size": 1},
        {"pool_mode": "transaction", "server_round_robin": 1},
        {"pool_mode": "statement"},
    ],
    ids=str,
)
def test_pgbouncer_is_rejected_if_it_shares_backends(new_servers, tmp_path, options):
    def connect(url):
        with pytest.raises(LinearTagError, match=r"PgBouncer.*pool_mode = session"):
            Database(url)

    with PgBouncer(tmp_path, new_servers()["postgres_url"], **options) as pgbouncer, ThreadPoolExecutor(8) as executor:
        connect(pgbouncer.url)
        list(executor.map(connect, [pgbouncer.url] * 16))
        connect(pgbouncer.url)
        with psycopg.connect(pgbouncer.url, autocommit=True) as connection:
            assert fetch_value(connection, "select to_regclass('lineartag_migrations')") is None


@needs_pgbouncer
def test_pgbouncer_works_in_session_mode(store, tmp_path):
    with PgBouncer(tmp_path, store.settings.postgres_url) as pgbouncer, closing(Database(pgbouncer.url)) as database:
        with database.hold_lock(AdvisoryLock.PUBLISHING), database.transaction() as transaction:
            assert not try_acquire_lock(transaction, AdvisoryLock.PUBLISHING)
        assert select_value(database, "select 7 from pg_sleep(1.5)") == 7


@needs_pgbouncer
def test_behind_pgbouncer_an_orphaned_backend_is_terminated_and_a_reused_one_is_not(store, tmp_path):
    def execute_under_lock():
        with database.hold_lock(AdvisoryLock.PUBLISHING) as connection:
            proxy.blackhole_connections()
            connection.execute("select 1")

    with (
        PgBouncer(tmp_path, store.settings.postgres_url) as pgbouncer,
        TcpProxy(pgbouncer.url) as proxy,
        closing(Database(proxy.url)) as database,
        psycopg.connect(pgbouncer.url, autocommit=True) as other_client,
    ):
        backend_pid = fetch_value(other_client, "select pg_backend_pid()")  # That of the connection that migrated.
        with pytest.raises(UnavailableError, match="silently dropped"):
            execute_under_lock()
        wait_until(lambda: is_publishing_lock_free(store))
        assert fetch_value(other_client, "select pg_backend_pid()") == backend_pid


@needs_pgbouncer
def test_one_free_backend_of_pgbouncer_is_enough_to_replace_dropped_connections(store, tmp_path, monkeypatch):
    with (
        PgBouncer(tmp_path, store.settings.postgres_url, default_pool_size=4) as pgbouncer,
        TcpProxy(pgbouncer.url) as proxy,
        closing(Database(proxy.url, pool_size=3)) as database,
    ):
        with database.connection(), database.connection(), database.connection():
            proxy.blackhole_connections()
        monkeypatch.setattr(postgres, "IDLE_CHECK_SECONDS", 0)
        with database.connection() as first, database.connection() as second, database.connection() as third:
            assert [fetch_value(connection, "select 1") for connection in (first, second, third)] == [1, 1, 1]
