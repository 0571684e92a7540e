"""What a scheduler does besides, in a Django project."""

from collections.abc import Callable

from celery_crontab.edge.entries import EntrySource
from celery_crontab.edge.project import Project


def scheduler_parts(project: Project) -> tuple[list[EntrySource], dict[str, Callable[[], float]]]:
    return [], {}
