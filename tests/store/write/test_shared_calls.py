"""Labels, draws and outcomes of calls that several candidates saw."""

import csv
from pathlib import Path

import pytest

from decision.core import threads
from decision.core.clock import SYSTEM_CLOCK
from decision.evidence.reviewers import ReviewQueue, give_answer
from decision.evidence.verdict import judgment_of
from decision.store.read.counts import read_counts
from decision.store.write.reviews import Reviewer
from tests.support.layers import stored_records
from tests.support.leagues import League, answering
from tests.support.needs import eventually
from tests.support.trials import NAME, TEAMS, cli

NO_MAIN = {"sample_rate": 0, "challengers": {"v2": {"sample-rate": 1}, "v3": {"sample-rate": 1}}}


def labels(league):
    return [one.label for one in league.records()]


def evidence(league, name):
    return judgment_of(league.db, league.declared(name)).evidence


@pytest.mark.parametrize("settings", [{}, NO_MAIN], ids=["all", "main sampled out"])
def test_one_label_reaches_every_record_of_the_call(make_layer, database_url, settings):
    league = League(make_layer, database_url=database_url, **settings)
    label, each = league.scenario.label, 2 if settings else 3
    label("sales", subject="early")
    assert league.layer.flush()
    by_id, _, _ = (league.send(1, subject=who, v2="tech")[0] for who in ("a", "b", "early"))
    assert league.layer.flush()
    label("tech", id=by_id.id)
    label("billing", subject="b")

    assert labels(league) == ["tech"] * each + ["billing"] * each + ["sales"] * each
    label("sales", id=f"{by_id.id}.2")
    Path("labels.csv").write_text("subject,label\nb,tech\n")
    assert league.cli("label", NAME, "labels.csv").exit_code == 0
    assert labels(league) == ["sales"] * each + ["tech"] * each + ["sales"] * each
    given = evidence(league, "v2").ordinary
    assert (given.wins, given.ties, given.losses) == (1, 2, 0)


@pytest.mark.parametrize("slow", ["main", "v2"])
def test_a_slow_candidate_gets_the_label_and_the_outcome_later(make_layer, database_url, slow):
    layer, release = make_layer(database_url=database_url), threads.Event()

    def waiting(request):
        release.wait(60)

    rules = {"main": answering("main"), "v2": answering("v2"), slow: waiting}
    scenario = layer.scenario(NAME, TEAMS, rule=rules.pop("main"), challengers=rules)
    scenario.label("sales", subject="early")
    made = [scenario.decide("billing", subject=name) for name in ("early", "id", "subject")]
    scenario.label("tech", id=made[1].id)
    scenario.label("billing", subject="subject")
    for one in made:
        one.applied()
    eventually(lambda: [one.label for one in layer.records(NAME)] == ["sales", "tech", "billing"])
    release.set()

    records = stored_records(layer, NAME)
    assert [one.label for one in records] == ["sales"] * 2 + ["tech"] * 2 + ["billing"] * 2
    assert {one.outcome for one in records} == {"OBSERVED"}
    counts = read_counts(layer.database, NAME, workspace=None, by=["version"])
    assert [one.n for one in counts if one.tally == "OBSERVED"] == [3, 3]


def test_only_the_answer_that_was_served_counts_as_applied(make_layer):
    league = League(make_layer, mode="ACTIVE")
    league.send(1, main="tech")[0].applied()

    assert [one.outcome for one in league.records()] == ["APPLIED", "OBSERVED", "OBSERVED"]


def test_a_retry_replaces_each_candidates_record_and_takes_the_label(make_layer):
    league = League(make_layer)
    league.send(2, subject="a", main="tech", v2="sales")
    league.scenario.label("tech", subject="a")

    assert labels(league) == [None] * 3 + ["tech"] * 3
    assert [evidence(league, name).observations for name in ("main", "v2", "v3")] == [1, 1, 1]


def test_labels_reach_all_records_after_the_challengers_are_gone(make_layer):
    league = League(make_layer, ["v2"])
    [made] = league.send(1)
    assert league.layer.flush()
    League(make_layer, [])
    promoted = League(make_layer, [], main="v2")
    promoted.scenario.label("tech", id=made.id)

    assert labels(promoted) == ["tech", "tech"]


