"""Starts, restarts and stops the databases and services, and merges their output into one log."""

import logging.handlers
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from lineartag.errors import LinearTagError, UnavailableError
from lineartag.runtime.atomic_files import write_private_file
from lineartag.runtime.ports import choose_ports, get_web_url, is_web_healthy
from lineartag.runtime.processes import identify_process
from lineartag.runtime.progress import print_notice
from lineartag.runtime.settings import Settings, StackState, create_data_directory, get_log_path, load_settings
from lineartag.runtime.terminal import escape_controls
from lineartag.stack.children import Child, Command
from lineartag.stack.control import stop_children, stop_orphans
from lineartag.stack.databases import prepare_databases
from lineartag.stack.environments import build_service_environment
from lineartag.storage.admin.heartbeats import SERVICE_NAMES, read_healthy_processes
from lineartag.storage.backends.redis import Redis
from lineartag.storage.store import Store

MAX_LOG_BYTES = 10 << 20
READINESS_POLL_SECONDS = 0.05
# Crash recovery, and rebuilding Redis for a large deployment, take minutes.
START_TIMEOUT_SECONDS = 1_800
START_NOTICE_INTERVAL_SECONDS = 20
MIN_RESTART_DELAY_SECONDS = 0.2
MAX_RESTART_DELAY_SECONDS = 5
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SERVICE_MODULES = {
    "recommender": "lineartag_recommender",
    "trainer": "lineartag_trainer dispatcher",
    "trainer-profiles": "lineartag_trainer profiles",
    "trainer-jobs": "lineartag_trainer jobs",
    "tagger": "lineartag_tagger",
    "crawler": "lineartag_tagger.crawler",
    "web": "lineartag_web",
}


@contextmanager
def run_stack() -> Iterator["Supervisor"]:
    """Yield the supervisor once the stack is ready, and stop the stack on exit.

    Each of `STOP_SIGNALS` raises KeyboardInterrupt in the block.
    """
    settings = load_settings(follow_stack=False)
    with ExitStack() as cleanup:
        with create_data_directory() as directory:
            try:
                cleanup.enter_context(FileLock(directory / "up.lock", timeout=0, mode=0o600))
            except Timeout:
                message = f"LinearTag is already running from {directory}. `lineartag down` stops it."
                raise LinearTagError(message) from None
        os.umask(0o077)
        logging.raiseExceptions = False  # On a full disk, each log line would print a traceback.
        stop_orphans()
        for stop_signal in STOP_SIGNALS:
            signal.signal(stop_signal, signal.default_int_handler)
        supervisor = Supervisor(settings, directory)
        cleanup.callback(supervisor.stop)
        supervisor.start()
        yield supervisor


