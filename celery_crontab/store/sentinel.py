"""The master of a Sentinel group, and how an acknowledged write survives a failover.

After a planned failover the old master goes on taking writes for about ten seconds, and then discards them. So a
call returns only when every replica has its writes, or when the sentinels say that the server is still the master.
Otherwise the call is repeated on the new master.
"""

import re
import time
from collections.abc import Iterable
from itertools import chain, tee
from typing import Any, NamedTuple

import redis

from celery_crontab.compat.redis import error_code
from celery_crontab.store.endpoints import Address, Sentinels
from celery_crontab.store.pool import CONNECTION_ERRORS, Command, Pool
from celery_crontab.store.topology import HANDOVER_LIMIT, HANDOVER_POLL, SingleServer

_SENTINEL_TIMEOUT = 1
#: A replica that has just loaded its snapshot may be sent no writes until its next heartbeat, a second later.
_REPLICA_TIMEOUT_MS = 1200
#: How long a sentinel's report is used.
_REPORT_LIFE = 1
#: A replica or a sentinel that didn't reply is skipped for this many seconds.
_SKIP_FOR = 5


class Report(NamedTuple):
    """What one sentinel knows."""

    master: Address
    #: Rises with each failover.
    epoch: int
    #: Whether a replica is being promoted, so that `master` may be out of date at any moment.
    promoting: bool
    #: How many replicas could be promoted.
    replicas: int
    other_sentinels: list[Address]
    expires: float


class SentinelMaster(SingleServer):
    def __init__(self, pool: Pool, sentinels: Sentinels) -> None:
        self._pool, self._sentinels = pool, SentinelClient(sentinels)
        self._report: Report | None = None
        #: After a replica has failed to acknowledge a write, this holds how many did, and until when that is enough.
        self._shortfall = 0, 0.0
        #: How many replicas were last seen connected while one was missing.
        self._connected = 0

    def call(self, commands: Iterable[Command]) -> list[Any]:
        report = self._recent_report()
        while True:
            to_send, commands = tee(commands)
            replies, acknowledged = self._call_and_wait(report, to_send)
            if 0 < report.replicas <= acknowledged:
                return replies
            written_to, report = report.master, self._ask_all()
            if report.master == written_to:
                return replies

    def locate(self) -> Address:
        return self._recent_report().master

    def close(self) -> None:
        super().close()
        self._sentinels.close()

    def _call_and_wait(self, report: Report, commands: Iterable[Command]) -> tuple[list[Any], int]:
        """Return the replies, and how many replicas have everything that was written."""
        responsive, until = self._shortfall
        try:
            is_skipping = time.monotonic() < until and not self._has_new_replica(report.master)
            expected = min(responsive, report.replicas) if is_skipping else report.replicas
            *replies, acknowledged = self._pool.call(
                report.master, chain(commands, [("WAIT", expected, _REPLICA_TIMEOUT_MS)])
            )
        except CONNECTION_ERRORS:
            self._report = None
            raise
        if error_code(acknowledged):  # the server is now a replica, or this user may not WAIT
            return replies, 0
        if acknowledged < expected:
            self._shortfall = acknowledged, time.monotonic() + _SKIP_FOR
        elif acknowledged >= report.replicas:
            self._shortfall, self._connected = (0, 0.0), 0
        return replies, acknowledged

    def _has_new_replica(self, master: Address) -> bool:
        """A replica that has come back can be promoted at once, so it must be waited for at once."""
        (info,) = self._pool.call(master, [("INFO", "replication")])
        found = None if error_code(info) else re.search(rb"connected_slaves:(\d+)", info)
        before, self._connected = self._connected, int(found[1]) if found else 0
        return self._connected > before

    def _recent_report(self) -> Report:
        if (last := self._report) is None:
            return self._ask_all()
        if time.monotonic() < last.expires:
            return last
        try:
            report = self._sentinels.ask_one()
        except CONNECTION_ERRORS:  # while its replicas acknowledge, a master needs no sentinel
            report = last._replace(expires=time.monotonic() + _SKIP_FOR)
        if report.promoting or report.master != last.master:
            return self._ask_all()
        self._report = report
        return report

    def _ask_all(self) -> Report:
        """Only the sentinel that leads a failover knows of it until it is over. Wait if one does."""
        deadline = time.monotonic() + HANDOVER_LIMIT
        while True:
            reports = self._sentinels.ask_all()
            newest = max(reports, key=lambda report: (report.epoch, report.promoting))
            if not any(report.promoting and report.master == newest.master for report in reports):
                self._report = newest
                return newest
            if time.monotonic() > deadline:
                raise redis.ConnectionError("Sentinel has not finished a failover")
            time.sleep(HANDOVER_POLL)


class SentinelClient:
    """The sentinels that the URL names, and the others that they know."""

    def __init__(self, sentinels: Sentinels) -> None:
        self._name, self._min_others = sentinels.master_name, sentinels.min_others
        self._pool = Pool(sentinels.servers[0], _SENTINEL_TIMEOUT)  # they all have the same login
        self._named = [server.address for server in sentinels.servers]
        self._others: list[Address] = []
        self._failed_at: dict[Address, float] = {}

    def ask_one(self) -> Report:
        return self._ask(enough=1)[0]

    def ask_all(self) -> list[Report]:
        return self._ask(enough=None)

    def close(self) -> None:
        self._pool.close()

    def _ask(self, enough: int | None) -> list[Report]:
        queue = sorted(dict.fromkeys(self._named + self._others), key=lambda each: self._failed_at.get(each, 0))
        reports: list[Report] = []
        for address in queue:
            if reports and time.monotonic() < self._failed_at.get(address, -_SKIP_FOR) + _SKIP_FOR:
                continue
            try:
                reports.append(self._report_of(address))
            except CONNECTION_ERRORS as error:
                self._failed_at[address], failure = time.monotonic(), error
                continue
            self._others = reports[0].other_sentinels
            if len(reports) == enough:
                break
            queue += [other for other in self._others if other not in queue]
        if not reports:
            raise redis.ConnectionError(f"no sentinel names the master {self._name!r}: {failure}") from failure
        return reports

    def _report_of(self, address: Address) -> Report:
        questions = ("MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS", "SENTINELS")
        replies = self._pool.call(address, [("SENTINEL", question, self._name) for question in questions])
        if refusal := next(filter(error_code, replies), None):
            raise refusal
        state, (host, port), replicas, sentinels = _fields(replies[0]), *replies[1:]
        if int(state["num-other-sentinels"]) < self._min_others:
            raise redis.ConnectionError("it knows fewer sentinels than min_other_sentinels")
        # Once the replica is promoted, the address changes at once and the state only when the failover ends.
        master = host.decode(), int(port)
        promoting = "failover_in_progress" in state["flags"] and master == _address(state)
        others = [each for each in _live(replicas) if each != master]
        expires = time.monotonic() + _REPORT_LIFE
        return Report(master, int(state["config-epoch"]), promoting, len(others), _live(sentinels), expires)


def _fields(pairs: list[bytes]) -> dict[str, str]:
    return {name.decode(): value.decode(errors="replace") for name, value in zip(pairs[::2], pairs[1::2], strict=True)}


def _address(fields: dict[str, str]) -> Address:
    return fields["ip"], int(fields["port"])


def _live(servers: list[list[bytes]]) -> list[Address]:
    return [_address(fields) for fields in map(_fields, servers) if "s_down" not in fields["flags"]]
