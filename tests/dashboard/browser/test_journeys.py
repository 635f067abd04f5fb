import subprocess
import sys
from urllib.parse import quote

from decision.rollout.audit import trail
from tests.support.browsing import answer, confirm, follow, open_dialog, press, watched
from tests.support.dashboards import TOKEN, awkward_layer, served
from tests.support.needs import eventually
from tests.support.trials import NAME

WORKER = """
import sys
from decision import Choice, DecisionLayer

layer = DecisionLayer({"timeout_ms": 20_000, "store_timeout_ms": 20_000})
routing = layer.scenario(
    "ROUTING",
    Choice("Which team?", ["billing", "tech", "sales"]),
    rule=lambda request: "tech" if request.facts["fault"] else "billing",
)
for line in sys.stdin:
    calls = [routing.decide("billing", facts={"fault": n % 2}, subject=n) for n in range(400)]
    layer.flush()
    print(sum(call.value == "tech" for call in calls), flush=True)
"""


def test_from_a_disagreement_to_a_rollout_and_back(browser, make_layer):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    db = make_layer().database
    with (
        subprocess.Popen([sys.executable, "-c", WORKER], **pipes) as worker,
        served(db) as url,
        watched(browser, url) as page,
    ):

        def changes_served():
            print(file=worker.stdin, flush=True)
            return int(worker.stdout.readline())

        page.goto(url)
        assert changes_served() == 0
        # The empty overview refreshes itself.
        page.get_by_role("link", name=NAME).click()
        page.get_by_title("billing → tech: 200 records").click()
        page.get_by_role("link", name="Older").wait_for()
        assert page.locator("tbody .changed").all_inner_texts() == ["tech"] * 50

        with page.expect_navigation():
            page.get_by_role("link", name="Review").click()
        press(page, "d")
        labels = 0
        while page.locator(".answers").count():
            answer(page, "tech")
            labels += 1
        assert "enough for a verdict" in page.content() and 3 < labels < 50

        follow(page, "See the evidence")
        open_dialog(page, "Roll out")
        page.get_by_role("button", name="10%").click()
        confirm(page, "it passed")
        workers = page.locator(".workers li", has_text=f":{worker.pid}")
        workers.filter(has_text="obeyed").get_by_text("ACTIVE 10%").wait_for()
        assert 5 < changes_served() < 45

        open_dialog(page, "Roll back")
        confirm(page, "a drill")
        workers.filter(has_text="obeyed").get_by_text("SHADOW").wait_for()
        assert changes_served() == 0
        back, out = page.get_by_label("Audit trail").locator("li").all_inner_texts()
        assert "Rolled back" in back and "a drill" in back
        assert "Rolled out to 10%" in out and "it passed" in out and "PASS" in out


def test_a_held_key_labels_one_change_and_typing_labels_none(browser, make_layer):
    layer = awkward_layer(make_layer, calls=30)
    with served(layer.database) as url, watched(browser, url) as page:
        page.goto(f"{url}/scenarios/RISK/review")
        press(page, "d")
        before = layer.report("RISK", workspace=None).labelled
        page.evaluate("dispatchEvent.call(document.body, new KeyboardEvent('keydown', "
                      "{key: '1', repeat: true, bubbles: true}))")  # fmt: skip
        page.keyboard.type("n12.5")
        press(page, "Enter")
        assert "is 12.5" in page.get_by_role("status").inner_text()
        assert layer.report("RISK", workspace=None).labelled == before + 1


def test_a_form_on_another_site_cannot_use_a_session(browser, desk, monkeypatch):
    monkeypatch.setenv("DECISION_DASHBOARD_TOKEN", TOKEN)
    with served(desk.db) as url, browser.new_page() as page:
        page.goto(f"{url}/scenarios/{NAME}")
        page.get_by_label("Your name").fill("ada")
        page.get_by_label("Token").fill(TOKEN)
        press(page, "Enter")
        assert NAME in page.locator("h1").inner_text()
        # Another port of this machine is the same site, so the cookie is sent along.
        form = f'<form method=post action="{url}/fleet/kill"><input name=reason value=x></form>'
        page.route("**/other", lambda route: route.fulfill(body=form, content_type="text/html"))
        with served(desk.db) as other:
            page.goto(f"{other}/other")
            page.focus("input")
            press(page, "Enter")
        assert "another site" in page.content()
    assert trail(desk.db) == []


def test_pickers_live_in_the_address_and_a_dead_server_is_noticed(browser, desk):
    desk.send(3, workspace="acme")
    desk.send(5)
    desk.flush()
    with browser.new_page() as page:
        with served(desk.db) as url:
            page.goto(url)
            with page.expect_navigation():
                page.get_by_label("Workspace").select_option("acme")
            page.get_by_label("Time range").click()
            page.get_by_role("link", name="Last 24 hours").click()
            page.wait_for_url(f"{url}/?workspace=acme&since=24h")
            page.get_by_text("3 calls").wait_for()
        eventually(page.get_by_text("may be out of date").is_visible, 90)


def test_awkward_scenarios_fit_a_phone_and_a_desktop(browser, make_layer):
    layer = awkward_layer(make_layer, calls=300, scenarios=3)
    names = [quote(name) for name in layer.scenarios if not name.startswith("CHECK")]
    paths = ["/", "/audit", "/scenarios/BANKING_INTENT/matrix"]
    paths += [f"/scenarios/{name}{page}" for name in names for page in ("", "/records", "/review")]
    with served(layer.database) as url, watched(browser, url) as page:
        for path in paths:
            assert page.goto(url + path).ok
            if page.locator("[data-key=d]").count():
                press(page, "d")
            for width in (360, 1280):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") == width, path


def test_the_theme_follows_the_system_until_it_is_switched(browser, desk):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour[4:].split(",")[0]) < 128

    with served(desk.db) as url, watched(browser, url, color_scheme="dark") as page:
        page.goto(url)
        assert is_dark()
        page.get_by_label("Switch between light and dark").click()
        page.reload()
        assert not is_dark()


def test_the_html_report_stands_alone(browser, desk, tmp_path):
    desk.earn_a_pass()
    assert desk.cli("report", NAME, "--html", "report.html").exit_code == 0
    address = (tmp_path / "report.html").as_uri()
    with watched(browser, address) as page:
        page.goto(address)
        assert "PASS" in page.get_by_label("Verdict").inner_text()
        assert page.get_by_role("img", name="Gain over time").bounding_box()["height"] > 150
        assert page.locator("[href]:not(link), script").count() == 0
