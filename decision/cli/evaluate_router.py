"""`decision evaluate-router`: one task set under four ways of choosing a model."""

import inspect
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
from prometheus_client import CollectorRegistry
from rich.table import Table

from decision import DecisionLayer, InputError, Mode, Settings
from decision.cli.common import (
    NumberRange,
    StoreOptions,
    console,
    json_option,
    print_json,
    progress,
    scratch_store,
    store_options,
)
from decision.cli.importing import import_named
from decision.core.pricing import to_micro_usd
from decision.core.settings import Policy, suggestion
from decision.runtime.setup.forced import Forced
from decision.store.ledger import Ledger

if TYPE_CHECKING:
    from decision.agents.router import RouterSettings
    from decision.agents.router.evaluation import Comparison, Contender


@click.command("evaluate-router")
@click.argument("tasks")
@click.option("--routes", metavar="FILE", required=True, help="The router's YAML configuration.")
@click.option(
    "--max-usd",
    type=NumberRange(0, 1_000_000),
    required=True,
    help="The most that the models and the provider may cost together.",
)
@click.option("--provider", metavar="NAME", help="[default: MODEL_ROUTING's own provider]")
@click.option(
    "--rules", metavar="NAME", default="rule", show_default=True, help="That arm's provider."
)
@click.option(
    "--verify", metavar="MODULE:FUNCTION", help="Judges (case, reply) in place of `expected`."
)
@click.option(
    "--rounds", type=click.IntRange(1), default=3, show_default=True, help="Answers a task."
)
@click.option("--language", default="en", show_default=True, help="Of the rows that name none.")
@store_options
@json_option
def evaluate_router(
    tasks: str,
    routes: str,
    max_usd: float,
    provider: str | None,
    rules: str,
    verify: str | None,
    rounds: int,
    language: str,
    store: StoreOptions,
    as_json: bool,
) -> None:
    """Run TASKS always on economy, always on strong, routed by rules, and routed by a provider.

    TASKS is a CSV or JSON Lines file with the columns `goal` and `expected`. No decision is kept.
    With --database-url, the models' spending goes into that store's ledger.
    """
    from decision.agents.router import SCENARIO, RouterSettings, evaluation

    if math.isnan(max_usd):
        raise InputError("--max-usd must be a number")
    settings, written = store.settings(), RouterSettings.load(routes)
    cases = evaluation.read_cases(tasks, language=language, need_expected=verify is None)
    verifier = import_named(verify) if verify else evaluation.contains_expected
    if not callable(verifier) or inspect.iscoroutinefunction(verifier):
        raise InputError(f"{verify} is not a function, or is async; give a plain def")
    provider = provider or settings.policy_of(SCENARIO).provider
    if provider == rules:
        raise InputError(f"the rules and provider arms would both use {rules!r}; give --provider")
    with (
        scratch_store(store.database_url) as (_, db),
        Forced(database_url="sqlite://", mode=Mode.ACTIVE),
        _contender(settings, rules, written, Ledger(db)) as by_rules,
        _contender(settings, provider, written, Ledger(db)) as by_provider,
        progress("Evaluating") as show,
    ):
        comparison = evaluation.Evaluation(
            rules=by_rules,
            provider=by_provider,
            max_micros=to_micro_usd(max_usd),
            verify=verifier,
            rounds=rounds,
        ).run(cases, lambda done: show(done, done / len(cases)))
    (print_json if as_json else _print)(comparison)


@contextmanager
def _contender(
    settings: Settings, provider: str, routes: "RouterSettings", ledger: Ledger
) -> Iterator["Contender"]:
    from decision.agents.router import SCENARIO, ModelRouter
    from decision.agents.router.evaluation import Contender

    if provider not in (known := ["rule", *settings.providers]):
        raise InputError(f"unknown provider {provider!r}; {suggestion(provider, known)}")
    written = settings.policy_of(SCENARIO).model_dump(exclude_unset=True)
    policy = Policy.model_validate(written | {"provider": provider})
    own = settings.model_copy(update={"scenarios": {}, "scenario_policies": {SCENARIO: policy}})
    with (
        DecisionLayer(own, registry=CollectorRegistry()) as layer,
        ModelRouter(layer, routes, ledger=ledger) as router,
    ):
        yield Contender(router, layer.services.ledger)


def _print(comparison: "Comparison") -> None:
    out = console()
    models = " on simulated models" if comparison.simulated else ""
    out.print(f"{comparison.tasks:,} tasks{models}; {_usd(comparison.total_micros)} in all")
    table = Table("Arm", "Success", "Spent", "Pending", "Per success", "Calls", box=None)
    for arm, result in comparison.arms.items():
        cost = result.micros_per_success
        table.add_row(
            arm,
            f"{result.successes}/{result.tasks}",
            _usd(result.spent_micros),
            _usd(result.pending_micros),
            "none" if cost is None else _usd(cost),
            _counts(result.calls),
        )
    out.print(table)
    for arm, result in comparison.arms.items():
        if result.reasons:
            out.print(f"{arm}: {_counts(result.reasons)}; {result.escalations} escalated")
        if result.errors:
            out.print(f"{arm}, errors: {_counts(result.errors)}")
    if comparison.tasks_left_out:
        out.print(
            f"{comparison.tasks_left_out:,} tasks left out: --max-usd cannot cover the next call."
        )


def _usd(micros: float) -> str:
    return f"${micros / 1e6:,.6f}"


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
