"""The project's own django-celery-beat rows, under our scheduler."""

import signal
from collections import Counter
from datetime import datetime

import pytest

from tests.harness import wait_for

ROWS = """
    soon, long_ago = now() + timedelta(seconds=6), now() - timedelta(days=2)
    def clocked(at):
        return dict(clocked=ClockedSchedule.objects.create(clocked_time=at), one_off=True)
    def at_hour(zone):  # an hour ago in Tokyo
        hour = (now().hour + 8) % 24
        return CrontabSchedule.objects.create(minute="0", hour=str(hour), timezone=zone)
    noon = SolarSchedule.objects.create(event="solar_noon", latitude=51, longitude=0)
    three_hours_ago = now() - timedelta(hours=3)

    row("tick", interval=every(1))
    row("daily", interval=every(86400), last_run_at=long_ago, kwargs='{"n": 1}', headers='{"tenant": "a"}',
        queue="slow", priority=6, expire_seconds=3600)
    row("daily, new", interval=every(86400))
    row("tokyo", crontab=at_hour("Asia/Tokyo"), last_run_at=three_hours_ago)
    row("utc", crontab=at_hour("UTC"), last_run_at=three_hours_ago)
    row("solar", solar=noon, last_run_at=long_ago)
    row("clocked", **clocked(soon))
    row("clocked, past", **clocked(long_ago))
    row("clocked, far", **clocked(now() + timedelta(days=1)))
    row("one-off", interval=every(1), one_off=True)
    row("one-off, done", interval=every(1), one_off=True, total_run_count=1)
    row("starts", interval=every(86400), start_time=soon)
    row("starts, far", interval=every(1), start_time=now() + timedelta(days=1))
    row("expired", interval=every(1), expires=long_ago)
    row("disabled", interval=every(1), enabled=False)
    row("replaced", interval=every(1))
    row("broken", interval=every(1), kwargs="{")
    soon.timestamp()
"""
ONCE = ["daily", "tokyo", "solar", "clocked", "clocked, past", "one-off", "starts"]


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_rows_keep_their_meaning_and_are_sent_once_under_two_beats_and_a_kill(site):
    site.crontab("@yearly mark  # celery: replaces=replaced")
    site.worker("-Q", "celery,slow", wait=False)
    soon = site.shell(ROWS)
    beats = [site.beat(wait=False), site.beat()]
    for tag in ONCE:
        site.wait_for_notes(tag)
    for beat in beats:
        beat.wait_for_log("The periodic task broken is not sent").stop(signal.SIGKILL)
    beats += [site.beat(wait=False), site.beat()]
    site.wait_for_notes("tick", len(site.notes("tick")) + 3)

    counts = Counter(note["tag"] for note in site.notes())
    ticks = counts.pop("tick")
    assert counts == dict.fromkeys(ONCE, 1)
    began = datetime.fromisoformat(site.rows()["tick"]["date_changed"]).timestamp()
    assert ticks <= max(note["at"] for note in site.notes("tick")) - began
    assert site.notes("clocked")[0]["at"] >= soon and site.notes("starts")[0]["at"] >= soon

    (daily,) = site.notes("daily")
    assert daily["kwargs"] == {"n": 1}
    assert daily["headers"].items() >= {"tenant": "a", "periodic_task_name": "daily"}.items()
    assert (daily["delivery"]["routing_key"], daily["delivery"]["priority"]) == ("slow", 6)
    assert 3500 < datetime.fromisoformat(daily["expires"]).timestamp() - daily["at"] <= 3600

    for name in "clocked", "clocked, past", "one-off", "one-off, done", "expired":
        site.wait_for_row(name, enabled=False, total_run_count=0)
    rows = site.rows()
    assert rows["tick"]["total_run_count"] > 0 and rows["tick"]["last_run_at"]
    assert rows["replaced"]["enabled"] and rows["replaced"]["last_run_at"] is None


def test_edits_apply_and_a_one_off_runs_again_when_it_is_enabled_again(site):
    site.worker(wait=False)
    site.beat()
    site.shell('row("once", clocked=ClockedSchedule.objects.create(clocked_time=now()), one_off=True)')
    site.shell('row("edited", interval=every(86400))')
    site.wait_for_row("once", enabled=False)
    site.shell('act("enable_tasks", "once")')
    site.shell('task = PeriodicTask.objects.get(name="edited"); task.interval = every(1); task.save()')
    site.wait_for_notes("once", 2)
    site.wait_for_row("once", enabled=False)
    site.wait_for_notes("edited", len(site.notes("edited")) + 2)
    assert len(site.notes("once")) == 2


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_one_off_is_not_sent_again_by_the_successor_of_a_beat_that_died_before_writing(site):
    site.shell("""
        row("once", clocked=ClockedSchedule.objects.create(clocked_time=now()), one_off=True)
        row("tick", interval=every(1))
        locker = django.db.connection.copy()
        locker.cursor().execute("BEGIN; SELECT * FROM django_celery_beat_periodictask FOR UPDATE") and None
    """)
    site.worker(wait=False)
    first = site.beat()
    site.wait_for_notes("once")
    first.stop(signal.SIGKILL)
    site.shell("""
        locker.cursor().execute('''SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
                                   WHERE datname = current_database() AND pid <> pg_backend_pid()''')
        locker.close()
    """)
    assert site.rows()["once"]["enabled"]
    site.beat()
    site.wait_for_row("once", enabled=False)
    site.wait_for_notes("tick", len(site.notes("tick")) + 2)
    assert len(site.notes("once")) == 1


def test_what_a_database_scheduler_copied_from_beat_schedule_is_sent_once_and_can_be_disabled(site):
    entries = {name: {"task": "shop.tasks.note", "schedule": 1, "args": [name]} for name in ("kept", "off")}
    site.configure(CELERY_BEAT_SCHEDULE=entries)
    site.shell("""
        from django_celery_beat.schedulers import DatabaseScheduler
        DatabaseScheduler(proj.celery_app)
        PeriodicTask.objects.filter(name="off").update(enabled=False)
    """)
    site.worker(wait=False)
    site.beat()
    # Only a row's message has this header.
    assert not any("periodic_task_name" in note["headers"] for note in site.wait_for_notes("kept", 3))
    assert not site.notes("off")
    site.shell('act("enable_tasks", "off")')
    site.wait_for_notes("off")


def test_rows_of_a_project_without_time_zone_support(site):
    site.configure(USE_TZ=False, DJANGO_CELERY_BEAT_TZ_AWARE=False, TIME_ZONE="Asia/Almaty", CELERY_ENABLE_UTC=False)
    site.crontab("@every 1s mark")
    site.shell('row("tick", interval=every(1)); row("hourly", interval=every(3600))')
    site.shell('row("once", interval=every(1), one_off=True)')
    site.worker(wait=False)
    site.beat()
    site.wait_for_row("once", enabled=False)
    site.wait_for_notes("tick", 3)
    wait_for(lambda: all(site.wait_for_row(name)["last_run_at"] for name in ("tick", "crontab: mark")))
    assert Counter(note["tag"] for note in site.notes() if note["tag"] != "tick") == {"once": 1}
