import json
import random
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks import large_store
from decision import InputError
from decision.core.clock import HOUR_US, SYSTEM_CLOCK, Clock
from decision.evidence.report import SAMPLE_SIZE, build_report, build_summary
from decision.evidence.rollup import (
    read_history,
    read_version,
    read_window,
    segments_of,
    sums_of,
    window_facets,
)
from decision.evidence.sums import counts_of, trial_of
from decision.evidence.thresholds import calibrate
from decision.rollout.report import advised
from decision.store import catalog
from decision.store.read.counts import Scope
from decision.store.read.history import Alike, HistoryReader
from decision.store.read.records import RecordFilter, iter_records
from decision.store.read.samples import labelled_proposals
from decision.store.schema import open_store
from tests.support.layers import TEAM
from tests.support.trials import NAME, Desk

TEAMS = ["billing", "tech", "sales"]


def recount(records):
    changed = [r for r in records if r.effective != r.baseline]
    return {
        "recorded": len(records),
        "reasons": Counter(r.reason for r in records),
        "outcomes": Counter(r.outcome for r in records),
        "compared": sum(r.proposed is not None for r in records),
        "agreed": sum(r.proposed == r.baseline for r in records),
        "changed": len(changed),
        "labelled": sum(r.label is not None for r in records),
        "wins": sum(r.label == r.effective for r in changed),
        "losses": sum(r.label == r.baseline for r in changed),
    }


def assert_counts(figures, records):
    expected = recount(records)
    assert {name: getattr(figures, name) for name in expected} == expected


