"""Building, storing and sending again a task's own message. The clock is fake, and the test plays the worker."""

import time
from datetime import datetime

import pytest
from celery import signals
from celery_once import QueueOnce
from celery_singleton import Singleton
from kombu import Exchange, Queue
from kombu.common import Broadcast

from celery_crontab.broker.header import HEADER, RunHeader
from celery_crontab.broker.results import ResultMarker
from celery_crontab.broker.tasks import TaskSender
from celery_crontab.monitoring.health import check_health
from celery_crontab.store.messages import HOLD_FOR, Delivery, Hold, Receipt
from celery_crontab.store.nodes import Node
from tests.store.rig import Beat, at
from tests.tasks.rig import TaskRig, kill_beat_in


@pytest.fixture
def rig(request, server, tmp_path, monkeypatch):
    rig = TaskRig(server, tmp_path, monkeypatch, **getattr(request, "param", {}))
    yield rig
    rig.close()


def test_a_message_that_nothing_observes_goes_out_with_the_claim(rig, monkeypatch):
    rig.task()
    monkeypatch.setattr(TaskSender, "send", None)
    rig.first_slot("header.tenant=acme")
    message = rig.message()
    assert (message.headers["task"], message.headers["id"], message.decode()[0]) == ("work", rig.run.id, [1])
    assert (message.headers["tenant"], message.headers["ignore_result"]) == ("acme", False)


def test_an_overridden_apply_async_runs_once_at_the_slot_and_not_for_a_resend(rig):
    rig.observed_task()
    other = Beat(rig)
    rig.load("*/20 * * * * task:work(1)  # celery: name=job")
    for moment in "00:19:50", "00:20":
        rig.jump(at(moment)), other.tick(), rig.beat.tick()
    other.close()
    lost = rig.message()
    rig.run_to(at("00:20:06"))
    again = rig.message()
    assert (again.headers, again.body) == (lost.headers, lost.body)
    assert rig.sends == [at("00:20")] and rig.message() is None


@pytest.mark.parametrize("command", ["task:work", "echo hi"])
def test_publish_signals_fire_only_for_a_message_that_is_sent(rig, command):
    def note(headers, **_):
        rig.sends.append((rig.time, rig.client.llen("celery"), HEADER in headers))

    rig.task()
    signals.before_task_publish.connect(note), signals.after_task_publish.connect(note)
    try:
        rig.first_slot(command=command)
    finally:
        signals.before_task_publish.disconnect(note), signals.after_task_publish.disconnect(note)
    assert rig.sends == [(at("00:20"), 0, False), (at("00:20"), 1, False)]


@pytest.mark.parametrize(
    "options", [{"base": Singleton}, {"base": QueueOnce}, {"base": QueueOnce, "once": {"graceful": True}}]
)
def test_a_held_lock_skips_the_slot(rig, options):
    rig.task(**options)
    rig.first_slot("overlap=allow")
    rig.run_to(at("00:40"))
    assert rig.run.state == "skipped" and "declined" in rig.run.reason
    assert rig.client.llen("celery") == 1


@pytest.mark.parametrize("base", [Singleton, QueueOnce])
def test_a_lock_left_by_a_killed_beat_is_reported_until_it_is_released(rig, monkeypatch, base):
    rig.task(base=base)
    before = set(rig.client.keys())
    kill_beat_in(monkeypatch, rig, TaskSender, "_store_messages")
    rig.run_to(at("00:20:40"))
    assert rig.run.state == "queued"
    assert any("left the task's lock held" in fault.message for fault in check_health(rig.store).problems)
    rig.client.delete(*(key for key in set(rig.client.keys()) - before if key.startswith((b"SINGLETON", b"qo_"))))
    rig.run_to(at("00:21"))
    assert rig.message().headers["id"] == rig.run.id


def test_a_lock_left_by_a_cancelled_run_fails_the_next(rig):
    rig.task(base=Singleton)
    rig.first_slot()
    rig.cron.cancel(first := rig.run.id)
    rig.run_to(at("00:40"))
    assert rig.run.state == "failed" and first in rig.run.reason


def test_a_message_is_stored_and_published_in_one_step(rig, monkeypatch):
    rig.observed_task()
    rig.run_to(at("00:15"))
    rig.messages.queues(shared=["celery"])
    kill_beat_in(monkeypatch, rig, TaskSender, "_publish_stored")
    rig.run_to(at("00:20:40"))
    assert (rig.run.state, rig.client.llen("celery"), len(rig.sends)) == ("queued", 1, 1)


