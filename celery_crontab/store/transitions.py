"""Changing runs. Each transition of runs/lifecycle.py is one method here, and one atomic Lua script."""

import math
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct

from celery_crontab.jobs.job import Job
from celery_crontab.runs.catchup import GRACE, LastSend, Step
from celery_crontab.runs.lifecycle import TRANSITIONS, Transition
from celery_crontab.runs.records import Outcome, RunRecord, State
from celery_crontab.store import definitions
from celery_crontab.store.connection import Connection, ScriptCall, batches
from celery_crontab.store.definitions import Cursor
from celery_crontab.store.encoding import binary, decoder, pack
from celery_crontab.store.results import AttemptResult, CancelResult, ChangeResult, DispatchResult, NotStarted

R = TypeVar("R", bound=StrEnum)

#: The Redis commands with which kombu would publish a message, or None if the caller publishes it afterwards.
Commands = list[tuple[Any, ...]] | None

decode_record = decoder(RunRecord)

#: For each transition, the stages that its script accepts.
STAGES = {name: msgspec.Raw(pack(dict.fromkeys(rule.sources, True))) for name, rule in TRANSITIONS.items()}


class Claim(Struct, omit_defaults=True):
    version: str
    due: float
    #: This is text, because Lua would format the number slowly and with too few digits.
    next_due: str
    #: After this time the catch-up policy might decide otherwise, so the claim lapses.
    valid_until: float
    overlap: str = "skip"
    missed: RunRecord | None = None
    run: RunRecord | None = None
    #: The list onto which the claim's message is pushed. A message that needs more than that has `commands`.
    push_to: str | None = None
    commands: Commands = None
    last_send: LastSend | None = None


class PackedClaim(Struct, gc=False):
    job_id: str
    claim: Raw
    message: str


class Dispatch(Struct, omit_defaults=True):
    #: The record as the caller read it. Nothing is dispatched if it has changed since.
    seen: RunRecord
    #: The run with its route. If the record is a slot range, this is its first slot and `rest` holds the others.
    run: RunRecord
    commands: Commands = None
    rest: RunRecord | None = None


class Started(NamedTuple):
    record: RunRecord
    #: This is None if Redis has lost the job's definition.
    job: Job | None


def pack_claim(cursor: Cursor, step: Step, commands: Commands, now: float) -> PackedClaim:
    """Encode a claim ahead of its slot, so that no time is spent on that when the slot comes."""
    job, version, due = cursor
    next_due = math.inf if step.next_slot is None else step.next_slot + job.delay
    valid_until = step.valid_until or max(due + GRACE, now + GRACE / 2)
    claim = Claim(version, due, repr(next_due), valid_until, job.options.overlap, step.missed, step.run)
    claim.last_send, message = step.last_send, ""
    if commands and len(commands) == 1 and commands[0][0] == "lpush":
        _, claim.push_to, message = commands[0]
    else:
        claim.commands = commands
    return PackedClaim(job.id, Raw(pack(claim)), message)


