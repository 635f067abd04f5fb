"""The scenarios of `off_host`, which its children and its Celery worker import too."""

import os
from typing import Any

from celery import Celery

from benchmarks.busy_candidate import computing
from benchmarks.workload import QUESTION, RULES
from decision.contrib.celery import layer_from_app

os.sched_setaffinity(0, map(int, os.environ["BENCHMARK_CORES"].split()))

app = Celery(broker=os.environ["BENCHMARK_BROKER"], backend=os.environ["BENCHMARK_BROKER"])
app.conf.decision = {
    "database-url": os.environ["BENCHMARK_STORE"],
    "providers": {"table": {"type": "rule", "rules": RULES}},
    "scenarios": {"off": "OFF"},
    "scenario-policies": {
        "process": {"evaluate-in": "process"},
        "celery": {"evaluate-in": "celery"},
        "quick": {"evaluate-in": "celery", "provider": "table"},
        "single": {"provider": "table"},
    },
}
layer = layer_from_app(app)
quick, single = layer.scenario("quick", QUESTION), layer.scenario("single", QUESTION)
heavy = {
    place: layer.scenario(place, QUESTION, rule=computing(50))
    for place in ("off", "process", "celery")
}


@app.task(ignore_result=True)  # type: ignore[untyped-decorator]
def decide(facts: dict[str, Any], subject: int) -> None:
    """At its best: it is acknowledged at once, and leaves its record to the batching writer."""
    single.decide("tech", facts=facts, subject=subject)


@app.task  # type: ignore[untyped-decorator]
def flush() -> None:
    layer.flush(600)
