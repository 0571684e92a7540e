"""The main process's side of a task's own message. It decides before rate limits, signals and result writes."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from celery_crontab.broker.header import HEADER, RunHeader
from celery_crontab.broker.messages import Message, task_fields
from celery_crontab.broker.publisher import RUN_TASK
from celery_crontab.broker.queues import SHARED_FOR
from celery_crontab.compat.celery import has_request, revoke_here
from celery_crontab.errors import Unavailable, did_you_mean
from celery_crontab.project import Project
from celery_crontab.runs.records import random_id
from celery_crontab.store.messages import Delivery, Hold, Receipt
from celery_crontab.text import printable

log = logging.getLogger("celery_crontab")

#: After Redis fails, messages pass unchecked for this long, so that the worker's other tasks aren't held up.
_PAUSE_AFTER_OUTAGE = 10


class _Held(NamedTuple):
    hold: Hold
    #: None once the connection that delivered it has closed.
    message: Any


class Receiver:
    def __init__(self, project: Project, worker: str, is_observed: Callable[[Any], bool]) -> None:
        """`is_observed` tells whether anything would notice a message of a task on its way to the pool."""
        self._project, self._worker, self._is_observed = project, worker, is_observed
        self._held: dict[str, _Held] = {}
        self._paused_until = 0.0
        self._resending_store: str | None = None

    def receive(self, message: Any) -> bool:
        """Return whether Celery should go on to handle the message. If not, it has been acknowledged."""
        header, fields = RunHeader.parse(message.headers[HEADER]), _fields_of(message)
        if not (header and fields and self._project.settings.redis_url):
            return _untrack(message)
        task_id, task = fields["id"], self._project.app.tasks.get(fields["task"])
        is_part = task_id != header.task_id
        if is_part and header.publisher != "replace":
            return _untrack(message)
        can_wait = self._can_leave_to_pool(message, header, fields, task)
        receipt = Receipt.ACCEPT if can_wait else self._ask_store(message, header, task, is_part)
        if receipt is Receipt.REVOKE and (is_part or task_id == header.run):  # other ids may be used for each slot
            revoke_here(task_id)
            return _untrack(message)
        if receipt is Receipt.UNTRACKED:
            return _untrack(message)
        if receipt is not Receipt.ACCEPT or (task is None and not is_part and self._refuse(header, fields["task"])):
            message.ack()
            return False
        self._held[task_id] = _Held(Hold(header.run, header.dispatch, is_part), message)
        if not is_part:  # Celery copies the request's headers to a retry, which starts the next attempt
            following = header._replace(dispatch=header.dispatch + 1, publisher="retry")
            message.headers = message.headers | {HEADER: str(following)}
        return True

    def note_queues(self, queues: list[str]) -> None:
        """Record them as this project's, and learn whether a message that is lost from them would be sent again."""
        known, now = self._project.store.messages.queues(own=queues), self._project.store.now()
        is_shared = any(known.shared_at.get(queue, 0) > now - SHARED_FOR for queue in queues)
        can_resend = self._project.app.conf.worker_enable_remote_control and not is_shared
        self._resending_store = known.store_id if can_resend else None

    def can_be_resent(self, message: Any) -> bool:
        """Whether a beat would make up for this message if the worker died before starting it."""
        name = message.headers.get("task")
        if name == RUN_TASK or HEADER not in message.headers:
            return bool(name == RUN_TASK)
        header, task = RunHeader.parse(message.headers[HEADER]), self._project.app.tasks.get(name)
        return bool(header and self._beat_would_resend(header, task))

    def renew_holds(self) -> None:
        """Tell beats which messages are still here: prefetched, delayed or rate-limited. They aren't sent again."""
        holds = []
        for task_id, held in self._held.copy().items():
            if (held.message and not held.message.acknowledged) or (held.hold.is_part and has_request(task_id)):
                holds.append(held.hold)
            elif self._held.get(task_id) is held:
                del self._held[task_id]
        self._project.store.messages.hold(holds)

    def on_disconnected(self) -> None:
        """Celery forgets the messages that it hasn't started, and the broker delivers them again."""
        self._held.update({task_id: held._replace(message=None) for task_id, held in self._held.copy().items()})

    def _beat_would_resend(self, header: RunHeader, task: Any) -> bool:
        is_ours = header.publisher == "crontab" and header.store == self._resending_store
        return bool(is_ours and task and not task.acks_late)

    def _can_leave_to_pool(self, message: Any, header: RunHeader, fields: dict[str, Any], task: Any) -> bool:
        """The start of an attempt also lets only one message through, so asking Redis here can often be saved."""
        is_timed = fields.get("eta") or fields.get("expires")
        may_be_repeated = message.delivery_info.get("redelivered") or has_request(fields["id"])
        if is_timed or may_be_repeated or fields["id"] != header.run:
            return False
        return self._beat_would_resend(header, task) and not self._is_observed(task)

    def _ask_store(self, message: Any, header: RunHeader, task: Any, is_part: bool) -> Receipt:
        if time.monotonic() < self._paused_until:
            return Receipt.ACCEPT  # the start of the attempt still lets only one message through
        from_celery, acks_late = header.publisher != "crontab", bool(task and task.acks_late and not is_part)
        delivery = Delivery(
            header.store,
            header.run,
            header.dispatch,
            from_celery=from_celery,
            in_replacement=header.publisher == "replace",
            is_part=is_part,
            redelivered=bool(message.delivery_info.get("redelivered")),
            acks_late=acks_late,
            requeued_if_lost=acks_late and bool(task.reject_on_worker_lost),
            message=Message.received(message).encode() if from_celery and not is_part else None,
        )
        try:
            return self._project.store.messages.receive(delivery)
        except Unavailable:
            self._paused_until = time.monotonic() + _PAUSE_AFTER_OUTAGE
            return Receipt.ACCEPT

    def _refuse(self, header: RunHeader, name: str) -> bool:
        """Leave an unknown task to another worker. Return False once the run has failed, so that Celery reports it."""
        settings, store, token = self._project.settings, self._project.store, random_id()
        known = {task for task in self._project.app.tasks if not task.startswith(("celery.", "celery_crontab."))}
        reason = f"refused: this worker has no Celery task named {printable(name)}{did_you_mean(name, known)}"
        with suppress(Unavailable):  # a beat then sends the message again
            if started := store.runs.start(header.run, header.dispatch, token, self._worker, settings.lease):
                if not started.record.refused_since:
                    log.warning("%s was %s", printable(started.record.job), reason)
                return store.runs.decline(header.run, token, reason, settings.refuse_after) != "failed"
        return True


def _fields_of(message: Any) -> dict[str, Any] | None:
    with suppress(Exception):  # Celery reports a body that can't be decoded
        return task_fields(message.headers, None) or task_fields(None, message.payload)
    return None


def _untrack(message: Any) -> bool:
    """Let the message run as an ordinary task. The broker's own copy of the headers is left as it is."""
    message.headers = {name: value for name, value in message.headers.items() if name != HEADER}
    return True
