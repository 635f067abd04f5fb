"""Runs a scenario's new logic on stored cases. No legacy function runs, and nothing is stored."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any

from decision.core.breaker import Breaker, needs_breaker
from decision.core.call import Call
from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.errors import InputError
from decision.core.kinds import LeftOut
from decision.core.notes import NoteKind, sentence
from decision.core.pipeline import USERS_ERRORS, Evaluation
from decision.core.questions import NO_ANSWERS, RAISED_PREFIX, Question, question_from
from decision.core.record import Declaration
from decision.core.request import Request, is_async
from decision.core.results import Reading, Result
from decision.core.settings import MAIN, suggestion
from decision.core.signatures import ARGUMENTS, Parameters
from decision.core.vocabulary import FAULTS, Reason
from decision.evidence.backtest import Backtest, Change, Difference, Tally
from decision.evidence.cases import differences_stand, no_cases, stake_of_case
from decision.evidence.worth import Scoring
from decision.runtime.evaluation.evaluator import Evaluator
from decision.runtime.setup.plan import Candidate, Plan
from decision.runtime.threads.event_loop import EventLoop
from decision.store import catalog
from decision.store.db.database import Database
from decision.store.read.cases import CaseFilter, StoredCase, stored_cases

_BATCH = 100
_CLOSE_S = 2
# These tell of the machine and the moment, more than of the case.
_PASSING = frozenset({Reason.TIMEOUT, Reason.CIRCUIT_OPEN})
_ERRORS = (NoteKind.PROVIDER_ERROR, NoteKind.GUARD_ERROR, NoteKind.OVERRIDE_ERROR)
_NOT_STORED = LeftOut("an argument that the case does not hold")
_SAME = (None, 0.0)

_Judged = tuple[Change | None, float]
"""What became of a case, and its gain: see `Tally.add`."""


_case_time = SimpleNamespace(at=0.0)
CASE_CLOCK = Clock(lambda: _case_time.at)
"""For rule tables, so that `days_since(ordered)` is what it was when the call was made."""


def candidate_named(plan: Plan, name: str | None) -> Candidate:
    by_name = {one.declaration.candidate_name: one for one in plan.candidates}
    if (found := by_name.get(name or MAIN)) is None:
        advice = suggestion(name or MAIN, list(by_name))
        raise InputError(f"{plan.main.scenario} has no candidate {name!r}; {advice}")
    return found


class Backtester:
    """One pass of one candidate over the cases in `db`, or over those of one recorded `version`."""

    def __init__(
        self, db: Database, plan: Plan, candidate: Candidate, version: str | None = None
    ) -> None:
        self._db, self._plan, self._declared = db, plan, candidate.declaration
        self._known = catalog.declarations(db, plan.main.scenario)
        self._version = version and catalog.current(db, plan.main.scenario, version).version
        self._tally, self._loop, self._scoring = Tally(), EventLoop(), Scoring(self._declared)
        self._answers: _Answers = _Answers(plan.definition.question, self._known)
        if (rewrite := plan.definition.rewrite) is not None:
            # An inline one too runs on the stored arguments.
            own = rewrite.of(self._declared.candidate_name)
            own.inline = False
            candidate = replace(candidate, provider=own.provider())
            kind = _Values if rewrite.reading.value else _Results
            self._answers = kind(rewrite.reading, self._known, db)
        self._provider = candidate.provider
        breaker = Breaker(SYSTEM_CLOCK) if needs_breaker(self._provider) else None
        self._evaluator = Evaluator(
            candidate, plan.definition.inside, self._loop, breaker, self._tell
        )

    def run(self, show: Callable[[int, None], object] = lambda *_: None) -> Iterator[Difference]:
        """Yields the new differences that have no label."""
        tally, cases, done = self._tally, self._cases(), 0
        waits = is_async(self._provider) or getattr(self._provider, "remote", False)
        pool = ThreadPoolExecutor(self._declared.policy.provider_threads)
        try:
            while tally.complete and (batch := list(islice(cases, _BATCH))):
                answers = (pool.map if waits else map)(self._evaluate, batch)
                yield from filter(None, map(self._count, batch, answers))
                show(done := done + len(batch), None)
        finally:
            pool.shutdown(cancel_futures=True)
            self._loop.close(_CLOSE_S, self._close_provider)

    def result(self) -> Backtest:
        name, tally = self._declared.scenario, self._tally
        if tally.cases:
            return tally.result(name, self._declared.candidate, self._scoring.in_cost)
        if not tally.complete:
            raise InputError("--max-usd does not pay for one case; raise it")
        if tally.skipped:
            raise InputError(
                f"none of the {tally.skipped:,} cases of {name} can be run: their legacy answers "
                "were not stored, or do not fit today's question"
            )
        raise no_cases(self._db, name, self._version)

    def _cases(self) -> Iterator[StoredCase]:
        """A challenger meets its own record, if it has one. Money goes to labelled cases first."""
        name = self._declared.candidate_name
        own = [one.version for one in self._known if one.candidate_name == name != MAIN]
        versions: Iterable[str | None] = [self._version] if self._version or not own else own
        which = partial(CaseFilter, scenario=self._declared.scenario, now_us=SYSTEM_CLOCK.micros())
        return chain.from_iterable(
            stored_cases(self._db, which(version=version, labelled=labelled))
            for labelled in ((True, False) if getattr(self._provider, "paid", False) else (None,))
            for version in versions
        )

    def _evaluate(self, case: StoredCase) -> tuple[Call, Evaluation] | None:
        if (call := self._answers.call_of(case)) is None:
            return None
        evaluator, _case_time.at = self._evaluator, call.at
        made: Any = evaluator.evaluate(call, USERS_ERRORS)
        if type(made) is Request:
            answer = evaluator.ask(call, made, USERS_ERRORS)
            made = evaluator.conclude(call, made, answer, USERS_ERRORS)
        return call, made

    def _count(self, case: StoredCase, found: tuple[Call, Evaluation] | None) -> Difference | None:
        tally = self._tally
        if found is None:
            tally.skipped += 1
            return None
        call, made = found
        if made.reason is Reason.BUDGET_DENIED:
            tally.complete = False
            return None
        change, gain = self._answers.judge(case, call, made)
        if change is not None and self._scoring.in_cost:
            gain = self._saved(case, call.question.encode(made.value))
        if made.reason in FAULTS:
            tally.failed += case.reason not in FAULTS
            # The legacy answer stands in for a failure, and fixes nothing by being right.
            if change is not Change.BROKEN or made.reason in _PASSING:
                change, gain = _SAME
            if not made.detail or made.reason is Reason.UNAVAILABLE:
                tally.errors[f"{made.reason} {made.detail or ''}".strip()] += 1
        tally.add(case, change, gain)
        if change is Change.UNLABELLED:
            return Difference(self._declared.scenario, case, call.question.encode(made.value))
        return None

    def _saved(self, case: StoredCase, answer: str) -> float:
        """By today's costs. With no label, the most that the answer may cost or save."""
        scoring, stake = self._scoring, stake_of_case(case, self._scoring)
        if case.label is not None:
            return scoring.saved(case.effective, answer, case.label, stake)
        if scoring.stake is None or stake is None:
            return scoring.limit
        return scoring.costs.largest * min(stake, scoring.stake.max)

    def _tell(self, _workspace: str, kind: NoteKind, place: str) -> None:
        if kind in _ERRORS:
            self._tally.errors[sentence(kind, place)] += 1

    async def _close_provider(self) -> None:
        """Its connections belong to this loop."""
        if inspect.isawaitable(closing := getattr(self._provider, "close", lambda: None)()):
            await closing


