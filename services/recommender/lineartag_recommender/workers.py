"""Worker processes that share one port, so that lists use every core. The kernel balances their connections."""

import multiprocessing
import os
import signal
import threading
import time
from functools import cache
from multiprocessing.process import BaseProcess

from lineartag.application.service import DRAIN_SECONDS, run_service
from lineartag.errors import LinearTagError
from lineartag.runtime.logs import log
from lineartag.runtime.ports import format_address, get_local_address, open_listening_socket
from lineartag.runtime.settings import Settings
from lineartag.storage.admin.heartbeats import start_heartbeat
from lineartag.storage.admin.keys import ensure_owner_key
from lineartag.storage.admin.shared_metrics import start_metrics_export
from lineartag.storage.store import Store
from lineartag_recommender.server import Server

MAX_DEFAULT_WORKERS = 16
# For all workers together. Postgres allows 100 by default, and the other services need connections too.
MAX_POSTGRES_CONNECTIONS = 32
RESTART_INTERVAL_SECONDS = 5


def get_worker_count(settings: Settings) -> int:
    # Only Linux balances connections between the sockets on a port.
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return settings.recommender_workers or min(core_count, MAX_DEFAULT_WORKERS)


def get_pool_size(settings: Settings) -> int:
    """Return the size of each worker's Postgres connection pool."""
    return max(2, min(16, MAX_POSTGRES_CONNECTIONS // get_worker_count(settings)))


def run_primary(store: Store) -> None:
    """Run the first worker, which starts the others and restarts any that exit."""
    settings = store.settings
    server = Server(store)
    port = server.listen(_probe_port(settings.host, settings.grpc_port))
    ensure_owner_key(store, listener=get_local_address(settings.host, port))
    key_mode = "required" if settings.needs_keys else "optional"
    tls_mode = "on" if settings.tls_cert else "off"
    log.info("Listening on %s, with keys %s and TLS %s", format_address(settings.host, port), key_mode, tls_mode)
    start_heartbeat_once = cache(lambda: start_heartbeat(store.redis, "recommender"))
    workers: list[BaseProcess] = []
    next_start_time = 0.0

    def supervise_workers() -> None:
        nonlocal next_start_time
        start_heartbeat_once()
        workers[:] = [worker for worker in workers if worker.is_alive()]
        missing_count = get_worker_count(settings) - 1 - len(workers)
        if missing_count and time.monotonic() >= next_start_time:
            next_start_time = time.monotonic() + RESTART_INTERVAL_SECONDS
            for _ in range(missing_count):
                # Spawned, because gRPC is not fork-safe.
                worker = multiprocessing.get_context("spawn").Process(target=_run_worker, args=(port,), daemon=True)
                worker.start()
                workers.append(worker)

    try:
        server.run(supervise_workers)
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join(DRAIN_SECONDS + 1)


def _run_worker(port: int) -> None:
    def serve(store: Store) -> None:
        start_metrics_export(store.redis, "recommender")
        server = Server(store)
        # Listen only once the snapshot is loaded, or this worker would take calls from those that can serve them.
        server.run(cache(lambda: server.listen(port)))

    def exit_with_primary() -> None:
        if primary := multiprocessing.parent_process():
            primary.join()
            os.kill(os.getpid(), signal.SIGKILL)  # Without draining, since the next primary needs the port.

    threading.Thread(target=exit_with_primary, daemon=True).start()
    run_service(serve, get_pool_size)


def _probe_port(host: str, port: int) -> int:
    """Check that `port` is free and return it, or return any free port for 0.

    Workers bind with SO_REUSEPORT, so they would silently share a port with another deployment. A plain socket fails.
    """
    try:
        with open_listening_socket(host, port) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise LinearTagError(f"Cannot listen on {format_address(host, port)}. Is the port taken? {cause}") from None
