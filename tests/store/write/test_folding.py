"""Old hourly counts are folded into days, and nothing that is read from them changes."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from sqlalchemy import func, select

from decision.core.clock import Clock
from decision.evidence.review import review_queue
from decision.store import catalog, tables
from decision.store.read.records import RecordFilter, iter_records
from decision.store.tallies import Result
from decision.store.write import retention, versions
from tests.compatibility.test_side_by_side import run
from tests.support.hosts import finish, on
from tests.support.layers import TEAM, rounded
from tests.support.releases import first_release

START = datetime(2025, 3, 1, tzinfo=UTC)
DAYS = 3
TEAMS = ["billing", "tech", "sales"]


class Past:
    """Three days of calls. A few hours have changes, and those of the first two days a label."""

    def __init__(self, make_layer, url, name, values, *, unreviewed=False):
        self.now = START
        clock = Clock(lambda: self.now.timestamp())
        self.layer = make_layer(database_url=url, clock=clock, segments=("x", "y"), costs="equal")
        self.scenario = self.layer.scenario(name, TEAM, rule=lambda request: request.facts["to"])
        self.db, self.name, self.unlabelled = self.layer.database, name, []
        random = Random(1)
        for n in range(DAYS * 24 * 12):
            self.now = START + timedelta(minutes=5 * n)
            old, where = random.choice(TEAMS), {"workspace": random.choice(["default", "a"])}
            new = TEAMS[TEAMS.index(old) - 1] if self.now.hour % 7 == 3 and n % 3 else old
            is_unreviewed = unreviewed and new == old and n % 12 == 5
            new = TEAMS[TEAMS.index(old) - 1] if is_unreviewed else new
            facts = {"to": new, "x": random.randrange(values), "y": random.randrange(values)}
            self.scenario.decide(old, facts=facts, subject=n, **where).applied()
            if not is_unreviewed and (n % 97 == 0 or (new != old and self.now.day < 3)):
                self.scenario.label(new, subject=n, **where)
            elif new != old:
                self.unlabelled.append((old, n, where))
        assert self.layer.flush()
        self.now += timedelta(days=40)
        # As if it had been running all along.
        declared = catalog.current(self.db, name)
        versions.declare(self.db, [(declared, clock.micros())], clock.micros())

    def report(self, **where):
        found = self.layer.report(self.scenario, **{"since": START, "workspace": None} | where)
        unlike = {"scenario", "timeline", "why", "next_step", "state", "notes"}
        unlike |= {"latency", "candidates"}
        return rounded(found.model_dump_json(exclude=unlike))

    def subjects(self, **filters):
        which = RecordFilter(scenario=self.name, workspace=None, **filters)
        return [record.subject for record in iter_records(self.db, which, page_size=5)]

    def hours_with_changes(self):
        changed = select(tables.cell.c.id).where(tables.cell.c.changed)
        hours = select(tables.count.c.hour).where(tables.count.c.cell_id.in_(changed))
        return set(self.db.column(hours))

    def rows(self):
        return self.db.column(select(func.count()).select_from(tables.count))[0]


def folded_and_not(make_layer, url, monkeypatch, values):
    plain = Past(make_layer, url, "PLAIN", values)
    with monkeypatch.context() as patch:
        patch.setattr(retention, "fold", lambda *_, **__: ())
        assert plain.layer.purge() > 700
    alone = plain.rows()
    folded = Past(make_layer, url, "FOLDED", values)
    assert folded.layer.purge() > 700
    assert folded.rows() - alone < 0.55 * alone
    return folded, plain


@pytest.mark.parametrize(
    ("empty_url", "values"),
    [("sqlite", 1), ("sqlite", 6), ("postgresql", 6), ("mariadb", 6)],
    indirect=["empty_url"],
)
def test_verdicts_records_and_late_labels_are_as_without_folding(
    make_layer, database_url, monkeypatch, values
):
    folded, plain = pair = folded_and_not(make_layer, database_url, monkeypatch, values)

    def compare():
        day = {"since": START + timedelta(days=1), "until": START + timedelta(days=2)}
        for where in ({}, {"workspace": "a"}, day):
            assert folded.report(**where) == plain.report(**where)
        morning = {"since_us": 0, "until_us": int((START.timestamp() + 11.5 * 3600) * 1e6)}
        for filters in (
            *({}, morning, {"reason": "PROPOSED"}, {"changed": False}, {"baseline": "tech"}),
            *({"results": [Result.WIN]}, {"results": [Result.BOTH]}),
        ):
            assert folded.subjects(**filters) == plain.subjects(**filters) != []

    compare()
    before = folded.report()
    assert before["verdict"] == "PASS" and before["as_of"] < "2025-03-03"
    for one in pair:
        for old, n, where in one.unlabelled[::2]:
            one.scenario.label(old, subject=n, **where)
        assert one.layer.flush()
    assert folded.report()["losses"] == 12
    compare()
    drawn = review_queue(folded.db, catalog.current(folded.db, "FOLDED"), random=Random(0))
    assert {one.subject for one in drawn} == {str(n) for _, n, _ in folded.unlabelled[1::2]}

    # A range that cuts a folded day is widened, and says so.
    cut = folded.report(since=START + timedelta(hours=30), until=START + timedelta(hours=33))
    assert (cut["since"][8:13], cut["until"][8:13], cut["recorded"]) == ("02T00", "03T00", 24 * 12)


@on("sqlite")
@pytest.mark.parametrize("values", [1, 6])
def test_changes_are_folded_too_once_their_version_has_stopped_and_their_records_are_gone(
    make_layer, database_url, values
):
    past = Past(make_layer, database_url, "S", values, unreviewed=True)
    past.layer.purge()
    before = past.report()
    assert len(past.hours_with_changes()) == DAYS * 24

    past.now += timedelta(days=8)
    now_us = int(past.now.timestamp() * 1e6)
    with past.db.write() as connection:
        connection.execute(tables.retention.update().values(declared_us=now_us))
    assert sum(retention.purge(past.db, "S", now_us=now_us, batch_size=50)) > 50
    past.now -= timedelta(days=8)
    # Six hours have labels. Around them lie four runs on each of two days, and one on the last.
    assert len(past.hours_with_changes()) == 6 + 2 * 4 + 1
    # Calibration reads records, and there are fewer.
    assert past.report() | {"calibration": None} == before | {"calibration": None}


@on("sqlite")
def test_a_pass_that_was_cut_short_and_is_run_again_moves_nothing_twice(make_layer, database_url):
    past = Past(make_layer, database_url, "S", 1)
    past.layer.purge()
    counts = select(tables.count).order_by(*tables.count.primary_key)
    once = past.db.rows(counts)
    with past.db.write() as connection:
        connection.execute(tables.scenario.update().values(folded_day=None))
    past.layer.purge()
    assert past.db.rows(counts) == once


@on("sqlite")
def test_release_0_1_0_reads_the_same_after_folding(
    make_layer, database_url, monkeypatch, tmp_path
):
    old, past = first_release(tmp_path / "first"), Past(make_layer, database_url, "S", 6)
    script = (
        "from datetime import datetime; from decision import DecisionLayer\n"
        "layer, since = DecisionLayer(), datetime(2025, 1, 1)\n"
        "report = layer.report('S', since=since, workspace=None)\n"
        "print(report.gain, report.recorded, report.matrix, report.outcomes, report.segments)\n"
        "print([record.id for record in layer.records('S', since=since, workspace=None)])"
    )
    with monkeypatch.context() as patch:
        patch.setattr(retention, "fold", lambda *_, **__: ())
        past.layer.purge()
    rows, read = past.rows(), finish(run(old, database_url, "-c", script))[0]
    past.layer.purge()
    assert past.rows() < rows
    assert " 864 " in read and finish(run(old, database_url, "-c", script))[0] == read
