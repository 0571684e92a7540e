"""Showing each job as a row in django-celery-beat's admin."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from celery_crontab.django.entry import django_time
from celery_crontab.django.likeness import fixed_columns, schedule_key
from celery_crontab.django.marks import HEADERS
from celery_crontab.django.pauses import apply_clicks
from celery_crontab.django.table import Row, Table
from celery_crontab.model.jobs import Job
from celery_crontab.model.text import printable
from celery_crontab.store import Store
from celery_crontab.store.connection import batches
from celery_crontab.store.jobs import Stored

log = logging.getLogger("celery_crontab")

_BATCH, _LEASE = 100, 5
#: The part of each second in which to work. Slots fall on whole seconds, and their dispatcher shares the GIL.
_QUIET_FROM, _QUIET_TO = 0.3, 0.8
#: The share of a processor that rounds may take, which spaces them out in a large project.
_LOAD = 0.03


class _State(NamedTuple):
    version: str
    enabled: bool
    last_slot: float | None


class Mirror:
    """Goes round all jobs, a batch at each step. `table_version` differs once the table may have been edited."""

    def __init__(self, store: Store, table_version: Callable[[], int]) -> None:
        self._store, self._table_version = store, table_version
        self._holder = secrets.token_hex(8)
        self._table = Table()
        self._read_version = self._clicks_version = 0
        #: The jobs as the table shows them, and the versions that it showed before it was last read.
        self._shown: dict[str, _State] = {}
        self._versions: dict[str, str] = {}
        self._round: Iterator[float] = iter(())
        self._resume_at = 0.0

    def step(self) -> float:
        now, version = self._store.now(), self._table_version()
        if not _QUIET_FROM <= now % 1 < _QUIET_TO:
            return (_QUIET_FROM - now) % 1
        try:
            if not (version and self._store.entries.hold("mirror", self._holder, _LEASE)):
                self._start_over()
                return 1
            if version != self._clicks_version:
                apply_clicks(self._store)
                self._clicks_version, self._resume_at = version, 0
            if time.monotonic() >= self._resume_at:
                pause = next(self._round, None)
                if pause is None:
                    self._round = self._go_round()
                self._resume_at = time.monotonic() + (pause or 0)
        except Exception:
            self._start_over()
            raise
        return min(self._resume_at - time.monotonic(), 1)

    def _start_over(self) -> None:
        self._round, self._table.stale = iter(()), True

    def _go_round(self) -> Iterator[float]:
        """Yields how long to pause."""
        if self._table.stale or self._read_version != self._clicks_version:
            apply_clicks(self._store)
            self._table, self._shown, self._read_version = Table(), {}, self._clicks_version
            for _ in self._table.read():
                yield 0
        began, seen = time.thread_time(), set[str]()
        for batch in batches(self._store.jobs.all(), _BATCH):
            # The file's job comes first of those that share a name.
            self._show([new for new in batch if not new.job.once and _is_new(new.job.name, seen)])
            yield 0
        cost = time.thread_time() - began
        if self._store.jobs.was_ever_loaded():  # or else Redis has lost its data, which is about to be rebuilt
            gone = [row["id"] for job, row in self._table.rows.items() if job not in seen]
            for keys in batches(self._table.strays + gone, _BATCH):
                self._table.delete(keys)
                yield 0
        self._versions = {job: state.version for job, state in self._shown.items()}
        yield min(max(cost / _LOAD, 1), 10)

    def _show(self, jobs: list[Stored]) -> None:
        if not (ids := [job.id for job, _ in jobs]):
            return
        now, pauses, lasts = self._store.now(), self._store.jobs.paused_until(ids), self._store.runs.last(ids)
        new, changes = [], {}
        for (job, version), until, last in zip(jobs, pauses, lasts, strict=True):
            state = _State(version, until <= now, last.slot if last and last.state != "missed" else None)
            if self._shown.get(job.name) == state:
                continue
            self._shown[job.name] = state
            if job.name not in self._table.rows:
                new.append(self._definition(job) | _standing(state))
            elif change := self._change(job, state, self._table.rows[job.name]):
                changes[job.name] = change
        if new or changes:
            self._table.write(new, changes)

    def _definition(self, job: Job) -> Row:
        name = self._table.name_for(job.name)
        return {"name": name, **fixed_columns(job), **self._table.schedule_columns(schedule_key(job))}

    def _change(self, job: Job, state: _State, row: Row) -> Row:
        change = _differences(self._definition(job), row)
        if change and self._versions.get(job.name) == state.version:
            columns = ", ".join(column.removesuffix("_id") for column in change)
            log.warning("Undid an edit of %s (%s): only Enabled can be changed there", printable(row["name"]), columns)
        if row["headers"] == HEADERS[not row["enabled"]]:  # a click, which the next round will start with
            self._table.stale = True
            return change
        return change | _differences(_standing(state), row)


def _standing(state: _State) -> Row:
    last_run = {"last_run_at": django_time(int(state.last_slot))} if state.last_slot else {}
    return {"enabled": state.enabled, "headers": HEADERS[state.enabled], **last_run}


def _differences(wanted: Row, row: Row) -> Row:
    return {column: value for column, value in wanted.items() if row[column] != value}


def _is_new(name: str, seen: set[str]) -> bool:
    new = name not in seen
    seen.add(name)
    return new
