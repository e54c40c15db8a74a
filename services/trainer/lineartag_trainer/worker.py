"""The Celery tasks, and the two workers that run them."""

import math
import os
import warnings
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from celery import Celery, signals

from lineartag.application.jobs.distributed_executor import run_subtasks
from lineartag.application.leases import shutdown_requested
from lineartag.application.profiles.publishing import rebuild_cache, refresh_profiles
from lineartag.application.stream_consumer import consume_batch
from lineartag.errors import UnavailableError
from lineartag.runtime.settings import get_data_directory
from lineartag.runtime.watchdog import watch_progress
from lineartag.storage.admin.heartbeats import start_heartbeat
from lineartag.storage.messaging.streams import StreamBatch
from lineartag.storage.store import Store
from lineartag.training.pipeline import preload_fold_in_modules
from lineartag_trainer import broker
from lineartag_trainer.job_tasks import JobTasks, Role

# On a busy machine, recommendations and profile updates have priority over a refit.
JOB_NICENESS = 10
MAX_COMPILATION_CACHE_BYTES = 256 << 20
STALL_TIMEOUT_SECONDS = 20
REBUILD_STALL_TIMEOUT_SECONDS = 300


def run_worker(store: Store, role: Role) -> None:
    """Run the Celery worker of `role` until it is stopped."""
    cache_directory = get_data_directory() / "compiled"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_directory))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    # Otherwise the first worker to start would reserve most of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if role == "jobs":
        signals.task_postrun.connect(lambda **_: _trim_compilation_cache(cache_directory), weak=False)
        queues = [broker.get_job_queue(store)]
    else:
        preload_fold_in_modules()  # JAX takes seconds to load, which a job can wait for and a rating cannot.
        queues = [broker.get_profile_queue(store), broker.get_rollback_queue(store)]
        queues += broker.get_submission_queues(store)
    # Celery warns against root because of pickled messages, and ours are JSON only.
    warnings.filterwarnings("ignore", "You're running the worker with superuser")
    app = broker.create_app(store, results=True)
    _register_tasks(app, store)

    @signals.worker_ready.connect(weak=False)
    def start_heartbeat_when_ready(**_: object) -> None:
        start_heartbeat(store.redis, f"trainer-{role}")
        if role == "jobs":  # Only now, as a low priority would slow its start on a busy machine.
            os.nice(JOB_NICENESS)

    signals.worker_shutting_down.connect(lambda **_: shutdown_requested.set(), weak=False)
    # Solo, because JAX hangs in a forked child and uses the cores by itself.
    options = f"--pool=solo --hostname=lineartag-{role}@%h --without-mingle --without-gossip --without-heartbeat"
    with closing(JobTasks(app, store, role)), watch_progress(STALL_TIMEOUT_SECONDS):
        app.start(["--quiet", "worker", *options.split(), "--queues", ",".join(queues)])


def _trim_compilation_cache(directory: Path) -> None:
    """Delete the oldest files beyond MAX_COMPILATION_CACHE_BYTES.

    JAX's own limit takes a lock for each read, and stops working if a process is killed while it writes.
    """
    with suppress(OSError):  # Another worker may be deleting the same files.
        total_bytes = 0
        for path in sorted(directory.iterdir(), key=lambda path: -path.stat().st_mtime):
            total_bytes += path.stat().st_size
            if total_bytes > MAX_COMPILATION_CACHE_BYTES:
                path.unlink()


def _register_tasks(app: Celery, store: Store) -> None:
    streams = {stream.name: stream for stream in (store.feedback_stream, store.relearn_stream)}

    # After an outage the stream redelivers the entries, and the dispatcher requests another rebuild.
    @app.task(name=broker.LEARN_PROFILES, ignore_result=True)
    def learn_profiles(stream: str, **batch: Any) -> None:
        with suppress(UnavailableError):
            consume_batch(store, streams[stream], StreamBatch(**batch), partial(refresh_profiles, store))

    @app.task(name=broker.REBUILD, ignore_result=True)
    def rebuild_redis() -> None:
        with suppress(UnavailableError), watch_progress(REBUILD_STALL_TIMEOUT_SECONDS):
            rebuild_cache(store)

    @app.task(name=broker.RUN_SUBTASKS, ignore_result=True)
    def run_group_subtasks(group_id: str) -> None:
        with suppress(UnavailableError), watch_progress(math.inf):
            run_subtasks(store, group_id)
