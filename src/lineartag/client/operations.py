"""Status, jobs and model versions."""

from collections.abc import Iterator, Mapping

from lineartag.client.connection import Connection, iterate_rows
from lineartag.v1 import operations_pb2 as api


class OperationsMixin(Connection):
    """Status, jobs and model versions."""

    def get_site_settings(self) -> api.GetSiteSettingsResponse:
        """Return the rating scale and the names of the models. It works while the databases are unavailable."""
        return self._operations.GetSiteSettings(api.GetSiteSettingsRequest())

    def get_status(self) -> api.GetStatusResponse:
        """Return the current problems, the running services, the queues and the served versions."""
        return self._operations.GetStatus(api.GetStatusRequest())

    def get_metrics(self) -> str:
        """Return the metrics in the Prometheus text format."""
        return self._operations.GetMetrics(api.GetMetricsRequest()).text

    def list_jobs(self) -> Iterator[api.Job]:
        """Yield the jobs, newest first."""
        return iterate_rows(self._operations.ListJobs, api.ListJobsRequest(), "jobs")

    def get_job(self, job_id: str) -> api.Job:
        """Return a job's state, progress and result.

        Args:
            job_id: The job's id.
        """
        return self._operations.GetJob(api.GetJobRequest(id=job_id)).job

    def cancel_job(self, job_id: str) -> api.Job:
        """Cancel a queued or running job, and return it. Raises PreconditionError if it has ended or committed.

        Args:
            job_id: The job's id.
        """
        return self._operations.CancelJob(api.CancelJobRequest(id=job_id)).job

    def list_model_versions(self) -> list[api.ModelVersion]:
        """Return the stored versions with their metrics and configs, oldest first."""
        return list(self._operations.ListModelVersions(api.ListModelVersionsRequest()).versions)

    def refit_model(
        self,
        model: str = "",
        *,
        force: bool = False,
        job_id: str = "",
        config: Mapping[str, str | float] | None = None,
        warm: bool = False,
    ) -> api.Job:
        """Submit a refit, and return its job, which `get_job` can poll.

        Args:
            model: The model's name, by default that of the served version.
            force: Publish even if the refit validates clearly worse than popularity or a recent version.
            job_id: An id for the job. An id starts at most one job, which makes a retry safe.
            config: Hyperparameters by dotted key, such as `{"ease.neighbor_count": 100}`. Later refits of the same
                model keep them, and an empty string restores a default.
            warm: Continue from the served version if that is possible, as a scheduled refit does.
        """
        texts = {key: str(value) for key, value in (config or {}).items()}
        request = api.RefitModelRequest(model=model, force=force, job_id=job_id, config=texts, warm=warm)
        return self._operations.RefitModel(request).job

    def roll_back_model(self, version: int = 0, *, job_id: str = "") -> api.Job:
        """Submit a job that publishes a stored version again, cancel the open refits, and return the job.

        Args:
            version: The version's number, by default the one before the served version.
            job_id: An id for the job. With it, a retry cannot go back a second version.
        """
        return self._operations.RollBackModel(api.RollBackModelRequest(version=version, job_id=job_id)).job
