"""The `lineartag` command."""

from importlib import import_module
from typing import Any

import click

from lineartag.errors import LinearTagError, quote
from lineartag.runtime.terminal import escape_controls

# Each module is imported only when one of its commands runs, so that `recommend` loads no database driver or JAX.
COMMANDS_BY_MODULE = {
    "stack": ["up", "down", "logs"],
    "status": ["status", "health", "url", "metrics"],
    "backups": ["backup", "restore"],
    "rating_scale": ["rating-scale"],
    "access": ["link", "keys", "token"],
    "transfer": ["import", "export"],
    "training": ["train", "versions", "rollback"],
    "jobs": ["job", "set-aside"],
    "lists": ["recommend", "similar", "browse", "search", "explain", "predict"],
    "users": ["rate", "unrate", "user"],
    "profile": ["profile"],
    "catalogue": ["item", "tag"],
    "crawling": ["crawl", "feeds", "pages"],
    "tagger": ["tagger"],
    "evaluate": ["evaluate"],
}
_MODULES_BY_COMMAND = {command: module for module, commands in COMMANDS_BY_MODULE.items() for command in commands}


class LazyGroup(click.Group):
    """Loads the commands in `COMMANDS_BY_MODULE`, and reports expected errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES_BY_COMMAND:
            return None
        members = vars(import_module(f"{__name__}.{_MODULES_BY_COMMAND[cmd_name]}")).values()
        return next(member for member in members if isinstance(member, click.Command) and member.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LinearTagError as error:
            raise click.ClickException(escape_controls(str(error))) from error
        except UnicodeEncodeError as error:
            raise click.ClickException(f"{quote(error.object)} cannot be encoded as {error.encoding}") from error


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="lineartag")
def main() -> None:
    """A recommender whose users can read and edit what it has learned about them."""
