"""The publishing gate: whether a refit may replace the served version.

A metric is clearly worse only if the loss is both large and statistically significant. The second condition lets a
small deployment publish while its metrics are noise, and still stops a model that loses for most of its users.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from lineartag.evaluation.validation import Validation
from lineartag.training.registry import DEFAULT_MODEL

SIGNIFICANT_Z_SCORE = 2.0
# A loss of this many times `max_version_loss` counts even if popularity has lost as much, as after an import of noise.
SEVERE_LOSS_FACTOR = 2
# By time, two refits are measured on different periods, whose metrics differ widely. Only this loss counts.
MAX_TEMPORAL_LOSS = 0.5
# Measured on fewer samples, a version is a reference only for refits of at most MAX_SAMPLE_GROWTH times as many.
MIN_REFERENCE_SAMPLES = 100
MAX_SAMPLE_GROWTH = 2
# A refit needs this fraction of the served version's events, if that version had MIN_REFERENCE_EVENTS.
MIN_EVENT_FRACTION = 0.1
MIN_REFERENCE_EVENTS = 100
# After this many rejections over this long, the data has changed permanently, and earlier versions are no reference.
STALE_REFERENCE_REJECTIONS = 3
STALE_REFERENCE_SECONDS = 3 * 86_400


class Metric(NamedTuple):
    """A gated metric.

    Attributes:
        name: Its field in `Metrics`.
        label: Its name in messages.
        sample_field: The field of `Validation` that counts its samples.
        direction: 1 if higher is better, and -1 if lower is better.
        max_popularity_loss: The tolerated relative loss against popularity.
        max_version_loss: The tolerated relative loss against an earlier version.
    """

    name: str
    label: str
    sample_field: str
    direction: int
    max_popularity_loss: float
    max_version_loss: float

    def get_values(self, validation: Validation) -> tuple[float | None, float | None]:
        """Return the model's value and popularity's."""
        return getattr(validation.model, self.name), getattr(validation.popularity, self.name)

    def compute_loss(self, value: float, reference: float) -> float:
        """Return how much worse `value` is, as a fraction of `reference`."""
        return self.direction * (reference - value) / reference


METRICS = (
    Metric("ndcg", "nDCG@10", sample_field="users", direction=1, max_popularity_loss=0.1, max_version_loss=0.2),
    Metric("rmse", "RMSE", sample_field="ratings", direction=-1, max_popularity_loss=0.1, max_version_loss=0.1),
)


class Candidate(msgspec.Struct, frozen=True):
    """A refit: its model's name, the number of events that it was fitted to, and its validation."""

    model: str
    events: int
    validation: Validation


class Reference(Candidate, frozen=True):
    """A published version. If `is_popularity_exempt`, refits of its model are not compared with popularity."""

    version: int
    is_popularity_exempt: bool


class History(msgspec.Struct, frozen=True):
    """What a candidate is compared with.

    Attributes:
        references: The recently published versions, oldest first. The last one is served.
        rejection_count: The rejected refits of the served model since the last publication.
        rejected_seconds: The time since the first of them.
    """

    references: Sequence[Reference] = ()
    rejection_count: int = 0
    rejected_seconds: float = 0


class Decision(NamedTuple):
    """The gate's result.

    Attributes:
        rejection_reason: Why the candidate must not be published, or None if it may be.
        is_baseline: Versions before this one cease to be references.
        is_popularity_exempt: See `Reference`.
    """

    rejection_reason: str | None = None
    is_baseline: bool = False
    is_popularity_exempt: bool = False


