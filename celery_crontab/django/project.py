"""What a Django project settles for its crontab, and how its jobs are run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import django
from celery.utils.imports import cwd_in_path
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.crypto import salted_hmac

from celery_crontab.errors import ConfigurationError


def defaults() -> dict[str, Any]:
    """For the settings that the Celery app leaves unset."""
    try:
        with cwd_in_path():
            zone = settings.TIME_ZONE
    except (ImportError, ImproperlyConfigured) as error:
        raise ConfigurationError(f"can't load Django's settings: {error}") from None
    try:
        return {"timezone": zone, "secret": salted_hmac("celery_crontab", "secret", algorithm="sha256").hexdigest()}
    except ImproperlyConfigured:  # no SECRET_KEY
        return {"timezone": zone}


def set_up() -> None:
    """Celery does this for a project's own app, but not for its default one."""
    if not apps.ready:
        with cwd_in_path():
            django.setup()


def manage(name: str, arguments: list[str]) -> int:
    """Run a management command here, and answer the status that manage.py would exit with."""
    from django.core.management import CommandError, call_command

    try:
        call_command(name, *arguments)
    except CommandError as error:
        print(f"CommandError: {error}", file=sys.stderr)
        return int(error.returncode)
    return 0


@contextmanager
def like_a_request() -> Iterator[None]:
    """What a job opens or activates ends with it. Celery does part of this, but only in its own pool's processes."""
    from asgiref.sync import SyncToAsync

    set_up()
    try:
        yield
    finally:
        # An async job's queries run in this thread, with connections of its own. It may still be busy after a timeout.
        if (executor := SyncToAsync.single_thread_executor)._threads:
            executor.submit(_let_go)
        _let_go()


def _let_go() -> None:
    from django.core.cache import close_caches
    from django.db import connections, reset_queries
    from django.utils import timezone, translation

    translation.deactivate()
    timezone.deactivate()
    reset_queries()
    connections.close_all()
    close_caches()
