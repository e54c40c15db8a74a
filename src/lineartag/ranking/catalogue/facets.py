"""Inverted indexes of the items' languages and attributes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lineartag.numerics.types import IndexArray
from lineartag.records import Attribute


class FacetedItem(Protocol):
    @property
    def key(self) -> int: ...
    @property
    def language(self) -> str: ...
    @property
    def attributes(self) -> dict[str, Attribute]: ...


class AttributeCondition(NamedTuple):
    """A condition on the attribute `name`. Without `any_of` or inclusive bounds, it requires only that it exists."""

    name: str
    any_of: Sequence[str | float | bool] = ()
    low: float | None = None
    high: float | None = None
    negate: bool = False


class _AttributeIndex(NamedTuple):
    keys_by_value: dict[tuple[bool, object], IndexArray]  # By (is boolean, value), since True == 1.
    keys: IndexArray  # The items that have the attribute, sorted.
    numbers: NDArray[np.float64]  # The value of each of those, or NaN if it is not a number.


class FacetIndex:
    """Indexes over an immutable sequence of items, sorted by key. Each is built when a filter first needs it."""

    def __init__(self, items: Sequence[FacetedItem] = ()) -> None:
        self._items = items
        self._attribute_indexes: dict[str, _AttributeIndex] = {}

    def find_by_language(self, codes: Sequence[str]) -> IndexArray:
        """Return the keys of the items in any of the languages `codes`, where "en" also matches "en-GB"."""
        prefixes = tuple(f"{code.lower()}-" for code in codes)
        return _join_keys(keys for code, keys in self._keys_by_language.items() if f"{code}-".startswith(prefixes))

    def find_by_attribute(self, condition: AttributeCondition) -> IndexArray:
        """Return the keys of the items that match `condition`, ignoring `condition.negate`."""
        if condition.name not in self._attribute_names:
            return _join_keys([])
        if condition.name not in self._attribute_indexes:
            self._attribute_indexes[condition.name] = self._build_attribute_index(condition.name)
        keys_by_value, all_keys, numbers = self._attribute_indexes[condition.name]
        keys = all_keys
        if condition.any_of:
            values = {(isinstance(value, bool), value) for value in condition.any_of}
            keys = _join_keys(keys_by_value[value] for value in values if value in keys_by_value)
        if condition.low is None and condition.high is None:
            return keys
        if condition.any_of:
            numbers = numbers[np.searchsorted(all_keys, keys)]
        low = -np.inf if condition.low is None else condition.low
        high = np.inf if condition.high is None else condition.high
        return keys[(low <= numbers) & (numbers <= high)]

    @cached_property
    def _keys_by_language(self) -> dict[str, IndexArray]:
        keys_by_language = defaultdict(list)
        for item in self._items:
            keys_by_language[item.language.lower()].append(item.key)
        return {language: np.array(keys, np.int32) for language, keys in keys_by_language.items()}

    @cached_property
    def _attribute_names(self) -> set[str]:
        return {name for item in self._items for name in item.attributes}

    def _build_attribute_index(self, name: str) -> _AttributeIndex:
        values = {item.key: item.attributes[name] for item in self._items if name in item.attributes}
        keys_by_value: dict[tuple[bool, object], list[int]] = defaultdict(list)
        for key, value in values.items():
            for element in value if isinstance(value, list) else [value]:
                keys_by_value[isinstance(element, bool), element].append(key)
        return _AttributeIndex(
            {value: np.array(keys, np.int32) for value, keys in keys_by_value.items()},
            np.array(list(values), np.int32),
            np.array([value if isinstance(value, float) else np.nan for value in values.values()]),
        )


def _join_keys(groups: Iterable[IndexArray]) -> IndexArray:
    return np.concatenate([np.empty(0, np.int32), *groups])
