"""The commands `lineartag import` and `lineartag export`. They connect to Postgres, so no RPC limits a file's size."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import click

from lineartag.cli.parameters import INPUT_PATH, count_option, encoding_option, kind_option
from lineartag.cli.store_connection import get_store
from lineartag.cli.waiting import wait_for_tagger
from lineartag.errors import quote
from lineartag.files.options import DateOrder, ReadOptions
from lineartag.files.writing import get_format_suffix, open_output, write_csv, write_json_lines
from lineartag.records import FeedbackKind
from lineartag.runtime.progress import print_notice, show_progress_bar, track_progress
from lineartag.storage.admin.exports import EXPORTS
from lineartag.storage.users.feedback import EXPORT_COLUMNS, export_feedback

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _parse_column_map(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    columns = {}
    for value in values:
        name, separator, header = value.partition("=")
        if not separator:
            raise click.BadParameter(f"{quote(value)} is not like user=reader_id")
        columns[name.strip().lower()] = header.strip()
    return columns


def _parse_header(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str]:
    return [name.strip() for name in value.split(",")] if value else []


def _combine_decorators(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda decorated, decorate: decorate(decorated), reversed(decorators), command)


skip_option = click.option("--skip-bad-rows", is_flag=True, help="Store the good rows, and report the others.")
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Also apply rows that undo later changes and deletions."
)
erased_option = click.option("--include-erased", is_flag=True, help="Also import the rows of erased users.")
relevance_option = click.option(
    "--min-relevance", type=click.FloatRange(0, 1), default=0, help="Skip tags with a lower relevance."
)
table_options = _combine_decorators(
    click.argument("path", metavar="FILE", type=INPUT_PATH),
    click.option(
        "--column", "columns", multiple=True, metavar="OURS=YOURS", callback=_parse_column_map, help="Name a column."
    ),
    click.option("--ignore", multiple=True, metavar="COLUMN", help="Ignore a column."),
    click.option(
        "--header", metavar="NAME,…", callback=_parse_header, help="The columns of a file that has no header."
    ),
    click.option("--sheet", help="The workbook's sheet."),
    encoding_option,
    click.option(
        "--dates", type=click.Choice(get_args(DateOrder)), help="The field order of a date such as 01/02/2024."
    ),
    skip_option,
    overwrite_option,
)
export_options = _combine_decorators(
    click.option(
        "-o",
        "--output",
        "path",
        type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
        default="-",
        help="The file to write. It is compressed if its name ends in .gz, .bz2, .xz or .zst.",
    ),
    click.option("--json", "as_json", is_flag=True, help="JSON Lines, as for a file named .jsonl."),
)


@click.group("import")
def import_group() -> None:
    """Load CSV, TSV, JSON Lines, Parquet or xlsx, compressed or not: all of it or, if a row is bad, none."""


@import_group.command("ratings")
@kind_option
@erased_option
@table_options
def import_ratings(**options: Any) -> None:
    """User, item, rating and, if known, time. With a kind: likes, views and so on."""
    counts = _run_import("ratings", options)["feedback"] or {options["kind"]: 0}
    click.echo(f"Imported {', '.join(f'{count:,} {kind}s' for kind, count in counts.items())}.")


@import_group.command("items")
@table_options
def import_items(**options: Any) -> None:
    """Item, and any of title, summary, url, tags and more. Other columns become attributes."""
    click.echo("Imported {items:,} items.".format(**_run_import("items", options)))


@import_group.command("tags")
@click.option("--add", is_flag=True, help="Keep the items' other tags.")
@relevance_option
@table_options
def import_tags(**options: Any) -> None:
    """Item, tag and, if known, relevance. Replaces those items' tags."""
    counts = _run_import("tags", options)
    click.echo(f"{'Added to' if options['add'] else 'Replaced'} the tags of {counts['items']:,} items.")


@import_group.command("pages")
@click.option("--wait", is_flag=True, help="Return when the tagger has read them.")
@table_options
def import_pages(wait: bool, **options: Any) -> None:
    """Id or url, title, text and, if known, tags and their publisher."""
    counts = _run_import("pages", options)
    click.echo("Imported {pages:,} pages, {for_tagger:,} of them for the tagger.".format(**counts))
    if wait:
        print_notice("Waiting for the tagger…")
        wait_for_tagger(get_store())


