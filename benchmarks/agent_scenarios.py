"""The time that each ready scenario adds to a call.

Goal, worker and routing are set beside a bare `decide` on the same layer, which is their floor. The
model router is set beside the `openai` SDK alone, on a server that answers at once.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import count, cycle
from typing import Any

from openai import OpenAI
from prometheus_client import CollectorRegistry

from benchmarks.harness import Line, per_call, show
from decision import Boolean, DecisionLayer
from decision.agents.goal import Evaluation, Goal, GoalContinuation
from decision.agents.router import Call, ModelRouter, RouterSettings
from decision.agents.routing import Agent, AgentRouting, Step
from decision.agents.worker import Attempt, WorkerResult, WorkerResults
from examples.agent_backend.simulated import simulated_models

NOW = datetime(2030, 1, 1, tzinfo=UTC)
CALLS = {"OFF": 2000, "SHADOW": 300, "ACTIVE": 40}


def run() -> Iterator[Line]:
    for mode, calls in CALLS.items():
        with tempfile.TemporaryDirectory() as folder, simulated_models() as routes:
            settings = {"mode": mode, "database-url": f"sqlite:///{folder}/decision.db"}
            with DecisionLayer(settings, registry=CollectorRegistry()) as layer:
                bare = layer.scenario("BARE", Boolean("Yes?"), rule=lambda request: True)
                floor = partial(bare.decide, True, evidence="text", subject=1)
                for name, decide in _judgments(layer).items():
                    layer.ready(timeout=30)
                    ours, theirs = per_call(decide, floor, calls=calls, rounds=5)
                    yield Line(f"{name}, {mode}", ours * 1e6, "µs", "bare decide", theirs * 1e6)
                    layer.flush(timeout=60)
                yield from _model_calls(layer, routes, mode)


def _judgments(layer: DecisionLayer) -> dict[str, Callable[[], object]]:
    goals = GoalContinuation(layer)
    workers = WorkerResults(layer, rule=lambda request: True)
    routing = AgentRouting(layer, rule=lambda request: "AGENT:1")
    evaluation = Evaluation("continue", False, "judge", 1, 0.5, 1)
    result, attempt = WorkerResult("Sum it. " * 30, "It is 42. " * 300), Attempt(1, 1, "c")
    step = Step("Check the totals", plan_id=1, id=1, goal="Close the books for March. " * 10)
    judgments: dict[str, Callable[[], object]] = {}

    def judge(each: Iterator[Goal]) -> object:
        return goals.decide("CONTINUE", next(each), evaluation, now=NOW, subject=1)

    for size in (5, 1000):
        criteria = [{"id": str(n), "text": "Tests pass", "passed": False} for n in range(size)]
        goal = Goal("active", True, True, 1, 9, 1, 1, 99, json.dumps(criteria), 60, None, 1)
        # More texts than are cached, so that each call reads its own.
        edited = [replace(goal, criteria=f"{goal.criteria}{' ' * n}") for n in range(200)]
        for state, variants in (("unchanged", [goal]), ("new", edited)):
            judgments[f"Goal with {size:,} {state} criteria"] = partial(judge, cycle(variants))
    judgments["Worker result"] = partial(workers.decide, True, result, attempt, subject=1)
    for size in (5, 63):
        agents = [Agent(n, f"Agent {n}", "does one job well", tags=["a"]) for n in range(size)]
        judgments[f"Routing among {size} agents"] = partial(routing.decide, None, step, agents)
    return judgments


def _model_calls(layer: DecisionLayer, routes: RouterSettings, mode: str) -> Iterator[Line]:
    large, ids = routes.routes["large"], count()
    with (
        ModelRouter(layer, routes) as router,
        OpenAI(base_url=large.base_url, api_key="simulated") as sdk,
    ):

        def routed(messages: Any) -> None:
            task = router.start(next(ids), "Add them up", language="en")
            router.complete(router.route(task, Call(messages, step=1), model="large"))

        for size in (2, 200):
            messages: Any = [{"role": "user", "content": "Add up 1 + 2, please. " * 20}] * size
            direct = partial(sdk.chat.completions.create, model=large.model, messages=messages)
            ours, theirs = per_call(partial(routed, messages), direct, calls=15, rounds=5)
            name = f"Model call with {size} messages, routed and budgeted, {mode}"
            yield Line(name, ours * 1e3, "ms", "SDK alone", theirs * 1e3)


if __name__ == "__main__":
    show(run())
