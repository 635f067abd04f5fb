import json
import threading
from random import Random

import pytest
from click.testing import CliRunner
from sqlalchemy import select, update

from decision import InputError
from decision.cli.main import main
from decision.rollout.audit import trail
from decision.store import tables
from decision.store.rows import unit_key, wide_unit_key
from tests.support.cases import by_word, desk, stored_cases, tables_with
from tests.support.layers import TEAM, MovableClock, stored_records
from tests.support.shops import Shop

ALL = {"rest": 1}
WHO = {"subject": "alice", "unit": "alice-co", "workspace": "wonderland"}


def figures(layer, name="S"):
    assert layer.flush()
    report = layer.report(name, workspace=None)
    return report.model_dump(exclude={"since", "until", "generated_at", "status"})


def traffic(scenario):
    """Hers and others': repeated, retried, labelled early and late, and with no record."""
    rng = Random(0)
    for n in range(120):
        name = "alice" if n % 3 == 0 else f"bob-{n % 7}"
        ids = WHO if name == "alice" else {"subject": name, "unit": f"{name}-co"}
        ids = ids | ({"unit": None} if n % 2 and name != "alice" else {})
        text = f"{name} {'crash' if n % 4 else 'bill'} {n}"
        for _ in range(1 + (n % 5 == 0)):
            made = scenario.decide("billing", evidence=text, refs={"order": f"{name}-{n}"}, **ids)
        made.applied()
        truth = "tech" if rng.random() < 0.85 else "billing"
        scenario.label(truth, subject=name, workspace=ids.get("workspace"), sampled=n % 2 == 0)
    scenario.decide("illegal", **WHO)
    scenario.label("tech", subject="alice", workspace="wonderland")


@pytest.mark.parametrize("by", list(WHO))
def test_a_person_is_in_no_table_and_every_figure_is_as_it_was(make_layer, database_url, by):
    layer = make_layer(capture=ALL, database_url=database_url)
    second = {"v2": lambda request: "sales"}
    traffic(layer.scenario("S", TEAM, rule=by_word, challengers=second))
    traffic(layer.scenario("T", TEAM, rule=by_word))
    before, others = figures(layer), stored_cases(layer)
    with layer.database.write() as connection:
        hers = update(tables.record).where(tables.record.c.subject == "alice")
        connection.execute(hers.values(trace_id="alice-trace"))
    assert len(tables_with(layer.database, "alice")) >= 4

    done = layer.erase(**{by: WHO[by]})

    assert not tables_with(layer.database, "alice")
    assert (done.cases, done.records, done.scenarios) == (96, 144, ("S", "T"))
    assert figures(layer) == before
    assert stored_cases(layer, workspace=None) == others
    records = stored_records(layer, workspace="wonderland")
    assert {(one.subject, len(one.refs)) for one in records} == {(None, 0)}
    assert any(one.label for one in records)
    if by != "subject":
        keys = keys_in(layer, tables.record.c.unit_key, tables.unit.c.unit_key)
        assert unit_key("alice-co") not in keys
    assert layer.erase(**{by: WHO[by]}).scenarios == ()


def test_costs_and_a_judges_answers_are_as_they_were(make_layer):
    terms = {"costs": {"tech": {"billing": 3}}, "stake": {"fact": "amount", "max": 100}}
    layer, route = desk(make_layer, providers={"wise": lambda _: "tech"}, judge="wise", **terms)
    ids = [route.decide(f"alice-{n % 9}", f"crash {n}", n, customer="alice").id for n in range(60)]
    for n, id_ in enumerate(ids[:30]):
        route.scenario.label("tech" if n % 4 else "billing", id=id_, sampled=True)
    judged = select(tables.record.c.id).where(tables.record.c.model_label.is_not(None))
    assert layer.flush()
    assert len(layer.database.rows(judged)) == 60
    before = figures(layer)
    assert layer.erase(unit="alice").records == 60
    assert figures(layer) == before
    assert not tables_with(layer.database, "alice")


