"""Evidence is about a candidate and the legacy code, under stated terms. A rollout is not."""

import importlib
import logging
import sys
from pathlib import Path

import pytest

from decision.evidence.gate import gate
from decision.rollout.audit import trail
from decision.rollout.commands import RolloutRefusedError
from decision.rollout.status import status
from decision.store.catalog import current
from decision.toolkit import versioned
from tests.support.layers import TEAM
from tests.support.needs import eventually
from tests.support.trials import NAME, Desk, cli


def rule(request):
    if request.facts.get("text") == "crash":
        raise KeyError
    return "tech" if request.facts["n"] % 5 == 0 else "billing"


def original(n, text=""):
    return "billing"


def fixed(n, text=""):
    return "sales" if n % 5 == 0 else "billing"


def stub(n, text=""):
    return "sales"


class Deploy:
    def __init__(self, make_layer, *legacy, **settings):
        self.layer = make_layer(**settings)
        self.scenario = self.layer.scenario("S", TEAM, rule=rule)
        self.routes = [self.scenario.wrap(subject="n", facts=["n", "text"])(f) for f in legacy]
        self.db = self.layer.database
        assert self.layer.ready()

    def serve(self, numbers, truth=None, text=""):
        """A fifth of the calls change, and `truth` is their label."""
        decisions = [self.routes[0].decide(n, text) for n in numbers]
        assert self.layer.flush()
        for n, decision in zip(numbers, decisions, strict=True):
            if truth and n % 5 == 0:
                self.scenario.label(truth, id=decision.id)
        assert self.layer.flush()
        return decisions

    def judged(self):
        report = self.layer.report("S")
        return report.verdict, report.evidence.observations


def passed(make_layer, *legacy, **settings):
    first = Deploy(make_layer, *legacy, **settings)
    first.serve(range(200), "tech")
    assert first.judged() == ("PASS", 200)
    return first


def test_an_edit_of_the_legacy_function_starts_the_evidence_again(make_layer, database_url):
    old = passed(make_layer, original, database_url=database_url)
    old.layer.close()
    new = Deploy(make_layer, fixed, database_url=database_url)
    assert new.judged() == ("INSUFFICIENT", 0)
    assert new.scenario.version == old.scenario.version
    with pytest.raises(RolloutRefusedError):
        new.scenario.rollout(10, reason="")

    new.serve(range(100), "sales")
    assert new.judged() == ("FAIL", 100)
    for version in (None, new.scenario.version):
        assert gate(new.db, "S", version=version).verdict == "FAIL"
        assert new.layer.report("S", version=version).version == f"{new.scenario.version}.2"
    first = gate(new.db, "S", version=f"{old.scenario.version}.1")
    assert (first.verdict, first.evidence.observations) == ("PASS", 200)

    new.layer.close()
    reverted = Deploy(make_layer, original, database_url=database_url)
    assert reverted.judged() == ("PASS", 200) and gate(reverted.db, "S").verdict == "PASS"


def test_skipped_calls_and_notes_go_with_their_legacy_code(make_layer):
    def refusing(n, text=""):
        raise PermissionError

    old, new = passed(make_layer, original), Deploy(make_layer, refusing)
    with pytest.raises(PermissionError):
        new.routes[0](1)
    assert new.layer.flush()
    reports = [deploy.layer.report("S") for deploy in (old, new)]
    assert [(one.versions[0].skipped, len(one.notes)) for one in reports] == [
        ({}, 0),
        ({"LEGACY_RAISED": 1}, 1),
    ]


def test_while_a_deploy_rolls_both_serve_and_the_newer_code_is_judged(make_layer):
    old = passed(make_layer, original)
    old.scenario.rollout(100, reason="", workspaces=["default"])
    new = Deploy(make_layer, fixed)
    late = Deploy(make_layer, original)  # A worker of the old deploy is started again.
    for n, deploy in enumerate([old, new, late], 1):
        assert deploy.serve(range(1000 * n, 1000 * n + 10))[0].value == "tech"
    assert (old.judged()[1], new.judged()[1]) == (220, 10)
    eventually(lambda: len(status(new.db).scenarios[0].workers) == 3)
    assert gate(new.db, "S").evidence.observations == 10
    shown = status(new.db).scenarios[0]
    assert (shown.mode, shown.verdict) == ("ACTIVE", "INSUFFICIENT")
    with pytest.raises(RolloutRefusedError):
        old.scenario.rollout(100, reason="to all workspaces")


