"""Capture in the processes that hosts really have."""

from pathlib import Path

import pytest

from decision.runtime.recording import case_writer
from decision.store.db.errors import UnreachableError
from tests.support.cases import desk, stored_cases
from tests.support.hosts import finish, start_host
from tests.support.layers import TEAM
from tests.support.needs import module

HOST = """
import os, sys, warnings
warnings.filterwarnings("ignore", ".* is multi-threaded")  # Python 3.12 says so of any fork.
if sys.argv[1] == "gevent":
    from gevent import monkey
    monkey.patch_all()
from dataclasses import dataclass
from decision import Choice, DecisionLayer

@dataclass
class Order:
    number: int

layer = DecisionLayer({"capture": True, "timeout-ms": 30_000, "store-timeout-ms": 30_000})
scenario = layer.scenario("S", Choice("Which?", ["billing", "tech"]), rule=lambda request: "tech")
scenario.decide("billing", facts={"order": Order(1)})
if child := os.fork():
    os.waitpid(child, 0)
scenario.decide("billing", facts={"order": Order(2 if child else 3)})
"""


@pytest.mark.parametrize(("kind", "mode"), [("threads", "SHADOW"), ("gevent", "ACTIVE")])
def test_a_host_and_its_fork_store_their_cases_as_they_exit(make_layer, kind, mode):
    module("gevent")
    Path("shop.py").write_text(HOST)
    assert finish(start_host("shop.py", "sqlite:///decision.db", mode, kind)) == ("", "")
    layer = make_layer()
    layer.scenario("S", TEAM)
    assert sorted(one.facts["order"].number for one in stored_cases(layer)) == [1, 2, 3]


def test_cases_wait_while_the_database_is_away(make_layer, monkeypatch):
    store, failures = case_writer.store_cases, [UnreachableError("away")] * 2

    def unsteady(db, rows):
        if failures:
            raise failures.pop()
        store(db, rows)

    monkeypatch.setattr(case_writer, "store_cases", unsteady)
    layer, route = desk(make_layer)
    for n in range(1000):
        route(n, "crash" + "!" * 500)
    assert (len(stored_cases(layer)), failures) == (1000, [])
