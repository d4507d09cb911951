"""Making a killed or cancelled submitit job one failed trial."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

from hydra.core.utils import JobReturn, JobStatus


class LostJob(NamedTuple):
    overrides: list[str]
    cause: str


@contextmanager
def surviving_lost_jobs(launcher: str) -> Iterator[list[LostJob]]:
    """Give a list that gains each lost job, which then counts as a trial without a score.

    Hydra's launcher raises at the first such job, and abandons the others. It cannot be extended
    from outside the `hydra_plugins` package, so the method that it calls is wrapped instead.
    """
    lost: list[LostJob] = []
    if "submitit" not in launcher:
        yield lost
        return
    from submitit import Job
    from submitit.core.utils import FailedJobError, UncompletedJobError

    original = Job.results

    def results(job: Any) -> list[Any]:
        try:
            # A job of several tasks asks each of them in turn.
            with mock.patch.object(Job, "results", original):
                return list(original(job))
        except (UncompletedJobError, FailedJobError):
            cause = f"job {job.job_id} ended without a result; its log is in {job.paths.folder}"
            lost.append(LostJob(list(job.submission().args[0]), cause))
            outcome = JobReturn(status=JobStatus.COMPLETED)
            outcome.return_value = None
            return [outcome]

    with mock.patch.object(Job, "results", results):
        yield lost
