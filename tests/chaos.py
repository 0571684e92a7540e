"""A seeded chaos run: `make chaos ARGS="--seed 7"`.

Three beats and two workers run one-second jobs while faults strike at random. Afterwards every slot must be
accounted for exactly once, both in history and in what the jobs themselves wrote.
"""

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from celery_crontab import Unavailable
from tests.harness import RabbitMQ, Redis, Site, wait_for

POLICIES = ["", "", "", "overlap=queue", "overlap=allow", "catchup=all", "catchup=none", "overlap=replace"]

# Breaks the product on purpose, to show that the check notices: the cursor's compare-and-set always succeeds.
WITHOUT_CLAIM = """
    import functools, hashlib
    from celery_crontab.store import lua

    @functools.cache
    def broken(name, real=lua.script):
        source = real(name)[1].replace("cursor ~= due", "false")
        return hashlib.sha1(source.encode()).hexdigest(), source

    lua.script = broken
"""


class Chaos:
    def __init__(self, folder, seed, jobs, lease=None, claim=True, rabbitmq=False):
        self.random = random.Random(seed)
        # Redis writes each change to its file before it answers, so killing it loses nothing that was acknowledged.
        self.redis = Redis(folder / "redis", "--appendfsync", "no", durable=True)
        self.broker = RabbitMQ(folder / "rabbitmq") if rabbitmq else self.redis
        self.site = Site(folder, self.broker.url)
        self.site.configure(crontab_redis_url=self.redis.url)
        keep_everything = dict.fromkeys(["crontab_keep_runs", "crontab_max_runs", "crontab_max_bytes"], 10**9)
        self.site.configure("" if claim else WITHOUT_CLAIM, crontab_lease=lease, **keep_everything)
        self.longest_freeze = (lease or 15) * 1.5
        self.names = [f"job{number}" for number in range(jobs)]
        self.lines = [
            # A few take long enough to be caught in the middle.
            f"* * * * * * mark?nap={0.4 * (number < 4)}  # celery: name={name} retries=2 retry_delay=0.5 "
            + POLICIES[number % len(POLICIES)]
            for number, name in enumerate(self.names)
        ]
        self.frozen, self.faults = {}, Counter()

    @contextmanager
    def running(self):
        try:
            self.site.crontab("\n".join(self.lines))
            self.workers = [self.site.worker() for _ in range(2)]
            self.beats = [self.site.beat() for _ in range(3)]
            self.nodes = self.workers + self.beats
            self.pass_time(3)
            yield self
        finally:
            self.site.close()
            self.redis.teardown()
            self.broker.teardown()

    def strike(self, faults, gap):
        """Each kind of fault once, and then at random."""
        weights = {
            self.kill: 4,
            self.kill_pool_process: 2,
            self.freeze: 3,
            self.terminate: 3,
            self.restart_server: 1,
            self.purge: 2,
            self.edit: 3,
        }
        kinds = list(weights)
        for number in range(faults):
            fault = kinds[number] if number < len(kinds) else self.random.choices(kinds, weights.values())[0]
            fault()
            self.faults[fault.__name__] += 1
            self.pass_time(self.random.uniform(0, 2 * gap))

    def pass_time(self, seconds):
        """Meanwhile a supervisor restarts what has exited, and freezes wear off."""
        until = time.monotonic() + seconds
        while True:
            for node in self.nodes:
                if node in self.frozen and (self.frozen[node] <= time.monotonic() or not node.running):
                    del self.frozen[node]
                    node.thaw()
                if not node.running:
                    node.start()
            if time.monotonic() >= until:
                return
            time.sleep(0.05)

    def kill(self):
        node = self.random.choice(self.nodes)
        self.random.choice([node.send, node.send_to_group, node.send_to_family])(signal.SIGKILL)

    def kill_pool_process(self):
        worker, pick = self.random.choice(self.workers), self.random.random()
        with suppress(psutil.Error, IndexError):
            children = psutil.Process(worker.pid).children()
            children[int(pick * len(children))].kill()

    def freeze(self):
        node = self.random.choice(self.nodes)
        node.send_to_family(signal.SIGSTOP)
        self.frozen[node] = time.monotonic() + self.random.choice([0.5, 2, 2, 4, self.longest_freeze])

    def terminate(self):
        self.random.choice(self.nodes).send(signal.SIGTERM)

    def restart_server(self):
        self.random.choice([self.redis, self.broker]).restart(self.random.choice([signal.SIGTERM, signal.SIGKILL]))

    def purge(self):
        with self.site.app.connection_for_write() as connection:  # a pooled one wouldn't outlive a restart
            self.site.app.control.purge(connection)

    def edit(self):
        """Every audited job stays, in a new place. Others come and go, and the file is sometimes broken."""
        extra = self.random.choice(["", "* * * * * * mark?tag=extra", "@daily true", "0 25 * * * broken"])
        text = "\n".join(self.random.sample([*self.lines, extra], len(self.lines) + 1))
        if self.random.random() < 0.5:
            self.site.crontab(text)
        else:
            self.site.write("new", text).rename(self.site.root / "crontab")

    def settle(self):
        """With the faults over, every slot up to now must come to an end."""
        self.site.crontab("\n".join(self.lines))
        self.frozen = dict.fromkeys(self.frozen, 0)
        self.end = int(time.time()) + 2

        def settled():
            self.pass_time(0.5)
            with suppress(Unavailable):
                store = self.site.store
                return not store.jobs.due(self.end)[0] and all(run.slot > self.end for run in store.runs.unfinished())

        wait_for(settled, 240, "every run to end")

    def audit(self):
        self.settle()
        marks = defaultdict(list)
        for mark in self.site.marks():
            marks[mark["job"]].append(mark)
        self.states, problems = Counter(), []
        for name in self.names:
            runs = [run for run in self.site.runs(name) if run.slot.timestamp() <= self.end]
            own = [mark for mark in marks[name] if mark["slot"] <= self.end]
            problems += [f"{name}: {problem}" for problem in audit_job(runs, own, self.end)]
            for run in runs:
                self.states[run.state] += run.count
                self.states["(retried)"] += run.attempts > 1
        return problems


