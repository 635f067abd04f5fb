"""Reports and verdicts where several candidates run side by side."""

import json
import random
from functools import cache
from itertools import pairwise
from math import prod
from pathlib import Path

import pytest

from decision import InputError, Score
from decision.evidence import duel
from decision.evidence.duel import judge_against
from decision.evidence.gain import RISK, Results, Trial, gain_of
from decision.store import catalog
from decision.store.write.risks import risk_shares
from tests.support.layers import MovableClock
from tests.support.leagues import League
from tests.support.trials import NAME


@pytest.fixture
def league(make_layer):
    """v2 is the best, main is better than the legacy code, and v3 is worse."""
    league = League(make_layer)
    league.send(100, v2_cost=2000)
    league.send(40, "tech", main="tech", v2="tech", v2_cost=2000)
    league.send(40, "sales", v2="sales", v2_cost=2000)
    league.send(40, v3="tech", v2_cost=2000)
    league.label()
    return league


def against(league, name, champion="main"):
    return judge_against(league.db, league.declared(name), league.declared(champion))


def test_the_league_table_has_every_candidate_best_first(league):
    report = league.report()

    table = [(one.name, one.verdict, one.cost.per_1000_decisions) for one in report.candidates]
    assert table == [("v2", "PASS", 2), ("main", "PASS", 0), ("v3", "FAIL", 0)]
    assert (report.candidate, report.eligible, report.changed, report.cost.total) == (
        "main",
        220,
        40,
        0,
    )
    assert len(report.versions) == 1
    for line in report.candidates:
        own = league.report(line.name)
        assert (own.version, own.gain, own.eligible) == (line.version, line.gain, 220)
        assert own.latency == line.latency and line.latency.sample == 220
    with pytest.raises(InputError, match="did you mean 'v2'"):
        league.report("V2")


def test_commands_take_a_candidate(league):
    assert [league.cli("gate", NAME, "--candidate", v).exit_code for v in ("v2", "v3")] == [0, 1]
    shown = league.cli("report", NAME, "--candidate", "v2").stdout
    assert f"decision rollout {NAME} --percent 10 --candidate v2" in shown
    assert [line.split()[0] for line in shown.splitlines() if line.endswith(" ms")][-3:] == [
        "v2",
        "main",
        "v3",
    ]
    assert (
        json.loads(league.cli("report", NAME, "--candidate", "v3", "--json").stdout)["losses"] == 40
    )
    calibrated = json.loads(league.cli("calibrate", NAME, "--candidate", "v2", "--json").stdout)
    assert calibrated["version"] == league.declared("v2").version
    league.cli("export", NAME, "--candidate", "v3", "-o", "v3.jsonl")
    rows = map(json.loads, Path("v3.jsonl").read_text().splitlines())
    assert [row["candidate"] for row in rows] == ["v3"] * 220


def test_adding_removing_and_promoting_leave_each_ones_evidence_alone(make_layer, league):
    before = {one.name: (one.version, one.gain) for one in league.report().candidates}

    changed = League(make_layer, ["v2", "v4", "v5"]).report()
    promoted = League(make_layer, [], main="v2").report()

    after = {one.name: (one.version, one.gain) for one in changed.candidates}
    assert after.keys() == {"main", "v2", "v4", "v5"}
    assert (after["main"], after["v2"]) == (before["main"], before["v2"])
    assert (promoted.version, promoted.gain) == before["v2"]
    assert promoted.eligible == 220


@pytest.mark.parametrize("began_alone", [False, True])
def test_of_nine_that_equal_the_baseline_any_passes_in_at_most_5_percent_of_runs(
    make_layer, began_alone
):
    names = [f"v{n}" for n in range(2, 10)]
    if began_alone:
        League(make_layer, []).declared()
    league = League(make_layer, names)
    shares = [league.declared(name).risk_share for name in ("main", *names)]

    @cache
    def never_passes(risk):
        """The exact chance, with a look after every label."""
        chances, wins = [1.0], 0
        for n in range(1, 601):
            while wins <= n and not passes(wins, n, risk):
                wins += 1
            chances = [(one + other) / 2 for one, other in pairwise([0, *chances, 0])][:wins]
        return sum(chances)

    def passes(wins, n, risk):
        return gain_of(Trial(10**6, 10**5, sampled=Results(wins, 0, n - wins)), risk).low > 0

    assert prod(never_passes(RISK * share) for share in shares) >= 0.95 > never_passes(RISK) ** 9


@pytest.mark.parametrize("subject", [None, "repeated"])
def test_labels_that_would_pass_one_candidate_do_not_pass_one_of_nine(
    make_layer, tmp_path, subject
):
    verdicts = []
    for others in (0, 8):
        url = f"sqlite:///{tmp_path}/{others}.db"
        league = League(make_layer, [f"v{n}" for n in range(others)], database_url=url)
        for unit in range(10):
            for call in range(5 if subject else 1):
                league.send(1, "tech", main="tech", call=call, subject=f"u{unit}")
        league.label()
        verdicts.append(league.report().verdict)

    assert verdicts == ["PASS", "INSUFFICIENT"]


