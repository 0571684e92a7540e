"""Jobs in Redis: their definitions, cursors, names and pauses."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from celery_crontab.errors import CrontabError
from celery_crontab.jobs.items import group_id_of
from celery_crontab.jobs.job import Job
from celery_crontab.runs.catchup import Pause, next_step
from celery_crontab.store.connection import BATCH, FORMAT, Connection, Row, batches
from celery_crontab.store.definitions import Cursor, Stored, decode, job_input
from celery_crontab.store.encoding import binary
from celery_crontab.store.results import JobResult
from celery_crontab.store.transitions import RunTransitions, pack_claim
from celery_crontab.text import LONGEST_DURATION, digest

#: A pause with no end lasts this long.
FOR_EVER = 10.0 * LONGEST_DURATION

_decode_pauses = msgspec.msgpack.Decoder(list[list[Pause]]).decode


class Superseded(CrontabError):
    """A later load of the file has begun."""


class JobStore:
    def __init__(self, redis: Connection, runs: RunTransitions) -> None:
        self._redis, self._runs = redis, runs

    def put(self, job: Job, *, expect: str, exclusive: bool = True) -> JobResult:
        """Store a run-time job over the expected version. An empty string means that the job must be new."""
        return self._put([job], None, None, expect=expect, exclusive=exclusive)[0]

    def put_all(self, jobs: Iterable[Job], generation: int | None = None, since: float | None = None) -> None:
        """Store jobs, as part of a load if a generation is given. New jobs get the slots after `since`, or now."""
        for batch in batches(jobs, BATCH // 2):
            self._put(batch, generation, since)

    def put_dormant(self, jobs: Iterable[Job]) -> None:
        """Store the jobs that are missing, so that they can be paused or triggered before any beat has run."""
        for batch in batches(jobs, BATCH // 2):
            self._put(batch, None, None, dormant=True, expect="")

    def remove(self, ids: Iterable[str], generation: int | None = None) -> list[JobResult]:
        return [result for batch in batches(ids) for result in self._in_load("remove_jobs", generation, ids=batch)]

    def begin_load(self) -> int:
        """Return the load's generation. Any earlier load raises Superseded at its next step."""
        return int(self._redis.script("begin_load"))

    def end_load(self, generation: int, schedule: str) -> None:
        if not self._redis.script("end_load", generation=generation, format=FORMAT, schedule=schedule):
            raise Superseded

    def was_ever_loaded(self) -> bool:
        return bool(self._redis.call("HEXISTS", "meta", "loaded"))

    def loaded_schedule(self) -> str:
        """Return the digest of the schedule that was loaded last, or an empty string if it is not known."""
        loaded, noted = self._redis.call("HMGET", "meta", "loaded", "schedule")
        generation, _, digest = (noted or b"").partition(b":")
        return str(digest.decode(errors="replace")) if generation == loaded else ""

    def get(self, id: str) -> Stored | None:
        return decode(self._redis.call("HGET", "jobs", id))

    def get_many(self, ids: Sequence[str]) -> list[Job | None]:
        """Return the job of each id. This includes jobs that have left the schedule and are still remembered."""
        if not ids:
            return []
        live, retired = self._redis.execute_many(
            [("HMGET", self._redis.prefix + key, *ids) for key in ("jobs", "retired")]
        )
        return [found.job if (found := decode(a or b)) else None for a, b in zip(live, retired, strict=True)]

    def named(self, name: str) -> Iterator[Stored]:
        """Yield the jobs of that name. A one-off that was given no name has only a label, and is left out."""
        start = name.encode(errors="replace") + b"\0"
        yield from self._by_name(b"[" + start, b"(" + start + b"o")  # The two ranges skip the ids that start with o.
        yield from self._by_name(b"[" + start + b"p", b"(" + start + b"\xff")

    def removed(self, name: str) -> Job | None:
        """Return a job of that name that has left the schedule."""
        return next((job for job in self.all_removed() if job.name == name), None)

    def removed_at(self, ids: Sequence[str]) -> list[float]:
        """Return when each job was removed from the schedule, or infinity if it was not."""
        return [float(time or math.inf) for time in self._redis.call("ZMSCORE", "retired-at", *ids)] if ids else []

    def all_removed(self) -> Iterator[Job]:
        """The job that left last comes first."""
        for rows in self._redis.pages("retired-at", "retired", reverse=True):
            yield from (found.job for row in rows if (found := decode(row.value)))

    def all(self, skip_file: bool = False) -> Iterator[Stored]:
        """Yield every job, in order of name. Celery's own clean-up task is left out."""
        return (stored for stored in self._by_name(b"-", b"+", skip_file) if stored.job.listed)

    def scan(self, id_pattern: str = "*") -> Iterator[Stored]:
        """Yield jobs in no order, without relying on an index. Corrupt jobs are set aside on the way."""
        for found in self._redis.scan("HSCAN", self._redis.prefix + "jobs", match=id_pattern):
            for id, value in zip(found[::2], found[1::2], strict=True):
                if stored := self._decode_or_set_aside(id.decode(errors="replace"), value):
                    yield stored

    def with_schedule(self, schedule: str) -> Iterator[Stored]:
        mark = b'"schedule":' + msgspec.json.encode(schedule)  # Decoding every job would slow a large project's start.
        for found in self._redis.scan("HSCAN", self._redis.prefix + "jobs"):
            candidates = (decode(value) for value in found[1::2] if mark in value)
            yield from (stored for stored in candidates if stored and stored.job.schedule == schedule)

    def replaced_names(self) -> set[str]:
        """Return the names that jobs give in `replaces=`."""
        members = self._redis.call("ZRANGE", "replaces", 0, -1)
        return {member.rpartition(b"\0")[0].decode(errors="replace") for member in members}

    def count(self) -> int:
        """Celery's own clean-up task does not count."""
        jobs, hidden = self._redis.prefix + "jobs", f"s{digest('celery.backend_cleanup')}"
        stored, has_hidden = self._redis.execute_many([("HLEN", jobs), ("HEXISTS", jobs, hidden)])
        return int(stored - has_hidden)

    def lock_user(self, lock: str) -> Job | None:
        """Return one of the jobs that name this lock."""
        id = self._redis.call("HGET", "lock-users", lock)
        found = self.get(id.decode()) if id else None
        return found.job if found else None

    def downstream_jobs(self) -> list[Job]:
        """Return the enabled `@after` jobs."""
        ids = [id.decode() for id in self._redis.call("HKEYS", "after")]
        return [job for batch in batches(ids) for job in self.get_many(batch) if job]

    def due(self, through: float, after: Row | None = None, size: int = BATCH) -> tuple[list[Cursor], Row | None]:
        """Return a page of cursors in order of time, and where the page ended if it held any."""
        rows = self._redis.page("due", "jobs", after, size=size, max=through)
        found = ((self._decode_or_set_aside(row.id, row.value), row.score) for row in rows)
        return [Cursor(*stored, due) for stored, due in found if stored], rows[-1] if rows else None

    def cursors(self, through: float) -> Iterator[Cursor]:
        cursors, position = self.due(through)
        while position:
            yield from cursors
            cursors, position = self.due(through, position)

    def cursors_of(self, ids: Sequence[str]) -> list[Cursor]:
        prefix = self._redis.prefix
        values, times = self._redis.execute_many([("HMGET", f"{prefix}jobs", *ids), ("ZMSCORE", f"{prefix}due", *ids)])
        found = zip(map(decode, values), times, strict=True)
        return [Cursor(*stored, float(due)) for stored, due in found if stored and due]

    def repair_indexes(self, generation: int) -> None:
        """Give every job a cursor and a name, and drop the cursors and names that stand for no job."""
        for batch in batches(self.scan(), BATCH // 2):
            after = self._redis.now() + 1
            inputs = [job_input(job, after, expect=version) for job, version in batch]
            self._in_load("put_jobs", generation, jobs=inputs, format=FORMAT)
        for index, kind in ("due", "ids"), ("names", "names"):
            for found in self._redis.scan("ZSCAN", self._redis.prefix + index):
                self._redis.script("repair_jobs", **{kind: [member.decode(errors="replace") for member in found[::2]]})

    def pause(self, ids: Iterable[str], seconds: float) -> int:
        """Pause jobs for that long, or resume them if it is 0. Return how many were paused before."""
        return sum(self._redis.script("pause_jobs", ids=batch, seconds=seconds) for batch in batches(ids))

    def paused_until(self, ids: Sequence[str]) -> list[float]:
        """Return when each job's pause ends. An item's job is also paused whenever its group is."""
        groups = {id: group for id in ids if (group := group_id_of(id))}
        asked = [*ids, *set(groups.values())]
        ends = dict(zip(asked, map(_number, self._redis.call("HMGET", "paused", *asked)), strict=True))
        return [max(ends[id], ends[groups.get(id, id)]) for id in ids]

    def paused_ids(self) -> dict[str, float]:
        """Return when the latest pause of each job ends. Some of those times may have passed."""
        pages = self._redis.scan("HSCAN", self._redis.prefix + "paused")
        return {id.decode(): _number(until) for page in pages for id, until in zip(page[::2], page[1::2], strict=True)}

    def pause_periods(self, ids: Sequence[str]) -> list[list[Pause]]:
        """Return the pauses of each job that its cursor has not passed yet."""
        return _decode_pauses(self._redis.script("pause_periods", ids=ids)) if ids else []

    def last_success(self, ids: Sequence[str]) -> list[float]:
        return [_number(value) for value in self._redis.call("HMGET", "succeeded", *ids)]

    def _put(self, jobs: list[Job], generation: int | None, since: float | None, **how: Any) -> list[JobResult]:
        results: dict[str, JobResult] = {}
        remaining, old_delays = jobs, dict[str, float]()
        while remaining:
            after = since or self._redis.now()
            inputs = [job_input(job, after, **how) for job in remaining]
            for each in inputs if old_delays else ():
                each.old_delay = old_delays.get(each.id, each.old_delay)
            outcomes = self._in_load("put_jobs", generation, jobs=inputs, backdate=bool(since), format=FORMAT)
            results |= zip((job.id for job in remaining), outcomes, strict=True)
            remaining = [job for job in remaining if results[job.id] in (JobResult.LATE, JobResult.UNCLAIMED)]
            if unclaimed := [job.id for job in remaining if results[job.id] is JobResult.UNCLAIMED]:
                old_delays |= dict.fromkeys(unclaimed, -math.inf) | self._claim_passed_slots(unclaimed)
            since = None
        return [results[job.id] for job in jobs]

    def _claim_passed_slots(self, ids: list[str]) -> dict[str, float]:
        """Take one step for each job that has a slot in the past, and return each job's jitter.

        Such a slot is waiting out its jitter, or passed while no beat ran. A change of timing must not drop it.
        """
        cursors, now, claims = self.cursors_of(ids), self._redis.now(), []
        passed = [cursor for cursor in cursors if cursor.slot <= now]
        for cursor, pauses in zip(passed, self.pause_periods([cursor.job.id for cursor in passed]), strict=True):
            step = next_step(cursor.job, cursor.slot, now + cursor.job.delay, pauses)
            if step.run:  # A rescuer dispatches it, with the job's new definition.
                step.run.not_before = max(step.run.slot + cursor.job.delay, now + 0.25)
            claims.append(pack_claim(cursor, step, None, now))
        self._runs.claim(batches(claims), early=True)
        return {cursor.job.id: cursor.job.delay for cursor in cursors}

    def _in_load(self, script: str, generation: int | None, **inputs: Any) -> list[JobResult]:
        results = self._redis.results(script, JobResult, generation=generation, **inputs)
        if results == [JobResult.SUPERSEDED]:
            raise Superseded
        return results

    def _by_name(self, start: bytes, stop: bytes, skip_file: bool = False) -> Iterator[Stored]:
        while members := self._redis.call("ZRANGEBYLEX", "names", start, stop, "LIMIT", 0, BATCH):
            ids = (member.rpartition(b"\0")[2] for member in members)
            if wanted := [id for id in ids if not (skip_file and id.startswith(b"f"))]:
                yield from filter(None, map(decode, self._redis.call("HMGET", "jobs", *wanted)))
            if len(members) < BATCH:
                return
            start = b"(" + members[-1]

    def _decode_or_set_aside(self, id: str, value: bytes | None) -> Stored | None:
        stored = decode(value)
        if stored and stored.job.id == id and _has_timetable(stored.job):
            return stored
        # The next heartbeat finds the schedule damaged, and the loader then rebuilds it.
        self._redis.script("repair_jobs", corrupt={"id": id, "value": None if value is None else binary(value)})
        return None


def _has_timetable(job: Job) -> bool:
    try:
        return job.timetable is not None
    except (CrontabError, ValueError):
        return False


def _number(value: bytes | None) -> float:
    try:
        return float(value or 0)
    except ValueError:
        return 0
