"""Jobs as rows in django-celery-beat."""

import signal
from datetime import datetime

import pytest

from tests.django.site import APPS
from tests.harness import wait_for

SHOWN = {
    "*/15 9-17 * * MON-FRI": "*/15 9-17 * * MON-FRI (m/h/dM/MY/d) Europe/London",
    "0 0 * * 7": "0 0 * * 0 (m/h/dM/MY/d) Europe/London",
    "@weekly": "0 0 * * 0 (m/h/dM/MY/d) Europe/London",
    "5/20 22-1 ? jan *": "5,25,45 22-1 * jan * (m/h/dM/MY/d) Europe/London",
    "0 9 L,15W * *": "0 9 15W,L * * (m/h/dM/MY/d) Europe/London",
    "0 9 * * 5L,MON#2": "0 9 * * 1#2,5L (m/h/dM/MY/d) Europe/London",
    "*/10s * * * *": "*(second=*/10) * * * * (m/h/dM/MY/d) Europe/London",
    "30 5 4 * * * 2099": "5(second=30) 4 * * * (m/h/dM/MY/d) Europe/London",
    "@every 90s": "every 90 seconds",
    "@every 2h": "every 2 hours",
    "@shutdown": "@shutdown * * * * (m/h/dM/MY/d) Europe/London",
}


def schedules(site):
    return site.shell("{task.name: str(task.scheduler) for task in PeriodicTask.objects.all()}")


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_rows_follow_the_jobs_and_hand_made_ones_are_left_alone(site):
    site.shell("""
        shared = CrontabSchedule.objects.create(minute="0", hour="4", timezone="Asia/Tokyo")
        row("backup", crontab=shared, enabled=False), row("crontab: taken", crontab=shared, enabled=False)
    """)
    theirs = site.rows()
    lines = [f"{schedule} mark  # celery: name=job{number}" for number, schedule in enumerate(SHOWN)]
    site.crontab(
        "\n".join(lines)
        + """
        TOKEN=hunter2
        0 4 * * * echo hunter2  # celery: name=backup tz=Asia/Tokyo ping=http://127.0.0.1:9/hunter2
        @yearly mark?tag=hunter2  # celery: name=taken
        """
    )
    site.worker(wait=False)
    site.beat(wait=False), site.beat()
    site.cron.schedule("tenant", "0 6 * * *", "mark", args={"tag": "hunter2"})
    site.cron.enqueue("mark", delay=3600, name="one-off")
    site.wait_for_row("crontab: tenant")
    shown = schedules(site)
    assert [shown.pop(f"crontab: job{number}") for number in range(len(SHOWN))] == list(SHOWN.values())
    assert sorted(name[:15] for name in shown.keys() - theirs.keys()) == [
        "crontab: backup",
        "crontab: taken ",
        "crontab: tenant",
    ]
    rows = site.rows()
    assert "hunter2" not in str(rows)
    assert rows["crontab: backup"]["crontab_id"] == theirs["backup"]["crontab_id"]
    assert rows["crontab: backup"]["description"].startswith("0 4 * * * (Asia/Tokyo): At 04:00. ")
    pages = ["crontabschedule/", "periodictask/", f"periodictask/{theirs['backup']['id']}/change/"]
    assert site.shell(f"[admin().get('/admin/django_celery_beat/' + p).status_code for p in {pages}]") == [200] * 3

    run = site.cron.trigger("tenant").wait(60)
    last = wait_for(lambda: site.rows()["crontab: tenant"]["last_run_at"])
    assert datetime.fromisoformat(last) == run.slot.replace(microsecond=0)

    site.crontab("@every 1d mark  # celery: name=job0")
    site.cron.unschedule("tenant")
    wait_for(lambda: site.rows().keys() == {*theirs, "crontab: job0"})
    assert schedules(site)["crontab: job0"] == "every day"
    assert site.rows().items() >= theirs.items()


