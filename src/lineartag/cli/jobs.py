"""The commands `job` and `set-aside`, for the job queue and the dead-letter queue."""

import click

from lineartag.cli import display
from lineartag.cli.store_connection import get_store
from lineartag.errors import quote
from lineartag.records import check_id
from lineartag.runtime.logs import format_count
from lineartag.runtime.terminal import escape_line
from lineartag.storage.jobs.cancellation import cancel_job
from lineartag.storage.jobs.job_queue import list_jobs
from lineartag.storage.messaging.dead_letters import USER_TOPICS, DeadLetter, list_dead_letters, replay_dead_letters

job = click.Group("job", help="List and cancel jobs.")


@job.command("list")
@click.option("--count", type=click.IntRange(1, 10_000), default=20, help="How many jobs to list.")
@display.json_option
def print_jobs(count: int, as_json: bool) -> None:
    """List the latest jobs, with their ids and states."""
    jobs = get_store().database.run_query(list_jobs, count)
    lines = [f"{row.create_time:%Y-%m-%d %H:%M} UTC  {row.id}  {row.kind} {row.state}" for row in jobs]
    display.print_result(as_json, {"jobs": jobs}, lines or ["There are no jobs."])


@job.command("cancel")
@click.argument("job_id", metavar="ID")
def request_cancellation(job_id: str) -> None:
    """Cancel a queued or running job. It publishes nothing, and never runs again."""
    get_store().database.run_query(cancel_job, check_id("job", job_id))
    click.echo(f"Cancelled job {quote(job_id)}")


@click.group("set-aside")
def set_aside() -> None:
    """List and replay the dead-letter queue: users and items whose processing keeps failing."""


@set_aside.command("list")
@display.json_option
def print_dead_letters(as_json: bool) -> None:
    """List each user or item with its error."""
    rows = get_store().database.run_query(list_dead_letters)
    lines = list(map(_format_dead_letter, rows)) or ["Nothing is set aside."]
    display.print_result(as_json, {"set_aside": rows}, lines)


@set_aside.command("replay")
def replay_entries() -> None:
    """Retry all entries. Those that still fail are set aside again."""
    with get_store().write() as transaction:
        count = replay_dead_letters(transaction)
    click.echo(f"Replayed {format_count(count, 'message')}.")


def _format_dead_letter(row: DeadLetter) -> str:
    subject = "user" if row.topic in USER_TOPICS else "item"
    return f"{row.time:%Y-%m-%d %H:%M} UTC  {row.topic}, {subject} {quote(row.id)}: {escape_line(row.reason)}"
