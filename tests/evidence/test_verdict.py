import json
from itertools import count
from random import Random

import pytest

from decision import Boolean, Score
from decision.core.clock import HOUR_US, SYSTEM_CLOCK
from decision.store.rows import Cell
from decision.store.write.records import Inserter
from tests.support.needs import eventually
from tests.support.trials import NAME, Desk


def skip(desk, reason, calls):
    cell = Cell(NAME, "default", desk.scenario.version, "SHADOW", reason, "told")
    Inserter(desk.db).insert([], {(cell, SYSTEM_CLOCK.micros() // HOUR_US): calls})


def test_no_rows_five_of_five_and_mostly_dropped_each_get_their_own_reason(make_layer):
    desk = Desk(make_layer, margin=0.01)
    empty = desk.report()
    desk.send(5)
    five = desk.report()
    desk.send(1995)
    assert desk.report().verdict == "PASS"
    skip(desk, "DROPPED", 18_000)
    dropped = desk.report()

    assert [r.verdict for r in (empty, five, dropped)] == ["INSUFFICIENT"] * 3
    assert [r.cause for r in (empty, five, dropped)] == ["NO_RECORDS", "FEW_RECORDS", "CALLS_LOST"]
    assert "no records" in empty.why[0]
    assert "after 5 records" in five.why[0]
    assert "90.0%" in dropped.why[0] and "18,000 DROPPED" in dropped.why[0]
    assert (dropped.agreement, dropped.coverage) == (1, 0.1)


def test_agreement_alone_never_passes_without_a_margin(make_layer):
    desk = Desk(make_layer)
    desk.send(2000)
    report = desk.report()
    assert (report.verdict, report.cause) == ("INSUFFICIENT", "NO_CHANGES")
    assert "margin" in report.next_step


def test_a_refactor_passes_after_about_as_many_records_as_it_was_told(make_layer):
    desk = Desk(make_layer, margin=0.01)
    desk.send(5)
    more = int(desk.report().next_step.split()[3])
    desk.send(int(more * 0.8))
    assert desk.report().verdict == "INSUFFICIENT"
    desk.send(int(more * 0.3))
    assert (desk.report().verdict, desk.report().labelled) == ("PASS", 0)


def test_a_provider_that_never_answers_does_not_pass_as_a_refactor(make_layer):
    desk = Desk(make_layer, margin=0.05)
    desk.send(500, None)
    assert desk.report().cause == "NO_PROPOSALS"


def test_calls_that_were_sampled_out_are_neither_lost_nor_dilute_the_lost(make_layer):
    desk = Desk(make_layer)
    desk.earn_a_pass()
    skip(desk, "SAMPLED_OUT", 100_000)
    skip(desk, "DROPPED", 10)
    assert desk.report().verdict == "PASS"
    desk.send(1, "raise")
    assert desk.report().cause == "CALLS_LOST"


def test_the_gate_exits_by_its_verdict_on_all_workspaces(make_layer):
    desk = Desk(make_layer)
    assert desk.cli("gate", NAME).exit_code == 3
    desk.earn_a_pass()
    assert desk.cli("gate", NAME).exit_code == 0
    desk.losses(150, workspace="acme")
    failed = desk.cli("gate", NAME, "--json")
    assert (failed.exit_code, json.loads(failed.stdout)["verdict"]) == (1, "FAIL")
    assert desk.report().verdict == "PASS"
    unknown = desk.cli("gate", "ROUTNG")
    assert unknown.exit_code == 2 and "did you mean 'ROUTING'" in unknown.stderr


def test_a_candidate_that_agrees_97_percent_but_loses_its_changes_fails(make_layer):
    desk = Desk(make_layer)
    desk.send(1940)
    desk.losses(54)
    desk.wins(6)
    report = desk.report()
    assert (report.agreement, report.verdict) == (0.97, "FAIL")


def test_a_segment_that_fails_stops_a_pass_and_comes_first(make_layer):
    desk = Desk(make_layer, segments=["plan"])
    desk.wins(300, plan="free")
    desk.losses(3, plan="trial")
    assert desk.report().verdict == "PASS"
    desk.losses(30, plan="pro")
    desk.send(30, plan="pro")
    report = desk.report()
    assert report.gain.low > 0
    assert (report.verdict, report.cause) == ("FAIL", "SEGMENT_WORSE")
    assert "plan=pro" in report.why[0]
    assert [(s.value, s.verdict, s.recorded) for s in report.segments] == [
        ("pro", "FAIL", 60),
        ("trial", "INSUFFICIENT", 3),
        ("free", "PASS", 300),
    ]


@pytest.mark.parametrize(("sampled", "verdict"), [(False, "INSUFFICIENT"), (True, "PASS")])
def test_only_random_labels_speak_for_the_unlabelled(make_layer, sampled, verdict):
    desk = Desk(make_layer)
    desk.send(900, "tech")
    desk.wins(60, sampled=sampled)
    report = desk.report()
    assert report.verdict == verdict
    assert sampled or f"--draw {report.labels_needed}" in report.next_step


def test_retries_of_one_subject_are_one_observation(make_layer):
    desk = Desk(make_layer)
    desk.wins(50, subject="the same ticket")
    report = desk.report()
    assert (report.recorded, report.wins, report.retried) == (50, 50, 49)
    assert (report.evidence.observations, report.evidence.ordinary.wins) == (1, 1)
    assert report.verdict == "INSUFFICIENT"


def test_a_correction_wins(make_layer):
    desk = Desk(make_layer)
    decisions = desk.wins(30)
    assert desk.report().verdict == "PASS"
    for decision in decisions:
        desk.scenario.label("billing", id=decision.id)
    report = desk.report()
    assert (report.verdict, report.labelled, report.wins, report.losses) == ("FAIL", 30, 0, 30)


def test_a_score_is_right_within_its_tolerance(make_layer):
    desk = Desk(make_layer, question=Score("Risk?", 0, 100, tolerance=5))
    desk.send(30, 50, baseline=20, truth=54)
    desk.send(4, 50, baseline=20, truth=16)
    desk.send(3, 50, baseline=20, truth=90)
    desk.send(2, 24, baseline=20, truth=28)
    report = desk.report()
    assert (report.changed, report.wins, report.losses, report.verdict) == (39, 32, 4, "PASS")
    assert report.gain.estimate == pytest.approx(28 / 39)
    assert report.matrix.answers == ["20", "50"]


def test_a_false_label_is_a_label(make_layer):
    desk = Desk(make_layer, question=Boolean("Approve?"))
    desk.send(20, False, baseline=True, truth=False)
    assert desk.report().verdict == "PASS"


def test_a_new_version_starts_afresh_and_commands_ask_which_while_both_run(make_layer):
    old = Desk(make_layer)
    old.earn_a_pass()
    new = Desk(make_layer, version=2)
    new.send(7)
    report = new.report()
    assert (report.verdict, report.recorded) == ("INSUFFICIENT", 207)
    assert [(v.recorded, v.verdict) for v in report.versions] == [
        (7, "INSUFFICIENT"),
        (200, "PASS"),
    ]
    eventually(lambda: "--version" in new.cli("gate", NAME).stderr)
    assert new.cli("gate", NAME, "--version", old.scenario.version).exit_code == 0
    only = new.cli("report", NAME, "--json", "--version", new.scenario.version)
    assert json.loads(only.stdout)["recorded"] == 7
    old.layer.close()
    assert new.cli("gate", NAME).exit_code == 3


@pytest.mark.parametrize("sampled", [False, True])
def test_a_pass_that_held_for_units_stands_until_their_labels_speak_against_it(make_layer, sampled):
    desk, units, causes = Desk(make_layer), count(), []
    for truths in (["tech"] * 20, ["billing", "tech"] * 25, ["billing"] * 12):
        for truth, unit in zip(truths, units, strict=False):
            for call in range(4 if truth == "tech" else 2):
                about = {"subject": f"{unit}.{call}", "unit": unit}
                made = desk.scenario.decide("billing", facts={"answer": "tech"}, **about)
                desk.scenario.label(truth, id=made.id, sampled=sampled)
        causes.append(desk.report().cause)

    assert causes == ["GOOD_ENOUGH", "GOOD_ENOUGH", "FEW_UNITS"]


@pytest.mark.parametrize(("wins", "losses", "more"), [(20, 20, 40), (21, 20, 41), (150, 150, None)])
def test_it_gives_up_on_labels_only_once_they_leave_little_room_for_a_gain(
    make_layer, wins, losses, more
):
    desk, truths = Desk(make_layer), ["tech", "billing"] * losses + ["tech"] * (wins - losses)
    for made, truth in zip(Random(1).sample(desk.send(1000, "tech"), 400), truths, strict=False):
        desk.scenario.label(truth, id=made.id, sampled=True)

    report = desk.report()

    assert report.labels_needed == more
    assert ("which way it goes" if more else "improve the new logic") in report.next_step
