from types import SimpleNamespace

import pytest

from lineartag.runtime.settings import Settings
from lineartag.storage.store import Store
from proxies import TcpProxy
from servers import ValkeyServer
from support import Stack

from .helpers import create_celery_client

BROKER_ACL = ["--user", "app", "on", ">secret", "~*", "&*", "+@all", "-@dangerous"]


@pytest.fixture(scope="package")
def managed_broker(tmp_path_factory):
    """A broker as a cloud provides it: a primary and a replica behind one endpoint, and a restricted user."""
    with (
        ValkeyServer(tmp_path_factory.mktemp("primary"), *BROKER_ACL) as primary,
        ValkeyServer(tmp_path_factory.mktemp("replica"), *BROKER_ACL) as replica,
        TcpProxy(primary.url.replace("//", "//app:secret@")) as proxy,
    ):
        replica.replicate(primary)
        yield SimpleNamespace(primary=primary, replica=replica, proxy=proxy)


@pytest.fixture(scope="package")
def site(new_servers, managed_broker, tmp_path_factory):
    """One stack for all these tests, since its workers take seconds to warm up."""
    with Stack(
        tmp_path_factory.mktemp("refits"), broker_url=managed_broker.proxy.url, **new_servers()
    ).running() as stack:
        yield stack


@pytest.fixture
def site_store(site):
    with Store(Settings(**{f"{name}_url": site.get_url(name) for name in ("postgres", "redis", "broker")})) as store:
        yield store


@pytest.fixture
def app(site):
    with create_celery_client(site) as app:
        yield app
