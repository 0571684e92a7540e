"""The connection to Redis, and the running of Lua scripts on it."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import hiredis
import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from celery_crontab.errors import ConfigurationError, Unavailable
from celery_crontab.model.text import redact

T = TypeVar("T")

#: The layout of the stored data. docs/architecture.md describes it.
FORMAT = 1
#: How many items one call handles. It keeps each call, during which Redis serves nobody else, to a few milliseconds.
BATCH = 500

_pack = msgspec.msgpack.Encoder().encode


class Retention(NamedTuple):
    runs: int = 100
    failures: int = 20
    seconds: float = 30 * 86400
    max_runs: int = 100_000
    max_bytes: int = 64 * 1024 * 1024


class Connection:
    """Safe to share between threads and across a fork. Every failure of Redis comes out as Unavailable."""

    def __init__(self, url: str, options: Mapping[str, Any], namespace: str, retention: Retention) -> None:
        self.address = redact(url.partition("?")[0])
        self._url, self._options = url, options
        try:
            self._open()
        except (ValueError, KeyError, TypeError) as error:
            raise ConfigurationError(f"can't use the Redis URL {self.address}: {redact(str(error))}") from None
        self.prefix = f"{options.get('global_keyprefix', '')}crontab:{{{namespace}}}:"
        # Channels, unlike keys, are shared by all of a server's databases.
        self.channel = f"{self.prefix}{self._pool.connection_kwargs['db']}:"
        self._project = _pack([self.prefix, self.channel, *retention])

    def _open(self) -> None:
        self._client = _client(self._url, self._options)
        self._pool: Any = self._client.connection_pool
        self._warm: list[tuple[Any, float]] = []
        self._pid = os.getpid()

    def call(self, command: str, key: str, *args: Any) -> Any:
        """One command on one of the project's keys."""
        return self.execute(command, self.prefix + key, *args)

    def execute(self, *command: Any) -> Any:
        return self.execute_many([command])[0]

    def execute_many(self, commands: list[tuple[Any, ...]]) -> list[Any]:
        # The client's and the pool's bookkeeping would each cost more than a short script does.
        try:
            connection = self._acquire()
            try:
                connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))], check_health=False)
                replies = [connection.read_response() for _ in commands]
            except BaseException:
                connection.disconnect()  # which also makes Sentinel look for the master again
                self._pool.release(connection)
                raise
        except (redis.RedisError, OSError) as error:
            raise self._unavailable(error) from error
        self._warm.append((connection, time.monotonic()))
        return replies

    def _acquire(self) -> Any:
        """A connection that has only just answered, or else one that the pool has checked."""
        if self._pid != os.getpid():  # another thread may have held the pool's lock at the fork
            self._open()
        try:
            connection, used = self._warm.pop()
        except IndexError:
            return self._pool.get_connection()
        if time.monotonic() - used < 0.02:
            return connection
        self._pool.release(connection)
        return self._pool.get_connection()

    def script(self, script: str, /, *raw: bytes, **inputs: Any) -> Any:
        sha, source = _script(script)
        arguments = (0, self._project, _pack(inputs), *raw)
        try:
            return self.execute("EVALSHA", sha, *arguments)
        except Unavailable as error:
            if not isinstance(error.__cause__, redis.exceptions.NoScriptError):
                raise
        return self.execute("EVAL", source, *arguments)

    def words(self, script: str, /, *raw: bytes, **inputs: Any) -> list[str]:
        answer: bytes = self.script(script, *raw, **inputs)
        return answer.decode().split(" ")

    def now(self) -> float:
        seconds, microseconds = self.execute("TIME")
        return int(seconds) + int(microseconds) / 1e6

    def page(
        self,
        index: str,
        hash: str,
        after: "Row | None",
        *,
        size: int = BATCH,
        max: float | None = None,
        reverse: bool = False,
    ) -> list["Row"]:
        start = {"score": after.score, "member": after.id} if after else {}
        rows = self.script("page", index=index, hash=hash, size=size, max=max, reverse=reverse, **start)
        return [Row(id.decode(errors="replace"), float(score), value) for id, score, value in rows]

    def pages(self, index: str, hash: str, **bounds: Any) -> Iterator[list["Row"]]:
        rows: list[Row] = []
        while rows := self.page(index, hash, rows[-1] if rows else None, **bounds):
            yield rows

    def scan(self, *command: Any, match: str = "*") -> Iterator[list[bytes]]:
        cursor = None
        while cursor != b"0":
            cursor, found = self.execute(*command, cursor or 0, "MATCH", match, "COUNT", BATCH)
            if found:
                yield found

    def subscribe(self, *channels: str) -> "Subscription":
        return Subscription(self, [self.channel + name for name in channels])

    def close(self) -> None:
        self._warm.clear()
        self._pool.disconnect()

    def _unavailable(self, error: Exception) -> Unavailable:
        return Unavailable(f"can't use Redis at {self.address}: {error}")


