"""`wait=children` on real workers. The tests of each set-up share one worker and one beat."""

import signal

import celery
import pytest

from celery_crontab import WrongState
from tests.chaos.project import DJANGO_SETTINGS
from tests.children.conftest import APP, FanOutSite, counts
from tests.harness import wait_for

SETUPS = ["prefork", "threads", "gevent", "rabbitmq"]


@pytest.fixture(scope="module")
def setup(request):
    return request.param


@pytest.fixture(scope="module")
def live(request, setup, server, tmp_path_factory):
    server.client.flushall()
    entry = {"task": "send", "schedule": 86400, "args": ["leaf.delay(tag='of entry'); leaf.delay(needs='entry')"]}
    settings = {"beat_schedule": {"entry": entry}, "accept_content": ["json", "pickle"]}
    if setup == "rabbitmq":
        queue = f"children-{server.port}"  # The server is shared.
        url = request.getfixturevalue("rabbitmq").url
        settings |= {"broker_url": url, "task_default_queue": queue, "control_exchange": queue}
    site = FanOutSite(tmp_path_factory.mktemp(setup), server, **settings)
    site.crontab("""
        @yearly task:send("leaf.delay(tag='good'); leaf.delay(tag='bad', needs='fix', gate='open')")  # celery: name=bill wait=children lock=db
        # celery for entry: wait=children
        @after bill task:leaf(tag="load")  # celery: name=load
    """)  # noqa: E501
    site.env["C_FORCE_ROOT"] = "1"  # Celery refuses pickle to a worker that runs as root, as in a container.
    worker = site.worker("-P", "prefork" if setup == "rabbitmq" else setup, "-c", 3, wait=False)
    site.beat()
    worker.wait_for_log(" ready.")
    yield site
    site.close()


def on(*setups):
    return pytest.mark.parametrize("setup", setups, indirect=True, scope="module")


@on(*SETUPS)
@pytest.mark.parametrize("target", ["task:send", "send", "proj:run_code"])
def test_a_run_waits_for_every_kind_of_child(live, target):
    code = f"""
tag = {target!r}
branch.delay(tag)
group([leaf.s(tag=tag), leaf.s(tag=tag)]).delay()
flaky.delay()
become.delay(tag)
app.send_task("theirs.task", queue="theirs")
chord([leaf.s(tag=tag), chain(leaf.s(tag=tag), leaf.s(tag=tag))], leaf.s(tag=tag, gate=tag)).delay()
"""
    handle = live.fan_out(code, target)
    live.wait_for_children(handle, 12, 11, 0, 1)
    assert handle.get().state == "running"
    live.touch(target)
    run = handle.wait(30)
    assert (run.state, run.reason, counts(run), live.count(target)) == ("succeeded", "", (12, 12, 0, 0), 9)


@on(*SETUPS)
def test_a_failed_child_stops_a_pipeline_and_retrying_it_finishes_the_pipeline(live):
    handle = live.cron.trigger("bill")
    live.wait_for_children(handle, 2, 1, 0, 1)
    assert live.cron.trigger("bill").get().state == "skipped"
    rival = live.cron.enqueue("task:leaf", lock="db")
    assert live.store.runs.get(rival.id).awaits_lock
    live.touch("open")
    run = handle.wait(30)
    assert (run.state, run.reason) == ("failed", "1 of 2 children failed: leaf: ValueError: no fix")
    assert rival.wait(30).started >= run.finished
    assert any("failed" in each.reason for each in live.runs("load", "skipped"))

    live.touch("fix")
    again = live.cron.retry(run.id, failed=True).wait(30)
    assert (again.state, again.slot, counts(again)) == ("succeeded", run.slot, (1, 1, 0, 0))
    assert live.wait_for_run("load", "succeeded").slot == run.slot
    assert [live.count(tag) for tag in ("good", "bad", "load")] == [1, 2, 1]
    with pytest.raises(WrongState, match=f"run {again.id} has already sent"):
        live.cron.retry(run.id, failed=True)


@on("prefork", "gevent")
def test_cancel_terminates_running_children_and_drops_waiting_ones(live, server, setup):
    late = "leaf.apply_async(kwargs={'tag': 'late'}, task_id='late', countdown=4)"
    handle = live.fan_out(f"leaf.delay(tag='long', gate='never'); {late}")
    wait_for(lambda: live.count("long"))
    live.cron.cancel(handle.id)
    run = handle.wait(60)  # Before Celery 5.5, gevent can't terminate a task, and the run waits for it for 30 seconds.
    wait_for(lambda: b"REVOKED" in (server.client.get("celery-task-meta-late") or b""))
    assert (run.state, counts(run), live.count("late")) == ("cancelled", (2, 0, 2, 0), 0)
    failures = live.store.children.failures(run.id)
    was_terminated = any("it was terminated" in failure.reason for failure in failures if failure.task_id != "late")
    assert was_terminated == (setup == "prefork" or celery.VERSION >= (5, 5))


