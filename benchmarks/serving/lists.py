"""What a list costs the server, and how soon a rating changes it."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import numpy as np
import psutil

from benchmarks.serving.bare import METHOD, bare_server
from benchmarks.serving.site import Site, format_quantiles, measure_durations, run_command
from benchmarks.table import Line
from lineartag.client.connection import CHANNEL_OPTIONS
from lineartag.runtime.owner_key import OwnerKey
from lineartag.runtime.settings import load_settings
from lineartag.v1.recommender_pb2 import RecommendRequest

RECOMMEND = "/lineartag.v1.RecommenderService/Recommend"
ROUNDS = 5
CALLS = 1_000
CONNECTIONS = 16
RATINGS = 300
POLL_SECONDS = 0.002


def measure_cost(site: Site) -> Iterator[Line]:
    """The two servers' rounds are interleaved, so that both have the same load. Every call is for another user."""
    with bare_server(load_settings().redis_url) as (bare_address, bare_pid):
        servers = [
            (site.client.address, RECOMMEND, site.list_recommender_processes()),
            (bare_address, METHOD, [psutil.Process(bare_pid)]),
        ]
        for name, connections in (("one call at a time", 1), (f"{CONNECTIONS} calls at a time", CONNECTIONS)):
            rounds = [[_run_round(site, *server, connections) for server in servers] for _ in range(ROUNDS + 1)][1:]
            (cpu, rate), (bare_cpu, bare_rate) = np.median(rounds, axis=0)
            yield Line(
                f"`Recommend`, server CPU a call, {name}",
                f"{cpu:.0f} µs",
                f"{bare_cpu:.0f} µs, bare handler",
                f"{cpu / bare_cpu:.2f}×",
            )
            yield Line(f"`Recommend`, calls a second, {name}", f"{rate:,.0f}", f"{bare_rate:,.0f}, bare handler")


def measure_freshness(site: Site) -> Iterator[Line]:
    name = "From an acknowledged rating to a list that has learned it"
    yield Line(name, format_quantiles([_measure_learning_seconds(site) for _ in range(RATINGS)]))
    with ThreadPoolExecutor() as pool:
        refit = pool.submit(run_command, "train", "--wait")
        seconds = []
        while not refit.done():
            seconds.append(_measure_learning_seconds(site))
            time.sleep(0.1)
        refit.result()
    yield Line(f"{name}, through a refit and its publishing", format_quantiles(seconds))


def measure_trend_delay(site: Site) -> Iterator[Line]:
    """One user likes an item, and its score for another is polled. The site must have times."""

    def measure_seconds() -> float:
        reader = site.pick_user()
        item = site.pick_item()
        score = site.client.rank(reader, [item]).recommendations[0].score
        site.client.rate(f"trend-{time.time_ns()}", item, site.client.get_site_settings().rating_max)
        start_time = time.perf_counter()
        while site.client.rank(reader, [item]).recommendations[0].score == score:
            time.sleep(POLL_SECONDS)
        return time.perf_counter() - start_time

    name = "From an acknowledged like to its effect on another user's list"
    yield Line(name, format_quantiles([measure_seconds() for _ in range(RATINGS // 3)]))


def _run_round(
    site: Site, address: str, method: str, processes: Sequence[psutil.Process], connections: int
) -> list[float]:
    """Microseconds of CPU a call, and calls a second. Replies stay bytes, to leave the cores to the server."""
    channels = [grpc.insecure_channel(address, CHANNEL_OPTIONS) for _ in range(connections)]
    metadata = (("authorization", f"Bearer {OwnerKey.read().secret}"),)
    stubs: list[Callable[[bytes], bytes]] = [
        partial(channel.unary_unary(method), metadata=metadata) for channel in channels
    ]
    requests = [RecommendRequest(user_id=site.pick_user()).SerializeToString() for _ in range(CALLS)]
    for stub in stubs:
        stub(requests[0])
    start_time = time.perf_counter()
    used = _read_cpu_seconds(processes)
    with ThreadPoolExecutor(connections) as pool:
        shares = [[partial(stub, entry) for entry in requests[n::connections]] for n, stub in enumerate(stubs)]
        list(pool.map(measure_durations, shares))
    figures = [(_read_cpu_seconds(processes) - used) / CALLS * 1e6, CALLS / (time.perf_counter() - start_time)]
    for channel in channels:
        channel.close()
    return figures


def _read_cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _measure_learning_seconds(site: Site) -> float:
    user = site.pick_user()
    site.client.rate(user, site.client.recommend(user, 1).recommendations[0].item.id, 5)
    start_time = time.perf_counter()
    while site.client.recommend(user).learning:
        time.sleep(POLL_SECONDS)
    return time.perf_counter() - start_time
