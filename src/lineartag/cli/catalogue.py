"""The `item` and `tag` commands."""

import click

from lineartag.cli import display
from lineartag.cli.client_connection import get_client
from lineartag.client import Item, TagChange
from lineartag.errors import quote
from lineartag.v1.wire import MAX_LIST_LENGTH

items_argument = click.argument("items", nargs=-1, required=True)


item_group = click.Group("item", help="Show, hide and delete items.")


@item_group.command("show")
@click.argument("item_id", metavar="ITEM")
@display.json_option
def show_item(item_id: str, as_json: bool) -> None:
    """Print ITEM and its tags."""
    item = get_client().get_item(item_id)
    display.print_result(as_json, item, display.format_item(item))


@item_group.command("list")
@click.option("--tag", "tags", multiple=True, help="Only items with this tag.")
def list_items(tags: list[str]) -> None:
    """Print every item, including hidden and expired ones."""
    items = get_client().list_items(all_tags=tags, include_hidden=True, include_expired=True)
    display.print_lines(map(display.format_item_heading, items))


@item_group.command("hide")
@items_argument
def hide_items(items: list[str]) -> None:
    """Exclude ITEMS from every list. Their feedback is kept."""
    _set_hidden(items, hidden=True)


@item_group.command("unhide")
@items_argument
def unhide_items(items: list[str]) -> None:
    """Include hidden ITEMS in lists again."""
    _set_hidden(items, hidden=False)


@item_group.command("delete")
@items_argument
def delete_items(items: list[str]) -> None:
    """Delete ITEMS, and all feedback on them."""
    get_client().get_items(items)  # Raises NotFoundError for a mistyped id, which the deletion would ignore.
    click.echo(f"Deleted {get_client().delete_items(items):,}.")


tag_group = click.Group("tag", help="List, rename, merge and delete tags.")


@tag_group.command("list")
@click.argument("prefix", default="")
@display.json_option
def list_tags(prefix: str, as_json: bool) -> None:
    """Print every tag, or those that complete PREFIX, with their item counts."""
    tags = get_client().complete_tag(prefix, MAX_LIST_LENGTH) if prefix else list(get_client().list_tags())
    display.print_result(as_json, {"tags": tags}, map(display.format_tag, tags))


@tag_group.command("create")
@click.argument("names", nargs=-1, required=True)
def create_tags(names: list[str]) -> None:
    """Create tags, so that edits and filters can refer to them before any item has them."""
    display.print_tags(get_client().write_tags(TagChange(name=name) for name in names))


@tag_group.command("rename")
@click.argument("name")
@click.argument("new_name")
def rename_tag(name: str, new_name: str) -> None:
    """Rename a tag. Its old name becomes a synonym."""
    display.print_tags([get_client().rename_tag(name, new_name)])


@tag_group.command("synonyms")
@click.argument("name")
@click.option("--add", multiple=True, metavar="NAME", help="A synonym to add.")
@click.option("--remove", multiple=True, metavar="NAME", help="A synonym to remove.")
def edit_synonyms(name: str, add: list[str], remove: list[str]) -> None:
    """Print a tag's synonyms, after applying any changes."""
    get_client().get_tags([name])  # Raises NotFoundError for a mistyped name, which the write would create.
    change = TagChange(name=name, add_synonyms=add, remove_synonyms=remove)
    display.print_tags(get_client().write_tags([change]))


@tag_group.command("merge")
@click.argument("sources", nargs=-1, required=True)
@click.option("--into", "target", required=True, metavar="TAG", help="The tag that remains.")
def merge_tags(sources: list[str], target: str) -> None:
    """Merge SOURCES into one tag, with their items and users' edits. This cannot be undone."""
    display.print_tags([get_client().merge_tags(sources, target)])


@tag_group.command("delete")
@click.argument("names", nargs=-1, required=True)
def delete_tags(names: list[str]) -> None:
    """Delete tags from every item."""
    tags = get_client().get_tags(names)
    get_client().delete_tags(names)
    click.echo(f"Deleted {', '.join(quote(tag.name) for tag in tags)}.")


def _set_hidden(items: list[str], *, hidden: bool) -> None:
    get_client().get_items(items)  # Raises NotFoundError for a mistyped id, which the write would create.
    get_client().write_items((Item(id=item, hidden=hidden) for item in items), ["hidden"])
    click.echo("Hidden." if hidden else "Shown again.")
