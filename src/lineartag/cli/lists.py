"""The commands that print ranked lists and predictions."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import wraps
from typing import Any

import click

from lineartag.cli import display
from lineartag.cli.client_connection import get_client
from lineartag.cli.parameters import count_option, user_argument
from lineartag.client import AttributeCondition
from lineartag.errors import quote

MAX_AGE_DAYS = 1_000_000
user_option = click.option("--user", default="", help="Apply this user's exclusions, such as blocked tags.")


def add_list_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that every list takes. `command` receives `as_json`, and the client's keyword arguments."""

    @click.option("--tag", "all_tags", multiple=True, help="Only items with this tag. If repeated, with all of them.")
    @click.option("--any-tag", "any_tags", multiple=True, help="Only items with one of these tags.")
    @click.option("--no-tag", "no_tags", multiple=True, help="Exclude items with this tag.")
    @click.option("--where", multiple=True, metavar="NAME=VALUE", help="Filter by attribute. Also !=, >= and <=.")
    @click.option("--language", "languages", multiple=True, help="Only items in one of these languages.")
    @click.option("--exclude", "excluded_ids", multiple=True, metavar="ITEM", help="Exclude this item.")
    @click.option("--max-age", type=click.FloatRange(0, MAX_AGE_DAYS), metavar="DAYS", help="Maximum item age.")
    @click.option("--hidden", "include_hidden", is_flag=True, help="Include hidden and expired items.")
    @click.option("--include-seen", is_flag=True, help="Include the items that the user has given feedback on.")
    @click.option("--diversity", type=click.FloatRange(0, 1), default=0.0, help="Trade score for tag diversity.")
    @click.option("--new-share", type=click.FloatRange(0, 1), default=0.0, help="Fraction reserved for new items.")
    @count_option
    @display.json_option
    @wraps(command)
    def invoke(where: list[str], max_age: float | None, new_share: float, **arguments: Any) -> None:
        names = ("all_tags", "any_tags", "no_tags", "languages", "excluded_ids", "include_hidden", "include_seen")
        item_filter = {name: arguments.pop(name) for name in names}
        item_filter["attributes"] = [_parse_condition(expression) for expression in where]
        item_filter["include_expired"] = item_filter["include_hidden"]
        if max_age is not None:
            item_filter["max_age"] = timedelta(days=max_age)
        command(filter=item_filter, new_item_share=new_share, **arguments)

    return invoke


@click.command("recommend")
@user_argument
@click.option("--full", is_flag=True, help="List every history item as a reason, with no remainder.")
@add_list_options
def recommend_items(user: str, full: bool, as_json: bool, **options: Any) -> None:
    """List the best items that USER has not seen, with reasons."""
    response = get_client().recommend(user, full_reasons=full, **options)
    if response.new_user:
        click.echo(f"The user {quote(user)} is unknown, so this list is not personalised.", err=True)
    if response.learning:
        click.echo("The latest ratings are still being learned.", err=True)
    display.print_list(response, as_json, full=full)


@click.command("similar")
@click.argument("item")
@user_option
@add_list_options
def list_similar_items(item: str, as_json: bool, **options: Any) -> None:
    """List the items most similar to ITEM."""
    display.print_list(get_client().similar(item, **options), as_json)


@click.command("browse")
@click.argument("order", type=click.Choice(["popular", "trending", "newest"]))
@user_option
@add_list_options
def browse_items(as_json: bool, **options: Any) -> None:
    """List the popular, trending or newest items."""
    display.print_list(get_client().browse(**options), as_json)


@click.command("search")
@click.argument("words", nargs=-1, required=True)
@user_option
@add_list_options
def search_items(words: list[str], as_json: bool, **options: Any) -> None:
    """Find items by title and tag."""
    display.print_list(get_client().search(" ".join(words), **options), as_json)


@click.command("explain")
@user_argument
@click.argument("item")
@add_list_options
def explain_item(user: str, item: str, as_json: bool, **options: Any) -> None:
    """Explain why ITEM is, or is not, in USER's list."""
    explanation = get_client().explain(user, item, **options)
    display.print_result(as_json, display.message_to_dict(explanation), display.format_explanation(explanation))


@click.command("predict")
@user_argument
@click.argument("items", nargs=-1, required=True)
def predict_ratings(user: str, items: tuple[str, ...]) -> None:
    """Print USER's predicted rating of each of ITEMS."""
    ratings = get_client().predict(user, items)
    display.print_lines(f"{rating:.2f} {item}" for item, rating in zip(items, ratings, strict=True))


def _parse_condition(expression: str) -> AttributeCondition:
    left, equals, value = (part.strip() for part in expression.partition("="))
    operator = left[-1:] if left.endswith(("!", "<", ">")) else ""
    condition = AttributeCondition(name=left.removesuffix(operator).strip(), negate=operator == "!")
    number = None
    with suppress(ValueError):
        number = float(value)
    is_bound = operator in ("<", ">")
    if not equals or (is_bound and number is None):
        message = f"{quote(expression)} is not like kind=book, kind!=book or year>=1990"
        raise click.BadParameter(message, param_hint="--where")
    if is_bound:
        setattr(condition, "min" if operator == ">" else "max", number)
        return condition
    # Command-line values are untyped, so 1999 matches both the string and the number.
    condition.any_of.add(string_value=value)
    if number is not None:
        condition.any_of.add(number_value=number)
    if value.lower() in ("true", "false"):
        condition.any_of.add(bool_value=value.lower() == "true")
    return condition
