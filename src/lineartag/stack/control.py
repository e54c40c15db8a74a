"""Finds, starts and stops a stack from another process, through its state file."""

import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

import psutil

from lineartag.errors import LinearTagError
from lineartag.runtime.settings import ProcessIdentity, StackState
from lineartag.stack.children import find_process

# SIGINT is Postgres's fast shutdown. On SIGTERM it waits for its clients to disconnect.
DATABASE_SIGNALS = {"postgres": signal.SIGINT, "redis": signal.SIGTERM}
SERVICE_GRACE_SECONDS = 4
DATABASE_GRACE_SECONDS = 60
POLL_SECONDS = 0.02


def find_running_stack() -> StackState | None:
    state = StackState.read()
    return state if state and find_process(state.supervisor) else None


def start_detached() -> None:
    """Start a supervisor in the background, and copy its log to standard error until the stack is ready."""
    command = [sys.executable, "-P", "-m", "lineartag.stack"]
    supervisor = Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE, text=True, start_new_session=True)
    try:
        sys.stderr.writelines(supervisor.stderr or ())  # The supervisor closes the pipe when it is ready.
    except KeyboardInterrupt:
        supervisor.terminate()
        supervisor.communicate()
        raise
    state = find_running_stack()
    if not (state and state.ready and state.supervisor.pid == supervisor.pid):
        raise LinearTagError("LinearTag did not start")


def stop_stack() -> bool:
    """Stop the stack, or the orphans of one that crashed. Return False if there is no state file."""
    state = StackState.read()
    if state is None:
        return False
    _stop_processes({state.supervisor: signal.SIGTERM}, SERVICE_GRACE_SECONDS + DATABASE_GRACE_SECONDS + 5)
    stop_orphans()
    return True


def stop_orphans() -> None:
    """Stop the children that the state file lists, and delete it. Their supervisor must have exited."""
    if state := StackState.read():
        stop_children(state.children)
        StackState.get_path().unlink(missing_ok=True)


def stop_children(children: Mapping[str, ProcessIdentity]) -> None:
    """Stop the services, and then the databases. The keys of `children` are their names."""
    services = {child: signal.SIGTERM for name, child in children.items() if name not in DATABASE_SIGNALS}
    databases = {child: DATABASE_SIGNALS[name] for name, child in children.items() if name in DATABASE_SIGNALS}
    _stop_processes(services, SERVICE_GRACE_SECONDS)
    _stop_processes(databases, DATABASE_GRACE_SECONDS)


def _stop_processes(stop_signals: Mapping[ProcessIdentity, signal.Signals], grace_seconds: float) -> None:
    """Send each process its signal, and wait for all to exit. Kill those that remain after `grace_seconds`."""
    for identity, stop_signal in stop_signals.items():
        _send_signal(identity, stop_signal)
        _send_signal(identity, signal.SIGCONT)
    deadline = time.monotonic() + grace_seconds
    while any(map(find_process, stop_signals)):
        if time.monotonic() > deadline:
            for identity in stop_signals:
                _send_signal(identity, signal.SIGKILL)
        time.sleep(POLL_SECONDS)


def _send_signal(identity: ProcessIdentity, signal_number: signal.Signals) -> None:
    if process := find_process(identity):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)
