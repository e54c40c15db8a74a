"""The models in one process, with no services: for notebooks and scripts."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lineartag.errors import InvalidInputError, NotFoundError, quote
from lineartag.models.base import TrainingSet
from lineartag.models.interactions import FeedbackColumns, aggregate_feedback
from lineartag.numerics.arrays import build_mask
from lineartag.ranking.catalogue.tag_index import TagIndex
from lineartag.ranking.profile.effective_profile import EffectiveProfile
from lineartag.ranking.profile.overrides import ProfileOverrides, TagEdit, UserState
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.retrieval.reasons import DEFAULT_REASON_LIMIT, NO_REASON_LIMIT, ReasonKind
from lineartag.ranking.retrieval.user_vectors import UserParameters
from lineartag.ranking.snapshot import RankedList
from lineartag.records import Edit, EditAction, Feedback, FeedbackPolicy, Item, ItemTag, normalize_tag
from lineartag.training.dataset import Dataset, infer_rating_scale
from lineartag.training.pipeline import fit_model, fold_in_users
from lineartag.training.registry import DEFAULT_MODEL, check_model_name, create_trainer
from lineartag.training.timeline import FeedbackLog
from lineartag.training.trainer import TrainingOptions

Id = str | int
FeedbackRow = Feedback | tuple[Id, Id, float]  # User, item and rating.
TagRow = tuple[Id, str] | tuple[Id, str, float]  # Item, tag and relevance, which defaults to 1.


class Reason(NamedTuple):
    kind: ReasonKind
    label: str
    contribution: float


class Recommended(NamedTuple):
    item: str
    score: float
    reasons: list[Reason]  # Their contributions sum to the score.


class Recommender:
    """A model that is fitted on construction. Later feedback, items and tags take effect at once, without a refit."""

    def __init__(
        self,
        feedback: Iterable[FeedbackRow],
        tags: Iterable[TagRow],
        model: str = DEFAULT_MODEL,
        policy: FeedbackPolicy | None = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        """Fit a model.

        Args:
            feedback: Feedback records, or tuples (user, item, rating).
            tags: Tuples (item, tag) or (item, tag, relevance).
            model: The model's name.
            policy: How feedback is weighted. By default, the scale runs from the lowest rating to the highest.
            config: Hyperparameters by dotted key, such as `{"ease.neighbor_count": 100}`.
        """
        check_model_name(model)
        trainer = create_trainer(model, config)
        records = _parse_feedback(feedback)
        self._data = Dataset()
        self._feedback = self._data.encode_feedback(records, default_time=time.time())
        self._policy = policy or FeedbackPolicy(infer_rating_scale(self._feedback))
        for record in records:
            self._policy.scale.check_feedback(record)
        self._data.set_tags(_parse_tags(tags))
        relevance = self._data.build_relevance()
        log = self._build_log()
        data = TrainingSet(log.interactions, relevance, len(self._data.users), self._policy.scale)
        self._ranker = Ranker(fit_model(trainer, data, TrainingOptions(), log).model, relevance)
        self._has_current_signals = False
        self._overrides: dict[str, ProfileOverrides] = {}

    def recommend(
        self, user: Id, count: int = 10, *, full_reasons: bool = False, include_seen: bool = False
    ) -> list[Recommended]:
        """Return the `count` best items without feedback from `user`. An unknown user gets a non-personalised list.

        With `full_reasons`, every past item is a reason of its own, and none is summed into a remainder. With
        `include_seen`, the user's own items may be recommended again.
        """
        profile = self._build_profile(user)
        scores = self._ranker.score_items(profile.vectors)
        is_blocked = self._ranker.relevance[:, profile.get_edited_tags(EditAction.BLOCK)].sum(axis=1) > 0
        excluded = build_mask(scores.item_count, is_blocked, [] if include_seen else self._select_feedback(user).items)
        items, _ = scores.select_top_k(excluded, count)
        ranked = RankedList.from_scores(scores, items, NO_REASON_LIMIT if full_reasons else DEFAULT_REASON_LIMIT)
        item_ids = self._data.items.list_ids()
        recommendations = []
        for index, item in enumerate(items.tolist()):
            reasons = [
                Reason(key.kind, key.format_label(self._data.tag_names, item_ids.__getitem__), contribution)
                for key, contribution in ranked.reasons.get_item_reasons(index)
            ]
            recommendations.append(Recommended(item_ids[item], ranked.scores[index], reasons))
        return recommendations

    def predict(self, user: Id, item: Id) -> float:
        """Return the rating that `user` would give `item`."""
        index = self._data.items.indices.get(_format_id(item))
        if index is None:
            raise NotFoundError(f"Unknown item: {quote(item)}")
        return float(self._ranker.predict_ratings(self._fold_in(user), np.array([index], np.int32))[0])

    def profile(self, user: Id) -> dict[str, float]:
        """Return the user's tag weights, from -1 to 1, in descending order."""
        if _format_id(user) not in self._data.users.indices and _format_id(user) not in self._overrides:
            raise NotFoundError(f"Unknown user: {quote(user)}")
        weights = self._build_profile(user).compute_display_weights()
        return {self._data.tag_names[tag]: weight for tag, weight in weights.items()}

    def edit(self, user: Id, tag: str, action: EditAction | str, weight: float | None = None) -> None:
        """Edit one tag of the user's profile. `action` is "set", which takes `weight`, "remove", "block" or "reset"."""
        edit = Edit(tag, EditAction(action), weight)
        index = self._data.tags.indices.get(normalize_tag(tag))
        if index is None:
            raise NotFoundError(f"Unknown tag: {quote(tag)}")
        overrides = self._overrides.get(_format_id(user), ProfileOverrides())
        self._overrides[_format_id(user)] = overrides.apply_edits([TagEdit(index, edit.action, edit.weight)], {})

    def add_feedback(self, feedback: Iterable[FeedbackRow]) -> None:
        """Add feedback, whose users and items may be new."""
        records = [self._policy.scale.check_feedback(record) for record in _parse_feedback(feedback)]
        self._feedback = self._feedback.append_rows(self._data.encode_feedback(records, default_time=time.time()))
        self._has_current_signals = False
        if len(self._data.items) > self._ranker.relevance.shape[0]:
            self.set_tags([])

    def set_tags(self, tags: Iterable[TagRow]) -> None:
        """Replace the tags of the items that `tags` names, which may be new."""
        self._data.set_tags(_parse_tags(tags))
        self._ranker = Ranker(self._ranker.model, self._data.build_relevance())
        self._has_current_signals = False

    def _build_log(self) -> FeedbackLog:
        return FeedbackLog.create(self._feedback, self._policy, self._data.build_publish_times())

    def _select_feedback(self, user: Id) -> FeedbackColumns:
        """Return the user's feedback, with user index 0."""
        index = self._data.users.indices.get(_format_id(user), -1)
        feedback = self._feedback.take(np.flatnonzero(self._feedback.users == index))
        return feedback._replace(users=np.zeros_like(feedback.users))

    def _fold_in(self, user: Id) -> UserParameters:
        interactions = aggregate_feedback(self._select_feedback(user), self._policy)
        profiles = fold_in_users(self._ranker.model, interactions, self._ranker.relevance, user_count=1)
        return UserParameters.from_profiles(profiles, 0)

    def _build_profile(self, user: Id) -> EffectiveProfile:
        if self._ranker.item_parameters.uses_signals and not self._has_current_signals:
            self._ranker = self._ranker.apply_signals(self._build_log().compute_latest_signals())
            self._has_current_signals = True
        state = UserState(overrides=self._overrides.get(_format_id(user), ProfileOverrides()))
        return EffectiveProfile.from_parameters(self._ranker, TagIndex(), self._fold_in(user), state)


def _parse_feedback(rows: Iterable[FeedbackRow]) -> list[Feedback]:
    return [
        row if isinstance(row, Feedback) else Feedback(_format_id(row[0]), _format_id(row[1]), float(row[2]))
        for row in map(_check_row, rows)
    ]


def _parse_tags(rows: Iterable[TagRow]) -> list[Item]:
    tags: dict[str, list[ItemTag]] = {}
    for item, name, *relevance in map(_check_row, rows):
        tags.setdefault(_format_id(item), []).append(ItemTag(str(name), *map(float, relevance)))
    return [Item(item, tags=item_tags) for item, item_tags in tags.items()]


def _check_row(row: Any) -> Any:
    """Reject a string, whose characters would be read as the row's fields."""
    if isinstance(row, str):
        raise InvalidInputError(f"Expected a list of rows, each a tuple, but one row is the string {quote(row)}")
    return row


def _format_id(value: Any) -> str:
    """Return an id as a string. A numeric table gives 7.0 for the id 7."""
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
