"""Wall-clock time, JAX's compilation time and peak memory."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, NamedTuple, TypeVar

import jax

T = TypeVar("T")

REPEATS = 3


class Timed(NamedTuple, Generic[T]):
    result: T
    seconds: float


class Isolated(NamedTuple, Generic[T]):
    result: T
    seconds: float  # Compilation included.
    compiling_seconds: float
    peak_bytes: int  # Of the whole process, with its imports and its input.


def count_cores() -> int:
    return len(os.sched_getaffinity(0))


def time_call(function: Callable[[], T]) -> Timed[T]:
    start_time = time.perf_counter()
    result = function()
    return Timed(result, time.perf_counter() - start_time)


def measure_median_seconds(function: Callable[[], object]) -> float:
    return statistics.median(time_call(function).seconds for _ in range(REPEATS))


def run_isolated(function: Callable[[], T], compilation_cache: str | None = None) -> Isolated[T]:
    """Run in a new process, which has compiled nothing and holds no other data. `work` must pickle."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_observe, function, compilation_cache).result()


def measure_compilation_seconds(function: Callable[[], object]) -> tuple[float, float]:
    """In a new process with an empty persistent cache, and then in another with that cache."""
    with TemporaryDirectory() as cache:
        return run_isolated(function, cache).compiling_seconds, run_isolated(function, cache).compiling_seconds


def _observe(function: Callable[[], T], compilation_cache: str | None) -> Isolated[T]:
    spans: list[tuple[float, float]] = []

    def record_span(event: str, start: float, end: float, **_: object) -> None:
        if event.startswith("/jax/core/compile/"):  # Tracing, lowering, and compiling or reading the cache.
            spans.append((start, end))

    jax.config.update("jax_compilation_cache_dir", compilation_cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.monitoring.register_event_time_span_listener(record_span)
    result, seconds = time_call(function)
    return Isolated(result, seconds, _sum_span_union(spans), _read_peak_bytes())


def _sum_span_union(spans: list[tuple[float, float]]) -> float:
    """Spans nest, as one jitted function traces another."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _read_peak_bytes() -> int:
    # `getrusage` would count the parent's peak too.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024
