"""Making the messages that a task sends with `self.retry()` and `self.replace()` part of its run."""

from collections.abc import Iterator
from typing import Any

from celery.exceptions import Reject, Retry
from msgspec.structs import replace

from celery_crontab.broker.header import HEADER, RunHeader
from celery_crontab.broker.routing import queue_name, with_default_queue
from celery_crontab.execution.framework import retry_outcome
from celery_crontab.runs.records import Outcome

#: By task id, the first signature of each replacement that a running task has sent.
_replacements: dict[str, Any] = {}


def follow_continuations(task: Any) -> None:
    """Wrap two public methods of the task. They change nothing for a request that is not part of a run."""
    if "on_replace" in vars(task):
        return
    on_replace, signature_from_request = task.on_replace, task.signature_from_request

    def replace_within_run(signature: Any) -> Any:
        if header := _header_of(task.request):
            members = list(_members(signature))
            for member in members:
                _set_header(member, header._replace(publisher="replace"))
            _replacements[task.request.id] = members[0] if members else signature
        return on_replace(signature)

    def retry_within_run(request: Any = None, *args: Any, **options: Any) -> Any:
        """A retry copies the request's headers, unless it is given others."""
        signature = signature_from_request(request, *args, **options)
        if header := _header_of(task.request if request is None else request):
            _set_header(signature, header)
        return signature

    task.on_replace, task.signature_from_request = replace_within_run, retry_within_run


def take_replacement(task_id: str) -> Any:
    return _replacements.pop(task_id, None)


def retried(app: Any, retry: Retry) -> Outcome:
    return replace(retry_outcome(app, retry), continued_on=_queue_of(app, retry.sig))


def replaced(app: Any, first: Any) -> Outcome:
    return Outcome("succeeded", f"replaced by {first['task']}", retry_in=0, continued_on=_queue_of(app, first))


def is_requeued(task: Any, error: BaseException) -> bool:
    """Whether the broker will deliver the same message again."""
    return bool(isinstance(error, Reject) and error.requeue and task.acks_late)


def _header_of(request: Any) -> RunHeader | None:
    return RunHeader.parse((request.headers or {}).get(HEADER))


def _set_header(signature: Any, header: RunHeader) -> None:
    options = signature["options"]
    options["headers"] = {**(options.get("headers") or {}), HEADER: str(header)}


def _members(signature: Any) -> Iterator[Any]:
    """Yield each single task of a chain, group or chord. A member may still be a plain dict."""
    if not isinstance(signature, dict):
        parts = signature or []
    elif signature.get("subtask_type") in ("chain", "group", "chord"):
        parts = [signature["kwargs"].get(name) for name in ("tasks", "header", "body")]
    else:
        yield signature
        return
    for part in parts:
        yield from _members(part)


def _queue_of(app: Any, signature: Any) -> str:
    options = {"queue": getattr(app.tasks.get(signature["task"]), "queue", None)} | signature["options"]
    route = app.amqp.router.route(options, signature["task"], signature["args"], signature["kwargs"])
    return queue_name(with_default_queue(app, route))
