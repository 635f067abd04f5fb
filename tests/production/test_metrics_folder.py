from pathlib import Path

import pytest

from decision import ConfigError
from tests.support.hosts import counted, on, run_host


def test_a_metrics_folder_that_does_not_exist_is_named_at_the_start(make_layer, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", "absent")
    with pytest.raises(ConfigError, match="PROMETHEUS_MULTIPROC_DIR is 'absent'"):
        make_layer()


@on("sqlite")
def test_a_metrics_folder_that_vanishes_breaks_no_call(db, database_url, monkeypatch):
    Path("metrics").mkdir()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", "metrics")
    _, log = run_host(
        """
        import shutil
        shutil.rmtree("metrics")
        assert [scenario.decide(value).value for value in ("old", "illegal")] == ["new", "illegal"]
        """,
        database_url,
        "ACTIVE",
    )
    assert counted(db) == {"PROPOSED": 1, "INVALID_REQUEST": 1}
    assert log.count("cannot update the metrics: FileNotFoundError") == 1


@on("sqlite")
def test_a_forked_child_does_not_count_its_parents_calls_again(database_url, monkeypatch):
    Path("metrics").mkdir()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", "metrics")
    output, _ = run_host(
        """
        from prometheus_client import REGISTRY, CollectorRegistry, multiprocess
        from decision.runtime.recording.writer import Writer
        Writer.linger_s = 60
        for _ in range(3):
            scenario.decide("old")
        if not os.fork():
            scenario.decide("old")
            list(REGISTRY.collect())
            layer.close()
            os._exit(0)
        os.wait()
        layer.flush(60)
        found = multiprocess.MultiProcessCollector(CollectorRegistry()).collect()
        print(sum(s.value for one in found for s in one.samples if s.name == "decision_total"))
        """,
        database_url,
        "ACTIVE",
    )
    assert float(output) == 4
