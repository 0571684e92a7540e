"""The private APIs of kombu's Redis transport that we use. The tests of sending pin each one.

- A channel publishes in `_put` and `_put_fanout`, through the client that `conn_or_acquire` gives it.
- A channel's `pool` is redis-py's connection pool.
- A channel's `qos` lists each delivered message in Redis in `append`, and unlists it in `ack` and `reject`.
- A channel makes its pools in `_get_pool`, which needs the `client` of the channel's `connection`.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from kombu.asynchronous import get_event_loop
from kombu.messaging import Producer
from kombu.transport import redis, virtual
from redis import ConnectionError as RedisConnectionError
from redis import Redis

_LIST_AFTER = 0.1
_PROBE_QUEUE = "celery_crontab.probe"


class CaptureUnsupported(Exception):
    """This version of kombu publishes in a way that we can't record."""


def new_producer(app: Any, channel: Any) -> Any:
    """kombu would copy a queue for each message, only to find that it has already declared it."""
    producer, declared = app.amqp.Producer(channel, auto_declare=False), set()
    maybe_declare = producer.maybe_declare

    def declare_once(entity: Any, **options: Any) -> None:
        if entity and entity not in declared:
            maybe_declare(entity, **options)
            if entity.can_cache_declaration:
                declared.add(entity)

    producer.maybe_declare = declare_once
    return producer


def reuse_client(channel: Any) -> None:
    """A Redis channel would make a client for each message, which costs more than sending the message."""
    with channel.conn_or_acquire() as own:
        channel.conn_or_acquire = lambda client=None: nullcontext(client or own)


class Capture:
    """A Redis channel that records the commands which would publish a message, and doesn't run them."""

    def __init__(self, app: Any, connection: Any) -> None:
        self._channel = channel = connection.channel()
        self.producer = new_producer(app, channel)
        self._client = _RecordingClient(getattr(channel, "global_keyprefix", ""))
        try:
            for name in "_put", "_put_fanout":
                setattr(channel, name, partial(self._record, getattr(channel, name)))
            Producer(channel).publish("", routing_key=_PROBE_QUEUE)
        except (AttributeError, TypeError) as error:
            raise CaptureUnsupported(str(error)) from error
        if [command[0] for command in self.take()] != ["lpush"]:
            channel.queue_purge(_PROBE_QUEUE)
            raise CaptureUnsupported("a message was not published through Channel._put")

    def take(self) -> list[tuple[Any, ...]]:
        """Return the commands that were recorded since the last call."""
        commands, self._client.commands = self._client.commands, []
        return commands

    def publish(self, messages: Sequence[list[tuple[Any, ...]]]) -> list[bool]:
        """Run the commands of these messages in one round trip, and return whether Redis took each message."""
        # The keys already have their prefix, which the channel's own client would add again.
        pipeline = Redis(connection_pool=self._channel.pool).pipeline(transaction=False)
        for commands in messages:
            for command in commands:
                pipeline.execute_command(*command)  # type: ignore[no-untyped-call]
        replies = iter(pipeline.execute(raise_on_error=False))
        refused = ([isinstance(next(replies), Exception) for _ in commands] for commands in messages)
        return [not any(each) for each in refused]

    def _record(self, put: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._channel.conn_or_acquire = self._client.pipeline
        try:
            put(*args, **kwargs)
        finally:
            del self._channel.conn_or_acquire


class _RecordingClient:
    """Stands in for a Redis client and its pipelines. Any command that it doesn't know raises AttributeError."""

    def __init__(self, key_prefix: str) -> None:
        self.commands: list[tuple[Any, ...]] = []
        self._key_prefix = key_prefix
        self.lpush, self.pexpire, self.publish = (partial(self._add, name) for name in ("lpush", "pexpire", "publish"))

    def pipeline(self) -> "nullcontext[_RecordingClient]":
        return nullcontext(self)

    def execute(self) -> None:
        pass

    def _add(self, command: str, key: str, *args: Any) -> "_RecordingClient":
        self.commands.append((command, self._key_prefix + key, *args))
        return self


def follow_master(channel: Any) -> None:
    """Ask Sentinel for the master. If that has changed, the channel's pool drops its connections to the old one."""
    if ask := getattr(channel.pool, "get_master_address", None):
        ask()


def raise_connection_errors_when_closed(channel: Any) -> None:
    """After a lost connection, Celery may still use its Redis channel, to put back or acknowledge a prefetched message.

    kombu has forgotten the address by then, and its AttributeError would end the worker. A connection error doesn't.
    """
    if not hasattr(channel, "_get_pool"):  # It belongs to another transport.
        return
    new_pool = channel._get_pool

    def new_pool_if_open(**options: Any) -> Any:
        if not (channel.connection and channel.connection.client):
            raise RedisConnectionError("the channel has been closed")
        return new_pool(**options)

    channel._get_pool = new_pool_if_open


class LazyQoS(redis.QoS):
    """Lists a run's message in Redis as unacknowledged only once the worker has held it for a moment.

    Listing and unlisting a message are half of what it costs a worker's main process, and most are started sooner
    than that. If the worker is killed meanwhile, a beat sends the run again, as it would have anyway.
    """

    _can_be_resent: Callable[[Any], bool]
    _unlisted: dict[str, tuple[float, Any]]
    _timer_set = False

    @classmethod
    def install(cls, channel: Any, can_be_resent: Callable[[Any], bool]) -> None:
        """Any other transport, and a worker with no event loop, keeps the QoS that it has."""
        if type(qos := getattr(channel, "qos", None)) is redis.QoS and get_event_loop():
            vars(qos).update(_can_be_resent=can_be_resent, _unlisted={})
            qos.__class__ = cls

    def append(self, message: Any, delivery_tag: str) -> None:
        if not self._can_be_resent(message):
            redis.QoS.append(self, message, delivery_tag)
            return
        virtual.QoS.append(self, message, delivery_tag)
        self._unlisted[delivery_tag] = time.monotonic(), message
        self._set_timer()

    def ack(self, delivery_tag: str) -> None:
        (virtual.QoS if self._unlisted.pop(delivery_tag, None) else redis.QoS).ack(self, delivery_tag)

    def reject(self, delivery_tag: str, requeue: bool = False) -> None:
        self._list_older_than(0)
        redis.QoS.reject(self, delivery_tag, requeue)

    def restore_unacked(self, client: Any = None) -> None:
        self._list_older_than(0)
        redis.QoS.restore_unacked(self, client)

    def _set_timer(self) -> None:
        if not self._timer_set and (loop := get_event_loop()):
            self._timer_set = True
            loop.call_later(_LIST_AFTER, self._on_timer)

    def _on_timer(self) -> None:
        self._timer_set = False
        if self.channel.closed:
            return
        with suppress(*self.channel.connection_errors, self.channel.ResponseError):
            self._list_older_than(_LIST_AFTER)
        if self._unlisted:
            self._set_timer()

    def _list_older_than(self, age: float) -> None:
        for tag, (since, message) in list(self._unlisted.items()):
            if time.monotonic() - since >= age:
                del self._unlisted[tag]
                redis.QoS.append(self, message, tag)
