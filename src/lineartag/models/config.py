"""Typed model configs, and their conversion from and to dotted keys such as `ease.neighbor_count`.

A config is a frozen msgspec Struct whose fields all have defaults. A field is a nested config, a tuple of strings, or a
scalar with its bounds in `msgspec.Meta`.
"""

import difflib
import operator
from collections.abc import Mapping
from functools import reduce
from typing import Annotated, Any, TypeVar

import msgspec

from lineartag.errors import InvalidInputError, quote

ConfigT = TypeVar("ConfigT", bound=msgspec.Struct)

Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
PositiveFloat = Annotated[float, msgspec.Meta(ge=1e-3, le=1e6)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
SmallPositiveInt = Annotated[int, msgspec.Meta(ge=1, le=1_000)]


def build_config(config_type: type[ConfigT], overrides: Mapping[str, object]) -> ConfigT:
    """Return the default config with `overrides` applied.

    Args:
        config_type: The config's class.
        overrides: Values by dotted key. A value may be given as text, with commas between the elements of a tuple.
            An empty string or None selects the default.

    Raises:
        InvalidInputError: A key is unknown, or a value has the wrong type or is out of range.
    """
    defaults = flatten_config(config_type())
    texts = format_config(overrides)
    values = msgspec.to_builtins(config_type())
    for key, text in texts.items():
        if key not in defaults:
            suggestions = difflib.get_close_matches(key, defaults) or defaults
            raise InvalidInputError(f"Unknown config key {quote(key)}. Choose from {', '.join(suggestions)}.")
        if text:
            *path, field = key.split(".")
            reduce(operator.getitem, path, values)[field] = text.split(",") if type(defaults[key]) is tuple else text
    try:
        return msgspec.convert(values, config_type, strict=False)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).removesuffix("`").partition(" - at `$.")
        setting = f" value {quote(texts[key])} for {key}" if key in texts else ""
        raise InvalidInputError(f"Invalid config{setting}: {problem.removesuffix(', got `str`')}") from None


def flatten_config(config: msgspec.Struct, prefix: str = "") -> dict[str, Any]:
    """Return every value of `config` by its dotted key."""
    values: dict[str, Any] = {}
    for name, value in msgspec.structs.asdict(config).items():
        is_nested = isinstance(value, msgspec.Struct)
        values |= flatten_config(value, f"{prefix}{name}.") if is_nested else {prefix + name: value}
    return values


def find_overrides(config: msgspec.Struct) -> dict[str, str]:
    """Return the values of `config` that differ from the defaults, as text."""
    defaults = flatten_config(type(config)())
    return format_config({key: value for key, value in flatten_config(config).items() if value != defaults[key]})


def format_config(values: Mapping[str, object]) -> dict[str, str]:
    """Return `values` in the text form that `build_config` parses."""
    return {str(key): _format_value(value) for key, value in values.items()}


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "" if value is None else str(value)
