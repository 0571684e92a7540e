"""Where Django looks for the app when INSTALLED_APPS lists "celery_crontab"."""

from celery_crontab.django.apps import CrontabConfig

__all__ = ["CrontabConfig"]
