"""A burst is claimed in batches, and several batches share a round trip."""

import pytest

from celery_crontab.beat import dispatcher
from celery_crontab.errors import Unavailable
from celery_crontab.store import pool
from tests.store.rig import at

JOBS = 250


@pytest.fixture
def burst(rig, monkeypatch):
    """Its jobs are due at 01:00, and fill more batches than one step takes. Each batch is sent by itself."""
    monkeypatch.setattr(dispatcher, "BATCH", 20)
    monkeypatch.setattr(pool, "_LARGE", 1000)
    rig.load("".join(f"0 1 * * * true {n}  # celery: name=job{n:03}\n" for n in reversed(range(JOBS))))
    rig.run_to(at("00:59:50"))
    return rig


def queued_jobs(rig):
    return [rig.store.runs.get(run).job for run, _ in iter(rig.take, None)]


@pytest.mark.parametrize("script_is_loaded", [True, False])
def test_each_job_is_sent_once_and_in_order(burst, script_is_loaded):
    if not script_is_loaded:
        burst.client.script_flush()
    burst.run_to(at("01:00"))
    assert queued_jobs(burst) == [f"job{n:03}" for n in range(JOBS)]


def test_nothing_is_lost_or_doubled_if_a_batch_fails_while_earlier_ones_are_under_way(burst, monkeypatch):
    planner, batches = burst.beat._planner, []
    take_due = planner.take_due

    def fail_in_the_third(*arguments):
        batches.append(take_due(*arguments))
        if len(batches) == 3:
            raise Unavailable("the broker is away")
        return batches[-1]

    monkeypatch.setattr(planner, "take_due", fail_in_the_third)
    with pytest.raises(Unavailable):
        burst.run_to(at("01:00"))
    burst.run_to(at("01:00:01"))
    assert sorted(queued_jobs(burst)) == [f"job{n:03}" for n in range(JOBS)]
