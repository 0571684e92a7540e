"""The page, its API and the metrics over HTTP. Nothing here waits for Redis on Flower's event loop."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import msgspec
from flower.views import BaseHandler, monitor
from prometheus_client import Metric, generate_latest
from tornado.web import HTTPError, StaticFileHandler, authenticated

from celery_crontab.api.crontab import Crontab
from celery_crontab.errors import ConfigurationError, CrontabError, Unavailable, WrongState
from celery_crontab.flower.board import Board, Data, JobQuery, RunQuery
from celery_crontab.flower.metrics import Metrics, gauge

log = logging.getLogger("celery_crontab")
T = TypeVar("T")

STATIC = Path(__file__).with_name("static")
CLOSED = "Commands, output and actions need a login in Flower, or FLOWER_UNAUTHENTICATED_API=true."

_STATUSES = {Unavailable: 503, ConfigurationError: 503, LookupError: 404, WrongState: 409}
_SCRAPE_PATIENCE = 8  # Prometheus waits 10 s by default

# Apart from Flower's threads and from each other, so that a Redis that hangs holds up nothing else.
_page_threads, _metrics_thread = ThreadPoolExecutor(4, "crontab page"), ThreadPoolExecutor(1, "crontab metrics")


class Handler(BaseHandler):  # type: ignore[misc]
    def initialize(self, crontab: Crontab, root: str) -> None:
        self.crontab, self.root = crontab, root

    def set_default_headers(self) -> None:
        # Not Flower's, which let every other site read an API that was opened.
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("X-Frame-Options", "SAMEORIGIN")
        self.set_header("Cache-Control", "no-store")

    @property
    def trusted(self) -> bool:
        """The rule of Flower's own API."""
        options = self.application.options
        return bool(options.basic_auth or options.auth or self.unauthenticated_api)

    @property
    def objection(self) -> str:
        """Why actions are refused, if they are."""
        return CLOSED if not self.trusted else "Flower is read-only." if self.application.options.read_only else ""


class Page(Handler):
    @authenticated
    def get(self) -> None:
        assets = {"static_path": str(STATIC), "static_url_prefix": f"{self.root}/static/"}
        self.render(
            str(Path(__file__).with_name("page.html")),
            asset=lambda name: StaticFileHandler.make_static_url(assets, name),
        )


class Api(Handler):
    def prepare(self) -> None:
        if not self.current_user:
            raise HTTPError(403, "Log in to Flower first.")

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        if status_code == 401:
            super().write_error(status_code, **kwargs)  # which asks for the password
        else:
            error = kwargs["exc_info"][1]
            self.finish({"error": (isinstance(error, HTTPError) and error.get_message()) or self._reason})

    def query(self, shape: type[T]) -> T:
        given = {name: self.get_query_argument(name, strip=False) for name in self.request.query_arguments}
        return msgspec.convert(given, shape, strict=False)

    def board(self) -> Board:
        return Board(self.crontab._store, self.trusted)

    async def answer(self, work: Callable[[], Data]) -> None:
        try:
            body = await asyncio.wrap_future(_page_threads.submit(lambda: msgspec.json.encode(work())))
        except (CrontabError, msgspec.MsgspecError) as error:
            self.set_status(next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400))
            body = msgspec.json.encode({"error": str(error)})
        self.set_header("Content-Type", "application/json")
        self.finish(body)


class Jobs(Api):
    async def get(self) -> None:
        await self.answer(lambda: self.board().jobs(self.query(JobQuery)))


class Runs(Api):
    async def get(self) -> None:
        await self.answer(lambda: self.board().runs(self.query(RunQuery)))


class OneRun(Api):
    async def get(self, id: str) -> None:
        in_flower = id in self.application.events.state.tasks
        task = self.reverse_url("task", id) if in_flower else None
        await self.answer(lambda: self.board().run(id) | {"task_page": task})


class Subject(msgspec.Struct, forbid_unknown_fields=True):
    #: A job's name; for cancel, that or a run's id; for retry, a run's id.
    target: str


class Action(Api):
    async def post(self, action: str) -> None:
        if self.objection:
            raise HTTPError(403, self.objection)
        # Another site can send JSON only if CORS allows it. Flower's own check is off when it has no login.
        if self.request.headers.get("Content-Type", "").partition(";")[0].strip() != "application/json":
            raise HTTPError(415, "Send the action as application/json.")
        await self.answer(lambda: self._act(action))

    def _act(self, action: str) -> Data:
        target = msgspec.json.decode(self.request.body, type=Subject).target
        result = getattr(self.crontab, action)(target)
        return {"cancelled": result} if action == "cancel" else {"run": result.id} if result else {}


class Scrape(monitor.Metrics):  # type: ignore[misc]
    """Flower's metrics and then ours. Flower's are served whatever becomes of ours."""

    def initialize(self, metrics: Metrics) -> None:
        self._metrics = metrics

    async def get(self) -> None:
        await super().get()
        try:
            work = _metrics_thread.submit(lambda: _exposed(self._metrics.read()))
            self.write(await asyncio.wait_for(asyncio.wrap_future(work), _SCRAPE_PATIENCE))
        except Exception as error:
            if not isinstance(error, Unavailable):  # an outage is logged once, by the listener
                log.exception("The crontab's metrics can't be read")
            self.write(_exposed([]))


def _exposed(families: list[Metric]) -> bytes:
    up = gauge("up", "Whether the schedule's state could be read from Redis.", bool(families))
    return generate_latest(SimpleNamespace(collect=lambda: [up, *families]))
