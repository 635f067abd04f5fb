"""The review queue and the controls, through their forms and as JSON."""

import re

import pytest

from decision import Boolean, Choice, Score
from decision.rollout.audit import trail
from tests.support.dashboards import client_of, crawl, elements
from tests.support.trials import NAME, Desk

PAGE = f"/scenarios/{NAME}"
REVIEW = f"{PAGE}/review"


def press(client, page, **button):
    """Submits the page's form as a browser would."""
    (form,) = (form for form in elements(page, "form") if form.get("method") == "post")
    hidden = {i["name"]: i["value"] for i in elements(page, "input") if i.get("type") == "hidden"}
    return client.post(f"http://localhost{form['action']}", data=hidden | button)


def shown_id(page):
    return next((i["value"] for i in elements(page, "input") if i["name"] == "id"), None)


@pytest.fixture
def changes(desk):
    desk.send(100, "tech")
    desk.flush()


def test_reading_draws_nothing(desk, client, changes):
    crawl(client)
    client.head(REVIEW)
    assert client.get(f"/api{REVIEW}").json() is None
    assert desk.report().evidence.unanswered == 0


def test_reloading_and_resubmitting_keep_to_one_open_draw(desk, client, changes):
    first = client.post(REVIEW)
    assert {shown_id(client.request(m, REVIEW)) for m in ["GET", "POST"] * 3} == {shown_id(first)}
    following = {shown_id(press(client, first, label="tech")) for _ in range(3)}
    assert len(following - {shown_id(first), None}) == 1
    evidence = desk.report().evidence
    assert (evidence.sampled.wins, evidence.unanswered) == (1, 1)


def test_stopping_leaves_no_open_draw(desk, client, changes):
    assert shown_id(press(client, client.post(REVIEW), label="tech", stop="true")) is None
    assert desk.report().evidence.unanswered == 0


def test_the_label_that_settles_the_verdict_draws_no_more(desk, client, changes):
    page = client.post(REVIEW)
    while shown_id(page):
        page = press(client, page, label="tech")
    report = desk.report()
    assert (report.verdict, report.evidence.unanswered) == ("PASS", 0)
    assert report.labelled < 50


def test_a_skipped_change_counts_as_unanswered_and_comes_back(desk, client, changes):
    first = client.post(REVIEW)
    (skip,) = (button for button in elements(first, "button") if button.get("name") == "skip")
    second = press(client, first, skip=skip["value"])
    assert shown_id(second) not in (shown_id(first), None)
    assert desk.report().evidence.unanswered == 2
    back = press(client, second, label="tech", stop="true")
    assert shown_id(back) is None and shown_id(client.post(REVIEW)) == shown_id(first)


def test_the_page_is_the_same_whichever_side_said_what(make_layer, tmp_path):
    texts = set()
    for baseline, answer in (("billing", "tech"), ("tech", "billing")):
        desk = Desk(make_layer, database_url=f"sqlite:///{tmp_path}/{baseline}.db")
        desk.send(1, answer, baseline=baseline)
        desk.flush()
        page = client_of(desk.layer).post(REVIEW)
        text = re.sub(r'name="(id|skip)" value="\w+"', "", page.text)
        texts.add(text.split("<h2>", 1)[1].split("<footer")[0])
    assert len(texts) == 1


def test_a_slip_can_be_corrected_and_stays_a_random_label(desk, client, changes):
    first = client.post(REVIEW)
    second = press(client, first, label="billing")
    (undo,) = (a["href"] for a in elements(second, "a") if a.get("data-key") == "u")
    again = client.get(f"http://localhost{undo}")
    assert shown_id(again) == shown_id(first)
    assert shown_id(press(client, again, label="tech")) == shown_id(second)
    sampled = desk.report().evidence.sampled
    assert (sampled.wins, sampled.losses) == (1, 0)


def test_a_label_for_a_record_that_was_not_drawn_is_an_ordinary_one(desk, client):
    (decision,) = desk.send(1, "tech")
    desk.flush()
    client.post(f"/api{PAGE}/labels", json={"id": decision.id, "label": "tech"})
    evidence = desk.report().evidence
    assert (evidence.ordinary.wins, evidence.sampled.wins) == (1, 0)


