"""The three definitions of a liked item. They differ on purpose, and feedback without a rating passes all of them.

| Used by                                    | Liked from                        | On a scale of 1 to 5           |
| Evaluation, for the relevant items         | 75% of the scale                  | 4 and up                       |
| Popular and trending lists, live signals   | 66% of the scale                  | 3.64 and up                    |
| The popularity component and the blend fit | A graded weight, not a threshold  | 1 from 4 up, and 0.05 for a 3  |

The first two read a pair differently too: evaluation takes its latest rating, like or dislike, and the lists require
that none of its feedback is below the threshold.
"""

import numpy as np
from numpy.typing import NDArray

from lineartag.numerics.types import FloatArray
from lineartag.records import RatingScale


def is_relevant(ratings: FloatArray, scale: RatingScale) -> NDArray[np.bool_]:
    """Return which `ratings` count as hits in evaluation. NaN, which means feedback without a rating, does."""
    return ~(ratings < scale.low + 0.75 * scale.span)


def get_min_counted_rating(scale: RatingScale) -> float:
    """Return the lowest rating that the popular and trending lists count as a like."""
    return scale.low + 0.66 * scale.span


def is_counted_like(ratings: FloatArray, scale: RatingScale) -> NDArray[np.bool_]:
    """Return which `ratings` the live signals count. NaN, which means feedback without a rating, is counted."""
    return ~(ratings < get_min_counted_rating(scale))


def compute_like_weights(preferences: FloatArray) -> FloatArray:
    """Return how much of a like each of the `preferences` of `ImplicitFeedback` is in training, from 0 to 1."""
    return np.asarray(preferences.clip(0, 1) ** 6)
