"""OperationsService: the deployment's settings, status, metrics, model versions and jobs."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta

import msgspec

from lineartag.application.status.overview import read_overview
from lineartag.application.status.site_metrics import render_metrics
from lineartag.errors import AlreadyExistsError, NotFoundError, prefix_error_field, quote
from lineartag.models.config import format_config
from lineartag.records import check_id
from lineartag.runtime.credentials import Scope
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.jobs import cancellation, job_queue
from lineartag.storage.jobs.job_queue import DatedJob, JobKind, JobState, find_job
from lineartag.storage.jobs.training_jobs import report_versions, submit_refit, submit_rollback
from lineartag.training.registry import MODEL_NAMES
from lineartag.v1 import operations_pb2 as api
from lineartag_recommender.access.policy import TokenAccess
from lineartag_recommender.paging import Paginator
from lineartag_recommender.rpc import Pool, ServiceContext, rpc


@rpc(Scope.READ, TokenAccess.ANY, Pool.IN_MEMORY)
def get_site_settings(service: ServiceContext, request: api.GetSiteSettingsRequest) -> api.GetSiteSettingsResponse:
    scale = service.store.settings.scale
    return api.GetSiteSettingsResponse(rating_min=scale.low, rating_max=scale.high, models=MODEL_NAMES)


@rpc(Scope.ADMIN)
def get_status(service: ServiceContext, request: api.GetStatusRequest) -> api.GetStatusResponse:
    overview = read_overview(service.store)
    reply = api.GetStatusResponse(
        problems=overview.problems,
        services=[api.ServiceStatus(name=name, process_count=count) for name, count in overview.processes.items()],
        counts=[api.StoredCount(name=name, count=count) for name, count in overview.counts.items()],
        model_version=overview.model.number,
        model=overview.model.details.get("model", ""),
        tagger_version=overview.tagger.number,
    )
    for name, queue in overview.backlogs.items():
        reply.queues.add(name=name, length=queue.length).lag.FromTimedelta(timedelta(seconds=queue.lag_seconds))
    return reply


@rpc(Scope.READ)
def get_metrics(service: ServiceContext, request: api.GetMetricsRequest) -> api.GetMetricsResponse:
    return api.GetMetricsResponse(text=render_metrics(service.store))


@rpc(Scope.ADMIN)
def list_model_versions(
    service: ServiceContext, request: api.ListModelVersionsRequest
) -> api.ListModelVersionsResponse:
    reply = api.ListModelVersionsResponse()
    with service.store.database.snapshot() as snapshot:
        reports = report_versions(snapshot)
    for report in reports:
        number, details, age_seconds = report.version
        version = reply.versions.add(
            version=number,
            model=details["model"],
            served=report.served,
            event_count=details["events"],
            quality=_build_quality(details["validation"]["model"]),
            popularity_quality=_build_quality(details["validation"]["popularity"]),
            shown_count=report.shown,
            click_count=report.clicks,
            click_through=report.click_through,
            config=format_config(report.config),
        )
        version.create_time.FromSeconds(round(time.time() - age_seconds))
    return reply


@rpc(Scope.ADMIN)
def list_jobs(service: ServiceContext, request: api.ListJobsRequest) -> api.ListJobsResponse:
    paginator = Paginator(request, tuple[datetime, str])
    rows = service.store.database.run_query(job_queue.list_jobs, paginator.limit, paginator.cursor)
    jobs, token = paginator.split_rows(rows, lambda job: (job.create_time, job.id))
    return api.ListJobsResponse(jobs=map(_build_job, jobs), next_page_token=token)


@rpc(Scope.ADMIN)
def get_job(service: ServiceContext, request: api.GetJobRequest) -> api.GetJobResponse:
    with prefix_error_field("id"), service.store.database.connection() as connection:
        return api.GetJobResponse(job=_build_job(_get_job(connection, check_id("job", request.id))))


@rpc(Scope.ADMIN)
def cancel_job(service: ServiceContext, request: api.CancelJobRequest) -> api.CancelJobResponse:
    with prefix_error_field("id"), service.store.database.connection() as connection:
        cancellation.cancel_job(connection, check_id("job", request.id))
        return api.CancelJobResponse(job=_build_job(_get_job(connection, request.id)))


@rpc(Scope.ADMIN)
def refit_model(service: ServiceContext, request: api.RefitModelRequest) -> api.RefitModelResponse:
    def submit(connection: Connection, job_id: str | None) -> str:
        return submit_refit(connection, request.model or None, request.force, job_id, request.config, request.warm)

    return api.RefitModelResponse(job=_submit_job_once(service, JobKind.REFIT, request.job_id, submit))


@rpc(Scope.ADMIN)
def roll_back_model(service: ServiceContext, request: api.RollBackModelRequest) -> api.RollBackModelResponse:
    def submit(connection: Connection, job_id: str | None) -> str:
        with prefix_error_field("version"):
            return submit_rollback(connection, request.version or None, job_id)

    return api.RollBackModelResponse(job=_submit_job_once(service, JobKind.PUBLISH, request.job_id, submit))


def _submit_job_once(
    service: ServiceContext, kind: JobKind, job_id: str, submit: Callable[[Connection, str | None], str]
) -> api.Job:
    """Return the job `job_id` if it exists, even if `submit` would now fail, and otherwise a newly submitted job."""
    with service.store.database.connection() as connection:
        with prefix_error_field("job_id"):
            existing_job = find_job(connection, check_id("job", job_id)) if job_id else None
        job = existing_job or _get_job(connection, submit(connection, job_id or None))
    if job.kind != kind:
        raise AlreadyExistsError.for_field("job_id", f"{quote(job_id)} is a {job.kind} job's id")
    return _build_job(job)


def _build_job(job: DatedJob) -> api.Job:
    state = api.JobState.Value(f"JOB_STATE_{job.state.name}")
    message = api.Job(id=job.id, kind=job.kind, state=state, error=job.error or "", attempt_count=job.attempts)
    message.create_time.FromDatetime(job.create_time)
    message.arguments.update(job.arguments)
    if job.result and job.state is JobState.SUCCEEDED:
        message.result.update(job.result)
    if job.progress and job.state is JobState.RUNNING:
        message.progress.CopyFrom(api.JobProgress(**msgspec.structs.asdict(job.progress)))
    return message


def _get_job(connection: Connection, job_id: str) -> DatedJob:
    job = find_job(connection, job_id)
    if job is None:
        raise NotFoundError.for_ids("job", [job_id])
    return job


def _build_quality(metrics: dict[str, float]) -> api.ModelQuality:
    return api.ModelQuality(ndcg=metrics["ndcg"], rmse=metrics["rmse"])
