import time
from datetime import datetime, timedelta

import pytest

from tests.support.layers import TEAM


@pytest.mark.parametrize("zone", ["EAST-9", "WEST+8"])
def test_a_naive_datetime_is_local_time(make_layer, monkeypatch, zone):
    layer = make_layer()
    layer.scenario("S", TEAM).decide("billing")
    assert layer.flush()
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            now, minutes = datetime.now(), timedelta(minutes=10)
            for since, until in [(now - minutes, now + minutes), (datetime.min, datetime.max)]:
                assert len(list(layer.records("S", since=since, until=until))) == 1
            assert layer.report("S", since=now - minutes, until=now + minutes).recorded == 1
    finally:
        time.tzset()
