"""Starting and stopping the local stack, and the ports and passwords that it exposes."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest
import redis

from lineartag.runtime.ports import choose_ports
from lineartag.runtime.settings import Settings
from lineartag.stack.databases import prepare_databases
from support import Stack, wait_until


def filter_running(pids):
    return [pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE]


def test_servers_listen_on_loopback_and_require_passwords(demo):
    processes = [psutil.Process(pid) for pid in demo.run_json("status")["processes"].values()]
    connections = [connection for process in processes for connection in process.net_connections()]
    addresses = [connection.laddr.ip for connection in connections if connection.status == "LISTEN"]
    assert [address.removeprefix("::ffff:") for address in addresses] == ["127.0.0.1"] * 4
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(demo.get_url("postgres"), password="wrong")
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url("redis://" + demo.get_url("redis").partition("@")[2]).ping()


def test_passwords_are_only_in_private_files(demo):
    passwords = [urlsplit(demo.get_url(server)).password.encode() for server in ("postgres", "redis")]
    paths = [path for path in demo.home.rglob("*") if path.is_file() and demo.home / "postgres" not in path.parents]
    secret_paths = [path for path in paths if any(password in path.read_bytes() for password in passwords)]
    assert {path.name for path in secret_paths} == {"access.json", "stack.json", "valkey.conf"}
    assert {path.stat().st_mode & 0o777 for path in secret_paths} == {0o600}


@pytest.mark.parametrize("setting", ["grpc_port", "web_port"])
def test_up_names_the_port_in_use(demo, tmp_path, setting):
    port = demo.read_state_file()["settings"][setting]
    error = Stack(tmp_path, **{setting: port}).run("up", "--detach", status=1).stderr
    assert f"Port {port} is in use. Set LINEARTAG_{setting.upper()}" in error


def test_up_rejects_data_directory_in_use(demo):
    assert "already running" in demo.run("up", status=1).stderr


def test_up_rejects_unusable_data_directory(tmp_path):
    (tmp_path / "home").touch()
    stack = Stack(tmp_path / "home")
    stack.environment["LINEARTAG_SETTINGS"] = os.devnull
    assert "Set LINEARTAG_HOME to a writable directory" in stack.run("up", status=1).stderr


def test_default_web_port_falls_back_when_in_use():
    defaults = Settings(grpc_port=0)
    messages = []
    with ExitStack() as cleanup:
        with suppress(OSError):  # Another program may have bound it already.
            cleanup.enter_context(socket.create_server(("127.0.0.1", defaults.web_port)))
        settings = choose_ports(defaults, messages.append)
    assert settings.web_port not in (0, defaults.web_port, settings.grpc_port)
    assert messages == [f"Port 8080 is in use, so the web page uses {settings.web_port}"]


def test_databases_avoid_the_ports_that_were_chosen_for_the_services(tmp_path):
    def get_database_ports(settings):
        prepared, _ = prepare_databases(settings, tmp_path, print)
        return [urlsplit(url).port for url in (prepared.postgres_url, prepared.redis_url)]

    previous_ports = get_database_ports(Settings())
    assert get_database_ports(Settings()) == previous_ports
    ports = get_database_ports(Settings(grpc_port=previous_ports[0], web_port=previous_ports[1]))
    assert len({*ports, *previous_ports}) == 4


def test_up_and_status_print_web_url(demo):
    url = demo.run_json("status")["web"]
    assert f"{url}/#/recommended?user=demo&token=" in demo.startup_output
    assert demo.sign_in_link.startswith(f"{url}/#/?token=")
    assert url in demo.run("status").stdout
    demo.run("health", "web")


def test_authentication_error_omits_database_password(demo, tmp_path):
    postgres_url = demo.get_url("postgres").replace("lineartag:", "lineartag:s3cret")
    error = Stack(tmp_path, postgres_url=postgres_url, redis_url=demo.get_url("redis")).run("up", status=1).stderr
    assert "password authentication failed" in error
    assert "s3cret" not in error


def test_data_survives_ctrl_c_and_supervisor_crash(tmp_path):
    stack = Stack(tmp_path / "home")
    contents = {
        "items": "item,title\n007,Goldfinger\n7,Seven\n",
        "tags": "item,tag\n007,spies\n7,crime\n",
        "ratings": "user,item,rating\nann,7,4\nbob,007,2\n",
    }
    command = stack.build_command("up")
    try:
        with subprocess.Popen(command, env=stack.environment, stdout=subprocess.PIPE, text=True) as supervisor:
            try:
                assert "Ctrl-C" in supervisor.stdout.readline()
                pids = stack.run_json("status")["processes"].values()
                for kind, content in contents.items():
                    (tmp_path / "file.csv").write_text(content)
                    stack.run("import", kind, tmp_path / "file.csv")
                items = stack.run_json("recommend", "ann")["items"]
                assert [(item["title"], item["tags"]) for item in items] == [("Goldfinger", ["spies"])]
            finally:
                supervisor.send_signal(signal.SIGINT)
        assert supervisor.returncode == 0
        assert filter_running(pids) == []

        stack.run("up", "--detach")
        orphans = stack.run_json("status")["processes"]
        os.kill(orphans["up"], signal.SIGKILL)
        wait_until(lambda: not filter_running([orphans["up"]]))
        with Stack(stack.home, refit_minutes=0.001).running() as restarted:
            assert restarted.recommend_ids("ann") == ["007"]
            assert filter_running(orphans.values()) == []
            wait_until(lambda: restarted.client.recommend("ann").model_version == 1)  # The scheduled refit.
    finally:
        stack.run("down")
