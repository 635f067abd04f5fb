"""The dashboard on a real server, a real browser, and stores that are awkward to show."""

import socket
import threading
import time
from contextlib import contextmanager
from html.parser import HTMLParser
from random import Random

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from decision import Boolean, Choice, Score
from decision.core.clock import Clock
from decision.dashboard import Viewer, create_app
from decision.dashboard.server import Server
from tests.support.needs import module, program
from tests.support.trials import told

TOKEN = "a-token-of-enough-length"
CHINESE = ["账单与退款", "技术支持", "销售咨询", "账户安全", "物流配送", "投诉与建议"]


def client_of(layer, viewer=None, *, prefix="/ops", **options):
    """A client of a host application that mounts the dashboard. Paths leave the prefix out."""
    options = options or {"authorize": lambda request: viewer or Viewer("admin")}
    host = Starlette(routes=[Mount(prefix, create_app(layer, **options))])
    return TestClient(host, base_url=f"http://localhost{prefix}")


def elements(response, tag):
    """The attributes of each such element of a page."""
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attrs: name == tag and found.append(dict(attrs))
    parser.feed(response.text)
    return found


def crawl(client, start="/", most=400):
    """Every page that links lead to, by address."""
    seen, waiting = {}, [str(client.base_url).rstrip("/") + start]
    while waiting:
        if (address := waiting.pop(0)) not in seen:
            response = seen[address] = client.get(address)
            assert len(seen) <= most
            links = [link.get("href", "") for link in elements(response, "a")]
            for of_one in ("correct=", "/records/"):  # One record's page stands for the rest.
                own = [link for link in links if of_one in link]
                is_first = not any(of_one in known for known in (*seen, *waiting))
                links = [link for link in links if link not in own] + own[:is_first]
            # Each time range would double the pages and show nothing new.
            waiting += [f"http://localhost{a}" for a in links if a[:1] == "/" and "since" not in a]
    return seen


@contextmanager
def served(db, host="127.0.0.1"):
    """Yields the address of the server that `decision dashboard` runs."""
    server = Server(db, host, 0)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield server.url
    finally:
        server.stop()
        thread.join(20)


@contextmanager
def hosted(layer, viewer):
    """Yields the address of a host's own server, whose sign-in gives that viewer."""
    app = create_app(layer, authorize=lambda request: viewer)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(20)


@contextmanager
def chromium():
    path = program("chromium")
    with module("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


def awkward_layer(make_layer, calls, scenarios=0):
    """77 options, Chinese options, a Score, the longest names, no data, and `scenarios` more."""
    rng, age_s = Random(0), [0.0]
    layer = make_layer(
        providers={"told": told},
        provider="told",
        segments=["plan"],
        queue_capacity=50_000,
        subject_url="https://desk.example.com/tickets/{subject}",
        clock=Clock(lambda: time.time() - age_s[0]),
    )
    intents = [f"{a}_{b}" for a in _THINGS for b in _TROUBLES]
    long = [letter * 80 for letter in "WMQ"]
    cases = [
        ("BANKING_INTENT", Choice("What does the customer want?", intents), intents, 0.9),
        (
            "工单分流",
            Choice("哪个团队处理这张工单？", dict.fromkeys(CHINESE, "团队")),
            CHINESE,
            0.45,
        ),
        ("RISK", Score("How risky is it?", 0, 100, tolerance=5), range(0, 101, 4), 0.72),
        ("W" * 128, Choice("Which? " * 100, long), long, 0.9),
        *(
            (f"CHECK_{n}", Boolean("Allowed?"), [True, False], rng.random())
            for n in range(scenarios)
        ),
    ]
    layer.scenario("NO_DATA", Boolean("Has anyone called?"))
    truths = []
    for name, question, answers, skill in cases:
        scenario = layer.scenario(name, question)
        total = 60 if name.startswith("CHECK") else calls
        for number in range(total):
            age_s[0] = 6 * 86_400 * (1 - number / total)
            truth, one, other = rng.choices(answers, k=3)
            sure = 1 - 0.6 * rng.random() ** 3
            answer = truth if rng.random() < skill * sure else other
            facts = {"answer": "raise" if number % 97 == 96 else answer, "confidence": sure}
            decision = scenario.decide(
                truth if rng.random() < 0.7 else one,
                facts=facts | {"plan": rng.choice(["free", "pro", "企业版"]), "cost": 40},
                subject=f"T-{number}",
                workspace=rng.choice(["default", "acme", "globex"]),
            )
            if number % 5:
                decision.applied()
            if number % 3 == 0:
                truths.append((scenario, truth, decision.id))
    age_s[0] = 0
    assert layer.flush(120)
    for scenario, truth, id_ in truths:
        scenario.label(truth, id=id_, sampled=True)
    assert layer.flush(120)
    return layer


_THINGS = [
    "card",
    "transfer",
    "top_up",
    "cash_withdrawal",
    "direct_debit",
    "refund",
    "exchange_rate",
]
_TROUBLES = [
    "declined",
    "pending",
    "fee_charged",
    "not_recognised",
    "wrong_amount",
    "lost",
    "limit",
    "reverted",
    "not_received",
    "timing",
    "verification",
]
