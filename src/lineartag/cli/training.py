"""The commands `lineartag train`, `versions` and `rollback`."""

from typing import Any

import click

from lineartag.cli import display
from lineartag.cli.parameters import config_option
from lineartag.cli.store_connection import get_store
from lineartag.cli.waiting import wait_for_job
from lineartag.errors import LinearTagError
from lineartag.runtime.progress import print_notice
from lineartag.storage.jobs.training_jobs import report_versions, submit_refit, submit_rollback
from lineartag.training.registry import MODEL_NAMES


@click.command()
@click.option("--model", type=click.Choice(MODEL_NAMES), help="The model to fit.  [default: the served one]")
@config_option
@click.option(
    "--force", is_flag=True, help="Publish even if it validates clearly worse than popularity or a recent version."
)
@click.option("--warm", is_flag=True, help="Continue from the served version if possible, as a scheduled refit does.")
@click.option("--wait", is_flag=True, help="Return when the new version is published. Otherwise print the job's id.")
def train(model: str | None, config: dict[str, str], force: bool, warm: bool, wait: bool) -> None:
    """Refit the model to all feedback, and publish it.

    Later refits of the same model keep the values of --config. KEY= restores a default.
    """
    store = get_store()
    job_id = store.database.run_query(submit_refit, model, force, config=config, warm=warm)
    if not wait:
        print_notice("Submitted. `lineartag status` shows its progress.")
        click.echo(job_id)
        return
    print_notice(f"Submitted job {job_id}")
    result = wait_for_job(store, job_id)
    if not result["published"]:
        advice = "Check the model and recent imports, or use --force." if result["events"] else "Import some first."
        raise LinearTagError(f"Not published, as {result['reason']}. {advice}")
    summary = "Published version {version}: {model}, from {events:,} events by {users:,} users, in {seconds:.1f} s"
    click.echo(summary.format(**result) + (", continuing from the served version" if result["warm"] else ""))
    validation = result["validation"]
    if validation["users"]:
        sample = f"{validation['users']:,} of the latest visits" if validation["is_temporal"] else "a held-out tenth"
        click.echo(f"On {sample}: {_format_validation(result)}")


@click.command("versions")
@display.json_option
def list_versions(as_json: bool) -> None:
    """List the stored model versions, with their validation metrics, clicks and configs."""
    with get_store().database.snapshot() as snapshot:
        reports = report_versions(snapshot)
    rows: list[dict[str, Any]] = [
        {"version": report.version.number, "served": report.served, "shown": report.shown, "clicks": report.clicks}
        | report.version.details
        | {"config": report.config}
        for report in reports
    ]
    lines = list(map(_format_version, rows)) or ["There is no version yet. `lineartag train` makes one."]
    display.print_result(as_json, {"versions": rows}, lines)


@click.command()
@click.argument("version", type=click.IntRange(1), required=False)
def rollback(version: int | None) -> None:
    """Publish a stored VERSION again, by default the one before the served version.

    Refits that are queued or running are cancelled.
    """
    store = get_store()
    result = wait_for_job(store, store.database.run_query(submit_rollback, version), worker="trainer-profiles")
    click.echo("Published version {version}: {model}".format(**result))


def _format_version(row: dict[str, Any]) -> str:
    mark = " (served)" if row["served"] else ""
    clicks = f". {row['clicks']:,} clicks on {row['shown']:,} items shown" if row["shown"] else ""
    overrides = "".join(f" {key}={value}" for key, value in row.get("config_overrides", {}).items())
    summary = f"{row['model']}{overrides}, {row['events']:,} events"
    return f"{row['version']}{mark}: {summary}. {_format_validation(row)}{clicks}"


def _format_validation(details: dict[str, Any]) -> str:
    metrics = details["validation"]["model"]
    baseline = details["validation"]["popularity"]
    labels = {"ndcg": "nDCG@10", "rmse": "RMSE"}
    names = [name for name in labels if metrics[name] is not None]
    popularity = "recent popularity" if details["validation"].get("is_temporal") else "popularity"
    baselines = {"ndcg": popularity, "rmse": "popularity"}
    return ", ".join(f"{labels[name]} {metrics[name]:.4f} ({baselines[name]} {baseline[name]:.4f})" for name in names)