class Supervisor:
    """Owns the child processes, the log file and the state file of one data directory."""

    def __init__(self, settings: Settings, directory: Path) -> None:
        self._settings = settings
        self._directory = directory
        self._children: dict[str, Child] = {}
        self._is_ready = False
        self._is_state_file_stale = False
        self._stop_event = threading.Event()
        self._restart_thread = threading.Thread(target=self._restart_exited_children, daemon=True)
        self._log_file = logging.handlers.RotatingFileHandler(get_log_path(), "a", MAX_LOG_BYTES, 2, encoding="utf-8")

    def start(self) -> None:
        """Start the databases and then the services, and return when all are ready."""
        settings = choose_ports(self._settings, self._log)
        settings, database_commands = prepare_databases(settings, self._directory, self._log)
        self._settings = settings
        for command in database_commands:
            self._spawn(command)
        self._wait_until_ready(self._check_databases)
        for name, module in SERVICE_MODULES.items():
            # -P prevents files in the working directory from shadowing a module.
            arguments = [sys.executable, "-P", "-u", "-m", *module.split()]
            environment = build_service_environment(name, settings)
            self._spawn(Command(name, arguments, {"env": environment, "cwd": self._directory}))
        with Store(settings) as store:
            self._wait_until_ready(lambda: self._check_services(store))
        self._is_ready = True
        self._write_state_file()
        self._restart_thread.start()
        self._log(f"Ready: the page on {get_web_url(settings)}, gRPC on {settings.address}, data in {self._directory}")

    def wait(self) -> None:
        self._stop_event.wait()

    def stop(self) -> None:
        for stop_signal in STOP_SIGNALS:  # A second Ctrl-C must not leave the databases running.
            signal.signal(stop_signal, signal.SIG_IGN)
        self._stop_event.set()
        if self._restart_thread.is_alive():
            self._restart_thread.join()
        if self._children:
            self._log("Stopping")
            stop_children({name: child.identity for name, child in self._children.items()})
            for child in self._children.values():
                child.poll()
            StackState.get_path().unlink(missing_ok=True)
            self._log("Stopped")
        self._log_file.close()

    def _log(self, message: str) -> None:
        self._write_line("up", message)

    def _write_line(self, name: str, text: str) -> None:
        if self._settings.log_format == "json":
            line = escape_controls(_to_json_line(name, text))
            date_prefix = ""
        else:
            now = time.localtime()
            line = f"{time.strftime('%H:%M:%S', now)} {name:<16} | {escape_controls(text)}"
            date_prefix = time.strftime("%Y-%m-%d ", now)
        self._log_file.handle(logging.makeLogRecord({"msg": date_prefix + line}))
        with suppress(OSError):  # The terminal may be closed, and the children's pipes must still be drained.
            print_notice(line)

    def _spawn(self, command: Command) -> None:
        child = Child(command, self._write_line)
        self._children[command.name] = child
        try:
            self._write_state_file()
        except OSError:  # A full disk must not prevent a restart. The restart thread retries the write.
            if not self._is_ready:
                raise
        finally:
            child.release()

    def _write_state_file(self) -> None:
        children = {name: child.identity for name, child in self._children.items()}
        state = StackState(self._settings, identify_process(os.getpid()), children, self._is_ready)
        self._is_state_file_stale = True
        write_private_file(StackState.get_path(), msgspec.json.encode(state))
        self._is_state_file_stale = False

    def _wait_until_ready(self, check: Callable[[], str]) -> None:
        """Poll until `check` returns an empty string. Any other result is the reason for not being ready."""
        start_time = time.monotonic()
        notice_time = start_time + START_NOTICE_INTERVAL_SECONDS
        while reason := check():
            for name, child in self._children.items():
                if child.poll() is not None:
                    raise LinearTagError(f"{name} exited during startup: {child.last_line}")
            if time.monotonic() > start_time + START_TIMEOUT_SECONDS:
                raise LinearTagError(f"Startup timed out after {START_TIMEOUT_SECONDS} s: {reason}")
            if time.monotonic() > notice_time:
                self._log(f"Still waiting: {reason}")
                notice_time += START_NOTICE_INTERVAL_SECONDS
            time.sleep(READINESS_POLL_SECONDS)

    def _check_databases(self) -> str:
        """Connect to each database, which also applies the migrations, and return the error message, if any.

        A supervised server may still be starting. An external server should be up already, so its error is raised.
        """
        is_supervised = "postgres" in self._children
        try:
            with Store(self._settings) as store:
                is_supervised = "redis" in self._children
                store.redis.ping()
                is_supervised = self._settings.broker_is_private
                Redis(self._settings.celery_broker_url, store.database.site_id).ping()
        except UnavailableError as error:
            if not is_supervised or "password" in str(error):
                raise
            return str(error)
        return ""

    def _check_services(self, store: Store) -> str:
        healthy = {(heartbeat.service, heartbeat.pid) for heartbeat in read_healthy_processes(store.redis)}
        pending = [name for name in SERVICE_NAMES if (name, self._children[name].identity.pid) not in healthy]
        if not is_web_healthy(self._settings):
            pending.append("web")
        return f"{', '.join(pending)} not ready" if pending else ""

    def _restart_exited_children(self) -> None:
        """Restart each child that exits, with exponential backoff while it keeps exiting soon after its start."""
        delays: dict[str, float] = {}
        restart_times: dict[str, float] = {}
        while not self._stop_event.wait(MIN_RESTART_DELAY_SECONDS):
            if self._is_state_file_stale:
                with suppress(OSError):
                    self._write_state_file()
            for name, child in list(self._children.items()):
                status = child.poll()
                if status is None:
                    continue
                now = time.monotonic()
                if name not in restart_times:
                    is_crash_loop = now - child.start_time < MAX_RESTART_DELAY_SECONDS
                    delay = 2 * delays[name] if is_crash_loop and name in delays else MIN_RESTART_DELAY_SECONDS
                    delays[name] = min(delay, MAX_RESTART_DELAY_SECONDS)
                    restart_times[name] = now + delays[name]
                    self._log(f"{name} exited with status {status}. Restarting it.")
                elif now >= restart_times[name]:
                    del restart_times[name]
                    try:
                        self._spawn(child.command)
                    except OSError as error:
                        self._log(f"Cannot start {name}: {error}")


def _to_json_line(service: str, text: str) -> str:
    """Add `service` to a JSON log line. Plain text, from the databases and the supervisor, becomes the message."""
    try:
        event = msgspec.json.decode(text, type=dict)
    except msgspec.DecodeError:
        event = {"time": datetime.now(UTC), "level": "INFO", "message": text}
    return msgspec.json.encode({"service": service} | event).decode()
