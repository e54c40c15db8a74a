"""Ranked lists, personalised and not, their explanations, and rating predictions."""

import time
from typing import Any

import numpy as np

from lineartag.application.profiles.editing import build_visitor_profile
from lineartag.application.snapshot_loader import RequestContext
from lineartag.errors import InvalidInputError, map_not_found_to_fields, prefix_error_field
from lineartag.models.interactions import SECONDS_PER_DAY
from lineartag.ranking import non_personalized
from lineartag.ranking.catalogue.items import ItemKeys
from lineartag.ranking.catalogue.text_search import tokenize_query
from lineartag.ranking.filters import ExclusionKind, Mask
from lineartag.ranking.retrieval.reasons import NO_REASON_LIMIT, ReasonKind
from lineartag.ranking.retrieval.scores import ItemScores
from lineartag.ranking.snapshot import RankedList
from lineartag.records import Edit, EditAction, Feedback, RatingScale, check_id, check_tag
from lineartag.runtime.credentials import Scope
from lineartag.v1 import lists_pb2 as lists
from lineartag.v1 import recommender_pb2 as api
from lineartag.v1.wire import MAX_BATCH_ROWS, MAX_LIST_LENGTH
from lineartag_recommender.access.policy import TokenAccess
from lineartag_recommender.encoding import encode_first_field, encode_list
from lineartag_recommender.listing import generate_list_id, parse_item_key, parse_options, rank_page
from lineartag_recommender.paging import parse_page_size
from lineartag_recommender.parsing import get_optional, parse_item_ids, parse_rows, parse_user_id
from lineartag_recommender.rpc import Pool, ServiceContext, rpc

_OBSTACLE_KINDS = {kind: lists.ObstacleKind.Value(f"OBSTACLE_KIND_{kind.name}") for kind in ExclusionKind}


@rpc(Scope.READ, TokenAccess.OWN_USER, Pool.IN_MEMORY)
def recommend(service: ServiceContext, request: api.RecommendRequest) -> bytes:
    context = service.snapshot_loader.read_context(parse_user_id(request))
    profile = context.build_profile()
    options = parse_options(request, context)
    if request.full_reasons:
        options = options._replace(reason_limit=NO_REASON_LIMIT)
    page, reply = rank_page(request, context, context.snapshot.score_items(profile), profile, options)
    return _encode_user_list(context, page, reply)


