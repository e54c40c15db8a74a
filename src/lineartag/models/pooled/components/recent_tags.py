"""The tags of a user's latest items. They carry the order of events over to items that no fit has seen."""

from dataclasses import dataclass

import numpy as np

from lineartag.models.pooled.blend import GainPrior
from lineartag.models.pooled.component import ComponentInput
from lineartag.models.pooled.components.tag_affinity import TagAffinity
from lineartag.numerics.types import FloatArray

# An interaction's weight is multiplied by this for each later one of its user.
DECAY = 0.75
MAX_INTERACTIONS = 16


@dataclass(frozen=True, eq=False)
class RecentTags(TagAffinity):
    """`TagAffinity` of the latest interactions, with decaying weights."""

    name = "recent_tags"
    stored_name = name
    personal_prior = GainPrior(3)
    requires_times = True
    is_essential = False

    def _compute_row_weights(self, data: ComponentInput) -> FloatArray:
        later_counts = data.order.later_counts
        return np.asarray(DECAY**later_counts * (later_counts < MAX_INTERACTIONS), np.float32)
