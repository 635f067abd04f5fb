"""A good rollout outlasts what ordinary traffic does, and a break is caught no later for it."""

import random
from dataclasses import replace

import pytest

from decision.core.settings import Policy
from decision.rollout.guardrails import enforce
from decision.store import catalog
from decision.store.control import read_controls
from tests.support.layers import MovableClock
from tests.support.trials import NAME, Desk


class Shop:
    """The baseline says billing or sales, and a change says tech. The test does the checking."""

    def __init__(self, make_layer):
        self.time, self.rng = MovableClock(), random.Random(7)
        self.desk = Desk(make_layer, clock=self.time.clock, guardrails={"enabled": False})

    def call(self, changes=0.07, faults=0.0, baseline=None, change="tech", **given):
        baseline, draw = baseline or self.rng.choice(["billing", "sales"]), self.rng.random()
        answer = "raise" if draw < faults else change if draw > 1 - changes else baseline
        self.desk.send(1, answer, baseline=baseline, noise=draw, **given)

    def shadow(self, calls, **mix):
        for _ in range(calls):
            self.call(**mix)

    def roll_out(self):
        self.desk.flush()
        # Served SHADOW stands in for a small rollout, which keeps the test quick.
        self.desk.scenario.rollout(5, reason="test", force=True)

    def lasts(self, calls, every=50, **mix):
        """How many calls go by until a guardrail rolls it back, or `None`."""
        db = self.desk.db
        declared = replace(catalog.current(db, NAME), policy=Policy())
        for sent in range(every, calls + 1, every):
            self.shadow(every, **mix)
            self.desk.flush()
            if enforce(db, declared, read_controls(db)[NAME], clock=self.time.clock):
                return sent
        return None


@pytest.fixture
def shop(make_layer):
    return Shop(make_layer)


def with_a_night(shop):
    """31% of the night's calls change, and 10% of all."""
    shop.shadow(2100)
    shop.shadow(600, changes=0.31)
    shop.shadow(2100)
    shop.roll_out()


def test_it_outlasts_the_nights_mix(shop):
    with_a_night(shop)
    assert shop.lasts(2500, every=100, changes=0.31) is None


def test_a_night_is_remembered_when_its_records_are_not_among_the_latest(shop, monkeypatch):
    monkeypatch.setattr("decision.rollout.usual._SAMPLE", 1000)
    shop.shadow(600, changes=0.31)
    shop.time.skip(seconds=7200)
    assert shop.desk.layer.ready()
    shop.shadow(4200)
    shop.roll_out()
    assert shop.lasts(1000, every=100, changes=0.31) is None


@pytest.mark.parametrize("changes", [0.0, 1.0])
@pytest.mark.parametrize("alike", [{"baseline": "sales"}, {"workspace": "importer"}])
def test_it_outlasts_a_batch_job_that_the_gate_never_saw(shop, alike, changes):
    shop.shadow(3000, changes=0.2)
    shop.roll_out()
    assert shop.lasts(500, every=250, changes=0.2) is None
    assert shop.lasts(800, changes=changes, **alike) is None
    assert shop.lasts(600, changes=0.2) is None


def test_it_outlasts_a_batch_of_one_customers_calls(shop):
    shop.shadow(3000, changes=0.1)
    shop.roll_out()
    assert shop.lasts(800, changes=1.0, subject="importer") is None


def test_a_batch_of_easy_calls_is_no_alarm_but_agreeing_for_good_is(shop):
    shop.shadow(3000, changes=0.2)
    shop.roll_out()
    assert shop.lasts(500, every=500, changes=0.2) is None
    assert shop.lasts(1500, every=250, changes=0) is None
    assert shop.lasts(750, every=250, changes=0)


def test_a_candidate_that_falls_silent_is_caught_within_a_window(shop):
    shop.shadow(3000, changes=0.2)
    shop.roll_out()
    assert shop.lasts(500, every=500, changes=0.2) is None
    assert shop.lasts(500, changes=1.0, change=None)


def test_it_outlasts_the_faults_that_the_gate_accepted(shop):
    shop.shadow(2000, faults=0.04)
    shop.roll_out()
    # By chance, one window in nine holds more than the 25 faults that are the limit.
    assert shop.lasts(8000, every=200, faults=0.04) is None
    # From a clean start it takes 26.
    assert shop.lasts(20, every=2, faults=1.0)


def test_twice_the_accepted_faults_are_caught(shop):
    shop.shadow(2000, faults=0.04)
    shop.roll_out()
    assert shop.lasts(3000, every=100, faults=0.09)


@pytest.mark.parametrize("batch", [0, 600])
def test_a_break_is_caught_as_fast_as_if_there_were_no_nights(shop, batch):
    shop.shadow(batch, changes=1.0, workspace="importer")
    with_a_night(shop)
    assert shop.lasts(500, every=500) is None
    # Against the mean alone, the limit is passed after about 140 calls, or 230 with the batch.
    assert shop.lasts(240 if batch else 150, every=10, changes=1.0)


def test_a_batch_is_no_excuse_for_a_new_kind_of_change(shop):
    with_a_night(shop)
    assert shop.lasts(300, changes=1.0, baseline="sales", change="billing")
