"""The private APIs of Celery that we use. tests/tasks/test_private_apis.py pins each one.

- `current_app._get_current_object()` returns the app behind the proxy.
- `_state.default_app` is the app that Celery makes when a program has none.
- `Request._apply_result` is a weak reference to the pool's handle of a task.
- A pool calls `task.__trace__`, which `app.trace.build_tracer` makes, and which returns a `trace_ok_t`.
- `app.trace.TraceInfo` records a failure: in the result backend, the task's handlers, the signals, and the log in
  `_log_error`.
- A worker's `Consumer` makes its message handler in `create_task_handler`, builds tracers in `update_strategies`,
  consumes inside `loop`, and reconnects if `blueprint.start` raises a connection error.
- A `Consumer` keeps rate limits in `task_buckets`. Its `event_dispatcher` sends only its `groups`, if it has any.
- `worker.state` holds the revoked ids and the requests that a worker has.
- `Task.replace` ends its task with an `Ignore` that has a fixed text.
- `worker.control.Panel.data` holds the handlers of remote control commands.
- A signal lists its handlers in `receivers`.
- `Control.mailbox` publishes through its `producer_pool`.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

from celery import Task, _state, current_app, signals, states
from celery.app import trace
from celery.app.task import Context
from celery.exceptions import Ignore
from celery.worker import state
from celery.worker.request import Request

from celery_crontab.compat.billiard import clear_time_limits, exception_info

#: Takes a task's id, args, kwargs and request.
Tracer = Callable[[str, Any, Any, dict[str, Any]], Any]


def get_current_app() -> Any:
    """Return the app itself, and not the proxy that follows whichever app is current."""
    return current_app._get_current_object()


def is_default_app(app: Any) -> bool:
    return app is _state.default_app and app.main == "default"


class RunRequest(Request):  # type: ignore[misc]
    """The generic task's request. It is exempt from the worker's time limits, since a job has its own `timeout`.

    Celery has no way to say "no limit": a falsy one falls back to the pool's, and a huge one leaves a timer behind
    for each task. So the limits are cleared on the prefork pool's handle of the task, before the pool arms them.
    """

    _handle: Any = None

    @property
    def _apply_result(self) -> Any:
        return self._handle

    @_apply_result.setter
    def _apply_result(self, reference: Any) -> None:
        self._handle = reference
        clear_time_limits(reference and reference())


# Tracing


class Traced(NamedTuple):
    """What a tracer returns to the pool."""

    #: The task's return value, or an ExceptionInfo.
    value: Any = None
    #: True if the task raised. Celery's own tracer puts a TraceInfo here.
    info: Any = None
    runtime: float | None = None
    value_repr: str | None = None

    @classmethod
    def raising(cls, error: BaseException) -> "Traced":
        return cls(exception_info(error), trace.TraceInfo(states.FAILURE, error))

    @property
    def error(self) -> BaseException | None:
        return self.info.retval if self.info else None


def build_tracer(task: Any, app: Any, hostname: str | None = None) -> Tracer:
    # The function is looked up on each call, since Sentry replaces it.
    tracer: Tracer = trace.build_tracer(task.name, task, app.loader, hostname, app=app)
    return tracer


def wrap_tracers(app: Any, wrap: Callable[[Any, Tracer], Tracer]) -> None:
    """Replace the tracer of each task with `wrap(task, tracer)`."""
    for task in app.tasks.values():
        if (tracer := task.__trace__) and not hasattr(tracer, "crontab_wraps"):
            task.__trace__ = wrap(task, tracer)
            task.__trace__.crontab_wraps = tracer


def celery_tracer(task: Any, hostname: str | None) -> Tracer:
    """Return the task's tracer without our wrapper, and build it if this process has none."""
    task.__trace__ = task.__trace__ or build_tracer(task, task.app, hostname)
    tracer: Tracer = getattr(task.__trace__, "crontab_wraps", task.__trace__)
    return tracer


class _Unlogged(trace.TraceInfo):  # type: ignore[misc]
    def _log_error(self, *_: object) -> None:
        pass


def trace_failure(task: Any, request: dict[str, Any], error: Exception) -> Traced:
    """Do all that the tracer would have done if the task had raised this error, except logging it."""
    context, info = Context(request, called_directly=False), _Unlogged(states.FAILURE, error)
    task.request_stack.push(context)
    try:
        raise error
    except Exception:
        traced = Traced(info.handle_error_state(task, context), info)
        task.after_return(states.FAILURE, error, context.id, context.args, context.kwargs, None)
        return traced
    finally:
        task.request_stack.pop()


def is_replacement(error: BaseException | None) -> bool:
    return isinstance(error, Ignore) and error.args == ("Replaced by new task",)


# The worker's main process


