"""Accepting a path and skipping the legacy function, through the command line and the pages."""

import asyncio
import json
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from decision import Boolean, InputError, Score, Value
from decision.cli.main import main
from decision.dashboard import Viewer
from decision.rollout.audit import trail
from decision.rollout.guardrails import enforce
from decision.store import catalog
from decision.store.control import read_controls
from decision.testing import Sandbox
from tests.support.dashboards import client_of, elements


def run(layer, *words):
    assert layer.flush()
    url = layer.settings.database_url
    return CliRunner().invoke(main, [*words, "--database-url", url], catch_exceptions=False)


def differing(layer):
    function = layer.compare(lambda n: {"a": n % 2, "b": n == 3}, name="S", subject="n")
    function = function(lambda n: {"a": 0, "b": False})
    for n in range(40):
        function(n)
    assert layer.flush()


def test_an_accepted_path_no_longer_stands_and_is_in_the_audit_trail(make_layer, database_url):
    layer = make_layer(margin=0.1, database_url=database_url)
    differing(layer)
    assert "decision accept S a" in run(layer, "report", "S").output
    assert "did you mean 'a'" in run(layer, "accept", "S", "aa").output
    assert "FAIL" in run(layer, "accept", "S", "a", "--reason", "meant").output
    assert "PASS" in run(layer, "accept", "S", "b").output
    assert "accept b by" in run(layer, "status").output
    assert "FAIL" in run(layer, "accept", "S", "b", "--undo").output
    entries = [(e.action, e.evidence["path"], e.reason) for e in trail(layer.database, "S")]
    assert entries == [("unaccept", "b", ""), ("accept", "b", ""), ("accept", "a", "meant")]
    found = [(d.path, d.count, d.standing, d.accepted) for d in layer.report("S").differences]
    assert found == [("a", 20, 0, True), ("b", 1, 1, False)]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_skipped_legacy_function_is_the_fallback_and_a_rollback_brings_it_back(
    make_layer, is_async
):
    layer, ran = make_layer(margin=0.1), Counter()

    def old(n):
        ran["old"] += 1
        return [abs(n)]

    async def old_later(n):
        return old(n)

    wrapped = layer.compare(lambda n: [n] if n >= 0 else {}[n], name="S")(
        old_later if is_async else old
    )

    def runs_of_the_old(numbers):
        ran.clear()
        for n in numbers:
            assert (asyncio.run(wrapped(n)) if is_async else wrapped(n)) == [abs(n)]
        assert layer.flush()
        return ran["old"]

    assert runs_of_the_old(range(30)) == 30
    with pytest.raises(InputError, match="--percent 100"):
        wrapped.scenario.rollout(50, reason="", skip_legacy=True)
    wrapped.scenario.rollout(100, reason="", skip_legacy=True)
    compared = 30 + runs_of_the_old(range(100))
    report = layer.report("S")
    assert (report.recorded, report.compared, report.evidence.observations) == (
        130,
        *[compared] * 2,
    )
    assert compared < 40
    assert "1% of calls" in report.state.served
    assert runs_of_the_old([-1]) == 1
    wrapped.scenario.rollback(reason="")
    assert runs_of_the_old(range(10)) == 10


def test_the_guardrails_go_by_the_calls_that_are_still_compared(
    make_layer, database_url, monkeypatch
):
    monkeypatch.setattr("decision.runtime.serving.intake._STILL_COMPARED", 0.25)
    layer = make_layer(margin=0.02, guardrails={"window": 20}, database_url=database_url)
    wrapped = layer.compare(lambda n: n, name="S")(lambda n: abs(n))
    for n in range(400):
        wrapped(n)
    assert "1% of calls" in run(layer, "rollout", "S", "--percent", "100", "--skip-legacy").output
    wrapped.scenario.rollout(100, reason="and obey now", skip_legacy=True)
    db = layer.database
    for n in range(140):
        wrapped(-n)
    monkeypatch.setattr("decision.runtime.serving.intake._STILL_COMPARED", 0)
    for n in range(20):
        wrapped(-n)
    enforce(db, catalog.current(db, "S"), read_controls(db)["S"])
    assert "share of changes moved" in trail(db, "S")[0].reason


