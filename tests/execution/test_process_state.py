"""A Python job gives the same result under `--now` and on every pool, on its first run and on later ones."""

import os
import re
import signal
import time
from datetime import datetime

import psutil
import pytest

from tests.execution.sites import run, shared_site
from tests.harness import alive, wait_for

APP = """
    import os, loaded
    os.umask(0o022)
    with open("imports", "a") as file:
        print(os.getpid(), file=file)
"""
FILES = {
    # The app imports these two, so their functions are called in the worker's own process.
    "loaded.py": """
        import messy

        def spoil():
            messy.spoil()

        def look():
            messy.look()

        def pool():
            messy.pool()

        def spawn():
            print(messy.spawn())
    """,
    "messy.py": """
        import asyncio, decimal, locale
        import gc, logging, multiprocessing, os, random, resource, signal, socket, subprocess, sys, time, warnings

        def spoil():
            signal.alarm(100)
            os.umask(0o777)
            os.chdir("/")
            os.environ["TZ"] = "Asia/Tokyo"
            time.tzset()
            sys.path.insert(0, "/spoilt")
            sys.argv.append("spoilt")
            sys.setrecursionlimit(123)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            resource.setrlimit(resource.RLIMIT_NOFILE, (123, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            socket.setdefaulttimeout(123)
            warnings.simplefilter("error", FutureWarning)
            logging.root.addHandler(logging.NullHandler(level=123))
            logging.disable()
            gc.disable()
            random.seed(123)
            decimal.getcontext().prec = 3
            locale.setlocale(locale.LC_TIME, "C.UTF-8")
            asyncio.set_event_loop(loop := asyncio.new_event_loop())
            loop.close()

        def has_closed_loop():
            try:
                return asyncio.get_event_loop().is_closed()
            except RuntimeError:
                return sys.version_info < (3, 14)

        def look():
            spoilt = dict(
                alarm=signal.alarm(0),
                umask=os.umask(0o022) != 0o022,
                folder=os.getcwd() == "/",
                zone=time.localtime().tm_gmtoff,
                path="/spoilt" in sys.path,
                argv="spoilt" in sys.argv,
                recursion=sys.getrecursionlimit() == 123,
                handler=signal.getsignal(signal.SIGHUP) == signal.SIG_IGN,
                mask=signal.pthread_sigmask(signal.SIG_BLOCK, []),
                limit=resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 123,
                timeout=socket.getdefaulttimeout(),
                warnings=warnings.filters[0][2] is FutureWarning,
                logging=logging.root.manager.disable or any(each.level == 123 for each in logging.root.handlers),
                gc=not gc.isenabled(),
                decimal=decimal.getcontext().prec == 3,
                locale=locale.setlocale(locale.LC_TIME) != "C",
                loop=has_closed_loop(),
                random=random.random() == random.Random(123).random(),
                nice=os.nice(0) == 19,
                patch=time.sleep is None,
            )
            print("spoilt:", *(name for name, value in spoilt.items() if value))

        def pool():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(abs, [-1, -2]))

        def spawn():
            return subprocess.Popen(["sleep", "300"]).pid
    """,
    "cron/backup.py": "import os\nDB = os.environ['DB']\ndef go(): print(DB)",
    "cron/_config.py": "import os\nDB = os.environ['DB']\nos.environ['FROM_HELPER'] = 'set'",
    "cron/helped.py": "import os, _config\ndef go(): print(_config.DB, os.environ['FROM_HELPER'])",
    "library.py": "import os\nDB = os.environ['DB']\ndef show(): print(DB)",
    "cron/dotenv.py": "import os\nos.environ.update(TOKEN='set')\ndef go(): print(os.environ['TOKEN'])",
    "cron/counter.py": "seen = []\ndef go(more=[]):\n    seen.append(1), more.append(1)\n    print(seen, more)",
    "cron/registers.py": """
        import loaded

        assert not hasattr(loaded, "registered")
        vars(loaded).update(registered=True)

        def go(): print("registered once")
    """,
    "cron/zone.py": "import time\ndef go(): print(time.strftime('%z'))",
    "cron/logs_zone.py": "import logging, time\ndef go(): logging.warning(time.strftime('my zone is %z'))",
    "cron/scratch.py": "import tempfile\ndef go(): print(tempfile.gettempdir() == '/var/tmp')",
    "cron/vendored.py": "import which\ndef go(): print(which.NAME)",
    "one/which.py": "NAME = 'one'",
    "two/which.py": "NAME = 'two'",
    "cron/irreversible.py": """
        import os, resource, time

        def go():
            os.nice(19)
            resource.setrlimit(resource.RLIMIT_NOFILE, (123, 123))
    """,
    "cron/patches.py": "import time\ndef go(): time.sleep = None",
    "cron/parallel.py": """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        def double(number): return 2 * number

        def go():
            with multiprocessing.Pool(2) as pool, ProcessPoolExecutor(2) as executor:
                print(pool.map(double, [1, 2]), list(executor.map(double, [3])))
    """,
    "cron/forks.py": """
        import os, sys

        def go():
            for end in (lambda: sys.exit(3), lambda: 1 / 0, lambda: None):
                if not os.fork():
                    os.close(2)
                    return end()
            statuses = []
            try:
                while True:
                    statuses.append(os.waitstatus_to_exitcode(os.wait()[1]))
            except ChildProcessError:
                print(sorted(statuses))
    """,
    "cron/ending.py": """
        import atexit, threading, time
        from concurrent.futures import ThreadPoolExecutor

        unclosed, executor = open("unclosed", "w"), ThreadPoolExecutor()

        def go():
            unclosed.write("written\\n")
            executor.submit(int)
            atexit.register(print, "at exit")
            threading.Thread(target=lambda: time.sleep(0.1) or print("thread")).start()
    """,
    "cron/where.py": "import os\ndef go(): return os.getpid()",
    "cron/detach.py": """
        import subprocess
        from subprocess import DEVNULL

        def go():
            print(subprocess.Popen(["sleep", "300"], stdout=DEVNULL, stderr=DEVNULL, start_new_session=True).pid)
    """,
    "cron/stuck.py": "import time\ndef go(): time.sleep(300)",
    "work.sh": "until test -e gate; do sleep .05; done; seq 100000; echo done >> done",
}
#: Each line, and what it prints. They are run in this order.
LINES = [
    ("DB=orders", None),
    ("backup", "orders"),
    ("helped", "orders set"),
    ("library:show", "orders"),
    ("DB=users", None),
    ("backup", "users"),
    ("helped", "users set"),
    ("library:show", "users"),
    ("dotenv", "set"),
    ("counter", "[1] [1]"),
    ("registers", "registered once"),
    ("loaded:spoil", ""),
    ("irreversible", ""),
    ("patches", ""),
    ("loaded:look", "spoilt:"),
    ("loaded:pool", "[1, 2]"),
    ("parallel", "[2, 4] [6]"),
    ("forks", "[0, 1, 3]"),
    ("ending", "thread\nat exit"),
    ("scratch", "False"),
    ("PYTHONPATH=one", None),
    ("vendored", "one"),
    ("PYTHONPATH=two", None),
    ("TZ=Asia/Tokyo", None),
    ("TMPDIR=/var/tmp", None),
    ("vendored", "two"),
    ("zone", "+0900"),
    ("scratch", "True"),
]
EXPECTED = {f"job-{index:02}": f"{prints}\n".lstrip() for index, (_, prints) in enumerate(LINES) if prints is not None}
CRONTAB = "\n".join(
    line if prints is None else f"@yearly {line}  # celery: name=job-{index:02}"
    for index, (line, prints) in enumerate(LINES)
)
MORE_LINES = """
@yearly where
@yearly detach
@yearly loaded:spawn                                   # celery: name=spawn
@yearly stuck                                          # celery: timeout=0.2
@yearly sh work.sh & echo $!                           # celery: name=ampersand
@yearly nohup sh work.sh > /dev/null 2>&1 & echo $!    # celery: name=nohup
@yearly setsid sh work.sh > /dev/null 2>&1 & echo $!   # celery: name=setsid
@yearly sleep 300 & echo $!                            # celery: name=piles-up
"""
LAST_LINE = "\n@yearly logs_zone  # celery: name=logs-its-zone"


