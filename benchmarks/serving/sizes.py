"""What a site of this size takes to load, to refit and to hold."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.serving.site import Site, run_command, time_command
from benchmarks.table import Line

GIGABYTE = 1e9


def wait_for_queues(site: Site) -> None:
    while any(queue.length for queue in site.client.get_status().queues):
        time.sleep(1)


def measure_load(site: Site) -> Iterator[Line]:
    for kind in ("items", "tags", "ratings"):
        yield time_command("import", kind, site.directory / f"{kind}.csv")
    start_time = time.perf_counter()
    wait_for_queues(site)
    yield Line("From then until every user's profile is learned", f"{time.perf_counter() - start_time:.0f} s")


def measure_refit(site: Site) -> Iterator[Line]:
    """From the job's submission to its last profile in Redis, and the worker's peak by the kernel's count."""
    stages = Counter[str]()
    with ThreadPoolExecutor() as pool:
        done = pool.submit(time_command, "train", "--wait")
        while not done.done():
            time.sleep(1)
            stages.update(job.progress.stage for job in islice(site.client.list_jobs(), 1))
    status = Path(f"/proc/{site.status['processes']['trainer-jobs']}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
    yield done.result()._replace(
        comparison=", ".join(f"{name} {seconds} s" for name, seconds in stages.items() if name)
    )
    yield Line("The refit's memory", f"{peak / GIGABYTE:.2f} GB")


def measure_footprint(site: Site) -> Iterator[Line]:
    gauges = dict(line.split() for line in run_command("metrics").splitlines() if line.count(" ") == 1)
    for name in ("postgres", "redis"):
        yield Line(f"The size of {name.title()}", f"{float(gauges[f'lineartag_{name}_bytes']) / GIGABYTE:.2f} GB")
    workers = {"a recommender worker": site.list_recommender_processes()[-1]}
    workers["the worker for profiles"] = psutil.Process(site.status["processes"]["trainer-profiles"])
    for name, process in workers.items():
        yield Line(f"The memory of {name}", f"{process.memory_info().rss / GIGABYTE:.2f} GB")