def test_an_expiry_counts_from_the_slot(rig):
    rig.task(expires=60)
    rig.load("*/20 * * * * task:work(1)  # celery: name=job")
    rig.run_to(at("00:19:50"))
    reached_slot = time.time()
    rig.run_to(at("00:20"))
    assert datetime.fromisoformat(rig.message().headers["expires"]).timestamp() > reached_slot + 60


def test_a_message_is_not_sent_again_while_a_worker_holds_it(rig):
    rig.task()
    rig.first_slot()
    message = rig.message()
    assert [rig.receive(message), rig.receive(message)] == [Receipt.ACCEPT, Receipt.DROP]
    assert rig.receive(message, redelivered=True) is Receipt.ACCEPT
    for second in range(5, 60, 5):
        rig.run_to(at("00:20") + second)
        rig.messages.hold([Hold(rig.run.id, 0, is_part=False)])
    assert rig.message() is None
    rig.run_to(rig.time + HOLD_FOR + 1)
    assert rig.receive(rig.message()) is Receipt.ACCEPT


def test_a_message_taken_from_a_shared_queue_ends_as_sent(rig):
    rig.task()
    rig.messages.queues(shared=["celery"])
    rig.load("* * * * * task:work  # celery: name=job")
    rig.run_to(at("00:01"))
    rig.message()
    rig.run_to(at("00:01:06"))
    assert rig.run.state == "sent" and rig.message() is None


def workers_problems(rig, queues=("celery",)):
    rig.store.nodes.report(Node("new@host", "worker", queues=list(queues), own_messages=True))
    return [fault.message for fault in check_health(rig.store).problems if fault.part == "workers"]


@pytest.mark.parametrize("rig", [{"worker_enable_remote_control": False}], indirect=True)
def test_a_lost_message_that_cannot_be_sent_again_is_reported_and_frees_its_job(rig):
    rig.task()
    rig.first_slot()
    rig.message()
    rig.run_to(at("00:20:25"), every=5)
    rig.cron.enqueue("echo hi"), rig.work()
    assert workers_problems(rig) == [
        "a run of job has waited 25s in queue celery: later runs have started, so its message seems to be lost"
    ]
    rig.run_to(at("00:21:10"), every=5)
    assert rig.run.state == "lost" and rig.message() is None


def test_a_job_whose_runs_expire_in_their_queue_is_reported_until_one_starts(rig):
    rig.first_slot("queue=other deadline=5s", command="echo hi")
    rig.run_to(at("00:21"), every=5)
    assert workers_problems(rig) == [
        "job is not being run, because its last run expired in queue other: no worker consumes it"
    ]
    assert workers_problems(rig, ["other"]) == []
    rig.run_to(at("00:40")), rig.run_to(at("00:41"), every=5)
    assert "its last 2 runs expired" in workers_problems(rig, ["other"])[0]
    rig.run_to(at("01:00")), rig.work(queue="other")
    assert workers_problems(rig) == [] and "expiries" not in rig.stored_keys()


def test_our_task_that_disappears_from_a_queue_with_no_consumer_is_lost(rig):
    rig.store.nodes.declare_tasks(["work"])
    rig.first_slot("queue=slwo")
    rig.message("slwo")
    rig.run_to(at("00:20:06"))
    assert rig.run.state == "lost" and rig.message("slwo") is None


def test_a_queue_stays_ours_without_workers_and_another_is_external(rig):
    rig.first_slot(command="task:wrok")
    assert rig.run.state == "queued" and HEADER in rig.message().headers
    run = rig.cron.enqueue("task:wrok", queue="theirs").get()
    assert run.state == "sent" and HEADER not in rig.message("theirs").headers


def test_a_worker_of_the_first_release_gets_the_generic_task(rig):
    rig.task()
    rig.store.nodes.report(Node("old@host", "worker", queues=["celery"]))
    run = rig.cron.enqueue("task:work")
    assert rig.take() == (run.id, 0)


FEEDS = Exchange("feeds", "topic")
QUEUES = [Queue("celery"), Queue("other", FEEDS, "feed.#"), Queue("all", FEEDS, "*.urgent"), Broadcast("everyone")]


@pytest.mark.parametrize("rig", [{"task_queues": QUEUES}], indirect=True)
@pytest.mark.parametrize(
    ("route", "state"),
    [
        ({"queue": "other", "routing_key": "feed.a.b"}, "queued"),
        ({"queue": "other", "routing_key": "feed.urgent"}, "sent"),
        ({"queue": "everyone"}, "sent"),
    ],
)
def test_a_message_for_several_workers_is_not_tracked(rig, route, state):
    """Otherwise all but one would drop it as a duplicate."""
    rig.task()
    rig.app.conf.update(task_routes={"work": route})
    assert rig.cron.enqueue("task:work").get().state == state