def audit_job(runs, marks, end):
    covered = Counter(run.slot.timestamp() + n for run in runs for n in range(run.count))
    for slot in range(int(min(covered)), end + 1):
        if covered[slot] != 1:
            yield f"slot {slot} has {covered[slot]} records"
    starts = Counter((mark["slot"], mark["attempt"]) for mark in marks)
    by_slot = {run.slot.timestamp(): run for run in runs if run.count == 1}
    for mark in marks:
        run = by_slot.get(mark["slot"])
        if starts[mark["slot"], mark["attempt"]] > 1:
            yield f"attempt {mark['attempt']} of slot {mark['slot']} started twice"
        if not run or run.id != mark["run"] or run.attempts < mark["attempt"]:
            yield f"attempt {mark['attempt']} of slot {mark['slot']} ran, but history doesn't have it"
        if mark["at"] < mark["slot"]:
            yield f"slot {mark['slot']} ran early"
    for slot, run in by_slot.items():
        if run.state == "succeeded" and not starts[slot, run.attempts]:
            yield f"history says that slot {slot} succeeded, but it never ran"
        if run.state not in ("succeeded", "skipped", "missed", "cancelled", "lost") or not (
            run.reason or run.state == "succeeded"
        ):
            yield f"slot {slot} ended as {run.state}: {run.reason}"
    if not any(run.state == "succeeded" for run in runs):
        yield "it never ran"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--gap", type=float, default=1.2, help="mean seconds between faults")
    parser.add_argument("--without-claim", dest="claim", action="store_false", help="break it, so the check must fail")
    parser.add_argument("--rabbitmq", action="store_true", help="use RabbitMQ as the broker")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chaos = Chaos(Path(folder), options.seed, options.jobs, claim=options.claim, rabbitmq=options.rabbitmq)
        with chaos.running():
            chaos.strike(options.faults, options.gap)
            problems = chaos.audit()
    print(f"Faults: {dict(chaos.faults)}\nSlots: {dict(chaos.states)}", *problems[:20], sep="\n")
    print(f"{len(problems)} problems" if problems else "Every slot is accounted for exactly once.")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
