"""What the methods that return a ranked list share: parsing their options and filters, and paging."""

import math
import random
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from lineartag.application.snapshot_loader import RequestContext
from lineartag.errors import InvalidInputError, map_not_found_to_fields, prefix_error_field
from lineartag.ranking.catalogue.facets import AttributeCondition
from lineartag.ranking.catalogue.items import Catalogue, ItemKeys
from lineartag.ranking.filters import Filter, Mask
from lineartag.ranking.profile.effective_profile import EffectiveProfile
from lineartag.ranking.retrieval.reasons import DEFAULT_REASON_LIMIT, NO_REASON_LIMIT, ReasonLimit
from lineartag.ranking.retrieval.scores import ItemScores
from lineartag.ranking.snapshot import ListOptions, RankedList
from lineartag.records import check_id, check_language, check_tag
from lineartag.v1 import recommender_pb2 as api
from lineartag.v1 import resources_pb2 as messages
from lineartag.v1.wire import DEFAULT_LIST_LENGTH
from lineartag_recommender import paging
from lineartag_recommender.parsing import get_optional, parse_attribute, parse_rows

MAX_CONDITIONS = 100
MAX_FILTER_TAGS = 1_000
# A page token holds the keys of all items on earlier pages, so that none is repeated however the order changes.
MAX_PAGED_ITEMS = 100_000
_ITEM_KEY_DTYPE = np.dtype("<u4")


def parse_options(request: Any, context: RequestContext, *, include_seen: bool = False) -> ListOptions:
    """Convert `request.options`. With `include_seen`, the user's seen items are kept whatever the filter says."""
    if not request.HasField("options"):
        return ListOptions(Filter(include_seen=include_seen, newly_hidden=context.newly_hidden))
    options: messages.ListOptions = request.options
    with prefix_error_field("options"):
        for name in ("diversity", "new_item_share"):
            if not 0 <= getattr(options, name) <= 1:
                raise InvalidInputError.for_field(name, f"it must be from 0 to 1, not {getattr(options, name)}")
        if options.max_reasons < 0 or (options.full_reasons and options.HasField("max_reasons")):
            raise InvalidInputError.for_field("max_reasons", "it must be >= 0, and unset if full_reasons is true")
        item_filter = parse_filter(options.filter, context, include_seen=include_seen)
    reason_limit = NO_REASON_LIMIT if options.full_reasons else DEFAULT_REASON_LIMIT
    if options.HasField("max_reasons"):
        reason_limit = ReasonLimit(options.max_reasons)
    return ListOptions(item_filter, reason_limit, options.diversity, options.new_item_share)


def parse_filter(message: messages.Filter, context: RequestContext, *, include_seen: bool = False) -> Filter:
    catalogue = context.snapshot.catalogue
    with prefix_error_field("filter"):
        excluded_keys = parse_rows("excluded_ids", message.excluded_ids, catalogue.find_key)
        return Filter(
            any_tags=parse_tag_keys(catalogue, "any_tags", message.any_tags),
            all_tags=parse_tag_keys(catalogue, "all_tags", message.all_tags),
            no_tags=parse_tag_keys(catalogue, "no_tags", message.no_tags),
            conditions=parse_rows("attributes", message.attributes, _parse_condition, MAX_CONDITIONS),
            languages=parse_rows("languages", message.languages, check_language, MAX_CONDITIONS),
            excluded_items=[key for key in excluded_keys if key is not None],
            min_age=_parse_age(message, "min_age"),
            max_age=_parse_age(message, "max_age"),
            include_hidden=message.include_hidden,
            include_expired=message.include_expired,
            include_seen=include_seen or message.include_seen,
            newly_hidden=context.newly_hidden,
        )


def parse_tag_keys(catalogue: Catalogue, field: str, names: Sequence[str]) -> list[int]:
    names = parse_rows(field, names, check_tag, MAX_FILTER_TAGS)
    with map_not_found_to_fields(field + "[{}]", names):
        return catalogue.tags.get_keys(names)


def parse_item_key(catalogue: Catalogue, item_id: str) -> int:
    with prefix_error_field("item_id"):
        return int(catalogue.get_keys([check_id("item", item_id)])[0])


def rank_page(
    request: Any,
    context: RequestContext,
    scores: ItemScores,
    profile: EffectiveProfile | None,
    options: ListOptions,
    *excluded: ItemKeys | Mask,
    default_size: int = DEFAULT_LIST_LENGTH,
) -> tuple[RankedList, api.RecommendResponse]:
    """Rank the page that `request.page_token` and `request.page_size` select, without the `excluded` items.

    Returns:
        The page, and a reply with its list id, model version and next page token. Every list's reply uses the same
        field numbers for these, so a RecommendResponse serialises correctly for all of them.
    """
    size = paging.parse_page_size(request, default_size)
    cursor = paging.decode_token(request, bytes) or b""
    earlier_count = len(cursor) // _ITEM_KEY_DTYPE.itemsize
    if cursor:
        earlier_keys = np.frombuffer(cursor, _ITEM_KEY_DTYPE, earlier_count)
        excluded += (earlier_keys[earlier_keys < scores.item_count].astype(np.intp),)
    page = context.snapshot.rank_items(scores, profile, options, size, time.time(), *excluded)
    reply = api.RecommendResponse(list_id=generate_list_id(), model_version=context.snapshot.version)
    if page.has_more and earlier_count + size < MAX_PAGED_ITEMS:
        reply.next_page_token = paging.encode_token(request, cursor + page.items.astype(_ITEM_KEY_DTYPE).tobytes())
    return page, reply


def generate_list_id() -> str:
    return random.randbytes(8).hex()


def _parse_condition(message: messages.AttributeCondition) -> AttributeCondition:
    if not get_optional(message, "min", -math.inf) <= get_optional(message, "max", math.inf):  # Also true for NaN.
        raise InvalidInputError.for_field("min", "min and max must be numbers, with min <= max")
    name = check_id("attribute name", message.name, "name")
    values = parse_rows("any_of", message.any_of, _parse_scalar)
    return AttributeCondition(name, values, get_optional(message, "min"), get_optional(message, "max"), message.negate)


def _parse_scalar(message: Any) -> str | float | bool:
    value = parse_attribute(message)
    if not isinstance(value, str | float | bool):
        raise InvalidInputError("it must be a string, a number or a boolean")
    return value


def _parse_age(message: messages.Filter, field: str) -> float | None:
    age = get_optional(message, field)
    if age is None:
        return None
    seconds: float = age.seconds + age.nanos / 1e9
    if seconds < 0:
        raise InvalidInputError.for_field(field, f"it must be >= 0, got {seconds:g} seconds")
    return seconds
