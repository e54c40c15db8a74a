"""A stack with a generated site, a second recommender, and a direct view of Postgres and Redis."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import msgspec
import numpy as np
import psutil

from lineartag.runtime.ports import find_free_port
from lineartag.runtime.settings import Settings
from lineartag.storage.store import Store
from support import Stack, wait_until

TAGS = """
    astronomy baking chess dancing economics fencing gardening hiking insects jazz knitting linguistics
    mushrooms origami pottery rowing sailing theatre volcanoes weaving
""".split()  # noqa: SIM905
RATINGS_PER_USER = 50
SECOND_RECOMMENDER = "second recommender"
# Shorter than the longest pause, so that callers time out on writes that are still in progress.
CALL_TIMEOUT_SECONDS = 3


class FaultTestCluster(Stack):
    def __init__(self, home, ratings, **settings):
        super().__init__(home, grpc_port=find_free_port(0), web_port=find_free_port(0), log_format="json", **settings)
        self.disk = None  # A tmpfs that may be filled.
        self.has_filled_disk = False
        self.audit_urls = {}  # Replace the stack's URLs in `store`, so that no fault drops its connections.
        self.users = [f"user-{number}" for number in range(ratings // RATINGS_PER_USER)]
        self.items = [f"item-{number}" for number in range(max(ratings // 50, 300))]

    @contextmanager
    def running_with_data(self):
        with self.running(), ExitStack() as cleanup:
            self._import_generated_data()
            self.settings = msgspec.convert(self.read_state_file()["settings"], Settings)
            self._second_port = find_free_port(0)
            self.start_second_recommender()
            cleanup.callback(self.stop_second_recommender)
            addresses = self.settings.address, f"127.0.0.1:{self._second_port}"
            self.clients = [
                cleanup.enter_context(self.connect(self.owner_key, address, timeout=CALL_TIMEOUT_SECONDS))
                for address in addresses
            ]
            self.store = cleanup.enter_context(Store(msgspec.structs.replace(self.settings, **self.audit_urls)))
            self._cleanup = cleanup
            wait_until(lambda: self.clients[1].recommend("nobody"))
            yield self

    def reconnect(self):
        """Restart the second recommender, which exits after a restore, and open a new store."""
        assert self._second.wait(10) == 1
        self.start_second_recommender()
        self.store = self._cleanup.enter_context(Store(self.settings))

    def start_second_recommender(self):
        environment = (
            self.environment | self.settings.to_environment() | {"LINEARTAG_GRPC_PORT": str(self._second_port)}
        )
        with (self.home / "second.log").open("a") as log:
            command = [sys.executable, "-u", "-m", "lineartag_recommender"]
            self._second = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def stop_second_recommender(self):
        self._second.kill()
        self._second.wait()

    def get_pid(self, name):
        if name == "up":
            return self.read_state_file()["supervisor"]["pid"]
        return self._second.pid if name == SECOND_RECOMMENDER else super().get_pid(name)

    def kill(self, name, number=signal.SIGKILL):
        """Send signal `number` to a process, and return once it has been restarted."""
        pid = self.get_pid(name)
        os.kill(pid, number)
        if name == SECOND_RECOMMENDER:
            self._second.wait()
            self.start_second_recommender()
        wait_until(lambda: self.get_pid(name) != pid)

    @contextmanager
    def suspended(self, name):
        """Suspend a process and its children, which for Postgres are the backends."""
        parent = psutil.Process(self.get_pid(name))
        parent.suspend()
        stopped = [parent, *parent.children()]
        try:
            _signal_all(stopped, signal.SIGSTOP)
            yield
        finally:
            _signal_all(stopped, signal.SIGCONT)

    def query_rows(self, query, *parameters):
        def read():
            with self.store.database.connection() as connection:
                return [connection.execute(query, parameters or None).fetchall()]

        return wait_until(read)[0]

    def read_log_events(self):
        """Return the JSON log events of all processes."""
        paths = [*sorted(self.home.glob("lineartag.log*"), reverse=True), self.home / "second.log"]
        events = []
        for path in paths:
            for line in path.read_bytes().splitlines():
                try:
                    events.append(msgspec.json.decode(line))
                except msgspec.DecodeError:
                    assert self.has_filled_disk, line  # A full disk truncates lines.
        return events

    def _import_generated_data(self):
        rng = np.random.default_rng(0)
        tags = np.array([rng.choice(len(TAGS), 3, replace=False) for _ in self.items])
        popularity = 1 / np.arange(10, len(self.items) + 10)
        tables = {"tags": ["item,tag"], "ratings": ["user,item,rating"], "dictionary": ["tag", *TAGS]}
        tables["tags"] += [
            f"{item},{TAGS[tag]}" for item, item_tags in zip(self.items, tags, strict=True) for tag in item_tags
        ]
        for user in self.users:
            affinity = rng.normal(size=len(TAGS))[tags].sum(axis=1)
            weights = popularity * np.exp(affinity / 2)
            for item in rng.choice(len(self.items), RATINGS_PER_USER, replace=False, p=weights / weights.sum()):
                rating = np.clip(round(3 + affinity[item] / 2 + rng.normal() / 2), 1, 5)
                tables["ratings"].append(f"{user},{self.items[item]},{rating}")
        for subject, lines in tables.items():
            (path := self.home / f"{subject}.csv").write_text("\n".join(lines))
            self.run("import", subject, path)
        self.run("train", "--wait")


def _signal_all(processes, number):
    for process in processes:
        if process.is_running():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