@import_group.command("dictionary")
@table_options
def import_dictionary(**options: Any) -> None:
    """One tag a line, for the tagger to assign even if no page has it yet."""
    click.echo("Imported {tags:,} tags.".format(**_run_import("dictionary", options)))


@import_group.command("interests")
@erased_option
@table_options
def import_interests(**options: Any) -> None:
    """User, and an interest or lists of interests, films, books, music, games and groups."""
    click.echo("Imported {interests:,} interests of {users:,} users.".format(**_run_import("interests", options)))


@import_group.command("movielens")
@click.argument("path", metavar="FOLDER_OR_ZIP", type=click.Path(exists=True, path_type=Path))
@click.option("--genome", is_flag=True, help="Its Tag Genome too.")
@relevance_option
@encoding_option
@skip_option
@overwrite_option
@erased_option
def import_movielens(**options: Any) -> None:
    """A MovieLens release: its films, their genres and tags, and the ratings."""
    click.echo("Imported {items:,} films and {ratings:,} ratings.".format(**_run_import("movielens", options)))


export = click.Group("export", help="Write stored data as CSV or JSON Lines that import back, or every user's list.")


@export.command("ratings")
@export_options
@click.option("--all-kinds", is_flag=True, help="Likes, dislikes, views, clicks and saves too.")
def export_ratings(path: Path, as_json: bool, all_kinds: bool) -> None:
    """Every rating."""
    with get_store().database.snapshot() as snapshot:
        rows = export_feedback(snapshot, list(FeedbackKind) if all_kinds else [FeedbackKind.RATING])
        _write_export(path, as_json, EXPORT_COLUMNS, rows)


def _add_export_command(name: str, summary: str) -> None:
    @export.command(name, help=summary)
    @export_options
    def export_table(path: Path, as_json: bool) -> None:
        with get_store().database.snapshot() as snapshot:
            _write_export(path, as_json, list(EXPORTS[name].columns), EXPORTS[name].iter_rows(snapshot))


_add_export_command("items", "Every item, with its applied tags.")
_add_export_command("tags", "Every item's tags, applied and predicted.")
_add_export_command("pages", "Every page, with its text, applied tags and review decisions.")
_add_export_command("dictionary", "The tags that were added or excluded, and all synonyms.")
_add_export_command("interests", "Every user's interests.")


@export.command("lists")
@export_options
@count_option
def export_lists(path: Path, as_json: bool, count: int) -> None:
    """Every user's recommendations, with reasons."""
    from lineartag.application.list_export import write_lists  # It loads the models, which no other transfer needs.

    store = get_store()
    with open_output(path, as_json=as_json) as file, show_progress_bar("Ranking", "users") as progress:
        write_lists(store, file, count, as_json=as_json or get_format_suffix(path) == ".jsonl", progress=progress)


def _run_import(file_type: str, options: dict[str, Any]) -> dict[str, Any]:
    """Import a file with the command's `options`, and return the result of `import_file`."""
    store = get_store()  # Before the file is read, so that a stopped stack is reported at once.
    from lineartag.application import imports  # Exports need none of its libraries.

    read_options = {name: value for name, value in options.items() if name in ReadOptions.__struct_fields__}
    request_options = {name: value for name, value in options.items() if name not in read_options}
    with show_progress_bar("Storing", "rows") as progress:
        request = imports.ImportRequest(progress=progress, options=ReadOptions(**read_options), **request_options)
        result = imports.import_file(store, file_type, request)
    if result.get("skipped"):
        print_notice("\n  ".join([f"Bad rows that were skipped: {result['skipped']:,}, such as", *result["problems"]]))
    if result.get("new_items"):
        example = quote(result["first_new_item"])
        print_notice(f"New items, which have no title yet: {result['new_items']:,}, such as {example}")
    return result


def _write_export(path: Path, as_json: bool, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write = write_json_lines if as_json or get_format_suffix(path) == ".jsonl" else write_csv
    with open_output(path, as_json=as_json) as file:
        write(file, header, track_progress(rows, "Exporting", "rows"))
