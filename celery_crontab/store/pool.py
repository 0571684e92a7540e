"""Connections to the servers of one group, kept open between calls."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import hiredis
import redis

from celery_crontab.store.endpoints import Address, Server

Command = tuple[Any, ...]

#: What redis-py raises when a server can't be reached, or doesn't reply in time.
CONNECTION_ERRORS = (redis.RedisError, OSError)

#: A connection that replied within this many seconds is used again without a check.
_FRESH = 0.02
#: A command of this many bytes is sent at once, so that Redis runs it while the caller makes the next one.
_LARGE = 32 * 1024

#: A parent process's connections. Freeing one would close its descriptor, whose number the child may have reused.
_inherited: list[object] = []


class Pool:
    """Safe to share between threads and across a fork. redis-py's own pool would cost more than a short script does."""

    def __init__(self, server: Server, timeout: float) -> None:
        self._server, self._timeout = server, timeout
        self._idle: dict[Address, list[tuple[Any, float]]] = {}
        self._pid = os.getpid()

    def call(self, address: Address, commands: Iterable[Command]) -> list[Any]:
        """Send the commands in one round trip. An error reply is returned in its place, as a ResponseError."""
        connection = self._acquire(address)
        try:
            replies = [read_reply(connection) for _ in range(_send(connection, commands))]
        except BaseException:
            connection.disconnect()
            self.close()  # the idle connections have probably failed too
            raise
        self._idle.setdefault(address, []).append((connection, time.monotonic()))
        return replies

    def connect(self, address: Address) -> Any:
        connection = self._server.connection(address, self._timeout)
        connection.connect()
        return connection

    def close(self) -> None:
        """Close the idle connections. The pool can still be used."""
        self._forget_if_forked()
        idle, self._idle = self._idle, {}
        for connections in list(idle.values()):
            with suppress(IndexError):
                while True:  # another thread may be taking one
                    connections.pop()[0].disconnect()

    def _acquire(self, address: Address) -> Any:
        self._forget_if_forked()
        while True:
            try:
                connection, used = self._idle[address].pop()
            except LookupError:
                return self.connect(address)
            with suppress(*CONNECTION_ERRORS):  # the server has closed it
                if time.monotonic() - used < _FRESH or not connection.can_read():
                    return connection
            connection.disconnect()

    def _forget_if_forked(self) -> None:
        if self._pid != os.getpid():
            _inherited.append(self._idle)
            self._idle, self._pid = {}, os.getpid()


def _send(connection: Any, commands: Iterable[Command]) -> int:
    """Return how many commands there were."""
    unsent, count = [], 0
    for command in commands:
        count += 1
        unsent.append(hiredis.pack_command(command))
        if len(unsent[-1]) >= _LARGE:
            connection.send_packed_command([b"".join(unsent)], check_health=False)
            unsent.clear()
    if unsent:
        connection.send_packed_command([b"".join(unsent)], check_health=False)
    return count


def read_reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except redis.ResponseError as error:
        return error
