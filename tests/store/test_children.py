"""`wait=children` in the store and the rescuer, on a fake clock."""

import random

import pytest

from celery_crontab import WrongState
from celery_crontab.runs.records import Children
from celery_crontab.store.children import Adoption, Hold, RunStatus, Sent
from tests.store.children import ended, sent


def begin(rig, options="", children=("a", "b"), outcome="succeeded", **details):
    """Return the id of a run that has sent these children. With an outcome, its attempt has ended."""
    rig.load(f"@yearly jobs:fan_out  # celery: name=job wait=children {options}\n@after job true # celery: name=next")
    rig.store.messages.queues(own=["celery"])
    rig.cron.trigger("job")
    record = rig.start()
    rig.store.children.record(record.id, [sent(key, **details) for key in children])
    if outcome:
        rig.finish(record, outcome)
    return record.id if outcome else record


def ending(rig, run):
    record = rig.store.runs.get(run)
    return record.state, record.reason


def hold_until(rig, run, time, waiting=(), running=()):
    while rig.time < time:
        rig.store.children.record(run, hold=Hold("worker", list(waiting), list(running)))
        rig.run_to(rig.time + 2)


@pytest.fixture
def rig(rig):
    rig.project.app.conf.worker_enable_remote_control = False  # No worker is there to reply to an inspection.
    return rig


@pytest.mark.parametrize("seed", range(40))
def test_each_child_counts_once_and_the_run_ends_with_the_last_in_any_order(rig, seed):
    chance = random.Random(seed)
    parents = {}
    for number in range(chance.randint(1, 25)):
        parents[f"c{number}"] = chance.choice([None, *parents])
    kinds = ["succeeded"] * 8 + ["failed"] * (seed % 2) + ["continued"]
    fates = {key: chance.choice(kinds if key in parents.values() else kinds[:-1]) for key in parents}
    record = begin(rig, children=[], outcome=None)

    # A child may end before its parent has reported it, but it reports its own children before its end.
    def events_of(parent):
        return [*(("sent", key) for key in parents if parents[key] == parent), ("ended", parent)]

    todo, past = {parent: events_of(parent) for parent in [None, *parents]}, []
    while todo:
        assert not rig.store.runs.get(record.id).finished
        if past and chance.random() < 0.3:
            kind, key = chance.choice(past)
        else:
            parent = chance.choice(list(todo))
            past.append(todo[parent].pop(0))
            kind, key = past[-1]
            if not todo[parent]:
                del todo[parent]
        if key is None:
            rig.finish(record)
        elif kind == "sent":
            rig.store.children.record(record.id, sent=[sent(key)])
        else:
            rig.store.children.record(record.id, ended=[ended(key, fates[key])])

    succeeded, failed = (list(fates.values()).count(fate) for fate in ("succeeded", "failed"))
    for key in parents:  # Events that come again after the end change nothing.
        rig.store.children.record(record.id, [sent(key)], [ended(key, fates[key])])
    final = rig.store.runs.get(record.id)
    assert final.state == ("failed" if failed else "succeeded")
    assert final.children.counts == Children(succeeded + failed, succeeded, failed, 0)
    assert set(rig.store.children.unfinished(record.id)) == {key for key in fates if fates[key] == "failed"}
    assert rig.store.children.count_messages(record.id) == failed

    rig.load("")
    rig.cron.cancel("next")
    rig.jump(rig.time + 31 * 86400)
    while rig.store.maintenance.prune():
        pass
    assert not [key for key in rig.stored_keys() if key.startswith("children")]


def test_a_child_on_someone_elses_queue_is_done_when_it_is_sent(rig):
    record = begin(rig, children=[], outcome=None)
    rig.store.children.record(record.id, [Sent("theirs"), Sent("theirs")])
    assert rig.finish(record) == "succeeded"
    assert rig.store.runs.get(record.id).children.counts == Children(1, 1, 0, 0)


def test_a_failed_attempt_still_waits_and_keeps_its_own_state(rig):
    run = begin(rig, outcome="failed")
    assert ending(rig, run) == ("running", "waiting for its children")
    rig.store.children.record(run, ended=[ended("a"), ended("b")])
    assert ending(rig, run)[0] == "failed"


