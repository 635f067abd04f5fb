import random
import threading
from contextlib import suppress
from itertools import count

import pytest
from sqlalchemy import event, func, select

from decision import InputError
from decision.store import tables
from decision.store.read.counts import read_counts
from decision.store.rows import LabelRow
from decision.store.write.labels import store_labels
from tests.support.layers import TEAM, MovableClock, stored_records


@pytest.fixture
def gate():
    """While clear, the provider holds back every record."""
    event = threading.Event()
    event.set()
    return event


@pytest.fixture
def scenario(make_layer, database_url, gate):
    layer = make_layer(database_url=database_url)
    return layer.scenario("S", TEAM, rule=lambda request: gate.wait() and "tech")


def labels(scenario):
    return [record.label for record in stored_records(scenario.layer)]


def tallies(scenario):
    assert scenario.layer.flush()
    counts = read_counts(scenario.layer.database, "S", workspace=None, by=())
    return {one.tally: one.n for one in counts if one.tally != "calls"}


def test_a_correction_wins_and_the_history_stays(scenario):
    decision = scenario.decide("billing")
    scenario.label("tech", id=decision.id)
    assert tallies(scenario) == {"win": 1}
    scenario.label("billing", id=decision.id)
    scenario.label("billing", id=decision.id)
    assert (labels(scenario), tallies(scenario)) == (["billing"], {"loss": 1})
    with scenario.layer.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.label)) == 3


def test_a_label_belongs_to_the_latest_decision_at_the_time_of_labelling(scenario):
    scenario.decide("billing", subject=1, refs={"step": 1})
    scenario.decide("billing", subject=1, refs={"step": 2})
    scenario.label("tech", subject=1)
    scenario.decide("billing", subject=1, refs={"step": 3})
    assert labels(scenario) == [None, "tech", None]


def test_a_label_moves_to_a_decision_whose_record_was_still_on_its_way(scenario, gate):
    scenario.decide("billing", subject=1)
    assert scenario.layer.flush()
    gate.clear()
    scenario.decide("billing", subject=1)
    by_id = scenario.decide("billing")
    scenario.label("tech", subject=1)
    scenario.label("sales", id=by_id.id, sampled=True)
    assert len(list(scenario.layer.records("S"))) == 1
    gate.set()
    assert labels(scenario) == [None, "tech", "sales"]
    assert tallies(scenario) == {"retried": 1, "win": 1, "neither.sampled": 1}


def test_a_label_before_any_decision_goes_to_the_first_one(scenario):
    scenario.label("tech", subject=1)
    assert scenario.layer.flush()
    for _ in range(2):
        scenario.decide("billing", subject=1)
        assert scenario.layer.flush()
    assert labels(scenario) == ["tech", None]


def test_a_label_stays_in_its_workspace_and_scenario(scenario):
    other = scenario.layer.scenario("OTHER", TEAM)
    decision = scenario.decide("billing", subject=1)
    scenario.label("tech", subject=1, workspace="acme")
    other.label("tech", subject=1)
    other.label("tech", id=decision.id)
    assert labels(scenario) == [None]


def test_retries_differ_at_most_in_their_attempt(scenario):
    for attempt in range(3):
        for step in "ab":
            scenario.decide("billing", subject=1, refs={"step": step, "attempt": attempt})
            scenario.label("tech", subject=1)
    scenario.decide("billing", subject=1, workspace="acme", refs={"step": "a"})
    assert tallies(scenario) == {"retried": 4, "win.retried": 4, "win": 2}


@pytest.mark.parametrize(
    ("value", "target"),
    [("nobody", {"subject": 1}), ("tech", {}), ("tech", {"subject": 1, "id": "x"})],
)
def test_a_wrong_label_is_refused_at_once(make_layer, value, target):
    with pytest.raises(InputError):
        make_layer().scenario("S", TEAM).label(value, **target)


def test_a_correction_follows_the_stores_order_and_not_a_hosts_clock(make_layer, database_url):
    ahead = MovableClock()
    ahead.skip(seconds=3600)
    first, second = (
        make_layer(database_url=database_url, clock=clock).scenario(
            "S", TEAM, rule=lambda _: "tech"
        )
        for clock in (ahead.clock, None)
    )
    decision = second.decide("billing")
    for scenario, value in ((second, "sales"), (first, "tech"), (second, "billing")):
        scenario.label(value, id=decision.id)
        assert scenario.layer.flush()
    assert (labels(second), tallies(second)) == (["billing"], {"loss": 1})


