"""Several people at once, on each database."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision import Score
from decision.core.clock import Clock
from decision.dashboard import Viewer
from decision.dashboard.answers import Answers
from decision.evidence import reviewers
from decision.rollout.audit import trail
from tests.support.dashboards import client_of
from tests.support.trials import NAME, Desk

API = f"/api/scenarios/{NAME}"


def people(desk, *names, **limits):
    return [client_of(desk.layer, Viewer(name, **limits)) for name in names]


def draw(client, query=""):
    return client.post(f"{API}/review{query}").json()


def label(client, change, value, **more):
    return client.post(f"{API}/labels", json={"id": change["id"], "label": value, **more})


def test_two_reviewers_at_once_share_only_the_second_reviews(make_layer, database_url):
    desk = Desk(make_layer, database_url=database_url)
    desk.send(60, "tech")
    desk.flush()

    def review(client):
        seen = []
        while change := draw(client):
            assert label(client, change, "tech").json()["conflict"] is False
            seen.append(change["id"])
        return seen

    with ThreadPoolExecutor(2) as pool:
        adas, bos = pool.map(review, people(desk, "ada", "bo"))
    report = desk.report()
    assert len(adas) == len(set(adas)) and len(bos) == len(set(bos))
    assert len({*adas, *bos}) == report.wins == 60
    assert len(set(adas) & set(bos)) == report.reviewers.pairs == report.reviewers.agreed < 20


def test_a_late_answer_is_a_conflict_and_replaces_nothing(make_layer, database_url):
    ahead_s = [0]
    clock = Clock(lambda: time.time() + ahead_s[0])
    desk = Desk(make_layer, database_url=database_url, clock=clock)
    desk.send(1, "tech")
    desk.flush()
    ada, bo, lead = people(desk, "ada", "bo", "lead")
    change = draw(ada)
    assert draw(bo) is None
    ahead_s[0] = 16 * 60
    assert draw(bo)["id"] == change["id"]
    label(bo, change, "tech")
    assert label(ada, change, "billing").json()["conflict"] is True
    report = desk.report()
    assert (report.labelled, report.reviewers.conflicts) == (0, 1) and draw(lead) is None
    assert label(lead, change, "tech", replaces=None).is_success
    assert label(ada, change, "billing", replaces=None).status_code == 409
    report = desk.report()
    assert (report.evidence.sampled.wins, report.reviewers.conflicts) == (1, 0)


def test_of_several_who_saw_one_state_one_changes_it(make_layer, database_url):
    desk = Desk(make_layer, database_url=database_url)
    desk.earn_a_pass()
    clients = people(desk, "ada", "bo", "cy", "di")

    def all_at_once(action, **more):
        body = {"reason": "x", "revision": clients[0].get(f"{API}/status").json()["revision"]}
        with ThreadPoolExecutor(4) as pool:
            replies = pool.map(lambda one: one.post(f"{API}/{action}", json=body | more), clients)
            return sorted(reply.status_code for reply in replies)

    assert all_at_once("rollout", percent=25) == [200, 409, 409, 409]
    assert all_at_once("rollback") == all_at_once("kill") == [200] * 4
    assert all_at_once("resume") == [200, 409, 409, 409]
    assert len(trail(desk.db)) == 10 and "rolled it back" in desk.report().state.warning


def test_about_a_tenth_of_the_draws_go_to_a_second_reviewer(desk):
    desk.send(150, "tech")
    desk.flush()
    ada, bo = people(desk, "ada", "bo")
    for client in (ada, bo):
        while change := draw(client):
            label(client, change, "tech")
    assert 2 <= desk.report().reviewers.pairs <= 33


def test_the_report_warns_when_reviewers_seldom_agree(desk, monkeypatch):
    monkeypatch.setattr(reviewers, "_SECOND_REVIEW_EVERY", 1)
    desk.send(40, "tech")
    desk.flush()
    ada, bo = people(desk, "ada", "bo")
    for second in ["tech"] * 3 + ["billing"] * 2:
        assert desk.report().reviewers.warning is None
        label(ada, draw(ada), "tech")
        label(bo, draw(bo), second)
    assert "agreed on only 3 of the 5" in desk.cli("report", NAME).stdout
    assert "agreed on only 3 of the 5" in ada.get(f"/scenarios/{NAME}").text


def test_a_skipped_change_goes_to_a_colleague(desk):
    desk.send(20, "tech")
    desk.flush()
    ada, bo = people(desk, "ada", "bo")
    skipped = draw(ada)
    assert draw(ada, f"?after={skipped['cursor']}")["id"] != skipped["id"]
    assert draw(bo)["id"] == skipped["id"]


def test_a_tenants_reviewer_draws_at_random_from_their_own(desk):
    desk.send(20, "tech", workspace="acme")
    desk.send(200, "tech")
    desk.flush()
    draw(*people(desk, "lead"))
    change = draw(*people(desk, "ada", workspaces=["acme"]))
    assert (change["workspace"], change["sampled"]) == ("acme", True)


@pytest.mark.parametrize("high", [1, 100, 10_000])
@given(st.floats(0, 1), st.floats(0, 1), st.integers(0, 3))
def test_two_scores_are_shown_apart_and_with_the_same_decimals(high, one, other, decimals):
    class Record:
        baseline, effective = round(one * high, decimals), other * high

    answers = Answers(Record, Score("Risk?", 0, high))
    shown = [answers.shown(code) for code in answers.sides]
    assert len(set(shown)) == len(shown) and len({len(s.partition(".")[2]) for s in shown}) == 1
    for text, code in zip(shown, answers.sides, strict=True):
        assert abs(float(text) - float(code)) <= high / 20 + 1e-9
