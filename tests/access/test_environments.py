"""The environment of each supervised process, and running without a writable home directory."""

import os
import subprocess
import sys
from urllib.parse import urlsplit

import psutil

from lineartag.runtime.settings import Settings, load_settings
from lineartag.stack.environments import build_service_environment

KERNEL_MODULE = """
from numba import types
from lineartag.numerics.numba_signatures import compile_kernel

@compile_kernel(types.intp)
def double(value):
    return 2 * value

print(double(21))
"""


def test_web_and_redis_get_no_database_password(demo):
    passwords = [urlsplit(demo.get_url(server)).password for server in ("postgres", "redis")]
    for name, pid in demo.run_json("status")["processes"].items():
        process = psutil.Process(pid)
        assert not any(password in " ".join(process.cmdline()) for password in passwords), name
    assert not any(password in str(psutil.Process(demo.get_pid("web")).environ()) for password in passwords)
    assert not any(name.startswith("LINEARTAG_") for name in psutil.Process(demo.get_pid("redis")).environ())


def test_services_load_only_the_secrets_that_they_need(demo, monkeypatch, tmp_path):
    urls = {"postgres_url": "postgresql://:pg-secret@db", "redis_url": "redis://:cache-secret@cache"}
    settings = Settings(**urls, broker_url="redis://:broker-secret@broker", key="key-secret")
    (tmp_path / "settings.toml").write_text('key = "file-secret"')
    monkeypatch.setenv("LINEARTAG_SETTINGS", str(tmp_path / "settings.toml"))
    monkeypatch.setenv("LINEARTAG_HOME", str(demo.home))  # Its stack.json has passwords too.
    monkeypatch.setenv("LINEARTAG_KEY", "key-secret")
    monkeypatch.setenv("PGPASSWORD", "libpq-secret")
    assert "secret" not in str(build_service_environment("web", settings).values()).replace(str(demo.home), "")
    for service, expected_secrets in (
        ("web", set()),
        ("crawler", {"postgres_url", "redis_url"}),
        ("trainer", {"postgres_url", "redis_url", "broker_url"}),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", build_service_environment(service, settings))
            loaded = load_settings()
        assert {name for name in (*urls, "broker_url", "key") if getattr(loaded, name)} == expected_secrets


def test_data_directory_entries_are_private(demo):
    assert [path.name for path in demo.home.iterdir() if path.stat().st_mode & 0o077] == []


def test_kernels_compile_without_a_writable_cache_directory(tmp_path):
    # Even root cannot create a directory where a file exists.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "module.py").write_text(KERNEL_MODULE)
    environment = os.environ | {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull}
    assert subprocess.check_output([sys.executable, tmp_path / "module.py"], env=environment, text=True) == "42\n"


def test_services_cache_in_the_data_directory_if_home_is_not_writable(monkeypatch):
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    environment = build_service_environment("recommender", Settings())
    assert environment["XDG_CACHE_HOME"] == f"{environment['LINEARTAG_HOME']}/cache"
