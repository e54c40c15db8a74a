"""Reading and editing a profile."""

import math
import time

from lineartag.application.profiles import editing
from lineartag.application.profiles.reports import read_profile_report
from lineartag.errors import InvalidInputError, NotFoundError, prefix_error_field
from lineartag.ranking.explanations import suggest_tags
from lineartag.records import Edit, EditAction, check_tag, normalize_tag
from lineartag.runtime.credentials import Scope
from lineartag.storage.users.edits import undo_edits
from lineartag.storage.users.interests import MAX_INTERESTS, write_interests
from lineartag.v1 import profiles_pb2 as api
from lineartag.v1 import resources_pb2 as messages
from lineartag.v1.recommender_pb2 import EditProfileRequest, EditProfileResponse, GetProfileRequest, GetProfileResponse
from lineartag_recommender.access.policy import TokenAccess
from lineartag_recommender.encoding import encode_list
from lineartag_recommender.listing import parse_options
from lineartag_recommender.paging import parse_page_size
from lineartag_recommender.parsing import get_optional, parse_enum, parse_rows, parse_user_id
from lineartag_recommender.replies import build_tags
from lineartag_recommender.rpc import Pool, ServiceContext, rpc

DEFAULT_EXPLAINED_PER_SIDE = 10
MAX_EXPLAINED_PER_SIDE = 100
_EDIT_ACTIONS = {messages.EditAction.Value(f"EDIT_ACTION_{action.name}"): action for action in EditAction}


@rpc(Scope.READ, TokenAccess.OWN_USER)
def get_profile(service: ServiceContext, request: GetProfileRequest) -> GetProfileResponse:
    _check_view(request.view)
    return GetProfileResponse(profile=read_profile(service, parse_user_id(request), request.view))


@rpc(Scope.WRITE, TokenAccess.OWN_USER)
def edit_profile(service: ServiceContext, request: EditProfileRequest) -> EditProfileResponse:
    _check_view(request.view)
    user = parse_user_id(request)
    change = _parse_change(request)
    if change.edits or change.reset_all or change.visible_only is not None:
        editing.edit_profile(service.store, service.snapshot_loader.read_context(user), user, change, request.etag)
    return EditProfileResponse(profile=read_profile(service, user, request.view))


@rpc(Scope.WRITE, TokenAccess.OWN_USER)
def undo_profile_edit(service: ServiceContext, request: api.UndoProfileEditRequest) -> api.UndoProfileEditResponse:
    _check_view(request.view)
    user = parse_user_id(request)
    with service.store.write() as transaction:
        undo_edits(transaction, user, request.etag)
    return api.UndoProfileEditResponse(profile=read_profile(service, user, request.view))


@rpc(Scope.READ, TokenAccess.OWN_USER, Pool.IN_MEMORY)
def preview_profile_edit(service: ServiceContext, request: api.PreviewProfileEditRequest) -> bytes:
    change = _parse_change(request)
    size = parse_page_size(request)
    context = service.snapshot_loader.read_context(parse_user_id(request))
    snapshot = context.snapshot
    profile = editing.preview_profile(context, change)
    options = parse_options(request, context)
    page = snapshot.rank_items(snapshot.score_items(profile), profile, options, size, time.time())
    reply = api.PreviewProfileEditResponse(model_version=snapshot.version, tag_share=page.reasons.tag_share)
    return encode_list(snapshot.catalogue, page, reply)


@rpc(Scope.READ, TokenAccess.OWN_USER, Pool.IN_MEMORY)
def suggest_profile_tags(
    service: ServiceContext, request: api.SuggestProfileTagsRequest
) -> api.SuggestProfileTagsResponse:
    size = parse_page_size(request)
    context = service.snapshot_loader.read_context(parse_user_id(request))
    keys = suggest_tags(context.snapshot, context.build_profile(), size, time.time())
    return api.SuggestProfileTagsResponse(tags=build_tags(context.snapshot.catalogue, keys))