@pytest.fixture(scope="module", params=["prefork", "threads", "gevent"])
def pool(request, tmp_path_factory):
    with shared_site(tmp_path_factory, FILES, MORE_LINES + CRONTAB + LAST_LINE, APP) as site:
        site.pool = request.param
        site.the_worker = site.worker("-P", site.pool, "-c", 1 if site.pool == "prefork" else 10, wait=False)
        site.beat()
        site.the_worker.wait_for_log(" ready.")
        yield site


@pytest.fixture
def left_running():
    """The test adds the ids of its background processes."""
    pids = []
    yield pids
    for pid in filter(alive, pids):
        os.kill(pid, signal.SIGKILL)


def test_under_now(offline_site):
    offline_site.configure(APP)
    for name, text in FILES.items():
        offline_site.write(name, text)
    offline_site.crontab(CRONTAB)
    assert offline_site.cli("--now").stdout == "".join(EXPECTED.values())
    assert offline_site.lines("unclosed") == ["written"]


def test_a_stale_message_starts_no_process(pool):
    before = len(pool.the_worker.family())
    for _ in range(10):
        pool.app.send_task("celery_crontab.run", ("no-such-run", 0))
    pool.app.send_task("celery.accumulate", [1])
    pool.the_worker.wait_for_log("succeeded")
    assert len(pool.the_worker.family()) == before


