"""The `profile` commands."""

import click

from lineartag.cli import display
from lineartag.cli.client_connection import get_client
from lineartag.cli.parameters import ALLOW_NEGATIVE_NUMBERS, count_option, user_argument
from lineartag.client import ProfileEdit
from lineartag.errors import quote
from lineartag.v1 import resources_pb2 as messages

MAX_EXPLAINED_TAGS = 100
preview_option = click.option("--preview", is_flag=True, help="Print the resulting list, and store nothing.")


profile_group = click.Group("profile", help="Read and edit a user's tag weights.")


@profile_group.command("show")
@user_argument
@click.option("-n", "count", type=click.IntRange(1), default=10, help="Tags on each side. JSON lists all tags.")
@display.json_option
def show_profile(user: str, count: int, as_json: bool) -> None:
    """Print USER's most liked and most disliked tags, with the ratings that account for them."""
    profile = get_client().get_profile(user, explained_per_side=min(count, MAX_EXPLAINED_TAGS))
    display.print_result(as_json, display.profile_to_dict(profile), display.format_profile(profile, count))


@profile_group.command("set", context_settings=ALLOW_NEGATIVE_NUMBERS)
@user_argument
@click.argument("tag")
@click.argument("weight", type=float)
@preview_option
def set_tag(user: str, tag: str, weight: float, preview: bool) -> None:
    """Override TAG's learned weight with WEIGHT, from -1 to 1."""
    edit = ProfileEdit(tag=tag, action=messages.EDIT_ACTION_SET, weight=weight)
    _apply_edit(user, edit, preview, f"Set {quote(tag)} to {weight:g}.")


@profile_group.command("move")
@user_argument
@click.argument("tag")
@click.option("--after", default="", metavar="TAG", help="The tag to rank directly above it.")
@click.option("--before", default="", metavar="TAG", help="The tag to rank directly below it.")
@preview_option
def move_tag(user: str, tag: str, after: str, before: str, preview: bool) -> None:
    """Move TAG to another position in USER's profile."""
    edit = ProfileEdit(tag=tag, action=messages.EDIT_ACTION_MOVE, after_tag=after, before_tag=before)
    _apply_edit(user, edit, preview, f"Moved {quote(tag)}.")


@profile_group.command("remove")
@user_argument
@click.argument("tag")
@preview_option
def remove_tag(user: str, tag: str, preview: bool) -> None:
    """Make TAG contribute nothing to USER's scores."""
    _apply_edit(user, ProfileEdit(tag=tag, action=messages.EDIT_ACTION_REMOVE), preview, f"Removed {quote(tag)}.")


@profile_group.command("block")
@user_argument
@click.argument("tag")
@preview_option
def block_tag(user: str, tag: str, preview: bool) -> None:
    """Never recommend an item that has TAG."""
    _apply_edit(user, ProfileEdit(tag=tag, action=messages.EDIT_ACTION_BLOCK), preview, f"Blocked {quote(tag)}.")


@profile_group.command("reset")
@user_argument
@click.argument("tag", required=False)
@click.option("--all", "reset_all", is_flag=True, help="Reset every tag.")
def reset_tag(user: str, tag: str | None, reset_all: bool) -> None:
    """Delete the edit of TAG, which restores its learned weight."""
    if reset_all == (tag is not None):
        raise click.UsageError("Specify either TAG or --all.")
    edits = [] if tag is None else [ProfileEdit(tag=tag, action=messages.EDIT_ACTION_RESET)]
    get_client().edit_profile(user, edits, reset_all=reset_all)
    click.echo(f"Reset {'every tag' if reset_all else quote(tag)}.")


@profile_group.command("undo")
@user_argument
def undo_edit(user: str) -> None:
    """Revert USER's latest edit."""
    get_client().undo_edit(user)
    click.echo("Undone.")


@profile_group.command("visible-only")
@user_argument
@click.argument("switch", type=click.Choice(["on", "off"]))
def set_visible_only(user: str, switch: str) -> None:
    """Rank USER's lists by the profile's visible tags alone."""
    get_client().edit_profile(user, visible_only=switch == "on")
    click.echo(f"Switched {switch}.")


@profile_group.command("interests")
@user_argument
@click.argument("interests", nargs=-1)
def set_interests(user: str, interests: list[str]) -> None:
    """Replace USER's stated interests."""
    unmatched = get_client().set_interests(user, interests).unmatched
    click.echo(f"Stored. No tag is named {', '.join(map(quote, unmatched))} yet." if unmatched else "Stored.")


@profile_group.command("suggest")
@user_argument
@count_option
def suggest_tags(user: str, count: int) -> None:
    """Print tags that USER might want to add."""
    display.print_tags(get_client().suggest_profile_tags(user, count))


def _apply_edit(user: str, edit: ProfileEdit, preview: bool, message: str) -> None:
    if preview:
        display.print_list(get_client().preview(user, [edit]), as_json=False)
    else:
        get_client().edit_profile(user, [edit], explained_per_side=0)
        click.echo(message)
