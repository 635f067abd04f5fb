"""What a store and a model say, as plain data that two releases can be compared by."""

import json
from dataclasses import asdict
from datetime import timedelta

from decision import Boolean, Choice, DecisionLayer, Score
from decision.toolkit import Budget
from tests.compatibility.v0_1.host import START

BUDGET = Budget("triage", 5_000_000)
COUNTS = {
    *("eligible", "recorded", "skipped", "reasons", "outcomes", "compared", "agreed", "changed"),
    *("served_changes", "labelled", "wins", "losses"),
}
QUESTIONS = {
    "choice": Choice("Which team?", ["billing", "tech"]),
    "boolean": Boolean("Approve it?"),
    "score": Score("How long?", 0, 1000, tolerance=20),
}


def plain(data):
    return json.loads(json.dumps(data, default=str))


def of_store(layer):
    where = {"workspace": None, "since": START, "until": START + timedelta(days=1)}
    return {
        name: plain(
            {
                "version": scenario.version,
                "records": [asdict(record) for record in layer.records(name, **where)],
                "counts": layer.report(name, **where).model_dump(mode="json", include=COUNTS),
            }
        )
        for name, scenario in layer.scenarios.items()
    }


def served(layer):
    """The units, of the first 60, that the rollout covers."""
    decide = layer.scenarios["ROUTE"].decide
    units = range(60)
    return [n for n in units if decide("tech", facts={"n": 3}, unit=n).value == "billing"]


def of_model(kind, folder):
    config = {
        "database-url": "sqlite://",
        "mode": "ACTIVE",
        "timeout-ms": 30_000,
        "store-timeout-ms": 30_000,
        "provider": "learned",
        "providers": {"learned": {"type": "local", "model": str(folder)}},
    }
    baseline = {"choice": "tech", "boolean": False, "score": 0}[kind]
    with DecisionLayer(config) as layer:
        scenario = layer.scenario("MODEL", QUESTIONS[kind])
        proposals = [
            scenario.decide(baseline, evidence=text, facts={"amount": n, "plan": plan}).proposal
            for text, n, plan in [
                ("refund my invoice", 40, "pro"),
                ("the app crashes", 900, "free"),
                ("my app again now", 450, "pro"),
            ]
        ]
        return {
            "version": scenario.version,
            "values": [proposal.value for proposal in proposals],
            "confidences": [proposal.confidence for proposal in proposals],
        }
