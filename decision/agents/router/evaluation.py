"""Does routing pay? One task set under four arms, with what each success cost."""

import re
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, computed_field

from decision import ConfigError, InputError, Reason
from decision.agents.names import Names
from decision.agents.router.call import Call, Routed
from decision.agents.router.errors import Code, RouterError
from decision.agents.router.question import ECONOMY_NEEDS
from decision.agents.router.router import ModelRouter
from decision.agents.router.settings import RouterSettings, Tier
from decision.agents.router.task import Fact, Task, Verification
from decision.tabular.table import Row, Table
from decision.tabular.values import Column
from decision.toolkit import Budget, Ledger

_REPAIR = "That answer did not pass the check. Correct it."
_NUMBER = re.compile(
    r"(?:(?<!\d)-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:[eE][+-]?\d{1,3})?"
)
_WORTH_RETRYING = (Code.TIMEOUT, Code.UPSTREAM_ERROR)
_OWN_COLUMNS = ("id", "goal", "expected", "language", "kind", "phase")


class Arm(StrEnum):
    ECONOMY = "economy"
    STRONG = "strong"
    RULES = "rules"
    PROVIDER = "provider"


@dataclass(frozen=True, slots=True)
class Case:
    """One task of the set. `expected` is for the verifier alone."""

    id: str
    goal: str
    expected: str = ""
    language: str = "en"
    kind: str | None = None
    phase: str | None = None
    facts: Mapping[str, Fact] = field(default_factory=dict)


Verifier = Callable[[Case, str], object]


class ArmResult(BaseModel):
    """`spent_micros` includes the routing provider. `pending_micros` is held for unknown costs."""

    tasks: int = 0
    successes: int = 0
    escalations: int = 0
    spent_micros: int = 0
    pending_micros: int = 0
    calls: Counter[str] = Counter()
    errors: Counter[str] = Counter()
    reasons: Counter[str] = Counter()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def micros_per_success(self) -> float | None:
        cost = self.spent_micros + self.pending_micros
        return cost / self.successes if self.successes else None

    def plus(self, other: "ArmResult") -> "ArmResult":
        sums = {name: value + getattr(other, name) for name, value in self}
        return ArmResult.model_construct(**sums)


class Comparison(BaseModel):
    """The arms cover the same `tasks`. `total_micros` also has those of a task that was cut off."""

    tasks: int = 0
    tasks_left_out: int = 0
    simulated: bool
    total_micros: int = 0
    arms: dict[Arm, ArmResult]


def contains_expected(case: Case, reply: str) -> bool:
    """The default verifier: the reply holds `expected` as whole words, or as an equal number."""
    if _NUMBER.fullmatch(case.expected):
        return _value(case.expected) in map(_value, _NUMBER.findall(reply))
    return Names([case.expected]).any_in(reply)


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def read_cases(path: str | Path, *, language: str, need_expected: bool) -> list[Case]:
    """A CSV or JSON Lines file with a `goal` column. Columns that a `Case` lacks are facts."""
    required = ["goal", "expected"] if need_expected else ["goal"]
    cases = []
    with Table(path, required=required, optional=_OWN_COLUMNS + ECONOMY_NEEDS) as table:
        others = [name for name in table.columns if name not in _OWN_COLUMNS]
        readers = {
            name: table.reader(name, bool | None)
            if name in ECONOMY_NEEDS
            else table.fact_reader(name)
            for name in others
        }
        expected = _expected_reader(table)
        for row in table:
            for name in required:
                if not row.text(name):
                    raise table.error(row.line, f"{name} is empty")
            cases.append(
                Case(
                    row.text("id") or str(row.line),
                    row.text("goal"),
                    expected(row),
                    row.text("language") or language,
                    row.text("kind") or None,
                    row.text("phase") or None,
                    {
                        name: fact
                        for name, read in readers.items()
                        if (fact := read(row)) is not None
                    },
                )
            )
        if not cases:
            raise InputError(f"{table.name} holds no task")
    return cases


def _expected_reader(table: Table) -> Callable[[Row], str]:
    """In a column of numbers, `3,5` becomes `3.5`, which is how replies are read."""
    are_numbers = table.guess("expected") is float
    read_number = table.reader("expected", int | Decimal)

    def read(row: Row) -> str:
        text = row.text("expected")
        if not are_numbers or Column([text]).guess() not in (int, float):
            return text
        number = read_number(row)
        return text if _NUMBER.fullmatch(text) and _value(text) == number else str(number)

    return read


class Contender(NamedTuple):
    """A router on an ACTIVE layer, and that layer's own ledger, which its provider spends from."""

    router: ModelRouter
    provider_ledger: Ledger


class _OutOfMoneyError(Exception):
    pass


