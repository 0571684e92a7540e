"""Real servers and processes for the tests, the chaos run and the benchmarks."""

from tests.harness.processes import Process, alive, free_port, wait_for
from tests.harness.servers import RabbitMQ, Redis, SentinelGroup
from tests.harness.site import REPOSITORY, Site

__all__ = ["REPOSITORY", "Process", "RabbitMQ", "Redis", "SentinelGroup", "Site", "alive", "free_port", "wait_for"]
