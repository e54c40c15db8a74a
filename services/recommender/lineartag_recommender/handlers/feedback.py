"""Feedback, wish lists and impressions."""

from datetime import datetime

from lineartag.application import users
from lineartag.errors import map_not_found_to_fields
from lineartag.records import Feedback, FeedbackKind, check_id, check_model_version
from lineartag.runtime.credentials import Scope
from lineartag.storage.users import feedback
from lineartag.storage.users.impressions import MAX_IMPRESSIONS_PER_USER, write_impressions
from lineartag.v1 import lists_pb2, resources_pb2, users_pb2
from lineartag.v1 import profiles_pb2 as profiles
from lineartag.v1 import recommender_pb2 as api
from lineartag_recommender import parsing, replies
from lineartag_recommender.access.policy import TokenAccess
from lineartag_recommender.paging import Paginator
from lineartag_recommender.parsing import FEEDBACK_KINDS, parse_enum, parse_item_ids, parse_rows, parse_user_id
from lineartag_recommender.rpc import ServiceContext, rpc


@rpc(Scope.WRITE, TokenAccess.OWN_USER, token_follows_aliases=True)
def write_feedback(service: ServiceContext, request: api.WriteFeedbackRequest) -> None:
    scale = service.store.settings.scale
    rows = parse_rows("feedback", request.feedback, lambda row: scale.check_feedback(parsing.parse_feedback(row)))
    item_ids = [row.item for row in rows]
    with map_not_found_to_fields("feedback[{}].item_id", item_ids), service.store.write() as transaction:
        feedback.write_feedback(transaction, rows)


@rpc(Scope.WRITE, TokenAccess.OWN_USER)
def delete_feedback(service: ServiceContext, request: api.DeleteFeedbackRequest) -> None:
    deletion = _parse_deletion(request)
    with map_not_found_to_fields("item_id", [request.item_id]), service.store.write() as transaction:
        feedback.delete_feedback(transaction, [deletion])


@rpc(Scope.WRITE, TokenAccess.OWN_USER)
def batch_delete_feedback(service: ServiceContext, request: users_pb2.BatchDeleteFeedbackRequest) -> None:
    deletions = parse_rows("feedback", request.feedback, _parse_deletion)
    item_ids = [item_id for _, item_id, _ in deletions]
    with map_not_found_to_fields("feedback[{}].item_id", item_ids), service.store.write() as transaction:
        feedback.delete_feedback(transaction, deletions)


@rpc(Scope.READ, TokenAccess.OWN_USER)
def list_feedback(service: ServiceContext, request: users_pb2.ListFeedbackRequest) -> users_pb2.ListFeedbackResponse:
    paginator = Paginator(request, feedback.FeedbackCursor)
    kind = parse_enum("kind", request.kind, FEEDBACK_KINDS) if request.kind else None
    rows = users.list_feedback(service.store, request.user_id, request.item_id, kind, paginator.cursor, paginator.limit)
    page, token = paginator.split_rows(rows, lambda row: row.cursor)
    return users_pb2.ListFeedbackResponse(feedback=map(replies.build_feedback, page), next_page_token=token)


@rpc(Scope.READ, TokenAccess.OWN_USER)
def get_wish_list(service: ServiceContext, request: profiles.GetWishListRequest) -> profiles.GetWishListResponse:
    paginator = Paginator(request, tuple[datetime, int])
    with service.store.database.connection() as connection:
        entries = feedback.read_wish_list(connection, parse_user_id(request), paginator.cursor, paginator.limit)
    page, token = paginator.split_rows(entries, lambda entry: entry)
    catalogue = service.read_catalogue()
    items = replies.build_items(catalogue, (key for _, key in page if key < len(catalogue.items)))
    return profiles.GetWishListResponse(items=items, next_page_token=token)


@rpc(Scope.WRITE, TokenAccess.OWN_USER)
def edit_wish_list(service: ServiceContext, request: profiles.EditWishListRequest) -> None:
    user = parse_user_id(request)
    added_ids = parse_item_ids("add_item_ids", request.add_item_ids)
    removed_ids = parse_item_ids("remove_item_ids", request.remove_item_ids)
    version = parsing.get_optional(request, "model_version")
    saves = [
        Feedback(user, item_id, kind=FeedbackKind.SAVE, list_id=request.list_id or None, model_version=version)
        for item_id in added_ids
    ]
    users.edit_wish_list(service.store, user, saves, removed_ids)


@rpc(Scope.WRITE, TokenAccess.OWN_USER, token_follows_aliases=True)
def report_shown(service: ServiceContext, request: lists_pb2.ReportShownRequest) -> None:
    user = parse_user_id(request)
    item_ids = parse_item_ids("item_ids", request.item_ids, MAX_IMPRESSIONS_PER_USER)
    list_id = check_id("list id", request.list_id, "list_id")
    version = check_model_version(request.model_version) if request.HasField("model_version") else None
    with map_not_found_to_fields("item_ids[{}]", item_ids), service.store.write() as transaction:
        write_impressions(transaction, user, item_ids, list_id, version)


def _parse_deletion(row: api.DeleteFeedbackRequest | resources_pb2.Feedback) -> tuple[str, str, FeedbackKind]:
    return parse_user_id(row), check_id("item", row.item_id, "item_id"), parse_enum("kind", row.kind, FEEDBACK_KINDS)
