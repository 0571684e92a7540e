"""What the admin's mirror costs a scheduler with 10,000 jobs."""

import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.django.conftest import migrate, sqlite
from tests.django.site import APPS, DjangoSite
from tests.django.test_mirror import COUNT_QUERIES
from tests.harness import Redis, wait_for
from tests.harness.postgres import Postgres

JOBS, BUSY, IDLE_FOR = 10_000, 100, 20
RARE = "".join(f"{n % 60} {n // 60 % 24} 29 2 * mark  # celery: name=rare{n}\n" for n in range(JOBS - BUSY))


def crontab(busy_schedule):
    return RARE + "".join(f"{busy_schedule} mark  # celery: name=busy{n} overlap=allow\n" for n in range(BUSY))


def measure(site, mirrored):
    site.configure(COUNT_QUERIES, DEBUG=False)
    if not mirrored:
        site.configure(INSTALLED_APPS=[app for app in APPS if app != "django_celery_beat"])
    site.crontab(crontab("@every 1s"))
    beat, began = site.beat(), time.time()
    if mirrored:
        wait_for(lambda: site.shell("PeriodicTask.objects.count()") == JOBS, 300, every=1)
    else:
        time.sleep(10)
    ended, last_sent = time.time(), {}
    for run in site.store.runs.unfinished():
        if began + 1 < run.slot < ended:
            last_sent[run.slot] = max(last_sent.get(run.slot, 0), (run.created - run.slot) * 1000)
    late = last_sent.values()
    print(f"    first {ended - began:.0f} s: late by {statistics.median(late):.1f} ms, at worst {max(late):.1f} ms")

    site.crontab(crontab("0 0 29 2 *"))
    time.sleep(15)
    process = psutil.Process(beat.pid)
    queries, cpu = len(site.lines("queries")), sum(process.cpu_times()[:2])
    time.sleep(IDLE_FOR)
    queries, cpu = len(site.lines("queries")) - queries, sum(process.cpu_times()[:2]) - cpu
    print(f"    idle: {queries / IDLE_FOR:.2f} queries a second, {cpu / IDLE_FOR:.1%} of a core")


def mirror():
    for name in "No django-celery-beat", "SQLite", "PostgreSQL":
        print(f"  {name}")
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            database = sqlite(folder / "db")
            if name == "PostgreSQL":
                stack.callback((postgres := Postgres(folder / "postgres.log")).teardown)
                database = postgres.settings("postgres")
            migrate(folder / "migration", database)
            stack.callback((redis := Redis(folder / "redis")).teardown)
            stack.callback((site := DjangoSite(folder, redis.url, database)).close)
            measure(site, mirrored=name in ("SQLite", "PostgreSQL"))
