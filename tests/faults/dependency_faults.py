"""Faults of the servers and of the network. Each returns once new connections and writes can succeed."""

import time
from contextlib import suppress
from functools import partial

import psycopg
import redis

from disks import fill_disk
from faults.process_faults import ALL_CALLS, EXPECTED_ERRORS, Fault, RecoveryCheck, interrupt_refit
from servers import accepts_connections
from support import wait_until

SERVER_NAMES = ("postgres", "redis", "broker")
# Holding one of these faults for longer shows nothing more.
MAX_HOLD_SECONDS = 2


def fill_data_directory(cluster, rng, seconds):
    cluster.has_filled_disk = True
    with fill_disk(cluster.disk):
        time.sleep(min(seconds, MAX_HOLD_SECONDS))
        _check_status_names(cluster, "is full")
    return _expect_healthy_status(cluster)


def fill_disk_until_postgres_exits(cluster, rng, seconds):
    """Postgres panics when it needs a new WAL segment, and cannot start again until there is space."""

    def use_wal_segments():
        with (
            suppress(psycopg.OperationalError),
            psycopg.connect(cluster.settings.postgres_url, autocommit=True) as session,
        ):
            while True:
                session.execute("select pg_logical_emit_message(true, 'test', 'test'), pg_switch_wal()")
        return not accepts_connections(cluster.settings.postgres_url)

    cluster.has_filled_disk = True
    with fill_disk(cluster.disk):
        wait_until(use_wal_segments)
        _check_status_names(cluster, "is full")
    return _expect_healthy_status(cluster)


def fill_redis_memory(cluster, rng, seconds):
    with redis.Redis.from_url(cluster.settings.redis_url) as client:
        client.config_set("maxmemory", client.info("memory")["used_memory"] // 2)
        try:
            time.sleep(min(seconds, MAX_HOLD_SECONDS))
            _check_status_names(cluster, "maxmemory")
        finally:
            client.config_set("maxmemory", 0)
    return _expect_healthy_status(cluster)


def fill_redis_disk(cluster, rng, seconds):
    def wait_for_snapshot(expected_status):
        wait_until(lambda: not client.info("persistence")["rdb_bgsave_in_progress"])
        client.bgsave()
        wait_until(lambda: client.info("persistence")["rdb_last_bgsave_status"] == expected_status)

    client = cluster.primary.client
    with fill_disk(cluster.disk):
        wait_for_snapshot("err")
        time.sleep(min(seconds, MAX_HOLD_SECONDS))
        _check_status_names(cluster, "cannot write to its disk")
    wait_for_snapshot("ok")
    return _expect_healthy_status(cluster)


def fail_over_redis(cluster, rng, seconds):
    cluster.switch_primary()


def drop_connections(server_names, cluster, rng, seconds):
    for server_name in server_names:
        assert cluster.proxies[server_name].blackhole_connections()


def restart_pgbouncer(cluster, rng, seconds):
    cluster.pgbouncer.kill()
    cluster.pgbouncer.start()


def _check_status_names(cluster, cause):
    result = cluster.run("status", status=1)
    assert cause in result.stdout.splitlines()[0]
    assert "not running" not in result.stdout


def _expect_healthy_status(cluster):
    return RecoveryCheck(finish=lambda: wait_until(lambda: cluster.run_json("status")["ready"]))


STORAGE_FAULTS = {
    "fill the data directory": Fault(fill_data_directory, EXPECTED_ERRORS["postgres"], required_attribute="disk"),
    "fill the disk until postgres exits": Fault(fill_disk_until_postgres_exits, EXPECTED_ERRORS["postgres"], "disk"),
    "fill redis to maxmemory": Fault(fill_redis_memory, EXPECTED_ERRORS["postgres"]),
}
PROXIED_FAULTS = {
    f"drop {name} connections": Fault(partial(drop_connections, [name]), EXPECTED_ERRORS.get(name, set()))
    for name in SERVER_NAMES
}
PROXIED_FAULTS |= {
    "drop all connections": Fault(partial(drop_connections, SERVER_NAMES), ALL_CALLS),
    "fail over redis": Fault(fail_over_redis, ALL_CALLS),
    "fill the disk of redis": Fault(fill_redis_disk, EXPECTED_ERRORS["postgres"], required_attribute="disk"),
    "kill pgbouncer": Fault(restart_pgbouncer, EXPECTED_ERRORS["postgres"], required_attribute="pgbouncer"),
}
PROXIED_FAULTS |= {
    f"{name} in a refit": PROXIED_FAULTS[name]._replace(inject=partial(interrupt_refit, PROXIED_FAULTS[name].inject))
    for name in ("drop postgres connections", "fail over redis")
}
