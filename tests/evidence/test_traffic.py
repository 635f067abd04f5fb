"""Traffic as it really comes. Each right value is worked out from the truth that was generated."""

import random
import subprocess
import sys
from itertools import count, islice

import pytest

from decision import Boolean, Score
from decision.core.clock import Clock
from decision.evidence.review import review_queue
from decision.store import catalog, tables
from tests.support.hosts import environment
from tests.support.trials import cli

NAME = "APPROVAL"
DAY = 86_400


class Shop:
    """The baseline says no. A change is a yes, and wins if its truth is yes."""

    def __init__(self, make_layer, seed=0, *, tick=0.001, name=NAME, **settings):
        self.rng, self.now, self.tick, self.name = random.Random(seed), 1_800_000_000.0, tick, name
        settings = {"queue_capacity": 50_000, "costs": "equal"} | settings
        self.layer = make_layer(clock=Clock(lambda: self.now), **settings)
        self.scenario = self.layer.scenario(
            name, Boolean("Approve?"), rule=lambda request: request.facts["changed"]
        )
        self.truth, self.calls, self.net, self._numbers = {}, 0, 0, count()
        assert self.layer.ready()

    def send(self, calls, share, win, **given):
        """The ids of the changes."""
        changes = []
        for _ in range(calls):
            self.now += self.tick
            changed, number = self.rng.random() < share, next(self._numbers)
            facts = {"changed": changed, "number": number}
            id_ = self.scenario.decide(False, facts=facts, **{"subject": number} | given).id
            self.calls += 1
            if changed:
                changes.append(id_)
                self.truth[id_] = self.rng.random() < win
                self.net += 1 if self.truth[id_] else -1
        return changes

    @property
    def gain(self):
        return self.net / self.calls

    def label(self, ids, **options):
        for id_ in ids:
            self.scenario.label(self.truth[id_], id=id_, **options)

    def draw(self, size, **options):
        assert self.layer.flush()
        db, clock = self.layer.database, Clock(lambda: self.now)
        queue = review_queue(
            db, catalog.current(db, self.name), random=self.rng, clock=clock, **options
        )
        return [one.id for one in islice(queue, size)]

    def review(self, size, **options):
        self.label(self.draw(size, **options))

    def report(self):
        assert self.layer.flush()
        return self.layer.report(self.name, workspace=None)


def holds(report, gain):
    return report.gain.low <= gain <= report.gain.high


# All within one hour, all at one instant, and spread over days.
any_pace = pytest.mark.parametrize("tick", [0.001, 0, 120])


def test_a_score_that_drifts_within_its_tolerance_is_judged_by_what_would_be_served(make_layer):
    layer, rng, net = make_layer(), random.Random(1), 0
    question = Score("Days?", 0, 1000, tolerance=5)
    scenario = layer.scenario(NAME, question, rule=lambda request: request.facts["answer"])
    for _ in range(1000):
        truth, outlier = rng.uniform(100, 900), rng.random() < 0.03
        baseline = truth + (50 if outlier else rng.gauss(0, 3))
        answer = truth if outlier else baseline + 4
        scenario.label(truth, id=scenario.decide(baseline, facts={"answer": answer}).id)
        net += (abs(answer - truth) <= 5) - (abs(baseline - truth) <= 5)
    assert layer.flush()
    report = layer.report(NAME)
    assert report.verdict == "FAIL" and report.gain.estimate == pytest.approx(net / 1000)
    ties = report.evidence.ordinary
    neither = ties.ties - ties.both_right
    assert ties.both_right > 400
    assert f"{ties.both_right} where both were right, {neither} where neither" in report.why[1]
    shown = cli("report", NAME, "--database-url", layer.settings.database_url).output
    assert "100–200 → 100–200" in shown


def test_rounding_noise_in_a_refactor_needs_no_labels(make_layer):
    layer = make_layer(margin=0.01)
    question = Score("Price?", 0, 1000, tolerance=0.01)
    scenario = layer.scenario(NAME, question, rule=lambda request: request.baseline / 3 * 3 + 1e-9)
    for number in range(900):
        scenario.decide(number * 1.1)
    assert layer.flush()
    assert (layer.report(NAME).verdict, layer.report(NAME).changed) == ("PASS", 0)


@pytest.mark.parametrize("refs", [None, {"attempt": 0}, {"attempt": 1}])
def test_the_different_decisions_of_one_subject_all_count(make_layer, refs):
    shop = Shop(make_layer)
    for user in range(100):
        for win in (0.2, 0.2, 0.2, 0.2, 1):
            shop.label(shop.send(1, 0.8, win, subject=user, refs=refs))
    report = shop.report()
    assert (report.retried, report.verdict) == (0, "FAIL")
    assert report.gain.estimate == pytest.approx(shop.gain)