def missing_consumer_hooks(consumer: Any) -> list[str]:
    wanted = [(consumer, name) for name in ("create_task_handler", "update_strategies", "loop", "blueprint")]
    wanted += [(consumer, "task_buckets")]
    wanted += [(Task, "__trace__"), (Request, "_apply_result"), (state, "revoked"), (state, "requests")]
    return [name for owner, name in wanted if not hasattr(owner, name)]


def wrap_message_handler(consumer: Any, wrap: Callable[[Callable[[Any], object]], Callable[[Any], object]]) -> None:
    create = consumer.create_task_handler
    consumer.create_task_handler = lambda *args, **kwargs: wrap(create(*args, **kwargs))


def after_building_tracers(consumer: Any, callback: Callable[[], None]) -> None:
    """The consumer builds them again each time that it connects."""
    update = consumer.update_strategies

    def update_strategies() -> None:
        update()
        callback()

    consumer.update_strategies = update_strategies


def around_consuming(consumer: Any, manager: Callable[[], Any]) -> None:
    """Enter `manager()` for each period in which the consumer is connected and takes messages."""
    loop = consumer.loop

    def managed_loop(*args: Any, **kwargs: Any) -> None:
        with manager():
            loop(*args, **kwargs)

    consumer.loop = managed_loop


def reconnect_on_channel_errors(consumer: Any, when: Callable[[], bool]) -> None:
    """Celery exits on a channel error, as when Redis becomes a replica or RabbitMQ's consumer_timeout passes."""
    start = consumer.blueprint.start

    def start_blueprint(parent: Any) -> None:
        try:
            start(parent)
        except consumer.channel_errors as error:
            if not when():
                raise
            time.sleep(1)  # Celery would try again at once, since the connection itself works
            raise ConnectionError(f"the broker closed the channel: {error}") from error

    consumer.blueprint.start = start_blueprint


def before_revoking(callback: Callable[[list[str], bool], None]) -> None:
    """Call `callback(ids, terminate)` before the worker obeys a `revoke` or `terminate` command."""
    from celery.worker.control import Panel

    def announced(command: Callable[..., Any], terminates: bool) -> Callable[..., Any]:
        def announce(panel_state: Any, **arguments: Any) -> Any:
            ids = arguments.get("task_id") or []
            ids = [ids] if isinstance(ids, str) else ids
            callback([str(id) for id in ids], terminates or bool(arguments.get("terminate")))
            return command(panel_state, **arguments)

        return announce

    for name in "revoke", "terminate":
        Panel.data[name] = announced(Panel.data[name], terminates=name == "terminate")


def is_receiving_observed(consumer: Any, task: Any, apart_from: Callable[..., None]) -> bool:
    """Whether a message of this task has an effect before it reaches the pool, or when the pool discards it."""
    events = consumer.event_dispatcher
    if events and events.enabled and (not events.groups or "task" in events.groups):
        return True
    if consumer.task_buckets.get(task.name) or (task.Request, task.Strategy) != (Task.Request, Task.Strategy):
        return True
    return _has_receivers((signals.task_received, signals.task_revoked), apart_from)


def revoke_here(task_id: str) -> None:
    """Make this worker discard the task, and report it as revoked in the usual ways."""
    state.revoked.add(task_id)


def has_request(task_id: str) -> bool:
    return task_id in state.requests


def active_requests() -> list[Any]:
    """Return the requests whose tasks have started and not ended. Any thread may call this."""
    while True:
        with suppress(RuntimeError):  # The set changed while it was being read.
            return [request for request in state.active_requests if request.time_start]


# Publishing


def has_publish_receivers(apart_from: Callable[..., None]) -> bool:
    return _has_receivers((signals.before_task_publish, signals.after_task_publish, signals.task_sent), apart_from)


def _has_receivers(among: Iterable[Any], apart_from: Callable[..., None]) -> bool:
    return any(receiver != apart_from for signal in among for _, receiver in signal.receivers)


def broadcast_on(app: Any, connection: Any, command: str) -> list[dict[str, Any]]:
    """Celery would send the command through the app's pool, whose connections have no timeouts and retry for ever."""
    producer = app.amqp.Producer(connection, auto_declare=False)
    once = SimpleNamespace(publish=lambda body, **options: producer.publish(body, **options | {"retry": False}))
    control = type(app.control)(app)
    control.mailbox.producer_pool = SimpleNamespace(acquire=lambda **_: nullcontext(once))
    return list(control.broadcast(command, connection=connection, reply=True))


def is_stock(methods: Iterable[Any]) -> bool:
    """Whether Celery or kombu wrote all of these. A patch can copy a function's module name, but not its globals."""
    homes = (getattr(method, "__globals__", {}).get("__name__", "") for method in methods)
    return all(home.startswith(("celery.", "kombu.")) for home in homes)