@pytest.mark.parametrize("observed", [False, True])
def test_a_waiting_task_follows_its_job_to_another_queue(rig, observed):
    rig.observed_task() if observed else rig.task()
    rig.first_slot("queue=slwo")
    rig.load("*/20 * * * * task:work(1)  # celery: name=job")
    rig.run_to(at("00:21"), every=5)
    assert [rig.receive(rig.message(queue)) for queue in ("slwo", "celery")] == [Receipt.DROP, Receipt.ACCEPT]
    assert len(rig.sends) == observed


def test_a_task_sent_through_another_producer_is_not_taken_for_declined(rig):
    class Careless(rig.app.Task):
        def apply_async(self, args, kwargs, **_):
            return super().apply_async(args, kwargs)

    rig.task(base=Careless)
    rig.first_slot()
    assert rig.run.state == "sent" and rig.client.llen("celery") == 1


@pytest.mark.parametrize("noticed", [False, True])
def test_a_redelivery_after_a_lost_attempt_is_a_new_attempt(rig, noticed):
    """RabbitMQ delivers it again before the lease runs out, and Redis long after."""
    rig.task()
    rig.first_slot()
    message = rig.message()
    rig.receive(message, acks_late=True), rig.start_attempt()
    if not noticed:
        assert rig.receive(message, acks_late=True, redelivered=True) is Receipt.DROP
    rig.run_to(at("00:20:18"), every=2)
    if noticed:
        assert rig.run.state == "lost" and rig.receive(message, redelivered=True) is Receipt.DROP
    assert rig.receive(message if noticed else rig.message(), acks_late=True, redelivered=noticed) is Receipt.ACCEPT
    rig.finish(rig.start_attempt())
    assert [(run.state, run.attempts) for run in rig.cron.runs("job")] == [("succeeded", 2)]
    assert "messages" not in rig.stored_keys()


def test_only_another_projects_message_runs_without_a_record(rig):
    ours = rig.messages.queues().store_id
    receipts = [rig.messages.receive(Delivery(store, "unknown", 0)) for store in (ours, "theirs")]
    assert receipts == [Receipt.DROP, Receipt.UNTRACKED]


def test_a_task_whose_worker_is_gone_is_failed_in_the_result_backend(rig, server):
    rig.app.conf.result_backend = server.url
    rig.task()
    rig.first_slot()
    rig.start_attempt()
    rig.run_to(at("00:20:30"), every=2)
    ResultMarker(rig.app, rig.store).step()
    assert type(rig.app.backend.get_result(rig.run.id)).__name__ == "WorkerLostError"


@pytest.mark.parametrize("options", [{}, {"delay": "1h"}, {"deadline": "2s"}])
def test_a_task_that_no_worker_will_start_is_revoked_in_the_result_backend(rig, server, options):
    rig.app.conf.result_backend = server.url
    rig.task(acks_late=True)
    run = rig.cron.enqueue("task:work", **options).id
    if "deadline" not in options:
        rig.cron.cancel(run)
    rig.run_to(at("00:00:06"), every=1)
    ResultMarker(rig.app, rig.store).step()
    assert rig.app.backend.get_state(run) == "REVOKED"


@pytest.mark.parametrize("rule", [{"priority": 0}, {"delivery_mode": 1}, {"routing_key": "any"}])
def test_a_task_whose_route_names_no_queue_is_tracked_on_the_default_queue(rig, rule):
    rig.app.conf.task_routes = {"work": rule}
    rig.task()
    rig.first_slot()
    assert (rig.run.state, rig.run.queue) == ("queued", "celery") and HEADER in rig.message().headers


@pytest.mark.parametrize("source", ["route", "apply_async"])
def test_a_message_that_waits_because_of_the_apps_own_priority_is_not_taken_for_lost(rig, source):
    class Last(rig.app.Task):
        def apply_async(self, *args, **options):
            return super().apply_async(*args, **options | {"priority": 6})

    rig.app.conf.task_routes = {"work": {"priority": 6}} if source == "route" else {}
    rig.task(base=Last if source == "apply_async" else rig.app.Task)
    rig.first_slot()
    waiting = rig.run
    rig.run_to(at("00:20:02"))
    rig.cron.enqueue("true")
    rig.finish(rig.start())
    rig.run_to(at("00:20:30"), every=2)
    assert rig.store.runs.get(waiting.id).sends == 1
    assert "seems to be lost" not in str(check_health(rig.store).problems)


@pytest.mark.parametrize("value", [None, 5, "", "a b c crontab d", "a b 1 nobody d", "a b ² crontab d", "a b 1"])
def test_a_header_that_we_did_not_write_is_ignored(value):
    assert RunHeader.parse(value) is None
