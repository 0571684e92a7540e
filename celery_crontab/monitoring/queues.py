"""Telling whether a queue is stuck. Both `status` and the alerts use this rule, each with its own time limits."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from celery_crontab.runs.lifecycle import Stage
from celery_crontab.runs.records import RunRecord
from celery_crontab.store import Store
from celery_crontab.store.connection import batches
from celery_crontab.store.nodes import Node
from celery_crontab.text import format_duration, plural

#: A run may be sent again once while it sits in a busy worker's prefetch buffer.
_USUAL_SENDS = 2


class WaitLimits(NamedTuple):
    """How many seconds a run may wait in its queue before that is a problem."""

    #: When no live worker consumes the queue.
    no_consumer: float
    #: When the queue's workers have taken nothing from it.
    stalled: float
    #: However the queue moves.
    moving: float = math.inf


def stuck_runs(
    store: Store, runs: Iterable[RunRecord], nodes: list[Node], now: float, limits: WaitLimits
) -> Iterator[tuple[RunRecord, str]]:
    """Yield each run that has waited too long, with text such as "waited 30s in queue slow: no worker consumes it"."""
    consumers = Counter(queue for node in nodes if node.is_live(now) for queue in node.queues)
    read_progress = cache(lambda: (store.runs.queues_moved(), store.runs.last_taken()))
    for run in runs:
        replaced_since = None if run.attempts or not run.dispatched_at else run.replaced_since
        waited = now - (replaced_since or run.dispatched_at or now)
        if not run.waiting or waited <= min(limits):
            continue
        moved, last_taken = read_progress()
        stalled_for, workers = min(waited, now - moved.get(run.queue, 0)), consumers[run.queue]
        if run.stage is Stage.PUBLISHING and run.sends > 1 and waited > limits.no_consumer:
            cause = "its message has not reached the broker"
        elif not workers and stalled_for > limits.no_consumer:
            cause = "no worker consumes it"
        elif waited > limits.stalled and _was_overtaken(run, last_taken, now):
            cause = "later runs have started, so its message seems to be lost"
        elif stalled_for > limits.stalled:
            cause = "its workers start nothing from it"
        elif run.sends > _USUAL_SENDS and waited > limits.stalled * 2:
            cause = f"its message was sent {run.sends} times, and no worker has started it"
        elif replaced_since and waited > limits.stalled * 2:
            cause = "each run is replaced by the next before a worker reaches it"
        elif waited > limits.moving:
            cause = f"its {plural(workers, 'worker')} can't keep up"
        else:
            continue
        yield run, f"waited {format_duration(round(waited))} in queue {run.queue}: {cause}"


def _was_overtaken(run: RunRecord, last_taken: dict[tuple[str, int], float], now: float) -> bool:
    """Only a task's own message may be impossible to send again. One that a worker holds is not lost."""
    if not (run.own_message and run.sent) or (run.held_until or 0) > now:
        return False
    return last_taken.get((run.queue, run.queue_priority), 0) > max(run.sent, run.dispatched_at or 0) + 1


def expiring_jobs(store: Store, nodes: list[Node], now: float) -> Iterator[tuple[RunRecord, str]]:
    """Yield the last run of each job whose runs expire in their queue, with the cause. These never wait for long."""
    consumed = {queue for node in nodes if node.is_live(now) for queue in node.queues}
    for batch in batches(store.runs.expiries().items()):
        ids = [id for id, _ in batch]
        for (_, count), run, pause_end in zip(batch, store.runs.last(ids), store.jobs.paused_until(ids), strict=True):
            if not run or run.state != "missed" or pause_end > now:
                continue
            if run.queue not in consumed:
                yield run, f"its last run expired in queue {run.queue}: no worker consumes it"
            elif count > 1:
                yield run, f"its last {count} runs expired in queue {run.queue} before a worker reached them"
