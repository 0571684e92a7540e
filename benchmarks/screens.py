"""Both screens, `stats` and a filtered `history`, with 10,000 jobs and 100,000 runs."""

import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.commands import timed
from benchmarks.support import ms, report
from celery_crontab.beat.loading import load_file
from celery_crontab.runs.records import Outcome, new_record
from tests.django.conftest import migrate, sqlite
from tests.django.site import DjangoSite
from tests.django.test_admin import log_in
from tests.flower.conftest import OPENED, Flower
from tests.harness import Redis
from tests.harness.browser import browser

JOBS, RUNS_OF_EACH = 10_000, 10


def fill(site):
    """No two jobs have the same schedule. Each run prints 100 bytes, and one in fifty fails."""
    schedules = (f"{n % 60} {n // 60 % 24} {n // 1440 + 1} * *" for n in range(JOBS))
    site.crontab("".join(f"{schedule} mark  # celery: name=j{n}\n" for n, schedule in enumerate(schedules)))
    file, runs = site.cron._project.read_file(), site.store.runs
    load_file(site.store, file)
    for number, job in enumerate(file.jobs * RUNS_OF_EACH):
        runs.create(job, record := new_record(job, time.time(), "trigger"), [])
        runs.start(record.id, 0, "token", "worker", 60)
        outcome = Outcome("succeeded") if number % 50 else Outcome("failed", "exit status 1")
        runs.finish(record.id, "token", outcome, None, b"some output of a job\n" * 5)
    return file.jobs[0].id


def load_times(page, url, selector, count):
    for _ in range(count):
        page.goto("about:blank")
        yield timed(lambda: (page.goto(url), page.wait_for_selector(selector)), 1)


def time_page(page, label, url, selector):
    """The first load comes before any of the server's caches is filled."""
    first, *later = load_times(page, url, selector, 6)
    report(label, f"{ms(sorted(later)[2])}; the first time {ms(first)}")


@contextmanager
def django_site():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((redis := Redis(folder / "redis")).teardown)
        migrate(folder / "migration", database := sqlite(folder / "db"))
        stack.callback((site := DjangoSite(folder, redis.url, database)).close)
        yield site


def at_scale():
    with django_site() as site, browser() as page:
        job = fill(site)
        report("runs in history", f"{site.store.redis.call('ZCARD', 'finished'):,}")
        for line in "stats", "history --state failed", "history --state lost", "history --grep nothing", "audit":
            report(line, ms(timed(partial(site.cli, *line.split()))))

        flower, admin = Flower(site, env=OPENED).ready(), site.serve()
        for label, view, selector in [
            ("jobs", "", "#jobs a"),
            ("jobs, searched", "search=at+09:30", "#jobs a"),
            ("a job", f"job=j0&id={job}", "#runs"),
            ("latest runs", "latest=1", "#runs"),
            ("runs with a text that none has", "latest=1&grep=nothing", "text=No run matches"),
        ]:
            time_page(page, f"Flower, {label}", f"{flower.url}/crontab#{view}", selector)
        page.goto("about:blank")
        report("Flower's /metrics", ms(timed(lambda: flower.get("/metrics").raise_for_status())))
        log_in(page, admin)
        for label, path in [
            ("jobs", "job/"),
            ("jobs, searched", "job/?search=at+09:30"),
            ("a job", f"job/{job}/"),
            ("runs", "run/"),
            ("runs with a text that none has", "run/?grep=nothing"),
        ]:
            time_page(page, f"the admin, {label}", f"{admin}celery_crontab/{path}", "#crontab form")
