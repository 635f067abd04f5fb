import os
import subprocess
import sys

import pytest

from decision.rollout.buckets import bucketer
from tests.support.trials import Desk

UNITS = 100_000


def served_in_a_new_process(scenario, hash_seed):
    code = (
        f"from decision.rollout.buckets import bucketer; bucket = bucketer({scenario!r});"
        f"print(*(n for n in range({UNITS}) if bucket(str(n)) < 1000))"
    )
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    return set(subprocess.check_output([sys.executable, "-c", code], env=environment).split())


def test_two_scenarios_at_10_percent_overlap_by_1_percent_in_any_process():
    one, other = served_in_a_new_process("A", 1), served_in_a_new_process("B", 2)
    assert one == served_in_a_new_process("A", 3)
    assert len(one) / UNITS == pytest.approx(0.1, abs=0.003)
    assert len(one & other) / UNITS == pytest.approx(0.01, abs=0.001)


def test_going_up_moves_nobody_out_and_coming_back_serves_the_same_units(make_layer):
    desk = Desk(make_layer, sample_rate=0.5)

    def served_at(percent):
        desk.scenario.rollout(percent, reason="", force=True)
        return {n for n in range(1000) if desk.send(1, subject=n)[0].mode == "ACTIVE"}

    ten, twenty_five, none, ten_again = map(served_at, (10, 25, 0, 10))
    assert ten_again == ten < twenty_five
    assert ten == {n for n in range(1000) if bucketer(desk.name)(str(n)) < 1000}
    assert 210 < len(twenty_five) < 290 and not none


@pytest.mark.parametrize(
    ("scenario", "unit", "bucket"),
    [
        ("TICKET_ROUTING", "1", 7008),
        ("TICKET_ROUTING", "2", 7249),
        ("CREDIT", "1", 555),
        ("CREDIT", "customer-42", 2694),
        ("工单", "用户", 9920),
    ],
)
def test_buckets_never_change_between_releases(scenario, unit, bucket):
    assert bucketer(scenario)(unit) == bucket
