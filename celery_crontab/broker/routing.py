"""Which queue a run goes to, and at what priority."""

import logging
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from celery_crontab.broker.connection import BrokerConnection

log = logging.getLogger("celery_crontab")

#: The options of `apply_async` that decide where a message goes.
ROUTING = ("queue", "exchange", "routing_key", "priority", "delivery_mode")


class Router:
    def __init__(self, connection: BrokerConnection) -> None:
        self._connection, self._app = connection, connection.app
        self._warned: set[str] = set()
        self._routes: dict[tuple[object, ...], dict[str, Any]] = {}

    @cached_property
    def runs_app_code(self) -> bool:
        """Whether `task_routes` has a function or a class, which may choose by a task's arguments or by the time."""
        routes = self._app.conf.task_routes
        routers = routes if isinstance(routes, list | tuple) else [routes or {}]
        return not all(isinstance(router, Mapping | list | tuple) for router in routers)

    def route(self, name: str, options: dict[str, Any], args: Any = (), kwargs: Any = None) -> dict[str, Any]:
        """Return the routing options that Celery would arrive at, with `queue` as a Queue."""
        task = self._app.tasks.get(name)
        wanted = {option: options.get(option, getattr(task, option, None)) for option in ROUTING}
        given = {option: value for option, value in wanted.items() if value is not None}
        is_fixed = not self.runs_app_code and all(isinstance(value, str | int) for value in given.values())
        key = (name, *given.items()) if is_fixed else None
        if key in self._routes:
            return self._routes[key]
        found = with_default_queue(self._app, self._app.amqp.router.route(given, name, args, kwargs, task_type=task))
        route = {option: found[option] for option in ROUTING if found.get(option) is not None}
        if key:
            self._routes[key] = route
        return route

    @property
    def reverses_priorities(self) -> bool:
        return self._connection.driver == "amqp"

    def priority(self, priority: int, route: dict[str, Any]) -> int | None:
        """Ours runs from 0, first, to 9, as Redis's does. AMQP's runs the other way, up to the queue's maximum."""
        if priority == 0 and "priority" in route:
            return int(route["priority"])
        if self._connection.driver == "redis":
            return priority
        if self.reverses_priorities and (highest := _max_priority(route.get("queue"))):
            return round((9 - priority) * highest / 9)
        if priority and (name := queue_name(route)) not in self._warned:
            self._warned.add(name)
            log.warning(
                "The queue %s has no priorities, so only jobs that are due together keep their order. "
                "On RabbitMQ, declare it with task_queue_max_priority = 9",
                name,
            )
        return None

    def on_our_scale(self, priority: object, queue: str) -> int:
        """The reverse of `priority`. It tells which messages of the queue may go before one with this priority."""
        number = int(str(priority)) if str(priority).isdecimal() else 0
        if self._connection.driver == "redis":
            return min(number, 9)
        if self.reverses_priorities and (highest := _max_priority(self._app.amqp.queues.get(queue))):
            return 9 - round(min(number, highest) * 9 / highest)
        return 0

    def destination_of(self, route: dict[str, Any]) -> str:
        """Like `destination`, after filling in the exchange and the routing key as Celery does."""
        queue, exchange, routing_key = route.get("queue"), route.get("exchange"), route.get("routing_key")
        if queue and not (exchange and routing_key) and queue.exchange.type == "direct":
            return str(queue.name)
        if queue and exchange is None:
            exchange, routing_key = queue.exchange, routing_key or queue.routing_key
        return self.destination(getattr(exchange, "name", exchange or ""), routing_key or "")

    def destination(self, exchange: str, routing_key: str) -> str:
        """Return the one queue that gets such a message, or "" if the app's queues don't show exactly one."""
        if not exchange:
            return routing_key
        found = {
            queue.name
            for queue in list(self._app.amqp.queues.values())
            for bound_to, pattern in _bindings(queue)
            if bound_to.name == exchange and _matches(bound_to.type, pattern or "", routing_key or "")
        }
        return found.pop() if len(found) == 1 else ""


def with_default_queue(app: Any, route: dict[str, Any]) -> dict[str, Any]:
    """A rule of `task_routes` may give only a priority. Celery then fills in the queue as it publishes."""
    is_unrouted = route.get("queue") is None and route.get("exchange") is None
    return route | {"queue": app.amqp.default_queue} if is_unrouted else route


def queue_name(route: dict[str, Any]) -> str:
    return str(route["queue"].name) if route.get("queue") else ""


def _max_priority(queue: Any) -> int:
    arguments = getattr(queue, "queue_arguments", None) or {}
    return int(arguments.get("x-max-priority") or getattr(queue, "max_priority", None) or 0)


def _bindings(queue: Any) -> Iterator[tuple[Any, str]]:
    for binding in queue, *queue.bindings:
        if binding.exchange:
            yield binding.exchange, binding.routing_key


def _matches(exchange_type: str, pattern: str, routing_key: str) -> bool:
    """A fanout exchange never matches, since it may reach queues that this app doesn't know."""
    if exchange_type != "topic":
        return exchange_type == "direct" and pattern == routing_key
    words = {"*": r"\.[^.]*", "#": r"(\.[^.]*)*"}
    expression = "".join(words.get(word, re.escape(f".{word}")) for word in pattern.split("."))
    return bool(re.fullmatch(expression, f".{routing_key}"))