class _Answers:
    """Makes the call of a case, and judges today's answer by its label."""

    def __init__(self, question: Question[Any], known: list[Declaration]) -> None:
        self._question = question
        self._alike = {one.version for one in known if one.question.kind == question.kind}
        self._baseline = lru_cache(4096)(partial(_accepted, question))
        self._by_codes = lru_cache(4096)(self._judge_codes)

    def call_of(self, case: StoredCase) -> Call | None:
        """`None` if today's question has no place for its legacy answer."""
        if case.version not in self._alike:
            return None
        if "question" in case.more:
            question = question_from(case.more["question"])
            return _call(case, _accepted(question, case.baseline), question, case.facts)
        return _call(case, self._baseline(case.baseline), self._question, case.facts)

    def judge(self, case: StoredCase, call: Call, made: Evaluation) -> _Judged:
        return self._by_codes(case.effective, call.question.encode(made.value), case.label)

    def _judge_codes(self, recorded: str, today: str, label: str | None) -> _Judged:
        question = self._question
        old, new = question.decode(recorded), question.decode(today)
        if label is None:
            return _SAME if question.same(old, new) else (Change.UNLABELLED, 1)
        truth = question.decode(label)
        return _judged(question.agree(old, truth), question.agree(new, truth))


class _Results(_Answers):
    """For a compared function, whose calls carry its arguments and the legacy result."""

    def __init__(self, reading: Reading, known: list[Declaration], db: Database) -> None:
        super().__init__(reading.question, known)
        self._reading = reading
        self._stand = differences_stand(db, known[0].scenario)
        self._wrapped = lru_cache(256)(self._function_of)

    def call_of(self, case: StoredCase) -> Call | None:
        legacy, facts = Result(), case.facts
        if case.version not in self._alike or not self._fill(legacy, case):
            return None
        if "call" in case.more and self._reading.legacy:
            parameters, absent = self._wrapped(*facts.get(ARGUMENTS, facts))
            positional, named = case.more["call"]
            legacy.call, facts = (parameters, positional, tuple(named)), absent | facts
        return _call(case, legacy, self._reading, facts)

    def _function_of(self, *stored: str) -> tuple[Parameters, dict[str, LeftOut]]:
        """Of the wrapped function that best fits the stored arguments; and those that it lacks."""
        names = {one: inspect.signature(one).parameters.keys() for one in self._reading.legacy}
        legacy = min(names, key=lambda one: len(names[one] ^ stored))
        absent = dict.fromkeys(names[legacy] - stored, _NOT_STORED)
        return Parameters(legacy, self._reading.candidates), absent

    def _fill(self, legacy: Result, case: StoredCase) -> bool:
        legacy.answer = self._baseline(case.baseline)
        return legacy.answer is not None


