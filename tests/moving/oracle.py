"""When Celery's own beat would send an entry."""

from datetime import datetime


def celery_slots(schedule, after, through):
    """Ask `is_due` and sleep for as long as it says, as beat does."""
    now = last = after
    schedule.nowfun = lambda: datetime.fromtimestamp(now, schedule.tz)
    slots = []
    while now <= through:
        due, wait = schedule.is_due(datetime.fromtimestamp(last, schedule.tz))
        if due:
            slots.append(last := now)
        if wait is None:
            break
        now += max(round(wait), 1)
    return slots
