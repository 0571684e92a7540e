"""The dispatcher reads cursors ahead, builds their claims, and claims each slot on time. Any number may run."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from celery_crontab.beat.planner import Planner
from celery_crontab.beat.sources.registry import Registry
from celery_crontab.beat.sources.steps import EntrySteps
from celery_crontab.broker.sender import Claimed, Plan, RunSender
from celery_crontab.store.clock import Clock
from celery_crontab.store.connection import BATCH, Row
from celery_crontab.store.definitions import Cursor
from celery_crontab.store.nodes import Node
from celery_crontab.store.results import DispatchResult
from celery_crontab.text import plural

log = logging.getLogger("celery_crontab")

#: Claims are built this many seconds ahead, which is enough for 100,000 jobs that are due together.
HORIZON = 45

#: The time between heartbeats: when idle, at the least, and at the most however busy the dispatcher is.
_IDLE_HEARTBEAT, _SHORTEST_HEARTBEAT, _LONGEST_HEARTBEAT = 0.25, 0.02, 1.0
#: Work that can wait is done in pieces of about this many seconds, and not that close to a slot.
_SLICE = 0.004
#: The dispatcher rests for this long after a burst, because on a small machine the workers need its core.
_REST_AFTER_BURST = 0.02
_BATCHES_PER_STEP = 10


class Dispatcher:
    def __init__(
        self,
        sender: RunSender,
        describe: Callable[[], Node],
        on_damage: Callable[[], None],
        entry_steps: EntrySteps | None = None,
    ) -> None:
        self._sender, self._store = sender, sender.store
        self._describe, self._on_damage = describe, on_damage
        self._entry_steps = entry_steps or EntrySteps(sender.store, Registry())
        self._planner = Planner(sender, self._entry_steps)
        self._clock = Clock()
        # Other beats take the second subscription as a sign that this process is still there.
        self._wakeups = self._store.redis.subscribe("wake", f"node:{describe().name}")
        self._claimed: deque[Claimed] = deque()
        self._last_heartbeat = self._next_heartbeat = self._next_read = -math.inf
        #: Where reading ahead has got to, the jobs' and the entries' revisions when it began, and their latest ones.
        self._position: Row | None = None
        self._read_revision = self._revision = ("", 0)
        #: Where the last page of overdue cursors ended, if the planner took up few of them.
        self._overdue_position: Row | None = None
        self._has_more_overdue = False

    def step(self) -> float:
        """Do one short piece of the most urgent work, or sleep until there is some."""
        now = self._clock.now()
        if abs(now - self._last_heartbeat) > _LONGEST_HEARTBEAT:
            self._heartbeat()
        elif self._next_slot <= now:
            self._claim_due(now)
        elif self._claimed:
            self._plan_following(*self._claimed.popleft())
        elif not self._prepare(now):
            self._sleep(now)
        return 0

    def close(self) -> None:
        self._wakeups.close()

    @property
    def _next_slot(self) -> float:
        return min(self._planner.first_built, self._planner.first_unbuilt)

    def _claim_due(self, now: float) -> None:
        claimed = self._sender.claim_batches(self._due_batches(now))
        self._claimed += claimed
        if claimed and self._next_slot > now + _IDLE_HEARTBEAT and not self._has_more_overdue:
            time.sleep(_REST_AFTER_BURST)

    def _due_batches(self, now: float) -> Iterator[list[Plan]]:
        for _ in range(_BATCHES_PER_STEP):
            # After a start, an outage or a late change, some claims have not been built ahead.
            if self._planner.first_unbuilt <= min(self._planner.first_built, now):
                self._build(through=now, most=BATCH // 5)
            if not (plans := self._planner.take_due(now, BATCH)):
                return
            yield plans

    def _plan_following(self, plans: Sequence[Plan], results: list[DispatchResult]) -> None:
        """Log a batch of claims and plan their jobs' next slots. This waits until the whole burst is out."""
        now, sent, crossing = self._clock.now(), [], []
        for plan, result in zip(plans, results, strict=True):
            job, version, _ = plan.cursor
            if job.from_celery:
                self._entry_steps.note_claim(plan.cursor, result)
            if result is DispatchResult.CROSSES_PAUSE:
                crossing.append(plan.cursor)
            elif result in (DispatchResult.CHANGED, DispatchResult.MISTIMED):
                self._next_heartbeat = min(self._next_heartbeat, self._clock.now() + _SHORTEST_HEARTBEAT)
            elif plan.next_slot is not None and plan.next_slot + job.delay <= now + HORIZON:
                self._planner.add(Cursor(job, version, plan.next_slot + job.delay), now)
            if result in (DispatchResult.ENQUEUED, DispatchResult.PUBLISHING):
                sent.append(job.name)
        periods = self._store.jobs.pause_periods([cursor.job.id for cursor in crossing])
        for cursor, pauses in zip(crossing, periods, strict=True):
            self._planner.add(cursor, now, pauses)
        if sent:
            log.info("Sent %s", ", ".join(sent) if len(sent) <= 10 else plural(len(sent), "run"))

    def _prepare(self, now: float) -> bool:
        """Do a piece of the work that gives way to a slot that is about to come. Return whether there was any."""
        planner = self._planner
        has_time = now < planner.first_built - _SLICE
        if self._next_heartbeat <= (now if has_time else now - _SHORTEST_HEARTBEAT):
            self._heartbeat()
        elif has_time and self._next_read <= now < planner.first_unbuilt - 0.5:
            self._read_ahead(now)
        elif planner.first_unbuilt < math.inf:
            self._build(until=min(now + _SLICE, planner.first_built))
        else:
            return planner.sort()
        return True

    def _build(self, through: float = math.inf, until: float = math.inf, most: int = BATCH) -> None:
        for _ in range(most):
            self._planner.build_next(self._clock.now())
            first = self._planner.first_unbuilt
            if first == math.inf or first > through or self._clock.now() >= until:
                return

    def _heartbeat(self) -> None:
        """Report this beat, set the clock, and take up the cursors that have come due without being read ahead."""
        if self._last_heartbeat == -math.inf:
            self._store.redis.preload("claim")
        reply = self._store.nodes.heartbeat(self._describe())
        self._clock.set(reply.now)
        now = self._last_heartbeat = reply.now
        self._revision = reply.revision, self._entry_steps.registry.revision
        if reply.damaged:
            self._on_damage()
        self._has_more_overdue = reply.first_due <= now and self._take_up_overdue(now)
        unplanned = reply.first_due if reply.first_due < self._planner.first_built else math.inf
        soonest = max(min(unplanned, now + _IDLE_HEARTBEAT), now + _SHORTEST_HEARTBEAT)
        self._next_heartbeat = self._clock.now() + _SLICE if self._has_more_overdue else soonest
        self._next_read = min(self._next_read, now + 1)

    def _take_up_overdue(self, now: float) -> bool:
        """Give the planner a page of overdue cursors, and return whether it should get another at once.

        Entries that only another beat has may fill a whole page. The next page then starts after them.
        """
        cursors, end = self._store.jobs.due(now, self._overdue_position)
        is_full, taken = len(cursors) == BATCH, sum(self._planner.add(cursor, now) for cursor in cursors)
        self._overdue_position = end if is_full and taken < BATCH // 2 else None
        return is_full and taken > 0

    def _read_ahead(self, now: float) -> None:
        """Read the next cursors within the horizon. Start again from the first if a job or the clock has changed."""
        cursors, end = self._store.jobs.due(now + HORIZON, self._position, BATCH // 2)
        for cursor in cursors:
            self._planner.add(cursor, now)
        if end:
            self._position = end
        elif self._revision != self._read_revision or (self._position and self._position.score > now + HORIZON + 1):
            self._read_revision, self._position, self._next_read = self._revision, None, now + _IDLE_HEARTBEAT
        else:
            self._next_read = now + 1

    def _sleep(self, now: float) -> None:
        slot = self._planner.first_built
        until = min(self._next_heartbeat, self._next_read, slot - _SLICE)
        if slot - now <= _SLICE:  # A socket's timeout is too coarse for the last moments.
            time.sleep(slot - now)
        elif self._wakeups.receive(min(max(until - now, 0.001), _IDLE_HEARTBEAT)) is not None:
            while self._wakeups.receive(0) is not None and self._clock.now() < until:
                pass
            self._next_heartbeat = min(self._next_heartbeat, self._last_heartbeat + _SHORTEST_HEARTBEAT)