@on("threads")
def test_a_cancelled_run_waits_for_a_child_that_cannot_be_interrupted(live):
    handle = live.fan_out("leaf.delay(tag='thread', gate='let go')")
    wait_for(lambda: live.count("thread"))
    live.cron.cancel(handle.id)
    with pytest.raises(TimeoutError):
        handle.wait(4)
    live.touch("let go")
    assert handle.wait(25).state == "cancelled"


@on("prefork", "rabbitmq")
def test_a_pickled_and_compressed_child_is_sent_again_without_being_unpickled(live):
    code = "leaf.apply_async([Witness()], {'needs': 'pickles'}, serializer='pickle', compression='zlib')"
    run = live.fan_out(code).wait(30)
    by_delivery = live.count("unpickled")
    live.touch("pickles")
    assert (run.state, live.cron.retry(run.id, failed=True).wait(30).state) == ("failed", "succeeded")
    assert live.count("unpickled") == 2 * by_delivery > 0


@on("prefork", "threads")
def test_an_entry_waits_for_its_children_and_they_can_be_sent_again(live):
    run = live.cron.trigger("entry").wait(30)
    assert (run.state, counts(run)) == ("failed", (2, 1, 1, 0))
    live.touch("entry")
    again = live.cron.retry(run.id, failed=True).wait(30)
    assert (again.state, counts(again), live.count("of entry")) == ("succeeded", (1, 1, 0, 0), 1)


@on("prefork")
def test_the_timeout_covers_the_children(live):
    run = live.fan_out("leaf.delay(gate='in time')", timeout=3).wait(30)
    assert (run.state, run.reason) == ("timed_out", "timed out after 3s, with 1 of 1 children unfinished")
    live.touch("in time")
    assert live.cron.retry(run.id, failed=True).wait(30).state == "succeeded"


@on("prefork")
def test_children_that_never_report_fail_and_can_be_sent_again(live):
    code = """
die.delay("spared")
die_once.delay("died")
leaf.apply_async(kwargs={"tag": "expired"}, countdown=0.5, expires=0.2)
app.control.revoke(leaf.apply_async(kwargs={"tag": "revoked"}, countdown=2).id)
"""
    run = live.fan_out(code).wait(40)
    assert (run.state, counts(run)) == ("failed", (4, 1, 3, 0))
    reasons = {failure.reason.partition(":")[0] for failure in live.store.children.failures(run.id)}
    assert reasons == {"billiard.exceptions.WorkerLostError", "its message expired", "it was revoked"}
    live.touch("spared")
    assert counts(live.cron.retry(run.id, failed=True).wait(30)) == (3, 3, 0, 0)
    assert (live.count("expired"), live.count("revoked")) == (1, 1)


@on("prefork", "gevent")
def test_many_short_children_are_all_counted(live):
    assert counts(live.fan_out("for _ in range(150): leaf.delay()").wait(60)) == (150, 150, 0, 0)


@on("prefork")
def test_short_children_stay_succeeded_when_their_process_dies_next(live):
    run = live.fan_out("for _ in range(30): leaf.delay()\nfor _ in range(3): die.delay('never')").wait(60)
    assert counts(run) == (33, 30, 3, 0)


@on("prefork", "gevent")
def test_a_child_that_passes_its_time_limit_fails(live):
    run = live.fan_out("leaf.apply_async(kwargs={'gate': 'never'}, time_limit=1)").wait(20)
    assert (run.state, counts(run)) == ("failed", (1, 0, 1, 0))


@on("prefork")
def test_a_task_that_no_worker_has_fails(live):
    run = live.fan_out("app.send_task('typo')").wait(30)
    assert run.reason == "1 of 1 children failed: typo: the worker has no Celery task of this name"


