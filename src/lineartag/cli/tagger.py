"""The `lineartag tagger` commands."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from itertools import islice
from typing import IO, Any

import click

from lineartag.cli import display
from lineartag.cli.client_connection import get_client
from lineartag.errors import InvalidInputError, LinearTagError
from lineartag.runtime.progress import show_progress_bar
from lineartag.v1 import tagging_pb2 as api
from lineartag.v1.resources_pb2 import PageState

POLL_SECONDS = 0.2
_STATUSES = display.get_enum_choices(api.DictionaryStatus)

_tags_argument = click.argument("tags", nargs=-1, required=True)
_wait_option = click.option("--wait", is_flag=True, help="Wait until the stored pages are retagged.")


def _add_wait_option(command: Callable[..., None]) -> Callable[..., None]:
    """Add the option --wait to a `command` that causes retagging, and implement it."""

    @_wait_option
    @wraps(command)
    def invoke(wait: bool, **arguments: Any) -> None:
        command(**arguments)
        if wait:
            _wait_for_pages()

    return invoke


tagger = click.Group("tagger", help="Inspect pages' tags, and control the tagger.")


@tagger.command("status")
@display.json_option
def print_status(as_json: bool) -> None:
    """Print the stored versions and the pending work."""
    response = get_client().get_tagger()
    display.print_result(as_json, response, _format_status(response))


@tagger.command("show")
@click.argument("item")
@display.json_option
def show_page_tags(item: str, as_json: bool) -> None:
    """Print the tags of the page ITEM, each with its confidence, source and words."""
    response = get_client().get_page_tags(item)
    heading = f"Page {display.format_enum(PageState, response.status.state)}. {response.status.reason}".strip()
    display.print_result(as_json, response, [heading, *map(_format_tag, response.tags)])


@tagger.command("suggest")
@click.argument("file", type=click.File(encoding="utf-8-sig"))
@click.option("--title", default="", help="The draft's title.")
@click.option("--language", default="", help="A language code, such as en.")
@display.json_option
def suggest_tags(file: IO[str], title: str, language: str, as_json: bool) -> None:
    """Print tags for the draft in FILE, or - for standard input. Nothing is stored."""
    try:
        text = file.read()
    except UnicodeDecodeError:
        raise InvalidInputError("The draft is not UTF-8 text. Save it as UTF-8") from None
    tags = get_client().suggest_tags(text, title, language)
    display.print_result(as_json, {"tags": tags}, map(_format_tag, tags), "No tag fits.")


@tagger.command("review")
@click.option("-n", "count", type=click.IntRange(1), default=20, help="The number of tags to list.")
@click.option("--tag", default="", help="List only this tag.")
@click.option("--done", is_flag=True, help="List the confirmed and rejected tags instead, newest first.")
@display.json_option
def list_tags_for_review(count: int, tag: str, done: bool, as_json: bool) -> None:
    """List the least certain tags, to confirm or reject."""
    if tag and done:
        raise click.UsageError("--tag cannot be combined with --done.")
    rows = list(islice(get_client().list_reviewed_tags() if done else get_client().list_uncertain_tags(tag), count))
    empty_notice = "There are no verdicts." if done else "There is nothing to review."
    display.print_result(as_json, {"tags": rows}, _format_reviews(rows), empty_notice)


@tagger.command("confirm")
@click.argument("item")
@_tags_argument
def confirm_tags(item: str, tags: tuple[str, ...]) -> None:
    """Confirm TAGS on the page ITEM."""
    get_client().confirm_tags(item, *tags)


@tagger.command("reject")
@click.argument("item")
@_tags_argument
def reject_tags(item: str, tags: tuple[str, ...]) -> None:
    """Reject TAGS on the page ITEM."""
    get_client().reject_tags(item, *tags)


@tagger.command("withdraw")
@click.argument("item")
@_tags_argument
def withdraw_reviews(item: str, tags: tuple[str, ...]) -> None:
    """Withdraw the confirmation or rejection of TAGS on the page ITEM."""
    get_client().withdraw_verdicts(item, *tags)


@tagger.command("train")
@_wait_option
def train_tagger(wait: bool) -> None:
    """Train a new version now."""
    get_client().train_tagger()
    click.echo(f"Version {_wait_for_pages().versions[0].version} is in service." if wait else "Training.")


@tagger.command("retag")
@click.argument("items", nargs=-1)
@click.option("--all", "all_pages", is_flag=True, help="Retag every page.")
@_wait_option
def retag_pages(items: tuple[str, ...], all_pages: bool, wait: bool) -> None:
    """Tag the pages ITEMS again."""
    if all_pages == bool(items):
        raise click.UsageError("Pass either ITEMS or --all.")
    count = get_client().retag_pages(items or None)
    if wait:
        _wait_for_pages()
    click.echo(f"{'Retagged' if wait else 'Retagging'} {count:,} pages.")


@tagger.group()
def dictionary() -> None:
    """Manage the tags that the tagger may assign."""


@dictionary.command("list")
@click.argument("text", default="")
@click.option("--status", type=click.Choice(list(_STATUSES)), help="List only the tags with this status.")
@display.json_option
def list_entries(text: str, status: Any, as_json: bool) -> None:
    """List the tags, or those whose name contains TEXT, with their counts and statuses."""
    entries = list(get_client().list_dictionary(text, _STATUSES.get(status, api.DICTIONARY_STATUS_UNSPECIFIED)))
    display.print_result(as_json, {"entries": entries}, _format_entries(entries))


@dictionary.command("add")
@_tags_argument
@_add_wait_option
def add_tags(tags: tuple[str, ...]) -> None:
    """Keep TAGS in the dictionary, however rare or common they are."""
    get_client().add_to_dictionary(*tags)


@dictionary.command("exclude")
@_tags_argument
@_add_wait_option
def exclude_tags(tags: tuple[str, ...]) -> None:
    """Never assign TAGS, and remove them where they were predicted."""
    get_client().exclude_from_dictionary(*tags)


@dictionary.command("reset")
@_tags_argument
@_add_wait_option
def reset_tags(tags: tuple[str, ...]) -> None:
    """Undo `add` or `exclude`, so that their counts decide whether TAGS are kept."""
    get_client().reset_in_dictionary(*tags)


@tagger.group()
def topics() -> None:
    """Manage the pages' topics, which become tags when they are named."""


