"""Starts a child process of the supervisor, and finds one that the state file lists."""

import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

import psutil

from lineartag.runtime.processes import identify_process
from lineartag.runtime.settings import ProcessIdentity

_START_TIME_TOLERANCE_SECONDS = 1.5


class Command(NamedTuple):
    name: str
    arguments: Sequence[str]
    options: Mapping[str, Any]  # Keyword arguments of subprocess.Popen.


class Child:
    """A process that executes `command` only after `release`, and exits if the supervisor exits before that.

    The supervisor writes the pid to the state file in between, so that a crash leaves no unrecorded process.
    `on_line` receives the command's name and each non-blank line of its output.
    """

    def __init__(self, command: Command, on_line: Callable[[str, str], None]) -> None:
        self.command = command
        self.start_time = time.monotonic()
        self.last_line = ""
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'read _ && exec "$@" </dev/null', "sh", *command.arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches only the supervisor, which stops its children in order.
            **command.options,
        )
        self.identity = identify_process(self._process.pid)
        self._reader = threading.Thread(target=self._read_lines, args=(self._process.stdout, on_line), daemon=True)
        self._reader.start()

    def release(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write("\n")

    def poll(self) -> int | None:
        """Return the exit status once the remaining output has been read, or None if the process is running."""
        status = self._process.poll()
        if status is not None:
            self._reader.join(timeout=0.2)
        return status

    def _read_lines(self, output: IO[str], on_line: Callable[[str, str], None]) -> None:
        with output:
            for line in output:
                if line.strip():
                    self.last_line = line.rstrip()
                    on_line(self.command.name, self.last_line)


def find_process(identity: ProcessIdentity) -> psutil.Process | None:
    """Return the process, or None if it has exited or its pid has been reused."""
    with suppress(psutil.Error):
        process = psutil.Process(identity.pid)
        difference = abs(identify_process(identity.pid).start_time - identity.start_time)
        if difference < _START_TIME_TOLERANCE_SECONDS and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
