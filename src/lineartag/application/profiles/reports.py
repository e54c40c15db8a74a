"""Reads a user's profile for display: tag weights, and the feedback that supports them."""

from typing import NamedTuple

from lineartag.application.snapshot_loader import RequestContext
from lineartag.errors import UnavailableError
from lineartag.models.interactions import aggregate_feedback
from lineartag.ranking.explanations import TagEvidence, find_tag_evidence
from lineartag.ranking.profile.effective_profile import EffectiveProfile
from lineartag.records import EditAction
from lineartag.storage.models.training_data import read_user_feedback
from lineartag.storage.store import Store

# Only the evidence needs Postgres. While Postgres is unavailable, a report has none.
POSTGRES_TIMEOUT_SECONDS = 1.0


class ProfileReport(NamedTuple):
    profile: EffectiveProfile
    weights: dict[int, float]  # Of the selected tags by key, on the display scale, in descending order.
    tag_count: int  # Of all tags with a weight.
    evidence: dict[int, list[TagEvidence]]


def read_profile_report(
    store: Store, context: RequestContext, user: str, *, tags_per_side: int, explained_per_side: int
) -> ProfileReport:
    """Return the report for `user`, whose view is the only one in `context`.

    Args:
        tags_per_side: How many of the highest and of the lowest weights to select, or 0 for all.
        explained_per_side: How many of each get evidence, or 0 for none.

    Both selections also include the user's interests and the tags whose weights they have set.
    """
    profile = context.build_profile()
    weights = profile.compute_display_weights()
    stated_tags = {*profile.interest_tags, *profile.get_edited_tags(EditAction.SET)}

    def select_tags(count: int) -> list[int]:
        liked = [tag for tag, weight in weights.items() if weight >= 0]
        disliked = list(weights)[len(liked) :]
        selected = {*liked[:count], *disliked[-count:], *stated_tags}
        return [tag for tag in weights if tag in selected]

    selected_weights = {tag: weights[tag] for tag in select_tags(tags_per_side)} if tags_per_side else weights
    report = ProfileReport(profile, selected_weights, len(weights), evidence={})
    if not explained_per_side or not len(profile.state.seen):
        return report
    try:
        with store.database.connection(POSTGRES_TIMEOUT_SECONDS) as connection:
            feedback = read_user_feedback(connection, user)
    except UnavailableError:
        return report
    interactions = aggregate_feedback(feedback, store.settings.policy)
    is_visible = ~context.snapshot.catalogue.columns.hidden
    tags = select_tags(explained_per_side)
    return report._replace(evidence=find_tag_evidence(context.snapshot.ranker, profile, interactions, tags, is_visible))
