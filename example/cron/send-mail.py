"""Not in the crontab: the web app enqueues it."""

from newsroom.digest import Digest


def go(to: str) -> str:
    Digest().send(to)
    return f"sent to {to}"