class _Values(_Results):
    """As in the gate, the legacy result is right unless a label or an acceptance says otherwise."""

    def _fill(self, legacy: Result, case: StoredCase) -> bool:
        _hold(legacy, case.more.get("result"), case.baseline.startswith(RAISED_PREFIX))
        return "result" in case.more

    def judge(self, case: StoredCase, call: Call, made: Evaluation) -> _Judged:
        was_right = case.label in ("candidate", "both") or not self._stand(case, case.differences)
        if made.reason in FAULTS:
            return _judged(was_right, False)
        legacy = call.baseline
        new = legacy.candidate if made.value is legacy and legacy.candidate else made.value
        is_right = case.label != "candidate" and not self._stand(case, new.differences)
        if not is_right and case.label in ("candidate", "both"):
            is_right = self._is_as_recorded(case, legacy, new)
        return _judged(was_right, is_right)

    def _is_as_recorded(self, case: StoredCase, legacy: Result, new: Result) -> bool:
        recorded = legacy
        if "new result" in case.more:
            held, recorded = case.more["new result"], Result()
            _hold(recorded, held, isinstance(held, type) and issubclass(held, BaseException))
        try:
            return not self._reading.differences(recorded, new)
        except Exception:  # The host's own `same=`.
            return False


def _hold(result: Result, held: Any, raised: bool) -> None:
    result.answer, result.error = (None, held) if raised else (held, None)


def _accepted(question: Question[Any], code: str) -> Any:
    return None if code.startswith(NO_ANSWERS) else question.accept(question.decode(code))


def _call(case: StoredCase, baseline: Any, question: Question[Any], facts: Any) -> Call | None:
    if baseline is None:
        return None
    given = (facts, case.evidence, case.subject, case.workspace, None, question, None, None)
    return Call(case.id, case.created_us / 1e6, baseline, *given)


def _judged(was_right: bool, is_right: bool) -> _Judged:
    if was_right:
        return _SAME if is_right else (Change.BROKEN, -1)
    return (Change.FIXED, 1) if is_right else (Change.STILL_WRONG, 0)
