import os
import sqlite3
import subprocess
import sys

import pytest
from sqlalchemy import event

from decision.store.health import examine_store
from decision.store.schema import open_store
from tests.support.hosts import environment, write_host
from tests.support.layers import TEAM
from tests.support.needs import program


def test_a_burst_is_stored_within_the_999_values_of_an_old_sqlite(make_layer):
    layer = make_layer()

    @event.listens_for(layer.database.engine, "connect")
    def limit(connection, _):
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    scenario = layer.scenario("S", TEAM, rule=lambda request: "tech")
    for n in range(1200):
        scenario.decide("billing", subject=n, workspace=n % 600).applied()
        scenario.label("tech", subject=n, workspace=n % 600)
    assert layer.flush(60)
    report = layer.report("S", workspace=None)
    assert (report.recorded, report.wins, report.outcomes) == (1200, 1200, {"OBSERVED": 1200})


READ_ONLY_FOR_A_WHILE = """
from decision.store.health import examine_store

def is_healthy():
    return all(one.status == "ok" for one in examine_store(os.environ["DECISION_DATABASE_URL"]))

os.chmod(sys.argv[1], 0o555)
scenario.decide("old")
assert not layer.flush(1) and not is_healthy()
os.chmod(sys.argv[1], 0o755)
scenario.decide("old")
assert layer.flush(20) and is_healthy()
assert layer.report(scenario).recorded == 2
"""


@pytest.mark.parametrize("locked", ["store/d.db", "store"])
def test_a_store_that_was_read_only_for_a_while_recovers(locked):
    os.mkdir("store")
    open_store("sqlite:///store/d.db", create=True).close()
    # File modes bind root only once it gives up this capability.
    bound = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*bound, sys.executable, write_host(READ_ONLY_FOR_A_WHILE), locked]
    done = subprocess.run(command, env=environment("sqlite:///store/d.db"), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_doctor_sees_a_read_only_file_even_as_root():
    open_store("sqlite:///d.db", create=True).close()
    os.chmod("d.db", 0o444)
    [finding] = examine_store("sqlite:///d.db")
    assert finding.status == "fail" and "d.db is read-only" in finding.message
