"""Turns a call into the rows of its case, with only what the scenario's owner lets be stored."""

from collections.abc import Mapping
from contextvars import Context
from hashlib import blake2b
from types import MappingProxyType
from typing import Any

from decision.core.call import Call, call_id
from decision.core.case import Redact
from decision.core.clock import DAY_US
from decision.core.pipeline import Evaluation
from decision.core.questions import Choice, Question
from decision.core.request import Request
from decision.core.results import Reading, Result
from decision.core.settings import Capture
from decision.core.signatures import ARGUMENTS
from decision.core.snapshot import InvalidRequestError, as_id, snapshot
from decision.core.typed_json import dumps
from decision.runtime.setup.plan import Plan
from decision.store.rows import INPUT, CaseRow, Recorded, RecordRow

MAX_CASE_BYTES = 4_000_000
_ROW_BYTES = 200
"""What a row takes beside its text, with its indexes."""


class CaseMaker:
    def __init__(self, capture: Capture, plan: Plan) -> None:
        self.capture, self._records = capture, len(plan.candidates)
        self._redact, self._inside = plan.definition.redact, plan.definition.inside
        self._asked = asked = plan.asked
        self._reading = asked if isinstance(asked, Reading) else None
        self._keeps_results = keeps_results(capture, asked)

    def chance(self, call: Call, recorded: Recorded, room: float = 1.0) -> float:
        """The chance that the call had of being kept, or 0 if it is left out.

        Each of a call's records tosses the same coin, so the call has the best chance of any.
        """
        chance = (1.0 if recorded.cell.changed else self.capture.rest) * min(room, 1.0)
        if chance >= 1:
            return chance
        coin = int.from_bytes(blake2b(call_id(call.id).encode(), digest_size=4).digest()) / 2**32
        return chance if coin < chance else 0

    def make(self, call: Call, row: RecordRow, made: Evaluation, chance: float) -> list[CaseRow]:
        """Raises whatever `redact` does."""
        rows = [self._row(call, row, INPUT, self._document(call, row), chance)]
        if self._keeps_results and (new := differing_result(call, made)) is not None:
            rows.append(self._row(call, row, row.id, _returned(new), chance))
        return rows

    def _row(self, call: Call, row: RecordRow, part: str, held: object, chance: float) -> CaseRow:
        text = dumps(held)
        if len(text) > MAX_CASE_BYTES:
            raise InvalidRequestError(f"a case holds at most {MAX_CASE_BYTES:,} bytes")
        return CaseRow(
            row.scenario,
            call_id(call.id),
            part,
            row.workspace,
            row.subject,
            row.unit_key,
            row.created_us,
            row.created_us + self.capture.days * DAY_US,
            chance,
            self._records,
            len(text) + _ROW_BYTES,
            text,
        )

    def _document(self, call: Call, row: RecordRow) -> list[Any]:
        """The facts, the evidence, and what few calls have: see `store.read.cases.StoredCase`."""
        facts, evidence, listed = call.facts, call.evidence, self.capture.facts
        if self._redact is not None:
            facts, evidence = self._redacted(self._redact, call, row.scenario)
        if listed is not None:
            facts = {name: facts[name] for name in listed if name in facts}
        if not self.capture.evidence:
            evidence = ""
        more: dict[str, Any] = {}
        if self._redact or len(facts) < len(call.facts) or evidence != call.evidence:
            more["partial"] = True
        is_whole = self._redact is None and listed is None and self.capture.evidence
        if is_whole and row.unit_key is not None:
            more["unit"] = as_id(call.unit)
        if call.question is not self._asked:
            more["question"] = self._own_question(call.question, is_whole)
        if type(legacy := call.baseline) is Result:
            if legacy.call is not None:
                more["call"] = [legacy.call[-2], list(legacy.call[-1])]
            if self._keeps_results and legacy.ran:
                more["result"] = _returned(legacy)
        return [facts, evidence, more] if more else [facts, evidence]

    def _redacted(self, redact: Redact, call: Call, scenario: str) -> tuple[dict[str, Any], str]:
        # A copy, which it may edit. It could not know to clean the arguments behind the facts.
        facts = snapshot({k: v for k, v in call.facts.items() if k != ARGUMENTS}, "")
        question, baseline = call.question, call.baseline
        if self._reading is not None:
            question, baseline = self._reading.question, baseline.error or baseline.answer
        given = (MappingProxyType(facts), call.evidence, call.workspace, call.subject)
        context = Context() if call.context is None else call.context.copy()
        context.run(self._inside.set, True)
        match context.run(redact, Request(scenario, question, question.shown(baseline), *given)):
            case (Mapping() | None as kept, str() | None as evidence):
                return dict(kept or {}), str.__str__(evidence or "")
        raise InvalidRequestError("redact must return (facts, evidence): a mapping and a str")

    def _own_question(self, question: Question[Any], is_whole: bool) -> dict[str, Any]:
        """A call's prompt and descriptions may be users' text, which no `redact` has seen."""
        described = question.describe()
        if not is_whole:
            described["prompt"] = self._asked.prompt
            if isinstance(question, Choice):
                described["options"] = dict.fromkeys(question.options, "")
        return described


def keeps_results(capture: Capture | None, asked: Question[Any]) -> bool:
    return bool(capture and capture.results and isinstance(asked, Reading) and asked.value)


def differing_result(call: Call, made: Evaluation) -> Result | None:
    """As in a record, the candidate's own result counts even where it is not served."""
    new = call.baseline.candidate if made.value is call.baseline else made.value
    return new if new is not None and new.differences else None


def _returned(result: Result) -> Any:
    return result.error or result.answer
