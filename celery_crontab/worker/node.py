"""What the package adds to a running Celery worker."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

from celery import signals

from celery_crontab.broker.children import CHILD_HEADER
from celery_crontab.broker.header import HEADER
from celery_crontab.broker.publisher import ACTOR_HEADER, CHANGE_TASK, RUN_TASK
from celery_crontab.compat import celery as hooks
from celery_crontab.compat.kombu import LazyQoS, raise_connection_errors_when_closed
from celery_crontab.control.changes import Preempt, Yield, decode_change
from celery_crontab.control.operations import Control
from celery_crontab.crontab_file.snapshot import take_snapshot
from celery_crontab.crontab_file.watch import FileWatch
from celery_crontab.errors import CrontabError, InvalidCrontab, Unavailable
from celery_crontab.jobs.items import host_queue
from celery_crontab.project import Project
from celery_crontab.runs.records import derived_id
from celery_crontab.service import Service
from celery_crontab.store.audit import Actor
from celery_crontab.store.nodes import Node
from celery_crontab.text import printable
from celery_crontab.worker import revoking
from celery_crontab.worker.child_holds import ChildHolds
from celery_crontab.worker.consuming import Consumption
from celery_crontab.worker.executor import WorkerExecutor
from celery_crontab.worker.receiver import Receiver
from celery_crontab.worker.tracing import Tracing, install_tracers

log = logging.getLogger("celery_crontab")

_REPORT_EVERY, _DECLARE_EVERY = 2, 30


class WorkerNode:
    """It is made in the worker's main process before the pool starts, so that pool processes inherit it."""

    def __init__(self, app: Any, name: str, time_limit: float | None = None) -> None:
        self._project, self._name = Project(app), name
        self._executor = WorkerExecutor(self._project, name)
        self._receiver = Receiver(self._project, name, self._is_receiving_observed)
        self._children = ChildHolds(self._project)
        self.tracing = Tracing(self._project, self._executor, time_limit or app.conf.task_time_limit)
        self._consumption: Consumption | None = None
        self._stop = threading.Event()
        self._started = self._is_hooked = False
        self._next_report = self._next_declaration = 0.0
        self._declared_queues: list[str] = []
        self._file = FileWatch(self._project.settings.path)
        self._digest: tuple[object, str | None] = object(), None

    def attach(self, consumer: Any) -> None:
        """Hook into the worker's consumer before it first connects."""
        self._consumer, app = consumer, self._project.app
        for name in RUN_TASK, CHANGE_TASK:  # all jobs would share the bucket of an annotation for "*"
            app.tasks[name].rate_limit = 0
        consumer.reset_rate_limits()
        if missing := hooks.missing_consumer_hooks(consumer):
            log.warning("This version of Celery has no %s, so tasks run inside the generic task", ", ".join(missing))
            return
        self._consumption, self._is_hooked = Consumption(consumer), True
        self.tracing.children.endings = self._children.endings
        hooks.after_building_tracers(consumer, lambda: install_tracers(app, lambda _: self.tracing))
        hooks.wrap_message_handler(consumer, self._wrap_handler)
        hooks.around_consuming(consumer, lambda: self._consuming(consumer))
        hooks.reconnect_on_channel_errors(consumer, when=lambda: self._started)
        if self._project.settings.redis_url:
            hooks.before_revoking(lambda ids, terminate: revoking.cancel_revoked(self._project.store, ids, terminate))
            signals.task_revoked.connect(self._on_revoked, weak=False)
            with suppress(Unavailable):  # before it is ready, or its queues would pass for someone else's
                self._declare(list(app.amqp.queues.consume_from))

    def start(self, consumer: Any) -> None:
        self._consumer, was_started, self._started = consumer, self._started, True
        if self._project.settings.redis_url and not was_started:
            self._release = version("celery_crontab")
            Service("crontab worker", self._maintain, self._stop).start()

    def stop(self) -> None:
        self._stop.set()
        self._executor.close()
        self._children.close()
        if self._started and self._project.settings.redis_url:
            with suppress(Unavailable):
                self._project.store.nodes.leave(self._name)

    def change(self, action: str, fields: str, headers: dict[str, Any]) -> None:
        """Make a change that was asked for with `queued=True`. Nothing is signed here: the caller did that."""
        via, _, by = printable(str(headers.get(ACTOR_HEADER) or ""))[:300].partition(" ")
        actor = Actor(by, via) if by else self._project.actor
        decode_change(action, fields).apply(Control(self._project.sender, actor))

    def trigger(self, request: Any, name: str) -> None:
        """A row that the first release made in django-celery-beat calls this, from the admin or from stock beat."""
        if request.get("celery_beat_task"):
            advice = "start beat with -S celery_crontab.Scheduler"
            log.warning("Ignored %s from a DatabaseScheduler; %s", printable(name), advice)
        else:
            self._project.control.trigger(name, derived_id("admin", request.id))

    def _wrap_handler(self, handle: Callable[[Any], object]) -> Callable[[Any], object]:
        def receive(message: Any) -> None:
            headers = message.headers or {}
            if HEADER in headers and not self._receiver.receive(message):
                return
            if headers.get("task") == CHANGE_TASK and self._reorder(message):
                return
            if CHILD_HEADER in headers:
                self._children.receive(message)
            handle(message)

        return receive

    def _reorder(self, message: Any) -> bool:
        """Apply a change of order at once, since in the pool it would wait behind the run that it should move."""
        try:
            action, fields = message.payload[0]
            if action not in (Yield.action, Preempt.action):
                return False
            self.change(action, fields, message.headers)
        except Exception as error:
            if isinstance(error, Unavailable) or not isinstance(error, CrontabError):
                return False  # the task deals with it
            log.error("Can't make the change %s: %s", action, error)
        message.ack()
        return True

    @contextmanager
    def _consuming(self, consumer: Any) -> Iterator[None]:
        assert self._consumption
        self._children.on_connected(consumer)
        LazyQoS.install(consumer.task_consumer.channel, self._receiver.can_be_resent)
        raise_connection_errors_when_closed(consumer.task_consumer.channel)
        try:
            with self._consumption.connected():
                yield
        finally:
            self._receiver.on_disconnected()

    def _is_receiving_observed(self, task: Any) -> bool:
        return hooks.is_receiving_observed(self._consumer, task, apart_from=self._on_revoked)

    def _on_revoked(self, sender: Any, request: Any, terminated: bool, expired: bool, **_: object) -> None:
        revoking.end_discarded(self._project.store, sender, request, terminated, expired)

    def _maintain(self) -> float:
        self._executor.maintain()
        if self._consumption and self._executor.wants_host_queue:
            self._consumption.add(host_queue(self._project.settings.namespace, self._name.partition("@")[2]))
        if (now := time.monotonic()) >= self._next_report:
            self._next_report = now + _REPORT_EVERY
            self._receiver.renew_holds()
            queues = self._queues()
            self._project.store.nodes.report(self._describe(queues))
            if now >= self._next_declaration or queues != self._declared_queues:
                self._declare(queues)
        return 0.4

    def _queues(self) -> list[str]:
        if self._consumption:
            return self._consumption.queues
        return [queue.name for queue in getattr(self._consumer.task_consumer, "queues", [])]

    def _describe(self, queues: list[str]) -> Node:
        return Node(
            self._name,
            "worker",
            queues=queues,
            problems=self._executor.problems(),
            release=self._release,
            digest=self._file_digest(),
            own_messages=self._is_hooked,
        )

    def _file_digest(self) -> str | None:
        if (stamp := self._file.stamp()[0]) != self._digest[0]:
            try:
                snapshot = take_snapshot(self._project.settings.path)
                self._digest = stamp, snapshot.digest if snapshot.content.strip() else None  # beat ignores a blank file
            except InvalidCrontab:
                self._digest = stamp, None
        return self._digest[1]

    def _declare(self, queues: list[str]) -> None:
        self._project.store.nodes.declare_tasks(list(self._project.app.tasks))
        self._receiver.note_queues(queues)
        self._declared_queues, self._next_declaration = queues, time.monotonic() + _DECLARE_EVERY
