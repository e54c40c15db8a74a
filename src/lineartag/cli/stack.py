"""The `up`, `down` and `logs` commands."""

import sys
import time
from collections import deque
from contextlib import suppress

import click

from lineartag.errors import LinearTagError, NotFoundError
from lineartag.runtime.owner_key import OwnerKey
from lineartag.runtime.ports import get_web_url
from lineartag.runtime.settings import find_misspelled_variables, get_data_directory, get_log_path, load_settings
from lineartag.runtime.terminal import escape_controls
from lineartag.runtime.tls import create_server_context, read_ca_certificates
from lineartag.stack.control import find_running_stack, start_detached, stop_stack

FOLLOW_INTERVAL_SECONDS = 0.2


@click.command("up")
@click.option("--demo", is_flag=True, help="Load a sample of films with simulated raters, and show a first list.")
@click.option("--detach", "-d", is_flag=True, help="Return once everything is ready, and leave it running.")
def start_services(demo: bool, detach: bool) -> None:
    """Start the databases and services. Ctrl-C stops them."""
    for name, setting in find_misspelled_variables().items():
        click.echo(f"Warning: {name} is not a setting. Did you mean {setting}?", err=True)
    settings = load_settings(follow_stack=False)
    # Report an invalid certificate file before any process starts.
    create_server_context(settings)
    read_ca_certificates(settings)
    if not detach:
        from lineartag.stack.supervisor import run_stack

        with suppress(KeyboardInterrupt), run_stack() as supervisor:
            _print_startup_message(demo, "Ctrl-C stops everything.")
            supervisor.wait()
        return
    stack = find_running_stack()
    if stack and stack.ready:
        click.echo("Already running, with the settings that it was started with.", err=True)
    else:
        start_detached()
    _print_startup_message(demo, "`lineartag down` stops everything.")


@click.command("down")
def stop_services() -> None:
    """Stop the databases and services. The data is kept."""
    click.echo("Stopped." if stop_stack() else f"Nothing is running from {get_data_directory()}.")


@click.command("logs")
@click.option("-n", "count", type=click.IntRange(0), default=200, help="Number of lines from the end.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing new lines.")
def print_logs(count: int, follow: bool) -> None:
    """Print the stack's log."""
    path = get_log_path()
    if not path.exists():
        raise NotFoundError(f"There is no log in {get_data_directory()} yet")
    line_limit: int | None = count
    while True:
        with suppress(FileNotFoundError), path.open(encoding="utf-8", errors="replace") as file:
            sys.stdout.writelines(map(escape_controls, deque(file, line_limit)))
            inode = path.stat().st_ino
            while follow and path.stat().st_ino == inode:  # Rotation replaces the file.
                sys.stdout.flush()
                time.sleep(FOLLOW_INTERVAL_SECONDS)
                sys.stdout.writelines(map(escape_controls, file))
        if not follow:
            return
        line_limit = None


def _print_startup_message(demo: bool, stop_hint: str) -> None:
    from lineartag.cli.access import create_sign_in_link

    stack = find_running_stack()
    settings = stack.settings if stack else load_settings()
    try:
        link = create_sign_in_link(settings, OwnerKey.read().secret or None)
    except LinearTagError as error:  # The stack is running, so this is not fatal.
        click.echo(f"Cannot create a sign-in link. {error} Then run `lineartag link`.", err=True)
        link = f"{get_web_url(settings)}/#/?"
    if demo:
        from lineartag.cli.demo import show_demo

        show_demo(link)
    click.echo(f"LinearTag serves its page on {get_web_url(settings)} and gRPC on {settings.address}. {stop_hint}")
    click.echo(f"Sign in as its owner within 15 minutes, or run `lineartag link` later: {link}")
