"""The training jobs: a refit, and the republication of a stored version."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from lineartag.application.jobs.warm_start import find_warm_start
from lineartag.application.leases import JobLease
from lineartag.application.profiles.publishing import publish_version
from lineartag.errors import UnavailableError
from lineartag.evaluation.publishing_gate import Candidate, Decision, History, Reference, decide_publication
from lineartag.evaluation.validation import is_finite, validate_model
from lineartag.models.base import TrainingSet
from lineartag.models.config import find_overrides, flatten_config
from lineartag.models.pooled.model import PooledModel
from lineartag.models.subtasks import Executor
from lineartag.runtime.logs import log
from lineartag.storage.backends.postgres import RESTORED_MESSAGE, Connection, read_site_id
from lineartag.storage.jobs.training_jobs import create_refit_trainer, get_servable_version
from lineartag.storage.models import refits
from lineartag.storage.models.refits import Lineage
from lineartag.storage.models.training_data import read_publish_times, read_training_data
from lineartag.storage.models.versions import UNTRAINED, ModelPurpose, get_served_version, save_version
from lineartag.storage.store import Store
from lineartag.training.holdout import split_by_time
from lineartag.training.pipeline import RefitPipeline
from lineartag.training.timeline import FeedbackLog
from lineartag.training.trainer import TrainingOptions


def run_refit(
    store: Store,
    lease: JobLease,
    executor: Executor,
    model: str | None = None,
    force: bool = False,
    config: Mapping[str, object] | None = None,
    warm: bool = False,
) -> dict[str, Any]:
    """Fit a model, publish it if it passes the gate, and return the job's result. See `submit_refit` for arguments."""
    start_time = time.monotonic()
    read_time = time.time()
    with store.database.snapshot() as snapshot:
        trainer = create_refit_trainer(snapshot, model, config)
        data = read_training_data(snapshot)
        publish_times = read_publish_times(snapshot)
        served = get_served_version(snapshot)
    # An event from a clock that runs ahead must not age all the others.
    feedback = data.feedback._replace(times=np.minimum(data.feedback.times, read_time))
    feedback_log = FeedbackLog.create(feedback, store.settings.policy, publish_times)
    interactions = feedback_log.interactions
    interaction_count = len(interactions.users)
    lineage = Lineage(read_time, interaction_count, float(feedback.times.max(initial=0)))
    start = find_warm_start(store, served, trainer, lineage) if warm else None
    holdout = split_by_time(feedback_log, start and start.lineage.latest_time) if trainer.uses_validation else None
    if not holdout:
        start = None
    elif start:
        lineage = msgspec.structs.replace(start.lineage, latest_time=lineage.latest_time)
    item_count, tag_count = map(int, data.relevance.shape)
    summary = {
        "model": trainer.name,
        "events": interaction_count,
        "users": len(data.users),
        "items": item_count,
        "tags": tag_count,
        "warm": start is not None,
    }
    details = {
        "revision": data.revision,
        "feedback_rows": len(data.feedback.users),
        "catalogue_revision": data.catalogue_revision,
        "config": flatten_config(trainer.config),
        "config_overrides": find_overrides(trainer.config),
        "lineage": msgspec.to_builtins(lineage),
    }
    log.info("Fitting %s to %s interactions", trainer.name, f"{interaction_count:,}")

    def build_result(**outcome: object) -> dict[str, Any]:
        return outcome | summary | {"seconds": round(time.monotonic() - start_time, 2)}

    training_set = TrainingSet(interactions, data.relevance, len(data.users), store.settings.scale)
    pipeline = RefitPipeline(trainer, training_set, holdout)
    del data, feedback, feedback_log, interactions, training_set, holdout  # Gigabytes at 25 million ratings.
    options = TrainingOptions(lease.create_stage_callback("validating"), executor)
    # The served version has not seen the events since its fit, so it can be validated on them as a candidate is.
    candidate = start.model if start else pipeline.fit_candidate(options)
    validation = validate_model(candidate, pipeline.train, pipeline.validation)
    summary["validation"] = msgspec.to_builtins(validation)
    details |= summary
    if isinstance(candidate, PooledModel):
        details["components"] = list(candidate.components)

    with store.database.snapshot() as snapshot:
        history = read_history(snapshot)
    decision = decide_publication(Candidate(trainer.name, interaction_count, validation), history, force=force)
    if not decision.rejection_reason:
        options = TrainingOptions(lease.create_stage_callback("fitting"), executor)
        candidate = pipeline.fit_final(candidate, options).model
        if not is_finite(candidate):
            decision = Decision("some of its weights are not finite")
    del pipeline

    if decision.rejection_reason:
        result = build_result(published=False, reason=decision.rejection_reason)
        with lease.open_transaction() as transaction:
            if interaction_count or history.references:  # A deployment without feedback has no problem to report.
                refits.record_rejection(transaction, details, decision.rejection_reason)
            lease.commit(transaction, result)
        log.warning("The refit is not published, as %s", decision.rejection_reason)
        return result

    with lease.open_transaction() as transaction:
        if read_site_id(transaction) != store.database.site_id:
            raise UnavailableError(RESTORED_MESSAGE)
        version = save_version(transaction, ModelPurpose.RECOMMENDER, candidate.to_arrays(), details)

    def commit_publication(transaction: Connection) -> None:
        refits.record_publication(
            transaction,
            version,
            details,
            is_baseline=decision.is_baseline,
            is_popularity_exempt=decision.is_popularity_exempt,
        )
        lease.commit(transaction, build_result(published=True, version=version))

    progress = lease.create_stage_callback("publishing")
    publish_version(store, version, progress, executor, lease=lease, on_commit=commit_publication)
    return build_result(published=True, version=version)


def republish_version(store: Store, lease: JobLease, executor: Executor, version: int) -> dict[str, Any]:
    """Publish the stored `version` again, and return the job's result."""
    details = store.database.run_query(get_servable_version, version).details
    result = {"published": True, "version": version, "model": details["model"]}

    def commit_rollback(transaction: Connection) -> None:
        refits.record_rollback(transaction, version, details)
        lease.commit(transaction, result)

    progress = lease.create_stage_callback("publishing")
    publish_version(store, version, progress, executor, lease=lease, on_commit=commit_rollback)
    return result


def read_history(snapshot: Connection) -> History:
    """Return what the gate compares a refit with. It is empty while the untrained model is served."""
    served = get_served_version(snapshot)
    if served is UNTRAINED:
        return History()
    references = msgspec.convert(refits.list_references(snapshot), list[Reference])
    rejection = refits.find_rejection(snapshot, served.details["model"])
    if rejection is None:
        return History(references)
    return History(references, rejection_count=rejection.refit_count, rejected_seconds=rejection.age_seconds)
