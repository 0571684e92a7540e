import re

import yaml
from pytest import approx

from tests.flower.conftest import start
from tests.harness import REPOSITORY, wait_for


def labels(metrics):
    return {name for series in metrics for name in re.findall(r'name="(.*?)"', series)}


def test_runs_are_counted_under_a_bounded_set_of_labels(site, redis_server):
    site.configure(crontab_metrics_jobs=3)
    site.crontab("""
        @yearly   mark?fail=1  # celery: name=flaky retries=1 retry_delay=0.1s
        @every 1s true         # celery: name=tick
        @yearly   sleep 0.2; false  # celery: name=wrong
    """)
    flower = start(site)
    for number in range(20):
        site.cron.schedule(f"added-{number}", "@yearly", "mark")
    assert flower.metrics()['runs_total{name="wrong",state="failed"}'] == 0

    site.cron.pause("tick")
    flaky, *_ = [site.cron.trigger(name).wait(60) for name in ("flaky", "wrong", "added-1", "added-2")]
    wait_for(lambda: any(run.count > 2 and run.reason == "paused" for run in site.runs("tick")))
    site.cron.resume("tick")
    wait_for(lambda: site.runs("tick")[-1].state == "succeeded")
    paused = sum(run.count for run in site.runs("tick") if run.reason == "paused")
    site.cron.enqueue("mark").wait(60)
    wait_for(lambda: flower.metrics()['runs_total{name="(one-off)",state="succeeded"}'] == 1)

    metrics = flower.metrics()
    assert labels(metrics) == {"flaky", "tick", "wrong", "(other)", "(one-off)"}
    expected = {
        "up": 1,
        "jobs": 23,
        'runs_total{name="flaky",state="succeeded"}': 1,
        'runs_total{name="flaky",state="failed"}': 0,
        'runs_total{name="wrong",state="failed"}': 1,
        'runs_total{name="(other)",state="succeeded"}': 2,
        'lateness_seconds_count{name="flaky"}': 1,
        'lateness_seconds_sum{name="flaky"}': approx(flaky.started.timestamp() - flaky.slot.timestamp(), abs=0.001),
        'duration_seconds_count{name="flaky"}': 2,
        'last_success_timestamp_seconds{name="flaky"}': approx(flaky.finished.timestamp(), abs=0.001),
        'failing{name="flaky"}': 0,
        'failing{name="wrong"}': 1,
        'problems{part="file"}': 0,
    }
    assert {series: metrics[series] for series in expected} == expected
    assert metrics['duration_seconds_sum{name="wrong"}'] >= 0.2
    # A busy machine may skip more, for overlap.
    assert (
        paused
        <= metrics['runs_total{name="tick",state="skipped"}']
        <= sum(run.count for run in site.runs("tick", "skipped"))
    )

    rules = yaml.safe_load((REPOSITORY / "example/alerts.yml").read_text())["groups"][0]["rules"]
    used = {name for rule in rules for name in re.findall(r"celery_crontab_(\w+)", rule["expr"])}
    assert len(used) == 7 and used <= {series.partition("{")[0] for series in metrics}

    site.crontab("@yearly true  # celery: name=new")
    wait_for(lambda: not labels(flower.metrics()) & {"flaky", "tick", "wrong"}, what="removed jobs to go", every=0.2)
    assert len(labels(flower.metrics())) == 5

    redis_server.stop()
    assert flower.metrics() == {"up": 0}
    assert "flower_events_total" in flower.get("/metrics").text
