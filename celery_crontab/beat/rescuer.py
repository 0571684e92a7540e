"""The rescuer looks after unfinished runs: lost workers, lost messages, retries, and runs that had to wait."""

import logging
import time
from collections import defaultdict
from enum import Enum, auto
from functools import cached_property

from celery_crontab.beat.child_review import review_children
from celery_crontab.broker.sender import RETRY_SEND_AFTER, SENT, RunSender, describe_send_error
from celery_crontab.errors import Unavailable
from celery_crontab.jobs.job import Job
from celery_crontab.runs.lifecycle import Stage
from celery_crontab.runs.records import Outcome, RunRecord, State
from celery_crontab.store import Store
from celery_crontab.store.results import AttemptResult
from celery_crontab.store.runs import WatchTimes

log = logging.getLogger("celery_crontab")

_PAGE = 100
#: The rescuer sleeps for no longer than this. A script wakes it for a run that needs a look any sooner.
_IDLE = 0.5
#: The rest between pages, which leaves Redis and the GIL to the dispatcher.
_REST = 0.004
#: A run whose job is missing from Redis waits this long for the schedule to be rebuilt.
_WAIT_FOR_JOB = 300
#: The run of a removed job waits this long for a way to a worker, which a deploy may be replacing.
_WAIT_AFTER_REMOVAL = 60
_RECHECK_SOON, _RECHECK_AT_LATEST = 1, 20


class Decision(Enum):
    WAIT = auto()
    DISPATCH = auto()
    DECLARE_LOST = auto()
    REVIEW_CHILDREN = auto()
    CLOSE_AS_SENT = auto()
    CLOSE_WITHOUT_JOB = auto()
    CLOSE_OUTSIDE_CALENDAR = auto()
    CLOSE_AS_REMOVED = auto()
    CLOSE_AS_DISABLED = auto()


_ENDINGS: dict[Decision, tuple[State, str]] = {
    Decision.CLOSE_AS_SENT: ("sent", SENT),
    Decision.CLOSE_WITHOUT_JOB: ("lost", "its job is gone from Redis"),
    Decision.CLOSE_OUTSIDE_CALENDAR: ("skipped", "its start, end or except option excludes this slot"),
    Decision.CLOSE_AS_REMOVED: ("cancelled", "its job was removed, and no worker consumes its queue"),
    Decision.CLOSE_AS_DISABLED: ("cancelled", "its job was disabled"),
}


