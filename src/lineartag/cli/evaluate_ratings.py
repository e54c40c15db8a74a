"""The command `lineartag evaluate ratings`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import click
import numpy as np

from lineartag.cli.display import json_option, print_json
from lineartag.cli.parameters import INPUT_PATH, OUTPUT_FILE, config_option, kind_option
from lineartag.cli.site_data import read_site_data
from lineartag.evaluation import trials
from lineartag.evaluation.metrics import Lists, Metrics, evaluate_model, evaluate_popularity, predict_ratings
from lineartag.files import loaders
from lineartag.files.writing import write_csv
from lineartag.models.interactions import FeedbackColumns
from lineartag.models.paper import SERVED_MODEL_NAMES
from lineartag.numerics.arrays import replace_values
from lineartag.records import ANY_SCALE, FeedbackKind, Item, ItemTag
from lineartag.runtime.progress import show_progress_bar
from lineartag.training.dataset import Dataset
from lineartag.training.registry import DEFAULT_MODEL, EVALUATED_MODEL_NAMES, create_trainer
from lineartag.training.trainer import TrainingOptions

HEADINGS = ("RMSE", "nDCG@10", "recall@10", "coverage")
DEFAULT_FOLDS = 5


@click.command()
@click.option("--train", type=INPUT_PATH, help="Feedback to fit or, without --test, to split.")
@click.option("--test", type=INPUT_PATH, help="Held-out feedback to predict.")
@click.option("--tags", type=INPUT_PATH, help="The items' tags or, with --weights bm25, their texts.")
@click.option("--site", is_flag=True, help="Split the running site's own data, in place of files.")
@click.option("--folds", type=click.IntRange(2, 100), help=f"Split into this many folds.  [default: {DEFAULT_FOLDS}]")
@click.option("--by-time", type=click.FloatRange(0.01, 0.9), help="Test on this latest fraction of the feedback.")
@click.option("--model", type=click.Choice(EVALUATED_MODEL_NAMES), default=DEFAULT_MODEL)
@config_option
@click.option("--weights", type=click.Choice(["hard", "soft", "given", "bm25"]), default="given", help="Relevances.")
@kind_option
@click.option("--predictions", type=OUTPUT_FILE, help="With --test: write user,item,rating for each test row.")
@click.option("--lists", type=OUTPUT_FILE, help="With --test: write user,item, each test user's top ten.")
@json_option
def ratings(
    train: Path | None,
    test: Path | None,
    tags: Path | None,
    site: bool,
    folds: int | None,
    by_time: float | None,
    model: str,
    config: dict[str, str],
    weights: str,
    kind: FeedbackKind,
    predictions: IO[str] | None,
    lists: IO[str] | None,
    as_json: bool,
) -> None:
    """Print a model's RMSE, nDCG, recall and catalogue coverage, beside popularity's."""
    if site and (train or test or tags or weights == "bm25"):
        raise click.UsageError("--site takes no files, and has no texts for bm25.")
    if not site and not (train and tags):
        raise click.UsageError("Give --train and --tags, or --site.")
    if sum(map(bool, (test, folds, by_time))) > 1:
        raise click.UsageError("Give only one of --test, --folds and --by-time.")
    if (predictions or lists) and not test:
        raise click.UsageError("--predictions and --lists need --test.")
    if weights == "soft" and model not in SERVED_MODEL_NAMES:
        raise click.UsageError(f"Soft weights are for {', '.join(SERVED_MODEL_NAMES)}.")
    trainer = create_trainer(model, config)

    data = Dataset()
    policy = held_out = None
    if train and tags:
        feedback = data.encode_feedback(loaders.read_feedback(train, ANY_SCALE, kind))
        data.set_tags(_read_keywords(tags) if weights == "bm25" else loaders.read_tags(tags))
        known_item_count = len(data.items)
        if test:
            held_out = data.encode_feedback(loaders.read_feedback(test, ANY_SCALE, kind))
        relevance = data.build_relevance()
        publish_times = data.build_publish_times()
    else:
        feedback, relevance, publish_times, policy = read_site_data()
    if weights in ("hard", "soft"):
        relevance = replace_values(relevance, np.ones_like(relevance.data))
    if held_out is not None:
        splits = iter([trials.FeedbackSplit(feedback, held_out, relevance, known_item_count, publish_times)])
    elif by_time:
        splits = iter([trials.split_by_time(feedback, relevance, publish_times, by_time)])
    else:
        splits = trials.split_into_folds(feedback, relevance, folds or DEFAULT_FOLDS)

    metrics: dict[str, list[Metrics]] = {model: [], "popularity": []}
    fit_seconds = []
    for split in splits:
        start_time = time.monotonic()
        with show_progress_bar("Fitting", "steps") as progress:
            options = TrainingOptions(progress, soft_relevance=weights == "soft")
            trial = trials.run_trial(trainer, split, policy, options)
        fit_seconds.append(time.monotonic() - start_time)
        users = np.unique(split.test.users)
        with show_progress_bar("Ranking", "users") as progress:
            result = evaluate_model(*trial, users, progress)
        metrics[model].append(result.metrics)
        metrics["popularity"].append(evaluate_popularity(trial.split, users).metrics)
        if predictions:
            _write_predictions(predictions, data, trial, split.test)
        if lists:
            _write_lists(lists, data, result.lists)
    _print_results({name: _average_metrics(values) for name, values in metrics.items()}, fit_seconds, as_json)


def _read_keywords(path: Path) -> list[Item]:
    """Return the items of a file of texts, tagged with their BM25 keywords."""
    from lineartag.models.paper.keywords import compute_bm25_relevance

    texts = loaders.read_texts(path)
    relevance, words = compute_bm25_relevance(list(texts.values()))
    items = []
    for index, item_id in enumerate(texts):
        row = relevance[[index]]
        tags = [ItemTag(words[word], float(value)) for word, value in zip(row.indices, row.data, strict=True)]
        items.append(Item(item_id, tags=tags))
    return items


def _write_predictions(file: IO[str], data: Dataset, trial: trials.Trial, test: FeedbackColumns) -> None:
    predicted = predict_ratings(trial.model, trial.profiles, trial.split.relevance, test.users, test.items)
    users = map(data.users.list_ids().__getitem__, test.users)
    items = map(data.items.list_ids().__getitem__, test.items)
    write_csv(file, ("user", "item", "rating"), zip(users, items, predicted, strict=True))


def _write_lists(file: IO[str], data: Dataset, lists: Lists) -> None:
    user_ids = data.users.list_ids()
    item_ids = data.items.list_ids()
    write_csv(file, ("user", "item"), ((user_ids[user], item_ids[item]) for user in lists for item in lists[user]))


def _average_metrics(fold_metrics: Sequence[Metrics]) -> dict[str, float | None]:
    """Return each metric's mean over the folds in which it is defined."""
    means = {}
    for name in Metrics.__struct_fields__:
        values = [getattr(metrics, name) for metrics in fold_metrics if getattr(metrics, name) is not None]
        means[name] = float(np.mean(values)) if values else None
    return means


def _print_results(means: dict[str, Any], fit_seconds: Sequence[float], as_json: bool) -> None:
    if as_json:
        print_json(means | {"fit_seconds": fit_seconds})
        return
    click.echo(" " * 12 + "".join(f"{heading:>11}" for heading in HEADINGS))
    for name, metrics in means.items():
        cells = ("-" if value is None else f"{value:.4f}" for value in metrics.values())
        click.echo(f"{name:<12}" + "".join(f"{cell:>11}" for cell in cells))
    prefix = f"Means of {len(fit_seconds)} folds. " if len(fit_seconds) > 1 else ""
    click.echo(f"{prefix}A fit took {np.mean(fit_seconds):.1f} s.")
