"""The gain of each term of the score, or its weight in the sum.

    score(u, i) = Σ_term gain_term(n_u) · term(u, i)

n_u is the user's activity: the total confidence of their interactions. The gains of personal terms are multiplied into
the user's profile, so serving does not apply them. On a site that is validated by time, a score is the logit of the
user's next choice. Otherwise it is scaled so that a typical user's best item scores about 1.
"""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from lineartag.models.config import Fraction, PositiveFloat, PositiveInt, SmallPositiveInt
from lineartag.numerics.types import FloatArray

# An activity-dependent gain is g(n_u) / (n_u + PRIOR_ACTIVITY), with g stored at these knots and interpolated between.
KNOTS = np.array([1, 4, 16, 64, 256, 1024])
PRIOR_ACTIVITY = 5

# By term name: one gain for all users [], or g at each knot [knots].
Blend = Mapping[str, FloatArray]


class BlendConfig(msgspec.Struct, frozen=True):
    """The fit of the gains to held-out interactions.

    Attributes:
        user_count: The size of the sample of users.
        short_history_count: How many of them are sampled again with a truncated history, to represent new users.
        max_short_history: The maximum length of a truncated history.
        max_items: Only this many items, those with the most feedback, are scored.
        candidate_count: How many of each user's best items the loss is computed on.
        max_iterations: The limit on L-BFGS iterations.
        level_deviation: The prior standard deviation of the logarithm of a term's gain.
        knot_deviation: The prior standard deviation of its departure from that at one knot.
        visit_level_deviation: With times, `level_deviation`.
        min_improvement: With times, a component is dropped unless it adds this to the log-likelihood of a hit.
    """

    user_count: PositiveInt = 4_000
    short_history_count: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)] = 1_500
    max_short_history: PositiveInt = 16
    max_items: PositiveInt = 20_000
    candidate_count: SmallPositiveInt = 50
    max_iterations: SmallPositiveInt = 50
    level_deviation: PositiveFloat = 0.7
    knot_deviation: PositiveFloat = 0.5
    visit_level_deviation: PositiveFloat = 1.0
    min_improvement: Fraction = 0.002


class GainPrior(NamedTuple):
    """A term's gain before the blend is fitted, which is also the centre of the fit's prior.

    Attributes:
        weight: The gain, which must be positive.
        half_activity: Set it for a personal term that is a sum over the user's interactions. The gain is then
            `weight / (n_u + half_activity)`, and is fitted at each knot. With None, all users have one gain.
        is_share: The term estimates an item's share of all interactions. Such terms are scaled together, so that they
            give a typical user's best item 1.
        logit_scale: What `weight` is multiplied by on a site that is validated by time, where scores are logits.
    """

    weight: float
    half_activity: float | None = None
    is_share: bool = False
    logit_scale: float = 1


def create_prior_blend(priors: Mapping[str, GainPrior], best_share: float = 1) -> Blend:
    """Return the prior gains. `best_share` is what the share terms give a typical user's best item."""
    blend = {}
    for name, prior in priors.items():
        gain = np.array(prior.weight / best_share if prior.is_share else prior.weight)
        if prior.half_activity is not None:
            gain = gain * (KNOTS + PRIOR_ACTIVITY) / (KNOTS + prior.half_activity)
        blend[name] = gain.astype(np.float32)
    return blend


def compute_gains(blend: Blend, activity: FloatArray) -> dict[str, FloatArray]:
    """Return each term's gain for users with this `activity` [users]."""
    return {name: compute_gain(gain, activity) for name, gain in blend.items()}


def compute_gain(gain: FloatArray, activity: FloatArray) -> FloatArray:
    """Return one value of a `Blend` for users with this `activity` [users]."""
    if not gain.ndim:
        return np.full(len(activity), gain)
    log_gains = np.interp(np.log(np.maximum(activity, KNOTS[0])), np.log(KNOTS), np.log(gain))
    return np.asarray(np.exp(log_gains) / (activity + PRIOR_ACTIVITY), np.float32)


def compute_knot_weights(activity: FloatArray) -> FloatArray:
    """Return the weights [users × knots] of linear interpolation in log n_u."""
    log_activity = np.log(np.maximum(activity, KNOTS[0]))
    return np.stack([np.interp(log_activity, np.log(KNOTS), knot) for knot in np.eye(len(KNOTS))], 1, dtype=np.float32)
