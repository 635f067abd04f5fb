"""A rule table beside zen-engine's decision table, loaded statically: the same rows and facts."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import zen

from benchmarks.harness import Line, per_call, show
from decision import Choice, Proposal, Request
from decision.providers.rule import create
from decision.providers.services import Services

# For row n: our condition, and zen's cells for `plan` and `amount`.
Shape = Callable[[int], tuple[str, str, str]]


def keyed(n: int) -> tuple[str, str, str]:
    return f"plan == 'plan{n}' and amount > {n}", f"'plan{n}'", f"> {n}"


def ranged(n: int) -> tuple[str, str, str]:
    return f"{n * 10} <= amount <= {n * 10 + 9}", "", f"[{n * 10}..{n * 10 + 9}]"


def _engine(cells: list[tuple[str, str, str]]) -> zen.ZenEngine:
    table = {
        "hitPolicy": "first",
        "inputs": [{"id": name, "name": name, "field": name} for name in ("plan", "amount")],
        "outputs": [{"id": "team", "name": "team", "field": "team"}],
        "rules": [
            {"_id": str(n), "plan": plan, "amount": amount, "team": "'billing'"}
            for n, (_, plan, amount) in enumerate(cells)
        ],
    }
    nodes = [
        {"id": "in", "name": "in", "type": "inputNode"},
        {"id": "table", "name": "table", "type": "decisionTableNode", "content": table},
        {"id": "out", "name": "out", "type": "outputNode"},
    ]
    edges = [
        {"id": a, "sourceId": a, "targetId": b} for a, b in (("in", "table"), ("table", "out"))
    ]
    graph = {"nodes": nodes, "edges": edges}
    return zen.ZenEngine({"loader": {"type": "static", "content": {"rules": graph}}})


def _line(name: str, shape: Shape, rows: int, facts: dict[str, Any], matches: bool) -> Line:
    cells = [shape(n) for n in range(rows)]
    rules = [{"when": when, "then": "billing"} for when, _, _ in cells]
    request = Request("ROUTING", Choice("Which team?", ["billing", "tech"]), "tech", facts)
    ours = partial(create({"rules": rules}, cast(Services, None)), request)
    theirs = partial(_engine(cells).evaluate, "rules", facts)
    if not isinstance(ours(), Proposal) == bool(theirs()["result"]) == matches:
        raise AssertionError(f"{name}: the two tables do not give the same answer")
    mine, peer = per_call(ours, theirs, calls=2000)
    return Line(f"Rule table, {rows} rows, {name}", mine * 1e6, "µs", "zen-engine", peer * 1e6, 2)


def run() -> Iterator[Line]:
    for rows in (10, 200):
        yield _line("no match", keyed, rows, {"plan": "other", "amount": 500}, False)
        yield _line("last matches", keyed, rows, {"plan": f"plan{rows - 1}", "amount": 500}, True)
        yield _line("ranges, no match", ranged, rows, {"plan": "other", "amount": 5000}, False)


if __name__ == "__main__":
    show(run())
