"""Writes the passwords and settings that the services in compose.yaml share. Its argument is the output directory."""

import sys
from pathlib import Path

import msgspec

from lineartag.runtime.atomic_files import write_private_file
from lineartag.stack.databases import DatabaseCredentials


def write_secrets(directory: Path) -> None:
    """Write the files. The first call generates the passwords, and later calls reuse them."""
    credentials = DatabaseCredentials.load(directory)
    credentials.postgres_port = 5432
    credentials.redis_port = 6379
    credentials.save(directory)
    settings = {"postgres_url": credentials.build_postgres_url("postgres"), "address": "recommender:50051"}
    settings |= credentials.build_redis_settings("redis")
    lines = [name.encode() + b" = " + msgspec.json.encode(value) for name, value in settings.items()]
    write_private_file(directory / "settings.toml", b"\n".join(lines))
    write_private_file(directory / "postgres-password", credentials.postgres_password.encode())
    write_private_file(directory / "valkey.conf", credentials.build_valkey_config("0.0.0.0"))


if __name__ == "__main__":
    write_secrets(Path(sys.argv[1]))
