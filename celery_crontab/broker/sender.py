"""Claim, then send: a run is stored first, and only whoever stored it publishes its message.

A message is built before its slot if no code can observe that. When the broker is the store's own Redis, the store's
script then pushes it. Any other message is published afterwards, and a rescuer dispatches the run again if that is
never confirmed.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from celery_crontab.errors import Unavailable
from celery_crontab.jobs.job import Job
from celery_crontab.runs.catchup import Step, split_range
from celery_crontab.runs.records import RunRecord
from celery_crontab.store import Store
from celery_crontab.store.definitions import Cursor
from celery_crontab.store.results import DispatchResult
from celery_crontab.store.transitions import Commands, Dispatch, PackedClaim, pack_claim
from celery_crontab.text import printable, redact

log = logging.getLogger("celery_crontab")

SENT = "it was sent, but no worker of this project took it, so its outcome is not tracked"
#: A run whose message cannot be built or published is tried again after this many seconds.
RETRY_SEND_AFTER = 10

T = TypeVar("T")
JobRun = tuple[Job, RunRecord]


class Route(NamedTuple):
    queue: str
    external: bool = False
    own_message: bool = False
    app_priority: int = 0


class Broker(Protocol):
    """Each method raises Unavailable for an outage. Any other exception concerns only that job or queue."""

    def route(self, job: Job) -> Route: ...

    def build(self, job: Job, record: RunRecord) -> Commands:
        """Return the commands that publish a routed run's message, if the store's scripts can run them."""

    def build_separately(self, job: Job, record: RunRecord) -> Commands:
        """Return the same for `publish_built`, if the broker is not the store's Redis."""

    def publish_built(self, messages: Sequence[list[tuple[Any, ...]]]) -> list[bool]:
        """Publish them together, and return whether the broker took each one."""

    def publish(self, job: Job, record: RunRecord) -> None:
        """Publish a message of the generic task."""

    def send_tasks(self, runs: Sequence[JobRun]) -> None:
        """Send tasks' own messages, for the first time or again, and record what became of each."""

    def is_empty(self, queue: str) -> bool: ...

    def is_ours(self, queue: str, since: float) -> bool:
        """Whether only workers that report to this project can have taken a message that was sent at this time."""


class Plan(Struct, gc=False):
    """A claim that is ready for its slot."""

    cursor: Cursor
    claim: PackedClaim
    next_slot: float | None
    #: The run, if its message has to be published after the claim, and that message if it has been built.
    unsent: RunRecord | None
    message: Commands = None


class Claimed(NamedTuple):
    plans: Sequence[Plan]
    results: list[DispatchResult]


