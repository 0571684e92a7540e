"""Why an alert didn't go. The messages are logged, so they never quote an address."""

from celery_crontab.errors import CrontabError

#: How long a server may keep a sender waiting for its next answer.
TIMEOUT = 10


class Undelivered(CrontabError):
    """Worth trying again."""


class Rejected(Undelivered):
    """Trying again would change nothing."""


def cause_of(error: BaseException) -> str:
    """An exception's own message may quote the URL."""
    reason = getattr(error, "reason", None)
    error = reason if isinstance(reason, BaseException) else error
    return getattr(error, "strerror", None) or type(error).__name__
