"""A stored decision, and what a process declares about a scenario."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from decision.core.legacy import Legacy
from decision.core.questions import Boolean, Choice, Question
from decision.core.settings import MAIN, Policy
from decision.core.vocabulary import Mode, Outcome, Reason


@dataclass(frozen=True, slots=True)
class Record:
    """One decision as stored. Answers are typed as the question's; ids are strings."""

    id: str
    scenario: str
    mode: Mode
    workspace: str
    subject: str | None
    refs: Mapping[str, str]
    baseline: Any
    proposed: Any
    effective: Any
    confidence: float | None
    reason: Reason
    detail: str | None
    overridden: bool
    override_reason: str | None
    provider: str
    provider_version: str | None
    question_version: str
    version: str
    duration_ms: float
    created_at: datetime
    outcome: Outcome
    outcome_value: Any
    label: Any
    changed: bool
    segments: Mapping[str, str]
    model: str | None
    cost_micros: int | None
    differences: tuple[str, ...] = ()
    """The paths at which a `candidate`'s result differs from the legacy one."""
    trace_id: str | None = None
    """That of the request, where the host uses OpenTelemetry and kept the trace."""
    model_label: Any = None
    """The judge's answer to a change. It never counts as a label."""
    candidate: str = MAIN
    """The name that its version was last declared under."""
    stake: float | None = None
    """The fact that the policy names under `stake`, before its cap."""


@dataclass(frozen=True, slots=True)
class Declaration:
    """One version of a scenario: all that a reader needs without the host's code."""

    scenario: str
    version: str
    question: Question[Any]
    policy: Policy
    mode: Mode
    provider_version: str | None
    name: str | None = field(default=None, compare=False)
    """The scenario's own `version=`."""
    first_declared_us: int = field(default=0, compare=False)
    """Known once it is stored."""
    narrow_version: str | None = field(default=None, compare=False)
    """What release 0.1.0 made of the same code. Known only to the process that has the code."""
    legacy: frozenset[Legacy] = field(default=frozenset(), compare=False)
    """The functions that it wraps in that process."""
    candidate_name: str = field(default=MAIN, compare=False)
    """What it was last declared as: `main`, or a challenger's name."""
    challengers: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Of a main one: the hashes of those that were last declared beside it, by name."""
    risk_share: float = field(default=1.0, compare=False)
    """Its part of the risk of a false PASS, which candidates that run together share."""

    @property
    def arguments(self) -> str:
        """What names it in a command."""
        is_alone = self.candidate_name == MAIN and not self.challengers
        own = [] if is_alone else ["--candidate", self.candidate_name]
        return shlex.join([self.scenario, *own])

    @property
    def title(self) -> str:
        """For messages."""
        name = self.candidate_name
        return self.scenario if name == MAIN else f"{self.scenario} ({name})"

    @property
    def can_draw(self) -> bool:
        """Under `labelled-when` only a trial can, since any other draw finds one kind of change."""
        return self.policy.labelled_when is None

    @property
    def labelled_code(self) -> str | None:
        """Of the answer in `labelled-when`, if that is one of the question's."""
        question, written = self.question, self.policy.labelled_when
        if written is None or not isinstance(question, Boolean | Choice):
            return None
        answer: Any = question.accept_label(written)
        return None if answer is None else question.encode(answer)

    @property
    def candidate(self) -> str:
        return candidate_of(self.version)


def candidate_of(version: str) -> str:
    """What a rollout is for: `abc` of `abc.2`, which is `abc` against its second legacy code."""
    return version.partition(".")[0]


def pair_number(version: str) -> int:
    return int(version.partition(".")[2] or "1", 16)


def pair_name(version: str, number: int) -> str:
    return f"{candidate_of(version)}.{number:x}"