@pytest.mark.parametrize(
    ("question", "answers", "good", "bad"),
    [
        (Choice("Which?", ["a", "b", "c"]), ("a", "b"), "c", "d"),
        (Boolean("Allowed?"), (True, False), False, "perhaps"),
        (Score("Risk?", 0, 10), (1, 2), 7.5, "11"),
    ],
)
def test_any_legal_answer_is_a_label_and_no_other(make_layer, question, answers, good, bad):
    desk = Desk(make_layer, question=question)
    (decision,) = desk.send(1, answers[0], baseline=answers[1])
    desk.flush()
    client = client_of(desk.layer)
    refused = press(client, client.post(REVIEW), other=bad)
    assert refused.status_code == 400 and "label: expected" in refused.text
    assert shown_id(refused) == decision.id
    assert client.post(f"/api{PAGE}/labels", json={"id": decision.id, "label": good}).is_success
    assert [record.label for record in desk.layer.records(NAME)] == [good]
    assert "Every change has a label" in client.get(REVIEW).text


def test_going_up_needs_a_pass_or_force_and_the_form_keeps_what_was_typed(desk, client):
    form = client.get(f"{PAGE}/rollout")
    refused = press(client, form, percent="25", reason="worth a try")
    assert refused.status_code == 409 and 'value="worth a try"' in refused.text
    assert trail(desk.db) == []
    press(
        client, form, percent="25", reason="worth a try", force="true", workspaces="a\r\n\r\nb\r\n"
    )
    (entry,) = trail(desk.db)
    assert (entry.action, entry.percent, entry.who) == ("forced-rollout", 25, "admin")
    assert entry.workspaces == ["a", "b"]


def test_a_rollout_is_of_the_version_that_the_form_showed(make_layer, desk, client):
    desk.earn_a_pass()
    form = client.get(f"{PAGE}/rollout")
    Desk(make_layer, version="deployed meanwhile")
    press(client, form, percent="10", reason="it passed")
    assert trail(desk.db)[0].version == desk.scenario.version


@pytest.mark.parametrize("path", [PAGE, "/fleet"])
def test_a_kill_and_its_resume_are_one_button_each(desk, client, path):
    killed = press(client, client.get(f"{path}/kill"), reason="outage")
    assert client.get(f"/api{PAGE}/status").json()["mode"] == "OFF"
    (resume,) = {a["href"] for a in elements(killed, "a") if a.get("href", "").endswith("resume")}
    press(client, client.get(f"http://localhost{resume}"), reason="over")
    assert client.get(f"/api{PAGE}/status").json()["mode"] == "SHADOW"
    assert [entry["reason"] for entry in client.get("/api/audit").json()] == ["over", "outage"]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b'{"percent": 10}', 400, "reason"),
        (b"percent=10&reason=+", 400, "reason"),
        (b'{"percent": 101, "reason": "x"}', 400, "from 0 to 100"),
        (b'{"percent": NaN, "reason": "x"}', 400, "percent"),
        (b'{"percent": true, "reason": "x"}', 400, "percent"),
        (b'{"percent": 1, "reason": "\\ud800", "force": true}', 400, "UTF-8"),
        (b'{"percent": 1, "reason": "x", "workspace": "a"}', 400, "did you mean 'workspaces'"),
        (b'{"percent": 1, "reason": "x"}', 409, "needs a PASS"),
        (b"{", 400, "JSON object"),
        (b"\xff", 400, "UTF-8"),
        pytest.param(b"x" * 70_000, 413, "over 65,536 bytes", id="large"),
    ],
)
def test_a_bad_change_is_refused_with_its_cause(desk, client, body, status, words):
    response = client.post(f"/api{PAGE}/rollout", content=body)
    assert response.status_code == status and words in response.json()["error"]
    assert client.post(f"{PAGE}/rollout", content=body).status_code == status
    assert trail(desk.db) == []
