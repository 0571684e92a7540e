"""Sending a task's own message: reserve it, build it once, store it, and then publish it.

A worker that doesn't track our runs can't drop a duplicate, so a message is sent again only if no such worker can
have taken it. docs/tasks.md has the rules.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from celery_crontab.broker.building import Built, Declined, SentDirectly, TaskBuilder, TaskCall
from celery_crontab.broker.connection import BrokerConnection
from celery_crontab.broker.header import HEADER, RunHeader
from celery_crontab.broker.messages import Message
from celery_crontab.broker.queues import Queues
from celery_crontab.broker.routing import Router
from celery_crontab.broker.sender import RETRY_SEND_AFTER, SENT, JobRun, describe_send_error
from celery_crontab.errors import CrontabError, Unavailable
from celery_crontab.jobs.job import Job
from celery_crontab.runs.records import RunRecord, State, random_id
from celery_crontab.store import Store
from celery_crontab.store.messages import Reservation, StoredMessage
from celery_crontab.store.transitions import Commands
from celery_crontab.text import format_duration, printable

#: How long to wait for what may yet come: a message that can't be sent again, or a beat that has an entry.
_GIVE_UP_AFTER = 300
#: A message is given up sooner if its queue is empty. SQS's count of messages can be this far behind.
_GIVE_UP_IF_EMPTY_AFTER = 60
_LEFT_LOCKED = ("lost", "timed_out", "cancelled", "missed")


class Send(NamedTuple):
    """A run whose message this process has reserved."""

    job: Job
    record: RunRecord
    token: str
    reservation: Reservation
    #: None for an entry that this process doesn't have.
    call: TaskCall | None
    #: The queue that the job is routed to now, if that is known.
    routed_to: str
    #: Whether building its message runs the app's own code.
    runs_app_code: bool


class _Stored(NamedTuple):
    send: Send
    built: Built
    external: bool
    is_published: bool


class LockLeftHeld(CrontabError):
    pass


class _Superseded(Exception):
    """The run has moved on. It passes through `apply_async`, which can then release its lock."""


class TaskSender:
    def __init__(
        self, connection: BrokerConnection, store: Store, builder: TaskBuilder, router: Router, queues: Queues
    ) -> None:
        self._connection, self._builder, self._router, self._queues = connection, builder, router, queues
        self._store, self._runs, self._messages = store, store.runs, store.messages

    def build_ahead(self, job: Job, record: RunRecord) -> Commands:
        """Return the commands that publish a run's first message, unless something could tell that it is early."""
        if record.dispatch or record.dispatched_at:
            return None
        if not self._is_safe_from_duplicates(record.queue):
            return None
        call = self._builder.call_of(job.with_arguments(record.arguments))
        if not call or self._builder.depends_on_time(call) or self._builder.runs_app_code(call):
            return None

        def publish(producer: Any) -> None:
            try:
                built = self._builder.build_unobserved(job, record, call, producer.connection)
            except Exception as error:
                if job.from_celery and not isinstance(error, Unavailable):
                    return  # It raises again at the slot, and the run then fails.
                raise
            self._with_header(record, built, record.external).publish(producer)

        return self._connection.capture(publish)

    def reserve(self, runs: Sequence[JobRun], seconds: float) -> list[Send]:
        """Return the runs whose messages this process must now send. The others are settled or left for later."""
        with self._connection.opened():  # a beat that can't reach the broker leaves them to one that can
            token = random_id()
        reservations = self._messages.reserve([record for _, record in runs], token, seconds)
        sends = []
        for (job, record), reservation in zip(runs, reservations, strict=True):
            try:
                if reservation and (send := self._decide(job, record, token, reservation)):
                    sends.append(send)
            except Unavailable:
                raise
            except Exception as error:
                self._runs.defer([(record, describe_send_error(job.name, error))], RETRY_SEND_AFTER)
        return sends

    def renew(self, sends: Iterable[Send], seconds: float) -> None:
        """A token is shared by no more than one batch of runs."""
        by_token: dict[str, list[RunRecord]] = {}
        for send in sends:
            by_token.setdefault(send.token, []).append(send.record)
        for token, records in by_token.items():
            self._messages.reserve(records, token, seconds)

    def send(self, connection: BrokerConnection, sends: Sequence[Send]) -> None:
        ready: list[tuple[Send, Built]] = []
        for send in sends:
            if send.runs_app_code:
                self._commit(connection, ready)
                ready = []
                self._settle(send, partial(self._build_and_commit, connection, send))
            elif built := self._settle(send, partial(self._build_quietly, connection, send)):
                ready.append((send, built))
        self._commit(connection, ready)

    def defer(self, send: Send, error: Exception) -> None:
        """Give up the reservation, and let `status` name the cause until a rescuer tries again."""
        self._messages.release([send.record], send.token)
        self._runs.defer([(send.record, describe_send_error(send.job.name, error))], RETRY_SEND_AFTER)

    # Deciding

    def _is_safe_from_duplicates(self, queue: str) -> bool:
        """Whether a message may be published without first being stored, which would show that it was attempted.

        A script that also publishes it normally runs once. In any other case, a second message must be harmless.
        """
        if self._connection.is_store:
            return not self._connection.may_repeat_scripts or self._queues.drops_duplicates(queue)
        return self._queues.can_inspect and self._queues.drops_duplicates(queue)

    def _decide(self, job: Job, record: RunRecord, token: str, reservation: Reservation) -> Send | None:
        call = self._builder.call_of(job.with_arguments(record.arguments))
        routed_to = self._router.destination_of(self._builder.route(call)) if call else ""
        runs_app_code = bool(call and not reservation.message and self._builder.runs_app_code(call))
        send = Send(job, record, token, reservation, call, routed_to, runs_app_code)
        if reservation.published and not self._may_resend(send):
            return None
        if call or reservation.message:
            return send
        if self._quiet_for(send) > _GIVE_UP_AFTER:
            self._close(send, "failed", f"no beat has had this entry for {format_duration(_GIVE_UP_AFTER)}")
        self._messages.release([record], token)
        self._runs.postpone({record.id: reservation.now + 0.5}, seen=float("inf"))
        return None

    def _may_resend(self, send: Send) -> bool:
        """A message has been published, and no worker of ours has it."""
        record, queues = send.record, self._queues
        if record.sent and not record.continued and send.routed_to != record.queue:
            if self._has_moved(send) and not queues.is_shared(record.queue, record.created):
                self._runs.requeue(record.id)
                return False
            if not self._connection.is_empty(record.queue):  # the rescuer came here only because of the route
                return False
        since = record.tries[-1].started if record.tries else record.created
        is_ours = not record.external and not queues.is_shared(record.queue, since) and queues.is_own(record.queue)
        if is_ours and queues.can_inspect and (send.reservation.is_current or not record.continued):
            return True
        if is_ours and self._may_yet_arrive(send):
            return False
        if not record.sent:
            self._close(send, "lost", "its sender stopped while publishing it, and a second message might run twice")
        elif record.held_until or is_ours:
            self._close(send, "lost", "its message has disappeared, and can't be sent again")
        elif not record.external and queues.is_unconsumed(record.queue, send.job.command.target):
            self._close(send, "lost", f"its message has disappeared from {record.queue}, which no worker consumes")
        else:
            self._close(send, "sent", SENT)
        return False

    def _may_yet_arrive(self, send: Send) -> bool:
        quiet_for = self._quiet_for(send)
        if quiet_for > _GIVE_UP_AFTER:
            return False
        if send.record.continued or quiet_for <= _GIVE_UP_IF_EMPTY_AFTER:
            return True
        return not self._connection.is_empty(send.record.queue)

    def _has_moved(self, send: Send) -> bool:
        """Whether the job has been given another queue. `apply_async` may have chosen one of its own all along."""
        before = send.reservation.routed_to if send.reservation.message else send.record.queue
        return bool(send.routed_to and before and send.routed_to != before)

    def _quiet_for(self, send: Send) -> float:
        record = send.record
        return send.reservation.now - max(record.dispatched_at or send.reservation.now, record.held_until or 0)

    # Building

    def _build_quietly(self, connection: BrokerConnection, send: Send) -> Built:
        if send.reservation.message:
            return self._restore(send, Message.decode(send.reservation.message))
        assert send.call
        with connection.opened() as opened:
            return self._builder.build_unobserved(send.job, send.record, send.call, opened)

    def _restore(self, send: Send, message: Message) -> Built:
        """Only what has been changed on purpose differs from the first time: the queue and the priority."""
        if send.call and self._has_moved(send):
            message = message.with_options(exchange="", routing_key=send.routed_to)
        if send.call and send.record.priority != send.job.options.priority:
            priority = self._router.priority(send.record.priority, self._builder.route(send.call))
            message = message.with_options(priority=priority)
        header = RunHeader.parse(message.options["headers"].get(HEADER))
        fields = {"task": send.job.command.target, "id": header.task_id if header else send.record.id}
        queue = self._connection.app.amqp.queues.get(self._destination(message))
        return Built(message, fields | message.options["headers"], [queue] if queue else [])

    def _build_and_commit(self, connection: BrokerConnection, send: Send) -> None:
        """The message is published inside `apply_async`, so that `after_task_publish` comes after it."""
        outages = []

        def commit(built: Built) -> None:
            if not (stored := self._store_messages(connection, [(send, built)])):
                raise _Superseded
            try:
                self._publish_stored(connection, stored)
            except Unavailable as error:  # the stored message will be sent, so the app's code must keep its lock
                outages.append(error)

        assert send.call
        with connection.opened() as opened:
            self._builder.build(send.job, send.record, send.call, opened, commit)
        if outages:
            raise outages[0]

    def _settle(self, send: Send, build: Callable[[], Built | None]) -> Built | None:
        """Record what became of a run whose message was not built."""
        job = send.job
        try:
            try:
                return build()
            except Declined as declined:
                self._on_declined(send, declined.holder)
        except SentDirectly:
            self._close(send, "sent", "its apply_async ignored our producer, so its outcome is not tracked")
        except _Superseded:
            pass
        except Unavailable:
            raise
        except Exception as error:
            if job.from_celery and not isinstance(error, LockLeftHeld):  # stock beat gives up this slot too
                self._close(send, "failed", f"its message can't be built: {describe_send_error(job.name, error)}")
            else:
                self.defer(send, error)
        return None

    def _on_declined(self, send: Send, holder: str | None) -> None:
        """A lock that nothing will release is a fault, and must not pass for an overlap."""
        if holder == send.record.id or not (holder or send.reservation.is_first):
            raise LockLeftHeld(f"an earlier try to send run {send.record.id} left the task's lock held; release it")
        other = self._runs.get(holder) if holder else None
        if other and (other.state in _LEFT_LOCKED or str(other.send_error).startswith(LockLeftHeld.__name__)):
            self._close(send, "failed", f"the task's lock was left held by run {other.id}; release it")
        else:
            cause = f"the task {printable(holder)[:200]} holds its lock" if holder else "its lock may be held"
            self._close(send, "skipped", f"its apply_async declined to send it: {cause}")

    # Publishing

    def _commit(self, connection: BrokerConnection, ready: list[tuple[Send, Built]]) -> None:
        if ready:
            self._publish_stored(connection, self._store_messages(connection, ready))

    def _store_messages(self, connection: BrokerConnection, ready: list[tuple[Send, Built]]) -> list[_Stored]:
        """Return those that this process has won. If it can, the store's script also publishes them."""
        stored, with_headers = [], []
        for send, built in ready:
            record, fields, queue = send.record, built.fields, self._destination(built.message)
            external = self._queues.is_external(fields["task"], queue)
            built = self._with_header(record, built, external)
            with_headers.append((send, built))
            message = built.message.encode()
            times = _timestamp(fields.get("eta")), _timestamp(fields.get("expires"))
            routed_to = send.routed_to or send.reservation.routed_to or ""
            stored.append(
                StoredMessage(record.id, record.dispatch, send.token, message, queue, routed_to, external, *times)
            )
            stored[-1].app_priority = self._router.on_our_scale(built.message.options.get("priority"), queue)
            if connection.scripts_can_publish and self._is_safe_from_duplicates(queue):
                with suppress(Exception):  # The message is stored all the same, and publishing it reports the cause.
                    stored[-1].commands = connection.capture(built.publish)
        won = compress(zip(with_headers, stored, strict=True), self._messages.store(stored))
        return [_Stored(send, built, each.external, bool(each.commands)) for (send, built), each in won]

    def _publish_stored(self, connection: BrokerConnection, stored: list[_Stored]) -> None:
        self._runs.close([each.send.record for each in stored if each.is_published and each.external], "sent", SENT)
        stored = [each for each in stored if not each.is_published]
        published: list[tuple[RunRecord, bool]] = []
        for index, (send, built, external, _) in enumerate(stored):
            try:
                with connection.connected() as producer:
                    built.publish(producer)
                    if built.message.options["exchange"]:  # AMQP would report a missing one to a later message
                        connection.flush()
                published.append((send.record, external))
            except Exception as error:
                if isinstance(error, Unavailable):
                    for unsent, *_ in stored[index:]:
                        self._messages.release([unsent.record], unsent.token)
                    raise
                self.defer(send, error)
        if published:
            connection.flush()
            self._runs.confirm([record for record, external in published if not external])
            self._runs.close([record for record, external in published if external], "sent", SENT)

    def _with_header(self, record: RunRecord, built: Built, external: bool) -> Built:
        header = RunHeader(self._queues.store_id, record.id, record.dispatch, "crontab", built.fields["id"])
        return Built(built.message.with_header(HEADER, None if external else str(header)), built.fields, built.declare)

    def _destination(self, message: Message) -> str:
        return self._router.destination(message.options["exchange"], message.options["routing_key"])

    def _close(self, send: Send, state: State, reason: str) -> None:
        self._runs.close([send.record], state, reason)


def _timestamp(moment: str | None) -> float | None:
    return datetime.fromisoformat(moment).timestamp() if moment else None