@rpc(Scope.WRITE, TokenAccess.OWN_USER)
def set_interests(service: ServiceContext, request: api.SetInterestsRequest) -> api.SetInterestsResponse:
    _check_view(request.view)
    user = parse_user_id(request)
    interests = parse_rows("interests", request.interests, check_tag, MAX_INTERESTS)
    with service.store.write() as transaction:
        write_interests(transaction, {user: interests})
    profile = read_profile(service, user, request.view)
    tag_keys = service.read_catalogue().tags.keys_by_name
    unmatched = [name for name in profile.interests if normalize_tag(name) not in tag_keys]
    return api.SetInterestsResponse(profile=profile, unmatched=unmatched)


def read_profile(service: ServiceContext, user: str, view: messages.ProfileView) -> messages.Profile:
    """Return `user`'s profile with the tags and evidence that `view` selects. Raise NotFoundError for a new user."""
    context = service.snapshot_loader.read_context(user)
    state = context.views[0].state
    if state is None:
        with prefix_error_field("user_id"):
            raise NotFoundError.for_ids("user", [user])
    explained_count = get_optional(view, "explained_per_side", DEFAULT_EXPLAINED_PER_SIDE)
    profile, weights, tag_count, evidence = read_profile_report(
        service.store, context, user, tags_per_side=view.tags_per_side, explained_per_side=explained_count
    )
    catalogue = context.snapshot.catalogue
    names = catalogue.tags.names
    message = messages.Profile(
        user_id=user,
        removed_tags=build_tags(catalogue, sorted(profile.get_edited_tags(EditAction.REMOVE), key=names.__getitem__)),
        blocked_tags=build_tags(catalogue, sorted(profile.get_edited_tags(EditAction.BLOCK), key=names.__getitem__)),
        seen_count=len(state.seen),
        model_version=context.snapshot.version,
        revision=state.revision,
        learning=context.views[0].is_profile_stale,
        etag=state.overrides.etag,
        can_undo=state.can_undo,
        visible_only=state.overrides.visible_only,
        interests=state.interests,
        tag_count=tag_count,
    )
    sources = dict.fromkeys(profile.interest_tags, messages.WEIGHT_SOURCE_STATED)
    sources |= dict.fromkeys(profile.get_edited_tags(EditAction.SET), messages.WEIGHT_SOURCE_SET)
    learned = profile.to_display_scale(profile.learned_weights).tolist()
    for tag, weight in weights.items():
        source = sources.get(tag, messages.WEIGHT_SOURCE_LEARNED)
        row = message.tags.add(id=str(tag), name=names[tag], weight=weight, source=source, learned_weight=learned[tag])
        for item_key, rating, has_tag in evidence.get(tag, ()):
            item = catalogue.items[item_key]
            rounded_rating = None if math.isnan(rating) else round(rating, 5)
            row.evidence.add(item_id=item.id, title=item.title, rating=rounded_rating, has_tag=has_tag)
    return message


def _check_view(view: messages.ProfileView) -> None:
    if view.tags_per_side < 0:
        raise InvalidInputError.for_field("view.tags_per_side", f"it must be >= 0, got {view.tags_per_side}")
    if not 0 <= view.explained_per_side <= MAX_EXPLAINED_PER_SIDE:
        raise InvalidInputError.for_field("view.explained_per_side", f"it must be from 0 to {MAX_EXPLAINED_PER_SIDE}")


def _parse_change(request: EditProfileRequest | api.PreviewProfileEditRequest) -> editing.ProfileChange:
    edits = parse_rows("edits", request.edits, _parse_edit)
    return editing.ProfileChange(edits, request.reset_all, get_optional(request, "visible_only"))


def _parse_edit(message: messages.ProfileEdit) -> Edit:
    action = parse_enum("action", message.action, _EDIT_ACTIONS)
    return Edit(message.tag, action, get_optional(message, "weight"), message.after_tag, message.before_tag)
