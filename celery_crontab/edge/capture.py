"""Building a message with all of Celery's routing, serializers and signals, without sending it.

This is the one place that leans on kombu's internals: its Redis channel hands the commands that would publish a
message to the `_publish_batch` that it is given, in place of running them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any


class Capture:
    def __init__(self, app: Any, connection: Any) -> None:
        channel = connection.channel()
        channel.basic_publish = partial(channel.basic_publish, _publish_batch=self)
        self._key_prefix = channel.global_keyprefix
        self._producer = app.amqp.Producer(channel, auto_declare=False)
        self._commands: list[tuple[Any, ...]] = []

    def __call__(self, publish: Callable[[Any], object]) -> list[tuple[Any, ...]]:
        """The Redis commands that `publish(producer)` would have run."""
        self._commands = []
        publish(self._producer)
        return self._commands

    def add(self, command: str, key: str, *args: Any) -> None:
        self._commands.append((command, self._key_prefix + key, *args))
