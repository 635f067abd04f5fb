"""Every page, file and command gives the same account of what is served and what comes next."""

import json

import pytest

from decision.core.clock import SYSTEM_CLOCK
from decision.dashboard import Viewer
from decision.rollout import commands, stopping
from decision.store import catalog
from decision.store.control import read_controls
from tests.support.browsing import PAGE, confirm, follow, open_dialog, text, watched
from tests.support.dashboards import client_of, hosted
from tests.support.needs import eventually
from tests.support.trials import NAME, Desk


def test_there_is_one_next_step(visit, desk, client):
    desk.earn_a_pass()
    desk.scenario.rollout(25, reason="")
    step = f"decision rollout {NAME} --percent 50"
    told = [desk.cli(command, NAME).stdout for command in ("report", "status", "gate")]
    told += [desk.report().next_step, text(visit(desk.db, PAGE))]
    told += [client.get(f"/api{path}").json()["next_step"] for path in (PAGE, f"{PAGE}/status")]
    told += [client.get("/api/scenarios").json()[0]["next_step"]]
    told.append(desk.cli("report", NAME, "--json").stdout)
    assert all(step in words and "--percent 10" not in words for words in told)


def test_the_html_file_tells_of_a_rollback(browser, desk, tmp_path):
    desk.earn_a_pass()
    desk.scenario.rollout(25, reason="")
    commands.rollback(desk.db, NAME, reason="refunds pile up", who="ada")
    assert "ada rolled it back" in desk.cli("report", NAME, "--html", "report.html").stdout
    address = (tmp_path / "report.html").as_uri()
    with watched(browser, address) as page:
        page.goto(address)
        assert "refunds pile up" in page.get_by_label("Rollback").inner_text()
        assert "Callers get the baseline" in text(page) and "Roll it out" not in text(page)


def test_a_kill_file_is_named_as_why_nothing_is_served(visit, make_layer, tmp_path):
    desk = Desk(make_layer, kill_file="stop")
    desk.earn_a_pass()
    desk.scenario.rollout(100, reason="")
    (tmp_path / "stop").touch()
    eventually(lambda: desk.report().state.mode == "OFF")
    shown = text(visit(desk.db, PAGE))
    assert "0 of 1 follow" in shown and "ACTIVE" not in shown
    for words in (shown, desk.cli("status").stdout):
        assert "Nothing is served or recorded: the kill file" in words
        assert "remove the kill file" in words
    tenant = client_of(desk.layer, Viewer(workspaces=["default"]))
    assert "Nothing is served" in tenant.get(PAGE).text
    other = Desk(make_layer)
    eventually(lambda: "keeps 1 of 2 workers OFF" in other.report().state.served)


def test_a_guardrails_warning_stays_until_the_next_rollout(visit, desk):
    desk.earn_a_pass()
    desk.scenario.rollout(50, reason="")
    declared, control = catalog.current(desk.db, NAME), read_controls(desk.db)[NAME]
    assert stopping.trip(desk.db, declared, control, "Too many faults.", SYSTEM_CLOCK)
    desk.scenario.rollback(reason="to be sure")
    page = visit(desk.db)
    for button in ("Kill all", "Resume all"):
        open_dialog(page, button)
        confirm(page, "a drill")
    assert "A guardrail rolled it back" in text(page) and "Roll out to" not in text(page)
    page.goto(PAGE)
    assert "Too many faults." in open_dialog(page, "Roll out").inner_text()
    confirm(page, "mended")
    assert "A guardrail rolled it back" not in text(page)


def test_a_narrowed_view_says_what_is_served_there_and_advises_by_the_whole(visit, desk):
    desk.earn_a_pass(workspace="acme")
    desk.send(3, workspace="globex")
    desk.flush()
    desk.scenario.rollout(50, reason="", workspaces=["acme"])
    page = visit(desk.db, f"{PAGE}?workspace=globex")
    assert text(page, "h1") == f"{NAME} SHADOW" and "It is not served here" in text(page)
    assert "Over all workspaces it is PASS. Open it to all" in text(page, ".next")
    desk.losses(200, workspace="globex")
    desk.flush()
    page.goto(f"{PAGE}?workspace=acme")
    assert "Better than the baseline" in text(page) and "Roll it back" in text(page, ".next")


