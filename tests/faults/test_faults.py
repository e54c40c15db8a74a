"""Faults one after another, under constant traffic. For the long run:

FAULTS=200 FAULT_RATINGS=100000 FAULT_SEED=1 ./run pytest -s tests/faults/test_faults.py
"""

import itertools
import os
import random
import re
import time
import warnings
from collections import defaultdict

import pytest

from faults import audit
from faults.dependency_faults import PROXIED_FAULTS, STORAGE_FAULTS
from faults.process_faults import PROCESS_FAULTS, RecoveryCheck
from faults.traffic import Traffic, make_page
from lineartag.runtime.ports import is_web_healthy
from lineartag.storage.admin.heartbeats import SERVICE_NAMES, read_healthy_processes
from support import wait_until

FAULT_COUNT = int(os.getenv("FAULTS", "0"))
SEED = int(os.getenv("FAULT_SEED", "0"))
ALL_FAULTS = PROCESS_FAULTS | STORAGE_FAULTS | PROXIED_FAULTS
# Within CI's time limit. tests/storage and tests/system/refits cover the other faults of the servers there.
SHORT_RUN = [
    "restart redis from an old snapshot",
    "kill postgres in an import",
]
CALL_INTERVAL_SECONDS = 0.04 if FAULT_COUNT else 0.12  # Of each traffic thread. The short run shares its cores.
HOLD_SECONDS = [1, 1, 2, 2, 4, 8] if FAULT_COUNT else [1]
RECOVERY_SECONDS = 10
# Each dropped connection is found by its own timeout, and work whose message was lost is delivered again after 5 s.
DROPPED_CONNECTION_RECOVERY_SECONDS = 30
# Celery logs these with their tracebacks.
REDIS_ERROR_NAMES = ("ConnectionError", "BusyLoadingError", "OutOfMemoryError", "ReadOnlyError", "MISCONF")
FAULTS_BETWEEN_FULL_AUDITS = 10
probe_numbers = itertools.count()