class RunSender:
    def __init__(self, store: Store, broker: Broker) -> None:
        self.store, self.broker = store, broker

    def plan(self, cursor: Cursor, step: Step, now: float) -> Plan:
        run, commands = self._prepare(cursor.job, step.run) if step.run else (None, None)
        claim = pack_claim(cursor, step._replace(run=run), commands, now)
        plan = Plan(cursor, claim, step.next_slot, None if commands else run)
        if run and commands is None and not (run.blocked or run.not_before or run.send_error):
            with suppress(Exception):  # It is built again after the claim, and the error is then recorded.
                plan.message = self.broker.build_separately(cursor.job, run)
        return plan

    def claim(self, plans: Sequence[Plan], early: bool = False) -> list[DispatchResult]:
        """Claim slots, and send the runs of those that this caller wins."""
        return self.claim_batches([plans], early)[0].results if plans else []

    def claim_batches(self, batches: Iterable[Sequence[Plan]], early: bool = False) -> list[Claimed]:
        """Like `claim`. It takes no further batch after one whose messages have to be published afterwards."""
        taken = []

        def claims() -> Iterator[list[PackedClaim]]:
            for plans in batches:
                taken.append(plans)
                yield [plan.claim for plan in plans]
                if any(plan.unsent for plan in plans):
                    return

        claimed = list(map(Claimed, taken, self.store.runs.claim(claims(), early)))
        if claimed and DispatchResult.PUBLISHING in claimed[-1].results:
            won = _to_publish(*claimed[-1])
            unbuilt = [plan for plan in won if not plan.message] + self._publish_built(won)
            self._send([(plan.cursor.job, plan.unsent) for plan in unbuilt if plan.unsent])
        return claimed

    def create(self, job: Job, record: RunRecord) -> DispatchResult:
        """Create a run outside its job's schedule, and send it."""
        run, commands = self._prepare(job, record)
        result = self.store.runs.create(job, run, commands)
        if result is DispatchResult.ENQUEUED and run.external:  # There may be no beat to end the run.
            self.store.runs.close([run], "sent", SENT)
        try:
            self._send(_to_publish([(job, run)], [result]))
        except Unavailable as error:
            log.warning("The run of %s is stored, and a beat will send it: %s", job.name, error)
        return result

    def dispatch(self, runs: Sequence[JobRun]) -> None:
        """Send waiting runs. The store decides whether something still holds a run back."""
        ready, errors, resends = [], [], []
        for job, record in runs:
            if record.own_message and record.dispatched_at:
                resends.append((job, record))
                continue
            first, rest = split_range(job, record)
            run, commands = self._prepare(
                job, replace(first, blocked=False, not_before=None, send_error=None, sent=None)
            )
            if run.send_error:
                errors.append((record, run.send_error))
            else:
                ready.append((job, Dispatch(record, run, commands, rest)))
        self.store.runs.defer(errors, RETRY_SEND_AFTER)
        results = self.store.runs.dispatch([dispatch for _, dispatch in ready])
        self._send([(job, dispatch.run) for job, dispatch in _to_publish(ready, results)])
        if resends:
            self.broker.send_tasks(resends)

    def _prepare(self, job: Job, record: RunRecord) -> tuple[RunRecord, Commands]:
        """Return a routed copy of the run, and its message if that can be built now."""
        try:
            queue, external, own_message, app_priority = self.broker.route(job)
            if record.children and record.children.retry_of:  # It sends stored messages, and not the job's task.
                external = own_message = False
            run = replace(record, queue=queue, external=external, own_message=own_message, app_priority=app_priority)
            return run, None if run.blocked or run.not_before else self.broker.build(job, run)
        except Unavailable:
            raise
        except Exception as error:
            return replace(record, send_error=describe_send_error(job.name, error)), None

    def _publish_built(self, plans: Sequence[Plan]) -> list[Plan]:
        """Publish the messages that were built ahead, and return the plans of those that the broker refused."""
        if not (built := [plan for plan in plans if plan.message]):
            return []
        taken = self.broker.publish_built([plan.message or [] for plan in built])
        self.store.runs.confirm([plan.unsent for plan in compress(built, taken) if plan.unsent])
        return [plan for plan, was_taken in zip(built, taken, strict=True) if not was_taken]

    def _send(self, unsent: Sequence[JobRun]) -> None:
        if tasks := [(job, record) for job, record in unsent if record.own_message]:
            self.broker.send_tasks(tasks)
        self._publish([(job, record) for job, record in unsent if not record.own_message])

    def _publish(self, runs: Sequence[JobRun]) -> None:
        published, errors = [], []
        try:
            for job, record in runs:
                try:
                    self.broker.publish(job, record)
                    published.append(record)
                except Unavailable:
                    raise
                except Exception as error:
                    errors.append((record, describe_send_error(job.name, error)))
        finally:
            self.store.runs.confirm(published)
            self.store.runs.defer(errors, RETRY_SEND_AFTER)


def _to_publish(items: Sequence[T], results: Sequence[DispatchResult]) -> list[T]:
    """Return the items whose messages the store has left to this caller."""
    return [item for item, result in zip(items, results, strict=True) if result is DispatchResult.PUBLISHING]


def describe_send_error(job: str, error: Exception) -> str:
    """Log why a job's message cannot be sent, and return the cause for its run's record."""
    cause = printable(redact(f"{type(error).__name__}: {error}"))[:500]
    log.error("Can't send the message of %s: %s", printable(job), cause)
    return cause
