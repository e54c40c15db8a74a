"""Stores edits to a profile, and builds the profiles that are not stored: a preview's and a visitor's."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from lineartag.application.snapshot_loader import RequestContext
from lineartag.errors import map_not_found_to_fields
from lineartag.models.attribution import sum_attributions
from lineartag.models.interactions import FEEDBACK_KINDS, FeedbackColumns, aggregate_feedback
from lineartag.ranking.profile.effective_profile import EffectiveProfile
from lineartag.ranking.profile.overrides import ProfileOverrides, TagEdit, UserState
from lineartag.ranking.retrieval.user_vectors import UserParameters
from lineartag.ranking.snapshot import Snapshot
from lineartag.records import Edit, Feedback, FeedbackKind, FeedbackPolicy
from lineartag.storage.catalogue.tags import require_tag_keys
from lineartag.storage.store import Store
from lineartag.storage.users.edits import write_edits


class ProfileChange(NamedTuple):
    """One undoable step. The two flags are applied before `edits`."""

    edits: Sequence[Edit]
    reset_all: bool
    visible_only: bool | None  # None leaves it unchanged.


def edit_profile(store: Store, context: RequestContext, user: str, change: ProfileChange, etag: str) -> None:
    """Store `change` for `user`, whose view is in `context`. A non-empty `etag` must match the stored edits."""
    profile = _apply_flags(context, change)
    with store.write() as transaction:
        edits = _resolve_edits(profile, change.edits, lambda names: require_tag_keys(transaction.connection, names))
        write_edits(transaction, user, edits, reset_all=change.reset_all, visible_only=change.visible_only, etag=etag)


def preview_profile(context: RequestContext, change: ProfileChange) -> EffectiveProfile:
    """Return the profile that `edit_profile` would produce, without querying Postgres."""
    tags = context.snapshot.catalogue.tags
    profile = _apply_flags(context, change)
    edits = _resolve_edits(profile, change.edits, lambda names: dict(zip(names, tags.get_keys(names), strict=True)))
    return _replace_overrides(context, profile.state.overrides.apply_edits(edits, tags.redirects))


def build_visitor_profile(
    snapshot: Snapshot, ratings: Sequence[Feedback], edits: Sequence[Edit], policy: FeedbackPolicy
) -> EffectiveProfile:
    """Return the profile of an anonymous user who has given `ratings`, and has set the tag weights in `edits`."""
    item_ids = [rating.item for rating in ratings]
    with map_not_found_to_fields("items[{}].item_id", item_ids):
        items = snapshot.catalogue.get_keys(item_ids)
    tag_names = [edit.tag for edit in edits]
    with map_not_found_to_fields("tags[{}].name", tag_names):
        tags = snapshot.catalogue.tags.get_keys(tag_names)
    parameters = UserParameters()
    if ratings:
        kinds = np.full_like(items, FEEDBACK_KINDS.index(FeedbackKind.RATING))
        values = np.array([rating.value for rating in ratings], np.float32)
        feedback = FeedbackColumns(np.zeros_like(items), items, kinds, values, np.zeros(len(items)))
        interactions = aggregate_feedback(feedback, policy)
        attributions = snapshot.ranker.model.attribute(interactions, snapshot.catalogue.relevance)
        parameters = UserParameters.from_profiles(sum_attributions(attributions), 0)
    overrides = ProfileOverrides([TagEdit(tag, row.action, row.weight) for tag, row in zip(tags, edits, strict=True)])
    return snapshot.build_profile(parameters, UserState(seen_bytes=items.astype(">i4").tobytes(), overrides=overrides))


def _apply_flags(context: RequestContext, change: ProfileChange) -> EffectiveProfile:
    state = context.views[0].state or UserState()
    return _replace_overrides(context, state.overrides.apply_flags(change.reset_all, change.visible_only))


def _replace_overrides(context: RequestContext, overrides: ProfileOverrides) -> EffectiveProfile:
    (view,) = context.views
    state = msgspec.structs.replace(view.state or UserState(), overrides=overrides)
    return context.snapshot.build_profile(view.profile.to_parameters(), state)


def _resolve_edits(
    profile: EffectiveProfile, edits: Sequence[Edit], find_tag_keys: Callable[[list[str]], Mapping[str, int]]
) -> list[TagEdit]:
    tags, after_tags, before_tags = ([getattr(edit, field) for edit in edits] for field in ("tag", "after", "before"))
    with (
        map_not_found_to_fields("edits[{}].tag", tags),
        map_not_found_to_fields("edits[{}].after_tag", after_tags),
        map_not_found_to_fields("edits[{}].before_tag", before_tags),
    ):
        keys = find_tag_keys([name for name in dict.fromkeys(tags + after_tags + before_tags) if name])
    return profile.resolve_edits(edits, keys)
