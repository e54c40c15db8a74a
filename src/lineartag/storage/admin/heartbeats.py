"""Which service processes are running, and whether their work loops make progress."""

import atexit
import os
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from lineartag.errors import UnavailableError
from lineartag.runtime.watchdog import get_stall_reason
from lineartag.storage.admin.shared_metrics import start_metrics_export
from lineartag.storage.backends.redis import Redis

SERVICE_NAMES = ("recommender", "trainer", "trainer-profiles", "trainer-jobs", "tagger", "crawler")
HEARTBEAT_INTERVAL_SECONDS = 1
RETRY_SECONDS = 0.2
HEARTBEAT_TTL_SECONDS = 10

# A member of the sorted set is "service host pid stall_reason", and its score is the time on Redis's clock.
_NOW = "local now = tonumber(redis.call('TIME')[1])"
# At maxmemory, Redis lets a script allocate if its first write does not, so the removal comes first.
_WRITE_HEARTBEAT = f"""
    {_NOW}
    for _, member in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do
        if string.sub(member, 1, #ARGV[1]) == ARGV[1] then redis.call('ZREM', KEYS[1], member) end
    end
    redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - {HEARTBEAT_TTL_SECONDS})
    if ARGV[2] then redis.call('ZADD', KEYS[1], now, ARGV[1] .. ARGV[2]) end
"""
# While Redis refuses all writes, as with a full disk, no heartbeat can be renewed, and none expires.
_READ_HEARTBEATS = f"""
    {_NOW}
    redis.pcall('ZREMRANGEBYSCORE', KEYS[1], 0, now - {HEARTBEAT_TTL_SECONDS})
    return redis.call('ZRANGE', KEYS[1], 0, -1)
"""


class ServiceProcess(NamedTuple):
    service: str
    host: str
    pid: int


def start_heartbeat(redis: Redis, service: str) -> None:
    """Report this process as a ready instance of `service` until it exits."""

    def send_heartbeats() -> None:
        while True:
            try:
                write_heartbeat(redis, service, get_stall_reason())
                time.sleep(HEARTBEAT_INTERVAL_SECONDS)
            except UnavailableError:
                time.sleep(RETRY_SECONDS)

    def remove_heartbeat() -> None:
        with suppress(UnavailableError):
            _run_write_script(redis, service)

    threading.Thread(target=send_heartbeats, name="heartbeat", daemon=True).start()
    atexit.register(remove_heartbeat)
    start_metrics_export(redis, service)


def write_heartbeat(redis: Redis, service: str, stall_reason: str) -> None:
    """Renew this process's heartbeat. An empty `stall_reason` means that it makes progress."""
    _run_write_script(redis, service, stall_reason.encode(errors="replace"))


def read_processes(redis: Redis) -> dict[ServiceProcess, str]:
    """Return each running process with the reason why it is stalled, which is empty if it makes progress."""
    processes = {}
    for member in redis.run_script(_READ_HEARTBEATS, [_get_key(redis)]):
        service, host, pid, *stall_reason = member.decode().split(" ")
        processes[ServiceProcess(service, host, int(pid))] = " ".join(stall_reason)
    return processes


def read_healthy_processes(redis: Redis) -> list[ServiceProcess]:
    """Return the processes that are running and not stalled."""
    return [process for process, stall_reason in read_processes(redis).items() if not stall_reason]


def count_by_service(processes: Iterable[ServiceProcess]) -> dict[str, int]:
    """Return the number of `processes` of each service in SERVICE_NAMES."""
    services = [process.service for process in processes]
    return {service: services.count(service) for service in SERVICE_NAMES}


def _run_write_script(redis: Redis, service: str, *stall_reason: bytes) -> None:
    member_prefix = f"{service} {socket.gethostname()} {os.getpid()} "
    redis.run_script(_WRITE_HEARTBEAT, [_get_key(redis)], member_prefix, *stall_reason)


def _get_key(redis: Redis) -> str:
    return redis.prefix + "heartbeats"
