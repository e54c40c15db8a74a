"""How many ratings a second the site can learn, and what a user then takes in Redis."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import redis

from benchmarks.serving.site import Site
from benchmarks.table import Line
from lineartag.client import Feedback
from lineartag.runtime.settings import load_settings
from lineartag.storage.store import Store

BATCH = 1_000
SECONDS = 60
SENDERS = 2
OFFERED_RATE = 3_000
MEASURED_USERS = 1_000
RATINGS_PER_USER = 100


def measure_throughput(site: Site) -> Iterator[Line]:
    """The site's ratings again, in random order and under new users' ids. The time runs until all are learned."""
    rows = pl.read_csv(site.directory / "ratings.csv", infer_schema=False).sample(fraction=1, shuffle=True, seed=0)
    starts = iter(range(0, len(rows), BATCH))
    start_time = time.perf_counter()
    lags = [0.0]

    def send() -> int:
        sent = 0
        while time.perf_counter() - start_time < SECONDS and (start := next(starts, None)) is not None:
            time.sleep(max(0, start_time + start / OFFERED_RATE - time.perf_counter()))
            batch = rows.slice(start, BATCH).select("user", "item", "rating").rows()
            site.client.write_feedback(Feedback(user_id=f"again-{u}", item_id=i, value=float(v)) for u, i, v in batch)
            sent += len(batch)
        return sent

    with Store(load_settings()) as store, ThreadPoolExecutor(SENDERS) as pool:
        senders = [pool.submit(send) for _ in range(SENDERS)]
        while store.feedback_stream.count_backlog() or not all(entry.done() for entry in senders):
            lags.append(store.feedback_stream.read_lag_seconds())
            time.sleep(0.1)
    seconds = time.perf_counter() - start_time
    sent = sum(entry.result() for entry in senders)
    yield Line(
        f"Ratings learned a second, when {OFFERED_RATE:,} come in batches of {BATCH:,}",
        f"{sent / seconds:,.0f} for {seconds:.0f} s, lag at most {max(lags):.1f} s",
    )


def measure_memory(site: Site) -> Iterator[Line]:
    """New users, who are given a hundred of an old user's ratings."""
    rows = pl.read_csv(site.directory / "ratings.csv", infer_schema=False).filter(
        pl.len().over("user") >= RATINGS_PER_USER
    )
    rows = rows.group_by("user", maintain_order=True).head(RATINGS_PER_USER).head(MEASURED_USERS * RATINGS_PER_USER)
    with Store(load_settings()) as store, redis.Redis.from_url(store.settings.redis_url) as client:
        pattern = f"{store.redis.prefix}user:*"
        before = set(client.scan_iter(pattern, 5_000))
        for part in rows.select("user", "item", "rating").iter_slices(10 * BATCH):
            site.client.write_feedback(
                Feedback(user_id=f"sized-{u}", item_id=i, value=float(v)) for u, i, v in part.rows()
            )
        while store.feedback_stream.count_backlog():
            time.sleep(0.1)
        sizes = [client.memory_usage(key, samples=0) for key in set(client.scan_iter(pattern, 5_000)) - before]
    yield Line(f"Redis memory a user with {RATINGS_PER_USER} ratings", f"{np.mean(sizes):,.0f} bytes")
