"""Makes the pictures in docs/images from a replay of two public data sets.

python -m docs.screenshots DATA_FOLDER

The folder holds clinc150/ and german_credit/, each with train.csv and test.csv. The examples and a
local model answer every test row, and the labels are the files' own. Only the times are made up:
the rows are spread over six days, so that the gain has a history.
"""

import inspect
import shutil
import subprocess
import sys
import threading
import time
from contextlib import chdir
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from playwright.sync_api import sync_playwright

from decision import DecisionLayer, Scenario
from decision.core.clock import Clock
from decision.dashboard.server import Server
from decision.rollout.commands import rollout
from decision.tabular.table import Table
from examples import credit_approval, ticket_router

IMAGES = Path(__file__).resolve().parent / "images"
SPAN_S = 6 * 86_400

CONFIG = {
    "timeout-ms": 2000,
    "queue-capacity": 10_000,
    "providers": {"learned": {"type": "local", "model": "model"}},
    "scenario-policies": {
        "TICKET_ROUTING": {"provider": "learned"},
        "CREDIT_APPROVAL": {"segments": ["checking_status"]},
    },
}


class Replay:
    def __init__(self) -> None:
        self._age_s = 0.0
        self.layer = DecisionLayer(CONFIG, clock=Clock(lambda: time.time() - self._age_s))

    def send(self, scenario: Scenario[Any], wrapped: Any, file: Path, labelled: float) -> None:
        """Each row goes through the legacy function, and a random share gets its label."""
        legacy = inspect.unwrap(wrapped)
        with Table(file, required=["label"]) as table:
            types = {n: t for n, t in legacy.__annotations__.items() if n in table.columns}
            readers = {name: table.reader(name, type_) for name, type_ in types.items()}
            truth = table.reader("label", scenario.question)
            rows = [({n: read(row) for n, read in readers.items()}, truth(row)) for row in table]
        chance = Random(0)
        for number, (arguments, label) in enumerate(rows):
            self._age_s = SPAN_S * (1 - (number + 1) / len(rows))
            baseline, text = legacy(**arguments), arguments.pop("text", "")
            subject = f"{file.parent.name}/{number + 1}"
            decision = scenario.decide(baseline, facts=arguments, evidence=text, subject=subject)
            decision.applied()
            if chance.random() < labelled:
                scenario.label(label, id=decision.id, sampled=True)
        self.layer.flush(600)


def replay(data: Path) -> DecisionLayer:
    train = ["train", str(data / "clinc150/train.csv"), "--ignore", "intent", "--out", "model"]
    subprocess.run([sys.executable, "-m", "decision", *train], check=True)
    run, teams = Replay(), ticket_router.routing.question
    learned = run.layer.scenario("TICKET_ROUTING", teams)
    words = run.layer.scenario("ROUTING_BY_WORDS", teams, rule=ticket_router.by_whole_words)
    credit = run.layer.scenario(
        "CREDIT_APPROVAL",
        credit_approval.approval.question,
        rule=credit_approval.scorecard,
        guard=credit_approval.over_the_limit,
    )
    run.send(learned, ticket_router.route, data / "clinc150/test.csv", labelled=0.2)
    run.send(words, ticket_router.route, data / "clinc150/test.csv", labelled=0.01)
    run.send(credit, credit_approval.approve, data / "german_credit/test.csv", labelled=1)
    rollout(run.layer.database, learned.name, 10, reason="The replay passed.", who="the replay")
    return run.layer


def photograph(url: str) -> None:
    IMAGES.mkdir(exist_ok=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 2000})

        def save(name: str, last: str) -> None:
            """The page from its top to the end of the `last` element."""
            box = page.locator(last).first.bounding_box()
            assert box is not None
            height = box["y"] + box["height"] + 14
            clip: Any = {"x": 0, "y": 0, "width": 1280, "height": height}
            page.screenshot(path=IMAGES / f"{name}.png", clip=clip)

        page.goto(f"{url}/scenarios/TICKET_ROUTING")
        page.locator(".workers .active").wait_for()
        save("scenario", ".card:has(.matrix)")
        page.goto(url)
        save("overview", ".card")
        page.emulate_media(color_scheme="dark")
        page.goto(f"{url}/scenarios/ROUTING_BY_WORDS/review")
        page.keyboard.press("d")
        page.locator(".answers").wait_for()
        save("review", ".review")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as scratch, chdir(scratch), replay(folder) as layer:
        server = Server(layer.database, "127.0.0.1", 0)
        threading.Thread(target=server.run, daemon=True).start()
        photograph(server.url)
        server.stop()
