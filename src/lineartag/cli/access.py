"""The `keys`, `token` and `link` commands."""

from datetime import timedelta
from typing import Any

import click

from lineartag.cli import display
from lineartag.cli.client_connection import get_client
from lineartag.client import Client
from lineartag.client.access import SCOPES
from lineartag.runtime.ports import get_web_url
from lineartag.runtime.progress import print_notice
from lineartag.runtime.settings import Settings, load_settings
from lineartag.v1 import access_pb2 as api

keys_group = click.Group("keys", help="Create, list and revoke API keys.")


@keys_group.command("create")
@click.argument("name")
@click.option("--scope", type=click.Choice(list(SCOPES)), default="read", help="Each includes those before it.")
@click.option("--rate-limit", type=click.IntRange(0, 10**9), default=0, help="Calls per second. 0 means no limit.")
@click.option("--days", type=click.IntRange(1, 3_660), help="The key's lifetime. By default it does not expire.")
def create_key(name: str, scope: Any, rate_limit: int, days: int | None) -> None:
    """Create a key and print its secret. NAME identifies its holder."""
    response = get_client().create_key(name, scope, rate_limit=rate_limit, lifetime=timedelta(days) if days else None)
    print_notice(f"Created the {scope} key {response.key.id}. Store its secret: it cannot be shown again.")
    click.echo(response.secret)


@keys_group.command("list")
@display.json_option
def list_keys(as_json: bool) -> None:
    """Print the valid keys."""
    keys = get_client().list_keys()
    display.print_result(as_json, {"keys": keys}, map(_format_key, keys))


@keys_group.command("revoke")
@click.argument("key_id", metavar="ID")
def revoke_key(key_id: str) -> None:
    """Revoke a key with its tokens and sessions, within 5 s. The owner's key is replaced by a new one."""
    get_client().revoke_key(key_id)
    click.echo("Revoked.")


@click.command("token")
@click.argument("user")
@click.option("--minutes", type=click.IntRange(1, 1_440), default=60, help="The token's lifetime.")
@click.option("--read-only", is_flag=True, help="Deny writes.")
@click.option("--may-add-pages", is_flag=True, help="Let the user submit URLs to the catalogue.")
@click.option("--link", "as_link", is_flag=True, help="Print a link to the user's page that contains the token.")
def create_token(user: str, minutes: int, read_only: bool, may_add_pages: bool, as_link: bool) -> None:
    """Print a token that is restricted to USER's data."""
    lifetime = timedelta(minutes=minutes)
    token = get_client().create_token(user, lifetime, read_only=read_only, may_add_pages=may_add_pages).token
    click.echo(_format_link(load_settings(), token) if as_link else token)


@click.command("link")
def print_sign_in_link() -> None:
    """Print a link that signs you in to the page as its owner. Open it within 15 minutes."""
    click.echo(create_sign_in_link(load_settings()))


def create_sign_in_link(settings: Settings, key: str | None = None) -> str:
    """Return a link that signs in with the rights of `key`, which defaults as it does for `Client`."""
    with Client(settings.address, key=key) as client:
        return _format_link(settings, client.create_sign_in_token().token)


def _format_link(settings: Settings, token: str) -> str:
    # The token is in the fragment, which a browser does not send to the server.
    return f"{get_web_url(settings)}/#/?token={token}"


def _format_key(key: api.Key) -> str:
    details = [f"created {key.create_time.ToDatetime():%Y-%m-%d}"]
    if key.HasField("expire_time"):
        details.append(f"expires {key.expire_time.ToDatetime():%Y-%m-%d %H:%M} UTC")
    if key.rate_limit:
        details.append(f"{key.rate_limit:,} calls per second")
    return f"{key.id}  {display.format_enum(api.Scope, key.scope):<5}  {key.name} ({', '.join(details)})"
