"""Operations on model versions: listing them, and submitting a refit or a rollback."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lineartag.errors import NotFoundError, PreconditionError, prefix_error_field
from lineartag.models.config import flatten_config, format_config
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.jobs.cancellation import cancel_jobs
from lineartag.storage.jobs.job_queue import JobKind, find_job, list_open_job_ids, submit_job
from lineartag.storage.models import versions
from lineartag.storage.models.refits import is_popularity_exempt, list_published_versions
from lineartag.storage.models.versions import ModelPurpose, ModelVersion, get_served_version
from lineartag.training.registry import DEFAULT_MODEL, MODEL_NAMES, check_model_name, create_trainer, has_current_format
from lineartag.training.trainer import ModelTrainer

Overrides = Mapping[str, object]  # Hyperparameter values, as for `build_config`.


class VersionReport(NamedTuple):
    version: ModelVersion
    served: bool
    shown: int
    clicks: int

    @property
    def click_through(self) -> float | None:
        return self.clicks / self.shown if self.shown else None

    @property
    def config(self) -> Mapping[str, Any]:
        """Every hyperparameter by dotted key. A version that was stored without them has the defaults."""
        details = self.version.details
        return details.get("config") or flatten_config(create_trainer(details["model"]).config)


def report_versions(snapshot: Connection) -> list[VersionReport]:
    """Return the published versions, oldest first. All of a user's feedback on an item from one list is one click."""
    query = """
        select
            (select coalesce(sum(count), 0)::bigint from showing_counts where model_version = %(version)s),
            (select count(*) from (
                select distinct user_key, item_key, list_id from feedback
                where model_version = %(version)s and not deleted
            ) as clicks)
    """
    served = get_served_version(snapshot).number
    return [
        VersionReport(version, version.number == served, shown, clicks)
        for version in _list_published(snapshot)
        for shown, clicks in snapshot.execute(query, {"version": version.number})
    ]


def get_servable_version(connection: Connection, number: int) -> ModelVersion:
    """Return version `number`. Raises NotFoundError if it is not stored, and PreconditionError if it is unreadable."""
    stored = {version.number: version for version in _list_published(connection)}
    if number not in stored:
        raise NotFoundError(f"Version {number} is not stored. These are: {', '.join(map(str, stored)) or 'none'}")
    if not has_current_format(versions.read_header(connection, number)):
        raise PreconditionError(f"Version {number} is in another release's format, and cannot be served")
    return stored[number]


def create_refit_trainer(connection: Connection, model: str | None, config: Overrides | None) -> ModelTrainer[Any, Any]:
    """Return the trainer for a refit with the arguments of `submit_refit`, or raise InvalidInputError."""
    served = get_served_version(connection).details
    name = model or served.get("model", DEFAULT_MODEL)
    with prefix_error_field("model"):
        check_model_name(name)
    inherited = served.get("config_overrides", {}) if name == served.get("model") else {}
    with prefix_error_field("config"):
        return create_trainer(name, {**inherited, **(config or {})})


def submit_refit(
    connection: Connection,
    model: str | None,
    force: bool,
    job_id: str | None = None,
    config: Overrides | None = None,
    warm: bool = False,
) -> str:
    """Validate the arguments of a refit, submit it, and return the job's id.

    Args:
        connection: The database connection.
        model: The model's name, by default that of the served version.
        force: Publish even if the gate would reject the refit.
        job_id: The job's id. If it exists, nothing changes.
        config: Overrides as for `build_config`. A refit of the served model applies them on top of that version's, so
            an override lasts until it is replaced or reset.
        warm: Continue from the served version if that is possible, as a scheduled refit does.
    """
    if job_id and find_job(connection, job_id):
        return job_id
    create_refit_trainer(connection, model, config)
    arguments = {"model": model, "force": force} | ({"config": format_config(config)} if config else {})
    return submit_job(connection, JobKind.REFIT, arguments | ({"warm": True} if warm else {}), job_id)


def submit_rollback(connection: Connection, version: int | None, job_id: str | None = None) -> str:
    """Submit a job that publishes `version`, by default the one before the served version, and return its id.

    The open refits and rollbacks are cancelled, since they would undo it. A repeated `job_id` changes nothing.
    """
    with connection.transaction():
        if job_id and find_job(connection, job_id):
            return job_id
        if version is None:
            served_number = get_served_version(connection).number
            earlier_numbers = [stored.number for stored in _list_published(connection) if stored.number < served_number]
            if not earlier_numbers:
                raise NotFoundError("No version before the served one is stored")
            version = max(earlier_numbers)
        get_servable_version(connection, version)
        job_id = submit_job(connection, JobKind.PUBLISH, {"version": version}, job_id)
        open_ids = list_open_job_ids(connection, [JobKind.REFIT, JobKind.PUBLISH])
        superseded_ids = [open_id for open_id in open_ids if open_id != job_id]
        cancel_jobs(connection, superseded_ids, reason=f"A rollback to version {version} superseded it")
    return job_id


def replace_unreadable_version(transaction: Connection) -> str | None:
    """If the served version has another release's format, serve the untrained model and submit a refit.

    The caller holds `AdvisoryLock.PUBLISHING`. Returns the refit's job id, or None if the served version is readable.
    """
    served = get_served_version(transaction)
    if served is versions.UNTRAINED or has_current_format(versions.read_header(transaction, served.number)):
        return None
    versions.set_served_version(transaction, versions.UNTRAINED.number)
    model = served.details["model"] if served.details["model"] in MODEL_NAMES else None
    return submit_refit(transaction, model, force=is_popularity_exempt(transaction, served.number))


def _list_published(connection: Connection) -> list[ModelVersion]:
    published_numbers = list_published_versions(connection)
    stored = versions.list_versions(connection, ModelPurpose.RECOMMENDER)
    return [version for version in stored if version.number in published_numbers]
