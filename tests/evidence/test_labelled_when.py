"""Loans: only one that was given is ever repaid or not."""

from pathlib import Path
from random import Random

import pytest

from decision import Boolean, Choice
from decision.core import threads
from decision.evidence.model import Cause, Verdict
from decision.evidence.review import review_queue
from decision.evidence.rollup import read_history
from decision.rollout.buckets import bucketer
from decision.rollout.guardrails import enforce
from decision.store import catalog
from decision.store.control import read_controls
from tests.support.trials import cli

NAME = "LOAN"


class Bank:
    """A third of the applicants are newly approved, a third newly refused."""

    def __init__(self, make_layer, seed=0, rule=lambda request: request.facts["new"], **settings):
        self.layer = make_layer({"labelled-when": True, "costs": "equal"} | settings)
        self.scenario = self.layer.scenario(NAME, Boolean("Approve?"), rule=rule)
        self.db, self.random, self.applicants = self.layer.database, Random(seed), 0
        assert self.layer.ready()

    def lend(self, n, newly_approved, newly_refused, then=lambda: None):
        """The loans that were given, each with whether it will be repaid, by those two rates."""
        kinds = [(False, True, newly_approved), (True, False, newly_refused), (True, True, 0.9)]
        loans = {}
        for subject in range(self.applicants, self.applicants + n):
            old, new, rate = self.random.choice(kinds)
            repays = self.random.random() < rate
            if self.scenario.decide(old, facts={"new": new}, subject=subject).value:
                loans[subject] = repays
        self.applicants += n
        then()
        assert self.layer.flush()
        return loans

    def learn(self, loans, **options):
        for subject, repaid in loans.items():
            self.scenario.label(repaid, subject=subject, **options)

    def report(self):
        assert self.layer.flush()
        return self.layer.report(NAME)

    def queue(self):
        return [int(one.subject) for one in review_queue(self.db, catalog.current(self.db, NAME))]


def test_a_trials_two_groups_are_the_sample_that_shadow_could_not_give(make_layer, database_url):
    bank = Bank(make_layer, database_url=database_url)
    bank.learn(bank.lend(300, 0.9, 0.2))
    before = bank.report()
    assert (before.verdict, before.cause) == (Verdict.INSUFFICIENT, Cause.NO_TRIAL)
    assert before.next_step == "Start a trial: decision trial LOAN --percent 10"
    bank.scenario.trial(25, reason="test")
    loans = bank.lend(600, 0.9, 0.2)
    assert bank.report().cause is Cause.TRIAL_OPEN
    bank.learn(loans)
    report = bank.report()
    assert (report.verdict, report.evidence.unanswered) == (Verdict.PASS, 0)
    assert report.gain.low < (0.8 + 0.6) / 3 < report.gain.high
    assert 70 < report.evidence.sampled.wins + report.evidence.sampled.losses < 130
    bank.lend(300, 0.9, 0.2)
    assert bank.report().verdict is Verdict.PASS


@pytest.mark.parametrize("seed", range(3))
def test_good_refusals_do_not_hide_worse_approvals(make_layer, seed):
    bank = Bank(make_layer, seed, guardrails={"enabled": False}, sample_rate=0.5)
    bank.learn(bank.lend(400, 0.05, 0.2), sampled=True)
    assert bank.report().verdict is Verdict.INSUFFICIENT
    bank.scenario.trial(10, reason="test")
    for _ in range(3):
        bank.learn(bank.lend(300, 0.05, 0.2))
        assert bank.report().verdict is not Verdict.PASS


def test_defaults_that_are_known_first_neither_fail_it_nor_roll_it_back(make_layer, monkeypatch):
    monkeypatch.setattr("decision.store.read.recent._LATEST_LABELS", 60)
    bank = Bank(make_layer)
    bank.scenario.trial(50, reason="test")
    loans = bank.lend(900, 0.7, 0.05)
    bank.learn({subject: False for subject in loans if not loans[subject]})
    served = {int(one.subject) for one in bank.layer.records(NAME) if one.mode == "ACTIVE"}
    bank.learn({subject: False for subject in served if loans.get(subject) is False})
    assert bank.report().verdict is not Verdict.FAIL
    assert not enforce(bank.db, catalog.current(bank.db, NAME), read_controls(bank.db)[NAME])


def test_reviewers_are_asked_only_about_loans_that_were_given(make_layer):
    bank = Bank(make_layer)
    loans = bank.lend(60, 0.5, 0.5)
    bank.scenario.trial(25, reason="test")
    loans |= bank.lend(120, 0.5, 0.5)
    changes = {int(one.subject) for one in bank.layer.records(NAME) if one.changed}
    drawn = bank.report().evidence.unanswered
    assert sorted(bank.queue()) == sorted(changes & loans.keys()) != sorted(changes)
    assert bank.report().evidence.unanswered == drawn


def test_a_file_cannot_claim_to_be_a_sample(make_layer):
    bank = Bank(make_layer)
    Path("labels.csv").write_text("subject,label\n0,true\n")
    url = bank.layer.settings.database_url
    result = cli("label", NAME, "labels.csv", "--sampled", "--database-url", url)
    assert result.exit_code == 2 and "leave out --sampled" in result.output


def test_changes_that_neither_group_can_label_count_against_it(make_layer):
    layer = make_layer({"labelled-when": "approve"})
    question = Choice("What now?", ["approve", "refer", "refuse"])
    scenario = layer.scenario(NAME, question, rule=lambda request: request.facts["new"])
    assert layer.ready()
    scenario.trial(50, reason="test")
    for subject in range(600):
        new = "refer" if subject % 4 else "approve"
        if scenario.decide("refuse", facts={"new": new}, subject=subject).value == "approve":
            scenario.label("approve", subject=subject)
    assert layer.flush()
    assert layer.report(NAME).verdict is Verdict.INSUFFICIENT
    assert not list(review_queue(layer.database, catalog.current(layer.database, NAME)))


def test_a_trial_is_judged_in_cost(make_layer):
    bank = Bank(make_layer, costs={False: {True: 5}}, guardrails={"enabled": False})
    bank.scenario.trial(50, reason="test")
    bank.learn(bank.lend(1800, 0.6, 0.9))
    report = bank.report()
    saved = (0.6 - 5 * 0.4 + 5 * 0.1 - 0.9) / 3
    assert report.verdict is Verdict.FAIL and report.gain.low < saved < report.gain.high
    assert report.gain.estimate == pytest.approx(saved, abs=0.15)


def test_a_control_group_that_is_evaluated_late_still_counts_from_the_start(make_layer):
    """Every new approval wins and every new refusal loses, so nothing is gained."""
    bucket, caught_up = bucketer(NAME), threads.Event()

    def rule(request):
        if bucket(request.subject) >= 5000:
            caught_up.wait(30)
        return request.facts["new"]

    bank = Bank(make_layer, rule=rule, guardrails={"enabled": False}, timeout_ms=60_000)
    bank.scenario.trial(50, reason="test")
    bank.learn(bank.lend(90, 1, 1, then=caught_up.set))
    assert bank.report().verdict is Verdict.INSUFFICIENT
    # A verdict may rest on the earliest draws alone.
    draws = read_history(bank.db, catalog.current(bank.db, NAME)).reader.latest_draws(99)
    assert {row.mode for row in draws[:8]} == {"ACTIVE", "SHADOW"}
