"""Many segments are counted one by one, and every figure is what their combinations would give."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from sqlalchemy import func, select

from decision.evidence.verdict import judgment_of
from decision.runtime.evaluation import segments
from decision.store import catalog, tables
from decision.store.read.counts import counting_cells
from decision.store.read.segments import hours_behind
from tests.compatibility.test_side_by_side import run
from tests.support.hosts import finish, on
from tests.support.layers import TEAM, MovableClock, rounded
from tests.support.releases import first_release

NAMES = ("country", "plan", "shop")
CALLS = 400


def facts_of(number):
    random = Random(number)
    return {name: random.randrange(6) for name in NAMES if random.random() < 0.9}


def truth_of(number):
    """The new logic is right, except in one shop."""
    return "billing" if facts_of(number).get("shop") == 0 or number % 2 else "tech"


@pytest.fixture
def time_():
    return MovableClock()


@pytest.fixture
def traffic(make_layer, database_url, time_):
    def traffic(name, label=True, **settings):
        layer = make_layer(
            database_url=database_url,
            clock=time_.clock,
            segments=NAMES,
            **settings,
        )
        scenario = layer.scenario(name, TEAM, rule=lambda r: r.facts["answer"])
        for n in [*range(CALLS), 0, 2, 3]:
            time_.skipped = n // 150 * 3600 - 3 * 3600
            facts = facts_of(n) | {"answer": "billing" if n % 2 else "tech"}
            made = scenario.decide("billing", facts=facts, subject=n, workspace=workspace_of(n))
            if n % 3:
                made.applied()
        time_.skipped = 0
        assert layer.flush()
        for n in range(CALLS * label):
            scenario.label(truth_of(n), subject=n, workspace=workspace_of(n))
        assert layer.flush()
        return scenario

    return traffic


def workspace_of(number):
    return ("default", "a", "b")[number % 5 % 3]


def figures(scenario, **where):
    report = scenario.layer.report(scenario, **where)
    db = scenario.layer.database
    alone = judgment_of(db, catalog.current(db, report.scenario), report.workspace)
    assert (alone.cause, alone.why[0]) == (report.cause, report.why[0])
    own = {(s.name, s.value): rounded(s.model_dump_json()) for s in report.segments}
    return report.cause, report.recorded, report.wins, report.outcomes, report.matrix, own


@pytest.mark.parametrize(
    ("empty_url", "settings"),
    [
        *((kind, {}) for kind in ("sqlite", "postgresql", "mariadb")),
        ("sqlite", {"mode": "ACTIVE"}),
        ("sqlite", {"costs": {"billing": {"tech": 5}}}),
    ],
    indirect=["empty_url"],
)
def test_reports_are_as_with_a_cell_for_each_combination(traffic, monkeypatch, settings):
    since = datetime.now(UTC) - timedelta(hours=2)  # Part of an hour is read from its records.
    apart = traffic("APART", **settings)
    monkeypatch.setattr(segments, "_MOST_TIMES_THE_SUM", 1000)
    together = traffic("TOGETHER", **settings)
    assert figures(apart, workspace=None)[0] == "SEGMENT_WORSE"
    for where in ({"workspace": None}, {"workspace": "a"}, {}, {"since": since}):
        assert figures(apart, **where) == figures(together, **where)
    records = list(apart.layer.records(apart, workspace=None))
    assert len(records) == CALLS + 3
    for record in records:
        assert record.segments == {k: str(v) for k, v in facts_of(int(record.subject)).items()}


def test_cells_grow_with_the_sum_of_the_segments(make_layer):
    layer = make_layer(segments=NAMES)
    scenario, random = layer.scenario("S", TEAM, rule=lambda request: "tech"), Random(0)
    for _ in range(2000):
        scenario.decide("tech", facts={name: random.randrange(100) for name in NAMES})
    assert layer.flush()
    assert layer.database.column(select(func.count()).select_from(tables.cell))[0] < 310
    assert sum(one.recorded for one in layer.report(scenario).segments) == 3 * 2000


def test_a_rewrite_fails_only_in_the_segments_in_which_it_differed(make_layer):
    layer = make_layer(margin=0.2, segments=["x", "y"])
    compare = layer.compare(lambda n, x, y: n + (n == 283), name="S")
    function = compare(lambda n, x, y: n)
    for n in range(300):
        function(n, n % 10, n // 10 % 10)
    assert layer.flush()
    found = layer.report("S").segments
    assert len(found) == 20
    assert {(s.name, s.value) for s in found if s.verdict != "PASS"} == {("x", "3"), ("y", "8")}


@on("sqlite", "postgresql", "mariadb")
def test_release_0_1_0_reads_and_labels_such_records(traffic, database_url, tmp_path):
    old = first_release(tmp_path / "first")
    ours, theirs = traffic("OURS"), traffic("THEIRS", label=False)
    rows = (f"{n},{workspace_of(n)},{truth_of(n)}\n" for n in range(CALLS))
    (tmp_path / "labels.csv").write_text("subject,workspace,label\n" + "".join(rows))
    finish(run(old, database_url, "-m", "decision", "label", "THEIRS", tmp_path / "labels.csv"))

    def behind():
        with ours.layer.database.read() as connection:
            return hours_behind(connection, counting_cells("THEIRS", facets=None))

    assert behind()
    for _ in ("worked out as it is read", "stored"):
        for workspace in (None, "a"):
            assert figures(theirs, workspace=workspace) == figures(ours, workspace=workspace)
        theirs.layer.purge()
    assert not behind()

    read = json.loads(
        finish(run(old, database_url, "-m", "decision", "report", "OURS", "--json"))[0]
    )
    report = ours.layer.report(ours, workspace=read["workspace"])
    assert (read["cause"], read["recorded"]) == (report.cause, report.recorded)
    assert Counter((s["name"], s["value"], s["recorded"], s["wins"]) for s in read["segments"]) == (
        Counter((s.name, s.value, s.recorded, s.wins) for s in report.segments)
    )