class Row(NamedTuple):
    id: str
    score: float
    value: bytes | None


class Subscription:
    """Subscribes again by itself after an outage. What was published meanwhile is not replayed."""

    def __init__(self, connection: Connection, channels: list[str]) -> None:
        self._connection, self._channels = connection, channels
        self._pubsub: Any = None

    def receive(self, timeout: float) -> bytes | None:
        try:
            if self._pubsub is None:
                self._pubsub = self._connection._client.pubsub()
                self._pubsub.subscribe(*self._channels)
                for _ in self._channels:
                    self._pubsub.get_message(timeout=5)
            message = self._pubsub.get_message(ignore_subscribe_messages=True, timeout=timeout)
        except (redis.RedisError, OSError) as error:
            self.close()
            raise self._connection._unavailable(error) from error
        return message["data"] if message else None

    def close(self) -> None:
        if self._pubsub is not None:
            self._pubsub.close()
            self._pubsub = None


def batches(items: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def is_redis_url(url: object) -> bool:
    return isinstance(url, str) and url.partition("://")[0] in _SCHEMES


_SCHEMES = ("redis", "rediss", "redis+socket", "socket", "unix", "sentinel")


def _client(url: str, options: Mapping[str, Any]) -> redis.Redis:
    """Read a URL as Celery spells it. `options` are its transport options, with TLS settings among them."""
    if not is_redis_url(url):
        raise ValueError(f"its scheme must be one of {', '.join(_SCHEMES)}")
    first, *others = (urlsplit(part) for part in url.split(";"))
    query = dict(parse_qsl(first.query))
    on_socket = first.scheme.endswith(("socket", "unix"))
    tls = {name: value for name, value in {**options, **query}.items() if name.startswith("ssl_")}
    if isinstance(requirement := tls.get("ssl_cert_reqs"), str):
        tls["ssl_cert_reqs"] = requirement.lower().removeprefix("cert_")
    settings: dict[str, Any] = {
        "db": int(query.get("virtual_host") or query.get("db") or (not on_socket and first.path.strip("/")) or 0),
        "username": unquote(first.username or "") or None,
        "password": unquote(first.password or "") or None,
        "socket_timeout": 5,
        "socket_connect_timeout": 2,
        "retry": Retry(NoBackoff(), 0),  # callers know what is safe to repeat
        "protocol": 2,
        "max_connections": 10_000,
    }
    if on_socket:
        return redis.Redis(unix_socket_path=unquote(first.path), **settings)
    if tls or first.scheme == "rediss":
        settings |= {"ssl": True, **tls}
    if first.scheme != "sentinel":
        return redis.Redis(first.hostname or "localhost", first.port or 6379, **settings)
    if "master_name" not in options:
        raise ValueError("Sentinel needs master_name in the transport options")
    quick = {"socket_timeout": 1, "socket_connect_timeout": 1, "retry": settings["retry"]}
    sentinel = redis.Sentinel(
        [(part.hostname or "localhost", part.port or 26379) for part in (first, *others)],
        sentinel_kwargs=quick | (options.get("sentinel_kwargs") or {}),
    )
    master: redis.Redis = sentinel.master_for(options["master_name"], **settings)
    master._sentinel = sentinel  # type: ignore[attr-defined]  # the pool may hold it only weakly
    return master


@cache
def _script(name: str) -> tuple[str, str]:
    """Its digest and source. Defining a shared function costs each call, so only the files that it needs are in it."""
    folder = files(__package__) / "lua"
    body = (folder / f"{name}.lua").read_text()
    shared = [part.read_text() for part in sorted((folder / "shared").iterdir(), key=str)]
    used = set(re.findall(r"\w+", re.sub("--.*", "", body)))
    while len(shared) > 1 and used.isdisjoint(re.findall(r"^local (?:function )?(\w+)", shared[-1], re.MULTILINE)):
        shared.pop()
    source = "\n".join([*shared, "local function main()", body, "end", "return flush(main())"])
    return sha1(source.encode(), usedforsecurity=False).hexdigest(), source
