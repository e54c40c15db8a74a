"""The crawler's threads: one claims tasks, one renews leases, one makes requests, and the main one stores results."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from queue import Empty, PriorityQueue, SimpleQueue
from uuid import UUID

from lineartag.application.crawling.processing import process_outcome
from lineartag.application.leases import renew_in_background
from lineartag.application.service import RetryLoop
from lineartag.crawling.addresses import PrivateHosts
from lineartag.crawling.outcomes import Outcome
from lineartag.runtime.logs import use_trace_ids
from lineartag.runtime.watchdog import watch_progress
from lineartag.storage.admin.heartbeats import start_heartbeat
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.crawls import crawl_queue
from lineartag.storage.crawls.crawl_queue import CrawlTask, Priority
from lineartag.storage.store import Store
from lineartag_tagger.crawler.fetcher import DEFAULT_DELAY_SECONDS, Fetcher, FetchResult
from lineartag_tagger.crawler.http import HttpClient

POLL_SECONDS = 0.1
RENEWAL_SECONDS = 2
CLAIM_STALL_SECONDS = 30
PROCESSING_STALL_SECONDS = 300
MAX_IN_FLIGHT = 32
# Additional slots for interactive tasks, which the slow hosts of a bulk job cannot occupy.
INTERACTIVE_SLOTS = 16


class Crawler:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._private_hosts = PrivateHosts(store.settings.private_hosts)
        self._in_flight: dict[UUID, CrawlTask] = {}
        self._fetch_queue: asyncio.Queue[CrawlTask] = asyncio.Queue()
        # None only wakes the claiming thread.
        self._fetch_results: SimpleQueue[tuple[CrawlTask, FetchResult] | None] = SimpleQueue()
        self._outcomes: PriorityQueue[tuple[int, UUID, Outcome]] = PriorityQueue()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(MAX_IN_FLIGHT))  # For DNS resolution.

    def run(self) -> None:
        """Start the other threads, and process outcomes until the process is interrupted."""
        requests = self._run_fetch_loop()
        threading.Thread(target=self._loop.run_until_complete, args=[requests], name="requests", daemon=True).start()
        threading.Thread(target=self._run_claim_loop, name="claims", daemon=True).start()
        start_heartbeat(self._store.redis, "crawler")
        retry_loop = RetryLoop()
        while True:
            _, token, outcome = self._outcomes.get()
            task = self._in_flight[token]
            # After a failure here the lease expires, and the task runs again.
            with (
                watch_progress(PROCESSING_STALL_SECONDS),
                retry_loop.suppress_and_backoff(),
                use_trace_ids(f"crawl-{task.key}"),
            ):
                process_outcome(self._store, task, outcome)
            del self._in_flight[token]
            self._fetch_results.put(None)

    def _run_claim_loop(self) -> None:
        def renew_leases(connection: Connection) -> None:
            # If this loop hangs, its leases must expire so that another crawler takes over.
            if self._in_flight and not watch.get_stall_reason():
                crawl_queue.renew_leases(connection, list(self._in_flight.copy().values()))

        retry_loop = RetryLoop()
        renewal = renew_in_background(self._store, renew_leases, interval_seconds=RENEWAL_SECONDS)
        with watch_progress(CLAIM_STALL_SECONDS) as watch, renewal:
            while True:
                results = self._wait_for_fetch_results()
                with retry_loop.suppress_and_backoff():
                    try:
                        with self._store.database.connection() as connection:
                            for task, result in results:
                                self._release_host(connection, task, result.delay_seconds)
                            self._claim_tasks(connection)
                    finally:
                        for task, result in results:
                            self._enqueue_outcome(task, result.outcome)

    def _wait_for_fetch_results(self) -> list[tuple[CrawlTask, FetchResult]]:
        results = []
        with suppress(Empty):
            results.append(self._fetch_results.get(timeout=POLL_SECONDS))
            while True:
                results.append(self._fetch_results.get_nowait())
        return list(filter(None, results))

    def _release_host(self, connection: Connection, task: CrawlTask, delay_seconds: float) -> None:
        crawl_queue.release_host(connection, task, delay_seconds)
        if 0 < delay_seconds < DEFAULT_DELAY_SECONDS:  # Polling alone would lengthen a short delay considerably.
            self._loop.call_soon_threadsafe(lambda: self._loop.call_later(delay_seconds, self._fetch_results.put, None))

    def _claim_tasks(self, connection: Connection) -> None:
        crawl_queue.release_due_tasks(connection)
        free_slots = MAX_IN_FLIGHT - len(self._in_flight)
        if free_slots > 0:
            tasks = crawl_queue.claim_tasks(connection, free_slots, Priority.RECHECK)
        else:
            tasks = crawl_queue.claim_tasks(connection, free_slots + INTERACTIVE_SLOTS, Priority.INTERACTIVE)
        for task in tasks:
            self._in_flight[task.token] = task
            if task.host:
                self._loop.call_soon_threadsafe(self._fetch_queue.put_nowait, task)
            else:
                self._enqueue_outcome(task, None)

    async def _run_fetch_loop(self) -> None:
        async with aclosing(HttpClient(self._private_hosts)) as client, asyncio.TaskGroup() as group:
            fetcher = Fetcher(client)
            while True:
                group.create_task(self._fetch(fetcher, await self._fetch_queue.get()))

    async def _fetch(self, fetcher: Fetcher, task: CrawlTask) -> None:
        self._fetch_results.put((task, await fetcher.fetch(task)))

    def _enqueue_outcome(self, task: CrawlTask, outcome: Outcome) -> None:
        self._outcomes.put((-task.priority, task.token, outcome))