def test_nobody_is_advised_to_do_what_they_may_not(desk):
    def advice(viewer):
        client = client_of(desk.layer, viewer)
        step = client.get(f"/api{PAGE}/status").json()["next_step"]
        return step + "".join(client.get(path).text for path in ("/", PAGE, f"/api{PAGE}"))

    desk.earn_a_pass()
    for change in (lambda: None, lambda: desk.scenario.kill(reason="")):
        change()
        for viewer in (Viewer(read_only=True), Viewer(workspaces=["default"])):
            words = advice(viewer)
            assert "decision rollout" not in words and "decision resume" not in words


@pytest.mark.parametrize("viewer", [Viewer(read_only=True), Viewer(workspaces=["default"])])
def test_a_limited_viewer_sees_a_pass_and_is_offered_no_rollout(browser, desk, viewer):
    desk.earn_a_pass()
    with hosted(desk.layer, viewer) as url, watched(browser, url) as page:
        page.goto(url + PAGE)
        assert "PASS" in text(page) and "decision rollout" not in text(page)
        assert page.get_by_role("link", name="Roll out").count() == 0


@pytest.mark.parametrize(("name", "who"), [(None, "dashboard"), (42, "42")])
def test_the_audit_page_names_a_viewer_who_has_only_an_id_or_no_name(browser, desk, name, who):
    desk.earn_a_pass()
    with hosted(desk.layer, Viewer(name)) as url, watched(browser, url) as page:
        page.goto(url + PAGE)
        open_dialog(page, "Roll out")
        confirm(page, "a pilot")
        page.goto(f"{url}/audit")
        assert who in page.locator("main bdi").all_inner_texts()


def test_opening_it_to_all_lifts_the_limit_and_lowers_nobody(visit, desk):
    desk.earn_a_pass(workspace="acme")
    desk.scenario.rollout(50, reason="", workspaces=["acme"])
    page = visit(desk.db, PAGE)
    open_dialog(page, "Open it to all workspaces")
    confirm(page, "the pilot held")
    control = read_controls(desk.db)[NAME]
    assert (control.percent, control.workspaces) == (50, None)


def test_a_pilot_goes_further_without_reaching_a_workspace_that_fails(visit, desk):
    desk.wins(300, workspace="acme")
    desk.losses(40, workspace="globex")
    desk.flush()
    desk.scenario.rollout(25, reason="", workspaces=["acme"])
    page = visit(desk.db, PAGE)
    assert text(page, ".next code").endswith("--percent 50 --only-workspace acme")
    open_dialog(page, "Roll out to 50%")
    confirm(page, "it held")
    control = read_controls(desk.db)[NAME]
    assert (control.percent, control.workspaces) == (50, {"acme"})


def test_an_older_versions_command_and_button_act_on_it(visit, make_layer, desk):
    desk.earn_a_pass()
    Desk(make_layer, version="next")
    page = visit(desk.db, f"{PAGE}?version={desk.scenario.version}")
    command = text(page, ".next code").split()[1:]
    assert json.loads(desk.cli(*command, "--json").stdout)["version"] == desk.scenario.version
    page.reload()
    open_dialog(page, "Roll out to 25%")
    confirm(page, "it held")
    control = read_controls(desk.db)[NAME]
    assert (control.percent, control.version) == (25, desk.scenario.version)
    page.goto("/audit")
    assert text(page).count(f"version {desk.scenario.version}") == 2


def test_a_page_counts_the_one_version_that_it_judges(visit, make_layer):
    old = Desk(make_layer, version="spring")
    old.wins(30)
    old.losses(7)
    old.flush()
    new = Desk(make_layer, version="summer")
    new.losses(40)
    assert "0 wins, 40 losses" in new.cli("report", NAME, "--version", new.scenario.version).stdout
    page = visit(new.db, PAGE)
    assert "0 won · 40 lost" in text(page, ".funnel")
    assert page.get_by_title("billing → tech: 40 records").count() == 1
    versions = text(page, ".compare")
    assert f"spring · {old.scenario.version} · " in versions and "summer" in versions
    assert str(SYSTEM_CLOCK.now().year) in versions
    assert text(page, ".legend .same") == "unchanged"
    follow(page, "See its losses")
    assert page.locator("tbody tr").count() == 40


def test_no_segment_passes_while_calls_are_lost(visit, make_layer):
    desk = Desk(make_layer, segments=["plan"])
    desk.earn_a_pass(plan="pro")
    desk.send(20, "raise", plan="free")
    assert desk.report().cause == "CALLS_LOST"
    assert visit(desk.db, PAGE).locator(".pill.pass").count() == 0
