"""Pings, notifications and mail."""

from collections.abc import Callable

from celery_crontab.edge.project import Project


def scheduler_steps(project: Project) -> dict[str, Callable[[], float]]:
    return {}
