"""Tasks' own messages: storing one before it is published, and deciding what a worker does when it receives one.

The `messages` hash holds, for each such run that hasn't ended: the `message` and its `dispatch`; the queue that its job
was `routed_to` at the time; the dispatch that was last `published`; and the `sender` who has it `reserved_for` a
dispatch and `reserved_until` a time, with the number of `reservations` so far.
"""

import secrets
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from celery_crontab.runs.lifecycle import Transition
from celery_crontab.runs.records import RunRecord, State
from celery_crontab.store.connection import Connection, batches
from celery_crontab.store.encoding import decoder
from celery_crontab.store.results import ChangeResult
from celery_crontab.store.runs import RunStore
from celery_crontab.store.transitions import STAGES, Commands

#: A worker's hold on a message lasts this many seconds unless it is renewed.
HOLD_FOR = 8

_KEEP_QUEUES = 30 * 86400


class Reservation(Struct):
    """The right to build and publish a run's message, with what is known about it."""

    now: float
    #: Whether the broker may already have had a message for this dispatch.
    published: bool
    #: Whether nobody has tried to build it before.
    is_first: bool
    #: Whether the stored message is that of this dispatch, and not of an earlier one.
    is_current: bool
    message: str | None = None
    routed_to: str | None = None


class StoredMessage(Struct, omit_defaults=True):
    id: str
    dispatch: int
    token: str
    message: str
    queue: str
    routed_to: str
    external: bool
    eta: float | None = None
    expires: float | None = None
    app_priority: int = 0
    #: With these, the script also publishes the message.
    commands: Commands = None


class Delivery(Struct, omit_defaults=True):
    """A message that a worker has received."""

    store: str
    run: str
    dispatch: int
    #: Whether Celery published it, for a retry or a replacement.
    from_celery: bool = False
    in_replacement: bool = False
    #: Whether it is one of the tasks that come before the last one in a replacement.
    is_part: bool = False
    redelivered: bool = False
    acks_late: bool = False
    requeued_if_lost: bool = False
    #: The message itself, if no sender has stored it.
    message: str | None = None


class Receipt(StrEnum):
    ACCEPT = "accept"
    #: It is a duplicate, or its dispatch has been invalidated.
    DROP = "drop"
    #: Its run was cancelled or missed.
    REVOKE = "revoke"
    #: It belongs to no unfinished run of this project, and runs as an ordinary task.
    UNTRACKED = "untracked"


class Hold(Struct, frozen=True):
    run: str
    dispatch: int
    is_part: bool


class KnownQueues(NamedTuple):
    store_id: str
    #: The queues that our workers consume, or have consumed in the last month.
    own: set[str]
    #: By queue, when a worker that doesn't track our runs was last seen to consume it.
    shared_at: dict[str, float]


_decode_reservation = decoder(Reservation)


class MessageStore:
    def __init__(self, redis: Connection, runs: RunStore) -> None:
        self._redis, self._runs = redis, runs

    def reserve(self, records: Sequence[RunRecord], token: str, seconds: float) -> list[Reservation | None]:
        """A run gets none if it has moved on, a worker holds its message, or another sender has reserved it."""
        runs = [{"id": record.id, "dispatch": record.dispatch, "sent": record.sent} for record in records]
        inputs = {"runs": runs, "token": token, "seconds": seconds, "stages": STAGES[Transition.STORE_MESSAGE]}
        return list(map(_decode_reservation, self._redis.script("reserve_messages", **inputs))) if runs else []

    def store(self, messages: Sequence[StoredMessage]) -> list[bool]:
        """Return whether the caller may publish each one."""
        name = Transition.STORE_MESSAGE
        results = self._redis.results(name, ChangeResult, messages=messages, stages=STAGES[name]) if messages else []
        return [result is ChangeResult.APPLIED for result in results]

    def release(self, records: Sequence[RunRecord], token: str) -> None:
        """The caller could not publish these messages."""
        if ids := [record.id for record in records]:
            self._redis.script("release_messages", ids=ids, token=token)

    def receive(self, delivery: Delivery) -> Receipt:
        name = Transition.RECEIVE
        return self._redis.results(name, Receipt, delivery=delivery, seconds=HOLD_FOR, stages=STAGES[name])[0]

    def hold(self, holds: Iterable[Hold]) -> None:
        for batch in batches(holds):
            self._redis.script("hold", holds=batch, seconds=HOLD_FOR, stages=STAGES[Transition.STORE_MESSAGE])

    def close_run(self, run: str, dispatch: int, state: State, reason: str) -> None:
        if (record := self._runs.get(run)) and record.dispatch == dispatch:
            self._runs.close([record], state, reason)

    def take_failed(self, before: float, size: int) -> list[RunRecord]:
        """Return some runs whose tasks may have left no result. Each goes to one caller, and only once."""
        ids = self._redis.call("ZRANGEBYSCORE", "failed-tasks", "-inf", before, "LIMIT", 0, size)
        taken = [id for id in ids if self._redis.call("ZREM", "failed-tasks", id)]
        return [record for record in self._runs.get_many(taken) if record]

    def queues(self, own: Iterable[str] = (), shared: Iterable[str] = ()) -> KnownQueues:
        """Return what is known of the queues, after noting that these have just been seen to be own or shared."""
        inputs = {"own": list(own), "shared": list(shared), "keep": _KEEP_QUEUES, "new_id": secrets.token_hex(4)}
        store_id, ours, times = self._redis.script("queues", **inputs)
        shared_at = {name.decode(): float(at) for name, at in zip(times[::2], times[1::2], strict=True)}
        return KnownQueues(store_id.decode(), {name.decode() for name in ours}, shared_at)
