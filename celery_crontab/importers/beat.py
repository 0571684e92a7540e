"""The `beat_schedule` setting."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from celery import schedules

from celery_crontab.importers.periodic import Entry


def read_beat_schedule(app: Any) -> Iterator[Entry]:
    for name, fields in app.conf.beat_schedule.items():
        yield entry_of(name, fields)


def entry_of(name: object, fields: Any) -> Entry:
    if not isinstance(fields, dict) or not fields.keys() >= {"task", "schedule"}:
        return Entry(str(name), fault="it has no task or no schedule")
    schedule = fields["schedule"]
    if isinstance(schedule, int | float | timedelta):
        schedule = schedules.schedule(schedule, fields.get("relative", False))
    args, kwargs, options = fields.get("args") or (), fields.get("kwargs") or {}, fields.get("options") or {}
    if not isinstance(options, dict):
        return Entry(str(name), fault="its options aren't a dict")
    zone = getattr(getattr(schedule, "__dict__", {}).get("tz"), "key", None)  # set on this one schedule
    return Entry(str(name), fields["task"], schedule, args, kwargs, options, zone, enabled=fields.get("enabled", True))


def beat_zone(app: Any, machine_zone: str) -> str:
    """Unlike cron, Celery falls back on UTC."""
    return str(app.conf.timezone or ("UTC" if app.conf.enable_utc else machine_zone))