def plan_faults():
    """Return the names of the faults to inject: every kind once, before any comes again."""
    rng = random.Random(SEED)
    if not FAULT_COUNT:
        return rng.sample(SHORT_RUN, len(SHORT_RUN))
    kinds = [name for name in ALL_FAULTS if re.search(os.getenv("FAULT_KINDS", ""), name)]
    return [name for _ in range(FAULT_COUNT // len(kinds) + 1) for name in rng.sample(kinds, len(kinds))][:FAULT_COUNT]


PROXIED_PLAN = [name for name in plan_faults() if name in PROXIED_FAULTS]
LOCAL_PLAN = [name for name in plan_faults() if name not in PROXIED_FAULTS]
pytestmark = pytest.mark.timeout(600 + 60 * FAULT_COUNT)


@pytest.mark.skipif(not PROXIED_PLAN, reason="The short run, or FAULT_KINDS, has no such fault")
def test_nothing_is_lost_and_everything_recovers_behind_proxies(proxied_cluster):
    run_faults(proxied_cluster, PROXIED_PLAN)


@pytest.mark.skipif(not LOCAL_PLAN, reason="The short run, or FAULT_KINDS, has no such fault")
def test_nothing_is_lost_and_everything_recovers(cluster):
    run_faults(cluster, LOCAL_PLAN)


def run_faults(cluster, planned_names):
    names = [name for name in planned_names if getattr(cluster, ALL_FAULTS[name].required_attribute)]
    if skipped_names := set(planned_names) - set(names):
        warnings.warn(f"Skipped for lack of PgBouncer or of a tmpfs: {sorted(skipped_names)}", stacklevel=1)
    if not names:
        pytest.skip("Each selected fault needs PgBouncer or a tmpfs")
    rng = random.Random(SEED)
    recovery_seconds = defaultdict(list)
    largest_error = 0.0
    wait_for_recovery(cluster, time.monotonic())  # The first page starts a training, which is no part of a recovery.
    start_time = time.monotonic()
    with Traffic(cluster, SEED, CALL_INTERVAL_SECONDS).running() as traffic:
        for number, name in enumerate(names, 1):
            time.sleep(0.2 + rng.random() / 4)
            print(f"\n{number:3}/{len(names)} at {time.monotonic() - start_time:4.0f} s  {name}: ", end="", flush=True)
            fault = ALL_FAULTS[name]
            recovery = fault.inject(cluster, rng, rng.choice(HOLD_SECONDS)) or RecoveryCheck()
            end_time = time.monotonic()
            wait_for_recovery(cluster, end_time)
            wait_until(recovery.has_resumed)
            recovery_seconds[name].append(time.monotonic() - end_time)
            print(f"recovered in {recovery_seconds[name][-1]:.1f} s, load {os.getloadavg()[0]:.1f}", end="", flush=True)
            recovery.finish()
            with traffic.paused():
                audit.wait_until_drained(cluster.store)
                audit.check_postgres(cluster, traffic)
                # After each fault, since the next refill of Redis would hide an inconsistency.
                is_full = number % FAULTS_BETWEEN_FULL_AUDITS == 0 or number == len(names)
                users = None if is_full else list(traffic.user_states)
                largest_error = max(largest_error, audit.check_redis(cluster.store, users, traffic.erased))
            assert traffic.violations == [], name
            assert {(error.call, error.recommender) for error in traffic.errors} <= fault.expected_errors, name
            traffic.counts["refused"] += len(traffic.errors)
            traffic.errors.clear()
    print(f"\n{len(names)} faults in {time.monotonic() - start_time:.0f} s")
    for name, seconds in sorted(recovery_seconds.items(), key=lambda pair: -max(pair[1])):
        print(f"{name:40} {len(seconds):3} times, at most {max(seconds):4.1f} s")
    version_count = len({version for _, version in traffic.scores})
    print(f"{dict(traffic.counts)}, {version_count} versions; profiles within {largest_error:.1e}")
    assert traffic.counts["writes"] > 0
    assert traffic.counts["lists"] > 0
    # If Redis dies during an acknowledgement, kombu fails as it closes, and the worker is started again.
    tracebacks = [
        event
        for event in cluster.read_log_events()
        if "frames" in event and "restore_unacked" not in str(event["frames"])
    ]
    assert [event for event in tracebacks if not any(name in event["error"] for name in REDIS_ERROR_NAMES)] == []
    if FAULT_COUNT:  # The short run shares its machine, and is not timed.
        for name, seconds in recovery_seconds.items():
            limit_seconds = DROPPED_CONNECTION_RECOVERY_SECONDS if name.startswith("drop") else RECOVERY_SECONDS
            assert max(seconds) < limit_seconds, name


def wait_for_recovery(cluster, fault_end_time):
    """Wait until every process is ready, a new rating and a new page are processed, and no older work is queued."""
    store = cluster.store
    probe = f"probe-{next(probe_numbers)}"
    wait_until(lambda: cluster.clients[0].write_pages([make_page(probe, "astronomy")]))
    wait_until(lambda: cluster.clients[1].rate(probe, cluster.items[0], 5) is None)
    for client in cluster.clients:
        wait_until(lambda client=client: not ((reply := client.recommend(probe)).learning or reply.new_user))
        wait_until(lambda client=client: client.get_item(probe).tags)
    processes = {(service, cluster.get_pid(service)) for service in SERVICE_NAMES}
    wait_until(lambda: processes <= {(beat.service, beat.pid) for beat in read_healthy_processes(store.redis)})
    wait_until(lambda: is_web_healthy(cluster.settings))
    query = "select coalesce(extract(epoch from now() - min(create_time)), 0)::float from outbox"
    wait_until(lambda: cluster.query_rows(query)[0][0] < time.monotonic() - fault_end_time)
    delivered = time.monotonic()
    for stream in (store.page_stream, store.relearn_stream, store.feedback_stream):
        wait_until(lambda stream=stream: stream.read_lag_seconds() < time.monotonic() - delivered)
