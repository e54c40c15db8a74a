"""Prepares a local Postgres and a local Valkey, each only if the settings have no URL for it."""

import os
import pwd
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from lineartag.errors import LinearTagError
from lineartag.runtime.atomic_files import write_private_file
from lineartag.runtime.ports import LOOPBACK, find_free_port
from lineartag.runtime.settings import Settings
from lineartag.stack.binaries import install_binaries
from lineartag.stack.children import Command
from lineartag.stack.environments import get_runtime_environment

CREDENTIALS_FILE_NAME = "access.json"
POSTGRES_OPTIONS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "shared_buffers": "256MB",
    "work_mem": "32MB",
    "max_wal_size": "2GB",
    "log_line_prefix": "",
    "log_checkpoints": "off",
    "log_min_messages": "fatal",
    # Statements contain users' data.
    "log_min_error_statement": "panic",
}


class DatabaseCredentials(msgspec.Struct):
    """The databases' passwords and ports. They are stored, so that the URLs stay the same while the ports are free."""

    postgres_password: str = msgspec.field(default_factory=lambda: secrets.token_hex(24))
    redis_password: str = msgspec.field(default_factory=lambda: secrets.token_hex(24))
    postgres_port: int = 0
    redis_port: int = 0

    @classmethod
    def load(cls, directory: Path) -> "DatabaseCredentials":
        """Return the credentials stored in `directory`, or new ones if it has none."""
        path = directory / CREDENTIALS_FILE_NAME
        return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()

    def save(self, directory: Path) -> None:
        write_private_file(directory / CREDENTIALS_FILE_NAME, msgspec.json.encode(self))

    def build_postgres_url(self, host: str) -> str:
        return f"postgresql://lineartag:{self.postgres_password}@{host}:{self.postgres_port}/postgres"

    def build_redis_settings(self, host: str) -> dict[str, Any]:
        server = f"redis://:{self.redis_password}@{host}:{self.redis_port}"
        return {"redis_url": f"{server}/0", "broker_url": f"{server}/1", "broker_is_private": True}

    def build_valkey_config(self, bind_address: str) -> bytes:
        # Only queued Celery messages need the snapshot: the rest is rebuilt from Postgres.
        lines = [f"bind {bind_address}", f"port {self.redis_port}", f"requirepass {self.redis_password}", "save 3600 1"]
        lines += ["maxmemory-policy noeviction", "stop-writes-on-bgsave-error no", "loglevel warning"]
        return "\n".join(lines).encode()


def prepare_databases(
    settings: Settings, directory: Path, log: Callable[[str], None]
) -> tuple[Settings, list[Command]]:
    """Install and initialise the local databases that are needed, with their data under `directory`.

    Returns:
        `settings` with the missing database URLs filled in, and the commands that start the servers for those URLs.
    """
    if settings.postgres_url and settings.redis_url:
        return settings, []
    binary_directory = install_binaries(log)
    cluster_directory = directory / "postgres"
    if cluster_directory.exists() and not (directory / CREDENTIALS_FILE_NAME).exists():
        raise LinearTagError(f"{directory / CREDENTIALS_FILE_NAME} is missing. It held the local database's password.")
    credentials = DatabaseCredentials.load(directory)
    reserved_ports = [settings.grpc_port, settings.web_port]
    find_port = partial(find_free_port, reserved_ports=reserved_ports)
    credentials.postgres_port = find_port(credentials.postgres_port) or find_port(0)
    reserved_ports.append(credentials.postgres_port)
    credentials.redis_port = find_port(credentials.redis_port) or find_port(0)
    credentials.save(directory)
    commands = []
    overrides: dict[str, Any] = {}
    if not settings.postgres_url:
        if not cluster_directory.exists():
            log(f"Creating a database in {cluster_directory}")
            _create_cluster(binary_directory / "initdb", cluster_directory, credentials.postgres_password)
        options = POSTGRES_OPTIONS | {"port": credentials.postgres_port}
        commands.append(_build_postgres_command(binary_directory / "postgres", cluster_directory, options))
        overrides["postgres_url"] = credentials.build_postgres_url(LOOPBACK)
    if not settings.redis_url:
        redis_directory = directory / "redis"
        redis_directory.mkdir(mode=0o700, exist_ok=True)
        write_private_file(redis_directory / "valkey.conf", credentials.build_valkey_config(LOOPBACK))
        arguments = [str(binary_directory / "valkey-server"), "valkey.conf"]
        commands.append(Command("redis", arguments, {"cwd": redis_directory, "env": get_runtime_environment()}))
        redis_settings = credentials.build_redis_settings(LOOPBACK)
        overrides |= {"redis_url": redis_settings["redis_url"]} if settings.broker_url else redis_settings
    return msgspec.structs.replace(settings, **overrides), commands


def _create_cluster(initdb_path: Path, cluster_directory: Path, password: str) -> None:
    temporary_directory = cluster_directory.with_name("postgres.partial")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir(mode=0o700)
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as password_file:
        password_file.write(password)
        password_file.flush()
        if os.geteuid() == 0:
            account = _find_unprivileged_account()
            for path in (temporary_directory, password_file.name):
                os.chown(path, account.pw_uid, account.pw_gid)
        # In the C locale, case conversion handles only ASCII.
        locale = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
        options = {"locale": locale, "encoding": "UTF8", "username": "lineartag", "auth": "scram-sha-256"}
        command = _build_postgres_command(initdb_path, temporary_directory, options | {"pwfile": password_file.name})
        result = subprocess.run(command.arguments, capture_output=True, text=True, **command.options)
    if result.returncode:
        raise LinearTagError(f"Cannot create the database: {result.stderr.strip()}")
    temporary_directory.rename(cluster_directory)


def _build_postgres_command(binary: Path, cluster_directory: Path, options: dict[str, Any]) -> Command:
    """Return the command that runs a Postgres binary on `cluster_directory`, as that directory's owner."""
    popen_options: dict[str, Any] = {"cwd": cluster_directory, "env": {"PATH": os.defpath, "LC_ALL": "C"}}
    data_path = str(cluster_directory)
    if os.geteuid() == 0:
        stat = cluster_directory.stat()
        popen_options |= {"user": stat.st_uid, "group": stat.st_gid, "extra_groups": []}
        # The owner may lack permission to traverse root's home directory, which this path avoids.
        data_path = "/proc/self/cwd"
    flags = [f"--{name}={value}" for name, value in options.items()]
    return Command(binary.name, [str(binary), "-D", data_path, *flags], popen_options)


def _find_unprivileged_account() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")
