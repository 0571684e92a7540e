"""A project's place in Redis, and the Lua scripts that act on it."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from celery_crontab.store import lua
from celery_crontab.store.encoding import pack

if TYPE_CHECKING:
    from celery_crontab.store.endpoints import Endpoint
    from celery_crontab.store.subscription import Subscription

T = TypeVar("T")
R = TypeVar("R", bound=StrEnum)

#: The layout of the stored data. docs/architecture.md describes it.
FORMAT = 1
#: How many items one call handles. It keeps each call, during which Redis serves nobody else, to a few milliseconds.
BATCH = 500

REDIS_SCHEMES = ("redis", "rediss", "redis+socket", "socket", "unix", "sentinel")


class Retention(NamedTuple):
    runs: int = 100
    failures: int = 20
    seconds: float = 30 * 86400
    max_runs: int = 100_000
    max_bytes: int = 64 * 1024 * 1024


class Connection:
    """One project's keys, channels and scripts."""

    def __init__(self, endpoint: "Endpoint", namespace: str, retention: Retention) -> None:
        from celery_crontab.store.client import Client

        self.prefix = f"{endpoint.key_prefix}crontab:{{{namespace}}}:"
        self._client = client = Client(endpoint, absent_key=self.prefix)
        self.address, self.execute_many, self.close = endpoint.label, client.execute_many, client.close
        # Channels, unlike keys, are shared by all of a server's databases.
        self.channel = f"{self.prefix}{endpoint.database}:"
        self.retention = retention
        names = ("channel", "keep_runs", "keep_failures", "keep_for", "max_runs", "max_bytes")
        self._settings = pack(dict(zip(names, (self.channel, *retention), strict=True)))

    def call(self, command: str, key: str, *args: Any) -> Any:
        """Run one command on one of the project's keys."""
        return self.execute(command, self.prefix + key, *args)

    def execute(self, *command: Any) -> Any:
        return self.execute_many([command])[0]

    def script(self, script: str, /, **inputs: Any) -> Any:
        return self._client.evaluate(lua.load(script), (self._settings, pack(inputs)))

    def preload(self, script: str) -> None:
        self.execute("SCRIPT", "LOAD", lua.load(script).source)

    def results(self, script: str, kind: type[R], /, **inputs: Any) -> list[R]:
        """Run a script that returns one word for each item. Redis sends one string faster than a list."""
        return _parse_words(self.script(script, **inputs), kind)

    def results_of_each(self, script: str, kind: type[R], calls: Iterable["ScriptCall"]) -> list[list[R]]:
        """Like `results`, for several calls in one round trip."""
        arguments: Iterable[list[str | bytes]] = ([self._settings, pack(call.inputs), *call.texts] for call in calls)
        return [_parse_words(reply, kind) for reply in self._client.evaluate_each(lua.load(script), arguments)]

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
        return self._client.subscribe([self.channel + name for name in channels])


class Row(NamedTuple):
    id: str
    score: float
    value: bytes | None


class ScriptCall(NamedTuple):
    inputs: dict[str, Any]
    #: Long strings. Lua would hash one twice if it were among the inputs: as a part of them, and when it is unpacked.
    texts: list[str]


def _parse_words(reply: bytes, kind: type[R]) -> list[R]:
    words = reply.decode().split(" ")
    members = {word: kind(word) for word in set(words)}
    return [members[word] for word in words]


def batches(items: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def is_redis_url(url: object) -> bool:
    return isinstance(url, str) and url.partition("://")[0] in REDIS_SCHEMES
