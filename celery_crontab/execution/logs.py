"""A job's log records. They go to the worker's handlers as a task's do, and a copy goes to the attempt's output."""

import logging
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from celery_crontab.compat.cpython import wrap_log_handling
from celery_crontab.execution.attempt import Attempt

#: Gets each line of output when `crontab_echo` is set.
OUTPUT_LOGGER = "celery_crontab.output"

_CELERY_TRACER, _CELERY_PRINTS = "celery.app.trace", "celery.redirected"
_formatter = logging.Formatter("%(levelname)s %(message)s")


class LogCapture:
    """A context manager. It covers the current thread or greenlet or, with `whole_process`, all of them."""

    _of_context: ContextVar["LogCapture | None"] = ContextVar("crontab log capture", default=None)
    _of_process: "LogCapture | None" = None

    def __init__(self, attempt: Attempt, write: Callable[[str], None], whole_process: bool = False) -> None:
        self._attempt, self.write, self._whole_process = attempt, write, whole_process

    @classmethod
    def current(cls) -> "LogCapture | None":
        return cls._of_process or cls._of_context.get()

    def __enter__(self) -> None:
        _install()
        self._set(self)

    def __exit__(self, *_: object) -> None:
        self._set(None)

    def _set(self, capture: "LogCapture | None") -> None:
        if self._whole_process:
            LogCapture._of_process = capture
        else:
            self._of_context.set(capture)

    def handle(self, call_handlers: Callable[..., None], logger: logging.Logger, record: logging.LogRecord) -> None:
        vars(record).update(log_attributes(self._attempt.job.name, self._attempt.record.id))
        if record.name == _CELERY_TRACER:
            self._hide_secrets(record)
        call_handlers(logger, record)  # before the copy, since the filters of handlers may remove secrets
        if record.name == _CELERY_PRINTS:
            if not self._whole_process:  # otherwise the output has it already
                self.write(record.getMessage() + "\n")
        elif record.name not in (_CELERY_TRACER, OUTPUT_LOGGER) and not (self._whole_process and _prints(logger)):
            _copy(record)

    def _hide_secrets(self, record: logging.LogRecord) -> None:
        """Celery's record of a failure quotes the exception. It stays as it is unless it holds a secret."""
        hide = self._attempt.hide_secrets
        message, trace = record.getMessage(), _formatter.formatException(record.exc_info) if record.exc_info else ""
        if hide(message + trace) != message + trace:
            record.msg, record.args, record.exc_info, record.exc_text = hide(message), None, None, hide(trace)
            details = vars(record).get("data", {})
            record.data = {name: hide(value) if isinstance(value, str) else value for name, value in details.items()}


class JobLogger(logging.Logger):
    """The logger that go() is given. Its records reach the output from INFO up, whatever the worker's level is.

    It is not registered with `logging`, which would keep one for every job name for ever.
    """

    def __init__(self, job: str) -> None:
        self._worker_logger = logging.getLogger("cron")
        super().__init__(f"cron.{job}", min(logging.INFO, self._worker_logger.getEffectiveLevel()))
        self.parent = self._worker_logger

    def callHandlers(self, record: logging.LogRecord) -> None:
        if LogCapture.current() and self._worker_logger.isEnabledFor(record.levelno):
            super().callHandlers(record)
        else:
            _copy(record)


def log_attributes(job: str, run: str) -> dict[str, str]:
    return {"crontab_job": job, "crontab_run_id": run}


def write_output(text: str) -> None:
    """Add text to the current attempt's output."""
    capture = LogCapture.current()
    with suppress(OSError, ValueError):  # the job may have closed the stream
        (capture.write if capture else sys.stderr.write)(text)


def keep_jobs_off_the_console() -> None:
    """Where output is shown on the console, the worker's handlers would show a job's records a second time."""
    # The streams may have been wrapped, as Django 4.2 does if colorama is installed.
    for handler in _writing_to((sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr), _all_loggers()):
        handler.addFilter(lambda record: not hasattr(record, "crontab_run_id"))


def keep_worker_time_zone() -> Callable[[], None]:
    """Keep the times in the worker's log at their present UTC offset, whatever TZ becomes. Returns how to undo it."""
    now = time.localtime()

    def worker_time(seconds: float) -> time.struct_time:
        clock = time.gmtime(seconds + now.tm_gmtoff)[:8]
        return time.struct_time((*clock, now.tm_isdst, now.tm_zone, now.tm_gmtoff))

    def replace(old: object, new: object) -> None:
        for formatter in formatters:
            if getattr(formatter, "converter", None) is old:
                vars(formatter)["converter"] = new

    formatters = [handler.formatter for handler in _handlers(_all_loggers())]
    replace(time.localtime, worker_time)
    return lambda: replace(worker_time, time.localtime)


def _copy(record: logging.LogRecord) -> None:
    with suppress(Exception):  # the worker's handlers report a record that can't be formatted
        write_output(_formatter.format(logging.makeLogRecord(vars(record))) + "\n")


def _prints(logger: logging.Logger) -> bool:
    """Whether the job has added a handler of its own that already writes this logger's records to the output."""
    chain = [logger]
    while logger.propagate and logger.parent:
        chain.append(logger := logger.parent)
    return bool(_writing_to((sys.stdout, sys.stderr), chain))


def _writing_to(streams: tuple[Any, ...], loggers: Iterable[object]) -> list[logging.Handler]:
    return [handler for handler in _handlers(loggers) if getattr(handler, "stream", handler) in streams]


def _handlers(loggers: Iterable[object]) -> list[logging.Handler]:
    return [handler for logger in loggers for handler in getattr(logger, "handlers", ())]


def _all_loggers() -> list[object]:
    return [logging.root, *logging.root.manager.loggerDict.values()]


@cache
def _install() -> None:
    def handle(call_handlers: Callable[..., None], logger: logging.Logger, record: logging.LogRecord) -> None:
        if capture := LogCapture.current():
            capture.handle(call_handlers, logger, record)
        else:
            call_handlers(logger, record)

    wrap_log_handling(handle)
