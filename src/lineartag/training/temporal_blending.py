"""Fits the blend to a site's own future: a softmax regression of each held-out visit's likes on the terms before it.

The softmax is over the visit's best candidates, which concentrates the fit on the top of the list. Gains are fitted as
logarithms, so that none can become negative. The solver is Fisher scoring, whose curvature also estimates how much each
component adds.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lineartag.models.base import TrainingSet
from lineartag.models.pooled.blend import KNOTS, compute_gain, compute_knot_weights, create_prior_blend
from lineartag.models.pooled.components.repeats import Repeats
from lineartag.models.pooled.feature_component import FeatureComponent
from lineartag.models.pooled.model import PooledModel, collect_gain_priors
from lineartag.numerics.arrays import encode_pairs, select_most_frequent
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.training.holdout import TemporalHoldout
from lineartag.training.timeline import VisitSample
from lineartag.training.visit_candidates import CandidateLists, select_candidate_lists

# The candidates of one visit in this many are chosen under the prior, and the others under the fit to those.
PILOT_INTERVAL = 5
# The share terms' prior gains assume that they give a user's best item this.
BEST_SHARE = 0.1
# Seen items are candidates if this fraction of the held-out likes are of them.
MIN_REPEAT_FRACTION = 0.02
# A component is dropped unless it adds this much to the log-likelihood, which is significant for one parameter.
MIN_LIKELIHOOD_GAIN = 2.0
MAX_ITERATIONS = 20
TOLERANCE = 0.1

_Float64Array = NDArray[np.float64]


def fit_temporal_blend(model: PooledModel, data: TrainingSet, holdout: TemporalHoldout) -> PooledModel:
    """Return `model`, whose components were fitted to `data`, with fitted gains and only the components that help."""
    visits = holdout.visits
    targets = visits.targets
    seen_keys = encode_pairs(visits.histories.users, visits.histories.items)
    if np.isin(encode_pairs(targets.users, targets.items), seen_keys).sum() < MIN_REPEAT_FRACTION * len(targets.users):
        model = _drop_component(model, Repeats.name)
    priors = collect_gain_priors(model.components)
    blend = {name: gain * priors[name].logit_scale for name, gain in create_prior_blend(priors, BEST_SHARE).items()}
    prior = replace(model, blend=blend)
    items = _select_items(data, visits, model.config.blend.max_items)
    is_pilot = np.arange(len(visits.users)) % PILOT_INTERVAL == 0
    model = prior
    parts = []
    pilot, others = (visits.select_visits(np.flatnonzero(is_selected)) for is_selected in (is_pilot, ~is_pilot))
    has_repeats = Repeats.name in model.components
    # A repeat is as likely a hit now as it was long ago, and would teach that trends do not matter.
    for sample, include_seen in ((pilot, has_repeats), (others, has_repeats), (holdout.last_visits, False)):
        part = select_candidate_lists(model, data.relevance, items, sample, include_seen)
        if part:
            parts.append(part)
            regression = _Regression(prior, CandidateLists._make(map(np.concatenate, zip(*parts, strict=True))))
            solution = regression.solve(np.zeros(len(regression.precisions)))
            model = regression.build_model(solution)
    if not parts:
        return model
    min_gain = max(MIN_LIKELIHOOD_GAIN, model.config.blend.min_improvement * regression.hit_count)
    dropped_names = []
    while (name := regression.find_weakest_component(solution, min_gain)) is not None:
        dropped_names.append(name)
        regression.disable_component(name)
        solution = regression.solve(solution)
    model = regression.build_model(solution)
    for name in dropped_names:
        model = _drop_component(model, name)
    return model


def _drop_component(model: PooledModel, name: str) -> PooledModel:
    components = {key: component for key, component in model.components.items() if key != name}
    blend = {term: model.blend[term] for term in collect_gain_priors(components)}
    return replace(model, components=components, blend=blend)


def _select_items(data: TrainingSet, visits: VisitSample, max_count: int) -> IndexArray:
    """Return the items that are scored. Of too many, those are the newest and the most popular before the visits."""
    counts = np.bincount(data.interactions.items, minlength=data.relevance.shape[0]) + 1.0
    if len(counts) > max_count and len(visits.users):
        counts += len(counts) * next(visits.generate_signals()).counts.values.sum(axis=0)
        new_items = np.flatnonzero(visits.available_times > visits.times[0])
        counts[new_items[: max_count // 2]] = np.inf
    return select_most_frequent(counts, max_count)


class _Column(NamedTuple):
    """A row of `CandidateLists.values`, whose weight is `prior` times exp(x), or else `prior` plus x."""

    component: str
    prior: FloatArray  # [] or [knots]
    is_positive: bool
    deviation: float


class _Regression:
    """The parameters are each column's x, and then the departures from it at each knot of the gains that have knots."""

    def __init__(self, prior: PooledModel, lists: CandidateLists) -> None:
        config = prior.config.blend
        columns = [
            _Column(name, prior.blend[term], True, config.visit_level_deviation)
            for name, component in prior.components.items()
            for term in component.get_gain_priors()
        ]
        columns += [
            _Column(name, coefficient, component.is_positive, component.config.deviation)
            for name, component in prior.components.items()
            if isinstance(component, FeatureComponent)
            for coefficient in component.coefficients
        ]
        self._prior = prior
        self._lists = lists._replace(values=lists.values - lists.values.mean(axis=2, keepdims=True))
        self._columns = columns
        self._components = np.array([column.component for column in columns])
        self._is_positive = np.array([column.is_positive for column in columns])
        self._is_enabled = np.ones(len(columns), bool)
        self._knot_columns = np.flatnonzero([column.prior.ndim for column in columns])
        knot_weights = compute_knot_weights(lists.activity)
        self._priors = np.empty((len(lists.activity), len(columns)))
        for index, column in enumerate(columns):
            self._priors[:, index] = compute_gain(column.prior, lists.activity)
        # A parameter moves the x of one column, by a factor that can differ among the visits.
        self._parameter_columns = np.append(np.arange(len(columns)), np.repeat(self._knot_columns, len(KNOTS)))
        self._factors = np.hstack([np.ones_like(self._priors), np.tile(knot_weights, len(self._knot_columns))])
        deviations = np.full(len(self._parameter_columns), config.knot_deviation)
        deviations[: len(columns)] = [column.deviation for column in columns]
        self.precisions = deviations**-2
        self.hit_count = float(lists.hits.sum())
        self._curvature = np.diag(self.precisions)

    def solve(self, parameters: _Float64Array) -> _Float64Array:
        """Return the maximum of the posterior, starting from `parameters`."""
        values = self._lists.values
        hit_counts = self._lists.hits.sum(axis=1, keepdims=True)
        loss, weights, probabilities = self._evaluate(parameters)
        for _ in range(MAX_ITERATIONS):
            slopes = np.where(self._is_positive, weights, self._is_enabled)[:, self._parameter_columns] * self._factors
            errors = (values @ (hit_counts * probabilities - self._lists.hits)[:, :, None])[:, :, 0]
            gradient = (errors[:, self._parameter_columns] * slopes).sum(axis=0) + self.precisions * parameters
            centered = values - values @ probabilities[:, :, None]
            covariances = (centered * (hit_counts * probabilities)[:, None]) @ centered.transpose(0, 2, 1)
            covariances = covariances[:, self._parameter_columns[:, None], self._parameter_columns]
            self._curvature = np.einsum("vp,vpq,vq->pq", slopes, covariances, slopes) + np.diag(self.precisions)
            step = np.linalg.solve(self._curvature, gradient)
            if step @ gradient < TOLERANCE:
                break
            step /= max(1, np.abs(step).max() / 2)
            while (trial := self._evaluate(parameters - step))[0] > loss + TOLERANCE / 2:
                step /= 2
            parameters = parameters - step
            loss, weights, probabilities = trial
        return parameters

    def find_weakest_component(self, solution: _Float64Array, min_gain: float) -> str | None:
        """Return the optional component whose removal would cost the least log-likelihood, if under `min_gain`."""
        covariance = np.linalg.inv(self._curvature)
        # The step that takes a weight to 0, to first order.
        steps = np.where(self._is_positive, 1, self._priors[0] + solution[: len(self._columns)])
        gains = {}
        for name in dict.fromkeys(self._components[self._is_enabled].tolist()):
            if not self._prior.components[name].is_essential:
                indices = np.flatnonzero(self._components == name)
                gains[name] = steps[indices] @ np.linalg.solve(covariance[np.ix_(indices, indices)], steps[indices]) / 2
        return min((name for name in gains if gains[name] < min_gain), key=gains.__getitem__, default=None)

    def disable_component(self, name: str) -> None:
        self._is_enabled &= self._components != name

    def build_model(self, solution: _Float64Array) -> PooledModel:
        levels, knot_departures = np.split(solution, [len(self._columns)])
        departures = dict(zip(self._knot_columns.tolist(), knot_departures.reshape(-1, len(KNOTS)), strict=True))
        weights = [
            column.prior * np.exp(level + departures.get(index, 0)) if column.is_positive else column.prior + level
            for index, (column, level) in enumerate(zip(self._columns, levels, strict=True))
        ]
        blend = {term: np.asarray(weight, np.float32) for term, weight in zip(self._prior.blend, weights, strict=False)}
        components = dict(self._prior.components)
        for name, component in components.items():
            if isinstance(component, FeatureComponent):
                coefficients = [weights[index] for index in np.flatnonzero(self._components == name)]
                components[name] = replace(component, coefficients=np.array(coefficients, np.float32))
        return replace(self._prior, components=components, blend=blend)

    def _evaluate(self, parameters: _Float64Array) -> tuple[float, _Float64Array, FloatArray]:
        """Return the negative log posterior, the weights [visits × columns], and the candidates' probabilities."""
        from scipy.special import log_softmax

        offsets = (self._factors * parameters) @ np.eye(len(self._columns))[self._parameter_columns]
        weights = np.where(self._is_positive, self._priors * np.exp(offsets), self._priors + offsets) * self._is_enabled
        scores = (weights[:, None].astype(np.float32) @ self._lists.values)[:, 0] - 1e4 * self._lists.is_excluded
        log_probabilities = log_softmax(scores, axis=1)
        log_likelihood = (self._lists.hits * log_probabilities).sum(dtype=np.float64)
        return float(self.precisions @ parameters**2 / 2 - log_likelihood), weights, np.exp(log_probabilities)
