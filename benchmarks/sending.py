"""From the due instant until the last message is in the broker, and what it takes to get there."""

import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.peers import PEERS, start_peer
from benchmarks.stage import (
    APP,
    DEFAULT_LOGGING,
    cpu_seconds,
    due_at,
    ms,
    next_minute,
    say,
    sleep_until,
    stage,
    time_to_reach,
)
from tests.harness import RabbitMQ, wait_for


def _queue_length(site, rabbit):
    if not rabbit:
        return lambda: site.redis.client.llen("celery")
    site.configure(APP, broker_url=rabbit.url, crontab_redis_url=site.redis.url, redbeat_redis_url=site.redis.url)
    queue = site.app.amqp.queues["celery"](site.app.connection_for_read().default_channel)
    queue.declare(), queue.purge()
    return lambda: queue.queue_declare(passive=True).message_count


def ours(count, rabbit=None, lead=None):
    """The time to the last message, and beat's CPU time from its start-up's end until then."""
    with stage() as site:
        length = _queue_length(site, rabbit)
        slot = int(time.time() + (lead or 5 + count / 1500))
        site.crontab(due_at(slot, count))
        beat = site.beat(**DEFAULT_LOGGING)
        before = cpu_seconds(beat)
        late = time_to_reach(count, length, slot)
        time.sleep(1)
        return late, cpu_seconds(beat) - before


def theirs(peer, count, rabbit=None):
    with stage() as site:
        length = _queue_length(site, rabbit)
        slot = next_minute(6 + count / 600)
        beat = start_peer(site, peer(site, slot, count))
        time.sleep(slot - time.time() - 0.5)
        before = cpu_seconds(beat)
        return time_to_reach(count, length, slot, limit=30), cpu_seconds(beat) - before


def _compare(label, count, peers, rabbit=None):
    results = {name: theirs(PEERS[name], count, rabbit) for name in peers}
    best = min(results, key=results.get)
    late = median(ours(count, rabbit)[0] for _ in range(3))
    others = ", ".join(f"{name} {ms(result[0])}" for name, result in results.items())
    say(f"{count:,} {label}", f"{ms(late)}, {results[best][0] / late:.1f}x sooner than the fastest of: {others}")
    return best, results[best][1]


def burst():
    _compare("due together", 10, PEERS)
    fastest, _ = _compare("due together", 1000, PEERS)
    _, their_cpu = _compare("due together", 10_000, [fastest])  # the others fall behind as the square of the count
    _, cpu = ours(10_000, lead=52)  # far enough ahead that none of the building is hidden in the start-up
    say("beat's CPU for each run", f"{cpu * 100:.0f} us, {cpu / their_cpu:.2f}x {fastest}'s {their_cpu * 100:.0f} us")


def rabbitmq():
    with tempfile.TemporaryDirectory() as folder:
        rabbit = RabbitMQ(Path(folder))
        try:
            _compare("due together on RabbitMQ", 10_000, ["RedBeat"], rabbit)
        finally:
            rabbit.teardown()


def start():
    """From the launch until 10,000 configured entries are in Redis, where they would be sent from."""
    slot = next_minute(3600)
    with stage() as site:
        PEERS["stock beat"](site, slot, 10_000)
        began = time.time()
        start_peer(site, "redbeat.RedBeatScheduler")
        wait_for(lambda: site.redis.client.zcard("redbeat::schedule") >= 10_000, 120)
        their_time = time.time() - began
    with stage() as site:
        lines = "* * * * * * noop  # celery: name=tick overlap=allow\n" + due_at(slot, 9_999)
        site.crontab(lines)
        time.sleep(1)
        began = time.time()
        site.beat(**DEFAULT_LOGGING)
        own = time.time() - began
        say("start with 10,000 lines", f"{ms(own)}, {their_time / own:.1f}x faster than RedBeat's {ms(their_time)}")
        edits = []
        first_edit = int(time.time()) + 2
        for number in range(10):
            # Just before a slot, which then falls at a different point of the parse and of the load each time.
            sleep_until(first_edit + 3 * number - 0.03 * (number + 1))
            site.crontab(f"@daily noop  # celery: name=new{number}\n{lines}")
            began = time.time()
            wait_for(lambda name=f"new{number}": any(site.store.jobs.named(name)), every=0.01)
            edits.append(time.time() - began)
        worst = max(run.created - run.slot for run in site.store.runs.unfinished() if run.slot >= first_edit)
        say("a one-line edit of them", f"{ms(max(edits))} at worst; meanwhile a slot was {ms(worst)} late at worst")
