"""One of the project's own PeriodicTask rows, as an entry to send."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from celery.utils.time import maybe_make_aware
from django.conf import settings
from django.db.models import F
from django_celery_beat.models import PeriodicTask, PeriodicTasks
from django_celery_beat.schedulers import ModelEntry
from django_celery_beat.utils import NEVER_CHECK_TIMEOUT


class RowEntry(ModelEntry):  # type: ignore[misc]
    """ModelEntry's message, under rules that read no clock but the schedule's and write nothing.

    The sender sets `last_run_at` to the last send by any scheduler, which the row itself may not show yet.
    """

    last_run_at: datetime

    def __init__(self, row: Any, app: Any, on_end: Callable[["RowEntry"], None]) -> None:
        """`on_end` hears that the row has expired, or was a one-off and has been sent."""
        last_run = _instant(row.last_run_at)  # before ModelEntry makes one up
        super().__init__(row, app)
        self.schedule.app, self.schedule.nowfun, self._on_end = app, None, on_end
        self._changed = row.date_changed.timestamp()
        start = _instant(row.start_time)
        self._opens = max(start, self._changed if row.one_off else 0)
        # As if it had last run just long enough before its start time to be due then.
        lead = self.schedule.seconds if row.interval else 1
        self._counts_from = max(last_run, start - lead) if start else last_run or self._changed

    def is_due(self) -> tuple[bool, float]:
        row, now, sent = self.model, self.default_now().timestamp(), self.last_run_at.timestamp()
        spent = row.one_off and (row.total_run_count or sent > self._changed)
        if spent or (row.expires and now >= _instant(row.expires)):
            self._on_end(self)
            return False, NEVER_CHECK_TIMEOUT
        if now <= self._opens:
            return False, self._opens - now
        due, wait = self.schedule.is_due(datetime.fromtimestamp(max(sent, self._counts_from), self.app.timezone))
        return due, wait

    def note_runs(self, runs: int) -> None:
        last, count = self.last_run_at.astimezone(UTC), F("total_run_count") + runs
        rows = PeriodicTask.objects.filter(pk=self.model.pk, enabled=True)
        rows.update(last_run_at=last if settings.USE_TZ else last.replace(tzinfo=None), total_run_count=count)

    def switch_off(self) -> None:
        """Unless it has been saved since it was read. The new date lets a one-off that is enabled again run again."""
        row = self.model
        changed = django_time(max(self.default_now().timestamp(), self.last_run_at.timestamp()))
        reset = {"total_run_count": 0} if row.one_off else {}
        unchanged = PeriodicTask.objects.filter(pk=row.pk, date_changed=row.date_changed, enabled=True)
        if unchanged.update(enabled=False, last_run_at=None, date_changed=changed, **reset):
            PeriodicTasks.update_changed()

    def _disable(self, model: Any) -> None:
        """ModelEntry calls this for a row that it can't read."""
        raise ValueError("its arguments are not JSON")


def django_time(instant: float) -> datetime:
    """As Django stores the present time."""
    return datetime.fromtimestamp(instant, UTC if settings.USE_TZ else None)


def _instant(moment: datetime | None) -> float:
    """Without USE_TZ, django-celery-beat takes a row's times for UTC."""
    return maybe_make_aware(moment).timestamp() if moment else 0