def test_a_retry_is_a_later_attempt_or_the_same_input(make_layer, database_url):
    layer = make_layer(database_url=database_url)
    scenario = layer.scenario(NAME, Boolean("Approve?"), rule=lambda request: True)

    def retried(subject, *calls):
        before = layer.report(NAME).retried
        for amount, attempt in calls:
            facts, refs = {"amount": amount}, {"attempt": attempt}
            scenario.decide(False, facts=facts, subject=subject, refs=refs)
            assert len(calls) > 9 or layer.flush()
        assert layer.flush()
        return layer.report(NAME).retried - before

    assert layer.ready() and layer.flush()
    assert retried("the same input", (1, None), (2, None), (1, None)) == 1
    assert retried("attempts", (1, 0), (2, 1), (3, 2)) == 2
    assert retried("no first attempt", (1, None), (2, 2)) == 1
    assert retried("delivered twice", (1, 0), (1, 0)) == 1
    assert retried("one of three again", (1, 1), (2, 1), (3, 1), (4, 2), (5, 1)) == 1
    assert retried("many", *((n, 0) for n in range(80)), (79, 1)) == 1


def test_the_store_alone_cannot_confirm_a_guess_at_the_input():
    code = "from decision.runtime.evaluation.inputs import input_key; print(input_key(('pin', 7)))"
    run = [sys.executable, "-c", code]
    printed = subprocess.check_output(run, env=environment("", PYTHONHASHSEED="0"))
    assert int(printed) != int(
        subprocess.check_output(run, env=environment("", PYTHONHASHSEED="0"))
    )


@pytest.mark.parametrize("key", ["unit", "subject"])
@pytest.mark.parametrize("sampled", [False, True])
def test_a_few_busy_customers_cannot_buy_a_pass(make_layer, key, sampled):
    shop = Shop(make_layer)
    for customer in shop.rng.choices(range(60), [1 / n**1.5 for n in range(1, 61)], k=500):
        shop.send(1, 1, customer % 2 == 0, **{key: customer})
    shop.review(300) if sampled else shop.label(shop.truth)
    report = shop.report()
    assert shop.gain > 0.05 and report.gain.estimate > 0
    assert (report.verdict, report.cause) == ("INSUFFICIENT", "FEW_UNITS")
    assert report.gain.low < 0


def test_a_candidate_that_is_better_for_each_customer_passes_on_few_of_them(
    make_layer, database_url
):
    shop = Shop(make_layer, database_url=database_url)
    for customer in range(25):
        shop.label(shop.send(20, 1, 0.75, unit=f"{customer}@example.com"))
    assert shop.report().verdict == "PASS"
    for id_ in [*shop.truth][100:]:
        shop.scenario.label(not shop.truth[id_], id=id_)
        shop.scenario.label(shop.truth[id_], id=id_)
    assert shop.report().verdict == "PASS"


@any_pace
@pytest.mark.parametrize("by_queue", [True, False])
def test_early_labels_do_not_speak_for_traffic_that_came_later(make_layer, tick, by_queue):
    shop = Shop(make_layer, tick=tick)
    early = shop.send(1200, 0.1, 0.85)
    shop.review(80) if by_queue else shop.label(shop.rng.sample(early, 80), sampled=True)
    first, then = shop.report(), shop.now
    assert first.verdict == "PASS" and holds(first, shop.gain)
    shop.send(3000, 0.3, 0.2)
    stale = shop.report()
    assert (stale.verdict, stale.cause) == ("INSUFFICIENT", "STALE") and stale.labels_needed
    assert holds(stale, shop.gain) and stale.gain.estimate < first.gain.estimate
    assert then - 3 * 3600 <= stale.as_of.timestamp() <= then
    shop.review(100)
    assert shop.report().verdict == "FAIL" and holds(shop.report(), shop.gain)


@any_pace
def test_a_pass_is_stale_once_it_makes_as_many_changes_of_another_kind(
    make_layer, database_url, tick
):
    shop = Shop(make_layer, tick=tick, database_url=database_url)
    shop.label(shop.send(60, 1, 0.9))
    assert shop.report().verdict == "PASS"
    for number in range(200):
        shop.now += tick
        shop.scenario.decide(True, facts={"changed": False, "number": number})
    report = shop.report()
    assert report.cause == "STALE" and "true → false made up 0.0%" in report.why[0]


def test_a_pass_from_its_first_minutes_stands_through_days_with_no_label(make_layer):
    shop = Shop(make_layer)
    shop.label(shop.send(30, 1, 0.95))
    shop.send(100, 1, 0.95)
    shop.tick = 200
    shop.send(1500, 1, 0.95)
    assert shop.report().verdict == "PASS"


