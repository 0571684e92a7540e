"""Whose workers consume each queue. That decides whether a task is tracked, and whether it may be sent twice."""

import logging
import math
import time
from typing import Any, NamedTuple

from celery_crontab.broker.connection import BrokerConnection
from celery_crontab.compat.celery import broadcast_on
from celery_crontab.errors import Unavailable
from celery_crontab.store import Store
from celery_crontab.store.messages import KnownQueues
from celery_crontab.text import redact

log = logging.getLogger("celery_crontab")

_READ_EVERY = 1
#: The shortest time between inspections of the workers, and the time between them while some worker is not ours.
_INSPECTION_GAP, _INSPECT_EVERY = 5, 60
#: A queue counts as shared for this long after another worker was seen on it, since a busy one may not reply.
SHARED_FOR = 600


class _Knowledge(NamedTuple):
    now: float
    queues: KnownQueues
    tasks: set[str]
    #: The queues of live workers that have the released version, which can't track a task's own message.
    older_workers: set[str]


class Queues:
    def __init__(self, connection: BrokerConnection, store: Store) -> None:
        self._app, self._store, self._messages = connection.app, store, store.messages
        self._connection = connection.another()
        self._knowledge: _Knowledge | None = None
        self._next_read, self._inspected_at = 0.0, -math.inf
        self._inspected_with: set[str] | None = None
        self._found_others = self._inspection_failed = False

    @property
    def store_id(self) -> str:
        return self._known().queues.store_id

    def is_external(self, task: str, queue: str) -> bool:
        """Whether the queue belongs to someone else. One that is in doubt is tracked until an inspection settles it."""
        known = self._known()
        if queue in known.queues.own:
            return False
        expected = task in self._app.tasks or task in known.tasks or queue == self._app.conf.task_default_queue
        return not (queue and expected) or queue in known.queues.shared_at

    def has_older_workers(self, queue: str) -> bool:
        return queue in self._known().older_workers

    def workers_lack(self, task: str) -> bool:
        known = self._known().tasks
        return bool(known) and task not in known

    def is_own(self, queue: str) -> bool:
        return queue in self._known().queues.own

    def is_unconsumed(self, queue: str, task: str) -> bool:
        """Whether a task of our workers went to a queue on which no inspection has ever found a worker."""
        known = self._known()
        is_known_queue = queue in known.queues.own or queue in known.queues.shared_at or queue in known.older_workers
        return self.can_inspect and bool(queue) and task in known.tasks and not is_known_queue

    def drops_duplicates(self, queue: str) -> bool:
        """Whether only our workers consume the queue, as far as is known without inspecting them."""
        known = self._known()
        is_shared = known.queues.shared_at.get(queue, 0) > known.now - SHARED_FOR or queue in known.older_workers
        return queue in known.queues.own and not is_shared

    @property
    def can_inspect(self) -> bool:
        return self._has_remote_control and not self._inspection_failed

    @property
    def _has_remote_control(self) -> bool:
        return self._connection.driver in ("redis", "amqp") and bool(self._app.conf.worker_enable_remote_control)

    def is_shared(self, queue: str, since: float) -> bool:
        """Whether a worker that doesn't track runs may have taken a message that was sent at this time."""
        if self._has_remote_control and time.monotonic() > self._inspected_at + _INSPECTION_GAP:
            self._inspect()
        return self._known().queues.shared_at.get(queue, 0) > since - SHARED_FOR or self.has_older_workers(queue)

    def watch(self) -> float:
        """A beat's service. It inspects the workers when they change, since one that has left can't be asked."""
        if self._knowledge and self._has_remote_control:  # otherwise no job is a task
            is_due = self._found_others and time.monotonic() > self._inspected_at + _INSPECT_EVERY
            if is_due or self._tracking_workers() != self._inspected_with:
                self._inspect()
                return _INSPECTION_GAP
        return _INSPECTION_GAP if self._knowledge else 1

    def _inspect(self) -> None:
        """Ask all workers for their queues, and note those of the workers that aren't ours."""
        ours = self._tracking_workers()
        replies = self._ask_workers()
        ours |= self._tracking_workers()  # one may have started meanwhile
        theirs = [queues for reply in replies for name, queues in reply.items() if name not in ours]
        shared = {queue["name"] for queues in theirs if isinstance(queues, list) for queue in queues}
        self._messages.queues(shared=shared)
        self._next_read, self._inspected_at = 0, time.monotonic()
        self._inspected_with, self._found_others = ours, bool(shared)

    def _ask_workers(self) -> list[dict[str, Any]]:
        try:
            with self._connection.opened() as connection:
                replies = broadcast_on(self._app, connection, "active_queues")
        except Unavailable:
            raise
        except Exception as error:
            if not self._inspection_failed:
                log.warning("Can't ask the workers for their queues, so no task is sent twice: %s", redact(str(error)))
            self._inspection_failed = True
            return []
        self._inspection_failed = False
        return replies

    def _tracking_workers(self) -> set[str]:
        return {node.name for node in self._store.nodes.all() if node.own_messages}

    def _known(self) -> _Knowledge:
        if self._knowledge is None or time.monotonic() > self._next_read:
            nodes, now = self._store.nodes, self._store.now()
            older = [node for node in nodes.all() if node.is_live(now) and not node.own_messages]
            queues = {queue for node in older for queue in node.queues}
            self._knowledge = _Knowledge(now, self._messages.queues(), nodes.known_tasks(), queues)
            self._next_read = time.monotonic() + _READ_EVERY
        return self._knowledge
