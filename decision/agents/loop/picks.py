"""The loop's questions, and which answers it acts on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from decision import Choice, ConfigError, Decision, Mode, Proposal, Reason
from decision.agents.json_text import utf8_size
from decision.agents.loop.result import Call, Status, Stop
from decision.agents.loop.task import (
    BLOCKED,
    DONE,
    NEEDS_CONTEXT,
    NEEDS_REVIEW,
    RESERVED,
    Candidate,
    Limits,
    Tool,
)

TOOL_SELECTION, PARAMETER_SELECTION = "tool_selection", "parameter_selection"

_VERSION = "decision-loop-v1"
_WAYS_OUT = {NEEDS_CONTEXT: "information is missing", NEEDS_REVIEW: "a person must decide"}
_ENDINGS = {
    DONE: (Status.NEEDS_REVIEW, "completion_not_verified"),
    BLOCKED: (Status.BLOCKED, "provider_blocked"),
    NEEDS_CONTEXT: (Status.NEEDS_CONTEXT, "provider_needs_context"),
    NEEDS_REVIEW: (Status.NEEDS_REVIEW, "provider_needs_review"),
}
_NEVER_DISPATCHED = {Reason.GUARD, Reason.CIRCUIT_OPEN, Reason.SATURATED, Reason.INVALID_REQUEST}
_MAYBE_DISPATCHED = {Reason.UNAVAILABLE, Reason.BUDGET_DENIED, Reason.STORE_FAILED}
_ROUNDING = 1e-9  # In binary, 0.6 - 0.5 is a hair under 0.1.

# Open, because tools and candidates come with each call, and a label may name any of them.
DECLARED = Choice(
    "Which tool is the next step toward the goal?",
    {DONE: "the goal is already met", BLOCKED: "no tool can help", **_WAYS_OUT},
    version=_VERSION,
    open=True,
)


def tool_question(tools: Sequence[Tool]) -> Choice[str]:
    options = {tool.name: tool.description for tool in tools}
    return Choice(DECLARED.prompt, {**options, **DECLARED.options}, version=_VERSION)


def parameter_question(prompt: str, candidates: Sequence[Candidate]) -> Choice[str]:
    options = {candidate.ref: candidate.description for candidate in candidates}
    if len(options) < len(candidates) or RESERVED & options.keys():
        raise ConfigError("candidates' refs must be unique, and none may be a reserved word")
    return Choice(prompt, options | _WAYS_OUT, version=_VERSION)


def measure(step: int, question: Choice[str], context: Mapping[str, Any]) -> Call:
    """The telemetry of a pick that has not been asked."""
    request = {"prompt": question.prompt, "options": dict(question.options), "context": context}
    text = json.dumps(request, ensure_ascii=False)
    return Call(
        step=step, stage=context["decision_stage"], characters=len(text), utf8_bytes=utf8_size(text)
    )


def answered(call: Call, decision: Decision[str]) -> Call:
    """The telemetry once the layer has decided."""
    call = replace(call, requests=1, decision_id=decision.id)
    if decision.mode is Mode.OFF or decision.reason in _NEVER_DISPATCHED:
        return call
    usage = decision.usage
    attempts = usage.attempts if usage else None
    doubtful = decision.mode is Mode.SHADOW or decision.reason in _MAYBE_DISPATCHED
    # A cached answer took no attempt.
    dispatched = None if doubtful and attempts is None else attempts != 0
    return replace(call, dispatched=dispatched, transport_attempts=attempts, usage=usage)


def require_active(mode: Mode) -> None:
    if mode is not Mode.ACTIVE:
        raise Stop(Status.NEEDS_REVIEW, "not_active", mode=mode.value)


def accepted(decision: Decision[str], limits: Limits) -> str:
    """The tool or candidate that was picked. Any other answer ends the run."""
    require_active(decision.mode)
    if decision.reason is not Reason.PROPOSED or decision.proposal is None:
        detail = {"detail": decision.detail} if decision.detail else {}
        raise Stop(Status.NEEDS_REVIEW, str(decision.reason).lower(), **detail)
    probability, runner_up = _odds(decision.proposal, decision.value)
    if probability + _ROUNDING < limits.probability:
        raise Stop(Status.NEEDS_REVIEW, "low_confidence")
    if probability - runner_up + _ROUNDING < limits.lead:
        raise Stop(Status.NEEDS_REVIEW, "small_lead")
    if decision.value in _ENDINGS:
        raise Stop(*_ENDINGS[decision.value])
    return decision.value


def _odds(proposal: Proposal, pick: str) -> tuple[float, float]:
    """The pick's probability, and the most that another option can have."""
    others = dict(proposal.probabilities or {})
    probability = min(proposal.confidence, others.pop(pick, proposal.confidence))
    unassigned = 1 - probability - sum(others.values())
    return probability, max([unassigned, *others.values()])
