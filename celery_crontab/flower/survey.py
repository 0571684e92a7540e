"""How every job stands, read in one pass. The page and the metrics both start from this."""

from typing import NamedTuple

from celery_crontab.model.jobs import Job
from celery_crontab.model.runs import FAILURES
from celery_crontab.store import Store
from celery_crontab.usecases.views import Views


class Standing(NamedTuple):
    job: Job
    paused_until: float
    paused: bool
    #: Whether its last outcome was a failure.
    failing: bool
    #: Whether a run of it is waiting or under way.
    active: bool


def survey(store: Store, now: float) -> list[Standing]:
    """In order of name."""
    active = {record.job_id for record in store.runs.unfinished()}
    return [
        Standing(job, until, until > now, bool(last and last.state in FAILURES), job.id in active)
        for page in Views(store).pages()
        for (job, until), last in zip(page, store.runs.last([job.id for job, _ in page]), strict=True)
    ]
