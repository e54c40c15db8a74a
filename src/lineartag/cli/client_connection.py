"""The client of the commands that call the gRPC API."""

from typing import cast

import click

from lineartag.client import Client


def get_client() -> Client:
    """Return the current command's client, which is created on first use and closed when the command ends."""
    context = click.get_current_context()
    if "client" not in context.meta:
        context.meta["client"] = context.with_resource(Client())
    return cast(Client, context.meta["client"])
