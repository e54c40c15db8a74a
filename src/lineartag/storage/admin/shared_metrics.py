"""Each process exports its metrics to Redis, so that one scrape covers all processes on all hosts."""

import os
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from prometheus_client import Metric

from lineartag.errors import UnavailableError
from lineartag.runtime.metrics import REGISTRY
from lineartag.storage.backends.redis import Redis

EXPORT_INTERVAL_SECONDS = 5
METRICS_TTL_SECONDS = 30


class _Family(msgspec.Struct, array_like=True):
    name: str
    documentation: str
    type: str
    samples: list[tuple[str, dict[str, str], float]]


def start_metrics_export(redis: Redis, service: str) -> None:
    """Export this process's metrics periodically until it exits, labelled with `service`, its host and its pid."""
    process = f"{socket.gethostname()}:{os.getpid()}"
    index_key = redis.prefix + "metrics"

    def run_export_loop() -> None:
        while True:
            with suppress(UnavailableError), redis.client() as client:
                now = redis.read_time()
                payload = _encode_metrics({"service": service, "process": process})
                pipeline = client.pipeline(transaction=False)
                pipeline.set(f"{index_key}:{process}", payload, ex=METRICS_TTL_SECONDS)
                pipeline.zadd(index_key, {process: now}).zremrangebyscore(index_key, 0, now - METRICS_TTL_SECONDS)
                pipeline.execute()
            time.sleep(EXPORT_INTERVAL_SECONDS)

    threading.Thread(target=run_export_loop, name="metrics", daemon=True).start()


def read_shared_metrics(redis: Redis) -> Iterable[Metric]:
    """Return the exported metrics of all processes, merged by name."""
    index_key = redis.prefix + "metrics"
    with redis.client() as client:
        payloads = [client.get(f"{index_key}:{process.decode()}") for process in client.zrange(index_key, 0, -1)]
    metrics: dict[str, Metric] = {}
    for payload in filter(None, payloads):
        for family in msgspec.msgpack.decode(payload, type=list[_Family]):
            metric = metrics.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            for sample in family.samples:
                metric.add_sample(*sample)
    return metrics.values()


def _encode_metrics(process_labels: dict[str, str]) -> bytes:
    families = []
    for metric in REGISTRY.collect():
        samples = [
            (name, labels | process_labels, value)
            for name, labels, value, *_ in metric.samples
            if "_created" not in name
        ]
        families.append(_Family(metric.name, metric.documentation, metric.type, samples))
    return msgspec.msgpack.encode(families)