def test_a_withdrawn_label_is_unknown_until_the_next(scenario):
    decision = scenario.decide("billing")
    scenario.label("tech", id=decision.id, sampled=True)
    assert tallies(scenario) == {"win.sampled": 1}
    nothing = LabelRow("S", "default", None, decision.id, None, False, None, 0)
    assert store_labels(scenario.layer.database, [nothing]).stored == 1
    assert (labels(scenario), tallies(scenario)) == ([None], {"skipped.sampled": 1})
    scenario.label("billing", id=decision.id)
    assert tallies(scenario) == {"loss.sampled": 1}


@pytest.mark.parametrize("subjects", [3, 100])
@pytest.mark.parametrize("other_process", [False, True])
def test_each_label_lands_on_its_own_call_or_on_none(
    make_layer, database_url, subjects, other_process, monkeypatch
):
    """Calls are sampled out, too large, illegal or raise; three subjects have long histories."""
    monkeypatch.setattr("decision.store.write.targets._RECENT_RECORDS", 2)
    rng, right = random.Random(subjects), {}
    caller, labeller = (
        make_layer(database_url=database_url, sample_rate=0.7).scenario(
            "S", TEAM, rule=lambda request: "tech"
        )
        for _ in range(2)
    )
    labeller = labeller if other_process else caller

    @caller.wrap(subject="user", evidence="text")
    def route(user, number, text, answer):
        return {"billing": "billing", "illegal": "nobody"}[answer]

    for number in range(400):
        user, truth = rng.randrange(subjects), rng.choice(list(TEAM.options))
        text = "x" * 2_000_000 if rng.random() < 0.1 else ""
        answer = rng.choices(["billing", "illegal", "raise"], [8, 1, 1])[0]
        with suppress(KeyError):
            right[route.decide(user, number, text, answer).id] = truth
        labeller.label(truth, subject=user)
        if number % 70 == 0:
            assert labeller.layer.flush() and caller.layer.flush()
    assert labeller.layer.flush()
    records = stored_records(caller.layer)
    assert 150 < len(records) < 260
    assert [one.label for one in records] == [right[one.id] for one in records]


def test_a_late_label_finds_the_last_of_a_long_history(scenario, monkeypatch):
    monkeypatch.setattr("decision.store.write.targets._RECENT_RECORDS", 2)
    for number in range(120):
        scenario.decide("billing", facts={"n": number}, subject="heavy" if number < 100 else number)
    assert scenario.layer.flush()
    scenario.label("tech", subject="heavy")
    assert labels(scenario) == [None] * 99 + ["tech"] + [None] * 20


def test_a_label_for_a_call_that_was_dropped_from_the_queue_lands_on_none(make_layer, gate):
    layer = make_layer(queue_capacity=1, provider_threads=1)
    scenario = layer.scenario("S", TEAM, rule=lambda request: gate.wait() and "tech")
    scenario.decide("billing", subject=1)
    scenario.label("tech", subject=1)
    assert layer.flush()
    gate.clear()
    while scenario.decide("billing", facts={"n": 2}, subject=1).reason != "DROPPED":
        pass
    scenario.label("billing", subject=1)
    gate.set()
    assert [one for one in labels(scenario) if one] == ["tech"]


def test_storing_a_subjects_labelled_calls_takes_no_more_work_after_a_long_history(
    make_layer, monkeypatch
):
    monkeypatch.setattr("decision.store.write.targets._RECENT_RECORDS", 50)
    layer = make_layer(queue_capacity=50_000)
    scenario = layer.scenario("S", TEAM, rule=lambda request: "tech")
    numbers, steps = count(), []

    @event.listens_for(layer.database.engine, "checkout")
    def count_steps(connection, *_):
        connection.set_progress_handler(lambda: steps.append(1), 100)

    def work(calls):
        steps.clear()
        for _ in range(calls):
            scenario.decide("billing", facts={"n": next(numbers)}, subject="heavy")
            scenario.label("tech", subject="heavy")
        assert layer.flush(60)
        return len(steps)

    work(60)
    early = work(50)
    work(3000)
    assert 0 < work(50) < 3 * early
    assert tallies(scenario) == {"win": 3160}
