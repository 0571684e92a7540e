"""A run is what became of a slot or a trigger. This module has its stored form and the form that users see."""

import secrets
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from celery_crontab.jobs.commands import Arguments
from celery_crontab.jobs.job import Job
from celery_crontab.runs.lifecycle import Stage
from celery_crontab.schedules.zones import parse_zone
from celery_crontab.text import digest, format_duration

State = Literal[
    "queued",
    "running",
    "retrying",
    "succeeded",
    "failed",
    "timed_out",
    "lost",
    "cancelled",
    "skipped",
    "missed",
    "sent",
]
Origin = Literal["schedule", "catchup", "trigger", "retry", "backfill", "enqueue", "reboot", "shutdown"]

UNFINISHED = ("queued", "running", "retrying")
SUCCESSES = ("succeeded", "sent")
FAILURES = ("failed", "timed_out", "lost")


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How one attempt ended."""

    state: State
    reason: str = ""
    exit_code: int | None = None
    #: The return value, as JSON.
    result: str | None = None
    #: When a Celery task asks for its own retry, these are the delay and its next [args, kwargs] as JSON.
    retry_in: float | None = None
    retry_with: str | None = None
    #: The queue to which Celery has already published the next attempt's message, for `retry()` or `replace()`.
    continued_on: str | None = None

    @classmethod
    def timed_out(cls, seconds: float) -> "Outcome":
        return cls("timed_out", f"timed out after {format_duration(seconds)}")


class AttemptRecord(Struct, omit_defaults=True, gc=False):
    number: int
    worker: str
    started: float
    finished: float | None = None
    state: State = "running"
    reason: str = ""
    exit_code: int | None = None


class Children(Struct, frozen=True):
    """The progress of the tasks that a run has sent."""

    total: int
    succeeded: int
    failed: int
    pending: int

    def __str__(self) -> str:
        others = [f"{count:,} {word}" for word, count in (("failed", self.failed), ("pending", self.pending)) if count]
        return ", ".join([f"{self.succeeded:,} of {self.total:,} children succeeded", *others])


class ChildTally(Struct, omit_defaults=True, gc=False):
    """What the record of a run with `wait=children` holds about them."""

    total: int
    succeeded: int
    failed: int
    #: The size of their stored messages.
    bytes: int
    #: How the run's reason begins if the wait takes too long, and the job's `timeout`.
    timeout_reason: str
    timeout: float | None = None
    #: Once the last attempt has ended, these are its outcome, the size of the run's output, and the end of the wait.
    outcome: Outcome | None = None
    output_size: int = 0
    deadline: float | None = None
    #: How the run will end once its children have stopped, and when they were told to.
    stop: Outcome | None = None
    stopped_at: float = 0
    #: The run whose failed children this run sends again, and the token of the attempt that took them over.
    retry_of: str | None = None
    adopted_by: str | None = None
    #: The run that has taken over this run's failed children.
    retried_by: str | None = None

    @classmethod
    def empty(cls, timeout: float | None, retry_of: str | None = None) -> "ChildTally":
        reason = Outcome.timed_out(timeout).reason if timeout else "gave up after waiting for a day"
        return cls(0, 0, 0, 0, reason, timeout, retry_of=retry_of)

    @property
    def counts(self) -> Children:
        return Children(self.total, self.succeeded, self.failed, self.total - self.succeeded - self.failed)


class RunRecord(Struct, omit_defaults=True, gc=False):
    """A run as it is stored. The Lua scripts use these fields and no others. Times are Unix seconds."""

    id: str
    job_id: str
    job: str
    zone: str
    slot: float
    state: State
    origin: Origin = "schedule"
    reason: str = ""
    created: float = 0
    started: float | None = None
    finished: float | None = None
    attempts: int = 0
    #: For a run of an `@after` job, the id of the upstream run whose end created it. It has that run's origin.
    upstream: str | None = None
    #: The arguments that `trigger` gave to this run alone.
    arguments: Arguments | None = None
    #: The last few attempts.
    tries: list[AttemptRecord] = []
    exit_code: int | None = None
    result: str | None = None

    # A slot range is one record for several slots. A waiting range is split into one run at a time.
    count: int = 1
    #: The last slot of the range.
    through: float | None = None
    #: The job's cursor before and after the record. Two records that meet here can be joined into one range.
    cursor_before: float | None = field(default=None, name="from")
    cursor_after: float | None = field(default=None, name="to")
    #: If the job's timing has changed while this backlog waited, the JSON of the job whose slots it holds.
    earlier_job: str | None = None

    # The run's message.
    #: A message starts an attempt only if it carries this number, so raising it invalidates those in flight.
    dispatch: int = field(default=0, name="offer")
    #: When this dispatch was first handed to the broker, when that was last confirmed, and how often it was done.
    dispatched_at: float | None = field(default=None, name="offered")
    sent: float | None = None
    sends: int = 0
    #: Since when the job's runs have each been replaced by the next before a worker had started them.
    replaced_since: float | None = None
    #: Why the message cannot be built or published.
    send_error: str | None = None
    queue: str = ""
    priority: int = 0
    #: The priority that the app itself gives the message, on our scale. It applies while `priority` is 0.
    app_priority: int = 0
    #: Whether it is an external task, whose workers don't have this package and never report its outcome.
    external: bool = field(default=False, name="foreign")
    #: Whether the broker carries the task's own message, and not one for our generic task.
    own_message: bool = False
    #: Whether Celery itself published the message of this dispatch, for `retry()` or `replace()`.
    continued: bool = False
    #: A worker has the task's message, and will say so again before this time.
    held_until: float | None = None
    #: Whether the broker delivers the task again if its attempt is lost, which makes a further attempt.
    redelivered: bool = False

    # What the run waits for.
    not_before: float | None = None
    #: Whether it waits for its job's earlier runs to end.
    blocked: bool = field(default=False, name="behind")
    #: The runs of other jobs that must end first.
    awaits: list[str] = []
    #: The runs that wait for this one to end.
    awaited_by: list[str] = []
    #: The name and limit of its job's lock, whether it waits for a place, and since when it has had one.
    lock: str | None = None
    lock_limit: int = 0
    awaits_lock: bool = False
    holds_lock: float | None = None
    #: The run is missed if it has not started by this time.
    expires: float | None = None
    refused_since: float | None = None

    # The running attempt.
    token: str | None = None
    #: Why the attempt should stop.
    cancel: str | None = None
    #: How many retries a Celery task has asked for itself, and the arguments of the next one.
    own_retries: int = 0
    retry_with: str | None = None

    #: This is set if its job has `wait=children`.
    children: ChildTally | None = None

    # What happens when the run ends.
    #: Whether its job is a one-off, which then leaves the schedule.
    once: bool = False
    #: Whether its id comes from an idempotency key, which is remembered even after history has forgotten the run.
    keyed: bool = False
    #: Whether its job has a ping, a notify or a MAILTO of its own.
    reported: bool = False
    #: The job's `slow` and `pause_after` options.
    slow: float | None = None
    pause_after: int = 0
    #: The bytes that it counts for in history, and whether they are in its job's account as well as the project's.
    size: int = 0
    counted: bool = False

    @property
    def stage(self) -> Stage:
        if self.finished:
            return Stage.FINISHED
        if self.state == "running":
            return Stage.WAITING_FOR_CHILDREN if self.children and self.children.outcome else Stage.RUNNING
        if self.dispatched_at:
            return Stage.ENQUEUED if self.sent else Stage.PUBLISHING
        return Stage.BLOCKED if self.blocked or self.awaits or self.awaits_lock else Stage.PENDING

    @property
    def waiting(self) -> bool:
        return self.state in ("queued", "retrying")

    @property
    def queue_priority(self) -> int:
        """The priority at which its message waits in the queue."""
        return self.priority or self.app_priority

    @property
    def last_slot(self) -> float:
        return self.through or self.slot

    @property
    def is_scheduled(self) -> bool:
        """Whether it is for a slot of its job's schedule, on time or in a catch-up, and nobody asked for it."""
        return self.origin in ("schedule", "catchup")

    @property
    def counted_attempts(self) -> int:
        """The number of attempts that count against the `retries` option."""
        return self.attempts - self.own_retries