def test_strict_mode_shows_both_values(make_layer):
    compare = make_layer().compare(lambda: {"a": 2}, name="S", question=Value())
    function = compare(lambda: {"a": 1})
    shown = r"S differs at a\n +baseline: +{'a': 1}\n +candidate: {'a': 2}$"
    with pytest.raises(AssertionError, match=shown), Sandbox(strict=True):
        function()


def test_the_dashboard_leads_with_the_paths_and_accepts_one(make_layer):
    layer = make_layer(margin=0.1)
    differing(layer)
    client = client_of(layer, Viewer("ann"))
    page = client.get("/scenarios/S")
    assert page.text.index("Where the results differ") < page.text.index("From eligible")
    link = next(a["href"] for a in elements(page, "a") if "/accept" in a.get("href", ""))
    form = client.get(f"http://localhost{link}")
    hidden = {i["name"]: i["value"] for i in elements(form, "input") if i.get("type") == "hidden"}
    refused = client_of(layer, Viewer("bob", read_only=True))
    assert refused.post("/scenarios/S/accept", data=hidden | {"reason": "x"}).status_code == 403
    assert "Take back" in client.post("/scenarios/S/accept", data=hidden | {"reason": "x"}).text
    assert [(e.who, e.evidence["path"]) for e in trail(layer.database, "S")] == [("ann", "a")]
    for path in ("/", "/audit", "/scenarios/S/records", "/scenarios/S/review", "/api/scenarios/S"):
        assert client.get(path).status_code == 200


def test_a_reviewer_names_the_side_that_was_right(make_layer):
    layer = make_layer(margin=0.1)
    differing(layer)
    client = client_of(layer)
    page = client.post("/scenarios/S/review")
    hidden = {i["name"]: i["value"] for i in elements(page, "input") if i.get("type") == "hidden"}
    offered = {b["value"] for b in elements(page, "button") if b.get("name") == "label"}
    assert offered == {"baseline", "candidate", "both"}
    client.post("/scenarios/S/review", data=hidden | {"label": "candidate"})
    assert layer.report("S").differences[0].standing == 19


@pytest.mark.parametrize("question", [Score("?", 0, 9), Boolean("?")])
def test_pages_and_exports_show_an_exception_in_place_of_an_answer(make_layer, question, tmp_path):
    layer = make_layer()
    function = layer.compare(lambda n: 1 / n, name="S", question=question)(lambda n: 1 / n)
    with pytest.raises(ZeroDivisionError):
        function(0)
    run(layer, "export", "S", "--out", str(tmp_path / "out.csv"))
    assert "raised:ZeroDivisionError" in (tmp_path / "out.csv").read_text()
    assert run(layer, "report", "S").exit_code == 0
    for path in ("/scenarios/S", "/scenarios/S/records"):
        assert "raised:ZeroDivisionError" in client_of(layer).get(path).text


def test_replay_takes_a_compared_function_and_its_exceptions_as_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("n,label\n0,\n1,\n4,candidate\n5,\n")
    Path("replayed_rewrite.py").write_text(
        "from decision import DecisionLayer\n"
        "@DecisionLayer({}).compare(lambda n: {'part': 8 // n + (n > 3)})\n"
        "def share(n: int): return {'part': 8 // n}\n"
    )
    done = CliRunner().invoke(main, ["replay", "replayed_rewrite:share", "rows.csv", "--json"])
    report = json.loads(done.stdout)
    assert (report["replay"]["replayed"], report["agreed"]) == (4, 2)
    assert [(d["path"], d["count"], d["standing"]) for d in report["differences"]] == [
        ("part", 2, 1)
    ]
