"""Finding the server that holds our keys: a single server, or one node of a cluster."""

import time
from collections.abc import Iterable
from itertools import chain, tee
from typing import Any

import redis

from celery_crontab.compat.redis import error_code
from celery_crontab.store.endpoints import Address
from celery_crontab.store.pool import CONNECTION_ERRORS, Command, Pool

#: How long one call waits for a failover or a slot migration to end, and how often it looks meanwhile.
HANDOVER_LIMIT, HANDOVER_POLL = 10, 0.02

_LIST_NODES_EVERY = 30


class SingleServer:
    def __init__(self, pool: Pool, address: Address) -> None:
        self._pool, self._address = pool, address

    def call(self, commands: Iterable[Command]) -> list[Any]:
        return self._pool.call(self._address, commands)

    def locate(self) -> Address:
        """The address of the server that holds our keys now."""
        return self._address

    def close(self) -> None:
        self._pool.close()


class ClusterNode(SingleServer):
    """Follows the one hash slot of all our keys. If the server isn't a cluster, it acts as a SingleServer.

    A script can't run while its keys are split between two nodes, so a call waits until a migration has ended.
    """

    def __init__(self, pool: Pool, address: Address, absent_key: str) -> None:
        """`absent_key` is in our slot and never exists, so a node redirects it for the whole of a migration."""
        super().__init__(pool, address)
        self._seed, self._nodes, self._probe = address, [address], ("EXISTS", absent_key)
        self._is_cluster, self._list_nodes_at = True, 0.0

    def call(self, commands: Iterable[Command]) -> list[Any]:
        if not self._is_cluster:
            return self._pool.call(self._address, commands)
        deadline = time.monotonic() + HANDOVER_LIMIT
        while True:
            to_send, commands = tee(commands)
            replies = self._call_node(to_send)
            refusals = (each for each in replies if error_code(each) in ("MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN"))
            if not (refusal := next(refusals, None)):
                return replies[1:]
            if error_code(refusal) == "MOVED":
                host, _, port = str(refusal).split()[-1].rpartition(":")
                self._address = host or self._address[0], int(port)
            if time.monotonic() > deadline:
                cause = "is down" if error_code(refusal) == "CLUSTERDOWN" else "is still migrating the slot of our keys"
                raise redis.ConnectionError(f"the cluster {cause}")
            time.sleep(HANDOVER_POLL)

    def locate(self) -> Address:
        if self._is_cluster:
            self.call([])
        return self._address

    def _call_node(self, commands: Iterable[Command]) -> list[Any]:
        """The probe comes first, so that commands with no key are also sent to the slot's owner."""
        address = self._address
        try:
            if time.monotonic() >= self._list_nodes_at:
                self._list_nodes(address)
            return self._pool.call(address, chain([self._probe], commands))
        except CONNECTION_ERRORS:
            # The next call goes to another node, which redirects it to whichever node has the slot by then.
            self._nodes = [*(node for node in self._nodes if node != address), address]
            self._address = self._nodes[0]
            raise

    def _list_nodes(self, address: Address) -> None:
        (slots,) = self._pool.call(address, [("CLUSTER", "SLOTS")])
        self._list_nodes_at = time.monotonic() + _LIST_NODES_EVERY
        if not error_code(slots):
            nodes = ((host.decode() if host else address[0], port) for each in slots for host, port, *_ in each[2:])
            self._nodes = list(dict.fromkeys([self._seed, *nodes]))
        elif error_code(slots) not in ("NOPERM", "BUSY"):  # a user who may not ask can still follow redirections
            self._is_cluster = False
