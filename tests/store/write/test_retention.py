from datetime import datetime

import pytest
from sqlalchemy import func, select, update

from decision.store import tables
from decision.store.read.counts import read_counts
from decision.store.rows import LabelRow, OutcomeRow
from decision.store.write import retention, reviews
from decision.store.write.labels import store_early_labels
from decision.store.write.outcomes import store_outcomes
from tests.support.layers import TEAM, MovableClock, stored_reasons, stored_records
from tests.support.needs import eventually


@pytest.fixture
def time_():
    return MovableClock()


@pytest.fixture
def declare(make_layer, database_url, time_):
    def declare(name="S", version=None, **settings):
        layer = make_layer(database_url=database_url, clock=time_.clock, **settings)
        return layer.scenario(name, TEAM, rule=lambda request: "tech", version=version)

    return declare


def subjects(scenario):
    return [
        r.subject for r in stored_records(scenario.layer, scenario.name, since=datetime(2000, 1, 1))
    ]


def test_all_that_is_overdue_goes_with_its_outcome_and_the_counts_stay(declare, time_):
    old = declare()
    for n in range(25):
        old.decide("tech", subject=n).applied()
    old.decide("tech", subject="labelled")
    old.decide("billing", subject="changed")
    old.label("tech", subject="labelled")
    old.layer.close(30)
    time_.skip(days=31)
    new = declare(retention_batch_size=4, retention_interval_ms=50)
    new.decide("tech", subject="recent")
    eventually(lambda: subjects(new) == ["labelled", "changed", "recent"])
    assert stored_reasons(new.layer) == {"PROPOSED": 28}
    with new.layer.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.outcome)) == 0


def test_changed_records_go_once_their_version_has_stopped_running(declare, time_):
    old = declare()
    old.decide("billing", subject="changed")
    old.layer.close(30)
    time_.skip(days=31)
    assert declare(version=2).layer.purge() == 1


def test_a_stray_script_with_default_settings_deletes_nothing(declare, time_):
    fleet = declare(retention_days=365)
    fleet.decide("tech", subject=1)
    fleet.layer.close(30)
    time_.skip(days=100)
    assert declare(retention_days=365).layer.purge() == 0
    assert declare().layer.purge() == 0
    time_.skip(days=8)
    assert declare("OTHER").layer.purge() == 0
    assert declare().layer.purge() == 1


def test_the_subjects_of_calls_that_left_no_record_go_when_records_do(make_layer, database_url):
    time_ = MovableClock()
    settings = {"sample_rate": 0, "retention_days": 3, "retention_batch_size": 2}
    layer = make_layer(database_url=database_url, clock=time_.clock, **settings)
    scenario = layer.scenario("S", TEAM)
    for day in range(7):
        time_.skip(days=1, seconds=1)
        scenario.decide("tech", subject=day)
    assert layer.flush()
    assert layer.purge() == 0
    assert sorted(layer.database.column(select(tables.unrecorded.c.subject))) == ["4", "5", "6"]


def labels_kept(db):
    return db.column(select(tables.label.c.value).order_by(tables.label.c.id))


def test_a_label_waits_for_its_call_for_as_long_as_records_are_kept(db, declare, time_):
    scenario = declare(retention_batch_size=2)
    unsampled = declare(sample_rate=0)
    unsampled.decide("tech", subject="sampled out")
    assert unsampled.layer.flush()
    scenario.label("sales", subject="never")
    scenario.decide("tech", subject="known")
    scenario.label("tech", subject="known")
    for target in ({"subject": "sampled out"}, {"id": "no-such-id"}, {"subject": "late"}):
        scenario.label("sales", **target)
    assert scenario.layer.flush()
    for days, kept in [(29, 5), (2, 2)]:
        time_.skip(days=days)
        scenario = declare(retention_batch_size=2)
        scenario.layer.purge()
        assert len(labels_kept(db)) == kept
        scenario.decide("tech", subject="late", facts={"days": days})
        assert scenario.layer.flush()
    assert labels_kept(db) == ["tech", "sales"]
    scenario.decide("tech", subject="never")
    records = stored_records(scenario.layer, since=datetime(2000, 1, 1))
    assert [one.label for one in records] == ["tech", "sales", None, None]


def test_stray_labels_go_in_every_round_even_behind_one_from_the_future(db, declare, time_):
    store_early_labels(db, [LabelRow("S", "default", "x", None, "sales", False, None, 2**60)])
    for _ in range(2):
        scenario = declare()
        scenario.label("tech", subject="never")
        scenario.layer.close(30)
        assert labels_kept(db) == ["sales", "tech"]
        time_.skip(days=31)
        declare().layer.purge()
        assert labels_kept(db) == ["sales"]


def test_a_label_stays_with_a_call_that_only_a_challenger_recorded(db, declare, time_):
    scenario = declare()
    made = scenario.decide("tech")
    scenario.label("tech", id=made.id)
    scenario.layer.close(30)
    with db.write() as connection:
        connection.execute(update(tables.record).values(id=f"{made.id}.1"))
    time_.skip(days=31)
    declare().layer.purge()
    assert labels_kept(db) == ["tech"]


def test_an_outcome_that_comes_during_retention_is_counted(db, declare, time_):
    old = declare(mode="ACTIVE")
    ids = [old.decide("tech", subject=n).id for n in range(80)]
    assert old.layer.flush(60)
    time_.skip(days=31)
    assert old.layer.ready(60)
    now_us = time_.clock.micros()
    with db.write() as connection:
        connection.execute(update(tables.retention).values(declared_us=now_us))
        connection.execute(update(tables.worker).values(seen_us=now_us))
    steps = retention.purge(db, "S", now_us=now_us, batch_size=40)
    assert next(steps) == 40
    store_outcomes(db, [OutcomeRow(ids[-1], "APPLIED", "tech", now_us, "S")])
    assert sum(steps) + sum(retention.purge(db, "S", now_us=now_us, batch_size=40)) == 40
    counts = read_counts(db, "S", workspace=None, by=[])
    assert {one.tally: one.n for one in counts} == {"calls": 80, "APPLIED": 1}
    assert not db.rows(select(tables.outcome))


def test_a_reviewers_turn_that_was_left_unanswered_goes_after_a_week(declare, time_):
    scenario = declare()
    skipped, answered = (scenario.decide("billing").id for _ in range(2))
    assert scenario.layer.flush()
    db, by, now_us = scenario.layer.database, reviews.Reviewer("a", "1"), time_.clock.micros()
    for id_ in (skipped, answered):
        assert reviews.lease(db, "S", id_, by, now_us=now_us, taken_us=now_us, until_us=now_us + 1)
    reviews.answer(db, "S", answered, by, "tech", agree=None, wants_second=False, now_us=now_us)
    for days, left in ((6, {skipped, answered}), (2, {answered})):
        time_.skip(days=days)
        retention.tidy(db, now_us=time_.clock.micros())
        assert set(db.column(select(tables.review.c.record_id))) == left
