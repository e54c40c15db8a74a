"""The `lineartag evaluate tagger` command."""

import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import IO, Any

import click
import msgspec

from lineartag.cli.parameters import INPUT_PATH, OUTPUT_FILE
from lineartag.evaluation.tagger import TaggerSplit
from lineartag.files import loaders
from lineartag.runtime.progress import show_progress_bar
from lineartag.tagging import training
from lineartag.tagging.corpus import Corpus
from lineartag.tagging.training import DEFAULT_CONFIG, FEATURES, METHODS, PRETAG_MODES, TaggerConfig, train_tagger

COMPARED_METHODS = [method for method in METHODS if method != DEFAULT_CONFIG.method]  # Those of the slides.
COMPARED_CONFIGS = [
    TaggerConfig(method, features, pretag)
    for pretag, features, method in product(PRETAG_MODES, FEATURES, COMPARED_METHODS)
    if not (pretag == "hint" and method in training.SUPERVISED_METHODS)  # They assign no pseudo-labels.
]


@click.command()
@click.option("--train", type=INPUT_PATH, required=True, help="Training pages, with and without tags.")
@click.option("--test", type=INPUT_PATH, required=True, help="Test pages, with their true tags.")
@click.option("--dictionary", type=INPUT_PATH, required=True, help="The tags to assign, one on each line.")
@click.option("--method", type=click.Choice(METHODS), help=f"[default: {DEFAULT_CONFIG.method}]")
@click.option("--features", type=click.Choice(FEATURES), help=f"[default: {DEFAULT_CONFIG.features}]")
@click.option(
    "--pretag",
    type=click.Choice(PRETAG_MODES),
    help=f"Whether phrase matches are ignored, are labels, or guide pseudo-labels.  [default: {DEFAULT_CONFIG.pretag}]",
)
@click.option("--output", type=OUTPUT_FILE, help="Write each test page's id and tags as JSON Lines.")
@click.option("--table/--no-table", default=None, help="Compare all methods.  [default: unless given an option above]")
def tagger(
    train: Path, test: Path, dictionary: Path, output: IO[str] | None, table: bool | None, **options: Any
) -> None:
    """Print the tagger's micro-F1, on all tags and on those that a page does not mention."""
    overrides = {name: value for name, value in options.items() if value}
    config = TaggerConfig(**overrides)
    test_pages = loaders.read_pages(test)
    split = TaggerSplit.from_pages(loaders.read_pages(train), test_pages, loaders.read_dictionary(dictionary))
    start_time = time.monotonic()
    corpus = split.build_corpus()
    with show_progress_bar("Fitting", "classifiers") as report:
        predictions = split.predict_tags(train_tagger(corpus, config, report))
    seconds = time.monotonic() - start_time
    if output:
        names = ([split.tags[tag] for tag in tags] for tags in predictions)
        rows = [{"id": page.item.id, "tags": tags} for page, tags in zip(test_pages, names, strict=True)]
        output.write(msgspec.json.Encoder().encode_lines(rows).decode())
    if table or (table is None and not overrides and not output):
        click.echo("\n".join(_compare_methods(split, corpus)) + "\n")
    metrics = split.score_predictions(predictions)
    template = "micro-F1 {:.4f}  precision {:.4f}  recall {:.4f}"
    click.echo(f"{config.method}  {template.format(*metrics.all_tags)}  fit and tag {seconds:.1f} s")
    click.echo(f"tags absent from the text  {template.format(*metrics.absent_tags)}")


def _compare_methods(split: TaggerSplit, corpus: Corpus) -> Iterator[str]:
    """Evaluate COMPARED_CONFIGS, and yield the lines of a table of their micro-F1."""
    results = {}
    with show_progress_bar("Comparing", "taggers") as report:
        for config in COMPARED_CONFIGS:
            results[config] = split.score_predictions(split.predict_tags(train_tagger(corpus, config)))
            report(len(results), len(COMPARED_CONFIGS))
    template = "{:<8}{:<10}{:<8}" + "{:>8}" * len(COMPARED_METHODS)
    yield template.format("tags", "features", "pretag", *COMPARED_METHODS)
    for (index, subset), pretag, features in product(enumerate(("all", "absent")), PRETAG_MODES, FEATURES):
        row = (results.get(TaggerConfig(method, features, pretag)) for method in COMPARED_METHODS)
        cells = (f"{metrics[index].micro_f1:.4f}" if metrics else "-" for metrics in row)
        yield template.format(subset, features, pretag, *cells)
