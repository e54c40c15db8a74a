"""The names that users' programs depend on. tools/make_fixture.py stores them, and a later release must keep them."""

import inspect

import click

from lineartag.cli import main
from lineartag.client import Client
from lineartag.local import Recommender


def describe_interface():
    """Return the options of each command, and the parameters of each public method, in order."""
    interface = dict(_describe_command("lineartag", main))
    for cls in (Client, Recommender):
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            if name == "__init__" or not name.startswith("_"):
                interface[f"{cls.__name__}.{name}"] = list(inspect.signature(method).parameters)[1:]
    return interface


def _describe_command(path, command):
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    yield path, sorted(name for option in options for name in option.opts + option.secondary_opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _describe_command(f"{path} {name}", command.get_command(context, name))
