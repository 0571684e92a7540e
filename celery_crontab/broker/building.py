"""Building a task's own message as stock beat does: through `Scheduler.apply_entry` and the task's `apply_async`."""

import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol

from celery import signals
from kombu.messaging import Producer
from kombu.utils import json

from celery_crontab.broker.messages import Message, task_fields
from celery_crontab.broker.routing import Router
from celery_crontab.compat.celery import has_publish_receivers, is_stock
from celery_crontab.execution.framework import CeleryFramework
from celery_crontab.jobs.job import Job
from celery_crontab.runs.records import RunRecord

#: A job's timeout takes the place of the task's time limit, which is set this much later so that it never applies.
_TIME_LIMIT_MARGIN = 30
_PLAIN_SERIALIZERS = ("json", "pickle", "msgpack", "yaml")
_RELATIVE_TIMES = ("countdown", "eta", "expires")


class Entries(Protocol):
    """A beat's live schedule entries."""

    def entry_for(self, job: Job) -> Any:
        """Return a copy of the job's ScheduleEntry for one send, or None if this beat doesn't have it."""

    def apply(self, entry: Any, producer: Any) -> Any:
        """Call `Scheduler.apply_entry`. Return what `apply_async` returned, or raise what it raised."""

    def runs_app_code(self, args: Any, kwargs: Any) -> bool:
        """Whether some of these arguments are lazy, or the scheduler's methods have been patched."""


class TaskCall(NamedTuple):
    """What a job calls."""

    name: str
    args: Any
    kwargs: Any
    options: dict[str, Any]
    #: The entry or row that the job comes from.
    entry: Any = None


class Built(NamedTuple):
    message: Message
    #: Its `task`, `id`, `eta` and `expires`.
    fields: dict[str, Any]
    #: The queues to declare before it is published.
    declare: list[Any]

    def publish(self, producer: Any) -> None:
        producer.publish(self.message.body, declare=self.declare, **self.message.options)


class Declined(Exception):
    """The app's code chose not to send the task, usually because a lock is held."""

    def __init__(self, holder: object) -> None:
        #: The id of the task that holds the lock, if the app's code gave one.
        self.holder = holder if isinstance(holder, str) else None


class SentDirectly(Exception):
    """The app's code sent the task through a producer of its own."""


