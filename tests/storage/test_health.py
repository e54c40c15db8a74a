"""How `health` and `status` report stalled processes and full disks."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from click.testing import CliRunner

from disks import MOUNT_REFUSED, fill_disk, mount_tmpfs
from lineartag.application import service
from lineartag.application.service import RetryLoop
from lineartag.application.status.diagnosis import find_problems
from lineartag.cli import main
from lineartag.errors import UnavailableError
from lineartag.runtime import watchdog
from lineartag.runtime.settings import Settings
from lineartag.runtime.watchdog import get_stall_reason, watch_progress
from lineartag.storage.admin.heartbeats import read_healthy_processes, write_heartbeat
from lineartag.storage.store import Store
from servers import accepts_connections, prepare_servers, run_server
from support import wait_until


def run_command(store, *arguments):
    environment = {"LINEARTAG_POSTGRES_URL": store.settings.postgres_url}
    environment["LINEARTAG_REDIS_URL"] = store.settings.redis_url
    return CliRunner().invoke(main, arguments, env=environment)


def test_health_fails_while_the_work_loop_hangs(store):
    with watch_progress(0.05):
        wait_until(get_stall_reason)
        write_heartbeat(store.redis, "tagger", get_stall_reason())
    result = run_command(store, "health", "tagger")
    assert (result.exit_code, read_healthy_processes(store.redis)) == (1, [])
    assert "is running, but its work loop has hung" in result.stderr
    (problem,) = [problem for problem in find_problems(store) if problem.startswith("tagger")]
    assert "has hung" in problem
    assert 'lineartag_stalled_processes{service="tagger"} 1' in run_command(store, "metrics").stdout

    write_heartbeat(store.redis, "tagger", get_stall_reason())
    assert run_command(store, "health", "tagger").exit_code == 0


def test_a_loop_that_keeps_failing_is_stalled_until_it_succeeds(monkeypatch):
    monkeypatch.setattr(watchdog, "FAILURE_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(service, "RETRY_SECONDS", 0.01)
    retry_loop = RetryLoop()
    with watch_progress(600):
        with retry_loop.suppress_and_backoff():
            raise UnavailableError("The broker is unavailable")
        assert get_stall_reason() == "its work loop keeps failing: The broker is unavailable"
        with retry_loop.suppress_and_backoff():
            pass
        assert get_stall_reason() == ""


def test_a_long_statement_is_progress(store):
    with store.database.connection() as connection, watch_progress(600) as watch:
        start_time = time.monotonic()

        def cancel_after_progress():
            try:
                return wait_until(lambda: watch.progress_time > start_time + 1)
            finally:
                connection.cancel_safe()

        with ThreadPoolExecutor(1) as executor:
            has_progress = executor.submit(cancel_after_progress)
            with pytest.raises(psycopg.errors.QueryCanceled):
                connection.execute("select pg_sleep(120)")
        assert has_progress.result()


@pytest.fixture
def disk(tmp_path):
    with mount_tmpfs(tmp_path / "disk") as is_mounted:
        if not is_mounted:
            pytest.skip(MOUNT_REFUSED)
        yield tmp_path / "disk"


def test_status_names_a_full_data_directory(store, disk, monkeypatch):
    def get_first_problem():
        return json.loads(run_command(store, "status", "--json").stdout)["problems"][0]

    monkeypatch.setenv("LINEARTAG_HOME", str(disk))
    with fill_disk(disk):
        assert get_first_problem().startswith(f"The disk of {disk} is full")
    assert "disk" not in get_first_problem()


def test_status_names_the_full_disk_of_a_postgres_on_another_host(store, disk):
    urls, commands = prepare_servers(disk)
    with run_server(commands["postgres"]):
        wait_until(lambda: accepts_connections(urls.postgres_url))
        with Store(Settings(postgres_url=urls.postgres_url, redis_url=store.settings.redis_url)) as remote_store:
            with fill_disk(disk):
                result = run_command(remote_store, "status")
            assert result.exit_code == 1
            assert result.stdout.startswith("Problem    The disk of Postgres is full")
            assert "disk" not in run_command(remote_store, "status").stdout
