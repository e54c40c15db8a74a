"""The rules that exclude items from a list. Lists and `ExplainItem` both evaluate them through this module."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lineartag.errors import quote
from lineartag.numerics.arrays import build_mask, update_mask
from lineartag.ranking.catalogue.facets import AttributeCondition, FacetIndex
from lineartag.ranking.catalogue.items import Catalogue, ItemKeys
from lineartag.ranking.profile.effective_profile import EffectiveProfile
from lineartag.records import EditAction

Mask = NDArray[np.bool_]


class Filter(NamedTuple):
    """A request's filter. Tags and items are given by key, and ages in seconds."""

    any_tags: Sequence[int] = ()
    all_tags: Sequence[int] = ()
    no_tags: Sequence[int] = ()
    conditions: Sequence[AttributeCondition] = ()
    languages: Sequence[str] = ()
    excluded_items: Sequence[int] = ()
    min_age: float | None = None
    max_age: float | None = None
    include_hidden: bool = False
    include_expired: bool = False
    include_seen: bool = False
    newly_hidden: Sequence[int] = ()  # Items hidden since the in-memory catalogue was loaded.


class ExclusionKind(StrEnum):
    """The names are those of `ObstacleKind` in the API."""

    SEEN = "seen"
    HIDDEN = "hidden"
    EXPIRED = "expired"
    BLOCKED = "blocked"
    FILTERED = "filtered"
    OUTRANKED = "outranked"
    DISPLACED = "displaced"


class ExclusionReason(NamedTuple):
    kind: ExclusionKind
    message: str  # For end users.
    tag: str = ""  # The name of the blocked tag.


_SEEN = ExclusionReason(ExclusionKind.SEEN, "The user has already given feedback on it.")
_HIDDEN = ExclusionReason(ExclusionKind.HIDDEN, "It is hidden.")
_EXPIRED = ExclusionReason(ExclusionKind.EXPIRED, "It has expired.")


def build_exclusion_mask(
    catalogue: Catalogue, item_filter: Filter, profile: EffectiveProfile | None, now: float, *extra: ItemKeys | Mask
) -> Mask:
    """Return a mask of the items that are deleted, that a rule excludes at the Unix time `now`, or that are `extra`."""
    mask = update_mask(catalogue.columns.deleted.copy(), extra)
    return update_mask(mask, (items for _, items in _evaluate_rules(catalogue, item_filter, profile, now)))


def find_exclusion_reasons(
    item: int, catalogue: Catalogue, item_filter: Filter, profile: EffectiveProfile, now: float
) -> list[ExclusionReason]:
    """Return the distinct reasons for which `build_exclusion_mask` excludes `item`."""
    rules = _evaluate_rules(catalogue, item_filter, profile, now)
    return list(dict.fromkeys(reason for reason, items in rules if build_mask(len(catalogue.items), items)[item]))


def _evaluate_rules(
    catalogue: Catalogue, item_filter: Filter, profile: EffectiveProfile | None, now: float
) -> Iterator[tuple[ExclusionReason, Any]]:
    """Yield each rule's reason with the items that it excludes, as keys or as a mask."""
    item_count = len(catalogue.items)
    if not item_filter.include_hidden:
        yield _HIDDEN, catalogue.columns.hidden
        if item_filter.newly_hidden:
            yield _HIDDEN, [item for item in item_filter.newly_hidden if item < item_count]
    if not item_filter.include_expired and catalogue.earliest_expire_time <= now:
        yield _EXPIRED, catalogue.columns.expire_times <= now
    if profile:
        if not item_filter.include_seen:
            seen = profile.state.seen.astype(np.intp)
            yield _SEEN, seen[seen < item_count]
        for tag in profile.get_edited_tags(EditAction.BLOCK):
            name = catalogue.tags.names[tag]
            reason = ExclusionReason(ExclusionKind.BLOCKED, f"The user has blocked {quote(name)}.", name)
            yield reason, catalogue.find_by_tag(tag)
    for description, items in _evaluate_filter(catalogue, item_filter, now):
        yield ExclusionReason(ExclusionKind.FILTERED, f"The filter leaves it out for {description}."), items


def _evaluate_filter(catalogue: Catalogue, item_filter: Filter, now: float) -> Iterator[tuple[str, Any]]:
    item_count = len(catalogue.items)
    names = catalogue.tags.names
    if item_filter.any_tags:
        yield "having none of its tags", ~build_mask(item_count, *map(catalogue.find_by_tag, item_filter.any_tags))
    for tag in item_filter.all_tags:
        yield f"lacking {quote(names[tag])}", ~build_mask(item_count, catalogue.find_by_tag(tag))
    for tag in item_filter.no_tags:
        yield f"having {quote(names[tag])}", catalogue.find_by_tag(tag)
    for condition in item_filter.conditions:
        keys = catalogue.find_by_facet(partial(FacetIndex.find_by_attribute, condition=condition))
        yield f"its attribute {quote(condition.name)}", keys if condition.negate else ~build_mask(item_count, keys)
    if item_filter.languages:
        keys = catalogue.find_by_facet(partial(FacetIndex.find_by_language, codes=item_filter.languages))
        yield "its language", ~build_mask(item_count, keys)
    if item_filter.excluded_items:
        yield "its id", list(item_filter.excluded_items)
    if item_filter.min_age is not None:
        yield "being too new", catalogue.columns.publish_times > now - item_filter.min_age
    if item_filter.max_age is not None:
        yield "being too old", catalogue.columns.publish_times < now - item_filter.max_age
