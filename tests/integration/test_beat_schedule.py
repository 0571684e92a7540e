"""Celery's own `beat_schedule`, under our scheduler."""

import json
import signal
import time
from collections import Counter
from itertools import pairwise

from tests.harness import wait_for

TASK = """
    import json, time
    from datetime import datetime, timedelta
    from celery.beat import BeatLazyFunc
    from celery.schedules import BaseSchedule, crontab

    @app.task(bind=True, name="note")
    def note(self, tag, built=None):
        with open("notes", "a") as notes:
            notes.write(json.dumps(dict(tag=tag, built=built, headers=self.request.headers)) + "\\n")

    def entry(tag, schedule, **more):
        timed = {"built": BeatLazyFunc(time.time)}
        app.conf.beat_schedule[tag] = dict(task="note", schedule=schedule, args=[tag], kwargs=timed, **more)
"""


def configure(site, code, **settings):
    site.configure(TASK + "".join(f"\n    {line.strip()}" for line in code.splitlines()), **settings)


def notes(site, tag=None):
    return [note for note in map(json.loads, site.lines("notes")) if tag in (None, note["tag"])]


def wait_for_more(site, tag, more):
    count = len(notes(site, tag)) + more
    wait_for(lambda: len(notes(site, tag)) >= count, what=f"{count} notes of {tag}")


def shift_cursors(site, seconds):
    """As if no scheduler had run for that long."""
    cursors = site.store.redis.call("HGETALL", "entries")
    for name, cursor in zip(cursors[::2], cursors[1::2], strict=True):
        site.store.redis.call("HSET", "entries", name, float(cursor) - seconds)


def test_entries_are_sent_once_under_several_beats_and_across_kills(any_site):
    site, began = any_site, time.time()
    configure(
        site,
        """
        entry("tick", 0.5, options={"headers": {"tenant": "a"}})
        entry("hourly", 3600)
        entry("old", 0.5)
        app.on_after_finalize.connect(lambda **_: app.add_periodic_task(0.5, note.s("added")), weak=False)
        """,
    )
    site.crontab("@yearly mark  # celery: replaces=old")
    site.worker(wait=False)
    beats = [site.beat(wait=False), site.beat(wait=False), site.beat()]
    for beat in beats:
        wait_for_more(site, "tick", 3)
        beat.stop(signal.SIGKILL)
    assert {note["tag"] for note in notes(site)} == {"tick", "added"}

    # An entry that fell due meanwhile is sent once, as Celery would, and one that is no longer replaced comes back.
    stopped = time.time()
    site.crontab("")
    shift_cursors(site, 3 * 3600)
    site.beat(wait=False), site.beat()
    wait_for_more(site, "old", 3)
    assert len(notes(site, "hourly")) == 1
    ticks = sorted(note["built"] for note in notes(site, "tick"))
    assert len(ticks) <= (ticks[-1] - began) / 0.5 + 1
    # A message is built after its entry is found due, which is never less than an interval after the last was.
    before = [at for at in ticks if at < stopped]
    assert all(third - first >= 0.49 for (first, _), (_, third) in pairwise(pairwise(before)))
    assert notes(site, "tick")[0]["headers"].items() >= {"tenant": "a", "celery_beat_task": True}.items()


def test_a_crontab_entry_goes_by_the_apps_zone_without_utc(site):
    last_hour = int(time.time() // 3600 - 1)
    code = f"""
        entry("almaty", crontab(0, {(last_hour + 5) % 24}))
        entry("utc", crontab(0, {last_hour % 24}))
        entry("tick", 0.5)
    """
    configure(site, code, timezone="Asia/Almaty", enable_utc=False)
    site.worker(wait=False)
    beat = site.beat()
    wait_for_more(site, "tick", 1)
    beat.stop()
    assert {note["tag"] for note in notes(site)} == {"tick"}
    shift_cursors(site, 3 * 3600)
    site.beat().wait_for_log("Sent almaty")
    wait_for_more(site, "tick", 3)
    assert Counter(note["tag"] for note in notes(site) if note["tag"] != "tick") == {"almaty": 1}


def test_backend_cleanup_is_sent_where_results_do_not_expire_by_themselves(site):
    (site.root / "results").mkdir()
    configure(site, "", result_backend=f"file://{site.root}/results")
    beat = site.beat()
    wait_for(lambda: site.store.redis.call("HEXISTS", "entries", "beat:celery.backend_cleanup"))
    beat.stop()
    shift_cursors(site, 2 * 86400)
    site.beat(wait=False)
    site.worker().wait_for_log("Task celery.backend_cleanup[", 2)  # received, and succeeded


def test_odd_entries_and_a_loss_of_data_do_not_disturb_the_others(site, redis_server):
    configure(
        site,
        """
        entry("always", type("Always", (BaseSchedule,), {"is_due": lambda *_: (True, 3600)})())
        entry("broken", type("Broken", (BaseSchedule,), {"is_due": lambda *_: 1 / 0})())
        entry("unsendable", 0.1, options={"serializer": "unknown"})
        entry("hourly", 3600)
        entry("tick", 0.5)
        """,
    )
    site.worker(wait=False)
    beat = site.beat()
    wait_for_more(site, "tick", 2)
    site.store.purge()
    wait_for_more(site, "tick", 2)
    assert Counter(note["tag"] for note in notes(site) if note["tag"] != "tick") == {"always": 1}
    assert "Can't send the periodic task broken" in beat.logs()
    assert "Can't send the periodic task unsendable" in beat.logs()
