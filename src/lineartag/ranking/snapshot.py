"""One model version with one catalogue revision, and the ranked lists that they produce."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lineartag.models.signals import DecayedCounts
from lineartag.numerics.arrays import pad_array
from lineartag.numerics.types import FloatArray
from lineartag.ranking import filters
from lineartag.ranking.catalogue.items import Catalogue, ItemKeys
from lineartag.ranking.filters import ExclusionKind, ExclusionReason, Filter, Mask
from lineartag.ranking.profile.effective_profile import EffectiveProfile
from lineartag.ranking.profile.overrides import UserState
from lineartag.ranking.reranking import insert_new_items, select_diverse_items
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.retrieval.reasons import DEFAULT_REASON_LIMIT, NO_REASON_LIMIT, ReasonLimit, ReasonTable
from lineartag.ranking.retrieval.scores import ItemScores
from lineartag.ranking.retrieval.user_vectors import UserParameters

# An item counts as new while fewer users than this have given feedback on it.
MIN_ESTABLISHED_USERS = 5


class ItemActivity(NamedTuple):
    """Feedback statistics for each item. They are updated between refits, so they are fresher than the model."""

    user_counts: FloatArray = np.empty(0, np.float32)
    like_counts: FloatArray = np.empty(0, np.float32)
    trend: FloatArray = np.empty(0, np.float32)
    decayed_likes: DecayedCounts = DecayedCounts()

    def resize_columns(self, item_count: int) -> "ItemActivity":
        """Truncate each column to `item_count`, or pad it with zeros."""
        columns = (pad_array(column[:item_count], item_count) for column in self[:3])
        return ItemActivity._make([*columns, self.decayed_likes.resize_items(item_count)])


class ListOptions(NamedTuple):
    filter: Filter = Filter()
    reason_limit: ReasonLimit = DEFAULT_REASON_LIMIT
    diversity: float = 0.0
    new_item_share: float = 0.0


class RankedList(NamedTuple):
    """One page of results."""

    items: NDArray[np.intp]
    scores: list[float]
    reasons: ReasonTable
    has_more: bool

    @classmethod
    def from_scores(
        cls, scores: ItemScores, items: NDArray[np.intp], limit: ReasonLimit, has_more: bool = False
    ) -> "RankedList":
        return cls(items, scores.compute_totals(items).tolist(), scores.compute_reasons(items, limit), has_more)


class ItemExplanation(NamedTuple):
    """Why an item is or is not in a user's list."""

    ranked_list: RankedList  # The item alone, with all of its reasons.
    exclusion_reasons: list[ExclusionReason]  # Empty if it is in the list.
    rank: int  # From 1, among the items that are not excluded.
    score_needed: float  # The lowest score in the list.


class Snapshot(NamedTuple):
    """Immutable. In its methods, `now` is a Unix time in seconds."""

    version: int
    catalogue: Catalogue
    ranker: Ranker
    activity: ItemActivity
    likes_revision: int = 0  # Of the recent likes that the ranker's live terms include.

    def build_profile(self, parameters: UserParameters, state: UserState) -> EffectiveProfile:
        return EffectiveProfile.from_parameters(self.ranker, self.catalogue.tags, parameters, state)

    def score_items(self, profile: EffectiveProfile) -> ItemScores:
        return self.ranker.score_items(profile.vectors, profile.state.ignored)

    def rank_items(
        self,
        scores: ItemScores,
        profile: EffectiveProfile | None,
        options: ListOptions,
        count: int,
        now: float,
        *also_excluded: ItemKeys | Mask,
    ) -> RankedList:
        """Return the best `count` items. Exclusions apply before selection, so the list is full if enough qualify.

        Args:
            profile: The user whose seen items and blocked tags are excluded, if any.
            also_excluded: Further items to exclude, such as those of earlier pages.
        """
        excluded = filters.build_exclusion_mask(self.catalogue, options.filter, profile, now, *also_excluded)
        if options.diversity:
            items = select_diverse_items(scores, excluded, count, options.diversity, self.catalogue)
        else:
            items, _ = scores.select_top_k(excluded, count)
        if options.new_item_share:
            is_new = self.activity.user_counts < MIN_ESTABLISHED_USERS
            items = insert_new_items(items, scores, excluded, is_new, options.new_item_share)
        has_more = len(excluded) - int(np.count_nonzero(excluded)) > count
        return RankedList.from_scores(scores, items, options.reason_limit, has_more)

    def explain_item(
        self, item: int, profile: EffectiveProfile, options: ListOptions, count: int, now: float
    ) -> ItemExplanation:
        """Explain the position of `item` relative to the user's list of `count` items."""
        scores = self.score_items(profile)
        listed = self.rank_items(scores, profile, options, count, now)
        totals = scores.totals
        is_ahead = (totals > totals[item]) | ((totals == totals[item]) & (np.arange(len(totals)) > item))
        excluded = filters.build_exclusion_mask(self.catalogue, options.filter, profile, now)
        rank = 1 + int(np.count_nonzero(is_ahead & ~excluded))
        reasons = filters.find_exclusion_reasons(item, self.catalogue, options.filter, profile, now)
        if item not in listed.items and rank > count:
            reasons.append(ExclusionReason(ExclusionKind.OUTRANKED, f"{rank - 1:,} items come before it."))
        elif item not in listed.items and not reasons:
            reasons.append(ExclusionReason(ExclusionKind.DISPLACED, "Its place went to a different or a new item."))
        explained = RankedList.from_scores(scores, np.array([item]), NO_REASON_LIMIT)
        return ItemExplanation(explained, reasons, rank, min(listed.scores, default=0.0))