def new_record(job: Job, slot: float, origin: Origin = "schedule", run_id: str | None = None) -> RunRecord:
    deadline = job.options.deadline
    lock, lock_limit = job.lock or (None, 0)
    return RunRecord(
        run_id or random_id(),
        job.id,
        job.name,
        job.zone,
        slot,
        "queued",
        origin,
        priority=job.options.priority,
        lock=lock,
        lock_limit=lock_limit,
        once=job.once,
        children=ChildTally.empty(job.options.timeout) if job.options.wait else None,
        reported=bool(job.options.ping or job.options.notify or job.mailto),
        slow=job.options.slow,
        pause_after=job.options.pause_after or 0,
        expires=slot + job.delay + deadline if deadline and origin not in ("backfill", "retry") else None,
    )


@lru_cache(maxsize=256)
def iso_slot(slot: float, zone: str) -> str:
    return datetime.fromtimestamp(slot, parse_zone(zone)).isoformat(timespec="seconds")


def newest_first(records: Iterable[RunRecord]) -> list[RunRecord]:
    return sorted(records, key=lambda record: (record.created, record.slot), reverse=True)


def derived_id(*parts: object) -> str:
    """Return an id that is shaped like a UUID, and is the same for whoever derives it."""
    text = digest(*parts, length=32)
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def random_id() -> str:
    return derived_id(secrets.token_hex())


class Run(Struct, frozen=True):
    """A run as users see it: in go(), from the API and as JSON."""

    id: str
    job: str
    slot: datetime
    state: State
    reason: str
    attempts: int
    exit_code: int | None
    started: datetime | None
    finished: datetime | None
    origin: Origin
    #: How many slots a slot range stands for, and the last of them.
    count: int
    last_slot: datetime
    worker: str | None
    result: Any
    #: The last attempt's output, where it was asked for.
    output: str | None = None
    #: This is None unless its job has `wait=children`.
    children: Children | None = None

    @classmethod
    def of(cls, record: RunRecord, output: str | None = None) -> "Run":
        zone = parse_zone(record.zone)
        return cls(
            record.id,
            record.job,
            datetime.fromtimestamp(record.slot, zone),
            record.state,
            record.reason or (f"waiting for the lock {record.lock}" if record.awaits_lock else ""),
            record.attempts,
            record.exit_code,
            datetime.fromtimestamp(record.started, zone) if record.started else None,
            datetime.fromtimestamp(record.finished, zone) if record.finished else None,
            record.origin,
            record.count,
            datetime.fromtimestamp(record.last_slot, zone),
            record.tries[-1].worker if record.tries else None,
            msgspec.json.decode(record.result) if record.result else None,
            output,
            record.children.counts if record.children else None,
        )

    @property
    def attempt(self) -> int:
        """The number of the attempt under way, from 1."""
        return self.attempts

    @property
    def done(self) -> bool:
        return self.state not in UNFINISHED
