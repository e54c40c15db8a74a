"""lineartag status, health, metrics and url."""

import socket
from collections.abc import Iterator
from typing import Any

import click

from lineartag.application.status.diagnosis import describe_missing_service, describe_outage, describe_stall
from lineartag.application.status.overview import read_overview
from lineartag.application.status.site_metrics import render_metrics
from lineartag.cli import display
from lineartag.cli.store_connection import get_store
from lineartag.errors import UnavailableError
from lineartag.runtime.ports import get_local_address, get_web_url, is_web_healthy
from lineartag.runtime.settings import Settings, StackState, get_data_directory, load_settings
from lineartag.stack.children import find_process
from lineartag.stack.control import find_running_stack
from lineartag.storage.admin.heartbeats import SERVICE_NAMES, read_processes
from lineartag.storage.backends.disk_space import describe_full_disk
from lineartag.storage.jobs.job_queue import list_jobs
from lineartag.storage.store import Store

MAX_LISTED_JOBS = 5
SUPERVISOR_DIED_MESSAGE = "`lineartag up` has died, and left its processes. Run it again to replace them."


@click.command("status")
@display.json_option
def print_status(as_json: bool) -> None:
    """Show the processes, row counts, backlogs and latest jobs. Exits with 1 if there is a problem."""
    settings = load_settings()
    stack = find_running_stack()
    processes = {"up": stack.supervisor, **stack.children} if stack else {}
    report: dict[str, Any] = {
        "grpc": settings.address or None,
        "web": get_web_url(stack.settings) if stack and "web" in stack.children else None,
        "home": str(get_data_directory()),
        "processes": {name: process.pid for name, process in processes.items() if find_process(process)},
    }
    try:
        report |= _read_report(get_store())
    except UnavailableError as error:
        report["problems"] = [describe_outage(error)]
    disk_problem = describe_full_disk()
    if disk_problem:  # `up` cannot record the pids of the processes that it restarts.
        local_problems = [disk_problem]
    else:
        local_problems = [describe_missing_service(name) for name in processes if name not in report["processes"]]
    stale_state = None if stack else StackState.read()
    if stale_state and any(map(find_process, stale_state.children.values())):
        report["problems"] = [SUPERVISOR_DIED_MESSAGE]
    report["problems"] = list(dict.fromkeys(local_problems + report["problems"]))
    report["ready"] = not report["problems"]
    display.print_result(as_json, report, _format_report(report))
    click.get_current_context().exit(0 if report["ready"] else 1)


@click.command("health")
@click.argument("service", type=click.Choice([*SERVICE_NAMES, "web"]))
def check_health(service: str) -> None:
    """Exit with 0 if SERVICE is ready on this host, and makes progress. For container health checks."""
    settings = load_settings()
    if service == "recommender":
        is_ready = _is_recommender_serving(settings)
    elif service == "web":
        is_ready = is_web_healthy(settings)
    else:
        is_ready = _check_local_heartbeats(service)
    if not is_ready:
        raise UnavailableError(f"{service} is not ready")


@click.command("metrics")
def print_metrics() -> None:
    """Print the deployment's metrics in Prometheus's text format."""
    click.echo(render_metrics(get_store()), nl=False)


@click.command("url")
@click.argument("server", type=click.Choice(["broker", "postgres", "redis"]))
def print_url(server: str) -> None:
    """Print a server's URL, with its password."""
    settings = load_settings()
    click.echo(settings.celery_broker_url if server == "broker" else settings.get_required(f"{server}_url"))


def _is_recommender_serving(settings: Settings) -> bool:
    # The other commands, and the health checks of the other services, need not load gRPC.
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    from lineartag.client.connection import open_channel

    with open_channel(get_local_address(settings.host, settings.grpc_port), settings) as channel:
        stub: Any = health_pb2_grpc.HealthStub(channel)
        try:
            reply = stub.Check(health_pb2.HealthCheckRequest(), timeout=3)
        except grpc.RpcError:
            return False
    return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)


def _check_local_heartbeats(service: str) -> bool:
    """Return whether `service` has a process on this host. Raises UnavailableError if one of them is stalled."""
    processes = read_processes(get_store().redis)
    local_processes = [process for process in processes if process[:2] == (service, socket.gethostname())]
    for process in local_processes:
        if processes[process]:
            raise UnavailableError(describe_stall(process, processes[process]))
    return bool(local_processes)


def _read_report(store: Store) -> dict[str, Any]:
    overview = read_overview(store)
    if not overview.counts:
        return {"problems": overview.problems}
    return {
        "problems": overview.problems,
        "model": {"version": overview.model.number, "name": overview.model.details.get("model")},
        "tagger": {"version": overview.tagger.number, "tags": overview.tagger.details.get("tags", 0)},
        "counts": overview.counts,
        "backlog": {name: backlog.length for name, backlog in overview.backlogs.items()},
        "lag_seconds": {name: round(backlog.lag_seconds, 3) for name, backlog in overview.backlogs.items()},
        "jobs": store.database.run_query(list_jobs, MAX_LISTED_JOBS),
    }


def _format_report(report: dict[str, Any]) -> Iterator[str]:
    yield from (f"Problem    {problem}" for problem in report["problems"])
    if report["ready"]:
        yield f"Ready      gRPC on {report['grpc']}" if report["grpc"] else "Ready"
    if report["web"]:
        yield f"Page       {report['web']}"
    if report["processes"]:
        yield "Processes  " + ", ".join(f"{name} {pid}" for name, pid in report["processes"].items())
    if "counts" not in report:
        return
    model = report["model"]
    tagger = report["tagger"]
    yield "Stored     " + ", ".join(f"{count:,} {name}" for name, count in report["counts"].items())
    yield "Model      " + (f"version {model['version']}, {model['name']}" if model["version"] else "not yet refitted")
    tagger_text = f"version {tagger['version']}, {tagger['tags']:,} tags" if tagger["version"] else "no pages yet"
    yield f"Tagger     {tagger_text}"
    lags = report["lag_seconds"]
    waiting = [f"{name} {count:,} (for {lags[name]:.0f} s)" for name, count in report["backlog"].items() if count]
    yield "Waiting    " + (", ".join(waiting) or "nothing")
    for job in report["jobs"]:
        progress = job.progress if job.state == "running" else None
        detail = f"{progress.stage} {progress.done:,} of {progress.total:,}" if progress else job.error or ""
        if job.result and job.result.get("published") is False:
            detail = f"but was not published, as {job.result['reason']}"
        yield f"Job        {job.id} {job.kind} {job.state} {detail}".rstrip()
