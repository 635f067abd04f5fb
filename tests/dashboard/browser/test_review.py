"""Review is blind, and for many at once."""

import json
import re

import pytest

from decision import Choice, Score
from decision.evidence import reviewers
from tests.support.browsing import PAGE, REVIEW, answer, follow, press, sign_in, subject, text
from tests.support.dashboards import TOKEN
from tests.support.trials import NAME, Desk


@pytest.fixture
def reviewer(visit, monkeypatch):
    monkeypatch.setenv("DECISION_DASHBOARD_TOKEN", TOKEN)

    def signed_in(desk, name):
        page = visit(desk.db, REVIEW)
        sign_in(page, name, TOKEN)
        return page

    return signed_in


@pytest.fixture
def changes(desk):
    desk.send(30, "tech")
    desk.flush()


def labels(desk):
    return [record.label for record in desk.layer.records(NAME) if record.label is not None]


def test_two_browsers_under_one_name_get_changes_of_their_own(visit, desk, changes):
    pages, seen = [visit(desk.db, REVIEW) for _ in range(2)], []
    for page in pages:
        press(page, "d")
    for page in pages * 2:
        seen.append(subject(page))
        answer(page, "tech")
    assert len(set(seen)) == len(labels(desk)) == 4


def test_a_second_reviewer_differs_and_a_lead_settles_it(reviewer, desk, changes, monkeypatch):
    monkeypatch.setattr(reviewers, "_SECOND_REVIEW_EVERY", 1)
    ada, bo = reviewer(desk, "ada"), reviewer(desk, "bo")
    press(ada, "d")
    first = subject(ada)
    ada.keyboard.press("x")
    answer(ada, "tech")
    press(bo, "d")
    assert subject(bo) == first and "ada" not in text(bo)
    answer(bo, "billing")
    assert labels(desk) == []
    ada.reload()
    assert "ada (token) said tech; bo (token) said billing" in text(ada, ".conflicts")
    assert "agreed on 0 of 1" in text(ada)
    follow(ada, "Settle")
    answer(ada, "billing")
    assert labels(desk) == ["billing"] and "to settle" not in text(ada)


def test_two_quick_presses_give_one_label(visit, desk, changes):
    page = visit(desk.db, REVIEW)
    press(page, "d")
    # However busy the machine, the second press comes just as the next change is shown.
    page.add_init_script(
        "addEventListener('DOMContentLoaded', () => document.body.dispatchEvent("
        "new KeyboardEvent('keydown', {key: '1', bubbles: true})))"
    )
    press(page, "1")
    page.locator("[data-ready]").wait_for()
    assert len(labels(desk)) == 1


def test_the_page_moves_alike_whichever_side_a_label_is_for(visit, make_layer, tmp_path):
    seen = set()
    for side in ("billing", "tech"):
        desk = Desk(make_layer, database_url=f"sqlite:///{tmp_path}/{side}.db")
        desk.send(200, "tech")
        desk.wins(22, sampled=True)
        desk.losses(20, sampled=True)
        desk.flush()
        page = visit(desk.db, REVIEW)
        press(page, "d")
        answer(page, side)
        page.locator("[data-ready]").wait_for()
        page.locator(".subject, .subject + p, .last").evaluate_all(
            "all => all.map(e => e.remove())"
        )
        seen.add(re.sub(r'name="(id|skip)" value="\w+"', "", page.locator("main").inner_html()))
    assert len(seen) == 1


def test_a_scores_tail_does_not_give_the_model_away(visit, make_layer):
    desk = Desk(make_layer, question=Score("Risk?", 0, 100))
    desk.send(1, 37.283911, baseline=60)
    desk.flush()
    page = visit(desk.db, REVIEW)
    press(page, "d")
    assert page.locator(".answers bdi").all_inner_texts() == ["37", "60"]
    assert "37.28" not in page.content()
    press(page, "1")
    assert "37.28" not in page.content() and desk.report().wins == 1


@pytest.mark.parametrize("key", ["1", "s"])
def test_stop_after_this_one_is_obeyed_with_draws_open(visit, desk, changes, key):
    assert desk.cli("label", NAME, "drawn.csv", "--draw", 5).exit_code == 0
    page = visit(desk.db, REVIEW)
    press(page, "d")
    page.keyboard.press("x")
    press(page, key)
    assert "Stopped" in text(page) and page.locator(".answers").count() == 0


