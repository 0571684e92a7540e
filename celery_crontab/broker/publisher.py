"""Runs as Celery messages. A job that is a task travels as that task, and any other as our generic task."""

from collections.abc import Callable, Sequence
from typing import Any

from celery_crontab.broker.background import RESERVE_FOR, BackgroundSender
from celery_crontab.broker.building import Entries, TaskBuilder
from celery_crontab.broker.connection import BrokerConnection
from celery_crontab.broker.queues import Queues
from celery_crontab.broker.results import ResultMarker
from celery_crontab.broker.routing import Router, queue_name
from celery_crontab.broker.sender import JobRun, Route
from celery_crontab.broker.tasks import TaskSender
from celery_crontab.execution.framework import CeleryFramework
from celery_crontab.jobs.job import Job
from celery_crontab.runs.records import RunRecord, iso_slot
from celery_crontab.store import Store
from celery_crontab.store.audit import Actor
from celery_crontab.store.transitions import Commands

RUN_TASK, CHANGE_TASK = "celery_crontab.run", "celery_crontab.change"
#: Says where a queued change comes from and who asked for it, for the audit trail.
ACTOR_HEADER = "crontab_actor"

#: Outside beat nothing renews a reservation, so it has to outlast the app's code.
_RESERVE_WITHOUT_RENEWAL = 30


class Publisher:
    def __init__(self, connection: BrokerConnection, store: Store, framework: CeleryFramework) -> None:
        self._connection, self._app, self._store, self._framework = connection, connection.app, store, framework
        self.router, self.queues = Router(connection), Queues(connection, store)
        self._builder = TaskBuilder(self._app, self.router, framework)
        self._tasks = TaskSender(connection, store, self._builder, self.router, self.queues)
        self._background: BackgroundSender | None = None
        self._generic_routes: dict[str | None, dict[str, Any]] = {}

    @property
    def driver(self) -> str:
        return self._connection.driver

    @property
    def entries(self) -> Entries | None:
        """Only a beat has them."""
        return self._builder.entries

    @entries.setter
    def entries(self, entries: Entries) -> None:
        self._builder.entries = entries

    def beat_steps(self) -> dict[str, Callable[[], float]]:
        """Return the services that a beat must run, by name. From now on they send the tasks' own messages."""
        self._background = BackgroundSender(self._tasks, self._connection)
        marker = ResultMarker(self._app, self._store)
        return self._background.steps() | {"queue monitor": self.queues.watch, "result marker": marker.step}

    def route(self, job: Job) -> Route:
        if not self._is_task(job):
            route = self._generic_route(job)
            return Route(queue_name(route), app_priority=self._app_priority(job, route))
        if not (call := self._builder.call_of(job)):
            return Route("", own_message=True)
        route = self._builder.route(call)
        if not job.from_celery and self._needs_generic_task(job, call.name, queue_name(route)):
            return Route(queue_name(route), app_priority=self._app_priority(job, route))
        queue = self.router.destination_of(route)
        external, priority = self.queues.is_external(call.name, queue), self._app_priority(job, route)
        return Route(queue, external, own_message=True, app_priority=priority)

    def build(self, job: Job, record: RunRecord) -> Commands:
        return self._capture(job, record) if self._connection.scripts_can_publish else None

    def build_separately(self, job: Job, record: RunRecord) -> Commands:
        connection = self._connection
        # Each try to reach a broker that is down could hold up the dispatcher for seconds.
        if connection.is_store or connection.is_down or not connection.can_capture:
            return None
        return self._capture(job, record)

    def publish_built(self, messages: Sequence[list[tuple[Any, ...]]]) -> list[bool]:
        return self._connection.publish_captured(messages)

    def publish(self, job: Job, record: RunRecord) -> None:
        with self._connection.connected() as producer:
            self._publish_generic(producer, job, record)

    def send_tasks(self, runs: Sequence[JobRun]) -> None:
        if self._background:
            self._background.add(self._tasks.reserve(runs, RESERVE_FOR))
        else:
            self._tasks.send(self._connection, self._tasks.reserve(runs, _RESERVE_WITHOUT_RENEWAL))

    def send_change(self, action: str, fields: str, actor: Actor | None = None) -> None:
        """The fields may hold secrets, so they are kept out of logs and events."""
        headers = {ACTOR_HEADER: f"{actor.via} {actor.by}"} if actor else {}
        options = {"argsrepr": f"({action!r},)", "headers": headers, "ignore_result": True, "retry": False}

        def send(producer: Any) -> None:
            self._app.send_task(CHANGE_TASK, (action, fields), producer=producer, **options)

        if self._connection.is_store and (commands := self._connection.capture(send)):
            self._store.redis.execute_many(commands)  # this connection makes sure that a write survives a failover
            return
        with self._connection.connected() as producer:
            send(producer)
            self._connection.flush()

    def is_empty(self, queue: str) -> bool:
        return self._connection.is_empty(queue)

    def is_ours(self, queue: str, since: float) -> bool:
        return self.queues.is_own(queue) and not self.queues.is_shared(queue, since)

    def check_priority(self, job: Job) -> None:
        """Warn, once for each queue, if the broker can't honour a job's priority."""
        if job.options.priority:
            self.router.priority(job.options.priority, self._generic_route(job))

    def _app_priority(self, job: Job, route: dict[str, Any]) -> int:
        """An entry or a row with no priority is sent with none, which on RabbitMQ is the lowest."""
        if job.from_celery or "priority" in route:
            return self.router.on_our_scale(route.get("priority"), queue_name(route))
        return 0

    def _capture(self, job: Job, record: RunRecord) -> Commands:
        if record.own_message:
            return self._tasks.build_ahead(job, record)
        if self._builder.is_publishing_observed():
            return None
        return self._connection.capture(lambda producer: self._publish_generic(producer, job, record))

    def _is_task(self, job: Job) -> bool:
        return job.command.kind == "task" or self._framework.registered_task(job.command) is not None

    def _needs_generic_task(self, job: Job, task: str, queue: str) -> bool:
        """Workers of the first release track only the generic task, and it can import a task that isn't registered."""
        if job.command.kind == "call" and self.queues.workers_lack(task):
            return True
        return self.queues.has_older_workers(queue) and not self.queues.workers_lack(task)

    def _generic_route(self, job: Job) -> dict[str, Any]:
        """The generic task goes where its job's own task would, if the job is one."""
        if self._is_task(job) and (call := self._builder.call_of(job)):
            return self._builder.route(call)
        if (queue := job.options.queue) not in self._generic_routes:
            self._generic_routes[queue] = self.router.route(RUN_TASK, {"queue": queue})
        return self._generic_routes[queue]

    def _publish_generic(self, producer: Any, job: Job, record: RunRecord) -> None:
        route = self._generic_route(job)
        self._app.send_task(
            RUN_TASK,
            (record.id, record.dispatch),
            task_id=record.id,
            root_id=record.id,
            producer=producer,
            router=_ALREADY_ROUTED,
            shadow=job.name,
            argsrepr=f"({iso_slot(record.slot, job.zone)!r},)",
            kwargsrepr="{}",
            retries=record.attempts,
            ignore_result=True,
            add_to_parent=False,
            retry=False,
            **route | {"priority": self.router.priority(record.priority, route)},
        )


class _AlreadyRouted:
    """Keeps `task_routes` from being applied a second time, to the generic task's name."""

    def route(self, options: dict[str, Any], *_: object) -> dict[str, Any]:
        return options


_ALREADY_ROUTED = _AlreadyRouted()
