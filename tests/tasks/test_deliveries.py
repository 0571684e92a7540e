"""Duplicates, redeliveries, other people's workers and slow senders, each with processes of its own."""

import json
import signal

import pytest

from celery_crontab.control.changes import Yield
from celery_crontab.monitoring.health import check_health
from celery_crontab.store import lua
from celery_crontab.store.nodes import Node
from tests.harness import wait_for
from tests.tasks.conftest import APP, TaskSite


def test_a_worker_drops_a_duplicate_and_revokes_what_was_cancelled_or_expired(task_site):
    site, queue = task_site, task_site.server.client
    site.app.task(name="look", expires=0.1, shared=False)(wait_for)
    doubled, cancelled = site.cron.enqueue("task:limited"), site.cron.enqueue("task:limited")
    queue.lpush("celery", queue.lindex("celery", -1))
    site.cron.cancel(cancelled.id)
    expired = site.cron.enqueue("task:look(0)")
    site.worker()
    assert (doubled.wait(30).state, expired.wait(30).state) == ("succeeded", "missed")
    assert [site.wait_for_note(run.id, "revoked")["expired"] for run in (cancelled, expired)] == [False, True]
    assert [len(site.notes(doubled.id, event)) for event in ("received", "prerun", "start")] == [1, 1, 1]
    assert site.backend_state(cancelled.id) == ("REVOKED", None) and not site.notes(cancelled.id, "start")


UNOBSERVED = """
    signals.task_received.disconnect(on_received)
    signals.task_revoked.disconnect(on_revoked)
"""


def test_when_nothing_observes_a_message_the_pool_drops_duplicates_and_cancelled_runs(task_site):
    site, server = task_site, task_site.server.client
    site.configure(APP + UNOBSERVED)
    doubled, cancelled = site.cron.enqueue("task:look"), site.cron.enqueue("task:look")
    message = server.lindex("celery", -1)
    site.cron.cancel(cancelled.id)
    site.worker("-c", 1)
    assert doubled.wait(30).state == "succeeded"
    server.lpush("celery", message)
    site.cron.enqueue("task:add(1)").wait(30)
    assert [len(site.notes(run.id, "prerun")) for run in (doubled, cancelled)] == [1, 0]
    assert [site.backend_state(run.id)[0] for run in (doubled, cancelled)] == ["SUCCESS", "REVOKED"]

    def checks_of(command):
        server.slowlog_reset()
        assert site.cron.enqueue(command).wait(30).state == "succeeded"
        return sum(lua.load("receive").sha in str(call) for call in server.slowlog_get(100_000))

    server.config_set("slowlog-log-slower-than", 0)
    server.config_set("slowlog-max-len", 100_000)
    assert [checks_of("task:add(1)"), checks_of("task:limited")] == [0, 1]
    site.app.control.enable_events(reply=True, limit=1, timeout=30)
    assert checks_of("task:add(1)") == 1


def test_a_task_in_a_message_of_the_first_release_still_runs(task_site):
    task_site.store.nodes.report(Node("old@host", "worker", queues=["celery"]))
    handle = task_site.cron.enqueue("task:add(1, 2)")
    assert b"celery_crontab.run" in task_site.server.client.lindex("celery", 0)
    task_site.worker()
    assert handle.wait(30).result == 3


def test_an_acks_late_task_is_a_new_attempt_after_its_worker_is_killed(tmp_path, redis_server, rabbitmq):
    queue = f"late-{redis_server.port}"
    site = TaskSite(tmp_path, redis_server, task_default_queue=queue, control_exchange=queue, crontab_lease=3)
    site.configure(APP, broker_url=rabbitmq.url)
    try:
        first, _ = site.worker("-c", 1), site.beat()
        handle = site.cron.enqueue("task:late")
        site.wait_for_note(handle.id, "start")
        site.worker("-c", 1)
        first.send_to_family(signal.SIGKILL)
        wait_for(lambda: handle.get().state == "succeeded", 60)
        assert handle.get().attempts == len(site.notes(handle.id, "start")) == 2
    finally:
        site.close()


@pytest.mark.long
def test_a_queue_shared_with_a_worker_that_lacks_the_package_gets_each_task_once(task_site):
    site = task_site
    site.crontab("@yearly task:look  # celery: name=job overlap=allow")
    code = "from proj import app; app.Worker(pool='threads', without_mingle=True, loglevel='INFO').start()"
    site.spawn("theirs", "python", "-c", code).wait_for_log(" ready.")
    site.worker(), site.beat()
    handles = [site.cron.trigger("job") for _ in range(12)]
    assert {handle.wait(60).state for handle in handles} == {"succeeded", "sent"}
    assert [len(site.notes(handle.id, "start")) for handle in handles] == [1] * 12


SLOW = """
    class Slow(app.Task):
        def apply_async(self, *args, **options):
            note("building", options["task_id"])
            wait_at("built")
            return super().apply_async(*args, **options)

    @app.task(name="slow", base=Slow)
    def slow():
        pass
"""


def test_a_slow_apply_async_is_called_once_and_delays_no_other_job(task_site):
    site = task_site
    site.configure(APP + SLOW)
    site.crontab("* * * * * * task:slow  # celery: overlap=allow\n* * * * * * task:limited\n* * * * * * task:add(1)")
    site.worker(wait=False), site.beat(wait=False), site.beat()
    site.wait_for_run("add", "succeeded", 6)
    wait_for(lambda: "still sending its previous run" in str(check_health(site.store).problems))
    site.touch("built")
    assert len(site.notes(site.wait_for_run("slow", "succeeded").id, "building")) == 1


def test_a_change_of_order_does_not_wait_for_the_pool(task_site):
    site = task_site
    site.worker("-c", 1)
    site.cron.enqueue("mark?gate=open")
    site.wait_for_marks()
    first, second = site.cron.enqueue("mark", name="first"), site.cron.enqueue("mark", name="second")
    site.cron._project.publisher.send_change(Yield.action, json.dumps(["first"]))
    wait_for(lambda: site.store.runs.get(first.id).dispatch == 1)
    site.touch("open")
    assert first.wait(30).started > second.wait(30).started


@pytest.mark.long
def test_ten_tasks_on_gevent_use_little_more_memory_than_with_delay(task_site):
    def memory_with(ids):
        for id in ids:
            site.wait_for_note(id, "start")
        return sum(process.memory_full_info().pss for process in worker.family())

    site = task_site
    site.crontab("@yearly task:look('runs')  # celery: name=job overlap=allow")
    worker, _ = site.worker("-P", "gevent", "-c", 10), site.beat()
    plain = memory_with([site.app.send_task("look", ["delays"], ignore_result=True).id for _ in range(10)])
    site.touch("delays")
    tracked = memory_with([site.cron.trigger("job").id for _ in range(10)])
    print(f"{plain / 2**20:.1f} MB with delay, {tracked / 2**20:.1f} MB as runs")
    assert tracked <= 1.2 * plain
