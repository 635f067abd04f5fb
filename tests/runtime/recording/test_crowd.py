import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from random import Random

import pytest

from decision.runtime.recording import committer, crowd
from decision.runtime.recording.crowd import Crowd
from decision.store.write.records import Inserter
from tests.support.layers import TEAM


def sizes_after(monkeypatch, counts, cpu_share):
    now = [0.0]
    monkeypatch.setattr(crowd, "monotonic", lambda: now[0])
    monkeypatch.setattr(crowd, "process_time", lambda: now[0] * cpu_share)
    watched, sizes = Crowd(), []
    for callers in counts:
        now[0] += 0.001
        watched.note(callers)
        sizes.append(watched.size)
    return sizes


def test_workers_are_waited_for_while_they_keep_coming_back(monkeypatch):
    sizes = sizes_after(monkeypatch, [8, 8, 8, 8, 7] * 20 + [1] * 40, cpu_share=0.3)
    assert (sizes[0], set(sizes[20:100]), sizes[-1]) == (1, {8}, 1)


def test_a_process_that_has_no_time_to_spare_waits_for_nobody(monkeypatch):
    assert set(sizes_after(monkeypatch, [16] * 100, cpu_share=0.9)) == {1}


@pytest.mark.parametrize("per_commit", [0.2, 1, 2, 8])
def test_requests_that_come_at_random_are_not_held(monkeypatch, per_commit):
    random = Random(22)
    came = [sum(random.random() < per_commit / 32 for _ in range(32)) for _ in range(5000)]
    counts = [max(taken, 1) + waiting for taken, waiting in pairwise(came)]
    sizes = sizes_after(monkeypatch, counts, cpu_share=0.1)
    assert sizes.count(1) > 0.99 * len(sizes)


def test_workers_on_a_slow_store_come_to_share_each_commit(make_layer, monkeypatch):
    groups, commit = [], Inserter.commit

    def slowly(self, records, *more):
        groups.append(len(records))
        time.sleep(0.03)
        commit(self, records, *more)

    monkeypatch.setattr(Inserter, "commit", slowly)
    monkeypatch.setattr(committer, "_MOST_GATHER_S", 1)
    layer = make_layer(mode="ACTIVE", store_timeout_ms=30_000, timeout_ms=30_000)
    scenario = layer.scenario("S", TEAM, rule=lambda request: "tech")

    def work(calls):
        return {scenario.decide("billing").value for _ in range(calls)}

    with ThreadPoolExecutor(4) as workers:
        assert set().union(*workers.map(work, [45] * 4)) == {"tech"}
    assert groups.count(4) > 5
    assert work(1) == {"tech"}  # The others are waited for in vain.
    assert layer.flush(60) and len([*layer.records("S")]) == 181
