"""The command `lineartag evaluate paper`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import click
import numpy as np

from lineartag.cli.display import print_lines
from lineartag.cli.parameters import INPUT_PATH
from lineartag.errors import InvalidInputError, quote
from lineartag.evaluation import paper as experiments
from lineartag.evaluation.paper import PUBLISHED_RMSE, Setup
from lineartag.files import loaders
from lineartag.models.base import Interactions
from lineartag.models.interactions import aggregate_feedback
from lineartag.models.paper.keywords import compute_bm25_relevance
from lineartag.numerics.types import FloatArray
from lineartag.records import ANY_SCALE, FeedbackPolicy
from lineartag.runtime.progress import show_progress_bar
from lineartag.training.dataset import Dataset, infer_rating_scale

MODEL_LABELS = {
    "rsvd": "RSVD",
    "rsvd-b": "RSVD+B",
    "lineartag": "LinearTag",
    "lineartag-b": "LinearTag+B",
    "adjusted": "Adjusted LinearTag+B",
}
MAX_TITLES = 5
MAX_PROFILE_WEIGHTS = 10


@click.command()
@click.option("--ratings", type=INPUT_PATH, required=True, help="Ratings to split into folds.")
@click.option("--tags", type=INPUT_PATH, required=True, help="The items' tags. Relevances add the rows named given.")
@click.option("--texts", type=INPUT_PATH, help="The items' texts, for the keyword models.")
@click.option("--items", type=INPUT_PATH, help="The items' titles, to show what the user rated.")
@click.option("--folds", type=click.IntRange(2, 100), default=5, help="Split into this many folds.")
@click.option("--user", help="Whose profiles to show.  [default: the first in the ratings]")
def paper(ratings: Path, tags: Path, texts: Path | None, items: Path | None, folds: int, user: str | None) -> None:
    """Print the paper's tables of RMSE beside its own figures, and a user's tag and keyword profiles."""
    dataset = Dataset()
    feedback = dataset.encode_feedback(loaders.read_feedback(ratings, ANY_SCALE))
    scale = infer_rating_scale(feedback)
    interactions = aggregate_feedback(feedback, FeedbackPolicy(scale))
    rated = interactions.take(~np.isnan(interactions.ratings))
    if not len(rated.users):
        raise InvalidInputError(f"{ratings.name} has no ratings")
    user = user or dataset.users.list_ids()[rated.users[0]]
    user_index = dataset.users.indices.get(user, -1)
    if user_index not in rated.users:
        raise InvalidInputError(f"{ratings.name} has no ratings by the user {quote(user)}")
    dataset.set_tags(loaders.read_tags(tags))
    item_ids = dataset.items.list_ids()
    titles = {item.id: item.title for item in loaders.read_items(items) if item.title} if items else {}
    rmse_tables = {f"Table 4. {len(dataset.tags):,} tags": experiments.TABLE_4}
    profile_tables = [("Table 8. Tags", experiments.TAG_PROFILE, dataset.tag_names)]
    keyword_relevance = None
    if texts:
        texts_by_id = loaders.read_texts(texts)
        keyword_relevance, keywords = compute_bm25_relevance([texts_by_id.get(item, "") for item in item_ids])
        rmse_tables[f"Table 7. {len(keywords):,} keywords"] = experiments.TABLE_7
        profile_tables.append(("Table 9. Keywords", experiments.KEYWORD_PROFILE, keywords))
    relevances = experiments.build_relevances(dataset.build_relevance(), keyword_relevance)
    experiment = experiments.Experiment(rated, len(dataset.users), scale, relevances)

    with show_progress_bar("Fitting", "epochs") as progress:
        rmse = experiment.cross_validate(folds, progress)
    for heading, setups in rmse_tables.items():
        print_lines(_format_rmse_table(f"{heading}, {folds} folds", setups, rmse))

    columns = []
    for heading, setup, names in profile_tables:
        with show_progress_bar("Fitting a profile", "epochs") as progress:
            weights = experiment.fit_user_weights(setup, user_index, progress)
        columns.append([f"{heading}: liked", *_format_weights(weights, names, sign=1)])
        columns.append(["disliked", *_format_weights(weights, names, sign=-1)])
    print_lines(_format_user(user, rated.take(rated.users == user_index), [titles.get(item) for item in item_ids]))
    print_lines(_align_columns(list(zip_longest(*columns, fillvalue=""))))


def _format_rmse_table(heading: str, setups: Sequence[Setup], rmse: Mapping[Setup, Sequence[float]]) -> Iterator[str]:
    rows = [["Model", "Features", "RMSE", "Deviation", "Paper"]]
    for setup in filter(rmse.__contains__, setups):
        label = MODEL_LABELS[setup.model].replace("Tag", "Keyword" if setup.features == "bm25" else "Tag")
        figures = np.mean(rmse[setup]), np.std(rmse[setup], ddof=1), PUBLISHED_RMSE[setup]
        rows.append([label, setup.features, *(f"{figure:.5f}" for figure in figures)])
    yield f"{heading}. The paper's figures are for MovieLens 1M."
    yield from _align_columns(rows)
    yield ""


def _format_weights(weights: FloatArray, names: Sequence[str], sign: int) -> list[str]:
    """Format the weights of the given `sign` that have the largest magnitudes."""
    indices = np.argsort(-sign * weights, kind="stable")[:MAX_PROFILE_WEIGHTS].tolist()
    return [f"{weights[index]:+.3f} {names[index]}" for index in indices if sign * weights[index] > 0]


def _format_user(user: str, rated: Interactions, titles: Sequence[str | None]) -> Iterator[str]:
    yield f"User {user}, {len(rated.items):,} ratings, LinearTag+B"
    for label, rating in (("Rated highest", rated.ratings.max()), ("Rated lowest", rated.ratings.min())):
        known_titles = list(filter(None, (titles[item] for item in rated.items[rated.ratings == rating])))
        if known_titles:
            yield f"{label}, {rating:g}: {'; '.join(known_titles[:MAX_TITLES])}"


def _align_columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
