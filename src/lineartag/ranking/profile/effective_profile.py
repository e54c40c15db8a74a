"""A user's learned tag weights with their stated interests and edits applied, and the scale on which they see them.

Users read and set weights on a display scale from -1 to 1, which maps piecewise linearly to multiples of the model's
`max_tag_weight`. A learned weight is at most `max_tag_weight`, which displays as 0.75. Only edits go beyond that, and
the ends of the scale stretch with the user's own scores, so that 1 fills any user's list and -1 clears it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lineartag.errors import prefix_error_field
from lineartag.ranking.catalogue.tag_index import TagIndex
from lineartag.ranking.profile.overrides import TagEdit, UserState, resolve_move
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.retrieval.user_vectors import UserParameters, UserVectors
from lineartag.records import Edit, EditAction, normalize_tag

# A stated interest adds this fraction of `max_tag_weight`, which halves with each INTEREST_HALF_LIFE items seen.
INTEREST_WEIGHT = 0.8
INTEREST_HALF_LIFE = 10

MAX_LEARNED_DISPLAY_WEIGHT = 0.75
_DISPLAY_KNOTS = (-MAX_LEARNED_DISPLAY_WEIGHT, -0.25, 0.0, 0.25, MAX_LEARNED_DISPLAY_WEIGHT)
_MODEL_KNOTS = (-1.0, -0.25, 0.0, 0.25, 1.0)
# A display weight of 1 is this multiple of the larger of the user's score margin and `max_tag_weight`.
_UPPER_END_FACTOR = 1.4
# A display weight of -1 cancels this many tags with weight 1 on the same item.
_LOWER_END_RATIO = 6


class EffectiveProfile(NamedTuple):
    state: UserState
    vectors: UserVectors  # With interests and edits applied.
    learned_weights: NDArray[np.float64]  # Before interests and edits [tags]
    interest_tags: list[int]
    edits: dict[int, TagEdit]  # By canonical tag key, oldest first.
    max_tag_weight: float

    @classmethod
    def from_parameters(cls, ranker: Ranker, tags: TagIndex, parameters: UserParameters, state: UserState) -> Self:
        learned = UserVectors.from_parameters(ranker.item_parameters, parameters)
        max_weight = ranker.item_parameters.max_tag_weight
        tags.merge_weights(learned.weights)
        weights = learned.weights.copy()
        keys = dict.fromkeys(tags.keys_by_name.get(normalize_tag(name)) for name in state.interests)
        interest_tags = [key for key in keys if key is not None]
        if interest_tags:
            boost = INTEREST_WEIGHT * 0.5 ** (len(state.seen) / INTEREST_HALF_LIFE)
            weights[interest_tags] = np.minimum(weights[interest_tags] + boost * max_weight, max_weight)
        edits = state.overrides.get_active_edits(tags.redirects, len(weights))
        if edits:
            display_weights = [edit.weight or 0.0 for edit in edits.values()]
            needs_margin = max(map(abs, display_weights)) > MAX_LEARNED_DISPLAY_WEIGHT
            margin = ranker.compute_score_margin(learned) / max_weight if needs_margin else 0.0
            upper_end = _UPPER_END_FACTOR * max(margin, 1)
            model_knots = -_LOWER_END_RATIO * upper_end, *_MODEL_KNOTS, upper_end
            weights[list(edits)] = max_weight * np.interp(display_weights, (-1, *_DISPLAY_KNOTS, 1), model_knots)
        vectors = learned._replace(weights=weights)
        if state.overrides.visible_only:
            vectors = vectors.drop_hidden_terms()
        return cls(state, vectors, learned.weights, interest_tags, edits, max_weight)

    def get_edited_tags(self, action: EditAction) -> list[int]:
        return [tag for tag, edit in self.edits.items() if edit.action is action]

    def to_display_scale(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert learned `weights` from the model's units."""
        return np.asarray(np.interp(weights / self.max_tag_weight, _MODEL_KNOTS, _DISPLAY_KNOTS))

    def compute_display_weights(self) -> dict[int, float]:
        """Return weights by tag key, descending, the latest edit first on ties. Omit removed and blocked tags."""
        edited = {tag: edit.weight for tag, edit in reversed(self.edits.items()) if edit.weight is not None}
        unedited = np.flatnonzero(self.vectors.weights)
        unedited = unedited[~np.isin(unedited, list(edited))]
        tags = np.concatenate([np.array(list(edited), np.intp), unedited])
        weights = np.concatenate([list(edited.values()), self.to_display_scale(self.vectors.weights[unedited])])
        order = np.argsort(-weights, kind="stable")
        return dict(zip(tags[order].tolist(), weights[order].tolist(), strict=True))

    def resolve_edits(self, edits: Sequence[Edit], tag_keys: Mapping[str, int]) -> list[TagEdit]:
        """Replace tag names with `tag_keys`, and each MOVE with the SET that it means after the preceding `edits`."""
        weights = self.compute_display_weights()
        resolved = []
        for index, edit in enumerate(edits):
            tag = tag_keys[edit.tag]
            tag_edit = TagEdit(tag, edit.action, edit.weight)
            if edit.action is EditAction.MOVE:
                with prefix_error_field(f"edits[{index}]"):
                    tag_edit = resolve_move(edit, tag_keys, weights)
            resolved.append(tag_edit)
            weights.pop(tag, None)
            if tag_edit.weight is not None:
                weights[tag] = tag_edit.weight
            elif edit.action is EditAction.RESET and tag < len(self.learned_weights) and self.learned_weights[tag]:
                weights[tag] = self.to_display_scale(self.learned_weights)[tag]
        return resolved
