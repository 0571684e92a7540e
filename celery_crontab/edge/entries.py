"""Celery's own periodic entries: they keep Celery's meaning, and are sent once however many schedulers run."""

import heapq
import logging
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol

from celery_crontab.edge.publisher import Line
from celery_crontab.errors import Unavailable
from celery_crontab.store import Store
from celery_crontab.usecases.clock import Clock

log = logging.getLogger("celery_crontab")

_LONGEST_WAIT = 300


class EntrySource(Protocol):
    #: Keeps its entries' cursors apart from those of other sources.
    prefix: str

    def changed_entries(self) -> Mapping[str, Any] | None:
        """All of its ScheduleEntry objects by name, or None if they are as last answered."""

    def sent(self, entry: Any) -> None:
        """This scheduler has sent the entry, whose `last_run_at` says when."""


class BeatSchedule:
    """The `beat_schedule` setting, with the entries that Celery and `add_periodic_task` put beside it."""

    prefix = "beat"

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries, self._answered = entries, {"": 0}

    def changed_entries(self) -> Mapping[str, Any] | None:
        entries = dict(self._entries)
        if (identities := {name: id(entry) for name, entry in entries.items()}) == self._answered:
            return None
        self._answered = identities
        return entries

    def sent(self, entry: Any) -> None:
        entry.total_run_count += 1


class EntrySender:
    """`apply(entry, producer)` publishes an entry's message."""

    def __init__(self, source: EntrySource, store: Store, line: Line, apply: Callable[[Any, Any], object]) -> None:
        self._source, self._store, self._line, self._apply = source, store, line, apply
        self._clock = Clock()
        self._incoming: Mapping[str, Any] | None = None
        self._entries: dict[str, Any] = {}
        self._cursors: dict[str, float] = {}
        self._checks: list[tuple[float, str]] = []
        self._unsent: Any = None

    def step(self) -> float:
        if (changed := self._source.changed_entries()) is not None:
            self._incoming = changed
        if self._incoming is None and not self._entries:
            return 1
        self._clock.set(self._store.now())
        if self._incoming is not None:
            self._adopt(self._incoming)
            self._incoming = None
        self._send_unsent()
        stop = self._clock.now() + 1
        while self._checks and self._checks[0][0] <= self._clock.now() < stop:
            name = self._checks[0][1]
            wait = self._check(name)
            heapq.heapreplace(self._checks, (self._clock.now() + min(wait, _LONGEST_WAIT), name))
        return min(self._checks[0][0] - self._clock.now(), 1) if self._checks else 1

    def _adopt(self, entries: Mapping[str, Any]) -> None:
        named = {f"{self._source.prefix}:{name}": entry for name, entry in entries.items()}
        for entry in named.values():
            entry.schedule.nowfun = partial(self._now_for, entry.schedule)
        self._cursors = self._store.entries.begin({name: self._start_of(entry) for name, entry in named.items()})
        self._store.entries.keep_only(f"{self._source.prefix}:", named)
        self._entries, self._checks = named, sorted((0.0, name) for name in named)

    def _start_of(self, entry: Any) -> float:
        """Where a new cursor starts: at a last run that the source remembers, or now."""
        remembered = getattr(entry, "remembered_run", None)
        return float(remembered.timestamp()) if remembered else self._clock.now()

    def _now_for(self, schedule: Any) -> datetime:
        return datetime.fromtimestamp(self._clock.now(), schedule.tz)

    def _check(self, name: str) -> float:
        """Send the entry if it is due, and answer when to check it again."""
        entry = self._entries[name]
        try:
            entry.last_run_at = datetime.fromtimestamp(self._cursors[name], UTC).astimezone(entry.schedule.tz)
            due, wait = entry.is_due()
            if not due:
                return max(float(wait), 0.001) if isinstance(wait, int | float) else 5
            self._send(name, entry)
        except Unavailable:
            raise
        except Exception:
            log.exception("Can't send the periodic task %s", entry.name)
            return 60
        return 0.001

    def _send(self, name: str, entry: Any) -> None:
        commands = self._line.capture(partial(self._apply, entry))
        won, self._cursors[name] = self._store.entries.advance(name, self._cursors[name], self._clock.now(), commands)
        if won:
            entry.last_run_at = datetime.fromtimestamp(self._cursors[name], entry.schedule.tz)
            self._unsent = entry if commands is None else None
            self._source.sent(entry)
            self._send_unsent()
            log.info("Sent %s (%s)", entry.name, entry.task)

    def _send_unsent(self) -> None:
        """On another broker the message follows the claim, and is held for as long as that broker is away."""
        if entry := self._unsent:
            try:
                self._unsent = None
                with self._line.connected() as producer:
                    self._apply(entry, producer)
            except Unavailable:
                self._unsent = entry
                raise