def test_rows_of_a_file_that_differ_on_one_call_are_a_conflict(make_layer):
    league = League(make_layer)
    [made] = league.send(1)
    Path("labels.csv").write_text(f"id,label\n{made.id},tech\n{made.id}.1,sales\n")

    assert "2 conflicts" in league.cli("label", NAME, "labels.csv").stdout
    assert labels(league) == [None] * 3


def test_a_side_that_was_right_says_nothing_of_a_third_result(make_layer):
    layer = make_layer()
    price = layer.compare(lambda n: n + 1, name=NAME, challengers={"v2": lambda n: n + 2})(
        lambda n: n
    )
    ids = [price.decide(n).id for n in range(3)]
    price.scenario.label("candidate", id=ids[0])
    price.scenario.label("baseline", id=ids[1])
    assert layer.flush()
    Path("v2.csv").write_text(f"id,label\n{ids[2]},candidate\n")
    cli("label", NAME, "v2.csv", "--candidate", "v2", "--database-url", layer.settings.database_url)

    given = [one.label for one in stored_records(layer, NAME)]
    assert given == ["candidate", None, "baseline", "baseline", None, "candidate"]
    price.scenario.label("both", id=ids[1])
    assert [one.label for one in stored_records(layer, NAME)][2:4] == ["both", None]


def test_a_hosts_sample_speaks_for_all_unless_it_holds_only_the_main_ones_changes(make_layer):
    league = League(make_layer)
    league.label([one.id for one in league.send(5, "tech", main="tech", v2="tech")], sampled=True)
    assert (evidence(league, "main").sampled.wins, evidence(league, "v2").sampled.wins) == (5, 0)

    league.label([one.id for one in league.send(4, "tech", v2="tech")], sampled=True)
    [blank] = league.send(1, v2="tech")
    Path("labels.csv").write_text(f"id,label\n{blank.id},\n")
    league.cli("label", NAME, "labels.csv", "--sampled")
    assert (evidence(league, "v2").sampled.wins, evidence(league, "v2").unanswered) == (4, 1)


def test_the_queue_gives_each_candidate_an_even_sample_and_asks_once(make_layer):
    league = League(make_layer)
    for _ in range(300):  # A draw by record would give v2 three wins for each loss.
        league.send(1, "tech", main="tech", v2="tech", v3="sales")
        league.send(1, "billing", v2="tech")
    drawn = league.draw(240)
    league.label(drawn)

    assert len({id_.partition(".")[0] for id_ in drawn}) == 240
    main, v2, v3 = (evidence(league, name) for name in ("main", "v2", "v3"))
    assert v2.sampled.wins + v2.sampled.losses == 240
    assert 100 < v2.sampled.wins == main.sampled.wins == v3.sampled.ties < 140


def test_a_draw_for_one_candidate_is_no_sample_of_another(make_layer, database_url):
    league = League(make_layer, database_url=database_url)
    league.send(20, "tech", main="tech", v2="tech")
    league.send(20, "billing", main="tech")
    league.label(league.draw(10, "v2", alone=True))

    assert (evidence(league, "main").sampled.wins, evidence(league, "main").ordinary.wins) == (
        0,
        10,
    )
    assert evidence(league, "v2").sampled.wins == 10
    assert len(league.draw(100)) == 30


def test_a_drawn_file_shows_every_answer_of_a_call_in_one_row(make_layer):
    league = League(make_layer)
    league.send(1, main="tech", v2="sales", v3="tech")
    league.cli("label", NAME, "draw.csv", "--draw", 5)

    [row] = csv.DictReader(Path("draw.csv").read_text("utf-8-sig").splitlines())
    assert (row["one"], row["other"], row["more"]) == ("billing", "sales", "tech")


def test_two_reviewers_never_hold_one_call_and_their_conflict_is_the_calls(make_layer):
    league = League(make_layer)
    league.send(1, main="tech", v2="sales")
    ann, bob = Reviewer("ann", "1"), Reviewer("bob", "2")

    assert ReviewQueue(league.db, league.declared(), None, ann, SYSTEM_CLOCK).take()
    assert not ReviewQueue(league.db, league.declared("v2"), None, bob, SYSTEM_CLOCK, True).take()
    of_main, of_v2, _ = league.records()
    assert give_answer(league.db, of_main, TEAMS, ann, "tech", SYSTEM_CLOCK)
    assert not give_answer(league.db, of_v2, TEAMS, bob, "sales", SYSTEM_CLOCK)
    assert labels(league) == [None] * 3