class RunTransitions:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def claim(self, claim_batches: Iterable[Sequence[PackedClaim]], early: bool = False) -> list[list[DispatchResult]]:
        """Move each job's cursor and create its run. `early` allows slots that are still to come.

        A batch holds one claim or more, each of a different job. Redis works on it while the caller makes the next.
        """
        shared = {"early": early, "grace": GRACE, "stages": STAGES[Transition.CLAIM]}

        def call(claims: Sequence[PackedClaim]) -> ScriptCall:
            inputs = {"ids": [each.job_id for each in claims], "claims": [each.claim for each in claims]}
            return ScriptCall(inputs | shared, [each.message for each in claims])

        return self._redis.results_of_each(Transition.CLAIM, DispatchResult, map(call, claim_batches))

    def create(self, job: Job, record: RunRecord, commands: Commands) -> DispatchResult:
        """Create a run outside the job's schedule. A one-off's job is stored with its run."""
        one_off = definitions.job_input(job, 0, exclusive=job.named) if job.once else None
        inputs = {"run": record, "overlap": job.options.overlap, "commands": commands, "one_off": one_off}
        return self._apply(Transition.CREATE, DispatchResult, **inputs)[0]

    def dispatch(self, dispatches: Sequence[Dispatch]) -> list[DispatchResult]:
        """Hand waiting runs to the workers, for the first time or again."""
        return self._apply(Transition.DISPATCH, DispatchResult, dispatches=dispatches) if dispatches else []

    def confirm(self, records: Sequence[RunRecord]) -> list[ChangeResult]:
        """Note that the broker has these runs' messages."""
        return self._change(Transition.CONFIRM, [(record, "") for record in records])

    def defer(self, errors: Sequence[tuple[RunRecord, str]], delay: float) -> list[ChangeResult]:
        """Note why each run's message cannot be sent. A rescuer tries again after the delay."""
        return self._change(Transition.DEFER, errors, delay=delay)

    def close(self, records: Sequence[RunRecord], state: State, reason: str) -> list[ChangeResult]:
        """End waiting runs that no worker of ours will start."""
        return self._change(Transition.CLOSE, [(record, reason) for record in records], state=state)

    def requeue(
        self, run: str, priority: int | None = None, awaits: list[str] | None = None, like: RunRecord | None = None
    ) -> ChangeResult:
        """Invalidate a waiting run's message, so that it is dispatched afresh. It takes the time of the run `like`."""
        return self._apply(Transition.REQUEUE, ChangeResult, run=run, priority=priority, awaits=awaits, like=like)[0]

    def start(self, run: str, dispatch: int, token: str, worker: str, lease: float) -> Started | NotStarted:
        """Begin an attempt. Repeating the call with the same token is safe."""
        inputs = {"run": run, "dispatch": dispatch, "token": token, "worker": worker, "lease": lease}
        result, *found = self._script(Transition.START, **inputs)
        if result != b"started":
            return NotStarted(result.decode())
        record, stored = decode_record(found[0]), definitions.decode(found[1])
        return Started(record, stored.job if stored else None) if record else NotStarted.UNKNOWN

    def renew(self, run: str, token: str, lease: float | None, output: bytes | None) -> tuple[AttemptResult, str]:
        """Extend the lease and store the output so far. If the run has been cancelled, also return the reason."""
        inputs = {"run": run, "token": token, "lease": lease, "output": binary(output) if output else None}
        result, *reason = self._script(Transition.RENEW, **inputs)
        return AttemptResult(result.decode()), reason[0].decode() if reason else ""

    def decline(self, run: str, token: str, reason: str, timeout: float) -> AttemptResult:
        """Give an attempt back for another worker. The run fails once workers have refused it for `timeout`."""
        return self._apply(Transition.DECLINE, AttemptResult, run=run, token=token, reason=reason, timeout=timeout)[0]

    def finish(
        self,
        run: str,
        token: str,
        outcome: Outcome,
        retry_in: float | None,
        output: bytes = b"",
        if_silent: bool = False,
    ) -> AttemptResult:
        """Record how an attempt ended. With `if_silent`, do so only if its lease has run out."""
        inputs = {"run": run, "token": token, "outcome": outcome, "retry_in": retry_in, "if_silent": if_silent}
        return self._apply(Transition.FINISH, AttemptResult, output=binary(output) if output else None, **inputs)[0]

    def cancel(self, runs: Iterable[str], reason: str, waiting_only: bool = False) -> list[CancelResult]:
        return [
            result
            for batch in batches(runs, 200)
            for result in self._apply(
                Transition.CANCEL, CancelResult, runs=batch, reason=reason, waiting_only=waiting_only
            )
        ]

    def _change(
        self, transition: Transition, reasons: Sequence[tuple[RunRecord, str]], **inputs: Any
    ) -> list[ChangeResult]:
        runs = [{"id": record.id, "dispatch": record.dispatch, "reason": reason} for record, reason in reasons]
        return self._apply(transition, ChangeResult, runs=runs, **inputs) if runs else []

    def _apply(self, transition: Transition, result: type[R], **inputs: Any) -> list[R]:
        return self._redis.results(transition, result, stages=STAGES[transition], **inputs)

    def _script(self, transition: Transition, **inputs: Any) -> Any:
        return self._redis.script(transition, stages=STAGES[transition], **inputs)
