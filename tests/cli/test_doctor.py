import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from decision.store.schema import open_store
from tests.support.doctor import doctor, problem
from tests.support.layers import TEAM
from tests.support.needs import ROOT, program
from tests.support.openai_mock import MockServer


def configure(**written):
    Path("d.yaml").write_text(json.dumps(written))
    return "--config", "d.yaml"


def llm(base_url, **more):
    settings = {"base-url": base_url, "model": "m", "send": ["evidence"], "budget": "unlimited"}
    return {"type": "llm", **settings, **more}


def test_a_sound_set_up_passes_every_check(database_url):
    checks = doctor("--database-url", database_url)
    assert {check["status"] for check in checks} == {"ok"}
    names = "configuration database schema collation provider scenarios metrics"
    assert [check["check"] for check in checks] == names.split()


def test_the_text_has_the_cause_and_the_fix_and_the_exit_status_tells(shell):
    said = shell("doctor", "--database-url", "sqlite:///absent/d.db", status=1).stdout
    assert f"fail  database       the folder {Path('absent').absolute()} does not exist" in said
    assert "Fix: create it" in said


def test_no_store_is_created_and_a_foreign_file_is_left_as_it_was():
    assert "no store at" in problem(status="warn")
    assert not os.listdir()
    with closing(sqlite3.connect("decision.db")) as own:
        own.execute("CREATE TABLE orders (id)")
    before = Path("decision.db").read_bytes()
    assert "no store at" in problem(status="warn")
    assert (os.listdir(), Path("decision.db").read_bytes()) == (["decision.db"], before)


def test_a_file_that_is_no_database_and_a_folder_are_named():
    Path("decision.db").write_text("id,label\n" * 100)
    assert "not a SQLite database" in problem()
    assert "is a folder" in problem("--database-url", "sqlite:///.")
    assert "in memory" in problem("--database-url", "sqlite://", status="warn")


@pytest.mark.parametrize("locked", ["store/d.db", "store", "metrics"])
def test_what_is_read_only_is_named(locked):
    for folder in ("store", "metrics"):
        os.mkdir(folder)
    open_store("sqlite:///store/d.db", create=True).close()
    os.chmod(locked, 0o555)
    # File modes bind root only once it gives up this capability.
    bound = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*bound, sys.executable, "-m", "decision", "doctor", "--database-url=sqlite:///store/d.db"],
        env=os.environ | {"PYTHONPATH": str(ROOT), "PROMETHEUS_MULTIPROC_DIR": "metrics"},
        capture_output=True,
        text=True,
    )
    expected = "may not write to metrics" if locked == "metrics" else f"{locked} is read-only"
    assert (done.returncode, expected in done.stdout) == (1, True), done


def test_a_mistake_in_the_configuration_is_a_failed_check():
    assert "did you mean 'mode'" in problem(*configure(mod="OFF"))
    assert "cannot be read" in problem("--config", "absent.yaml")


def test_a_misspelt_variable_and_a_kill_file_are_pointed_out(monkeypatch):
    open_store("sqlite:///decision.db", create=True).close()
    Path("kill").touch()
    assert "kill file" in problem(*configure(kill_file="kill"), status="warn")
    monkeypatch.setenv("DECISION_DATABSE_URL", "postgresql://u:s3cret@127.0.0.1/d")
    said = problem(status="warn")
    assert "name it DECISION_DATABASE_URL" in said
    assert "s3cret" not in said


def test_a_cascade_is_built_with_its_steps_and_one_given_in_code_is_no_failure():
    providers = {
        "whole": {"type": "cascade", "steps": ["table"]},
        "partly": {"type": "cascade", "steps": ["table", "in_code"]},
        "table": {"type": "rule"},
    }
    checks = doctor(*configure(providers=providers))
    said = [f"{c['status']} {c['message']}" for c in checks if c["check"] == "provider"]
    assert any(line.startswith("ok whole") for line in said)
    assert any(line.startswith("warn providers.partly.steps: unknown provider") for line in said)


def test_each_provider_is_built_and_none_is_called(monkeypatch):
    monkeypatch.setenv("GOOD_KEY", "sk-s3cret")
    with MockServer() as server:
        providers = {
            "keyless": llm(server.base_url, api_key_env="ABSENT_KEY"),
            "good": llm(server.base_url, api_key_env="GOOD_KEY"),
            "hasty": llm(server.base_url),
            "odd": {"type": "lmm"},
        }
        policies = {"A": {"provider": "hasty"}, "B": {"provider": "god"}}
        checks = doctor(*configure(providers=providers, scenario_policies=policies), healthy=False)
        assert not server.requests
    said = [f"{c['status']} {c['message']} {c['fix']}" for c in checks if c["check"] == "provider"]
    expected = [
        ("ok", "rule is built"),
        ("fail", "scenario-policies.A.timeout-ms"),
        ("warn", "did you mean 'good'"),
        ("fail", "ABSENT_KEY is not set"),
        ("ok", "good is built"),
        ("fail", "did you mean 'llm'"),
    ]
    for line, (status, words) in zip(said, expected, strict=True):
        assert line.startswith(status) and words in line
    assert "s3cret" not in str(checks)


def test_a_scenario_that_nothing_has_declared_gets_a_suggestion(make_layer):
    layer = make_layer()
    layer.scenario("TICKET_ROUTING", TEAM).decide("tech")
    layer.close(timeout=30)
    said = problem(*configure(scenarios={"TICKET_ROUTNG": "OFF"}), status="warn")
    assert "did you mean 'TICKET_ROUTING'" in said


def test_the_metrics_folder_must_exist_and_hold_no_ended_process(monkeypatch):
    open_store("sqlite:///decision.db", create=True).close()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", "")
    assert "is empty" in problem()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", "metrics")
    assert "not a folder" in problem()
    os.mkdir("metrics")
    Path(f"metrics/gauge_livesum_{os.getpid()}.db").touch()
    assert doctor()[-1]["status"] == "ok"
    Path(f"metrics/gauge_livesum_{2**22 + 1}.db").touch()
    assert "1 ended process" in problem(status="warn")


def test_a_challenger_is_checked_as_a_provider_unless_it_may_be_a_function():
    open_store("sqlite:///decision.db", create=True).close()
    table = {"type": "rule", "rules": [{"when": "true", "then": "tech"}]}
    listed = ["table", {"v2": {"sample-rate": 0.1}}]

    def check(*more, **providers):
        config = {"providers": {"table": table, **providers}, "challengers": [*listed, *more]}
        found = doctor(*configure(**config, scenarios={"S": "SHADOW"}), healthy=not providers)
        return [one["message"] for one in found if one["check"] == "provider" and one["fix"]]

    assert check() == []
    assert check("tabel") == ["'tabel' is used, but not configured"]
    [refusal] = check("far", far=llm("http://127.0.0.1:9/v1"))
    assert "S.challengers.far.timeout-ms" in refusal


@pytest.mark.parametrize(
    "terms", [{"costs": {"billing": {"tech": 5}}, "margin": 2}, {"labelled-when": "billing"}]
)
@pytest.mark.parametrize("is_own", [True, False])
def test_terms_that_name_the_options_of_a_choice_are_no_fault(terms, is_own):
    table = {"type": "rule", "rules": [{"when": "plan == 'pro'", "then": "billing"}]}
    policy = {"provider": "triage"} | (terms if is_own else {})
    written = {"providers": {"triage": table}, "scenario-policies": {"ROUTING": policy}}
    checks = doctor(*configure(**written, **({} if is_own else terms)))
    assert {check["status"] for check in checks if check["check"] == "provider"} == {"ok"}