def test_shares_of_the_risk_never_add_up_to_more_than_all_of_it():
    rng = random.Random(2)
    for _ in range(200):
        shares = [None]
        while (room := 9 - len(shares)) > 0:
            new = rng.randint(1, room)
            grown = risk_shares([*shares, *[None] * new], [False] * len(shares) + [True] * new)
            assert grown[: len(shares)] == shares
            shares = grown
        assert sum(shares[1:]) < 0.4


def test_one_that_beats_the_legacy_code_can_lose_to_the_champion(make_layer, database_url):
    league = League(make_layer, ["v2"], database_url=database_url)
    league.send(120)
    league.send(40, "tech", main="tech", v2="tech")
    league.send(40, "sales", main="sales")
    league.label()

    lost, won = against(league, "v2"), against(league, "main", "v2")

    assert league.report("v2").verdict == "PASS"
    assert (lost.verdict, lost.gain.estimate) == ("FAIL", pytest.approx(-0.2))
    assert lost.why[0].startswith("v2 is worse than main")
    assert (won.verdict, won.evidence.observations, won.evidence.changes) == ("PASS", 200, 40)


def test_a_sample_of_the_challengers_changes_says_nothing_of_those_it_leaves_out(make_layer):
    league = League(make_layer, ["v2"])
    for _ in range(100):
        league.send(1, "tech", v2="tech")
        league.send(2, "sales", main="sales")
    league.label(league.draw(60, "v2", alone=True))

    assert (league.report("v2").verdict, against(league, "v2").verdict) == ("PASS", "INSUFFICIENT")
    league.label(league.draw(150, "main", alone=True))
    assert against(league, "v2").gain.estimate == pytest.approx(-1 / 3)


@pytest.mark.parametrize("most_read", [20_000, 100])
def test_the_queues_labels_settle_a_challenger_against_the_champion(
    make_layer, monkeypatch, most_read
):
    monkeypatch.setattr(duel, "MOST_READ", most_read)
    monkeypatch.setattr(duel, "_UNCHANGED_SAMPLE", most_read)
    league = League(make_layer, ["v2"])
    for _ in range(100):
        league.send(10)
        league.send(4, "tech", main="tech", v2="tech")
        league.send(5, "billing", main="sales")
        league.send(1, "billing", v2="sales")
    league.label(league.draw(200))

    judgment = against(league, "v2")

    assert judgment.verdict == "PASS"
    assert judgment.gain.low < 0.2 < judgment.gain.high
    assert judgment.gain.estimate == pytest.approx(0.2, abs=0.1)


def test_a_duel_looks_back_only_as_far_as_it_can_read_quickly(make_layer, monkeypatch):
    time_ = MovableClock()
    league = League(make_layer, ["v2"], clock=time_.clock)
    for hours_ago, truth in ((6, "sales"), (4, "tech"), (2, "tech")):
        time_.skipped = -3600 * hours_ago
        league.send(40, truth, main="sales", v2="tech")
    time_.skipped = 0
    league.label()

    assert against(league, "v2").evidence.changes == 120
    monkeypatch.setattr(duel, "_MOST", duel._MOST._replace(labelled_changes=79))
    latest = against(league, "v2")
    assert (latest.verdict, latest.evidence.changes, latest.gain.estimate) == ("PASS", 80, 1)


def test_scores_are_judged_against_the_champions(make_layer):
    league = League(make_layer, ["v2"], question=Score("How much?", 0, 10, tolerance=0.5))
    league.send(40, 7, baseline=2, main=5, v2=7)
    league.label()

    assert against(league, "v2").verdict == "PASS"


def test_candidates_that_never_saw_the_same_call_have_nothing_to_be_judged_on(make_layer):
    first = League(make_layer, [], margin=0.05)
    first.send(300)
    second = League(make_layer, [], main="v2", margin=0.05)
    second.send(300)

    assert first.layer.flush()
    both = League(make_layer, ["v2"], margin=0.05)
    assert second.layer.flush()
    assert against(both, "v2").cause == "NO_RECORDS"


def test_a_rewrite_that_lacks_the_champions_fix_fails_against_it(make_layer):
    layer = make_layer(margin=0.1)
    price = layer.compare(abs, name=NAME, challengers={"v2": lambda n: +n})(lambda n: n)
    for n in range(60):
        price(n)
    price.scenario.label("candidate", id=price.decide(-1).id)
    assert layer.flush()
    main, v2 = (catalog.named(layer.database, NAME, name) for name in ("main", "v2"))

    assert layer.report(NAME, candidate="v2").verdict == "PASS"
    assert judge_against(layer.database, v2, main).verdict == "FAIL"
    assert judge_against(layer.database, main, v2).verdict == "PASS"
