"""The dashboard among real neighbours: a database that restarts, a TLS proxy, a spreadsheet."""

import csv
import subprocess
from codecs import BOM_UTF8

from decision.rollout.audit import trail
from decision.store.schema import open_store
from decision.tabular.table import Table
from tests.support import servers
from tests.support.browsing import PAGE, confirm, open_dialog, sign_in, text, watched
from tests.support.dashboards import TOKEN, served
from tests.support.databases import empty_database
from tests.support.needs import program
from tests.support.proxy import Proxy
from tests.support.trials import NAME, Desk, cli


def test_a_restart_of_postgresql_is_shown_and_got_over(visit, make_layer):
    with servers.postgres() as server:
        open_store(server.url, create=True).close()
        desk = Desk(make_layer, database_url=server.url)
        desk.earn_a_pass()
        watching, killing = visit(desk.db, PAGE), visit(desk.db, PAGE)
        open_dialog(killing, "Kill")
        server.stop()
        watching.get_by_text("The store has been down since").wait_for()
        confirm(killing, "an outage")
        assert "The kill could not be stored" in text(killing) and "kill-file" in text(killing)
        assert "The kill could not be stored" in cli("kill", "--database-url", server.url).stderr
        late = visit(desk.db, f"{PAGE}/matrix")
        assert "It has been down since" in text(late)
        server.start()
        watching.locator(".stale").wait_for(state="hidden")
        late.get_by_text("Where the answers differ").wait_for()
        assert "could not be stored" in text(killing) and trail(desk.db) == []
        open_dialog(watching, "Kill")
        confirm(watching, "once more")
        assert text(watching, "h1") == f"{NAME} OFF, killed"


def test_a_store_that_hangs_is_called_down(visit, make_layer, tmp_path):
    with empty_database("postgresql", tmp_path) as url, Proxy(url) as proxy:
        open_store(url, create=True).close()
        desk = Desk(make_layer, database_url=proxy.url)
        page = visit(desk.db, PAGE)
        proxy.hang()
        page.get_by_text("The store has been down since").wait_for()
        assert "It has been down since" in text(visit(desk.db, PAGE))
        proxy.resume()
        page.locator(".stale").wait_for(state="hidden")
        page.goto("about:blank")
        desk.layer.close()


def test_signing_in_and_a_kill_behind_a_tls_proxy(browser, desk, monkeypatch):
    monkeypatch.setenv("DECISION_DASHBOARD_TOKEN", TOKEN)
    with (
        served(desk.db) as inner,
        servers.tls_proxy(inner) as url,
        watched(browser, url, ignore_https_errors=True) as page,
    ):
        page.goto(url + PAGE)
        sign_in(page, "ada", TOKEN)
        open_dialog(page, "Kill")
        confirm(page, "a drill")
        assert page.url == url + PAGE and trail(desk.db)[0].who == "ada (token)"
        assert {cookie["secure"] for cookie in page.context.cookies()} == {True}


def test_an_export_opens_intact_in_libreoffice_and_reads_back(visit, desk, tmp_path):
    subjects = ["顧客", "Müller", "00123", "12345678901234567890", "1E5", "2024-01-31", "1.10"]
    for one in subjects:
        desk.send(1, subject=one)
    assert desk.cli("export", NAME, "-o", "command.csv").exit_code == 0
    page = visit(desk.db, f"{PAGE}/records")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    download.value.save_as("page.csv")
    written = (tmp_path / "page.csv").read_bytes()
    assert written.startswith(BOM_UTF8) and written == (tmp_path / "command.csv").read_bytes()
    # The last 0 leaves the encoding to the file, as a double click does. 76 is UTF-8.
    office = [program("soffice"), f"-env:UserInstallation={(tmp_path / 'office').as_uri()}"]
    kind = "Text - txt - csv (StarCalc):44,34"
    office += ["--headless", f"--infilter={kind},0", "--convert-to", f"csv:{kind},76"]
    subprocess.run([*office, "--outdir", "saved", "page.csv"], check=True, capture_output=True)
    with open("saved/page.csv", encoding="utf-8-sig") as saved:
        assert [row["subject"] for row in csv.DictReader(saved)] == subjects
    with Table("page.csv") as table:
        assert [row.text("subject") for row in table] == subjects