def test_after_an_erasure_a_units_labels_still_count_as_one_units(make_layer):
    layer, route = desk(make_layer, False)
    ids = [route.decide("alice", f"crash {n}").id for n in range(60)]
    for id_ in ids[:30]:
        route.scenario.label("tech", id=id_)
    assert layer.flush()
    layer.erase(subject="alice")
    for id_ in ids[30:]:
        route.scenario.label("tech", id=id_)
    assert figures(layer)["verdict"] == "INSUFFICIENT"
    [(key, labels)] = layer.database.rows(select(*tables.unit.c["unit_key", "labels"]))
    assert (key < 0, labels) == (True, 60)


def test_a_unit_takes_all_of_its_subjects_and_no_one_elses(make_layer):
    layer, route = desk(make_layer, ALL)
    route("t-1", "crash", customer=7), route("t-2", "bill", customer=7)
    route("t-3", "crash", customer=8), route(7, "crash"), route(7, "bill", customer=8)
    assert layer.flush()
    assert layer.erase(unit=7).records == 3
    assert [one.subject for one in stored_records(layer)] == [None, None, "t-3", None, "7"]
    assert [one.subject for one in stored_cases(layer)] == ["t-3", "7"]


def test_a_subject_goes_from_every_workspace_unless_one_is_named(make_layer):
    layer, route = desk(make_layer)
    for tenant in "abc":
        route(1, "crash", tenant=tenant)
    assert layer.flush()
    assert layer.erase(subject=1, workspace="a").cases == 1
    assert layer.erase(subject=1).cases == 2


@pytest.mark.parametrize("by", list(WHO))
def test_work_that_is_queued_elsewhere_is_erased_and_later_calls_are_not(
    make_layer, database_url, by
):
    go = threading.Event()
    busy = make_layer(capture=ALL, database_url=database_url, timeout_ms=60_000)
    scenario = busy.scenario("S", TEAM, rule=lambda request: go.wait(60) and "tech")
    assert busy.ready()
    for n in range(10):
        scenario.decide("billing", evidence=f"alice {n}", refs={"order": "alice-1"}, **WHO)
    scenario.decide("billing", subject="bob")
    scenario.decide("illegal", **WHO | {"unit": None if by == "unit" else "alice-co"})
    scenario.label("tech", subject="alice", workspace="wonderland")

    make_layer(database_url=database_url).erase(**{by: WHO[by]})
    go.set()

    assert [one.subject for one in stored_cases(busy, workspace=None)] == ["bob"]
    assert len(stored_records(busy, workspace=None)) == 11
    assert not tables_with(busy.database, "alice")
    scenario.decide("billing", **WHO)
    assert [one.subject for one in stored_cases(busy, workspace="wonderland")] == ["alice"]


@pytest.mark.parametrize("by", ["subject", "workspace"])
def test_queued_work_never_names_the_erased_even_if_its_process_dies_at_the_commit(
    make_layer, database_url, monkeypatch, by
):
    monkeypatch.setattr("decision.runtime.recording.sweeper.sweep", lambda *_: None)
    go = threading.Event()
    busy = make_layer(capture=ALL, database_url=database_url, timeout_ms=60_000)
    scenario = busy.scenario("S", TEAM, rule=lambda request: go.wait(60) and "tech")
    assert busy.ready()
    for _ in range(2):
        scenario.decide("billing", evidence="alice", refs={"order": "alice-1"}, **WHO)
    make_layer(database_url=database_url).erase(**{by: WHO[by]})
    go.set()
    assert len(stored_records(busy, workspace=None)) == 2
    assert not tables_with(busy.database, "alice")


def keys_in(layer, *columns):
    return {key for column in columns for key in layer.database.column(select(column))}


