import gc
import threading

import pytest

from decision.runtime.recording.writer import Writer
from decision.store.rows import Recorded, RecordRow
from tests.support.layers import TEAM, stored_records


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
def test_records_that_wait_are_no_work_for_the_collector(make_layer, monkeypatch, mode):
    monkeypatch.setattr(Writer, "linger_s", 60)
    last = threading.Event()

    def rule(request):
        if request.facts["n"] == 299:
            last.set()
        return "tech"

    layer = make_layer(mode=mode, shadow_cpu_share=1)
    scenario = layer.scenario("S", TEAM, rule=rule)
    assert layer.ready()

    def tracked():
        gc.collect()
        return sum(type(one) in (Recorded, RecordRow) for one in gc.get_objects())

    before = tracked()
    for n in range(300):
        scenario.decide("billing", facts={"n": n}, subject=n)
    assert last.wait(30)
    assert tracked() - before < 30
    assert sorted(int(one.subject) for one in stored_records(layer)) == [*range(300)]
