"""A job process: one that runs attempts, one at a time and in its main thread, with a watchdog beside it."""

import fcntl
import gc
import io
import logging
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec
import psutil

from celery_crontab.compat.cpython import (
    allow_multiprocessing,
    forget_closed_event_loop,
    prepare_script_exit,
    raw_signal,
)
from celery_crontab.execution import background, logs, output, processes
from celery_crontab.execution.attempt import Attempt, AttemptSpec, Report, attempt_variables
from celery_crontab.execution.environment import JobEnvironment
from celery_crontab.execution.outcomes import failure
from celery_crontab.execution.process_state import FOR_JOBS, FOR_TASKS, SavedState
from celery_crontab.execution.recorder import Recorder
from celery_crontab.execution.watchdog import INTERRUPT, Watchdog, WatchdogLink
from celery_crontab.runs.records import Outcome

log = logging.getLogger("celery_crontab")


class Interrupted(SystemExit):
    """Raised inside a job that must stop. As a SystemExit, it passes `except Exception` and asyncio's loop."""


class Owner(NamedTuple):
    """The process that a runner works for."""

    pid: int
    #: The connection to it, which the watchdog keeps open so that it can `report` the runner's death.
    fd: int
    report: Callable[[Report], None]


class JobProcess:
    """Creating one takes over standard input and two signals.

    In a runner, which has an `owner`, the calling process becomes the watchdog and a new child returns. Jobs then
    find no child that they didn't start. A pool's process must keep its id, so its watchdog is its child.
    """

    def __init__(self, root: Path, recorder: Recorder, owner: Owner | None = None) -> None:
        self._recorder, self._config, self._owner = recorder, recorder.config, owner
        self._environment = JobEnvironment(root)
        self._relay = output.LogRelay() if self._config.echo == "log" else None
        self._worker_group = os.getpgrp()
        self._interruptible = False
        #: Whether the process ends after its next attempt, which is then finished as Python finishes a script.
        self.single_use = False
        if self._config.has_console:
            logs.keep_jobs_off_the_console()
        self._start_watchdog(as_parent=owner is not None)
        signal.signal(INTERRUPT, self._interrupt)
        signal.signal(signal.SIGINT, lambda *_: None)  # programs would inherit it if it were ignored outright
        if self._relay:
            self._relay.start()

    def run(
        self, attempt: Attempt, spec: AttemptSpec, call: Callable[[], Outcome], is_task: bool
    ) -> tuple[Outcome, bytes, list[int]]:
        """Return the attempt's outcome, the end of its output, and the processes that it left running."""
        if self._watchdog_gone.poll(0):
            self._start_watchdog(as_parent=False)
        if self._relay:
            self._relay.begin(spec.job, spec.run)
        reader, self._output = os.pipe()
        os.set_blocking(reader, False)
        spec.began = time.monotonic()
        self._link.post(spec, reader)
        os.close(reader)
        state = SavedState(FOR_TASKS if is_task else FOR_JOBS) if spec.in_process else None
        # A pool's handler would raise SystemExit in the job, as if it had called sys.exit().
        pool_handler = raw_signal.signal(signal.SIGTERM, raw_signal.SIG_DFL)
        variables = attempt_variables(attempt.job, attempt.record, attempt.variables)
        release_time_zone = logs.keep_worker_time_zone() if "TZ" in variables else None
        self._environment.apply(variables, self._output)
        try:
            if is_task and not self._owner and self._config.echo == "off":  # as under stock beat
                self._environment.print_to_worker_too()
            with logs.LogCapture(attempt, self._write_logged, whole_process=True):
                outcome = self._call_in_group(call, spec.in_process)
        finally:
            self._environment.restore(keep_changes=is_task)
            if release_time_zone:
                release_time_zone()
            os.close(self._output)
            raw_signal.signal(signal.SIGTERM, pool_handler)
            if state:
                state.restore()
        printed, output_ended = self._collect_output(spec)
        if stop_outcome := self._link.stop_outcome:
            return stop_outcome, printed, []
        if output_ended and not processes.group_exists(self._link.group) and not self._has_children():
            return outcome, printed, []
        return outcome, printed, background.without_helpers(processes.of_attempt(spec, self._link.group))

    def call(self, job: Callable[[], Outcome]) -> tuple[Outcome, BaseException | None]:
        """Call the job's own code, during `run`. Returns its outcome, and the exception if it raised one."""
        finish_script = prepare_script_exit() if self.single_use else None
        forget_closed_event_loop()
        undo = allow_multiprocessing()
        try:
            ending = self._catch(job)
        finally:
            undo()
        if finish_script and not self.stop_outcome():
            finish_script()
            _flush_open_files()
        stop_outcome = self.stop_outcome()
        return (stop_outcome, ending[1] if isinstance(ending[1], Interrupted) else None) if stop_outcome else ending

    def spawn(self, argv: list[str], variables: Mapping[str, str] | None = None) -> int:
        """Run a program as the attempt, in a session of its own, and return its exit status."""
        # Its descendants inherit the extra copy of the output even if they redirect theirs. So the output stays open
        # exactly when one of them is left running, which is far quicker to find out than searching all processes.
        process = subprocess.Popen(
            argv, env=variables and {**os.environ, **variables}, start_new_session=True, pass_fds=[self._output]
        )
        self._link.group = process.pid
        return process.wait()

    def stop_outcome(self) -> Outcome | None:
        """Why the current or last attempt was told to stop, if it was."""
        return self._link.stop_outcome

    def _call_in_group(self, call: Callable[[], Outcome], in_process: bool) -> Outcome:
        def interruptible() -> Outcome:
            try:
                self._environment.enter_root()
                self._interruptible = in_process
                return call()
            finally:
                self._interruptible = False

        if in_process:  # whatever the job starts will then be in a group apart from the worker's
            os.setpgid(0, 0)
            self._link.group = self._pid
        try:
            return self._catch(interruptible)[0]
        finally:
            if in_process:
                with suppress(OSError):
                    os.setpgid(0, self._worker_group)

    def _catch(self, call: Callable[[], Outcome]) -> tuple[Outcome, BaseException | None]:
        ending: tuple[Outcome, BaseException | None]
        try:
            ending = call(), None
        except BaseException as error:
            ending = failure(error), error
        if os.getpid() != self._pid:  # the job forked, and its child must end as a script would
            self._environment.flush()
            os._exit(0 if ending[0].state == "succeeded" else ending[0].exit_code or 1)
        return ending

    def _interrupt(self, *_: object) -> None:
        if self._interruptible:
            raise Interrupted("the job was told to stop")

    def _write_logged(self, text: str) -> None:
        """Write text that the worker's log gets by another way, and that therefore must not be echoed to it."""
        data = text.encode(errors="backslashreplace")
        if self._relay:
            data = b"".join(output.ALREADY_LOGGED + line + b"\n" for line in data.removesuffix(b"\n").split(b"\n"))
        while data:
            data = data[os.write(2, data) :]

    def _open_tail(self, spec: AttemptSpec, pipe: int) -> output.Tail:
        limit = self._config.output_limit
        if self._relay:
            return output.Tail(pipe, limit, output.LineEcho(self._relay.send), output.ALREADY_LOGGED)
        if self._config.echo == "named":
            return output.Tail(pipe, limit, output.to_console_as(spec.job))
        return output.Tail(pipe, limit, output.to_console if self._config.echo == "plain" else None)

    def _collect_output(self, spec: AttemptSpec) -> tuple[bytes, bool]:
        """Return the output, and whether every process has closed it."""
        printed, ended = b"", True
        if unwatched := self._link.take():
            tail = self._open_tail(spec, unwatched[1])
            printed, ended = background.finish_output(tail), tail.ended
        else:
            with suppress(EOFError, OSError):  # someone may have killed the watchdog
                self._link.job_end.send_bytes(b"ended")
                printed, ended = msgspec.msgpack.decode(self._link.job_end.recv_bytes())
        if self._relay:
            self._relay.flush()
        return printed, ended

    def _has_children(self) -> bool:
        return self.single_use and processes.has_children()

    def _start_watchdog(self, as_parent: bool) -> None:
        owner = self._owner.pid if self._owner else os.getppid()
        self._link, parent = WatchdogLink(), os.getpid()
        child = os.fork()
        if bool(child) == as_parent:
            self._become_watchdog(child or parent, owner)
        self._pid = os.getpid()
        self._link.watchdog_end.close()
        self._watchdog_gone = select.poll()
        self._watchdog_gone.register(self._link.job_end, select.POLLIN)

    def _become_watchdog(self, job_process: int, owner: int) -> NoReturn:
        try:
            os.setsid()  # out of reach of signals to the worker's group
            for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
                signal.signal(signum, signal.SIG_IGN)
            signal.set_wakeup_fd(-1)
            gc.freeze()
            needed = {0, 1, 2, *self._environment.worker_fds, self._link.posted.fileno()}
            needed |= {self._link.watchdog_end.fileno(), self._relay.sender.fileno() if self._relay else 0}
            _release_descriptors(needed | {self._owner.fd if self._owner else 0})
            report = Watchdog(job_process, owner, self._link, self._recorder, self._open_tail).serve()
            if report and self._owner:
                self._owner.report(report)
            if self._owner:
                os.close(self._owner.fd)
                os.waitpid(job_process, 0)
        except (psutil.NoSuchProcess, ChildProcessError, ConnectionError):
            pass
        except BaseException:
            log.exception("A watchdog failed")
        finally:
            os._exit(0)


def _flush_open_files() -> None:
    for each in gc.get_objects():  # the fork server has frozen its own objects, so these are few
        if issubclass(type(each), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()


def _release_descriptors(keep: set[int]) -> None:
    """A pool learns of a child's death when its pipes close. The numbers stay taken, as objects still hold them."""
    for fd in {int(name) for name in os.listdir("/dev/fd")} - keep:
        with suppress(OSError):
            if not fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND:  # a log file stays, for the watchdog's own errors
                os.dup2(0, fd)
