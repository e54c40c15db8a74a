"""Thread parallelism for large fits. Results do not depend on the number of cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from lineartag.numerics.types import IndexArray

Task = TypeVar("Task")
Result = TypeVar("Result")

# Each thread uses up to 200 MB of working memory.
MAX_THREADS = 8


def map_in_threads(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Apply `function` to `tasks` with one thread per core, and return the results in order."""
    if len(tasks) < 2:
        return list(map(function, tasks))
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(core_count, MAX_THREADS)) as pool:
        return list(pool.map(function, tasks))


def partition_rows(indptr: IndexArray, max_entries: int, max_rows: int) -> Iterator[slice]:
    """Yield consecutive row slices of a CSR matrix. A row with more than `max_entries` entries is a slice by itself."""
    start = 0
    while start < len(indptr) - 1:
        entry_limit = indptr.dtype.type(min(int(indptr[start]) + max_entries, int(indptr[-1])))
        stop = min(max(int(np.searchsorted(indptr, entry_limit, side="right")) - 1, start + 1), start + max_rows)
        yield slice(start, stop)
        start = stop
