"""The `lineartag-client` distribution, installed from its sdist with the minimum version of each dependency."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT_DIRECTORY = ROOT / "clients" / "python"
PROJECT = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())["project"]
UV = shutil.which("uv") or ROOT / ".uv" / "bin" / "uv"
MAX_INSTALLED_BYTES = 60_000_000

IMPORT_PROGRAM = """
import importlib, importlib.metadata, json, pkgutil
import lineartag

for module in pkgutil.walk_packages(lineartag.__path__, "lineartag."):
    importlib.import_module(module.name)
print(json.dumps({package.name: package.version for package in importlib.metadata.distributions()}))
"""
CALL_PROGRAM = """
import json
from datetime import timedelta
from lineartag.client import Client, Item
from lineartag.errors import NotFoundError

with Client() as client:
    item_filter = {"all_tags": "western", "max_age": timedelta(days=1)}
    items = [entry.item for entry in client.recommend("demo", 3, filter=item_filter).recommendations]
    matches = ["western" in [tag.name for tag in item.tags] for item in items]
    client.write_items([Item(id="slim-client", hidden=True, attributes={"year": 1972, "cast": ["Banionis"]})])
    year = client.get_item("slim-client").attributes["year"]
    client.delete_items("slim-client")
    try:
        client.rate("demo", "no-such-item", 5)
    except NotFoundError as error:
        print(json.dumps({"matches": matches, "year": year, "fields": list(error.fields)}))
"""


def run_uv(*arguments):
    subprocess.run([UV, "--system-certs", "--quiet", *arguments], check=True)


def run_program(virtual_environment, program, variables):
    """Run `program` in isolated mode, which ignores PYTHONPATH, and return the JSON that it prints."""
    command = [virtual_environment / "bin" / "python", "-I", "-B", "-c", program]
    return json.loads(subprocess.check_output(command, env=variables))


@pytest.fixture(scope="module")
def virtual_environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("client-package")
    run_uv("build", "--sdist", "--python", sys.executable, "--out-dir", directory, PROJECT_DIRECTORY)
    (sdist,) = directory.glob("*.tar.gz")
    minimum_versions = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
    run_uv("venv", "--python", sys.executable, directory / "venv")
    run_uv("pip", "install", "--python", directory / "venv", sdist, *minimum_versions)
    return directory / "venv"


def test_version_matches_main_distribution():
    assert PROJECT["version"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_installs_small_and_calls_a_stack_at_minimum_versions(virtual_environment, demo):
    installed_versions = run_program(virtual_environment, IMPORT_PROGRAM, os.environ)
    minimum_versions = dict(requirement.split(">=") for requirement in PROJECT["dependencies"])
    assert installed_versions == minimum_versions | {"lineartag-client": PROJECT["version"]}
    assert sum(path.lstat().st_size for path in virtual_environment.rglob("*")) < MAX_INSTALLED_BYTES

    result = run_program(virtual_environment, CALL_PROGRAM, demo.environment)
    assert result == {"matches": [True] * 3, "year": 1972, "fields": ["feedback[0].item_id"]}