@rpc(Scope.READ, pool=Pool.IN_MEMORY)
def batch_recommend(service: ServiceContext, request: lists.BatchRecommendRequest) -> bytes:
    size = parse_page_size(request)
    max_users = min(MAX_LIST_LENGTH, MAX_BATCH_ROWS // size)
    users = parse_rows("user_ids", request.user_ids, lambda user: check_id("user", user), max_users)
    context = service.snapshot_loader.read_context(*users)
    snapshot = context.snapshot
    options = parse_options(request, context)
    encoded_lists = []
    for user_index, user in enumerate(users):
        profile = context.build_profile(user_index)
        page = snapshot.rank_items(snapshot.score_items(profile), profile, options, size, time.time())
        user_list = lists.UserList(user_id=user, list_id=generate_list_id(), model_version=snapshot.version)
        encoded_lists.append(encode_first_field(_encode_user_list(context, page, user_list, user_index)))
    return b"".join(encoded_lists)


@rpc(Scope.READ, TokenAccess.OWN_USER, Pool.IN_MEMORY)
def rank_items(service: ServiceContext, request: lists.RankItemsRequest) -> bytes:
    item_ids = parse_item_ids("item_ids", request.item_ids)
    context = service.snapshot_loader.read_context(parse_user_id(request))
    excluded = np.ones(len(context.snapshot.catalogue.items), bool)
    with map_not_found_to_fields("item_ids[{}]", item_ids):
        excluded[context.snapshot.catalogue.get_keys(item_ids)] = False
    options = parse_options(request, context, include_seen=True)
    profile = context.build_profile()
    scores = context.snapshot.score_items(profile)
    page, reply = rank_page(request, context, scores, profile, options, excluded, default_size=MAX_LIST_LENGTH)
    return _encode_user_list(context, page, reply)


@rpc(Scope.READ, TokenAccess.ANY, Pool.IN_MEMORY)
def recommend_for_visitor(service: ServiceContext, request: lists.RecommendForVisitorRequest) -> bytes:
    policy = service.store.settings.policy
    ratings = parse_rows("items", request.items, lambda row: _parse_visitor_item(row, policy.scale), MAX_LIST_LENGTH)
    edits = parse_rows("tags", request.tags, _parse_visitor_tag, MAX_LIST_LENGTH)
    context = service.snapshot_loader.read_context()
    profile = build_visitor_profile(context.snapshot, ratings, edits, policy)
    scores = context.snapshot.score_items(profile)
    page, reply = rank_page(request, context, scores, profile, parse_options(request, context))
    reply.tag_share = page.reasons.tag_share
    return encode_list(context.snapshot.catalogue, page, reply)


@rpc(Scope.READ, TokenAccess.OWN_USER, Pool.IN_MEMORY)
def explain_item(service: ServiceContext, request: lists.ExplainItemRequest) -> bytes:
    context = service.snapshot_loader.read_context(parse_user_id(request))
    item = parse_item_key(context.snapshot.catalogue, request.item_id)
    options = parse_options(request, context)
    size = parse_page_size(request)
    profile = context.build_profile()
    page, exclusions, rank, score_needed = context.snapshot.explain_item(item, profile, options, size, time.time())
    reply = lists.ExplainItemResponse(shown=not exclusions, rank=rank, score_needed=score_needed)
    for kind, message, tag in exclusions:
        reply.obstacles.add(kind=_OBSTACLE_KINDS[kind], message=message, tag=tag)
    if any(exclusion.kind is ExclusionKind.HIDDEN for exclusion in exclusions):
        return reply.SerializeToString()
    return encode_list(context.snapshot.catalogue, page, reply)


@rpc(Scope.READ, TokenAccess.OWN_USER, Pool.IN_MEMORY)
def predict_ratings(service: ServiceContext, request: api.PredictRatingsRequest) -> api.PredictRatingsResponse:
    item_ids = parse_item_ids("item_ids", request.item_ids)
    snapshot, (view,), _ = service.snapshot_loader.read_context(parse_user_id(request))
    with map_not_found_to_fields("item_ids[{}]", item_ids):
        keys = snapshot.catalogue.get_keys(item_ids)
    predictions = snapshot.ranker.predict_ratings(view.profile.to_parameters(), keys)
    scale = service.store.settings.scale
    ratings = predictions.astype(float).clip(scale.low, scale.high).tolist()
    return api.PredictRatingsResponse(ratings=ratings, new_user=view.state is None)


@rpc(Scope.READ, TokenAccess.OWN_USER, Pool.IN_MEMORY)
def list_similar_items(service: ServiceContext, request: lists.ListSimilarItemsRequest) -> bytes:
    context = _read_optional_user(service, request)
    item = parse_item_key(context.snapshot.catalogue, request.item_id)
    scores = non_personalized.score_similar_items(context.snapshot, item)
    return _serve_non_personalized(request, context, scores, np.array([item]))


@rpc(Scope.READ, TokenAccess.OWN_USER, Pool.IN_MEMORY)
def browse_items(service: ServiceContext, request: lists.BrowseItemsRequest) -> bytes:
    context = _read_optional_user(service, request)
    match request.order:
        case lists.BROWSE_ORDER_POPULAR | lists.BROWSE_ORDER_UNSPECIFIED:
            scores = ItemScores({ReasonKind.POPULARITY: context.snapshot.activity.like_counts})
        case lists.BROWSE_ORDER_TRENDING:
            scores = ItemScores({ReasonKind.TREND: context.snapshot.activity.trend})
        case lists.BROWSE_ORDER_NEWEST:
            publish_times = context.snapshot.catalogue.columns.publish_times
            scores = ItemScores({ReasonKind.AGE: (publish_times - time.time()) / SECONDS_PER_DAY})
        case _:
            raise InvalidInputError.for_field("order", f"{request.order} is not a defined value")
    return _serve_non_personalized(request, context, scores)


@rpc(Scope.READ, TokenAccess.OWN_USER, Pool.IN_MEMORY)
def search_items(service: ServiceContext, request: lists.SearchItemsRequest) -> bytes:
    with prefix_error_field("query"):
        if not request.query.strip():
            raise InvalidInputError("the query is empty")
        words = tokenize_query(request.query) or [" "]  # A query of only punctuation is valid, and matches nothing.
    context = _read_optional_user(service, request)
    scores, unmatched = non_personalized.score_search_query(context.snapshot, words)
    return _serve_non_personalized(request, context, scores, unmatched, include_seen=True)


def _read_optional_user(service: ServiceContext, request: Any) -> RequestContext:
    users = [parse_user_id(request)] if request.user_id else []
    return service.snapshot_loader.read_context(*users)


def _serve_non_personalized(
    request: Any, context: RequestContext, scores: ItemScores, *excluded: ItemKeys | Mask, include_seen: bool = False
) -> bytes:
    """Return a page in the order of `scores`. The request's user, if any, only excludes items from it."""
    profile = context.build_profile() if context.views else None
    options = parse_options(request, context, include_seen=include_seen)
    return encode_list(context.snapshot.catalogue, *rank_page(request, context, scores, profile, options, *excluded))


def _encode_user_list(
    context: RequestContext, page: RankedList, reply: api.RecommendResponse | lists.UserList, user_index: int = 0
) -> bytes:
    view = context.views[user_index]
    reply.new_user = view.state is None
    reply.learning = view.is_profile_stale
    reply.tag_share = page.reasons.tag_share
    return encode_list(context.snapshot.catalogue, page, reply)


def _parse_visitor_item(message: lists.VisitorItem, scale: RatingScale) -> Feedback:
    item_id = check_id("item", message.item_id, "item_id")
    try:
        return scale.check_feedback(Feedback("visitor", item_id, get_optional(message, "rating", scale.high)))
    except InvalidInputError as error:
        raise InvalidInputError.for_field("rating", str(error)) from None


def _parse_visitor_tag(message: lists.VisitorTag) -> Edit:
    return Edit(check_tag(message.name, "name"), EditAction.SET, get_optional(message, "weight", 1.0))
