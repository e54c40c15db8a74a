"""Listing, merging, exporting and erasing users."""

from collections.abc import Mapping

from lineartag.application import users
from lineartag.ranking.profile.overrides import ProfileOverrides
from lineartag.records import MAX_ID_LENGTH, check_id, check_text
from lineartag.runtime.credentials import Scope
from lineartag.storage.users import erasures, merging, queries
from lineartag.v1 import users_pb2 as api
from lineartag.v1.resources_pb2 import EditAction, ProfileEdit, ProfileView
from lineartag_recommender.access.policy import TokenAccess
from lineartag_recommender.handlers.profiles import read_profile
from lineartag_recommender.paging import Paginator
from lineartag_recommender.parsing import parse_user_id
from lineartag_recommender.replies import build_feedback, build_timestamp
from lineartag_recommender.rpc import ServiceContext, rpc


@rpc(Scope.ADMIN)
def list_users(service: ServiceContext, request: api.ListUsersRequest) -> api.ListUsersResponse:
    check_text("prefix", request.id_prefix, MAX_ID_LENGTH, "id_prefix")
    paginator = Paginator(request, str)
    with service.store.database.connection() as connection:
        rows = queries.list_users(connection, request.id_prefix, paginator.cursor or "", paginator.limit)
    page, token = paginator.split_rows(rows, lambda user: user.id)
    return api.ListUsersResponse(users=map(_build_user, page), next_page_token=token)


@rpc(Scope.WRITE)
def merge_users(service: ServiceContext, request: api.MergeUsersRequest) -> None:
    visitor = check_id("visitor", request.visitor_id, "visitor_id")
    user = parse_user_id(request)
    with service.store.write() as transaction:
        merging.merge_users(transaction, visitor, user)


@rpc(Scope.WRITE)
def erase_user(service: ServiceContext, request: api.EraseUserRequest) -> None:
    user = parse_user_id(request)
    with service.store.write() as transaction:
        erasures.erase_user(transaction, user)


@rpc(Scope.READ, TokenAccess.OWN_USER)
def export_user(service: ServiceContext, request: api.ExportUserRequest) -> api.ExportUserResponse:
    export = users.export_user(service.store, parse_user_id(request))
    reply = api.ExportUserResponse(
        user=_build_user(export.user),
        aliases=export.aliases,
        feedback=map(build_feedback, export.stored_feedback),
        deleted_feedback=map(build_feedback, export.deleted_feedback),
        edits=_build_edits(export.overrides[0], export.tag_names),
        profile=read_profile(service, export.user.id, ProfileView()),
    )
    for step in export.overrides[1:]:
        reply.earlier_edits.add(edits=_build_edits(step, export.tag_names), visible_only=step.visible_only)
    for item_id, list_id, show_time in export.impressions:
        reply.showings.add(item_id=item_id, list_id=list_id, show_time=show_time)
    return reply


def _build_user(user: queries.StoredUser) -> api.User:
    return api.User(id=user.id, create_time=build_timestamp(user.create_time))


def _build_edits(overrides: ProfileOverrides, names: Mapping[int, str]) -> list[ProfileEdit]:
    return [
        ProfileEdit(tag=names[edit.tag], action=EditAction.Value(f"EDIT_ACTION_{edit.action.name}"), weight=edit.weight)
        for edit in overrides.edits
    ]
