"""From a row's Enabled box to its job's pause."""

from django.db import router, transaction
from django_celery_beat.models import PeriodicTask

from celery_crontab.django.marks import CLICKED, HEADERS, job_of
from celery_crontab.store import Store
from celery_crontab.store.connection import batches
from celery_crontab.store.jobs import FOR_EVER


def apply_clicks(store: Store) -> None:
    """Each click is acted on once, whoever else is doing the same, and stays pending if Redis is away."""
    for batch in batches(list(PeriodicTask.objects.filter(CLICKED).values_list("pk", "args", "enabled")), 50):
        with transaction.atomic(router.db_for_write(PeriodicTask)):
            for key, args, enabled in batch:
                if PeriodicTask.objects.filter(CLICKED, pk=key, enabled=enabled).update(headers=HEADERS[enabled]):
                    jobs = store.jobs.named(job_of(args) or "")
                    store.jobs.pause([job.id for job, _ in jobs if not job.once], 0 if enabled else FOR_EVER)