def test_the_stock_admin_pauses_and_triggers_with_nothing_added_to_the_project(site):
    site.configure(INSTALLED_APPS=APPS)
    site.crontab("""
        @yearly mark?fail=1  # celery: name=report retries=1 retry_delay=1s
        @every 1s mark       # celery: name=tick
    """)
    site.worker(wait=False)
    beat = site.beat()
    site.wait_for_row("crontab: report", enabled=True)

    site.shell('act("disable_tasks", "crontab: report")')
    wait_for(lambda: site.paused() == {"report"})
    site.cron.resume("report")
    site.wait_for_row("crontab: report", enabled=True)
    site.cron.pause("report")
    site.wait_for_row("crontab: report", enabled=False)
    site.shell('act("toggle_tasks", "crontab: report")')
    wait_for(lambda: not site.paused())

    assert "1 task was successfully run" in site.shell('act("run_tasks", "crontab: report")')
    run = site.wait_for_run("report", "succeeded")
    assert (run.origin, run.attempts) == ("trigger", 2)

    site.shell("""
        task = PeriodicTask.objects.get(name="crontab: report")
        task.crontab, task.interval, task.queue = None, every(1), "other"
        task.save()
        PeriodicTask.objects.get(name="crontab: tick").delete()
    """)
    beat.wait_for_log("Undid an edit of crontab: report (queue, interval, crontab)")
    site.wait_for_row("crontab: report", interval_id=None, queue=None)
    site.wait_for_row("crontab: tick", enabled=True)

    # A click made while no scheduler runs counts before the slots that were missed meanwhile.
    beat.stop(signal.SIGKILL)
    site.shell('act("disable_tasks", "crontab: tick")')
    site.beat()
    assert site.paused() == {"tick"}


def test_a_stock_database_scheduler_does_not_double_the_jobs(site):
    site.crontab("@every 1s mark  # celery: overlap=allow\n0 0 L * * mark?tag=last\n@shutdown true")
    worker = site.worker(wait=False)
    site.beat()
    site.wait_for_row("crontab: true")
    stock = site.celery("stock", "beat", "-S", "django")
    worker.wait_for_log("from a DatabaseScheduler", 2)
    assert stock.running
    assert {run.origin for run in site.runs()} == {"schedule"}
    slots = [mark["slot"] for mark in site.marks()]
    assert slots and len(slots) == len(set(slots))


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_jobs_run_on_while_the_database_is_down_unmigrated_or_restarted(site, postgres, database):
    def jobs_run_on():
        site.wait_for_marks("mark", len(site.marks()) + 2)

    site.crontab("@every 1s mark")
    site.shell('row("tick", interval=every(1))')
    rename = "django.db.connection.cursor().execute('ALTER TABLE {} RENAME TO {}') and None"
    site.shell(rename.format("django_celery_beat_periodictask", "unmigrated"))
    postgres.shut_down()
    try:
        site.worker(wait=False)
        beat = site.beat().wait_for_log("Can't read the periodic tasks")
        jobs_run_on()
    finally:
        postgres.start()
    wait_for(lambda: '"django_celery_beat_periodictask" does not exist' in postgres.logs())
    jobs_run_on()
    site.shell(rename.format("unmigrated", "django_celery_beat_periodictask"))
    site.wait_for_row("crontab: mark")
    site.wait_for_notes("tick")

    postgres.shut_down()
    try:
        beat.wait_for_log("Can't read the periodic tasks", 2)
        site.wait_for_notes("tick", len(site.notes()) + 2)
        jobs_run_on()
    finally:
        postgres.start()
    site.cron.pause("mark")
    site.wait_for_row("crontab: mark", enabled=False)
    assert "Traceback" not in beat.logs()


COUNT_QUERIES = """
    import time
    from django.db.backends.signals import connection_created

    def _count(execute, sql, *rest):
        with open("queries", "a") as queries:
            print(time.time(), sql, file=queries)
        return execute(sql, *rest)

    def _watch(connection, **_):
        connection.execute_wrappers[:] = [_count]

    if "beat" in __import__("sys").argv:
        connection_created.connect(_watch)
"""


def test_an_idle_beat_only_polls_the_stamp_and_at_most_once_a_second(site):
    site.configure(COUNT_QUERIES)
    site.crontab("".join(f"{n % 60} 0 29 2 * mark  # celery: name=job{n:03}\n" for n in range(300)))
    site.shell('row("daily", interval=every(86400))')
    site.beat()
    wait_for(lambda: len(site.rows()) == 301)

    def last_four_are_polls():
        lines = site.lines("queries")[-4:]
        return all('FROM "django_celery_beat_periodictasks"' in line for line in lines) and lines

    first, *_, last = (float(line.split()[0]) for line in wait_for(last_four_are_polls))
    assert last - first >= 3