@dataclass(kw_only=True)
class Evaluation:
    """A task is one answer and up to `rounds - 1` repairs. No more than `max_micros` is spent."""

    rules: Contender
    provider: Contender
    max_micros: int
    verify: Verifier = contains_expected
    rounds: int = 3

    def __post_init__(self) -> None:
        self._settings = self.rules.router.settings
        self._fixed = {tier: _cheapest(self._settings, tier) for tier in Tier}
        # A task's budget lasts as long as its id, so each run needs new ones.
        self._run = f"evaluation-{uuid.uuid4().hex[:12]}"
        self._total_micros = 0

    def run(
        self, cases: Sequence[Case], on_case: Callable[[int], object] = lambda done: None
    ) -> Comparison:
        for case in cases:
            self._start(Arm.RULES, case, 0)  # So that a bad one costs nothing.
        arms = list(Arm)
        comparison = Comparison(
            simulated=any(route.simulated for route in self._settings.routes.values()),
            arms={arm: ArmResult() for arm in arms},
        )
        for number, case in enumerate(cases):
            # No arm is always first, to warm the vendor's cache for the others.
            order = arms[number % len(arms) :] + arms[: number % len(arms)]
            try:
                results = {arm: self._attempt(arm, case, number) for arm in order}
            except _OutOfMoneyError:
                break
            comparison.arms = {arm: comparison.arms[arm].plus(results[arm]) for arm in arms}
            comparison.tasks += 1
            on_case(comparison.tasks)
        comparison.tasks_left_out = len(cases) - comparison.tasks
        comparison.total_micros = self._total_micros
        return comparison

    def _start(self, arm: Arm, case: Case, number: int) -> Task:
        return self._contender(arm).router.start(
            f"{number + 1}-{arm}",
            case.goal,
            language=case.language,
            kind=case.kind,
            phase=case.phase,
            facts=case.facts,
            workspace=self._run,
        )

    def _attempt(self, arm: Arm, case: Case, number: int) -> ArmResult:
        router, task = self._contender(arm).router, self._start(arm, case, number)
        result = ArmResult(tasks=1)
        messages = [{"role": "user", "content": case.goal}]
        for step in range(self.rounds):
            reply = self._answer(arm, task, Call(messages, step=step), result)
            if reply is None:
                break
            if self._passes(case, reply):
                result.successes = 1
                break
            if step + 1 < self.rounds:
                result.escalations += router.verified(
                    task, Verification(f"{step}", f"{step}", False)
                )
            messages += [
                {"role": "assistant", "content": reply},
                {"role": "user", "content": _REPAIR},
            ]
        return result

    def _passes(self, case: Case, reply: str) -> bool:
        try:
            return bool(self.verify(case, reply))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"the verifier failed on task {case.id}: {cause}") from error

    def _answer(self, arm: Arm, task: Task, call: Call, result: ArmResult) -> str | None:
        while True:
            try:
                return self._send(arm, self._route(arm, task, call, result), result)
            except RouterError as error:
                result.errors[error.code.value] += 1
                if error.code not in _WORTH_RETRYING:
                    return None

    def _route(self, arm: Arm, task: Task, call: Call, result: ArmResult) -> Routed:
        router, ledger = self._contender(arm)
        if arm in (Arm.ECONOMY, Arm.STRONG):
            return router.route(task, call, model=self._fixed[Tier(arm)], pinned=True)
        ledger.cap = Budget(uuid.uuid4().hex, max(0, self.max_micros - self._total_micros))
        try:
            routed = router.route(task, call, model=self._fixed[Tier.STRONG])
        finally:
            balance = ledger.balance(ledger.cap)
            self._charge(result, balance.spent_micros, balance.held_micros)
        if routed.decision.reason is not Reason.GUARD:
            result.reasons[str(routed.decision.reason)] += 1
        return routed

    def _send(self, arm: Arm, routed: Routed, result: ArmResult) -> str:
        if self._total_micros + routed.worst_case_micros > self.max_micros:
            raise _OutOfMoneyError
        result.calls[routed.name] += 1
        try:
            return self._contender(arm).router.complete(routed).choices[0].message.content or ""
        finally:
            self._charge(result, routed.cost_micros, routed.held_micros)

    def _charge(self, result: ArmResult, spent_micros: int, pending_micros: int) -> None:
        result.spent_micros += spent_micros
        result.pending_micros += pending_micros
        self._total_micros += spent_micros + pending_micros

    def _contender(self, arm: Arm) -> Contender:
        return self.provider if arm is Arm.PROVIDER else self.rules


def _cheapest(settings: RouterSettings, tier: Tier) -> str:
    routes = {name: route for name, route in settings.routes.items() if route.tier is tier}
    if not routes:
        raise ConfigError(f"the evaluation needs a route with tier: {tier}")
    return min(routes, key=lambda name: routes[name].price.worst_case(1000, 1000))
