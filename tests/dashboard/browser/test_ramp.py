"""Ramps, challengers and the skipping of legacy code, from the dashboard."""

from decision.rollout.audit import trail
from decision.store.control import read_controls
from tests.support.browsing import PAGE, confirm, open_dialog, text
from tests.support.champions import Contest
from tests.support.needs import eventually
from tests.support.trials import NAME, Desk


def percents(db):
    return [one.percent for one in read_controls(db)[NAME].rollouts]


def test_a_button_starts_a_ramp_and_the_page_follows_it(visit, make_layer):
    desk = Desk(make_layer)
    page = visit(desk.db, PAGE)
    dialog = open_dialog(page, "Ramp up")
    assert "1%, 10%, 50%, 100%" in dialog.inner_text() and "Force" not in dialog.inner_text()
    confirm(page, "over the weekend")
    assert text(page, "ol.ramp") == "1% 10% 50% 100%"
    assert "The step to 1% waits for a PASS" in text(page, "section.rollout")
    desk.earn_a_pass()
    eventually(lambda: percents(desk.db) == [1])
    page.reload()
    assert "500 served calls (0 so far)" in text(page, "section.rollout")
    assert text(page, "ol.ramp .pass") == "1%" and "autopilot" in text(page, ".trail")
    assert "This rollout ends it" in open_dialog(page, "Roll out").inner_text()
    confirm(page, "by hand from here")
    assert page.locator("ol.ramp").count() == 0


def test_a_challenger_is_rolled_out_and_back(visit, make_layer):
    desk = Contest(make_layer)
    desk.both_pass(better="v2")
    desk.scenario.rollout(50, reason="")
    page = visit(desk.db, PAGE)
    for everything, left in ((False, [50]), (True, [])):
        dialog = open_dialog(page, "Roll out…")
        first = dialog.element_handle()
        dialog.get_by_role("link", name="v2").click()
        first.wait_for_element_state("hidden")  # What is typed into it would be lost with it.
        page.locator("dialog[open] [aria-current]", has_text="v2").wait_for()
        page.get_by_label("Percent of units").fill("10")
        confirm(page, "it is better")
        assert percents(desk.db) == [10, 50] and "40% of units" in text(page, "section.rollout")
        dialog = open_dialog(page, "Roll back…")
        assert dialog.get_by_label("Roll back v2").is_checked()
        dialog.get_by_label("Roll back all").set_checked(everything)
        confirm(page, "a drill")
        assert percents(desk.db) == left


def test_a_box_skips_the_legacy_function_of_a_rewrite_alone(visit, make_layer, desk):
    assert "Skip the" not in open_dialog(visit(desk.db, PAGE), "Roll out").inner_text()
    double = desk.layer.compare(lambda n: n + n, name="DOUBLE")(lambda n: 2 * n)
    double(1)
    desk.flush()
    page = visit(desk.db, "/scenarios/DOUBLE")
    open_dialog(page, "Roll out")
    page.get_by_label("Skip the legacy function").check()
    confirm(page, "too early")
    assert "needs --percent 100" in text(page, "form [role=alert]")
    page.get_by_role("button", name="100%").click()
    page.get_by_label("Force it").check()
    confirm(page, "it has held")
    assert trail(desk.db)[0].evidence["skip_legacy"]
    assert open_dialog(page, "Roll out").get_by_label("Skip the legacy").is_checked()
