"""What challengers cost the caller, and the verdicts that they need."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

from benchmarks.harness import Line, per_call, seconds, show
from benchmarks.workload import ARGUMENTS, FACTS, check_all_recorded, legacy, new_store, running
from decision import Request, Scenario
from decision.agents.hosts import finish
from decision.evidence.duel import judge_against
from decision.store import catalog

NESTED = {"order": {"lines": [{"sku": f"A-{n}", "tags": ["gift"]} for n in range(5)]}}
CALLS = 50_000


def rule(request: Request) -> str:
    return "sales" if request.facts.get("amount") == 0 else "tech"


def run() -> Iterator[Line]:
    yield from _caller(
        "SHADOW", "caller's thread", lambda call: per_call(call, calls=2000, rounds=1)[0]
    )
    yield from _caller("ACTIVE", "median call", lambda call: median(map(seconds, [call] * 200)))
    # The background's work then takes its share of the one core that Python can use.
    yield from _caller(
        "ACTIVE", "mean with no pause", lambda call: sum(map(seconds, [call] * 200)) / 200
    )
    # 200 calls may be over before that work begins.
    yield from _caller(
        "ACTIVE", "mean of a long run", lambda call: sum(map(seconds, [call] * 3000)) / 3000, 2
    )
    yield from _verdicts()


def _caller(
    mode: str, title: str, timed: Callable[[Any], float], rounds: int = 9
) -> Iterator[Line]:
    with ExitStack() as stack:
        sides = []
        for challengers in (4, 0):
            url = stack.enter_context(new_store())
            others = {f"v{n}": rule for n in range(challengers)}
            scenario = stack.enter_context(running(url, rule=rule, challengers=others, mode=mode))
            sides.append((scenario, _ways(scenario, others)))
        for way in sides[0][1]:
            best = [float("inf")] * 2
            for _ in range(rounds):
                for side, (scenario, ways) in enumerate(sides):
                    best[side] = min(best[side], timed(ways[way]))
                    scenario.layer.flush()
            name = f"{mode}, {title}, 4 challengers, {way}"
            yield Line(name, best[0] * 1e6, "µs", "none", best[1] * 1e6, 1 / 1.2)
        for scenario, _ in sides:
            check_all_recorded(scenario)


def _ways(scenario: Scenario[str], others: dict[str, Any]) -> dict[str, Any]:
    compared = scenario.layer.compare(legacy, challengers=dict.fromkeys(others, legacy))(legacy)
    ways = {
        "`wrap`": partial(scenario.wrap(legacy), *ARGUMENTS),
        "`decide`, nested facts": partial(scenario.decide, "tech", facts=NESTED),
        "`compare`": partial(compared, *ARGUMENTS),
    }
    if scenario.mode == "SHADOW":  # Nothing suspends, so no event loop is needed.
        ways["`adecide`"] = lambda: finish(scenario.adecide("tech", facts=FACTS))
    return ways


def _verdicts() -> Iterator[Line]:
    others = {f"v{n}": lambda request: "tech" for n in range(4)}
    with new_store() as url, running(url, rule=rule, challengers=others) as scenario:
        layer, name = scenario.layer, scenario.name
        for n in range(CALLS):
            made = scenario.decide("tech", facts={"amount": n % 10})
            if not n % 100:
                scenario.label("tech", id=made.id)
        layer.flush(600)
        v0, main = (catalog.named(layer.database, name, one) for one in ("v0", "main"))
        for title, work in {
            "Report with a league table of 5": partial(layer.report, name),
            "A challenger against the champion": partial(judge_against, layer.database, v0, main),
        }.items():
            yield Line(f"{title}, {CALLS:,} calls", 1000 * min(map(seconds, [work] * 3)), "ms")


if __name__ == "__main__":
    show(run())
