"""Every query in config/, on a real Prometheus that scrapes the FastAPI example's two workers."""

import json
import math
import re
from pathlib import Path

import httpx
import pytest

from decision.runtime.setup.config import read_yaml
from tests.support.examples import serving
from tests.support.needs import ROOT, eventually, free_port, program
from tests.support.servers import running

RULES = ROOT / "config" / "prometheus-alerts.yaml"
DASHBOARD = json.loads((ROOT / "config" / "grafana-dashboard.json").read_text())
SELECTOR = re.compile(r"decision_\w+(?:\{[^}]*\})?")

# The example's own rule never fails, so a provider that does is put in its place.
APP = """
import functools
import decision
from examples.support_desk import candidate

def unreliable(request):
    if "fault" in request.evidence:
        raise ConnectionError
    return decision.Reason.BUDGET_DENIED if "costly" in request.evidence else candidate(request)

decision.DecisionLayer = functools.partial(decision.DecisionLayer, providers={"rule": unreliable})
from examples.fastapi_app import app
"""
TEXTS = ["a charge", "it is slow", "hello", "a refund", "fault", "fault", "costly", "x" * 70_000]


@pytest.fixture
def prometheus():
    """A client of Prometheus, and a function that sends the example one ticket of each kind."""
    Path("faulty.py").write_text(APP)
    Path("metrics").mkdir()
    command, port = "uvicorn faulty:app --port {port}", free_port()
    with (
        serving(f"{command} --workers 2", PROMETHEUS_MULTIPROC_DIR="metrics") as shadow,
        serving(command, DECISION_MODE="ACTIVE") as active,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", trust_env=False) as client,
    ):
        targets = [f"127.0.0.1:{server.base_url.port}" for server in (shadow, active)]
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "app", "static_configs": [{"targets": targets}]}],
        }
        Path("prometheus.yml").write_text(json.dumps(settings))
        arguments = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        arguments.append(f"--web.listen-address=127.0.0.1:{port}")

        def send():
            for server in (shadow, active):
                for text in TEXTS:
                    server.post("/tickets", json={"id": 1, "text": text}).raise_for_status()

        with running([program("prometheus"), *arguments], "prometheus.log", port=port):
            eventually(lambda: client.get("/query", params={"query": "up"}).is_success, timeout=60)
            yield client, send


def test_every_query_reads_what_the_example_exports(prometheus):
    client, send = prometheus

    def values(query):
        for name, value in {"__rate_interval": "5m", "job": ".*", "scenario": ".*"}.items():
            query = query.replace(f"${name}", value)
        answer = client.get("/query", params={"query": query}).raise_for_status().json()
        return [float(series["value"][1]) for series in answer["data"]["result"]]

    def rules():
        [group] = client.get("/rules").json()["data"]["groups"]
        return group["rules"]

    # Three rounds, each scraped before the next, so that rates have something to compare.
    for rounds in (1, 2, 3):
        send()
        total = [2 * rounds * len(TEXTS)]
        eventually(lambda total=total: values("sum(decision_total)") == total, timeout=60)

    panels = {
        panel["title"]: [value for target in panel["targets"] for value in values(target["expr"])]
        for panel in DASHBOARD["panels"]
    }
    for title, shown in panels.items():
        assert shown and all(map(math.isfinite, shown)), title
        assert max(shown) > 0 or title in ("Overridden", "Queue"), title
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert values(f"count(count by ({label}) ({series}) unless on ({label}) vector(0))") == [1]

    [group] = read_yaml(RULES)["groups"]
    for rule in group["rules"]:
        for selector in SELECTOR.findall(rule["expr"]):
            assert values(selector), f"{rule['alert']}: nothing is exported for {selector}"
    faults = {"ActiveFailing", "ShadowFailing", "CallsSkipped", "BudgetDenied"}
    pending = {f"Decision{name}" for name in faults}
    eventually(lambda: {r["name"] for r in rules() if r["state"] != "inactive"} == pending)
    assert {rule["health"] for rule in rules()} == {"ok"}
