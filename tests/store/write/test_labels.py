import threading

import pytest
from sqlalchemy import func, select

from decision import InputError
from decision.store import tables
from decision.store.read.counts import read_counts
from tests.support.layers import TEAM, stored_records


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
    return {count.tally: count.n for count in counts if count.tally != "calls"}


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
