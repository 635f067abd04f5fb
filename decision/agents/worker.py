"""`WORKER_RESULT`: accept what a worker agent handed in?"""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from decision import Boolean, Request
from decision.agents.json_text import compact
from decision.agents.ready import UNVERSIONED, AnySession, Ids, Inputs, guarded, guards, inputs_for
from decision.toolkit import versioned

if TYPE_CHECKING:
    from decision import Decision, DecisionLayer

SCENARIO = "WORKER_RESULT"
STALE_ATTEMPT = "STALE_ATTEMPT"
MAX_CHARS = 8192
PLACEHOLDERS = ("...", "…", "todo", "tbd", "(empty)", "(no response)")

QUESTION = Boolean(
    "The evidence holds a task and a worker's reply. Does the reply carry out the task?",
    version="worker-result-v1",
)

# Flags of `WorkerResult` that settle the matter, in the order in which they are read.
_REJECTING = ("artifact_missing", "asks_clarification", "checkpoint_pending")
_ACCEPTING = ("explicitly_completed", "checkpoint_acknowledged")
_GUARDS = guards(
    blank_reply="bc1629316067",
    placeholder_reply="8557bdf1cb2a",
    artifact_missing="7505a8fcbd4e",
    asks_clarification="7c7d6a019927",
    checkpoint_pending="22a7f095d50e",
    explicitly_completed="265d6374514d",
    checkpoint_acknowledged="52d9848841fe",
    blank_task=UNVERSIONED,
    too_long="673aa69f5cf8",
)


@dataclass(frozen=True, slots=True, repr=False)
class WorkerResult:
    """A task, the worker's reply, and what the host's own checks found."""

    task: str
    reply: str | None
    _: KW_ONLY
    artifact_missing: bool = False
    asks_clarification: bool = False
    checkpoint_pending: bool = False
    explicitly_completed: bool = False
    checkpoint_acknowledged: bool = False


class Attempt(NamedTuple):
    """Which dispatch of a task a result belongs to."""

    owner: object
    dispatch_count: int
    conversation: object


class TaskEnd(StrEnum):
    """What a task becomes. There is no retry among them."""

    COMPLETED = "COMPLETED"
    AWAITING_APPROVAL = "AWAITING_APPROVAL"
    FAILED = "FAILED"


class Review(NamedTuple):
    """A judged result that is yet to be committed."""

    decision: "Decision[bool]"
    attempt: Attempt

    def commit(
        self, current: Attempt | None, session: AnySession = None, *, needs_approval: bool = False
    ) -> TaskEnd | None:
        """What to write to the task, or `None` to leave it alone. Stores the outcome.

        Read `current` under the task's lock. It is `None` if the task is no longer running.
        """
        if current != self.attempt:
            self.decision.not_applied(session, value=STALE_ATTEMPT)
            return None
        self.decision.applied(session)
        if not self.decision.value:
            return TaskEnd.FAILED
        return TaskEnd.AWAITING_APPROVAL if needs_approval else TaskEnd.COMPLETED


class WorkerResults:
    """Declares the scenario on a layer. `placeholders` are whole replies that say nothing."""

    def __init__(
        self,
        layer: "DecisionLayer",
        *,
        rule: Callable[[Request], Any] | None = None,
        placeholders: Iterable[str] = PLACEHOLDERS,
    ) -> None:
        self._placeholders = frozenset(text.strip().casefold() for text in placeholders)
        self._longest_placeholder = max(map(len, self._placeholders), default=0)
        checks = [*_GUARDS, versioned(already_rejected, "78f4bececef9")]
        self.scenario = layer.scenario(SCENARIO, QUESTION, rule=rule, guard=checks)

    def decide(
        self, baseline: bool, result: WorkerResult, attempt: Attempt, **ids: Unpack[Ids]
    ) -> Review:
        """Call it before taking the task's lock. A rejection never becomes an acceptance."""
        inputs = inputs_for(self.scenario, self._inputs, baseline, result)
        return Review(self.scenario.decide(baseline, **inputs, **ids), attempt)

    async def adecide(
        self, baseline: bool, result: WorkerResult, attempt: Attempt, **ids: Unpack[Ids]
    ) -> Review:
        inputs = inputs_for(self.scenario, self._inputs, baseline, result)
        return Review(await self.scenario.adecide(baseline, **inputs, **ids), attempt)

    def _inputs(self, baseline: bool, result: WorkerResult) -> Inputs:
        if not result.explicitly_completed and (guard := self._says_nothing(result.reply)):
            return guarded(guard, False)
        for flag in _REJECTING:
            if getattr(result, flag):
                return guarded(flag, False)
        if not baseline:
            return {}
        for flag in _ACCEPTING:
            if getattr(result, flag):
                return guarded(flag, True)
        if not (result.task or "").strip():
            return guarded("blank_task")
        if len(result.task) + len(result.reply or "") > MAX_CHARS:
            return guarded("too_long")
        # As JSON, a reply cannot pass itself off as part of the task.
        return {"evidence": compact({"task": result.task, "reply": result.reply})}

    def _says_nothing(self, reply: str | None) -> str | None:
        if not (text := (reply or "").strip()):
            return "blank_reply"
        short = len(text) <= self._longest_placeholder
        return "placeholder_reply" if short and text.casefold() in self._placeholders else None


def already_rejected(request: Request) -> bool | None:
    return None if request.baseline else False
