import signal
import time
from collections import Counter

from tests.chaos import POLICIES, Chaos
from tests.harness import wait_for


def test_every_slot_is_accounted_for_exactly_once(tmp_path):
    with Chaos(tmp_path, seed=1, jobs=24, lease=4).running() as chaos:
        chaos.strike(faults=25, gap=1)
        assert chaos.audit() == []


def test_the_check_fails_without_the_claim(tmp_path):
    """Beats that send a slot together share its run, so one has to send it after that run has started."""
    with Chaos(tmp_path, seed=1, jobs=len(POLICIES), lease=4, claim=False).running() as chaos:
        beat = chaos.beats[0]
        job = chaos.names[POLICIES.index("overlap=allow")]  # the other policies may hide a second run

        def slots():
            return [mark["slot"] for mark in chaos.site.marks(job)]

        def oversleeping_doubles_a_slot():
            beat.send_to_family(signal.SIGSTOP)
            overslept = time.time() + 1
            wait_for(lambda: max(slots(), default=0) > overslept, 40, "a later slot to start")
            beat.thaw()
            chaos.pass_time(1)
            return max(Counter(slots()).values()) > 1

        wait_for(oversleeping_doubles_a_slot, 90, "a slot to start twice")
        assert any("started twice" in problem for problem in chaos.audit())
