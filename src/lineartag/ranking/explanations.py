"""Explanations of a profile: the feedback behind each tag weight, and suggestions of tags to add."""

from typing import NamedTuple

import numpy as np

from lineartag.models.base import Interactions
from lineartag.ranking.filters import Mask
from lineartag.ranking.profile.effective_profile import EffectiveProfile
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.snapshot import ListOptions, Snapshot

EVIDENCE_PER_TAG = 3
# Suggestions are drawn from this many of the user's top items, and omit this many of the user's top tags.
SUGGESTION_ITEM_COUNT = 200
OMITTED_TOP_TAG_COUNT = 10
# The suggestion score of a tag on this many items is halved, since it could hardly fill a list.
SUPPORT_SHRINKAGE_COUNT = 10


class TagEvidence(NamedTuple):
    item: int
    rating: float  # NaN for feedback without a rating.
    has_tag: bool


def find_tag_evidence(
    ranker: Ranker, profile: EffectiveProfile, interactions: Interactions, tags: list[int], is_visible: Mask
) -> dict[int, list[TagEvidence]]:
    """Return, for each of `tags`, the interactions that contribute most in the direction of its learned weight.

    Items that have the tag come first.

    Args:
        interactions: One user's, sorted by item.
        is_visible: A mask of the items that may be cited.
    """
    interactions = interactions.take(interactions.items < len(is_visible))
    if not tags or not len(interactions.items):
        return {}
    attributions = ranker.model.attribute(interactions, ranker.relevance)
    rank = ranker.item_parameters.profile_rank
    support = attributions.factors[:, :rank] @ ranker.item_parameters.tag_factors[tags, :rank].T
    support += attributions.weights[:, tags].toarray()  # [interactions × tags]
    support *= np.sign(profile.learned_weights[tags]) * is_visible[interactions.items, None]
    has_tag = ranker.relevance[interactions.items][:, tags].toarray() > 0
    top_rows = np.lexsort((-support, ~(has_tag & (support > 0))), axis=0)[:EVIDENCE_PER_TAG]
    evidence: dict[int, list[TagEvidence]] = {}
    for column, tag in enumerate(tags):
        evidence[tag] = [
            TagEvidence(int(interactions.items[row]), float(interactions.ratings[row]), bool(has_tag[row, column]))
            for row in top_rows[:, column].tolist()
            if support[row, column] > 0
        ]
    return evidence


def suggest_tags(snapshot: Snapshot, profile: EffectiveProfile, count: int, now: float) -> list[int]:
    """Return up to `count` tags that are frequent among the user's top items, relative to the whole catalogue."""
    catalogue = snapshot.catalogue
    item_counts = catalogue.item_counts
    top_items = snapshot.rank_items(snapshot.score_items(profile), profile, ListOptions(), SUGGESTION_ITEM_COUNT, now)
    frequencies = np.bincount(catalogue.relevance[top_items.items].indices, minlength=len(item_counts))
    idf = np.log1p(len(catalogue.items) / np.maximum(item_counts, 1))
    scores = (frequencies + 1e-3) * idf**2 * item_counts / (item_counts + SUPPORT_SHRINKAGE_COUNT)
    top_tags = [tag for tag, weight in profile.compute_display_weights().items() if weight > 0][:OMITTED_TOP_TAG_COUNT]
    scores[[*top_tags, *profile.edits, *profile.interest_tags]] = 0
    scores[profile.vectors.weights < 0] *= 0.1
    return [tag for tag in np.argsort(-scores, kind="stable")[:count].tolist() if scores[tag]]
