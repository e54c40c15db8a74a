"""Fits the blend's gains, so that held-out likes rank first among each user's best candidates.

With s the blended scores of a user's candidates, standardised so that only their order and spacing matter,

    P(the user likes i) ∝ softplus(s_i + b)^κ

Scores estimate shares, which suits this nearly linear link. A softmax would be dominated by the largest of them.
Gains are fitted as logarithms, so that none can become negative, with a Gaussian prior for when hits are few.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.models.base import Interactions, TrainingSet
from lineartag.models.pooled.blend import KNOTS, Blend, compute_gains, compute_knot_weights, create_prior_blend
from lineartag.models.pooled.model import PooledModel, collect_gain_priors
from lineartag.numerics.types import FloatArray

# Users can choose to rank by their visible profile alone, so one sampled user in this many does.
VISIBLE_ONLY_INTERVAL = 4
SCORES_PER_BATCH = 1 << 20
_LINK_PARAMETER_COUNT = 2  # log κ and b

_Float64Array = NDArray[np.float64]


class BlendBatch(NamedTuple):
    """Each term's scores for a sample of users, and the held-out items that they liked."""

    scores: Mapping[str, FloatArray]  # By term name, before gains: [items] or [users × items]
    activity: FloatArray  # [users]
    is_seen: NDArray[np.bool_]  # The items that are excluded from a user's list [users × items]
    hits: FloatArray  # [users × items]


class _CandidateLists(NamedTuple):
    terms: FloatArray  # Times the prior gains, and centred on each list [users × candidates × terms]
    knot_weights: FloatArray  # [users × knots]
    hits: FloatArray  # [users × candidates]


