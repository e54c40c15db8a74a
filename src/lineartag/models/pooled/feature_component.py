"""Score components whose term is a linear function of a few features. The blend fit learns their coefficients."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import msgspec
import numpy as np

from lineartag.models.config import PositiveFloat
from lineartag.models.pooled.component import ComponentInput, FitContext, ScoreComponent
from lineartag.models.signals import ItemSignals
from lineartag.numerics.types import FloatArray
from lineartag.records import RatingScale


class FeatureConfig(msgspec.Struct, frozen=True):
    """The hyperparameters of a component whose coefficients are fitted with the blend.

    Attributes:
        deviation: The prior standard deviation of a coefficient, or of its logarithm if it must be positive.
    """

    deviation: PositiveFloat = 0.7


@dataclass(frozen=True, eq=False)
class FeatureComponent(ScoreComponent[FeatureConfig]):
    """The term is `coefficients @ features`, and has no gain.

    Attributes:
        prior_coefficients: The coefficients before a fit, and the centre of their prior.
        is_positive: Every coefficient must be positive.
    """

    prior_coefficients: ClassVar[tuple[float, ...]]
    is_positive: ClassVar[bool] = False
    requires_times = True
    uses_warm_start = True

    coefficients: FloatArray

    @classmethod
    def create_untrained(cls, config: FeatureConfig, scale: RatingScale) -> Self:
        return cls(config, np.array(cls.prior_coefficients, np.float32))

    def fit(self, data: ComponentInput, context: FitContext) -> Self:
        return self

    @abstractmethod
    def compute_features(self, data: ComponentInput, user: int, signals: ItemSignals) -> FloatArray:
        """Return the features of every item for one `user` of `data` [features × items]."""


@dataclass(frozen=True, eq=False)
class LiveBaseline(FeatureComponent):
    """A term that is the same for all users. It is shown as the kind of reason that has the component's name."""

    @abstractmethod
    def compute_item_features(self, signals: ItemSignals) -> FloatArray:
        """Return the features [features × items]."""

    def compute_features(self, data: ComponentInput, user: int, signals: ItemSignals) -> FloatArray:
        return self.compute_item_features(signals)

    def compute_live_baseline(self, signals: ItemSignals) -> FloatArray:
        return self.coefficients @ self.compute_item_features(signals)
