"""The Prometheus metrics of one process. `storage.admin` aggregates those of all processes."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(namespace="lineartag", registry=REGISTRY)
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 60)
_create_histogram = partial(Histogram, buckets=_BUCKETS, registry=REGISTRY)

CALL_SECONDS_HISTOGRAM = _create_histogram("lineartag_call_seconds", "Duration of gRPC calls.", ["method", "code"])
DELAY_SECONDS_HISTOGRAM = _create_histogram(
    "lineartag_delay_seconds",
    "Time from a stream entry's arrival to the end of its processing, for the oldest entry of each batch.",
    ["stream"],
)
CONSUMED_COUNTER = Counter("lineartag_consumed", "Profiles updated and pages tagged.", ["stream"], registry=REGISTRY)
JOB_COUNTER = Counter("lineartag_jobs", "Finished jobs.", ["kind", "state"], registry=REGISTRY)
CRAWL_COUNTER = Counter("lineartag_crawls", "Fetches and uploads that have finished.", ["state"], registry=REGISTRY)