def sample_blend_batches(model: PooledModel, data: TrainingSet, validation: Interactions) -> Iterator[BlendBatch]:
    """Yield batches of the users of `data`, beginning with those who liked an item in `validation`."""
    config = model.config.blend
    train = data.interactions
    relevance = data.relevance
    rng = np.random.default_rng(0)
    item_activity = model.create_input(train, relevance, data.user_count).feedback.item_activity
    items = np.sort(np.argsort(-item_activity, kind="stable")[: config.max_items]).astype(np.int32)
    hits = model.create_input(validation, relevance, data.user_count).feedback.likes[:, items]
    row_numbers = np.arange(1, len(train.users) + 1, dtype=np.int32)
    histories = csr_array((row_numbers, (train.users, train.items)), shape=(data.user_count, relevance.shape[0]))

    users = rng.permutation(np.flatnonzero(np.diff(histories.indptr)))
    users = users[np.argsort(hits.sum(axis=1)[users] == 0, kind="stable")][: config.user_count]
    short_users = users[: config.short_history_count]
    short_lengths = np.exp(rng.uniform(0, np.log(config.max_short_history + 1), len(short_users)))
    max_lengths = np.concatenate([np.full(len(users), len(train.users)), short_lengths.astype(np.int64)])
    users = np.concatenate([users, short_users])

    candidates = {name: component.select_candidates(relevance, items) for name, component in model.components.items()}
    batch_size = max(1, SCORES_PER_BATCH // max(1, len(items), relevance.shape[1]))
    for start in range(0, len(users), batch_size):
        batch_users = users[start : start + batch_size]
        batch_histories = histories[batch_users]
        interactions = _sample_histories(train, batch_histories, max_lengths[start : start + batch_size], rng)
        batch = model.create_input(interactions, relevance, len(batch_users))
        visible_only = np.arange(1, len(batch_users) + 1) % VISIBLE_ONLY_INTERVAL == 0
        scores: dict[str, FloatArray] = {}
        for name, component in model.components.items():
            scores |= component.score(component.fold_in(batch), candidates[name], visible_only)
        is_seen = batch_histories[:, items].toarray() > 0
        yield BlendBatch(scores, batch.feedback.activity, is_seen, hits[batch_users].toarray())


def _sample_histories(
    train: Interactions, histories: csr_array, max_lengths: NDArray[Any], rng: np.random.Generator
) -> Interactions:
    """Draw up to `max_lengths[n]` interactions from row n of `histories`, whose values are 1-based rows of `train`."""
    rows = np.repeat(np.arange(len(max_lengths), dtype=np.int32), np.diff(histories.indptr))
    shuffled = np.lexsort((rng.random(len(rows)), rows))
    selected = shuffled[np.arange(len(rows)) - histories.indptr[rows] < max_lengths[rows]]
    return train.take(histories.data[selected] - 1)._replace(users=rows[selected])


def fit_blend(model: PooledModel, batches: Iterable[BlendBatch], interaction_count: int) -> Blend:
    """Return the gains of the terms of `model`, whose components were fitted to `interaction_count` interactions."""
    from scipy.optimize import minimize  # It would slow the start of every process that loads a model.

    config = model.config
    priors = collect_gain_priors(model.components)
    blend = create_prior_blend(priors)
    batches = iter(batches)
    first_batch = next(batches, None)
    if first_batch is None:
        return blend
    share_gains = compute_gains({name: blend[name] for name in priors if priors[name].is_share}, first_batch.activity)
    best_shares = _compute_list_scores(first_batch, share_gains).max(axis=1).clip(min=0)
    # Shares from few interactions are mostly noise. The second term leaves a new deployment to the other terms.
    blend = create_prior_blend(priors, float(np.median(best_shares) + 1 / np.sqrt(interaction_count)))
    parts = (_select_candidates(batch, blend, config.blend.candidate_count) for batch in chain([first_batch], batches))
    lists = _CandidateLists._make(map(np.concatenate, zip(*parts, strict=True)))

    has_knots = np.array([gain.ndim > 0 for gain in blend.values()])
    parameter_counts = [_LINK_PARAMETER_COUNT, len(blend), len(KNOTS) * has_knots.sum()]
    deviations = np.repeat([1, config.blend.level_deviation, config.blend.knot_deviation], parameter_counts)
    options = {"maxiter": config.blend.max_iterations}
    arguments = (lists, has_knots, deviations)
    solution = minimize(_compute_loss, np.zeros(len(deviations)), arguments, "L-BFGS-B", jac=True, options=options).x
    _, levels, departures = _unpack_parameters(solution, has_knots)
    return {
        name: np.asarray(gain * np.exp(level + departure if gain.ndim else level))
        for (name, gain), level, departure in zip(blend.items(), levels, departures.T, strict=True)
    }


def _compute_list_scores(batch: BlendBatch, gains: Mapping[str, FloatArray]) -> FloatArray:
    """Return the sum of the terms that `gains` names, times their gains, with −∞ for seen items [users × items]."""
    scores = np.zeros(batch.is_seen.shape, np.float32)
    for name, gain in gains.items():
        scores += gain[:, None] * batch.scores[name]
    scores[batch.is_seen] = -np.inf
    return scores


def _select_candidates(batch: BlendBatch, blend: Blend, max_count: int) -> _CandidateLists:
    """Return the best items under `blend`, for the users who have a hit among them."""
    gains = compute_gains(blend, batch.activity)
    scores = _compute_list_scores(batch, gains)
    # In a small catalogue, all users must still have the same number of unseen candidates.
    count = min(max_count, (scores.shape[1] + 1) // 2)
    best = (np.arange(len(scores))[:, None], np.argpartition(-scores, count - 1, axis=1)[:, :count])
    # As in nDCG, a hit is worth less to a user who has many.
    hits = batch.hits[best] / np.sqrt(np.maximum(batch.hits.sum(axis=1, keepdims=True), 1))
    is_useful = hits.any(axis=1) & np.isfinite(scores[best]).all(axis=1)
    columns = [np.broadcast_to(batch.scores[name], scores.shape)[best] * gain[:, None] for name, gain in gains.items()]
    terms = np.stack(columns, axis=2)[is_useful]
    knot_weights = compute_knot_weights(batch.activity[is_useful])
    return _CandidateLists(terms - terms.mean(axis=1, keepdims=True), knot_weights, hits[is_useful])


def _unpack_parameters(parameters: _Float64Array, has_knots: NDArray[np.bool_]) -> tuple[FloatArray, ...]:
    """Return (log κ, b), each term's log gain relative to the prior, and the departures from it [knots × terms]."""
    sections = [_LINK_PARAMETER_COUNT, _LINK_PARAMETER_COUNT + len(has_knots)]
    link, levels, free_departures = np.split(parameters.astype(np.float32), sections)
    departures = np.zeros((len(KNOTS), len(has_knots)), np.float32)
    departures[:, has_knots] = free_departures.reshape(len(KNOTS), -1)
    return link, levels, departures


def _compute_loss(
    parameters: _Float64Array, lists: _CandidateLists, has_knots: NDArray[np.bool_], deviations: _Float64Array
) -> tuple[float, _Float64Array]:
    """Return the negative log posterior and its gradient. `deviations` are those of the parameters' prior."""
    from scipy.special import expit, log_softmax

    (log_power, shift), levels, departures = _unpack_parameters(parameters, has_knots)
    power = np.exp(log_power)
    gains = np.exp(levels + lists.knot_weights @ departures)  # [users × terms]
    scores = (lists.terms @ gains[:, :, None])[:, :, 0]
    spread = scores.std(axis=1, keepdims=True) + 1e-6
    scores /= spread
    rates = np.logaddexp(0, scores + shift)
    logits = power * np.log(rates)
    log_probabilities = log_softmax(logits, axis=1)

    # d_x is the gradient with respect to x. The data's shape differs in every fit, so JAX would compile it every time.
    d_logits = np.exp(log_probabilities) * lists.hits.sum(axis=1, keepdims=True) - lists.hits
    d_standardized = d_logits * power * expit(scores + shift) / rates
    d_scores = (d_standardized - scores * (d_standardized * scores).mean(axis=1, keepdims=True)) / spread
    d_log_gains = (d_scores[:, None, :] @ lists.terms)[:, 0] * gains
    d_link = [(d_logits * logits).sum(), d_standardized.sum()]
    d_departures = lists.knot_weights.T @ d_log_gains[:, has_knots]
    gradient = np.concatenate([d_link, d_log_gains.sum(axis=0), d_departures.ravel()])

    prior_gradient = parameters / deviations**2
    log_likelihood = (lists.hits * log_probabilities).sum(dtype=np.float64)
    return float(prior_gradient @ parameters / 2 - log_likelihood), gradient + prior_gradient
