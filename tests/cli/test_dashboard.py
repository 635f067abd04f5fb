import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from tests.support.dashboards import TOKEN, served
from tests.support.trials import NAME, Desk, cli

WITHOUT = (
    "import sys; sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()));"
    "from decision.cli.main import main; main()"
)


@pytest.fixture
def desk(make_layer):
    return Desk(make_layer)


def get(address, **headers):
    return httpx.get(address, headers=headers, trust_env=False, timeout=60)


def without(modules, *arguments):
    command = [sys.executable, "-c", WITHOUT, modules, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_on_loopback_until_it_is_stopped(desk, stop):
    command = [sys.executable, "-m", "decision", "dashboard", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            assert NAME in get(url).text
        finally:
            process.send_signal(stop)
        assert process.wait(30) == 0
        assert "Traceback" not in process.stderr.read()


@pytest.mark.parametrize("option", [("--host", "0.0.0.0"), ("--allow-host", "ops.example.com")])
def test_it_refuses_to_be_reachable_by_others_without_a_token(desk, option):
    result = desk.cli("dashboard", *option)
    assert result.exit_code == 2 and "DECISION_DASHBOARD_TOKEN" in result.output


def test_without_a_token_it_answers_neither_a_foreign_name_nor_a_proxy(desk):
    with served(desk.db) as url:
        assert get(url, Host="example.com").status_code == 400
        assert get(url, Host="192.0.2.1").status_code == 400
        assert get(url, **{"X-Forwarded-For": "192.0.2.1"}).status_code == 403


def test_on_every_address_the_token_is_needed(desk, monkeypatch):
    monkeypatch.setenv("DECISION_DASHBOARD_TOKEN", TOKEN)
    with served(desk.db, "0.0.0.0") as url:
        api = url.replace("0.0.0.0", "127.0.0.1") + "/api/scenarios"
        assert get(api).status_code == 401
        assert get(api, Authorization=f"Bearer {TOKEN}", Host="192.0.2.1").is_success


def test_a_port_in_use_is_one_line(desk):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = desk.cli("dashboard", "--port", taken.getsockname()[1])
    assert result.exit_code == 2 and "already in use" in result.output


def test_it_creates_no_store(tmp_path):
    assert cli("dashboard").exit_code == 2
    assert list(tmp_path.iterdir()) == []


def test_the_html_report_needs_no_web_server(desk, tmp_path):
    desk.send(3, "tech", subject="private-subject")
    desk.flush()
    assert without("starlette uvicorn", "report", NAME, "--html", "r.html").returncode == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "INSUFFICIENT" in page and "private-subject" not in page


@pytest.mark.parametrize("arguments", [["dashboard"], ["report", NAME, "--html", "r.html"]])
def test_a_missing_extra_is_named(desk, arguments):
    result = without("starlette uvicorn jinja2", *arguments)
    assert result.returncode == 2 and '"dashboard" extra' in result.stderr


def test_a_report_that_cannot_be_written_is_one_line(desk):
    result = desk.cli("report", NAME, "--html", "absent/r.html")
    assert result.exit_code == 2 and "cannot write absent/r.html" in result.output
