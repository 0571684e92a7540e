"""Brokers that are silent, frozen or refuse one queue, and workers that must outlive their errors."""

import signal
import socket

import pytest
from celery import Celery
from kombu import Queue
from kombu.serialization import register, unregister
from kombu.transport import redis as kombu_redis

from celery_crontab.broker import connection as connection_module
from celery_crontab.broker.connection import BrokerConnection
from celery_crontab.broker.routing import Router
from celery_crontab.errors import Unavailable
from celery_crontab.monitoring.health import check_health
from celery_crontab.runs.records import random_id
from celery_crontab.settings import read_settings
from tests.harness import RabbitMQ, free_port, wait_for


@pytest.fixture
def connect(monkeypatch):
    monkeypatch.setattr(connection_module, "CONNECT_TIMEOUT", 1)
    monkeypatch.setattr(connection_module, "REPLY_TIMEOUT", 1)

    def connect(url, **settings):
        app = Celery("proj", broker=url, set_as_current=False)
        app.conf.update(settings, timezone="UTC")
        return BrokerConnection(app, read_settings(app))

    return connect


def reaches(connection):
    """Timeouts are short here, so a busy machine may need a second try."""
    try:
        return connection.is_empty(f"queue-{random_id()}")
    except Unavailable:
        return False


@pytest.mark.parametrize("kind", ["redis_server", "rabbitmq"])
def test_a_silent_url_is_passed_over_and_a_frozen_broker_is_an_outage(request, connect, kind):
    server = request.getfixturevalue(kind)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        connection = connect(f"{server.url.replace(str(server.port), str(silent.getsockname()[1]))};{server.url}")
        wait_for(lambda: reaches(connection))
        server.send_to_family(signal.SIGSTOP)
        try:
            with pytest.raises(Unavailable):
                connection.is_empty("celery")
        finally:
            server.thaw()
        wait_for(lambda: reaches(connection))
    connection.close()


def test_a_connection_leaves_the_old_master_as_soon_as_sentinel_does(connect, sentinel):
    def port():
        with connection.opened() as opened, opened.default_channel.conn_or_acquire() as client:
            return client.info("server")["tcp_port"]

    connection = connect(sentinel.url, broker_transport_options=sentinel.options)
    assert port() == sentinel.master.port
    sentinel.fail_over()
    wait_for(lambda: port() == sentinel.replica.port)
    assert sentinel.master.client.info("replication")["role"] == "master"  # it has yet to be demoted
    connection.close()


@pytest.mark.long
def test_a_frozen_sentinel_master_is_left_for_its_replica(connect, sentinel):
    connection = connect(sentinel.url, broker_transport_options=sentinel.options)
    wait_for(lambda: reaches(connection))
    sentinel.master.send(signal.SIGSTOP)
    wait_for(lambda: reaches(connection), 90)
    assert sentinel.current_master() is sentinel.replica
    connection.close()


def send_errors(site):
    return {fault.job: fault.message for fault in check_health(site.store).problems if "can't be sent" in fault.message}


def test_a_queue_that_rabbitmq_refuses_affects_only_its_own_jobs(site, rabbitmq, redis_server):
    good, bad = f"good-{redis_server.port}", f"bad-{redis_server.port}"
    site.configure(broker_url=rabbitmq.url, crontab_redis_url=redis_server.url, task_default_queue=bad)
    with site.app.connection_for_write() as broker:
        Queue(bad, queue_arguments={"x-max-length": 5})(broker.default_channel).declare()
        site.cron.enqueue("mark", name="script"), site.cron.enqueue("task:work", name="task")
        site.cron.enqueue("mark", queue=good)
        assert broker.default_channel.queue_declare(good, passive=True).message_count == 1
    errors = send_errors(site)
    assert errors.keys() == {"script", "task"} and all("PRECONDITION_FAILED" in error for error in errors.values())