class Rescuer:
    def __init__(self, sender: RunSender, lease: float) -> None:
        self._sender, self._store = sender, sender.store
        #: After an outage of Redis, workers get this long to renew their leases.
        self._grace = lease * 2 / 3
        self._wakeups = self._store.redis.subscribe("rescue")

    def step(self) -> float:
        if (pause := self.rescue()) > _REST:
            deadline = time.monotonic() + pause
            if self._wakeups.receive(pause) is not None:
                while self._wakeups.receive(0) is not None and time.monotonic() < deadline:
                    pass
        return _REST

    def close(self) -> None:
        self._wakeups.close()

    def rescue(self) -> float:
        """Look at one page of the runs whose time has come. Return how long it is until the next one."""
        runs = self._store.runs
        times, page = runs.watched(_PAGE)
        if not page:
            return min(times.first_watch - times.now, _IDLE)
        finished = [id for id, record in page.items() if record and record.finished]
        runs.unwatch(finished, unreadable=[id for id, record in page.items() if not record])
        records = [record for record in page.values() if record and not record.finished]
        jobs = self._store.jobs.get_many([record.job_id for record in records])
        self._act(list(zip(jobs, records, strict=True)), times)
        return 0

    def _act(self, page: list[tuple[Job | None, RunRecord]], times: WatchTimes) -> None:
        runs, queues = self._store.runs, _Queues(self._sender)
        decided, errors = defaultdict(list), []
        stranded = self._stranded([record for _, record in page], times.now)
        for job, record in page:
            try:
                is_stranded = record.id in stranded
                decision = Decision.CLOSE_AS_REMOVED if is_stranded else self._decide(job, record, queues, times)
                decided[decision].append((job, record))
            except Exception as error:  # It concerns this job or its queue, so it must not hold up the others.
                errors.append((record, describe_send_error(record.job, error)))
        for job, record in decided[Decision.DECLARE_LOST]:
            declare_lost(self._store, record, job)
        for _, record in decided[Decision.REVIEW_CHILDREN]:
            queues.review_children(record, times.now, is_steady=times.steady_for >= self._grace)
        runs.defer(errors, RETRY_SEND_AFTER)
        for decision, ending in _ENDINGS.items():
            runs.close([record for _, record in decided[decision]], *ending)
        runs.postpone({record.id: self._next_look(record, times) for _, record in decided[Decision.WAIT]}, times.now)
        to_dispatch = [(job, record) for job, record in decided[Decision.DISPATCH] if job]
        try:
            queues.check_broker()
            self._sender.dispatch(to_dispatch)
        except Unavailable:
            # These runs step aside, so that the runs behind them in the index are looked at during the outage.
            runs.postpone({record.id: times.now + _RECHECK_SOON for _, record in to_dispatch}, times.now)
            raise

    def _stranded(self, records: list[RunRecord], now: float) -> set[str]:
        """Return the runs of removed jobs that can reach no worker. No edit can give these another queue."""
        cutoff = now - _WAIT_AFTER_REMOVAL
        old = [run for run in records if run.created < cutoff and not run.external and run.waiting]
        old = [run for run in old if run.dispatched_at or run.send_error]
        times = self._store.jobs.removed_at([run.job_id for run in old])
        removed = [run for run, time in zip(old, times, strict=True) if time < cutoff and not run.once]
        nodes = self._store.nodes.all() if removed else []
        consumed = {queue for node in nodes if node.is_live(now) for queue in node.queues}
        return {run.id for run in removed if run.send_error or run.queue not in consumed}

    def _decide(self, job: Job | None, record: RunRecord, queues: "_Queues", times: WatchTimes) -> Decision:
        if record.stage is Stage.RUNNING:
            return Decision.DECLARE_LOST if times.steady_for >= self._grace else Decision.WAIT
        if record.stage is Stage.WAITING_FOR_CHILDREN:
            return Decision.REVIEW_CHILDREN
        if record.stage is Stage.ENQUEUED and record.external:
            return Decision.CLOSE_AS_SENT
        if job is None:
            return Decision.CLOSE_WITHOUT_JOB if times.now - record.created > _WAIT_FOR_JOB else Decision.WAIT
        if record.earlier_job and not job.options.enabled:
            return Decision.CLOSE_AS_DISABLED
        if record.upstream and not record.attempts and not job.allows(record.slot):  # Lua cannot read calendars.
            return Decision.CLOSE_OUTSIDE_CALENDAR
        if record.awaits_lock:  # The run that frees a place gives it to the next one.
            return Decision.WAIT
        if record.stage is Stage.ENQUEUED and not queues.needs_new_message(job, record):
            return Decision.WAIT
        return Decision.DISPATCH

    def _next_look(self, record: RunRecord, times: WatchTimes) -> float:
        if record.stage is Stage.RUNNING:
            return times.now + self._grace - times.steady_for
        return times.now + min(max(times.now - (record.sent or times.now), 5) * 2, _RECHECK_AT_LATEST)


def declare_lost(store: Store, record: RunRecord, job: Job | None) -> None:
    """End a running attempt as lost, unless its lease has been renewed."""
    outcome = Outcome("lost", f"{record.tries[-1].worker} stopped answering")
    retry_in = job.options.retry_after(record.counted_attempts) if job and not record.external else None
    result = store.runs.finish(record.id, record.token or "", outcome, retry_in, if_silent=True)
    if result in (AttemptResult.LOST, AttemptResult.RETRYING):
        log.warning("Attempt %d of %s is lost: %s", record.attempts, record.job, outcome.reason)


class _Queues:
    """What the broker and the store say about the queues, for one page of runs."""

    def __init__(self, sender: RunSender) -> None:
        self._sender = sender
        self._empty: dict[str, bool] = {}
        self._outage: Unavailable | None = None

    def needs_new_message(self, job: Job, record: RunRecord) -> bool:
        """A second message is harmless, but a queue that nobody reads would fill with copies.

        So a run is sent again only if its job now has another queue, its queue is empty, or a later run has started.
        """
        if self._outage:
            return False
        try:
            if not record.continued and self._sender.broker.route(job).queue != record.queue:
                return True
            if record.queue not in self._empty:
                self._empty[record.queue] = self._sender.broker.is_empty(record.queue)
        except Unavailable as error:
            self._outage = error
            return False
        same_or_lower = range(record.queue_priority, 10)
        overtaken = (self._last_taken.get((record.queue, priority), 0) for priority in same_or_lower)
        return self._empty[record.queue] or max(overtaken) > (record.sent or 0)

    def review_children(self, record: RunRecord, now: float, is_steady: bool) -> None:
        try:
            review_children(self._sender.store, self._sender.broker, record, now, is_steady and not self._outage)
        except Unavailable as error:
            self._outage = error
        except Exception:  # It concerns one of this run's queues, so it must not hold up the other runs.
            log.exception("Can't look for lost children of run %s", record.id)

    def check_broker(self) -> None:
        if self._outage:
            raise self._outage

    @cached_property
    def _last_taken(self) -> dict[tuple[str, int], float]:
        return self._sender.store.runs.last_taken()
