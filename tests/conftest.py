import itertools
import os

import psycopg
import pytest
from hypothesis import HealthCheck, settings

from lineartag.runtime.settings import Settings
from lineartag.storage.store import Store
from servers import accepts_connections, prepare_servers, run_server
from support import Stack, wait_until

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

GROUP = pytest.StashKey()
DEMO_STACK = pytest.StashKey()
LONGEST = {"access", "faults", "web"}
LONG = {"api", "pooled", "refits", "test_cluster", "test_crawler", "test_lifecycle", "operations", "test_tagger"}


def pytest_configure():
    # For workers and stacks. Dozens of processes share the cores, and each one's BLAS threads would busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With -n, tests that share a stack or a fit go to one process. Long groups go first, so all end together."""
    for item in items:
        shares = item.path.with_name("conftest.py").exists() and item.path.parent.name != "tests"
        group = item.path.parent.name if shares else item.path.stem
        if "demo" in item.fixturenames:  # Some tests of access need the demo too, and it should start once.
            group = "access"
        item.add_marker(pytest.mark.xdist_group(group))
        item.stash[GROUP] = group
    items.sort(key=lambda item: (item.stash[GROUP] not in LONGEST, item.stash[GROUP] not in LONG, item.stash[GROUP]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """Stop the demo after its group. An idle stack would take a tenth of a core for the rest of the run."""
    result = yield
    if nextitem and DEMO_STACK in item.config.stash and nextitem.stash[GROUP] != "access":
        item.config.stash[DEMO_STACK].run("down")
        del item.config.stash[DEMO_STACK]
    return result


@pytest.fixture(scope="session", autouse=True)
def _share_compilation_cache(tmp_path_factory):
    """Every stack finds what JAX has compiled for another, in any xdist worker."""
    directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        directory = directory.parent
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory / "compiled")


@pytest.fixture(autouse=True)
def _isolate_data_directory(monkeypatch, tmp_path):
    """Prevent tests from finding the developer's own stack."""
    for name in [name for name in os.environ if name.startswith("LINEARTAG_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LINEARTAG_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def demo(tmp_path_factory, pytestconfig):
    with Stack(tmp_path_factory.mktemp("demo")).running("--demo") as stack:
        pytestconfig.stash[DEMO_STACK] = stack
        yield stack


@pytest.fixture(scope="session")
def new_servers(tmp_path_factory):
    """A function that returns the URLs of an empty Postgres database and of an unshared Redis database."""
    urls, commands = prepare_servers(tmp_path_factory.mktemp("servers"))
    numbers = itertools.count()

    def create():
        with psycopg.connect(urls.postgres_url, autocommit=True) as connection:
            connection.execute(f"create database test_{(number := next(numbers))}")
        postgres, redis = (url.rpartition("/")[0] for url in (urls.postgres_url, urls.redis_url))
        return {"postgres_url": f"{postgres}/test_{number}", "redis_url": f"{redis}/{number}"}

    # Hundreds of throwaway databases are slow to sync.
    with run_server(commands["postgres"], "--fsync=off"), run_server(commands["redis"], "--databases", 2_000):
        wait_until(lambda: accepts_connections(urls.postgres_url))
        yield create


@pytest.fixture
def store(new_servers):
    """An empty site with no services."""
    with Store(Settings(**new_servers())) as store:
        yield store


@pytest.fixture(scope="module")
def site(new_servers, tmp_path_factory):
    """An empty site with every service, on servers that its settings name."""
    with Stack(tmp_path_factory.mktemp("site"), **new_servers()).running() as stack:
        yield stack