def test_a_pass_stands_through_a_night_with_more_changes(make_layer):
    shop = Shop(make_layer, tick=DAY / 500)
    shop.label(shop.send(1500, 0.1, 0.8))
    shop.send(170, 0.31, 0.8)
    assert shop.report().verdict == "PASS"


def test_fresh_labels_renew_a_stale_pass(make_layer):
    shop = Shop(make_layer)
    shop.send(1000, 0.1, 0.9)
    shop.review(40)
    later = shop.send(2000, 0.4, 0.9)
    assert shop.report().cause == "STALE"
    drawn = shop.draw(30)
    assert set(drawn) <= set(later)
    shop.label(drawn)
    assert shop.report().verdict == "PASS"


@pytest.mark.parametrize("by_queue", [True, False])
def test_daily_draws_do_not_overweight_old_records(make_layer, by_queue):
    shop, drawn = Shop(make_layer, tick=DAY / 300), set()
    for day in range(12):
        shop.send(300, 0.5, 0.95 if day < 3 else 0.25)
        if by_queue:
            shop.review(20)
        else:
            drawn |= set(fresh := shop.rng.sample(sorted(shop.truth.keys() - drawn), 20))
            shop.label(fresh, sampled=True)
    report = shop.report()
    assert shop.gain < -0.05 and report.verdict != "PASS"
    assert report.gain.estimate == pytest.approx(shop.gain, abs=0.07)


def test_labels_that_show_a_turn_end_a_pass_that_the_whole_history_would_give(make_layer):
    shop = Shop(make_layer, tick=DAY / 100)
    shop.label(shop.send(1500, 0.5, 0.9))
    shop.label(shop.send(100, 0.5, 0.1))
    report = shop.report()
    assert shop.gain > 0.3 and (report.verdict, report.cause) == ("INSUFFICIENT", "STALE")


@any_pace
@pytest.mark.parametrize("labels", ["all", "drawn"])
def test_a_pass_stands_through_calls_and_draws_that_have_no_label(make_layer, tick, labels):
    shop = Shop(make_layer, tick=tick)
    changes = shop.send(300, 0.3, 0.9)
    shop.label(changes) if labels == "all" else shop.review(25)
    first = shop.report()
    assert first.verdict == "PASS"
    shop.send(1500, 0.3, 0.9)
    assert shop.report().verdict == "PASS" and "as of" in shop.report().why[1]
    drawn = shop.draw(80)
    assert shop.report().verdict == "PASS"
    shop.label(drawn[-3:])
    last = shop.report()
    assert last.verdict == "PASS" and last.gain.estimate == pytest.approx(shop.gain, abs=0.08)
    assert last.timeline[-1].low == last.gain.low
    shop.scenario.rollout(50, reason="it stands")


def test_a_pass_stands_through_one_more_draw_and_a_loss_but_not_through_many(
    make_layer, database_url
):
    shop = Shop(make_layer, database_url=database_url)
    shop.send(400, 1, 1)
    while shop.report().verdict != "PASS":
        shop.review(1)
    [one] = shop.draw(1)
    assert shop.report().verdict == "PASS"
    shop.scenario.label(False, id=one)
    assert shop.report().verdict == "PASS"
    for id_ in shop.draw(6):
        shop.scenario.label(False, id=id_)
    assert shop.report().verdict == "INSUFFICIENT"


def test_a_sample_that_is_handed_in_with_its_wins_first_gives_no_pass(make_layer):
    shop = Shop(make_layer)
    sample = shop.rng.sample(shop.send(600, 1, 0.5), 100)
    shop.label(sorted(sample, key=shop.truth.get, reverse=True), sampled=True)
    assert shop.report().verdict == "INSUFFICIENT"


@pytest.mark.parametrize(("win", "verdict"), [(0.8, "PASS"), (0.2, "FAIL")])
def test_labels_that_come_a_week_late_delay_the_verdict_by_a_week(make_layer, win, verdict):
    def first_day(late):
        shop, days = Shop(make_layer, tick=DAY / 100, name=f"LATE_{late}"), []
        for day in range(1, 30):
            days.append(shop.send(100, 0.15, win))
            if day > late:
                shop.label(days[-1 - late])
            if shop.report().verdict == verdict:
                return day
        return None

    assert first_day(7) == first_day(0) + 7


@pytest.mark.parametrize(("win", "passes"), [(0.8, True), (0.3, False)])
def test_reviewers_who_each_keep_to_a_workspace_give_a_sample_of_the_whole(
    make_layer, database_url, win, passes
):
    shop = Shop(make_layer, database_url=database_url)
    for _ in range(10):
        for workspace, calls, own in (("a", 6, 0.9), ("b", 6, 0.9), ("large", 100, win)):
            shop.send(calls, 0.8, own, workspace=workspace)
    for workspace in "ab":
        shop.review(35, workspace=workspace)
    assert shop.report().verdict == "INSUFFICIENT"
    assert any("No draw speaks for" in sentence for sentence in shop.report().why)
    shop.review(40, workspace="large")
    report = shop.report()
    assert (report.verdict == "PASS") is passes and holds(report, shop.gain)