class TaskBuilder:
    def __init__(self, app: Any, router: Router, framework: CeleryFramework) -> None:
        self._app, self._router, self._framework = app, router, framework
        self.entries: Entries | None = None

    def call_of(self, job: Job) -> TaskCall | None:
        """Return None for an entry or a row that this process doesn't have."""
        if not job.from_celery:
            task = self._framework.registered_task(job.command)
            call = TaskCall(task.name if task else job.command.target, *job.command.arguments(), {})
        elif entry := self.entries and self.entries.entry_for(job):
            call = TaskCall(entry.task, entry.args, entry.kwargs, entry.options, entry)
        else:
            return None
        if job.options.queue:
            call.options.update(queue=job.options.queue, exchange=None, routing_key=None)
        return call

    def route(self, call: TaskCall) -> dict[str, Any]:
        return self._router.route(call.name, call.options, call.args, call.kwargs)

    def is_publishing_observed(self) -> bool:
        """Whether any code can tell when a message is built, whatever its task is."""
        amqp = self._app.amqp
        methods = self._app.send_task, amqp.send_task_message, amqp.create_task_message, amqp.Producer.publish
        return self._sends_events or has_publish_receivers(_note_publish) or not is_stock(methods)

    def depends_on_time(self, call: TaskCall) -> bool:
        """Whether the message holds a time that may be counted from when it is built."""
        expires = getattr(self._app.tasks.get(call.name), "expires", None)
        return expires is not None or any(call.options.get(name) is not None for name in _RELATIVE_TIMES)

    def runs_app_code(self, call: TaskCall) -> bool:
        """Whether any of the app's code could tell that this message is built early, or more than once."""
        task = self._app.tasks.get(call.name)
        if task and not is_stock([task.apply_async, task.shadow_name]):
            return True
        serializer = call.options.get("serializer") or getattr(task, "serializer", None)
        if (serializer and serializer not in _PLAIN_SERIALIZERS) or self._app_observes or self.is_publishing_observed():
            return True
        return bool(self.entries and self.entries.runs_app_code(call.args, call.kwargs))

    # Celery's settings are slow to read, and these don't change while a program runs.

    @cached_property
    def _sends_events(self) -> bool:
        return bool(self._app.conf.task_send_sent_event)

    @cached_property
    def _can_skip_backend(self) -> bool:
        return bool(self._app.conf.task_protocol == 2 and not str(self._app.conf.result_backend).startswith("rpc"))

    @cached_property
    def _app_observes(self) -> bool:
        conf = self._app.conf
        return (
            conf.task_always_eager
            or conf.task_serializer not in _PLAIN_SERIALIZERS
            or self._router.runs_app_code
            or not is_stock([self._app.backend.on_task_call])
        )

    def build(
        self, job: Job, record: RunRecord, call: TaskCall, connection: Any, on_built: Callable[[Built], None]
    ) -> None:
        """Call `on_built` where Celery would publish. Raises Declined or SentDirectly if that doesn't happen."""
        producer = Interceptor.of(connection, on_built)
        _watch_publishes()
        _published.any = False
        try:
            result = self._apply(job, record, self._completed(job, record, call), producer)
        except Exception as error:
            if producer.built:
                return
            if type(error).__name__ in ("AlreadyQueued", "DuplicateTaskError"):  # celery-once and celery-singleton
                raise Declined(getattr(error, "task_id", None)) from error
            raise
        if not producer.built:
            raise SentDirectly if _published.any else Declined(getattr(result, "id", None))

    def build_unobserved(self, job: Job, record: RunRecord, call: TaskCall, connection: Any) -> Built:
        """A result backend would subscribe to a result that nobody here reads, so it is told to ignore it."""
        task, found = self._app.tasks.get(call.name), list[Built]()
        ignore_result = call.options.get("ignore_result", task.ignore_result if task else None)
        if self._can_skip_backend:
            call.options["ignore_result"] = True
        self._apply(job, record, self._completed(job, record, call), Interceptor.of(connection, found.append))
        if self._can_skip_backend:
            found[0].fields["ignore_result"] = ignore_result
        return found[0]

    def _completed(self, job: Job, record: RunRecord, call: TaskCall) -> TaskCall:
        """Add what the run and the job's options contribute."""
        options: dict[str, Any] = {"task_id": record.id} | call.options
        if job.options.headers:
            options["headers"] = {**(options.get("headers") or {}), **job.options.headers}
        if record.priority:
            options["priority"] = self._router.priority(record.priority, self.route(call))
        elif not job.from_celery and self._router.reverses_priorities:
            options["priority"] = self._router.priority(0, self.route(call))
        if job.options.timeout:
            options["time_limit"] = job.options.timeout + _TIME_LIMIT_MARGIN
        if record.retry_with:  # left by a worker of the first release
            args, kwargs = json.loads(record.retry_with)
            return call._replace(args=args, kwargs=kwargs, options=options | {"retries": record.own_retries})
        return call._replace(options=options)

    def _apply(self, job: Job, record: RunRecord, call: TaskCall, producer: Any) -> Any:
        entry = call.entry or (record.is_scheduled and self.entries and self.entries.entry_for(job))
        if self.entries and entry:
            entry.task, entry.args, entry.kwargs, entry.options = call.name, call.args, call.kwargs, call.options
            return self.entries.apply(entry, producer)
        if task := self._app.tasks.get(call.name):
            return task.apply_async(call.args, call.kwargs, producer=producer, **call.options)
        return self._app.send_task(call.name, call.args, call.kwargs, producer=producer, **call.options)


class Interceptor(Producer):
    """Hands over the first task message that it is given. Anything else, such as an event, is published as usual."""

    _of_thread = threading.local()
    _on_built: Callable[[Built], None]
    built: bool

    @classmethod
    def of(cls, connection: Any, on_built: Callable[[Built], None]) -> "Interceptor":
        """Return one that is ready for a message. A producer is slow to make, so each thread keeps its own."""
        producer: Interceptor | None = getattr(cls._of_thread, "producer", None)
        if producer is None or producer.connection is not connection:
            producer = cls._of_thread.producer = cls(connection, auto_declare=False)
        producer._on_built, producer.built = on_built, False
        return producer

    def publish(self, body: Any, **options: Any) -> Any:  # type: ignore[override]
        fields = None if self.built else task_fields(options.get("headers"), body)
        if fields is None:
            return Producer.publish(self, body, **options | {"retry": False})  # kombu's retries can last for ever
        self._on_built(Built(Message.being_published(body, options), fields, options.get("declare") or []))
        self.built = True
        return None


_published = threading.local()


@cache
def _watch_publishes() -> None:
    signals.after_task_publish.connect(_note_publish, weak=False)


def _note_publish(**_: object) -> None:
    _published.any = True
