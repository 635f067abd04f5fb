"""Guardrails, in cost."""

import random

import pytest

from decision.rollout.audit import trail
from decision.rollout.guardrails import enforce
from decision.store import catalog
from decision.store.control import read_controls
from tests.support.tills import NAME, STAKE, Till


def rollbacks(till):
    till.flush()
    db = till.layer.database
    enforce(db, catalog.current(db, NAME), read_controls(db).get(NAME))
    return [entry.reason for entry in trail(db) if entry.who == "guardrail"]


def serving(make_layer, old, new, **settings):
    till = Till(make_layer, tick=0.001, **settings)
    till.send(200, old, new, new, amount=1000)
    till.flush()
    till.scenario.rollout(100, reason="passed")
    return till


def test_a_few_costly_losses_roll_back_what_is_still_right_more_often(make_layer, database_url):
    till = serving(make_layer, False, True, costs={False: {True: 20}}, database_url=database_url)
    till.send(10, False, True, True)
    assert not rollbacks(till)
    for _ in range(14):
        till.send(1, False, True, False)
        till.send(1, False, True, True)
    till.send(1, False, True, True)
    [reason] = rollbacks(till)
    assert "which cost more than its wins saved" in reason


@pytest.mark.parametrize(("costs", "rolled_back"), [({False: {True: 20}}, False), ("equal", True)])
def test_many_cheap_losses_are_worth_a_few_large_wins(make_layer, costs, rolled_back):
    till = serving(make_layer, True, False, costs=costs)
    for _ in range(15):
        till.send(9, True, False, True)
        till.send(1, True, False, False)
    assert bool(rollbacks(till)) is rolled_back


@pytest.mark.parametrize("large_win", [True, False])
def test_drawn_labels_count_by_the_money_that_they_stand_for(make_layer, large_win):
    till, rng = serving(make_layer, False, True, stake=STAKE, costs="equal"), random.Random(0)
    for _ in range(400):
        is_large = rng.random() < 0.2
        amount = 900 if is_large else 40
        till.send(1, False, True, is_large == large_win, label=False, amount=amount)
    till.review(70)
    assert bool(rollbacks(till)) is not large_win


def test_a_stake_that_goes_missing_rolls_nothing_back_by_itself(make_layer):
    till = serving(make_layer, False, True, stake=STAKE, costs="equal")
    for _ in range(40):
        till.send(2, False, True, True)
        till.send(1, False, True, False)
    assert not rollbacks(till)
