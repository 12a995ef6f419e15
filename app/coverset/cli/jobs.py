"""Runs a labelled upload's job in the terminal."""

from coverset.cli.output import progress_bar, say
from coverset.errors import CoversetError, FaultyRows
from coverset.service.jobs import Job
from coverset.service.wiring import Service


def run_job(service: Service, job: Job, description: str) -> Job:
    """Raises unless it succeeds."""
    for note in job.notes:
        say(note, stderr=True)
    with progress_bar(description) as progress:
        job = service.jobs.run_here(job.id, progress)
    if job.result is None:
        raise FaultyRows(job.error.detail, job.error.faults) if job.error else CoversetError("The job was cancelled.")
    return job
