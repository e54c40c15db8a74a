"""A real local stack for tests, started as a user starts it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from unittest.mock import patch

import msgspec
import psutil
import psycopg

from forked_commands import run_forked_command
from lineartag.client import Client
from lineartag.errors import UnauthenticatedError, UnavailableError
from lineartag.runtime.ports import get_web_url
from lineartag.runtime.settings import Settings
from lineartag.storage.pages.tagger_state import read_tagger_state

TIMEOUT_SECONDS = 60


class Stack:
    def __init__(self, home, **settings):
        self.home = home
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("LINEARTAG_")}
        defaults = {"home": home, "grpc_port": 0, "web_port": 0, "refit_minutes": 0, "recommender_workers": 1}
        for name, value in (defaults | settings).items():
            self.environment[f"LINEARTAG_{name.upper()}"] = str(value)

    def build_command(self, *arguments):
        return [sys.executable, "-m", "lineartag", *map(str, arguments)]

    def run(self, *arguments, status=0):
        if arguments[0] == "up":  # Its supervisor outlives it, and must not keep the fork server's pipes open.
            command = self.build_command(*arguments)
            result = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        else:
            result = run_forked_command(list(map(str, arguments)), self.environment)
        assert status is None or result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def run_json(self, *arguments):
        return json.loads(self.run(*arguments, "--json", status=None).stdout)

    @contextmanager
    def running(self, *options):
        try:
            self.startup_output = self.run("up", "--detach", *options).stdout
            with self.connect() as self.client:
                yield self
        finally:
            self.run("down")

    def connect(self, key=None, address=None, **options):
        """Return a client that finds the stack and the owner's key as a command on the same host does."""
        with patch.dict(os.environ, self.environment):
            return Client(address, key=key, **options)

    @property
    def owner_key(self):
        return json.loads((self.home / "owner.json").read_text())["secret"]

    @property
    def metadata(self):
        """The gRPC metadata that authenticates a raw call as the owner."""
        return [("authorization", f"Bearer {self.owner_key}")]

    @property
    def web_url(self):
        return get_web_url(msgspec.convert(self.read_state_file()["settings"], Settings))

    @property
    def sign_in_link(self):
        """The link that `up` printed to sign the owner in."""
        return self.startup_output.split()[-1]

    def read_state_file(self):
        return json.loads((self.home / "stack.json").read_text())

    def get_url(self, server):
        return self.read_state_file()["settings"][f"{server}_url"]

    def get_pid(self, name):
        return self.read_state_file()["children"][name]["pid"]

    def kill(self, name):
        """Kill a process, and return once the supervisor has restarted it."""
        pid = self.get_pid(name)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: self.get_pid(name) != pid)

    @contextmanager
    def paused(self, *names):
        pids = [self.get_pid(name) for name in names]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    def list_training_processes(self):
        return psutil.Process(self.get_pid("tagger")).children()

    def wait_for_tagger(self):
        """Return the served version once all label changes are trained on, so that no timer starts a later training."""

        def get_idle_version():
            report = self.client.get_tagger()
            with psycopg.connect(self.get_url("postgres")) as connection:
                state = read_tagger_state(connection)
            if (
                report.awaiting_page_count
                or state.is_training_due
                or state.is_dictionary_stale
                or self.list_training_processes()
            ):
                return None
            if state.label_change_count > state.record.label_change_count:
                self.client.train_tagger()
                return None
            return state.version == report.versions[0].version and state.version

        return wait_until(get_idle_version)

    def recommend_ids(self, user, count=10):
        return [recommendation.item.id for recommendation in self.client.recommend(user, count).recommendations]

    def wait_for_weights(self, user):
        """Return the user's tag weights, once the trainer has learned all their feedback."""
        profile = wait_until(lambda: not (reply := self.client.get_profile(user)).learning and reply)
        return {tag.name: tag.weight for tag in profile.tags}


class AuthenticatedChannel:
    """Adds metadata to the calls of the reflection client, which accepts none."""

    def __init__(self, channel, metadata):
        self.channel = channel
        self.metadata = metadata

    def stream_stream(self, *arguments, **options):
        call = self.channel.stream_stream(*arguments, **options)
        return lambda requests: call(requests, metadata=self.metadata)


def is_unauthenticated(client):
    try:
        client.get_caller()
    except UnauthenticatedError:
        return True
    return False


def wait_until(condition):
    """Poll `condition` and return its first true result. UnavailableError counts as false."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(UnavailableError):
            if result := condition():
                return result
        time.sleep(0.05)
    raise AssertionError(f"Still {condition()!r} after {TIMEOUT_SECONDS} s")
