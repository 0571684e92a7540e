"""Calendars, pipelines, locks, items, entries and rows, through the command line, the API and both screens."""

import time
from functools import partial
from statistics import median

from benchmarks.commands import timed
from benchmarks.screens import django_site, load_times
from benchmarks.support import DEFAULT_LOGGING, ms, report, start_worker
from tests.django.test_admin import log_in
from tests.flower.conftest import OPENED, Flower
from tests.harness import wait_for
from tests.harness.browser import browser

#: A job of each kind. `chain1` is in a line of 50 jobs, and `root` has many that follow it directly.
SAMPLES = "calendar1", "chain1", "root", "locked1", "report[1]", "entry1", "row1"
KINDS = len(SAMPLES)
#: Each takes the line's number, and its minute and hour.
LINES = {
    "calendar": lambda n, at: f"{at} {n // 60 + 1} * * noop  # celery: except=holidays:US,weekends shift=next",
    "chain": lambda n, at: f"@after chain{n - 1} noop  # celery:" if n % 50 else f"{at} * * * noop  # celery:",
    "follower": lambda n, at: "@after root noop  # celery:",
    "locked": lambda n, at: f"{at} * * * noop  # celery: lock=db{n % 60}:2 queue=${{QUEUE:-celery}}",
}
TENANTS = "def tenants(): return ({{'id': number}} for number in range({count}))"
ENTRIES = """
    from celery.schedules import crontab

    CELERY_BEAT_SCHEDULE = {{
        f"entry{{n}}": dict(task="shop.tasks.note", args=[n], schedule=crontab(n % 60, {hour})) for n in range({count})
    }}
"""
ROWS = """
    schedules = [CrontabSchedule.objects.create(minute=minute, hour={hour}) for minute in range(60)]
    task = dict(task="shop.tasks.note", args="[1]")
    rows = [PeriodicTask(name=f"row{{n}}", crontab=schedules[n % 60], **task) for n in range({count})]
    len(PeriodicTask.objects.bulk_create(rows))
"""
COMMANDS = [
    "--validate",
    "list",
    "next",
    "status",
    "stats",
    "doctor",
    "diff old crontab",
    "import --from django",
    "pause --all --reason deploy",
    "resume --all",
    "pause report",
    "resume report",
    "trigger locked1",
    "audit",
]


def fill(site, count):
    """Write `count` jobs of each kind. None is due within the next hours."""
    hour = (time.gmtime().tm_hour + 6) % 24
    for kind, write_line in LINES.items():
        lines = (f"{write_line(n, f'{n % 60} {hour}')} name={kind}{n}\n" for n in range(count))
        site.write(f"apps/{kind}/crontab", "".join(lines))
    text = f"""
        # celery include: apps/*/crontab
        0 {hour} * * * noop  # celery: name=root
        H {hour} * * * noop  # celery: name=report each=tenants:tenants
    """
    site.crontab(text)
    site.write("old", text.replace("0 ", "5 "))
    site.write("cron/noop.py", "def go(): ...")
    site.write("tenants.py", TENANTS.format(count=count))
    site.configure(ENTRIES.format(count=count, hour=hour))
    site.shell(ROWS.format(count=count, hour=hour))
    site.beat(**DEFAULT_LOGGING), start_worker(site)
    wait_for(lambda: site.store.jobs.count() == KINDS * count + 2, 120)


def _report(label, times):
    report(label, ", ".join(f"{name} {ms(seconds)}" for name, seconds in times.items()))


def _time_commands(site):
    rounds = [{line: timed(partial(site.cli, *line.split()), 1) for line in COMMANDS} for _ in range(3)]
    return {line: median(times[line] for times in rounds) for line in COMMANDS}


def _time_calls(cron):
    calls = {
        "jobs()": lambda: list(cron.jobs()),
        "due()": lambda: list(cron.due()),
        "next()": cron.next,
        "pause_all()": cron.pause_all,
        "resume_all()": cron.resume_all,
        "pause(group)": partial(cron.pause, "report"),
        "resume(group)": partial(cron.resume, "report"),
        "pause(row)": partial(cron.pause, "row1"),
        "resume(row)": partial(cron.resume, "row1"),
        "trigger(entry)": partial(cron.trigger, "entry1"),
        "trigger(root)": partial(cron.trigger, "root"),
    }
    return {name: timed(call, 1) for name, call in calls.items()}


def _time_screens(site):
    ids = {name: next(site.store.jobs.named(name)).job.id for name in SAMPLES}
    flower, admin = f"{Flower(site, env=OPENED).ready().url}/crontab#", site.serve()
    with browser() as page:
        views = {"jobs": ("", "#jobs a"), "audit": ("audit=1", "#audit")}
        views |= {name: (f"job={name}&id={id}", "#panel h3") for name, id in ids.items()}
        _report(
            "Flower", {name: max(load_times(page, flower + view, ready, 2)) for name, (view, ready) in views.items()}
        )
        log_in(page, admin)
        paths = {"jobs": "celery_crontab/job/", "audit": "celery_crontab/auditrecord/"}
        paths |= {"rows": "django_celery_beat/periodictask/"} | {name: f"{paths['jobs']}{ids[name]}/" for name in ids}
        _report(
            "the admin", {name: max(load_times(page, admin + path, "#content form", 2)) for name, path in paths.items()}
        )


def through_each_interface():
    """A command's figure is the median of three, a call's is its first, and a page's is the slower of two loads."""
    for count in 2, 1500:
        with django_site() as site:
            fill(site, count)
            print(f"  {KINDS * count + 2:,} jobs")
            _report("commands", _time_commands(site))
            _time_screens(site)
            _report("calls", _time_calls(site.cron))
