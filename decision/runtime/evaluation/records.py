"""Turns a call and its evaluation into a record. Of the input, it keeps ids and segments."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol

from decision.core.call import TRACE, Call, SentCall
from decision.core.codes import is_model_name
from decision.core.pipeline import Evaluation
from decision.core.questions import Choice, Question
from decision.core.record import Declaration
from decision.core.request import Usage
from decision.core.snapshot import InvalidRequestError, as_id
from decision.core.stakes import stake_in, stake_of, top_of
from decision.core.vocabulary import Mode, Reason
from decision.runtime.evaluation.details import Details
from decision.runtime.evaluation.inputs import input_key
from decision.runtime.evaluation.segments import Segments
from decision.store.rows import (
    ATTEMPT,
    Cell,
    Recorded,
    RecordRow,
    cell_id,
    compact,
    retry_key,
    unit_key,
)

_MAX_COST_MICROS = 10**12
_MAX_OPTIONS_CHARS = 1000

_new = tuple.__new__

Offer = Callable[[Call, Recorded, Evaluation], None]
"""Is shown each record with its call, where the scenario captures cases."""


class Records(Protocol):
    def make(self, call: Call, mode: str, evaluation: Evaluation, seconds: float) -> Recorded: ...

    def skipped(self, workspace: str, mode: Mode, reason: Reason) -> Cell: ...


class RecordMaker:
    def __init__(
        self, declared: Declaration, observer: Callable[[Recorded], None] | None, rule_rows: int
    ) -> None:
        self.offer: Offer | None = None
        self._details, self._question = Details(rule_rows), declared.question
        self._scenario, self._version = declared.scenario, declared.version
        self._provider, self._observer = declared.policy.provider, observer
        self._stake = stake_in(declared)
        self._no_refs = retry_key(declared.scenario, declared.version, None)
        self._segments = Segments(names) if (names := declared.policy.segments) else None

    def make(self, call: Call, mode: str, evaluation: Evaluation, seconds: float) -> Recorded:
        id_, at, baseline, facts, _, subject, workspace, refs, question = call[:9]
        value, proposed, reason = evaluation.value, evaluation.proposed, evaluation.reason._value_
        model, cost = (None, None) if evaluation.usage is None else _billing(evaluation.usage)
        old, band, agreed = question.encode(baseline), question.band(baseline), None
        same = question.same(baseline, value)
        code = old if value is baseline else question.encode(value)
        if proposed is value is not None:
            agreed, proposed = same or question.agree(baseline, value), code
        elif proposed is not None:
            agreed, proposed = question.agree(baseline, proposed), question.encode(proposed)
        segments, own, spread = self._segments.of(facts) if self._segments else (None, None, None)
        cell, cell_number = _cell_and_id(
            self._scenario,
            workspace,
            self._version,
            mode,
            reason,
            self._provider,
            model,
            band,
            band if same else question.band(value),
            agreed,
            not same,
            segments,
            call.chance if call.chance < 1.0 else None,
            evaluation.detail and self._details.of(evaluation),
        )
        if spread:
            cell, cell_number = _spread(cell, spread)
        stake = None
        if self._stake is not None:
            stake = stake_of(facts.get(self._stake.fact))
            top = None if same or stake is None else top_of(stake, self._stake.max)
            cell, cell_number = _staked(cell, self._stake.fact, top)
        retries = given = None
        if subject is not None:
            retries = call.input_key if type(call) is SentCall else self.input_key(call, old)
            if refs and ATTEMPT in refs:
                retries, given = retry_key(self._scenario, self._version, refs), retries
        trace = call.context and call.context.get(TRACE)
        row = _new(
            RecordRow,
            (
                round(at * 1e6),
                cell_number,
                round(seconds * 1e6) / 1000,
                evaluation.confidence,
                cost,
                retries,
                id_,
                self._scenario,
                workspace,
                subject,
                compact(refs) if refs else None,
                self._version,
                mode,
                reason,
                old,
                proposed,
                code,
                evaluation.detail,
                evaluation.override_reason,
                given,
                None if call.unit is subject else _unit_key(call.unit, subject),
                None if question is self._question else _options(question),
                f"{trace[0]:032x}" if trace else None,
                stake,
                own,
            ),
        )
        recorded = _new(Recorded, (row, cell))
        if self._observer is not None:
            self._observer(recorded)
        if self.offer is not None:
            self.offer(call, recorded, evaluation)
        return recorded

    def input_key(self, call: Call, baseline_code: str) -> int:
        """Equal for a call and its retry."""
        refs = retry_key(self._scenario, self._version, call.refs) if call.refs else self._no_refs
        return input_key((refs, baseline_code, call.facts, call.evidence))

    def skipped(self, workspace: str, mode: Mode, reason: Reason) -> Cell:
        """The cell that counts a call which left no record."""
        return Cell(
            self._scenario, workspace, self._version, mode.value, reason.value, self._provider
        )


@lru_cache(maxsize=1 << 14)
def _cell_and_id(*fields: Any) -> tuple[Cell, int]:
    """Records that wait for the store share their few cells."""
    cell = Cell(*fields)
    return cell, cell_id(cell)


@lru_cache(maxsize=1 << 14)
def _staked(cell: Cell, fact: str, top: float | None) -> tuple[Cell, int]:
    return _cell_and_id(*cell._replace(staked=fact, stake_band=top))


@lru_cache(maxsize=1 << 14)
def _spread(cell: Cell, segments: int) -> tuple[Cell, int]:
    return _cell_and_id(*cell._replace(spread=segments))


def _unit_key(unit: object, subject: str | None) -> int | None:
    try:
        name = None if unit is None else as_id(unit)
    except InvalidRequestError:
        return None
    return unit_key(name) if name and name != subject else None


def _options(question: Question[Any]) -> str | None:
    """The codes alone, since a call's descriptions may be users' text."""
    if not isinstance(question, Choice):
        return None
    codes = compact(list(question.options))
    return codes if len(codes) <= _MAX_OPTIONS_CHARS else "[]"


def _billing(usage: Usage) -> tuple[str | None, int | None]:
    model, cost = usage.model, usage.cost_micros
    return (
        model if isinstance(model, str) and is_model_name(model) else None,
        cost if type(cost) is int and 0 <= cost <= _MAX_COST_MICROS else None,
    )