def test_a_child_is_lost_when_no_worker_has_it_and_its_queue_is_empty(rig):
    run = begin(rig)
    hold_until(rig, run, rig.time + 60, running=["a"])
    assert rig.store.runs.get(run).children.counts == Children(2, 0, 0, 2)
    hold_until(rig, run, rig.time + 30, waiting=["a"])
    assert rig.store.runs.get(run).children.counts == Children(2, 0, 1, 1)
    rig.store.children.record(run, ended=[ended("a")])
    reason = "1 of 2 children failed: task: its worker died, or its message expired or was removed"
    assert ending(rig, run) == ("failed", reason)


def test_in_a_busy_queue_only_a_child_whose_worker_died_is_lost(rig):
    run = begin(rig)
    rig.client.lpush("celery", "a message")
    hold_until(rig, run, rig.time + 2, running=["a"])
    rig.run_to(rig.time + 60, every=2)
    assert [failure.task_id for failure in rig.store.children.failures(run)] == ["a"]


def test_a_child_that_the_broker_will_deliver_again_gets_the_time_for_that(rig):
    run = begin(rig, redelivery=100)
    rig.run_to(rig.time + 100, every=2)
    assert ending(rig, run)[0] == "running"
    rig.run_to(rig.time + 30, every=2)
    assert ending(rig, run)[0] == "failed"


def test_a_child_that_left_a_queue_which_no_worker_of_ours_reads_is_done(rig):
    run = begin(rig, queue="theirs")
    rig.run_to(rig.time + 40, every=2)
    assert ending(rig, run)[0] == "succeeded"


@pytest.mark.parametrize(
    ("options", "seconds", "reason"),
    [("", 86400, "gave up after waiting for a day"), ("timeout=2d", 2 * 86400, "timed out after 2d")],
)
def test_the_wait_ends_at_the_timeout_or_after_a_day(rig, options, seconds, reason):
    run, began = begin(rig, options), rig.time
    rig.client.lpush("celery", "a message")
    rig.run_to(began + seconds - 1)
    assert rig.store.children.record(run).status is RunStatus.OPEN
    rig.run_to(began + seconds + 4, every=1)
    assert ending(rig, run) == ("timed_out", f"{reason}, with 2 of 2 children unfinished")
    assert rig.store.children.record(run).status is RunStatus.STOPPED


def test_a_cancelled_run_keeps_its_lock_while_a_child_runs_but_not_for_ever(rig):
    run = begin(rig, "lock=db overlap=replace")
    newer = rig.cron.trigger("job")
    hold_until(rig, run, rig.time + 20, running=["a"])
    assert (ending(rig, run), rig.start()) == (("running", "stopping its children"), None)
    hold_until(rig, run, rig.time + 12, running=["a"])
    assert (ending(rig, run), rig.start().id) == (("cancelled", "replaced by a newer run"), newer.id)


def test_failed_children_are_taken_over_by_one_run_only(rig):
    run = begin(rig, "overlap=allow", children="abc")
    rig.store.children.record(run, ended=[ended("a"), ended("b", "failed"), ended("c", "failed")])
    rig.store.children.record(run, ended=[ended("c")])  # It was delivered again, and succeeded late.
    first, second = (rig.cron.retry(run, failed=True).id for _ in range(2))
    record = rig.start()
    assert [rig.store.children.adopt(first, record.token)[0] for _ in range(2)] == [Adoption.ADOPTED] * 2
    assert list(rig.store.children.messages(first, "abc")) == [("b", "the message of b")]
    assert rig.store.children.record(run).status is RunStatus.RESENT
    rig.finish(record)
    rig.store.children.record(first, ended=[ended("b", "failed")])
    rig.beat.tick()
    assert rig.store.children.adopt(second, rig.start().token) == (Adoption.TAKEN, first)
    assert rig.cron.retry(first, failed=True).get().state == "queued"


def test_a_child_whose_message_was_not_kept_cannot_be_sent_again(rig):
    run = begin(rig, children=["a"])
    rig.store.children.record(run, ended=[ended("unreported", "failed"), ended("a")])
    with pytest.raises(WrongState, match="were not kept"):
        rig.cron.retry(run, failed=True)
