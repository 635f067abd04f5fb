import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from sqlalchemy import make_url

from decision import InputError
from decision.core.clock import Clock, to_micros
from decision.store.read.counts import read_counts
from decision.store.read.records import RecordFilter, iter_records
from decision.store.tallies import Result
from tests.support.layers import TEAM, MovableClock, stored_reasons, stored_records

NAMES = ["Ab", "ab", "ab ", "🙂", "🙃", "it's 100%s"]


def test_subjects_and_workspaces_that_look_alike_stay_distinct(make_layer, database_url):
    layer = make_layer(database_url=database_url)
    scenario = layer.scenario("S", TEAM)
    for name in NAMES:
        scenario.decide("billing", subject=name)
        scenario.decide("billing", workspace=name, refs={"run": name})
    scenario.label("tech", subject="ab")
    scenario.label("sales", subject="🙃")
    labels = {record.subject: record.label for record in stored_records(layer)}
    assert labels == dict.fromkeys(NAMES) | {"ab": "tech", "🙃": "sales"}
    for name in NAMES:
        assert [r.refs for r in layer.records("S", workspace=name)] == [{"run": name}]


def test_times_keep_microseconds_and_utc_under_another_time_zone(
    make_layer, database_url, monkeypatch
):
    monkeypatch.setenv("PGTZ", "Asia/Kathmandu")
    url = make_url(database_url)
    if url.get_backend_name() == "mysql":
        url = url.update_query_dict({"init_command": "SET time_zone = '+05:45'"})
    moment = datetime(2031, 3, 30, 1, 2, 3, 456789, tzinfo=UTC)
    layer = make_layer(database_url=url.render_as_string(False), clock=Clock(moment.timestamp))
    layer.scenario("S", TEAM).decide("billing")
    [record] = stored_records(layer)
    assert (record.created_at, record.created_at.utcoffset()) == (moment, timedelta(0))
    local = moment.astimezone(timezone(timedelta(hours=-7)))
    assert len(list(layer.records("S", since=local))) == 1
    assert list(layer.records("S", until=local)) == []


def test_writers_that_share_cells_and_subjects_neither_deadlock_nor_miscount(
    make_layer, database_url
):
    modes = ["ACTIVE", "SHADOW"] * 3
    layers = [make_layer(database_url=database_url, mode=mode) for mode in modes]
    scenarios = [
        layer.scenario("S", TEAM, rule=lambda request: request.evidence) for layer in layers
    ]

    def traffic(index):
        rng, teams = random.Random(index), list(TEAM.options)
        for n in range(100):
            decision = scenarios[index].decide(
                rng.choice(teams),
                evidence=rng.choice(teams),
                subject=n % 40,
                workspace=["default", "a", "b", "c"][n % 4],
            )
            decision.applied()
            scenarios[index].label(rng.choice(teams), id=decision.id)
        assert layers[index].flush(60)

    with ThreadPoolExecutor(len(layers)) as threads:
        list(threads.map(traffic, range(len(layers))))
    assert stored_reasons(layers[0]) == {"PROPOSED": 600}
    tallies = Counter(
        {c.tally: c.n for c in read_counts(layers[0].database, "S", workspace=None, by=())}
    )
    records = stored_records(layers[0], workspace=None)
    distinct = len({(r.subject, r.baseline, r.proposed) for r in records})
    assert (tallies["APPLIED"], tallies["OBSERVED"]) == (300, 300)
    assert tallies["retried"] == 600 - distinct > 0
    wins = sum(r.label == r.effective != r.baseline for r in records)
    assert tallies["win"] + tallies["win.retried"] == wins > 0
    assert sum(tallies[result] for result in Result) == distinct


def test_any_filter_and_page_size_gives_what_a_plain_scan_does(make_layer, database_url):
    time_, rng, teams = MovableClock(), random.Random(1), list(TEAM.options)
    layer = make_layer(database_url=database_url, clock=time_.clock)
    scenario = layer.scenario("S", TEAM, rule=lambda request: request.evidence or None)
    for n in range(300):
        time_.skip(seconds=rng.choice([0, 0, 60, 4000]))
        workspace = rng.choice("ab")
        scenario.decide(
            rng.choice(teams),
            evidence=rng.choice([*teams, ""]),
            workspace=workspace,
            subject=n % 50,
        )
    everything = stored_records(layer, workspace=None)
    assert len(everything) == 300
    assert everything == sorted(everything, key=lambda r: (r.created_at, r.id))
    choices = {
        "workspace": ["a"],
        "baseline": teams,
        "reason": ["BASELINE"],
        "changed": [True],
        "subject": ["7"],
    }
    for _ in range(25):
        wanted = {name: rng.choice([None, None, *values]) for name, values in choices.items()}
        start, end = sorted(to_micros(r.created_at) for r in rng.sample(everything, 2))
        expected = [
            r
            for r in everything
            if start <= to_micros(r.created_at) < end
            and all(value in (None, getattr(r, name)) for name, value in wanted.items())
        ]
        which = RecordFilter(scenario="S", since_us=start, until_us=end, **wanted)
        backwards = rng.random() < 0.5
        found = iter_records(
            layer.database, which, newest_first=backwards, page_size=rng.choice([3, 50])
        )
        assert list(found) == (expected[::-1] if backwards else expected)
        counts = read_counts(
            layer.database, "S", workspace=None, since_us=start, until_us=end, by=()
        )
        in_range = sum(start <= to_micros(r.created_at) < end for r in everything)
        assert sum(c.n for c in counts if c.tally == "calls") == in_range


def test_records_are_those_of_the_last_week_by_default(make_layer):
    time_ = MovableClock()
    layer = make_layer(clock=time_.clock)
    layer.scenario("S", TEAM).decide("billing")
    time_.skip(days=8)
    assert stored_records(layer) == []
    assert len(stored_records(layer, since=datetime(2000, 1, 1))) == 1


def test_a_time_that_is_no_datetime_is_refused(make_layer):
    layer = make_layer()
    layer.scenario("S", TEAM).decide("billing")
    for read in (layer.records, layer.report):
        with pytest.raises(InputError, match="must be a datetime, not a str"):
            read("S", since="7d")


def test_an_unknown_scenario_is_an_error_with_a_suggestion(make_layer):
    layer = make_layer()
    layer.scenario("ROUTING", TEAM).decide("billing")
    with pytest.raises(InputError, match="did you mean 'ROUTING'"):
        layer.records("routng")
