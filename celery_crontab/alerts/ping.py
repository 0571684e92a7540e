"""Pings, in the convention of Healthchecks.io."""

import ssl
from base64 import b64encode
from functools import cache
from http.client import HTTPException
from string import punctuation
from urllib import request
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from celery_crontab.alerts.errors import TIMEOUT, Rejected, Undelivered, cause_of
from celery_crontab.store.alerts import Signal


def send_ping(url: str, signal: Signal, text: str, run: str | None) -> None:
    """`run` lets the monitor pair each start with its end, where runs overlap."""
    try:
        with _opener().open(_request(url, signal, text, run), timeout=TIMEOUT) as response:
            status = response.status
    except ValueError:
        raise Rejected("its URL is malformed") from None
    except (OSError, HTTPException) as error:
        raise Undelivered(cause_of(error)) from None
    if status >= 300:
        raise (Undelivered if status >= 500 or status in (408, 429) else Rejected)(f"the server answered {status}")


def _request(url: str, signal: Signal, text: str, run: str | None) -> request.Request:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    path = parts.path if signal == "success" else f"{parts.path.rstrip('/')}/{signal}"
    query = "&".join(filter(None, [parts.query, run and f"rid={run}"]))
    headers = {"User-Agent": "celery_crontab", "Content-Type": "text/plain; charset=utf-8"}
    if login:
        pair = unquote(login if ":" in login else f"{login}:")
        headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    target = urlunsplit((parts.scheme, host, quote(path, punctuation), quote(query, punctuation), ""))
    return request.Request(target, text.encode(), headers)


@cache
def _opener() -> request.OpenerDirector:
    """It speaks only HTTP and follows no redirect, so a ping goes where the crontab says or nowhere."""
    opener = request.OpenerDirector()
    secure = request.HTTPSHandler(context=ssl.create_default_context())
    for handler in request.ProxyHandler(), request.HTTPHandler(), secure, request.UnknownHandler():
        opener.add_handler(handler)
    return opener
