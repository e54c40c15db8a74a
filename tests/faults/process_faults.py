"""Fault injectors for processes, imports and migrations. Each returns once the affected process runs again."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import psutil
import psycopg
import redis

from faults.cluster import SECOND_RECOMMENDER
from lineartag.storage.jobs.job_queue import read_job
from lineartag.storage.jobs.training_jobs import submit_refit, submit_rollback
from support import wait_until

PROCESS_NAMES = [
    "postgres",
    "redis",
    "recommender",
    SECOND_RECOMMENDER,
    "trainer",
    "trainer-profiles",
    "trainer-jobs",
    "tagger",
]
PROCESS_NAMES += ["crawler", "web"]
ALL_CALLS = {(call, replica) for call in ("list", "write", "new item") for replica in (0, 1)}
# The calls that may fail while a process is unavailable, as (call, recommender replica).
EXPECTED_ERRORS = {
    # A recommender loads new items from Postgres, so it cannot rank one that was written just before the fault.
    "postgres": {("write", 0), ("write", 1), ("new item", 0), ("new item", 1)},
    "redis": ALL_CALLS,
    "recommender": {("list", 0), ("write", 0), ("new item", 0)},
    SECOND_RECOMMENDER: {("list", 1), ("write", 1), ("new item", 1)},
}
IMPORTED_ROWS = 3_000


class Fault(NamedTuple):
    inject: Callable  # Called with (cluster, rng, seconds). It may return a RecoveryCheck.
    expected_errors: set
    required_attribute: str = "home"  # The fault is skipped if this attribute of the cluster is None.


class RecoveryCheck(NamedTuple):
    has_resumed: Callable = lambda: True  # Counts towards the time to recover.
    finish: Callable = lambda: None


def kill(name, cluster, rng, seconds):
    cluster.kill(name)


def stop(name, cluster, rng, seconds):
    cluster.kill(name, signal.SIGTERM)


def pause(name, cluster, rng, seconds):
    with cluster.suspended(name):
        time.sleep(seconds)


def keep_down(name, cluster, rng, seconds):
    pid = cluster.get_pid(name)
    with cluster.paused("up"):
        os.kill(pid, signal.SIGKILL)
        time.sleep(seconds)
    wait_until(lambda: cluster.get_pid(name) != pid)


def empty_redis(cluster, rng, seconds):
    with redis.Redis.from_url(cluster.settings.redis_url) as client:
        client.flushall()


def restart_redis_from_snapshot(cluster, rng, seconds):
    with redis.Redis.from_url(cluster.settings.redis_url) as client:
        client.save()
    time.sleep(0.5)
    cluster.kill("redis")
    time.sleep(rng.random())
    cluster.kill("redis")


def kill_supervisor(cluster, rng, seconds):
    orphans = [psutil.Process(child["pid"]) for child in cluster.read_state_file()["children"].values()]
    os.kill(cluster.get_pid("up"), signal.SIGKILL)
    wait_until(lambda: "has died" in str(cluster.run_json("status")["problems"]))
    cluster.run("up", "--detach")
    assert [entry for entry in orphans if entry.is_running() and entry.status() != psutil.STATUS_ZOMBIE] == []


def publish_and_roll_back(cluster, rng, seconds):
    """Not a fault, so no call may fail."""
    for submit in (partial(submit_refit, model=None, force=True), partial(submit_rollback, version=None)):
        _wait_for_success(cluster, _submit_job(cluster, submit))


def interrupt_refit(inject, cluster, rng, seconds):
    job_id = _submit_job(cluster, partial(submit_refit, model=None, force=True))
    stages = ["reading", "validating", "fitting", "publishing"][rng.randrange(4) :]
    wait_until(lambda: (job := _read_job(cluster, job_id)).result or (job.progress and job.progress.stage in stages))
    inject(cluster, rng, seconds)
    attempts = _read_job(cluster, job_id).attempts

    def has_resumed():
        query = "select state = 'running' and renew_time > now() - interval '0.5 s' from jobs where id = %s"
        job = _read_job(cluster, job_id)
        return (
            job.result
            or job.attempts > attempts
            or (time.monotonic() > renewal_deadline and cluster.query_rows(query, job_id)[0][0])
        )

    renewal_deadline = time.monotonic() + 1
    return RecoveryCheck(has_resumed, partial(_wait_for_success, cluster, job_id))


def interrupt_import(target, cluster, rng, seconds):
    """Kill `target` in the middle of a batch, while the importer waits for a row lock that the test holds."""
    batch = f"import-{rng.getrandbits(32)}"
    rows = [f"{batch}-{row // 100},{cluster.items[row % 100]},{rng.randint(1, 5)}" for row in range(IMPORTED_ROWS)]
    (path := cluster.home / "interrupted.csv").write_text("\n".join(["user,item,rating", *rows]))
    count = "select count(*) from feedback join users on key = user_key where starts_with(id, %s)"
    with psycopg.connect(cluster.settings.postgres_url) as blocker:
        blocker.execute("insert into users (id) values (%s)", [f"{batch}-9"])
        command = cluster.build_command("import", "ratings", path)
        with subprocess.Popen(command, env=cluster.environment, stderr=subprocess.PIPE, text=True) as importer:
            _wait_until_blocked_by(cluster, blocker)
            if target == "importer":
                importer.kill()
            else:
                cluster.kill(target)
            error = importer.communicate()[1]
        blocker.close()
    assert importer.returncode
    assert target == "importer" or "Postgres is unavailable" in error

    def finish():
        wait_until(
            lambda: cluster.query_rows(count, batch) == [(IMPORTED_ROWS,)]
        )  # It was staged, so the trainer completes it.
        cluster.run("import", "ratings", path)
        assert cluster.query_rows(count, batch) == [(IMPORTED_ROWS,)]

    return RecoveryCheck(finish=finish)


def interrupt_migration(target, cluster, rng, seconds):
    """Kill `target` while a migration waits to record a script. Then start three migrations concurrently."""
    name = f"migrated_{rng.getrandbits(32)}"
    url = f"{cluster.settings.postgres_url.rpartition('/')[0]}/{name}"
    with psycopg.connect(cluster.settings.postgres_url, autocommit=True) as connection:
        connection.execute(f"create database {name}")
    command = [
        sys.executable,
        "-c",
        "import sys, lineartag.storage.backends.postgres as p; p.Database(sys.stdin.read()).close()",
    ]

    def start_migrator():
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        with process.stdin as pipe:
            pipe.write(url)
        return process

    scripts = cluster.query_rows("select name from lineartag_migrations order by name")
    with psycopg.connect(url) as blocker:
        blocker.execute("create table lineartag_migrations (name text primary key)")
        blocker.commit()
        blocker.execute("insert into lineartag_migrations values (%s)", rng.choice(scripts))
        first = start_migrator()
        _wait_until_blocked_by(cluster, blocker)
        if target == "migrator":
            first.kill()
        else:
            cluster.kill(target)
        assert first.wait()
        blocker.close()

    def finish():
        assert [process.wait() for process in [start_migrator() for _ in range(3)]] == [0, 0, 0]
        with psycopg.connect(url) as connection:
            assert connection.execute("select name from lineartag_migrations order by name").fetchall() == scripts
        with psycopg.connect(cluster.settings.postgres_url, autocommit=True) as connection:
            connection.execute(f"drop database {name} with (force)")

    return RecoveryCheck(finish=finish)


def _wait_until_blocked_by(cluster, blocker):
    query = "select pid from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
    wait_until(lambda: cluster.query_rows(query, blocker.info.backend_pid))


def _submit_job(cluster, submit):
    with cluster.store.database.connection() as connection:
        return submit(connection)


def _read_job(cluster, job_id):
    def read():
        with cluster.store.database.connection() as connection:
            return read_job(connection, job_id)

    return wait_until(read)


def _wait_for_success(cluster, job_id):
    job = wait_until(lambda: (job := _read_job(cluster, job_id)).state in ("succeeded", "failed") and job)
    assert job.result, job.error
    assert job.result["published"]


def _create_fault(process_name, inject):
    return Fault(partial(inject, process_name), EXPECTED_ERRORS.get(process_name, set()))


PROCESS_FAULTS = {
    f"{inject.__name__} {process_name}": _create_fault(process_name, inject)
    for inject in (kill, pause)
    for process_name in PROCESS_NAMES
}
PROCESS_FAULTS |= {
    f"keep {process_name} down": _create_fault(process_name, keep_down)
    for process_name in ("postgres", "redis", "trainer", "tagger")
}
PROCESS_FAULTS |= {
    f"stop {process_name}": _create_fault(process_name, stop)
    for process_name in (SECOND_RECOMMENDER, "trainer-profiles", "trainer-jobs", "tagger")
}
PROCESS_FAULTS |= {
    "empty redis": Fault(empty_redis, ALL_CALLS),
    "restart redis from an old snapshot": Fault(restart_redis_from_snapshot, ALL_CALLS),
    "kill up": Fault(kill_supervisor, ALL_CALLS),
    "publish and roll back": Fault(publish_and_roll_back, set()),
}
PROCESS_FAULTS |= {
    f"{name} in a refit": Fault(
        partial(interrupt_refit, PROCESS_FAULTS[name].inject), PROCESS_FAULTS[name].expected_errors
    )
    for name in ("kill trainer-jobs", "stop trainer-jobs", "kill postgres", "kill redis", "empty redis")
}
PROCESS_FAULTS |= {
    f"kill {process_name} in an import": _create_fault(process_name, interrupt_import)
    for process_name in ("importer", "postgres")
}
PROCESS_FAULTS |= {
    f"kill {process_name} in a migration": _create_fault(process_name, interrupt_migration)
    for process_name in ("migrator", "postgres")
}