@topics.command("find")
@click.option("-n", "count", type=int, default=0, show_default=False, help="The number of topics.  [default: 20]")
@display.json_option
def find_topics(count: int, as_json: bool) -> None:
    """Replace the unnamed topics with new ones, and list them."""
    get_client().find_topics(count)
    click.echo("Searching…", err=True)
    while (response := get_client().list_topics()).searching:
        time.sleep(POLL_SECONDS)
    if response.failure:
        raise LinearTagError(response.failure)
    _print_topics(response, as_json)


@topics.command("list")
@display.json_option
def list_topics(as_json: bool) -> None:
    """List the topics, with their ids, shares of the pages, names and top words."""
    _print_topics(get_client().list_topics(), as_json)


@topics.command("name")
@click.argument("topic")
@click.argument("tag")
@_add_wait_option
def name_topic(topic: str, tag: str) -> None:
    """Assign TAG to the pages that have a large share of the topic whose id is TOPIC."""
    get_client().name_topics({topic: tag})


@topics.command("unname")
@click.argument("topic")
@_add_wait_option
def unname_topic(topic: str) -> None:
    """Remove the name of the topic whose id is TOPIC."""
    get_client().name_topics({topic: ""})


def _wait_for_pages() -> api.GetTaggerResponse:
    total = 0
    with show_progress_bar("Tagging", "pages") as report:
        while (response := get_client().get_tagger()).awaiting_page_count or response.training:
            total = max(total, response.awaiting_page_count)
            report(total - response.awaiting_page_count, total)
            if response.failure:
                break
            time.sleep(POLL_SECONDS)
    if response.failure:
        raise LinearTagError(response.failure)
    return response


def _format_tag(tag: api.PageTag) -> str:
    fields = display.message_to_short_dict(tag)
    source = fields["verdict"] or fields["origin"] + ("" if tag.given else ", not given")
    return f"  {tag.confidence:.2f} {tag.name} ({source}){': ' if tag.words else ''}{', '.join(tag.words)}"


def _format_reviews(rows: Iterable[api.TagForReview]) -> Iterator[str]:
    for row in rows:
        yield f"{row.title or row.excerpt[:80]}  [{row.item_id}]"
        yield _format_tag(row.tag)


def _format_status(response: api.GetTaggerResponse) -> Iterator[str]:
    yield f"{'Training. ' if response.training else ''}Pages left to read: {response.awaiting_page_count:,}"
    if response.failure:
        yield response.failure
    for version in response.versions:
        yield (
            f"Version {version.version}, {version.create_time.ToDatetime():%Y-%m-%d %H:%M} UTC:"
            f" {version.tag_count:,} tags from {version.tagged_page_count:,} tagged and"
            f" {version.untagged_page_count:,} untagged pages, in {version.training_seconds:.1f} s"
        )


def _format_entries(entries: Iterable[api.DictionaryEntry]) -> Iterator[str]:
    yield f"{'status':<10} {'trusted':>8} {'predicted':>9} {'users':>7}  tag (sources)"
    for entry in entries:
        fields = display.message_to_short_dict(entry)
        synonyms = f", also {', '.join(entry.synonyms)}" if entry.synonyms else ""
        counts = f"{entry.trusted_page_count:>8,} {entry.predicted_page_count:>9,} {entry.user_count:>7,}"
        yield f"{fields['status']:<10} {counts}  {entry.name} ({', '.join(fields['sources']) or 'operator'}){synonyms}"


def _print_topics(response: api.ListTopicsResponse, as_json: bool) -> None:
    idle_notice = response.failure or "There are no topics. `lineartag tagger topics find` finds them."
    empty_notice = "A search is in progress." if response.searching else idle_notice
    display.print_result(as_json, response, map(_format_topic, response.topics), empty_notice)


def _format_topic(topic: api.Topic) -> str:
    return f"{topic.id:>4} {topic.page_share:4.0%}  {topic.name and f'[{topic.name}] '}{', '.join(topic.words)}"
