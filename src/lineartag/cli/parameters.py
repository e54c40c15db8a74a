"""The Click parameter types and options that several commands share."""

from pathlib import Path

import click

from lineartag.errors import quote
from lineartag.records import FeedbackKind
from lineartag.v1.wire import DEFAULT_LIST_LENGTH, MAX_LIST_LENGTH

# Context settings under which a negative number is parsed as an argument and not as an option.
ALLOW_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}
INPUT_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.File("w", encoding="utf-8", lazy=True)

user_argument = click.argument("user")
count_option = click.option(
    "-n", "count", type=click.IntRange(1, MAX_LIST_LENGTH), default=DEFAULT_LIST_LENGTH, help="Number of results."
)
encoding_option = click.option("--encoding", help="The encoding of text with no byte order mark.  [default: utf-8]")
kind_option = click.option(
    "--kind",
    type=click.Choice([kind.value for kind in FeedbackKind]),
    default=FeedbackKind.RATING.value,
    callback=lambda context, parameter, value: FeedbackKind(value),
    help="The feedback kind of rows that have no value in a kind column.",
)


def _parse_assignments(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"expected KEY=VALUE, got {quote(text)}")
    return dict(text.split("=", 1) for text in texts)


config_option = click.option(
    "--config",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_assignments,
    help="Set a hyperparameter, such as ease.neighbor_count=100. Repeatable.",
)
