"""`make bench`, or some of it: `make bench ARGS="burst throughput"`. The soak runs only when it is named."""

import argparse
import os
import platform

from benchmarks import (
    alternatives,
    api,
    children,
    commands,
    features,
    includes,
    latency,
    pipelines,
    scale,
    screens,
    sending,
    soak,
    workers,
)

BENCHMARKS = {
    "burst": sending.burst,
    "sources": sending.each_source,
    "versions": sending.older_celery,
    "observed": sending.observed,
    "outage": sending.after_outage,
    "rabbitmq": sending.rabbitmq,
    "cluster": sending.cluster,
    "distant": sending.distant_redis,
    "start": sending.start,
    "includes": includes.many_files,
    "huge": scale.huge_burst,
    "mixed": scale.mixed,
    "idle": scale.idle,
    "throughput": workers.throughput,
    "distant-workers": workers.throughput_with_latency,
    "drain": workers.drain,
    "latency": latency.shell_start,
    "alternatives": alternatives.drain,
    "handover": pipelines.handover,
    "lock-queue": pipelines.lock_queue,
    "items": pipelines.items,
    "children": children.fan_out,
    "ordinary": children.ordinary_tasks,
    "api": api.run_time_jobs,
    "enqueue": api.enqueue_latency,
    "commands": commands.reads,
    "help": commands.celery_help,
    "screens": screens.at_scale,
    "features": features.through_each_interface,
    "soak": soak.soak,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
names = parser.parse_args().names or [name for name in BENCHMARKS if name != "soak"]
if unknown := set(names) - set(BENCHMARKS):
    parser.error(f"unknown benchmark {min(unknown)}")
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for name in names:
    print(f"\n{name}", flush=True)
    BENCHMARKS[name]()
