"""The metrics of the whole deployment, in Prometheus's text format."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from lineartag.application.status.backlogs import read_backlogs
from lineartag.errors import UnavailableError
from lineartag.storage.admin.heartbeats import count_by_service, read_processes
from lineartag.storage.admin.shared_metrics import read_shared_metrics
from lineartag.storage.backends.postgres import fetch_value
from lineartag.storage.jobs.job_queue import count_open_jobs
from lineartag.storage.messaging.dead_letters import count_dead_letters
from lineartag.storage.models.refits import find_rejection
from lineartag.storage.models.versions import ModelPurpose, get_latest_version, get_served_version
from lineartag.storage.store import Store

POSTGRES_TIMEOUT_SECONDS = 2


def render_metrics(store: Store) -> str:
    """Return the exposition text. It omits the metrics that come from an unavailable database."""
    return generate_latest(_DeploymentCollector(store)).decode()


class _DeploymentCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterable[Metric]:
        metrics: list[Metric] = []
        is_up = {"redis": False, "postgres": False}
        with suppress(UnavailableError):
            metrics += _collect_redis_metrics(self._store)
            is_up["redis"] = True
        with suppress(UnavailableError):
            metrics += _collect_postgres_metrics(self._store, include_backlogs=is_up["redis"])
            is_up["postgres"] = True
        return [_build_gauges("database_up", "Whether the database is available.", "database", is_up), *metrics]


def _collect_redis_metrics(store: Store) -> list[Metric]:
    processes = read_processes(store.redis)
    running_counts = count_by_service(processes)
    stalled_counts = count_by_service(process for process, stall_reason in processes.items() if stall_reason)
    is_filled = store.cache.read_active_version().version is not None
    metrics = [
        _build_gauges("processes", "Running processes.", "service", running_counts),
        _build_gauges("stalled_processes", "Processes whose loop hangs or keeps failing.", "service", stalled_counts),
        GaugeMetricFamily("lineartag_redis_filled", "0 while Redis is rebuilt and lists are unavailable.", is_filled),
        *read_shared_metrics(store.redis),
    ]
    usages = store.redis.read_memory_usage()
    if usages:
        used_bytes = sum(usage.used_bytes for usage in usages)
        metrics.append(GaugeMetricFamily("lineartag_redis_bytes", "Memory used by Redis.", used_bytes))
    return metrics


def _collect_postgres_metrics(store: Store, *, include_backlogs: bool) -> list[Metric]:
    with store.database.connection(POSTGRES_TIMEOUT_SECONDS) as connection:
        tagger_version = get_latest_version(connection, ModelPurpose.TAGGER)
        versions = {"recommender": get_served_version(connection), "tagger": tagger_version}
        backlogs = read_backlogs(store, connection) if include_backlogs else {}
        open_jobs = count_open_jobs(connection)
        database_bytes = fetch_value(connection, "select pg_database_size(current_database())")
        dead_letter_count = count_dead_letters(connection)
        rejection = find_rejection(connection)
    numbers = {name: version.number for name, version in versions.items()}
    ages = {name: version.age_seconds for name, version in versions.items() if version.number}
    lengths = {name: backlog.length for name, backlog in backlogs.items()}
    lags = {name: backlog.lag_seconds for name, backlog in backlogs.items()}
    rejected_count = rejection.refit_count if rejection else 0
    return [
        _build_gauges("model_version", "The version in use.", "model", numbers),
        _build_gauges("model_age_seconds", "Time since the version in use was fitted.", "model", ages),
        _build_gauges("queue_length", "Entries in the queue.", "queue", lengths),
        _build_gauges("queue_lag_seconds", "Age of the queue's oldest entry.", "queue", lags),
        _build_gauges("open_jobs", "Unfinished jobs.", "state", open_jobs),
        GaugeMetricFamily("lineartag_rejected_refits", "Refits rejected since the last publication.", rejected_count),
        GaugeMetricFamily("lineartag_set_aside", "Users and items in the dead-letter queue.", dead_letter_count),
        GaugeMetricFamily("lineartag_postgres_bytes", "Size of the database.", database_bytes),
    ]


def _build_gauges(name: str, documentation: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"lineartag_{name}", documentation, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