def test_a_label_shows_its_author_and_is_corrected_under_its_own_question(reviewer, make_layer):
    desk = Desk(make_layer)
    own = Choice("Which desk?", ["north", "south", "east"])
    desk.scenario.decide("north", facts={"answer": "south"}, subject="own", question=own)
    desk.wins(1)
    desk.flush()
    page = reviewer(desk, "ada")
    press(page, "d")
    assert "billing" not in text(page)
    answer(page, "north")
    Desk(make_layer, question=Score("Risk?", 0, 10))
    page.goto(f"{PAGE}/records?subject=own")
    assert "north Baseline was right by ada (token)" in text(page, "tbody")
    follow(page, "Correct")
    answer(page, "east")
    assert "east Neither was right" in text(page, "tbody")
    page.goto(f"{PAGE}/records?subject=0")
    assert "by the application" in text(page, "tbody")
    follow(page, "Correct")
    answer(page, "sales")
    assert "sales Neither was right by ada" in text(page, "tbody")


def test_a_call_whose_sides_are_the_scenarios_still_offers_its_own_options(visit, desk):
    own = Choice("Which desk?", {"billing": "", "tech": "", "night-desk": "Ask for Müller"})
    desk.scenario.decide("billing", facts={"answer": "tech"}, question=own)
    desk.flush()
    page = visit(desk.db, REVIEW)
    press(page, "d")
    assert "sales" not in text(page) and "Müller" not in page.content()
    answer(page, "night-desk")
    assert labels(desk) == ["night-desk"]


def test_options_too_many_to_keep_can_be_typed(visit, desk):
    own = Choice("Which desk?", ["billing", "tech", *(f"desk-{n}" for n in range(200))])
    desk.scenario.decide("billing", facts={"answer": "tech"}, question=own)
    desk.flush()
    page = visit(desk.db, REVIEW)
    press(page, "d")
    page.locator("[data-ready]").wait_for()
    page.get_by_label("Another option").fill("desk-150")
    press(page, "Enter")
    assert labels(desk) == ["desk-150"]


def test_a_drawn_file_leaves_out_the_change_that_a_reviewer_holds(visit, desk, changes, tmp_path):
    page, drawn = visit(desk.db, REVIEW), tmp_path / "drawn.jsonl"
    press(page, "d")
    assert desk.cli("label", NAME, drawn, "--draw", 5).exit_code == 0
    subjects = [json.loads(line)["subject"] for line in drawn.read_text().splitlines()]
    assert len(subjects) == 5 and subject(page) not in subjects


def test_the_page_warns_when_reviewers_seldom_agree(reviewer, desk, changes, monkeypatch):
    monkeypatch.setattr(reviewers, "_SECOND_REVIEW_EVERY", 1)
    ada, bo = reviewer(desk, "ada"), reviewer(desk, "bo")
    for page, given in ((ada, ["tech"] * 5), (bo, ["tech"] * 3 + ["billing"] * 2)):
        press(page, "d")
        for code in given:
            answer(page, code)
    ada.goto(PAGE)
    assert "agreed on only 3 of the 5" in text(ada)


def test_a_correction_is_refused_if_the_label_has_changed(visit, desk):
    [made] = desk.wins(1)
    desk.flush()
    page = visit(desk.db, f"{REVIEW}?correct={made.id}")
    desk.scenario.label("sales", id=made.id)
    desk.flush()
    answer(page, "billing")
    assert "has changed since you looked" in text(page) and labels(desk) == ["sales"]


def test_77_options_are_searched_by_code_and_description(visit, make_layer):
    options = {f"intent_{n}": f"Topic {n}" for n in range(76)} | {"lost_card": "A stolen wallet"}
    desk = Desk(make_layer, question=Choice("What for?", options))
    desk.send(1, "intent_1", baseline="intent_2")
    desk.flush()
    page = visit(desk.db, REVIEW)
    press(page, "d")
    page.keyboard.press("n")
    for typed, found in (("intent_7", 13), ("LOST", 1), ("wallet stolen", 1)):
        page.get_by_label("Another option").fill(typed)
        assert page.locator(".options button:visible").count() == found
    press(page, "Enter")
    assert labels(desk) == ["lost_card"]


def test_shortcuts_work_on_a_cyrillic_keyboard(visit, desk, changes):
    page = visit(desk.db, REVIEW)
    with page.expect_navigation():
        page.dispatch_event("body", "keydown", {"key": "\u0432", "code": "KeyD"})
    assert page.locator(".answers").is_visible()
