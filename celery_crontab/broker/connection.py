"""Our connections to the broker. Each has timeouts, and tells an outage apart from an error of one message."""

import copy
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from kombu.exceptions import OperationalError

from celery_crontab.compat.amqp import FrameCapture
from celery_crontab.compat.kombu import Capture, CaptureUnsupported, follow_master, new_producer, reuse_client
from celery_crontab.errors import Unavailable
from celery_crontab.settings import Settings, broker_is_store, store_endpoint
from celery_crontab.store.transitions import Commands
from celery_crontab.text import redact

log = logging.getLogger("celery_crontab")

CONNECT_TIMEOUT, REPLY_TIMEOUT = 3, 5
#: A connection is checked before it is used, but no more often than this.
_CHECK_EVERY = 0.5


class BrokerConnection:
    """Opens on first use and after a failure, and serves one thread at a time."""

    def __init__(self, app: Any, settings: Settings, use_default_broker: bool = True) -> None:
        self.app, self._allowed = app, bool(settings.broker_url) or use_default_broker
        self._settings = settings
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._connection: Any = None
        self._capture: Capture | FrameCapture | None = None
        #: Whether the last try to connect failed.
        self.is_down = False
        self._checked, self._pid = 0.0, os.getpid()

    def another(self) -> "BrokerConnection":
        """Return a second connection to the same broker, for slow work that must not hold up this one."""
        other = copy.copy(self)
        other._reset()
        return other

    @cached_property
    def is_store(self) -> bool:
        return broker_is_store(self.app, self._settings)

    @cached_property
    def can_capture(self) -> bool:
        """Whether a message can be built at one time, and published at another."""
        waits_for_each = self.app.conf.broker_transport_options.get("confirm_publish")
        return self.driver == "redis" or (self.driver == "amqp" and not waits_for_each)

    @property
    def scripts_can_publish(self) -> bool:
        return self.is_store and self.can_capture

    @cached_property
    def may_repeat_scripts(self) -> bool:
        """During a Sentinel failover a script can run on both masters, and so publish its messages twice."""
        return bool(store_endpoint(self.app, self._settings).sentinels)

    @cached_property
    def driver(self) -> str:
        return str(self.app.connection_for_write().transport.driver_type)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Raises Unavailable only if the broker can't be reached. Any other error passes through unchanged."""
        if self._pid != os.getpid():
            self._reset()
        with self._lock:
            self._ensure_open()
            connection = self._connection
            try:
                yield connection
            except (OSError, OperationalError, *connection.connection_errors, *connection.channel_errors):
                # The same types come from a refused queue, or from the app's own code. A new connection decides.
                self.close()
                self._ensure_open()
                raise

    @contextmanager
    def connected(self) -> Iterator[Any]:
        """Like `opened`, but yields a producer."""
        with self.opened():
            yield self._producer

    def capture(self, publish: Callable[[Any], object]) -> Commands:
        """Call `publish` with a producer that sends nothing, and return the commands that would send its message.

        This returns None, and calls nothing, if messages can't be built apart from being published.
        """
        if not self.can_capture:
            return None
        with self.opened():
            if not (capture := self._open_capture()):
                return None
            capture.take()  # a build that failed may have left some commands
            publish(capture.producer)
            return capture.take() or None

    def publish_captured(self, messages: Sequence[list[tuple[Any, ...]]]) -> list[bool]:
        """Publish them together, and return whether the broker took each one."""
        with self.opened():
            capture = self._open_capture()
            return capture.publish(messages) if capture else [False] * len(messages)

    def flush(self) -> None:
        """Wait until the broker has read all that was published. AMQP is the only kind that doesn't reply to each."""
        if self.driver == "amqp":
            with self.opened():
                self._ping()

    def is_empty(self, queue: str) -> bool:
        if not queue:
            return True
        with self.opened() as connection:
            # It is declared and not just asked about, since it may have been deleted, alone or with the whole broker.
            declared = self.app.amqp.queues[queue](connection.default_channel)
            declared.declare()
            return not declared.queue_declare().message_count

    def close(self) -> None:
        connection, self._connection, self._capture = self._connection, None, None
        if connection:
            with suppress(Exception):
                connection.collect()

    def _open_capture(self) -> Capture | FrameCapture | None:
        try:
            kind = FrameCapture if self.driver == "amqp" else Capture
            self._capture = self._capture or kind(self.app, self._connection)
        except CaptureUnsupported as error:
            self.can_capture = False
            log.warning("This version of kombu can't build messages ahead (%s), so bursts are slower", error)
        return self._capture

    def _ensure_open(self) -> None:
        if self._connection and time.monotonic() - self._checked > _CHECK_EVERY:
            try:
                self._ping()
            except Exception:
                self.close()
        if self._connection is None:
            self._open()

    def _open(self) -> None:
        if not self._allowed:
            raise Unavailable("no broker is configured; set CELERY_BROKER_URL, or give an app with -A")
        options = _timeouts(self.driver, self.app.conf.broker_transport_options)
        self._connection = connection = self.app.connection_for_write(
            connect_timeout=CONNECT_TIMEOUT, transport_options=options
        )
        # Each URL gets one try, but those of Sentinel all lead to the same master.
        others = 0 if "master_name" in connection.transport_options else max(len(connection.alt) - 1, 0)
        try:
            connection.ensure_connection(max_retries=others, interval_start=0, interval_step=0)
            if sock := getattr(connection.connection, "sock", None):  # py-amqp has no working option for this
                sock.settimeout(REPLY_TIMEOUT)
            if self.driver == "redis":
                reuse_client(connection.default_channel)
            self._ping()
        except Exception as error:
            self.is_down = True
            address = connection.as_uri()
            self.close()
            raise Unavailable(f"can't use the broker at {address}: {redact(str(error))}") from error
        self._producer, self.is_down = new_producer(self.app, connection), False

    def _ping(self) -> None:
        channel = self._connection.default_channel
        if self.driver == "amqp":
            channel.basic_qos(0, 0, False)
        elif self.driver == "redis":
            follow_master(channel)  # after a planned failover, the old master takes messages and then discards them
            with channel.conn_or_acquire() as client:
                client.ping()
        self._checked = time.monotonic()


def _timeouts(driver: str, configured: dict[str, Any]) -> dict[str, Any]:
    """Return the transport options that bound each call, where the app has set no limit of its own."""

    def with_limits(options: dict[str, Any] | None, **limits: Any) -> dict[str, Any]:
        options = options or {}
        return options | {name: limit for name, limit in limits.items() if options.get(name) is None}

    if driver == "redis":
        sentinel = with_limits(configured.get("sentinel_kwargs"), socket_timeout=1, socket_connect_timeout=1)
        limited = with_limits(configured, socket_timeout=REPLY_TIMEOUT, socket_connect_timeout=CONNECT_TIMEOUT)
        return limited | {"sentinel_kwargs": sentinel}
    if driver == "sqs":
        limits = {"connect_timeout": CONNECT_TIMEOUT, "read_timeout": REPLY_TIMEOUT, "retries": {"max_attempts": 1}}
        return {"client-config": with_limits(configured.get("client-config"), **limits)}
    return {}