@pytest.mark.parametrize(("text", "cause"), [("crash", "Faults"), ("", "New labels")])
def test_the_rollout_stays_under_its_guardrails(make_layer, text, cause):
    old = passed(make_layer, original)
    old.scenario.rollout(100, reason="")
    old.layer.close()
    new = Deploy(make_layer, fixed)
    assert new.scenario.mode == "ACTIVE"
    new.serve(range(30) if text else range(120), "sales", text)
    eventually(lambda: new.scenario.mode == "SHADOW")
    assert trail(new.db)[0].reason.startswith(cause)
    assert cause in status(new.db).scenarios[0].warning


def test_a_stated_version_keeps_the_evidence_through_edits(make_layer):
    passed(make_layer, versioned(original, "1")).layer.close()
    assert Deploy(make_layer, versioned(fixed, "1")).judged() == ("PASS", 200)
    assert Deploy(make_layer, versioned(fixed, "2")).judged() == ("INSUFFICIENT", 0)


def test_a_process_that_wraps_nothing_joins_the_latest_evidence(make_layer):
    passed(make_layer, original).layer.close()
    new = Deploy(make_layer, fixed)
    plain = Deploy(make_layer)
    plain.scenario.decide("billing", facts={"n": 1})
    assert plain.layer.flush()
    assert plain.judged() == new.judged() == ("INSUFFICIENT", 1)


def test_a_function_that_is_wrapped_after_the_start_counts(make_layer):
    passed(make_layer, original).layer.close()
    new = Deploy(make_layer)
    assert new.judged() == ("PASS", 200)
    new.scenario.wrap(fixed)(5)
    assert new.layer.flush() and new.judged() == ("INSUFFICIENT", 1)


def test_of_several_functions_one_may_be_added_or_renamed_but_none_edited(make_layer):
    def renamed(n, text=""):
        return "billing"

    passed(make_layer, original).layer.close()
    for legacy in ([renamed], [original, stub], [stub]):
        assert Deploy(make_layer, *legacy).judged() == ("PASS", 200)
    assert Deploy(make_layer, stub, fixed).judged() == ("INSUFFICIENT", 0)


def test_entry_points_that_wrap_different_functions_share_their_evidence(make_layer, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())

    def start(module, answer):
        Path(f"{module}.py").write_text(f"def {module}(n, text):\n    return {answer}")
        importlib.invalidate_caches()
        function = getattr(importlib.import_module(module), module)
        del sys.modules[module]
        return Deploy(make_layer, function)

    start("web", "'billing'").serve(range(10))
    worker = start("worker", "'sales'")
    assert worker.judged()[1] == 10
    start("web", "'tech'").serve(range(3))
    assert start("worker", "'sales'").judged()[1] == 3
    worker.layer._supervisor.started().upkeep.announce()  # Else it takes until its next heartbeat.
    eventually(lambda: worker.judged()[1] == 3)


def test_a_stray_script_changes_no_terms(make_layer, database_url, caplog):
    terms = {"margin": 0.05, "segments": ["plan"], "guardrails": {"enabled": False, "window": 99}}
    desk = Desk(make_layer, database_url=database_url, **terms)
    desk.send(200)
    assert desk.report().verdict == "PASS"

    with caplog.at_level(logging.WARNING):
        stray = Desk(make_layer, database_url=database_url)
    assert "keeps its stored terms (margin: 0.05, enabled: False, window: 99)" in caplog.text
    stray.layer.purge()
    assert (stray.report().verdict, desk.report().margin) == ("PASS", 0.05)
    assert cli("gate", NAME, "--database-url", database_url).exit_code == 0
    assert (
        current(desk.db, NAME).policy.model_dump()
        == desk.layer.settings.policy_of(NAME).model_dump()
    )


@pytest.mark.parametrize("margin", [0, 0.001])
def test_a_margin_that_is_written_takes_effect_and_an_older_worker_does_not_undo_it(
    make_layer, margin
):
    old = Desk(make_layer, margin=0.05)
    old.send(200)
    new = Desk(make_layer, margin=margin)
    old.layer._supervisor.started().recorder.register(again=True)  # As it does every hour.
    assert (old.report().margin, new.report().verdict) == (margin, "INSUFFICIENT")
