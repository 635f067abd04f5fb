"""A program written against release 0.1.0. Its source is hashed, so its logic must not change."""

from datetime import UTC, datetime
from functools import partial

from prometheus_client import CollectorRegistry

from decision import Boolean, Choice, DecisionLayer, Proposal, Score
from decision.core.clock import Clock

START = datetime(2026, 11, 2, 9, tzinfo=UTC)
LIMIT = 500


def team(request):
    if request.facts["n"] % 50 == 49:
        raise KeyError("plan")
    return Proposal("billing" if request.facts["n"] % 3 == 0 else request.baseline, 0.9)


def is_blocked(request):
    return "tech" if request.facts["n"] == 7 else None


def within(limit, request, value):
    return False if request.facts["amount"] > limit else None


class Pricer:
    def __call__(self, request):
        return min(self.base(request) + 10, 100)

    def base(self, request):
        return request.baseline


def build(url, seconds):
    """The layer and its scenarios, on a clock that reads `seconds()` after `START`."""
    table = {"type": "rule", "rules": [{"when": f"amount < {LIMIT}", "then": True}]}
    layer = DecisionLayer(
        {
            "database-url": url,
            "timeout-ms": 30_000,
            "store-timeout-ms": 30_000,
            "providers": {"table": table},
            "scenario-policies": {
                "ROUTE": {"segments": ["plan"], "guardrails": {"enabled": False}},
                "REFUND": {"provider": "table", "margin": 0.01},
            },
        },
        registry=CollectorRegistry(),
        clock=Clock(lambda: START.timestamp() + seconds()),
    )
    teams = Choice("Which team?", {"billing": "charges", "tech": "faults"})
    layer.scenario("ROUTE", teams, rule=team, guard=is_blocked)
    layer.scenario("REFUND", Boolean("Refund it?"), override=partial(within, LIMIT - 100))
    layer.scenario("RISK", Score("How risky?", 0, 100, tolerance=2), rule=Pricer(), version=3)
    return layer
