"""Sending to a broker that the store's scripts can't reach. This also pins how py-amqp writes a message."""

import pytest

from celery_crontab.broker.building import Built
from celery_crontab.broker.connection import BrokerConnection
from celery_crontab.broker.publisher import Publisher
from celery_crontab.monitoring.health import check_health
from celery_crontab.runs.lifecycle import Stage
from celery_crontab.store.messages import Receipt
from celery_crontab.store.runs import RunStore
from tests.harness import Redis, wait_for
from tests.store.rig import at
from tests.tasks.rig import TaskRig, kill_beat_in


@pytest.fixture
def broker(request, redis_server):
    return request.getfixturevalue("rabbitmq") if getattr(request, "param", "") == "rabbitmq" else redis_server


@pytest.fixture
def rig(server, broker, tmp_path, monkeypatch):
    options = {"global_keyprefix": "shop:"} if isinstance(broker, Redis) else {"frame_max": 8192}
    settings = {"broker_url": broker.url, "broker_transport_options": options, "crontab_redis_url": server.url}
    rig = TaskRig(server, tmp_path, monkeypatch, task_default_queue=tmp_path.name, **settings)
    rig.queue = tmp_path.name
    rig.messages.queues(own=[rig.queue])
    yield rig
    rig.close()


def next_message(rig):
    return wait_for(lambda: rig.message(rig.queue))


@pytest.mark.parametrize("broker", ["redis", "rabbitmq"], indirect=True)
def test_messages_are_built_ahead_and_survive_a_new_connection(rig, monkeypatch):
    rig.task()
    long = "x" * 20_000  # This needs several AMQP frames.
    rig.load("""
        */20 * * * * echo hi  # celery: name=a
        */20 * * * * task:work(1)  # celery: name=job header.tenant=acme
    """)
    rig.cron.schedule("long", "*/20 * * * *", "task:work", args=[long])
    rig.run_to(at("00:19:50"))
    assert rig.message(rig.queue) is None
    monkeypatch.setattr(Publisher, "publish", None), monkeypatch.setattr(Publisher, "send_tasks", None)
    rig.project.broker.close()
    rig.run_to(at("00:20"))
    generic, task, large = (next_message(rig) for _ in range(3))
    assert (generic.headers["task"], generic.headers["shadow"]) == ("celery_crontab.run", "a")
    assert (task.headers["id"], task.headers["tenant"], task.decode()[0]) == (rig.run.id, "acme", [1])
    assert large.decode()[0] == [long]
    assert rig.run.stage is Stage.ENQUEUED and rig.receive(task) is Receipt.ACCEPT


@pytest.mark.parametrize("broker", ["redis", "rabbitmq"], indirect=True)
@pytest.mark.parametrize(("dies_in", "copies"), [((Publisher, "publish_built"), 1), ((RunStore, "confirm"), 2)])
def test_a_killed_beat_neither_loses_nor_doubles_a_task_that_was_built_ahead(rig, monkeypatch, dies_in, copies):
    rig.task()
    kill_beat_in(monkeypatch, rig, *dies_in)
    rig.run_to(at("00:20:02"))
    receipts = [rig.receive(next_message(rig)) for _ in range(copies)]
    assert receipts == [Receipt.ACCEPT, Receipt.DROP][:copies] and rig.message(rig.queue) is None


@pytest.mark.parametrize("observed", [False, True])
def test_a_killed_beat_never_causes_a_second_message_on_a_shared_queue(rig, monkeypatch, observed):
    rig.observed_task() if observed else rig.task()
    rig.run_to(at("00:15"))
    rig.messages.queues(shared=[rig.queue])
    kill_beat_in(monkeypatch, rig, Built, "publish")
    rig.run_to(at("00:20:40"))
    assert rig.run.state == "lost" and rig.message(rig.queue) is None


def test_a_message_stored_by_a_killed_beat_is_published_without_being_built_again(rig, monkeypatch):
    rig.observed_task()
    kill_beat_in(monkeypatch, rig, Built, "publish")
    rig.run_to(at("00:20:40"))
    assert rig.message(rig.queue).headers["id"] == rig.run.id and len(rig.sends) == 1


def test_a_queue_that_redis_refuses_affects_only_its_own_job(rig, broker):
    rig.load("""
        */20 * * * * echo bad  # celery: name=bad queue=other
        */20 * * * * echo good  # celery: name=job
    """)
    rig.run_to(at("00:19:50"))
    broker.client.set("shop:other", "not a list")
    rig.run_to(at("00:20"))
    assert rig.run.stage is Stage.ENQUEUED and broker.client.llen(f"shop:{rig.queue}") == 1
    assert [fault.job for fault in check_health(rig.store).problems if "WRONGTYPE" in fault.message] == ["bad"]


def test_a_broker_that_is_down_is_not_tried_for_each_job(rig, broker, monkeypatch):
    tries, connect = [], BrokerConnection._open
    monkeypatch.setattr(BrokerConnection, "_open", lambda connection: (tries.append(1), connect(connection)))
    rig.load("".join(f"*/20 * * * * echo hi  # celery: name=job{number}\n" for number in range(5)))
    broker.stop()
    rig.run_to(at("00:19:50"))
    assert len(tries) == 1
    broker.start()
    rig.run_to(at("00:20"))
    assert broker.client.llen(f"shop:{rig.queue}") == 5
