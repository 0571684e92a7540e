"""Servers on loopback, each on ports and in a folder of its own."""

import os
import shutil
import signal
import socket
from contextlib import suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.harness.processes import Process, alive, free_port, wait_for

REDIS = "redis" if shutil.which("redis-server") else "valkey"


class Server(Process):
    """Starting it waits until its `_answers()` is true."""

    start_limit, poll = 40, 0.03

    def start(self):
        def answers():
            assert self.running, self.logs()
            return self._answers()

        super().start()
        wait_for(answers, self.start_limit, f"{type(self).__name__} to start", self.poll)


class Redis(Server):
    def __init__(self, folder, *options, durable=False, config=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 0), protocol=2)
        storage = ["--save", "", "--appendonly", "yes" if durable else "no"]
        address = ["--bind", "127.0.0.1", "--port", self.port, "--dir", folder]
        command = [f"{REDIS}-server", *([config, "--sentinel"] if config else storage), *address, *options]
        super().__init__(command, folder / "redis.log")
        self.celeryconfig = {"url": self.url, "host_url": self.url}

    def _answers(self):
        try:
            return self.client.info("server")["process_id"] == self.pid and self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.RedisError:
            return False

    def restart(self, signum=signal.SIGTERM):
        self.stop(signum)
        self.start()


class SentinelGroup:
    """A master, its replica and one sentinel."""

    def __init__(self, folder):
        self.master = Redis(folder / "master", "--repl-diskless-sync-delay", 0)
        self.replica = Redis(folder / "replica", "--replicaof", "127.0.0.1", self.master.port)
        wait_for(lambda: self.replica.client.info("replication")["master_link_status"] == "up")
        config = folder / "sentinel.conf"
        config.write_text(
            f"sentinel monitor main 127.0.0.1 {self.master.port} 1\nsentinel down-after-milliseconds main 1500\n"
        )
        self.sentinel = Redis(folder / "sentinel", config=config)
        wait_for(lambda: self.sentinel.client.sentinel_slaves("main"))
        self.url = f"sentinel://127.0.0.1:{self.sentinel.port}/0"
        self.options = {"master_name": "main"}

    def teardown(self):
        for server in self.sentinel, self.replica, self.master:
            server.teardown()


class RabbitMQ(Server):
    start_limit, poll = 120, 0.2

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.port, epmd_port = free_port(), free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        self._epmd = Process(["epmd", "-address", "127.0.0.1", "-port", epmd_port], folder / "epmd.log")
        (folder / "plugins").write_text("[].")
        env = os.environ | {
            "HOME": str(folder),
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": f"test{self.port}@localhost",
            "RABBITMQ_NODE_IP_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODE_PORT": str(self.port),
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_CONFIG_FILE": str(folder / "none"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        }
        # Debian's script on the PATH insists on the rabbitmq user and its folders.
        debian = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
        super().__init__([debian if debian.exists() else "rabbitmq-server"], folder / "server.log", folder, env)

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False

    def restart(self, signum):
        family = self.family()
        self.send_to_family(signum) if signum == signal.SIGKILL else self.send(signum)
        wait_for(lambda: not any(map(alive, family)), 90, "RabbitMQ to stop")
        self.popen.wait()
        self.start()

    def teardown(self):
        super().teardown()
        self._epmd.teardown()