@pytest.mark.parametrize("by", list(WHO))
def test_a_trial_keeps_its_result_and_loses_the_unit(make_layer, database_url, by):
    shop = Shop(make_layer, database_url=database_url)
    shop.scenario.trial(50, reason="test")
    shop.sell(60, 0.7, 0.2)
    shop.visit("alice", subject="alice", workspace="wonderland")
    shop.scenario.track("converted", 1, unit="alice")
    before, units = shop.kpi(workspace=None), (tables.trial_unit.c.unit, tables.event.c.unit)
    assert all(wide_unit_key("alice") in keys_in(shop.layer, column) for column in units)

    assert shop.layer.erase(**{by: "wonderland" if by == "workspace" else "alice"}).other == 2

    assert wide_unit_key("alice") not in keys_in(shop.layer, *units)
    assert shop.kpi(workspace=None) == before
    assert not tables_with(shop.db, "alice")


def test_what_a_trial_had_queued_joins_the_unit_that_was_erased(make_layer):
    shop = Shop(make_layer)
    shop.scenario.trial(50, reason="test")
    shop.visit("alice")
    assert shop.layer.flush()
    shop.skip(seconds=60)
    shop.layer.erase(unit="alice")
    shop.skip(seconds=-30)  # So these were made before it, and are stored after it.
    shop.visit("alice")
    shop.scenario.track("converted", 1, unit="alice")
    assert shop.kpi().touched == 1
    [key] = keys_in(shop.layer, tables.trial_unit.c.unit, tables.event.c.unit)
    assert key != wide_unit_key("alice")


def test_no_column_that_may_name_a_person_is_new_to_erasing():
    """For whoever adds one: `Eraser` must clear it, and a test above must fill it."""
    words = ("subject", "unit", "ref", "trace", "calls", "document")
    found = {
        f"{table.name.removeprefix('decision_')}.{column.name}"
        for table in tables.metadata.tables.values()
        for column in table.c
        if any(word in column.name for word in words)
    }
    counts = {"budget.calls", "trial_unit.open_calls"}
    assert found - counts == {
        *("record.subject", "record.refs", "record.unit_key", "record.trace_id", "unit.unit_key"),
        *("label.subject", "unrecorded.subject", "sent.calls", "trial_unit.unit", "event.unit"),
        *("case.subject", "case.unit_key", "case.document"),
        *("erasure.subject_key", "erasure.unit_key"),
    }


def test_sqlite_overwrites_what_is_erased_and_empties_its_log(make_layer, tmp_path):
    layer, route = desk(make_layer)
    route("alice", "crash " + "alice " * 5000)
    layer.close()
    make_layer().erase(subject="alice")
    assert not [file for file in tmp_path.glob("decision.db*") if b"alice" in file.read_bytes()]


def test_the_note_of_an_erasure_is_forgotten_after_a_week(make_layer):
    time = MovableClock()
    layer, _ = desk(make_layer, clock=time.clock)
    layer.erase(subject="alice")
    time.skip(days=8)
    layer.purge()
    assert not layer.database.rows(select(tables.erasure))


@pytest.mark.parametrize(
    "given", [{}, {"subject": "", "workspace": "a"}, {"unit": 1.5}, {"subject": "x" * 200}]
)
def test_a_blank_or_illegal_id_erases_nothing(make_layer, given):
    layer, route = desk(make_layer)
    route("t", "crash", tenant="a")
    with pytest.raises(InputError):
        layer.erase(**given)
    assert len(stored_cases(layer, workspace="a")) == 1


def test_the_command_says_what_it_removed_and_the_trail_names_nobody(make_layer):
    layer, route = desk(make_layer)
    route("alice", "crash")
    route.scenario.label("tech", subject="alice")
    assert layer.flush()
    run = CliRunner().invoke
    said = "Removed 1 case, and took the ids off 1 record and 1 label."
    assert said in run(main, ["erase", "--subject", "alice"]).stdout
    again = run(main, ["erase", "--subject", "alice", "--json"])
    assert json.loads(again.stdout)["records"] == 0
    assert run(main, ["erase"]).exit_code == 2
    first = trail(layer.database)[-1]
    assert (first.action, first.scenario, first.reason) == ("erase", None, f"A subject. {said}")
    assert trail(layer.database, "S") == []
    status = run(main, ["status"]).stdout
    assert "erase by" in status
    assert "alice" not in status