def test_a_router_or_serializer_that_raises_a_network_error_is_not_an_outage(site):
    def route(name, *_, **__):
        if name == "routed":
            raise ConnectionRefusedError("the router's database is down")

    def serialize(body):
        raise TimeoutError("the key server is down")

    register("sealed", serialize, None, "application/x-sealed")
    site.app.conf.update(task_routes=[route], task_create_missing_queues=False)
    site.app.task(name="sealed", serializer="sealed", shared=False)(serialize)
    try:
        site.cron.enqueue("task:routed", name="routed"), site.cron.enqueue("task:sealed(1)", name="sealed")
        site.cron.enqueue("mark", name="misplaced", queue="missing"), site.cron.enqueue("mark", name="fine")
    finally:
        unregister("sealed")
    errors = send_errors(site)
    assert errors.keys() == {"routed", "sealed", "misplaced"}
    assert "database is down" in errors["routed"] and "key server is down" in errors["sealed"]


def test_a_kombu_that_publishes_differently_falls_back_and_says_so_once(site, redis_server, monkeypatch, caplog):
    def put(channel, queue, message, **_):
        channel.client.lpush(queue, kombu_redis.dumps(message))

    monkeypatch.setattr(kombu_redis.Channel, "_put", put)
    site.cron.enqueue("mark"), site.cron.enqueue("mark"), site.cron.enqueue("mark", delay=600)
    assert redis_server.client.llen("celery") == 2
    assert not redis_server.client.exists("celery_crontab.probe")
    assert caplog.text.count("can't build messages ahead") == 1


@pytest.mark.parametrize(
    "url, highest, expected",
    [("redis://unused.invalid", None, [0, 0, 3, 9]), ("amqp://unused.invalid", 9, [9, 9, 6, 0])],
)
def test_the_apps_priorities_are_put_on_our_scale(connect, url, highest, expected):
    router = Router(connect(url, task_queue_max_priority=highest, task_queues=[Queue("celery")]))
    assert [router.on_our_scale(priority, "celery") for priority in (None, "high", 3, 200)] == expected


def test_messages_go_to_the_database_that_workers_read(site, redis_server):
    site.configure(broker_url=redis_server.url.removesuffix("/0"), broker_vhost="3")
    site.configure(crontab_redis_url=redis_server.url)
    site.cron.enqueue("mark")
    with site.app.connection_for_read() as broker:
        assert broker.default_channel.basic_get("celery", no_ack=True)
    assert not redis_server.client.exists("celery")


def test_a_worker_outlives_a_broker_that_was_a_replica_and_ignores_the_default_rate_limit(site, redis_server):
    site.configure(task_default_rate_limit="1/h")
    worker = site.worker()
    wait_for(lambda: redis_server.client.info("clients")["blocked_clients"])
    redis_server.client.execute_command("REPLICAOF", "127.0.0.1", free_port())
    worker.wait_for_log("the broker closed the channel", 2)
    redis_server.client.execute_command("REPLICAOF", "NO", "ONE")
    assert [site.cron.enqueue("mark").wait(60).state for _ in range(3)] == ["succeeded"] * 3


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_worker_that_has_prefetched_messages_outlives_a_restart_of_redis(site, redis_server, pool):
    site.configure("@app.task(name='plain')\ndef plain(): ...")
    worker = site.worker("-c", 1, "-P", pool)
    busy = site.cron.enqueue("mark?gate=open")
    site.wait_for_marks()
    worker.wait_for_log(site.app.send_task("plain").id)
    redis_server.stop()
    worker.wait_for_log("Connection to broker lost")
    redis_server.start()
    site.touch("open")
    assert [handle.wait(60).state for handle in (busy, site.cron.enqueue("mark"))] == ["succeeded"] * 2


@pytest.mark.long
def test_a_worker_outlives_the_consumer_timeout(site, redis_server, tmp_path):
    (folder := tmp_path / "rabbitmq").mkdir()
    (folder / "none.config").write_text("[{rabbit, [{consumer_timeout, 1000}, {channel_tick_interval, 500}]}].")
    server = RabbitMQ(folder)
    try:
        site.configure(broker_url=server.url, crontab_redis_url=redis_server.url)
        worker = site.worker("-c", 1)
        handles = [site.cron.enqueue("mark?gate=open"), site.cron.enqueue("mark")]
        worker.wait_for_log("PRECONDITION_FAILED")
        site.touch("open")
        assert [handle.wait(60).state for handle in handles] == ["succeeded"] * 2 and len(site.marks()) == 2
    finally:
        server.teardown()
