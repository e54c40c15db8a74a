"""The command `lineartag evaluate replay`."""

from pathlib import Path

import click
from scipy.sparse import csr_array

from lineartag.cli.display import json_option, print_result
from lineartag.cli.parameters import INPUT_PATH, config_option
from lineartag.cli.site_data import read_site_data
from lineartag.errors import InvalidInputError
from lineartag.evaluation.metrics import Metrics
from lineartag.evaluation.replay import ReplayOptions, replay_feedback
from lineartag.files import loaders
from lineartag.models.interactions import FeedbackColumns
from lineartag.numerics.types import TimeArray
from lineartag.records import FeedbackKind, FeedbackPolicy
from lineartag.runtime.progress import show_progress_bar
from lineartag.training.dataset import Dataset, infer_rating_scale
from lineartag.training.registry import DEFAULT_MODEL, MODEL_NAMES, create_trainer
from lineartag.training.timeline import FeedbackLog

DEFAULTS = ReplayOptions()
HOURS = click.FloatRange(0.001, 1e6)
HEADINGS = {"ndcg": "nDCG@10", "recall": "recall@10", "coverage": "coverage"}


@click.command()
@click.option("--events", type=INPUT_PATH, help="Feedback with times.")
@click.option("--items", type=INPUT_PATH, help="The items, with their tags and publish times.")
@click.option("--site", is_flag=True, help="Replay the running site's own data, instead of files.")
@click.option(
    "--kind",
    type=click.Choice([kind.value for kind in FeedbackKind]),
    help="The kind of the rows that name none.  [default: rating if the row has one, and otherwise view]",
)
@click.option("--include-seen", is_flag=True, help="Lists may repeat the user's own items.")
@click.option(
    "--refit-hours", type=HOURS, default=DEFAULTS.refit_hours, show_default=True, help="Simulated time between refits."
)
@click.option(
    "--queries",
    type=click.IntRange(1, 100_000),
    default=DEFAULTS.query_count,
    show_default=True,
    help="How many of the later visits to measure, evenly spaced.",
)
@click.option("--half-life-hours", type=HOURS, help="For the baselines.  [default: the best of seven]")
@click.option("--model", type=click.Choice(MODEL_NAMES), default=DEFAULT_MODEL)
@config_option
@json_option
def replay(
    events: Path | None,
    items: Path | None,
    site: bool,
    kind: str | None,
    include_seen: bool,
    refit_hours: float,
    queries: int,
    half_life_hours: float | None,
    model: str,
    config: dict[str, str],
    as_json: bool,
) -> None:
    """Replay feedback in time order, and measure the lists for the last 30% of the visits beside simple baselines."""
    if bool(events) == site or (site and items):
        raise click.UsageError("Give --events and, if you have them, --items; or give --site alone.")
    trainer = create_trainer(model, config)
    feedback, relevance, publish_times, policy = _read_files(events, items, kind) if events else read_site_data()
    half_lives = [half_life_hours] if half_life_hours else DEFAULTS.half_life_hours
    options = ReplayOptions(DEFAULTS.history_share, queries, refit_hours, include_seen, half_lives)
    with show_progress_bar("Replaying", "steps") as progress:
        log = FeedbackLog.create(feedback, policy, publish_times)
        result = replay_feedback(trainer, log, relevance, options, progress)

    rows = {model: _select_metrics(result.model)}
    lines = [" " * 12 + "".join(f"{heading:>11}" for heading in HEADINGS.values()), _format_row(model, result.model)]
    for name, (metrics, hours) in result.baselines.items():
        rows[name] = _select_metrics(metrics) | {"half_life_hours": hours}
        lines.append(f"{_format_row(name, metrics)}   half-life {hours:g} h")
    lines.append(f"Visits measured: {result.query_count:,}. Refits: {result.refit_count:,}.")
    print_result(as_json, rows | {"queries": result.query_count, "refits": result.refit_count}, lines)


def _read_files(
    events: Path, items: Path | None, kind: str | None
) -> tuple[FeedbackColumns, csr_array, TimeArray, FeedbackPolicy]:
    records = loaders.read_events(events, FeedbackKind(kind) if kind else None)
    untimed_count = sum(record.time is None for record in records)
    if untimed_count:
        raise InvalidInputError(f"A replay needs times, and {untimed_count:,} rows of {events.name} have none")
    data = Dataset()
    for user in sorted({record.user for record in records}):  # Visits of equal time are replayed in order of user id.
        data.users.add(user)
    data.set_tags(loaders.read_items(items) if items else [])
    feedback = data.encode_feedback(records)
    return feedback, data.build_relevance(), data.build_publish_times(), FeedbackPolicy(infer_rating_scale(feedback))


def _select_metrics(metrics: Metrics) -> dict[str, float | None]:
    return {name: getattr(metrics, name) for name in HEADINGS}


def _format_row(name: str, metrics: Metrics) -> str:
    cells = ("-" if value is None else f"{value:.4f}" for value in _select_metrics(metrics).values())
    return f"{name:<12}" + "".join(f"{cell:>11}" for cell in cells)
