"""Failover, dropped connections, restricted servers, and servers that refuse writes."""

import shutil
from contextlib import ExitStack, closing, contextmanager

import msgspec
import pytest
import trustme

from lineartag.application.status.diagnosis import find_problems
from lineartag.application.status.site_metrics import render_metrics
from lineartag.errors import InvalidInputError, UnavailableError
from lineartag.runtime.ports import find_free_port
from lineartag.storage.admin import heartbeats
from lineartag.storage.backends import redis as redis_module
from lineartag.storage.backends.redis import Redis
from lineartag.storage.store import Store
from proxies import TcpProxy
from servers import ValkeyServer
from support import wait_until

pytestmark = pytest.mark.timeout(90)
RESTRICTED_USER = ("--user", "app", "on", ">secret", "~*", "&*", "+@all", "-@dangerous")


@pytest.fixture
def primary(tmp_path):
    with ValkeyServer(tmp_path / "primary", *RESTRICTED_USER) as server:
        yield server


@pytest.fixture
def replica(tmp_path, primary):
    with ValkeyServer(tmp_path / "replica", *RESTRICTED_USER) as server:
        server.replicate(primary)
        yield server


@pytest.fixture
def proxy(primary):
    with TcpProxy(primary.url) as proxy:
        yield proxy


@pytest.fixture(params=["", "app:secret@"], ids=["all commands", "no INFO"])
def redis_url(request, proxy):
    return proxy.url.replace("//", f"//{request.param}")


@pytest.fixture
def open_store(store):
    with ExitStack() as cleanup:
        yield lambda **settings: cleanup.enter_context(Store(msgspec.structs.replace(store.settings, **settings)))


def activate_version(store, version):
    store.cache.activate_version(version, store.cache.begin_publishing(version))


def test_a_demoted_server_serves_no_reads_and_writers_follow_the_endpoint(
    open_store, primary, replica, proxy, redis_url, monkeypatch
):
    monkeypatch.setattr(redis_module, "ENDPOINT_CHECK_SECONDS", 600)
    reader = open_store(redis_url=redis_url)
    writer = open_store(redis_url=redis_url)
    activate_version(writer, 1)
    assert reader.cache.read_active_version().version == 1

    primary.fail_over_to(replica)
    with pytest.raises(UnavailableError, match="replica"):
        reader.cache.read_active_version()
    proxy.switch_target(replica.url)
    writer.feedback_stream.add_keys([5])
    assert reader.cache.read_active_version().version is None  # Replication may have lost writes.
    activate_version(writer, 2)
    assert (reader.cache.read_active_version().version, reader.feedback_stream.count_backlog()) == (2, 1)


def test_connections_leave_a_former_primary_that_was_never_demoted(open_store, replica, proxy, redis_url, monkeypatch):
    monkeypatch.setattr(redis_module, "ENDPOINT_CHECK_SECONDS", 0.1)
    reader = open_store(redis_url=redis_url)
    activate_version(reader, 1)
    replica.client.replicaof("no", "one")
    proxy.switch_target(replica.url)
    activate_version(open_store(redis_url=redis_url), 2)
    wait_until(lambda: reader.cache.read_active_version().version == 2)


def test_a_restart_from_a_snapshot_is_detected_and_a_reconnection_is_not(open_store, primary, proxy, redis_url):
    store = open_store(redis_url=redis_url)
    activate_version(store, 1)
    proxy.close_connections()
    assert store.cache.read_active_version().version == 1
    primary.client.save()
    primary.kill()
    primary.start()
    assert primary.client.keys("*serving")
    assert store.cache.read_active_version().version is None


