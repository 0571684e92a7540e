"""Sending an entry through the scheduler's own methods, as stock beat does."""

import threading
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

from celery import beat

from celery_crontab.beat.sources.job_entries import entry_of
from celery_crontab.beat.sources.registry import Registry
from celery_crontab.beat.sources.setting import read_setting
from celery_crontab.jobs.job import Job

_SENDING_METHODS = frozenset({"apply_entry", "apply_async", "send_task"})


class _Outcome(threading.local):
    result: Any = None
    error: BaseException | None = None


class EntryScheduler(beat.Scheduler):  # type: ignore[misc]
    """The part of our scheduler through which the publisher sends a task's own message."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.registry = Registry()
        self._outcome = _Outcome()
        #: Called in a thread that is about to run the project's code.
        self.before_project_code: Callable[[], None] = lambda: None
        #: Why entries of the setting were left out.
        self.bad_entries: list[str] = []
        super().__init__(*args, **kwargs)

    def setup_schedule(self) -> None:
        entries, self.bad_entries = read_setting(self.app, self.Entry)
        self.update_from_dict(entries)
        self.install_default_entries(self.data)

    def entry_for(self, job: Job) -> Any:
        """Return a ScheduleEntry for one send, or None if the job is an entry or a row that this beat doesn't have."""
        if job.from_celery:
            live = self.registry.to_send(job)
            return live.copy_for_send() if live else None
        entry = entry_of(job, self.app)
        entry.options["headers"] = {}
        return entry

    def runs_app_code(self, args: Any, kwargs: Any) -> bool:
        """Whether the project's code runs between `apply_entry` and the task's own `apply_async`."""
        arguments = (*(args or ()), *(kwargs or {}).values())
        return any(isinstance(argument, beat.BeatLazyFunc) for argument in arguments) or self._is_customized()

    def apply(self, entry: Any, producer: Any) -> Any:
        """Return what the task's `apply_async` returned, or raise what it raised. `apply_entry` does neither."""
        self.before_project_code()
        outcome = self._outcome
        outcome.result = outcome.error = None
        if self._is_customized():
            self.apply_entry(entry, producer=producer)
        else:  # all that Celery's apply_entry adds is a log line, which is wrong for a message that is built ahead
            with suppress(beat.SchedulingError):
                self.apply_async(entry, producer=producer, advance=False)
        if outcome.error:
            raise outcome.error
        return outcome.result

    def apply_async(self, *args: Any, **kwargs: Any) -> Any:
        try:
            self._outcome.result = result = super().apply_async(*args, **kwargs)
        except beat.SchedulingError as error:
            self._outcome.error = error.__context__ or error
            raise
        return result

    def _is_customized(self) -> bool:
        """Whether a subclass overrides a method that sends, or a library such as Sentry has patched one."""
        others = (cls for cls in type(self).__mro__ if cls not in (EntryScheduler, beat.Scheduler, object))
        if not all(vars(holder).keys().isdisjoint(_SENDING_METHODS) for holder in (self, *others)):
            return True
        methods = (vars(beat.Scheduler)[name] for name in _SENDING_METHODS)
        return not all(type(method) is FunctionType and method.__globals__ is vars(beat) for method in methods)
