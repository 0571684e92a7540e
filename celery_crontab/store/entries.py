"""When each of Celery's own periodic entries last ran, shared by all schedulers."""

from collections.abc import Collection, Mapping

from celery_crontab.store.connection import Connection, batches
from celery_crontab.store.runs import Commands


class EntryStore:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def begin(self, starts: Mapping[str, float]) -> dict[str, float]:
        """Give a cursor to each entry that has none, and answer them all."""
        key, cursors = self._redis.prefix + "entries", {}
        for names in batches(starts):
            seeds = [("HSETNX", key, name, repr(starts[name])) for name in names]
            *_, found = self._redis.execute_many([*seeds, ("HMGET", key, *names)])
            for name, cursor in zip(names, found, strict=True):
                cursors[name] = float(cursor) if cursor and cursor.replace(b".", b"", 1).isdigit() else starts[name]
        return cursors

    def advance(self, name: str, last: float, now: float, commands: Commands) -> tuple[bool, float]:
        """Answers whether the entry is the caller's to send, and where its cursor now stands.

        A name is its source's prefix, a colon, and the title that `replaces=` knows it by.
        """
        inputs = {"name": name, "title": name.partition(":")[2], "last": repr(last), "next": repr(now)}
        won, cursor = self._redis.script("entry", commands=commands, **inputs)
        return bool(won), float(cursor)

    def keep_only(self, prefix: str, names: Collection[str]) -> None:
        """Forget the other entries whose name starts with the prefix."""
        for found in self._redis.scan("HSCAN", self._redis.prefix + "entries", match=f"{prefix}*"):
            if gone := [name for name in found[::2] if name.decode(errors="replace") not in names]:
                self._redis.call("HDEL", "entries", *gone)
