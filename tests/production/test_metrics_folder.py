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