def test_one_timeout_replaces_all_dropped_connections(primary, proxy, monkeypatch):
    monkeypatch.setattr(redis_module, "SOCKET_TIMEOUT_SECONDS", 1)
    with closing(Redis(proxy.url, "site")) as redis, redis.client() as client:
        redis.execute_commands(("SET", "key", "value"))
        connections = [client.connection_pool.get_connection() for _ in range(5)]
        for connection in connections:
            client.connection_pool.release(connection)
        proxy.blackhole_connections()
        assert client.get("key") == b"value"
        assert sum(connection.is_connected for connection in connections) == 1
        assert redis.execute_commands(("GET", "key")) == [b"value"]


def test_status_and_metrics_need_no_dangerous_command(open_store, redis_url):
    store = open_store(redis_url=redis_url)
    simulate_healthy_services(store)
    assert find_problems(store) == []
    assert 'lineartag_database_up{database="redis"} 1' in render_metrics(store)


def test_celerys_spelling_of_ssl_cert_reqs_is_accepted(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    port = find_free_port(0)
    options = f"--tls-port {port} --tls-auth-clients no --tls-cert-file server.pem --tls-key-file server.pem"

    def write(query):
        with closing(Redis(f"rediss://127.0.0.1:{port}/0?{query}", "site")) as redis:
            return redis.execute_commands(("SET", "key", 1))

    with ValkeyServer(tmp_path, *options.split()):
        assert write(f"ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={tmp_path / 'ca.pem'}") == [b"OK"]
        assert write("ssl_cert_reqs=CERT_NONE") == [b"OK"]
        with pytest.raises(UnavailableError, match="certificate verify failed"):
            write("ssl_cert_reqs=CERT_REQUIRED")


def test_an_invalid_ssl_cert_reqs_is_rejected():
    with pytest.raises(InvalidInputError, match="ssl_cert_reqs must be required, optional or none, got 'always'"):
        Redis("rediss://127.0.0.1/0?ssl_cert_reqs=always", "site")


def simulate_healthy_services(store):
    activate_version(store, 0)
    for service in heartbeats.SERVICE_NAMES:
        heartbeats.write_heartbeat(store.redis, service, "")


def expire_heartbeats(server):
    (key,) = server.client.keys("*heartbeats")
    server.client.zadd(key, dict.fromkeys(server.client.zrange(key, 0, -1), 1))


@contextmanager
def fail_snapshots(server):
    """The server then refuses writes, as it does when its disk is full."""
    shutil.rmtree(server.directory)
    server.client.bgsave()
    wait_until(lambda: server.client.info("persistence")["rdb_last_bgsave_status"] == "err")
    yield
    server.client.config_set("stop-writes-on-bgsave-error", "no")


def test_maxmemory_is_reported_and_heartbeats_continue(open_store, primary, redis_url):
    store = open_store(redis_url=redis_url)
    simulate_healthy_services(store)
    expire_heartbeats(primary)
    primary.client.config_set("maxmemory", 1)
    for service in heartbeats.SERVICE_NAMES:
        heartbeats.write_heartbeat(store.redis, service, "")
    problems = find_problems(store)
    assert problems
    assert all("maxmemory" in problem for problem in problems)
    primary.client.config_set("maxmemory", 0)
    assert find_problems(store) == []


def test_a_failing_disk_is_reported_and_reads_succeed(open_store, primary):
    store = open_store(redis_url=primary.url)
    simulate_healthy_services(store)
    expire_heartbeats(primary)
    with fail_snapshots(primary):
        (problem,) = find_problems(store)
        assert problem.startswith("Redis cannot write to its disk")
        assert store.cache.read_user_views(["user"], 0)[0].version == 0
    simulate_healthy_services(store)
    assert find_problems(store) == []


def test_a_full_or_unavailable_broker_is_reported(open_store, primary):
    store = open_store(broker_url=primary.url)
    simulate_healthy_services(store)
    primary.client.config_set("maxmemory", 1)
    (problem,) = find_problems(store)
    assert problem.startswith("The broker has reached its maxmemory")
    primary.kill()
    (problem,) = find_problems(store)
    assert problem.startswith("The broker is unavailable")
