"""Running commands on the Redis that holds our keys. Import this late, as redis-py is slow to import."""

import re
from collections.abc import Iterable, Sequence
from itertools import tee
from typing import Any

import redis

from celery_crontab.compat.redis import error_code
from celery_crontab.errors import ScriptError, Unavailable
from celery_crontab.store.endpoints import Endpoint
from celery_crontab.store.lua import Script
from celery_crontab.store.pool import CONNECTION_ERRORS, Command, Pool
from celery_crontab.store.sentinel import SentinelMaster
from celery_crontab.store.subscription import Subscription
from celery_crontab.store.topology import ClusterNode, SingleServer
from celery_crontab.text import redact

Arguments = Sequence[str | bytes]

REPLY_TIMEOUT = 5

#: Redis refused one of a script's commands because of its own state or settings, and not because of a bug.
_REFUSAL = re.compile(r"\b(OOM|READONLY|MISCONF|NOREPLICAS|NOPERM|ACL|LOADING|MASTERDOWN)\b|can't (run|access)")


class Client:
    """Safe to share between threads and across a fork. A failure of Redis is raised as Unavailable."""

    def __init__(self, endpoint: Endpoint, absent_key: str) -> None:
        """Every script declares `absent_key`, which is in the hash slot of our keys and never exists."""
        self._endpoint, self._key = endpoint, absent_key
        self._pool = pool = Pool(endpoint.server, REPLY_TIMEOUT)
        self._topology = SingleServer(pool, endpoint.server.address)
        if endpoint.sentinels:
            self._topology = SentinelMaster(pool, endpoint.sentinels)
        elif endpoint.may_be_cluster and not isinstance(endpoint.server.address, str):
            self._topology = ClusterNode(pool, endpoint.server.address, absent_key)

    def execute_many(self, commands: Sequence[Command]) -> list[Any]:
        return [self._checked(reply) for reply in self._call(commands)]

    def evaluate(self, script: Script, arguments: Arguments) -> Any:
        (reply,) = self._call([self._command(script, arguments)])
        return self._result(script, arguments, reply)

    def evaluate_each(self, script: Script, calls: Iterable[Arguments]) -> list[Any]:
        """Run a script several times in one round trip. Redis starts before the last call has been made."""
        to_send, sent = tee(calls)
        replies = self._call(self._command(script, arguments) for arguments in to_send)
        return [self._result(script, arguments, reply) for arguments, reply in zip(sent, replies, strict=True)]

    def subscribe(self, channels: list[str]) -> Subscription:
        return Subscription(self._pool, self._topology, channels, self._unavailable)

    def close(self) -> None:
        self._topology.close()

    def _command(self, script: Script, arguments: Arguments) -> Command:
        return "EVALSHA", script.sha, 1, self._key, *arguments

    def _result(self, script: Script, arguments: Arguments, reply: Any) -> Any:
        if not isinstance(reply, Exception):
            return reply
        if error_code(reply) == "NOSCRIPT":
            (reply,) = self._call([("EVAL", script.source, 1, self._key, *arguments)])
        if type(reply) is redis.ResponseError and "user_script" in str(reply) and not _REFUSAL.search(str(reply)):
            raise ScriptError(f"a Lua script of celery_crontab has a bug: {script.explain(str(reply))}")
        return self._checked(reply)

    def _call(self, commands: Iterable[Command]) -> list[Any]:
        try:
            return self._topology.call(commands)
        except CONNECTION_ERRORS as error:
            raise self._unavailable(error) from error

    def _checked(self, reply: Any) -> Any:
        if not isinstance(reply, Exception):
            return reply
        if error_code(reply) == "READONLY" or "-READONLY" in str(reply):
            self._pool.close()  # after a managed failover, the same host name leads to the new master
        raise self._unavailable(reply) from reply

    def _unavailable(self, error: Exception) -> Unavailable:
        cause = redact(str(error))
        if "used memory > 'maxmemory'" in cause:
            cause = "it is out of memory; raise its maxmemory, or lower crontab_max_runs and crontab_max_bytes"
        elif "CERTIFICATE_VERIFY_FAILED" in cause:
            advice = "give its authority as ssl_ca_certs, or set ssl_cert_reqs or ssl_check_hostname"
            cause += f" To trust this certificate, {advice}, in {self._endpoint.tls_setting} or in the URL"
        return Unavailable(f"can't use Redis at {self._endpoint.label}: {cause}")
