"""Standalone Postgres, Valkey and PgBouncer servers, like those that an operator supplies."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil
import psycopg
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from lineartag.runtime.ports import find_free_port
from lineartag.runtime.settings import Settings
from lineartag.stack.binaries import install_binaries
from lineartag.stack.control import DATABASE_SIGNALS
from lineartag.stack.databases import prepare_databases
from support import wait_until

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def prepare_servers(directory):
    """Return settings with the servers' URLs, and their commands by name. Passwords are in directory/access.json."""
    directory.mkdir(exist_ok=True)
    settings, commands = prepare_databases(Settings(), directory, print)
    return settings, {command.name: command for command in commands}


@contextmanager
def run_server(command, *arguments):
    with subprocess.Popen([*command.arguments, *map(str, arguments)], **command.options) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.send_signal(DATABASE_SIGNALS[command.name])


def write_postgres_file(data_directory, name, content):
    (path := data_directory / name).write_bytes(content)
    path.chmod(0o600)
    os.chown(path, data_directory.stat().st_uid, data_directory.stat().st_gid)


@contextmanager
def suspend_process(process):
    process.suspend()
    children = process.children(recursive=True)
    try:
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.suspend()
        yield
    finally:
        for member in (*children, process):
            with suppress(psutil.NoSuchProcess):
                member.resume()


def accepts_connections(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


class _Server:
    """A context manager for a server process on a loopback port, which stays the same when it is started again."""

    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.port = find_free_port(0)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()


class ValkeyServer(_Server):
    """Attributes: `url`, and `client`, a redis-py client with every permission."""

    def __init__(self, directory, *options):
        super().__init__(directory)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 1))
        self._options = ["--bind", "127.0.0.1", "--port", self.port, "--repl-diskless-sync-delay", 0, *options]

    def start(self):
        command = [install_binaries(print) / "valkey-server", *map(str, self._options)]
        self.process = subprocess.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)
        wait_until(self._is_ready)

    def replicate(self, primary):
        self.client.replicaof("127.0.0.1", primary.port)
        self._wait_for_sync(primary)

    def fail_over_to(self, replica):
        """Swap roles with `replica`, as a managed service does for maintenance. Open connections stay open."""
        replica._wait_for_sync(self)
        self.client.execute_command("FAILOVER")
        wait_until(lambda: replica.client.info("replication")["role"] == "master")

    def _wait_for_sync(self, primary):
        wait_until(lambda: self.client.info("replication").get("master_link_status") == "up")
        wait_until(lambda: primary.client.info("replication").get("slave0", {}).get("state") == "online")

    def _is_ready(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


class PgBouncer(_Server):
    """A pooler in front of `postgres_url`, with the default configuration but for `options`. Clients use `url`."""

    def __init__(self, directory, postgres_url, **options):
        super().__init__(directory)
        target = urlsplit(postgres_url)
        self.url = target._replace(netloc=f"{target.username}:{target.password}@127.0.0.1:{self.port}").geturl()
        options |= {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        options |= {"auth_type": "plain", "auth_file": "users.txt"}
        lines = ["[databases]", f"* = host=127.0.0.1 port={target.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in options.items()]
        files = {"pgbouncer.ini": "\n".join(lines), "users.txt": f'"{target.username}" "{target.password}"'}
        directory.chmod(0o755)
        for name, content in files.items():
            (directory / name).write_text(content + "\n")
            (directory / name).chmod(0o644)

    def start(self):
        # It refuses to run as root. Popen's `user` would fork, which crashes in a process with gRPC threads.
        user_options = ["--user", "nobody"] if os.geteuid() == 0 else []
        self.process = subprocess.Popen([PGBOUNCER, "--quiet", *user_options, "pgbouncer.ini"], cwd=self.directory)
        wait_until(lambda: accepts_connections(self.url))
