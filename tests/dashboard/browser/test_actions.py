"""An action is about what its author saw."""

import pytest

from decision.rollout.audit import trail
from decision.tabular.table import Table
from tests.support.browsing import PAGE, confirm, follow, open_dialog, press, sign_in, text
from tests.support.dashboards import TOKEN, served
from tests.support.needs import module

RECORDS = f"{PAGE}/records"


def exported(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    with Table(download.value.path()) as table:
        return [row.text("subject") for row in table]


def test_a_rollout_is_refused_after_a_colleagues_rollback(visit, desk):
    desk.earn_a_pass()
    desk.scenario.rollout(100, reason="")
    page = visit(desk.db, PAGE)
    open_dialog(page, "Roll out").get_by_role("button", name="25%").click()
    desk.scenario.rollback(reason="complaints")
    confirm(page, "less of it")
    assert "The state has changed" in text(page) and "complaints" in text(page)
    assert desk.report().state.mode == "SHADOW"
    confirm(page, "seen, and mended")
    assert desk.report().state.percent == 25


def test_what_is_no_longer_killed_is_not_resumed(visit, desk):
    desk.earn_a_pass()
    desk.scenario.kill(reason="an outage")
    page = visit(desk.db, PAGE)
    assert "an outage" in open_dialog(page, "Resume").inner_text()
    desk.scenario.resume(reason="")
    desk.scenario.rollout(50, reason="")
    confirm(page, "over")
    assert "is not killed" in text(page)
    assert [entry.action for entry in trail(desk.db)] == ["rollout", "resume", "kill"]


def test_a_later_kill_is_not_ended_unseen(visit, desk):
    desk.scenario.kill(reason="an outage")
    page = visit(desk.db, PAGE)
    open_dialog(page, "Resume")
    desk.scenario.kill(reason="a leak")
    confirm(page, "the outage is over")
    assert "The state has changed" in text(page) and "a leak" in text(page)
    assert desk.report().state.killed


def test_a_cookie_is_worthless_after_signing_out_on_every_server(visit, desk, monkeypatch):
    monkeypatch.setenv("DECISION_DASHBOARD_TOKEN", TOKEN)
    page, other = visit(desk.db, "/sign-in"), visit(desk.db, "/sign-in")
    sign_in(page, " ", TOKEN)
    assert "name: is blank" in text(page)
    for one in (page, other):
        sign_in(one, "ada", TOKEN)
    [cookie] = page.context.cookies()
    options = {"headers": {"Cookie": f"{cookie['name']}={cookie['value']}"}, "trust_env": False}
    with served(desk.db) as url, module("httpx").Client(base_url=url, **options) as copy:
        assert copy.get("/api/scenarios").status_code == 200
        follow(page, "Sign out", "button")
        assert copy.get("/api/scenarios").status_code == 401
        assert copy.post(f"/api{PAGE}/kill", json={"reason": "x"}).status_code == 401
    assert other.reload().ok


def test_a_blank_reason_is_refused_in_plain_words(visit, desk):
    page = visit(desk.db, PAGE)
    open_dialog(page, "Kill")
    confirm(page, " \u200b ")
    assert "reason: is blank; say why" in text(page) and trail(desk.db) == []


@pytest.mark.parametrize("typed", ["7", " 7 "])
def test_an_export_is_of_the_subject_that_was_just_typed(visit, desk, typed):
    desk.send(60)
    desk.flush()
    page = visit(desk.db, RECORDS)
    assert page.get_by_role("status").inner_text() == "60 records"
    page.get_by_label("Subject").fill(typed)
    assert exported(page) == ["7"]
    page.get_by_text("1 record", exact=True).wait_for()
    page.get_by_label("Subject").fill("8")
    press(page, "Enter")
    assert text(page, "tbody th").startswith("8 ")


def test_after_back_the_fields_and_the_export_are_those_of_the_page(visit, desk):
    desk.send(3, "tech", workspace="acme")
    desk.send(5)
    desk.flush()
    page = visit(desk.db, RECORDS)
    for label, value in (("Changed", "true"), ("Workspace", "acme")):
        field = page.locator(f"select[name={label.lower()}]")
        with page.expect_navigation():
            field.select_option(value)
        assert len(exported(page)) == 3
        page.go_back()
        assert field.input_value() == ""
        assert len(exported(page)) == page.locator("tbody tr").count() == 8
