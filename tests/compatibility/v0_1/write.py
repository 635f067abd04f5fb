"""Wrote the data files in this folder, from generated traffic, with the code of commit 02baa81.

Never run it with later code: the files stand for what users already have.
"""

import csv
import json
import sqlite3
import subprocess
import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from tests.compatibility.v0_1 import contents, host

HERE = Path(__file__).parent


def write_store(file):
    now = [0]
    with host.build(f"sqlite:///{file}", lambda: now[0]) as layer:
        route, refund, risk = layer.scenarios.values()
        for n in range(90):
            now[0] += 150
            workspace = "acme" if n % 5 == 0 else None
            facts = {"n": n, "plan": ("free", "pro")[n % 2]}
            decision = route.decide("tech", facts=facts, subject=n, workspace=workspace)
            if n % 4 == 0:
                decision.applied()
            if n % 3 == 0:
                route.label("billing" if n else "tech", id=decision.id, sampled=n % 2 == 0)
            if n < 12:
                refs = {"task": n // 2, "attempt": n % 2}
                refund.decide(False, facts={"amount": n * 60}, subject=f"顧客{n // 2}", refs=refs)
                risk.decide(n * 8.5, subject=n)
                risk.label(n * 8.5 + n % 2 * 6, subject=n)
            layer.flush()
        refund.decide("not an answer")
        refund.label(True, subject="yet to come")
        refund.kill(reason="a drill")
        route.rollout(50, reason="it wins")
        for n in range(90, 100):
            now[0] += 1
            route.decide("tech", facts={"n": n}, subject=n).not_applied(value="STALE")
        ledger = layer.services.ledger
        ledger.settle(ledger.reserve(contents.BUDGET, 900).id, 700)
        ledger.reserve(contents.BUDGET, 300)
        layer.flush()
        found = contents.of_store(layer)
    with sqlite3.connect(file) as connection:
        (HERE / "store.sql").write_text("\n".join(connection.iterdump()) + "\n", "utf-8")
    with host.build(f"sqlite:///{file}", lambda: now[0]) as layer:
        layer.ready()
        return {"scenarios": found, "served": contents.served(layer)}


def write_model(kind, file):
    random = Random(1)
    with file.open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["text", "amount", "plan", "label"])
        for _ in range(120):
            team, amount = random.choice(["billing", "tech"]), random.randrange(1000)
            words = {"billing": "refund my invoice now", "tech": "the app crashes again"}[team]
            label = {"choice": team, "boolean": 200 < amount < 600, "score": amount // 2}[kind]
            text = " ".join(random.sample(words.split(), 3))
            table.writerow([text, amount, random.choice(["free", "pro"]), label])
    train = [sys.executable, "-m", "decision", "train", file, "--out", HERE / kind]
    subprocess.run(train, check=True)
    return contents.of_model(kind, HERE / kind)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        expected = write_store(Path(folder, "decision.db"))
        rows = Path(folder, "rows.csv")
        expected["models"] = {kind: write_model(kind, rows) for kind in contents.QUESTIONS}
    (HERE / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", "utf-8")
