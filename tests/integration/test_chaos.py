from tests.chaos import Chaos


def test_every_slot_is_accounted_for_exactly_once(tmp_path):
    assert Chaos(tmp_path, seed=1, jobs=24, lease=4).run(faults=25, gap=1) == []


def test_the_check_fails_without_the_claim(tmp_path):
    problems = Chaos(tmp_path, seed=1, jobs=24, lease=4, claim=False).run(faults=0, gap=0)
    assert any("twice" in problem or "history" in problem or "records" in problem for problem in problems)