def test_every_figure_equals_a_recount_of_the_records(make_layer, database_url):
    rng, past_the_hour = random.Random(1), time.time() % 3600
    clock = Clock(lambda: time.time() - past_the_hour)  # So that the hour does not turn meanwhile.
    desk = Desk(make_layer, database_url=database_url, segments=["plan"], clock=clock)
    for _ in range(600):
        (decision,) = desk.send(
            1,
            rng.choice([*TEAMS * 3, None]),
            baseline=rng.choice(TEAMS),
            confidence=rng.uniform(0.6, 1),
            plan=rng.choice(["free", "pro"]),
            workspace=rng.choice(["default", "acme"]),
            subject=rng.randrange(2000),
            cost=25,
        )
        if rng.random() < 0.7:
            rng.choice([decision.applied, decision.not_applied])()
        if rng.random() < 0.5:
            desk.scenario.label(rng.choice(TEAMS), id=decision.id, sampled=rng.random() < 0.5)
    desk.scenario.decide("no such team")
    desk.flush()
    middle = list(desk.layer.records(NAME))[100].created_at

    for scope in [{}, {"workspace": "acme"}, {"workspace": None}, {"since": middle}]:
        report, records = desk.report(**scope), list(desk.layer.records(NAME, **scope))
        assert_counts(report, records)
        assert report.eligible == report.recorded + sum(report.skipped.values())
        assert {(c.baseline, c.effective): c.count for c in report.matrix.cells} == Counter(
            (r.baseline, r.effective) for r in records
        )
        assert sum(c.wins for c in report.matrix.cells) == report.wins
        assert len(report.segments) == 2
        for segment in report.segments:
            assert_counts(segment, [r for r in records if r.segments["plan"] == segment.value])
        assert report.cost.total == pytest.approx(report.compared * 25e-6)
        assert report.cost.per_1000_decisions == pytest.approx(
            1000 * report.cost.total / len(records)
        )
        durations = sorted(r.duration_ms for r in records)
        assert report.latency.p50_ms == pytest.approx(durations[(len(durations) - 1) // 2])
        assert report.latency.max_ms == pytest.approx(durations[-1])
        summary = build_summary(desk.db, catalog.current(desk.db, NAME), clock=clock, **scope)
        assert dict(advised(summary, report.state)).items() <= dict(report).items()
    assert desk.report().skipped == {"INVALID_REQUEST": 1}


def test_counts_cover_a_week_and_the_verdict_the_whole_history(make_layer):
    now = [time.time() - 20 * 86_400]
    desk = Desk(make_layer, clock=Clock(lambda: now[0]))
    desk.losses(40)
    desk.flush()
    now[0] = time.time()
    desk.wins(40)
    report = desk.report()
    assert (report.recorded, report.wins, report.losses) == (40, 40, 0)
    assert (report.gain.estimate, report.verdict) == (0, "INSUFFICIENT")
    assert [(point.observations, point.estimate) for point in report.timeline] == [
        (40, -1),
        (80, 0),
    ]
    assert desk.report(since=datetime.min).recorded == 80
    assert desk.report(until=datetime.now(UTC) - timedelta(days=19)).losses == 40
    assert desk.report(since=datetime.max).recorded == 0
    with pytest.raises(InputError, match="since must be before until"):
        desk.report(since=datetime(2020, 1, 2), until=datetime(2020, 1, 1))


def test_a_large_store_is_reported_from_bounded_samples(db):
    large_store.fill(db, 21_000, workspaces=3)
    name = large_store.SCENARIO
    records = list(iter_records(db, RecordFilter(scenario=name, workspace=None)))
    report = build_report(db, name, workspace=None)
    assert_counts(report, records)
    assert report.latency.sample == SAMPLE_SIZE
    assert report.latency.max_ms == max(r.duration_ms for r in records[-SAMPLE_SIZE:])
    assert 20 < len(report.timeline) <= 42
    assert dict(report.gain).items() <= dict(report.timeline[-1]).items()
    drawn = report.evidence.sampled
    labelled = drawn.wins + drawn.losses + drawn.ties
    assert calibrate(db, name, workspace=None).labelled == labelled
    assert (report.calibration.labelled, report.calibration.representative) == (labelled, False)


def test_the_command_prints_the_same_object_and_keeps_names_as_text(make_layer):
    desk = Desk(make_layer, segments=["plan"])
    desk.earn_a_pass(workspace="[red]acme", plan="pro", cost=100)
    desk.send(3, "raise", workspace="[red]acme")
    report = desk.report(workspace="[red]acme")
    as_json = desk.cli("report", NAME, "--json", "--workspace", "[red]acme")
    assert json.loads(as_json.stdout) == report.model_dump(mode="json")
    text = desk.cli("report", NAME, "--workspace", "[red]acme").stdout
    for part in ("[red]acme", "3 PROVIDER_ERROR", "203 PENDING", "plan=pro", "PASS", "$0.02"):
        assert part in text
    assert "--all-workspaces" in desk.cli("report", NAME).stdout


def test_of_many_versions_all_are_counted_and_listed(make_layer, database_url):
    for number in range(12):
        layer = make_layer(database_url=database_url)
        scenario = layer.scenario("MANY", TEAM, rule=lambda request: "tech", version=number)
        if number != 10:
            scenario.decide("billing")
        assert layer.flush()
        if number < 11:
            layer.close(30)

    report = layer.report("MANY")

    assert (report.recorded, report.more_versions) == (11, 0)
    assert [one.name for one in report.versions] == ["11", *"9876543210"]
    assert {one.changed for one in report.versions} == {1}
    with closing(open_store(database_url)) as db:
        short = build_report(db, "MANY", most_versions=8)
    assert (short.versions, short.more_versions) == (report.versions[:8], 3)


def test_one_pass_gives_the_same_history_and_window_as_two(db):
    declared = large_store.fill(db, 1500, workspaces=2, segments=2)
    rng, now_us = random.Random(0), SYSTEM_CLOCK.micros()

    def by_segment(segments, figures):
        return {key: figures(sums) for key, sums in segments.items()}

    for workspace, hours in ((None, 300), (None, 0.3), ("tenant-1", 50), ("default", 1.5)):
        until_us = now_us - rng.randrange(50 * HOUR_US)
        scope = Scope(declared.scenario, workspace, until_us - int(hours * HOUR_US), until_us)

        history, window, facets = read_version(db, scope, declared, fully=True)

        alone = read_history(db, declared, workspace)
        assert history.whole == alone.whole
        assert by_segment(history.segments, trial_of) == by_segment(alone.segments, trial_of)
        rows = read_window(db, scope, declared.version, answers=True)
        assert counts_of(sums_of(window)) == counts_of(sums_of(rows))
        assert sum(row.cost_micros for row in window) == sum(row.cost_micros for row in rows)
        rows += window_facets(db, scope, declared.version)
        ours, theirs = segments_of(window + facets), segments_of(rows)
        assert by_segment(ours, counts_of) == by_segment(theirs, counts_of)
        assert facets or hours < 1


@pytest.mark.parametrize("most", [None, 5])
def test_the_same_draws_are_found_through_cells_as_through_labels(db, most):
    reader = HistoryReader(db, large_store.fill(db, 300), None)
    large_store.fill(db, 300, version="f" * 12, seed=1)

    draws = reader.latest_draws(most)

    assert len(draws) >= 5
    assert reader.latest_draws(most, changes=40) == draws


@pytest.mark.parametrize("workspaces", [1, 3])
def test_a_version_among_others_is_calibrated_on_all_its_own_records(db, workspaces):
    declared = large_store.fill(db, 300, workspaces=workspaces)
    large_store.fill(db, 300, workspaces=workspaces, version="f" * 12, seed=1)
    scope = Scope(declared.scenario, None, 0, SYSTEM_CLOCK.micros())
    which = RecordFilter(scenario=declared.scenario, workspace=None, version=declared.version)

    found = labelled_proposals(db, scope, declared.version, 300, None, None)

    wanted = [one.confidence for one in iter_records(db, which) if one.label and one.proposed]
    assert sorted(row[0] for row in found) == sorted(wanted) != []


def test_the_hours_of_many_kinds_of_record_are_read_together_as_they_are_alone(db):
    reader = HistoryReader(db, large_store.fill(db, 300), None)
    chances = [*(n / 10 for n in range(1, 10)), None]
    kinds = [Alike(changed, chance, None) for changed in (False, True) for chance in chances]

    together = Counter(reader.hours(kinds, by_worth=True))

    alone = Counter(row for kind in kinds for row in reader.hours([kind], by_worth=True))
    assert together == alone
    assert sum(row[2] for _, row in together if row[1] == "calls") == 300