def decide_publication(candidate: Candidate, history: History, *, force: bool) -> Decision:
    """Decide whether `candidate` is published. With `force`, only metrics that are not finite reject it."""
    if not all(math.isfinite(value or 0) for value in msgspec.structs.astuple(candidate.validation.model)):
        return Decision("its validation figures are not finite")
    popularity_reason = _compare_with_popularity(candidate.validation)
    # A forced choice of model carries over to its refits. For the default model it ends once the model has recovered.
    needs_exemption = candidate.model != DEFAULT_MODEL or popularity_reason is not None
    if force:
        return Decision(is_baseline=True, is_popularity_exempt=needs_exemption)
    if not candidate.events:
        return Decision("there is no feedback to fit it to")

    is_served_model = bool(history.references) and history.references[-1].model == candidate.model
    is_exempt = is_served_model and history.references[-1].is_popularity_exempt
    if popularity_reason and not is_exempt:
        return Decision(popularity_reason)

    version_reason = _compare_with_versions(candidate, history.references)
    is_repeatedly_rejected = is_served_model and history.rejection_count >= STALE_REFERENCE_REJECTIONS
    are_references_stale = is_repeatedly_rejected and history.rejected_seconds >= STALE_REFERENCE_SECONDS
    if version_reason and not are_references_stale:
        return Decision(version_reason)
    return Decision(is_baseline=version_reason is not None, is_popularity_exempt=is_exempt and needs_exemption)


def _compare_with_popularity(validation: Validation) -> str | None:
    for metric in METRICS:
        value, popular_value = metric.get_values(validation)
        if value is None or not popular_value:
            continue
        is_large_loss = metric.compute_loss(value, popular_value) > metric.max_popularity_loss
        if is_large_loss and validation.uncertainty[metric.name].z_score < -SIGNIFICANT_Z_SCORE:
            baseline = "recent popularity" if validation.is_temporal else "popularity"
            return f"its {metric.label} is {value:.4f}, and {baseline}'s is {popular_value:.4f}"
    return None


def _compare_with_versions(candidate: Candidate, references: Sequence[Reference]) -> str | None:
    if not references:
        return None
    served = references[-1]
    if served.events >= MIN_REFERENCE_EVENTS and candidate.events < MIN_EVENT_FRACTION * served.events:
        return f"its event count is {candidate.events:,}, and version {served.version}'s was {served.events:,}"
    for metric in METRICS:
        better = [other for other in references if _is_clearly_worse(metric, candidate.validation, other.validation)]
        if better:
            best = max(better, key=lambda other: metric.direction * getattr(other.validation.model, metric.name))
            value, best_value = (getattr(refit.validation.model, metric.name) for refit in (candidate, best))
            return f"its {metric.label} is {value:.4f}, and version {best.version}'s was {best_value:.4f}"
    return None


def _is_clearly_worse(metric: Metric, validation: Validation, reference: Validation) -> bool:
    """Compare metrics from different data.

    Growth of the catalogue lowers every method's metrics, so a moderate loss must also hold relative to popularity.
    """
    value, popular_value = metric.get_values(validation)
    reference_value, reference_popular_value = metric.get_values(reference)
    if value is None or not reference_value or validation.is_temporal != reference.is_temporal:
        return False
    loss = metric.compute_loss(value, reference_value)
    if loss <= (MAX_TEMPORAL_LOSS if validation.is_temporal else metric.max_version_loss):
        return False
    if loss <= SEVERE_LOSS_FACTOR * metric.max_version_loss and popular_value and reference_popular_value:
        relative_loss = metric.compute_loss(value / popular_value, reference_value / reference_popular_value)
        if relative_loss <= metric.max_version_loss:
            return False

    sample_count = getattr(validation, metric.sample_field)
    reference_sample_count = getattr(reference, metric.sample_field)
    if reference_sample_count < MIN_REFERENCE_SAMPLES and sample_count > MAX_SAMPLE_GROWTH * reference_sample_count:
        return False
    uncertainty = validation.uncertainty[metric.name]
    reference_uncertainty = reference.uncertainty.get(metric.name, uncertainty)
    standard_error = math.hypot(uncertainty.standard_error, reference_uncertainty.standard_error)
    # The standard error of a few samples is itself noise, so the z-score is bounded as the sign-flip test's is.
    max_z_score = math.sqrt(min(sample_count, reference_sample_count))
    return max_z_score > SIGNIFICANT_Z_SCORE and abs(value - reference_value) > SIGNIFICANT_Z_SCORE * standard_error
