"""What must stay unimported, since each of these would slow the start of every host."""

import json
import subprocess
import sys

import pytest

HOST = """
import json, sys
from decision import Boolean, DecisionLayer

layer = DecisionLayer({"mode": sys.argv[1]})
scenario = layer.scenario("S", Boolean("?"), rule=lambda request: True)
wrapped = scenario.wrap(lambda n: True)
compared = layer.compare(lambda n: n, name="C")(lambda n: n)

def call():
    wrapped(1), compared(1), scenario.decide(True, subject=1).applied()
    scenario.label(True, subject=1), scenario.track("bought", unit=1)
"""


def printed(folder, mode, code):
    (folder / "host.py").write_text(HOST + code)
    command = [sys.executable, "host.py", mode]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_layer_in_off_never_loads_the_store_or_the_metrics(tmp_path):
    code = "layer.ready(), call(), layer.flush(), layer.close(), print(json.dumps([*sys.modules]))"
    loaded = set(printed(tmp_path, "OFF", code))
    assert "decision.runtime.api.layer" in loaded
    assert not loaded & {"sqlalchemy", "prometheus_client", "asyncio", "sqlite3"}


def test_a_layer_in_shadow_loads_nothing_that_its_calls_do_not_need(tmp_path):
    loaded = set(printed(tmp_path, "SHADOW", "print(json.dumps([*sys.modules]))"))
    assert "sqlalchemy.dialects.sqlite" in loaded
    others = {f"sqlalchemy.{name}" for name in ("orm", "dialects.mysql", "dialects.postgresql")}
    ours = {f"decision.{name}" for name in ("evidence", "tabular", "cli", "dashboard", "agents")}
    assert not loaded & {"alembic", "click", "rich", "ruamel.yaml", "numpy", *others, *ours}


@pytest.mark.parametrize("place", ["thread", "process"])
def test_a_first_call_in_shadow_waits_for_no_import(tmp_path, monkeypatch, place):
    monkeypatch.setenv("DECISION_EVALUATE_IN", place)
    code = """
from threading import get_ident
imported, caller = [], get_ident()

class Finder:
    def find_spec(self, name, *_):
        if get_ident() == caller:
            imported.append(name)

if __name__ == "__main__":
    sys.meta_path.insert(0, Finder())
    call()
    print(json.dumps(imported))
"""
    assert printed(tmp_path, "SHADOW", code) == []


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
def test_ready_loads_the_guardrails_only_where_something_is_served(tmp_path, mode):
    loaded = printed(tmp_path, mode, "layer.ready(), print(json.dumps([*sys.modules]))")
    assert ("decision.rollout.guardrails" in loaded) == (mode == "ACTIVE")


def test_a_layer_in_off_finds_its_store_where_it_was_built(tmp_path):
    code = "import os; os.chdir('..'); print(json.dumps(str(layer.database.file)))"
    assert printed(tmp_path, "OFF", code) == str(tmp_path.resolve() / "decision.db")


@pytest.mark.parametrize(
    "before",
    ["pass", "gc.disable()", "gc.set_threshold(0)", "gc.set_threshold(900, 7)"],
)
def test_building_a_layer_leaves_the_garbage_collector_as_the_host_set_it(before):
    code = f"""
import gc
{before}
def state():
    return gc.isenabled(), gc.get_threshold()
first = state()
from decision import DecisionLayer
DecisionLayer()
assert state() == first
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_new_sqlite_store_is_made_without_loading_the_migrations(tmp_path):
    code = """
from decision.store.schema import REVISIONS, open_store, revision
assert revision(open_store("sqlite:///new.db", create=True)) == REVISIONS[-1]
print(json.dumps("alembic" in sys.modules))
"""
    assert not printed(tmp_path, "OFF", code)
