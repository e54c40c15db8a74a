"""The `rate`, `unrate` and `user` commands."""

import time
from contextlib import suppress
from itertools import islice

import click

from lineartag.cli import display
from lineartag.cli.client_connection import get_client
from lineartag.cli.parameters import ALLOW_NEGATIVE_NUMBERS, user_argument
from lineartag.errors import UnavailableError, quote

PROFILE_UPDATE_TIMEOUT_SECONDS = 2.0


@click.command("rate", context_settings=ALLOW_NEGATIVE_NUMBERS)
@user_argument
@click.argument("item")
@click.argument("value", type=float)
def rate_item(user: str, item: str, value: float) -> None:
    """Store USER's rating of ITEM."""
    get_client().rate(user, item, value)
    click.echo(f"Rated. {_wait_for_profile_update(user)}")


@click.command("unrate")
@user_argument
@click.argument("item")
def delete_rating(user: str, item: str) -> None:
    """Delete USER's rating of ITEM."""
    get_client().delete_feedback(user, item)
    click.echo(f"Deleted. {_wait_for_profile_update(user)}")


user_group = click.Group("user", help="List, merge, export and erase users.")


@user_group.command("list")
@click.argument("prefix", default="")
def list_users(prefix: str) -> None:
    """Print the ids of all users, or of those that begin with PREFIX."""
    display.print_lines(user.id for user in get_client().list_users(prefix))


@user_group.command("feedback")
@user_argument
def list_feedback(user: str) -> None:
    """Print USER's feedback, newest first."""
    display.print_lines(map(display.format_feedback, get_client().list_feedback(user)))


@user_group.command("wishes")
@user_argument
@click.option("--add", multiple=True, metavar="ITEM", help="An item to add.")
@click.option("--remove", multiple=True, metavar="ITEM", help="An item to remove.")
def edit_wish_list(user: str, add: list[str], remove: list[str]) -> None:
    """Print USER's wish list, after applying any changes."""
    if add or remove:
        get_client().edit_wish_list(user, add=add, remove=remove)
    display.print_lines(map(display.format_item_heading, get_client().wish_list(user)))


@user_group.command("merge")
@click.argument("visitor")
@user_argument
def merge_users(visitor: str, user: str) -> None:
    """Move VISITOR's data to USER, and make VISITOR an alias of USER."""
    # Raises NotFoundError for a mistyped id, which the merge would accept.
    get_client().get_profile(visitor, tags_per_side=1, explained_per_side=0)
    get_client().merge_users(visitor, user)
    click.echo(f"Merged {quote(visitor)} into {quote(user)}.")


@user_group.command("export")
@user_argument
def export_user(user: str) -> None:
    """Print everything that is stored about USER, as JSON."""
    display.print_json(display.message_to_dict(get_client().export_user(user)))


@user_group.command("erase")
@user_argument
def erase_user(user: str) -> None:
    """Delete everything that is stored about USER. This cannot be undone."""
    exists = any(match.id == user for match in islice(get_client().list_users(user), 1))
    get_client().erase_user(user)
    click.echo(f"Erased {quote(user)}." if exists else f"Nothing is stored about {quote(user)}.")


def _wait_for_profile_update(user: str) -> str:
    """Wait briefly, so that a following `recommend` shows the effect, and return a status message."""
    deadline = time.monotonic() + PROFILE_UPDATE_TIMEOUT_SECONDS
    with suppress(UnavailableError):
        while time.monotonic() < deadline:
            if not get_client().recommend(user, 1).learning:
                return "The profile has learned it."
            time.sleep(0.01)
    return "The trainer has yet to learn it."
