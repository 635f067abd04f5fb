"""The judgment, the rule table and the databases that the layer's benchmarks share."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from prometheus_client import CollectorRegistry

from decision import Choice, DecisionLayer, Scenario
from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.store.schema import open_store

DATABASES = {"sqlite": "SQLite", "postgresql": "PostgreSQL", "mariadb": "MariaDB"}
QUESTION = Choice("Which team takes this ticket?", ["billing", "tech", "sales"])
RULES = [
    *({"when": f"plan == 'plan{n}' and amount > {n}", "then": "sales"} for n in range(8)),
    {"when": "amount > 900", "then": "billing"},
    {"when": "age >= 0", "then": "tech"},
]
FACTS: dict[str, Any] = {
    "plan": "pro",
    "amount": 120,
    "age": 3,
    "region": "eu",
    "urgent": False,
    "score": 0.5,
    "channel": "mail",
    "seats": 12,
}
ARGUMENTS = tuple(FACTS.values())


def legacy(
    plan: str,
    amount: int,
    age: int,
    region: str,
    urgent: bool,
    score: float,
    channel: str,
    seats: int,
) -> str:
    return "billing" if amount > 1000 else "tech"


@contextmanager
def new_store(kind: str = "sqlite") -> Iterator[str]:
    """The URL of a migrated database that is dropped afterwards. The servers are the tests'."""
    databases: Any = import_module("tests.support.databases")
    with TemporaryDirectory() as folder, databases.empty_database(kind, Path(folder)) as url:
        open_store(url, create=True).close()
        yield url


@contextmanager
def running(
    url: str,
    *,
    rule: Any = None,
    challengers: Any = None,
    clock: Clock = SYSTEM_CLOCK,
    **settings: Any,
) -> Iterator[Scenario[str]]:
    """A scenario that answers from the rule table, or from `rule`, with default settings."""
    table = {} if rule else {"providers": {"rule": {"type": "rule", "rules": RULES}}}
    config = {"database_url": url, **table, **settings}
    with DecisionLayer(config, registry=CollectorRegistry(), clock=clock) as layer:
        scenario = layer.scenario("TICKET_ROUTING", QUESTION, rule=rule, challengers=challengers)
        layer.ready()
        yield scenario


def check_all_recorded(scenario: Scenario[str]) -> None:
    """A figure is worthless if calls were skipped to reach it."""
    scenario.layer.flush(600)
    if skipped := sum(scenario.layer.report(scenario, workspace=None).skipped.values()):
        raise AssertionError(f"{skipped} calls were skipped")