@on("prefork")
@pytest.mark.parametrize(
    ("code", "refusal"),
    [
        ("chord([leaf.s(needs='x'), leaf.s()], leaf.s()).delay()", "member of a chord"),
        ("chord([chain(leaf.s(needs='x'), leaf.s()), leaf.s()], leaf.s()).delay()", "member of a chord"),
        ("leaf.delay(needs='x'); 1 / 0", "did not succeed in sending all"),
        ("leaf.delay()", "has no failed children"),
    ],
)
def test_retrying_only_the_failed_children_is_refused_where_it_cannot_complete_the_run(live, code, refusal):
    run = live.fan_out(code).wait(30)
    with pytest.raises(WrongState, match=refusal):
        live.cron.retry(run.id, failed=True)


@on("prefork", "threads")
@pytest.mark.parametrize(
    ("code", "attempts", "children"),
    [
        ("leaf.delay()\nif not self.request.retries: raise self.retry(countdown=0)", 2, 2),
        ("self.replace(chain(branch.si(''), branch.si('')))", 2, 3),
    ],
)
def test_the_runs_own_retry_or_replacement_is_an_attempt(live, code, attempts, children):
    run = live.fan_out(code).wait(30)
    assert (run.state, run.attempts, counts(run)) == ("succeeded", attempts, (children, children, 0, 0))


@on("prefork")
def test_threads_of_a_job_send_children_and_other_runs_are_not_children(live):
    code = """
list(ThreadPoolExecutor().map(leaf.delay, range(3)))
from celery_crontab import Crontab
Crontab(app).enqueue("task:leaf", args={"needs": "x"})
"""
    run = live.fan_out(code, "send").wait(30)
    assert (run.state, counts(run)) == ("succeeded", (3, 3, 0, 0))
    assert live.cron.enqueue("task:branch", args=[""]).wait(30).children is None


@pytest.mark.long
def test_a_row_waits_for_its_children_with_protocol_1_and_chords_that_poll(tmp_path, redis_server):
    site = FanOutSite(tmp_path, redis_server, task_protocol=1)
    try:
        (site.root / "results").mkdir()
        # Celery publishes a retry before it stores RETRY, which would overwrite the SUCCESS of an immediate one.
        slower_retry = {"flaky": {"default_retry_delay": 1}}
        site.configure(APP, result_backend=f"file://{site.root}/results", task_annotations=slower_retry)
        site.write("settings.py", DJANGO_SETTINGS)
        site.env["DJANGO_SETTINGS_MODULE"] = "settings"
        site.python("""
            import django, json
            django.setup()
            from django.core.management import call_command
            from django_celery_beat.models import IntervalSchedule, PeriodicTask
            call_command("migrate")
            code = "chord([leaf.s(), flaky.s()], leaf.s(tag='body')).delay(); leaf.delay(needs='fix')"
            daily = IntervalSchedule.objects.create(every=1, period="days")
            PeriodicTask.objects.create(name="row", task="send", interval=daily, args=json.dumps([code]))
        """)
        site.crontab("# celery for row: wait=children\n")
        site.worker()
        site.beat()
        wait_for(lambda: [job for job in site.cron.jobs() if job.name == "row"])
        run = site.cron.trigger("row").wait(60)
        assert (run.state, counts(run), site.count("body")) == ("failed", (5, 4, 1, 0), 1)
        site.touch("fix")
        assert site.cron.retry(run.id, failed=True).wait(60).state == "succeeded"
    finally:
        site.close()


def test_a_run_may_not_send_more_children_than_the_limit(tmp_path, redis_server):
    site = FanOutSite(tmp_path, redis_server)
    try:
        site.write("limit.py", "import celery_crontab.broker.children as module\nmodule.MAX_CHILDREN = 120")
        site.worker("-I", "limit")
        run = site.fan_out("for _ in range(200): leaf.delay()").wait(60)
        assert (run.state, counts(run)) == ("failed", (120, 120, 0, 0))
        assert "TooManyChildren: a run with wait=children may send at most 120 tasks" in run.reason
    finally:
        site.close()


@pytest.mark.long
@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_a_slow_child_is_not_lost_until_its_worker_is_killed(tmp_path, redis_server, pool):
    site = FanOutSite(tmp_path, redis_server)
    try:
        site.beat()
        worker = site.worker("-P", pool)
        handle = site.fan_out("leaf.delay(gate='never'); leaf.apply_async(countdown=600)")
        with pytest.raises(TimeoutError):
            handle.wait(30)
        assert counts(handle.get()) == (2, 0, 0, 2)
        for process in worker.family():
            process.send_signal(signal.SIGKILL)
        run = handle.wait(60)
        assert (run.state, counts(run)) == ("failed", (2, 0, 2, 0))
        assert "its worker died" in run.reason
    finally:
        site.close()
