"""The registry of score components, and the default model's config, which has a section for each of them."""

from functools import cache
from typing import Any, cast

import msgspec

from lineartag.errors import quote
from lineartag.models.pooled.blend import BlendConfig
from lineartag.models.pooled.component import ScoreComponent
from lineartag.models.pooled.components.cooccurrence import Cooccurrence
from lineartag.models.pooled.components.covisitation.component import Covisitation
from lineartag.models.pooled.components.ease import EASE
from lineartag.models.pooled.components.explicit_mf.component import ExplicitMF
from lineartag.models.pooled.components.implicit_als import ImplicitALS
from lineartag.models.pooled.components.popularity import Popularity
from lineartag.models.pooled.components.recent_tags import RecentTags
from lineartag.models.pooled.components.repeats import Repeats
from lineartag.models.pooled.components.sequence.component import Sequence
from lineartag.models.pooled.components.tag_affinity import TagAffinity
from lineartag.models.pooled.components.transitions import Transitions
from lineartag.models.pooled.components.trend import Age, Trend
from lineartag.models.pooled.implicit_feedback import FeedbackConfig

# To add a component, append its class. A new fit uses all of them, unless its config says otherwise.
COMPONENT_TYPES: dict[str, type[ScoreComponent[Any]]] = {
    component_type.name: component_type
    for component_type in (
        *(Popularity, ImplicitALS, ExplicitMF, EASE, TagAffinity, Cooccurrence),
        *(RecentTags, Transitions, Sequence, Repeats, Covisitation, Trend, Age),
    )
}


class PooledConfig(msgspec.Struct, frozen=True):
    """The fields that do not belong to a component. `get_pooled_config_type` adds the rest.

    Attributes:
        components: The names of the components to fit and blend, in the order of their columns in a profile.
    """

    components: tuple[str, ...] = ()
    feedback: FeedbackConfig = FeedbackConfig()
    blend: BlendConfig = BlendConfig()

    def __post_init__(self) -> None:
        required_names = {ExplicitMF.name: "rating prediction"}
        for name in self.components:
            if name not in COMPONENT_TYPES:
                raise ValueError(f"Unknown component {quote(name)}. Choose from {', '.join(COMPONENT_TYPES)}")
            if self.components.count(name) > 1:
                raise ValueError(f"The component {name} is listed more than once")
            required_names |= dict.fromkeys(COMPONENT_TYPES[name].dependencies, name)
        for name, dependent in required_names.items():
            if name not in self.components:
                raise ValueError(f"The components must include {name}, which {dependent} requires")


def get_pooled_config_type() -> type[PooledConfig]:
    """Return the subclass of PooledConfig that has a field for the config of each registered component."""
    return cast(type[PooledConfig], _define_config_type(*COMPONENT_TYPES.values()))


@cache
def _define_config_type(*component_types: type[ScoreComponent[Any]]) -> type[msgspec.Struct]:
    sections = [(cls.name, cls.config_type, cls.config_type()) for cls in component_types]
    components = ("components", tuple[str, ...], tuple(cls.name for cls in component_types))
    return msgspec.defstruct("PooledConfig", [components, *sections], bases=(PooledConfig,))