def test_a_sample_of_your_own_from_one_workspace_speaks_for_no_other(make_layer):
    shop, own = Shop(make_layer), []
    for _ in range(100):
        own += shop.send(3, 1, 0.9, workspace="acme")
        shop.send(6, 1, 0.1)
    shop.label(shop.rng.sample(own, 60), sampled=True)
    assert shop.report().verdict == "INSUFFICIENT" and holds(shop.report(), shop.gain)


@pytest.mark.parametrize("sampled", [False, True])
def test_served_calls_weigh_no_more_than_those_that_were_sampled(make_layer, sampled):
    shop = Shop(make_layer, sample_rate=0.1)
    shop.scenario.rollout(100, workspaces=["pilot"], reason="a pilot", force=True)
    for _ in range(100):
        shop.send(4, 1, 0.95, workspace="pilot")
        shop.send(40, 1, 0.2)
    assert shop.layer.flush()
    shop.review(300) if sampled else shop.label(
        one.id for one in shop.layer.records(NAME, workspace=None)
    )
    report = shop.report()
    assert report.verdict == "FAIL" and (sampled or report.wins > report.losses)
    assert report.gain.estimate == pytest.approx(shop.gain, abs=0.25)


@pytest.mark.parametrize("sampled", [False, True])
def test_a_burst_that_was_sampled_thinly_does_not_hold_up_a_clear_pass(make_layer, sampled):
    shop, burst = Shop(make_layer), Shop(make_layer, sample_rate=1 / 64)
    changes = shop.send(1500, 0.5, 0.9)
    burst.now, burst._numbers = shop.now, count(10_000)
    while burst.report().recorded == 1500:
        burst.send(10, 0, 0)
    shop.review(30) if sampled else shop.label(changes)
    assert shop.report().verdict == "PASS"


def test_scores_that_0_1_0_took_for_unchanged_give_no_pass(make_layer, monkeypatch):
    layer = make_layer(margin=0.05)
    question = Score("Days?", 0, 100, tolerance=5)
    scenario = layer.scenario(NAME, question, rule=lambda request: request.baseline + 4)
    with monkeypatch.context() as old_release:
        old_release.setattr(Score, "same", Score.agree)
        for number in range(200):
            scenario.decide(number % 90)
        assert layer.flush() and layer.report(NAME).verdict == "PASS"
    report = layer.report(NAME)
    assert (report.cause, report.recorded) == ("STALE", 200) and "0.1.0" in report.why[0]


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_traffic_and_labels_gives_a_report_that_agrees_with_itself(make_layer, seed):
    margin = [0, 0.05][seed % 2]
    shop = Shop(make_layer, seed, margin=margin, sample_rate=[1, 1, 0.5][seed % 3])
    rng = shop.rng
    for _ in range(14):
        shop.tick, workspace = rng.choice([0, 0.001, 3000]), rng.choice(["default", "a", "b"])
        given = rng.choice([{}, {"unit": rng.randrange(3)}, {"refs": {"attempt": seed}}])
        shop.send(
            rng.randrange(40), rng.random(), rng.random() ** 0.3, workspace=workspace, **given
        )
        some = rng.sample(sorted(shop.truth), min(len(shop.truth), rng.randrange(20)))
        shop.label(some, sampled=rng.random() < 0.3)
        shop.label(shop.draw(rng.randrange(8), workspace=rng.choice([None, workspace]))[1:])
        report = shop.report()
        assert -1 <= report.gain.low <= report.gain.estimate <= report.gain.high <= 1
        assert report.verdict != "PASS" or report.gain.low > -margin
        assert report.as_of is None or report.as_of.timestamp() <= shop.now + 1e-6
        assert [point.changes for point in report.timeline[-1:]] in ([], [report.evidence.changes])


def test_records_that_0_1_0_kept_from_a_sample_are_weighted_too(make_layer):
    shop = Shop(make_layer, sample_rate=0.2)
    shop.scenario.rollout(100, workspaces=["pilot"], reason="a pilot", force=True)
    shop.send(200, 1, 0.95, workspace="pilot")
    shop.send(1000, 1, 0.2)
    assert shop.layer.flush()
    shop.label(one.id for one in shop.layer.records(NAME, workspace=None))
    weighted = shop.report().gain.estimate
    with shop.layer.database.write() as connection:
        assert connection.execute(tables.cell.update().values(chance=None)).rowcount
    assert shop.report().gain.estimate == pytest.approx(weighted) and weighted < 0
