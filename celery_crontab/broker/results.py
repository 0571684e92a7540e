"""Marking a task as failed or revoked in the result backend when no worker has done so."""

from typing import Any

from celery import states
from celery.exceptions import TimeLimitExceeded, WorkerLostError

from celery_crontab.runs.records import RunRecord
from celery_crontab.store import Store

#: A worker that survived the task's process gets this long to mark it itself.
_LEAVE_TO_WORKER = 2
_BATCH = 20
_ERRORS = {"lost": WorkerLostError, "timed_out": TimeLimitExceeded}
_REVOKED = ("cancelled", "missed")


class ResultMarker:
    def __init__(self, app: Any, store: Store) -> None:
        self._app, self._store, self._messages = app, store, store.messages

    def step(self) -> float:
        records = self._messages.take_failed(before=self._store.now() - _LEAVE_TO_WORKER, size=_BATCH)
        jobs = self._store.jobs.get_many([record.job_id for record in records]) if records else []
        for record, job in zip(records, jobs, strict=True):
            if record.state in (*_ERRORS, *_REVOKED) and not record.external:
                self._mark(self._app.tasks.get(job.command.target) if job else None, record)
        return 0 if len(records) == _BATCH else 2

    def _mark(self, task: Any, record: RunRecord) -> None:
        """A task with acks_late is not marked as failed, since the broker will deliver it again."""
        task = task or self._app.tasks["celery.accumulate"]  # any of Celery's own tasks has the app's defaults
        error = _ERRORS.get(record.state)
        if (error and task.acks_late) or (task.ignore_result and not task.store_errors_even_if_ignored):
            return
        backend = task.backend
        has_results = self._app.conf.result_backend or backend is not self._app.backend
        if not (has_results and backend.persistent) or backend.get_state(record.id) in states.READY_STATES:
            return
        if error:
            backend.mark_as_failure(record.id, error(record.reason))
        else:
            backend.mark_as_revoked(record.id, record.reason)
