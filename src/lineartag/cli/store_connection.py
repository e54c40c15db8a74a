"""The store of the commands that connect to Postgres and Redis directly."""

from typing import cast

import click

from lineartag.runtime.settings import load_settings
from lineartag.storage.store import Store


def get_store() -> Store:
    """Return the current command's store, which is opened on first use and closed when the command ends."""
    context = click.get_current_context()
    if "store" not in context.meta:
        context.meta["store"] = context.with_resource(Store(load_settings()))
    return cast(Store, context.meta["store"])
