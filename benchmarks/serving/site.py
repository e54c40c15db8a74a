"""The site under test, and ways to time calls to it."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.table import Line
from lineartag.client import Client

CRAWLED_HOST = "127.0.0.2"


def run_command(*arguments: object) -> str:
    command = [sys.executable, "-m", "lineartag", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, (arguments, result.stderr)
    return result.stdout


def time_command(*arguments: object) -> Line:
    start_time = time.perf_counter()
    run_command(*arguments)
    words = " ".join(entry.name if isinstance(entry, Path) else str(entry) for entry in arguments)
    return Line(f"`lineartag {words}`", f"{time.perf_counter() - start_time:.2f} s")


def measure_durations(calls: Iterable[Callable[[], object]]) -> list[float]:
    seconds = []
    for call in calls:
        start_time = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start_time)
    return seconds


def format_quantiles(seconds: list[float]) -> str:
    median, slow = 1000 * np.quantile(seconds, [0.5, 0.95])
    return f"{median:.1f} ms, p95 {slow:.1f} ms"


class Site:
    """The stack that runs from LINEARTAG_HOME."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.client = Client(timeout=600)
        self.rng = random.Random(0)
        self.status: dict[str, Any] = json.loads(run_command("status", "--json"))

    @cached_property
    def users(self) -> list[str]:
        return [user.id for user in self.client.list_users()]

    @cached_property
    def items(self) -> list[str]:
        return [item.id for item in self.client.list_items()]

    @cached_property
    def tags(self) -> list[str]:
        return [tag.name for tag in self.client.list_tags() if tag.item_count]

    def pick_user(self) -> str:
        return self.rng.choice(self.users)

    def pick_item(self) -> str:
        return self.rng.choice(self.items)

    def pick_tag(self) -> str:
        return self.rng.choice(self.tags)

    def list_recommender_processes(self) -> list[psutil.Process]:
        primary = psutil.Process(self.status["processes"]["recommender"])
        return [primary, *primary.children()]