def test_ten_jobs_at_once_import_the_app_at_most_once_more(pool):
    count = 1 if pool.pool == "prefork" else 10
    handles = [pool.cron.enqueue("mark?gate=open") for _ in range(count)]
    assert len({mark["pid"] for mark in pool.wait_for_marks(count=count)}) == count
    pool.touch("open")
    assert {handle.wait(60).state for handle in handles} == {"succeeded"}
    assert len(pool.lines("imports")) == (3 if pool.pool == "gevent" else 2)  # beat and the worker import it too


def test_on_a_pool_the_first_time_and_again(pool):
    for _ in range(2):
        runs = {name: run(pool, name) for name in EXPECTED}
        assert {name: done.output for name, done in runs.items()} == EXPECTED
        assert {(done.state, done.reason) for done in runs.values()} == {("succeeded", "")}
        assert pool.lines("unclosed") == ["written"]


def test_a_simple_script_reuses_its_process(pool):
    def run_on_an_idle_worker():
        # A run is recorded as finished just before its process is free again.
        inspect = pool.app.control.inspect(limit=1)
        wait_for(lambda: list((inspect.active() or {}).values()) == [[]])
        return run(pool, "where").result

    pid = run_on_an_idle_worker()
    assert run_on_an_idle_worker() == pid
    assert pool.pool != "prefork" or psutil.Process(pid).ppid() == pool.the_worker.pid


def test_the_workers_log_keeps_its_own_time_zone(pool):
    assert run(pool, "logs-its-zone").state == "succeeded"
    pool.the_worker.wait_for_log("my zone is +0900")
    [stamp] = re.findall(r"\[([\d :-]+),\d+: WARNING.*my zone is", pool.the_worker.logs())
    assert datetime.fromisoformat(stamp + "+00:00").timestamp() == pytest.approx(time.time(), abs=600)


def test_background_processes_go_on_and_can_write(pool, left_running):
    for name in ("ampersand", "nohup", "setsid", "detach", "spawn"):
        done = run(pool, name)
        left_running.append(int(done.output))
        assert done.state == "succeeded" and done.reason.startswith("left running: ")
        assert f"(pid {left_running[-1]})" in done.reason
    assert run(pool, "stuck").state == "timed_out"  # which stops only its own processes
    assert all(map(alive, left_running))
    pool.touch("gate")
    wait_for(lambda: len(pool.lines("done")) == 3)
    assert run(pool, "where").reason == ""


def test_status_reports_background_processes_that_pile_up(pool, left_running):
    def problems():
        return [text for node in pool.store.nodes.all() for _, text in node.problems]

    left_running += [int(run(pool, "piles-up").output) for _ in range(10)]
    assert "piles-up are piling up: 10 of its runs" in wait_for(problems)[0]
    if pool.pool == "prefork":
        assert "piles-up are piling up" in pool.cli("status", status=1).stdout
        os.kill(left_running[0], signal.SIGKILL)
        wait_for(lambda: not problems())


def test_jobs_go_on_after_the_fork_server_is_killed(pool):
    pool.write(
        "cron/server.py", "import psutil\nwatchdog = psutil.Process().parent()\ndef go(): return watchdog.ppid()"
    )
    server = pool.cron.enqueue("server").wait(90).result
    assert psutil.Process(server).ppid() == pool.the_worker.pid
    os.kill(server, signal.SIGKILL)
    wait_for(lambda: not alive(server))
    assert run(pool, "job-02").output == EXPECTED["job-02"]
