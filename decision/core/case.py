"""A call's stored input, with what was decided."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from decision.core.request import Request

Redact = Callable[[Request], tuple[Mapping[str, Any], str | None]]
"""From a request to the facts and the evidence that may be stored."""


@dataclass(frozen=True, slots=True)
class Case:
    """`weight` is how many calls it stands for.

    For a `Value`, `baseline` and `effective` are the two results, or the class of an exception.
    Its `repr` holds no input, since error trackers log the locals of a failing frame.
    """

    id: str
    subject: str | None
    facts: dict[str, Any] = field(repr=False)
    evidence: str = field(repr=False)
    baseline: Any = field(repr=False)
    effective: Any = field(repr=False)
    label: Any
    weight: float
    changed: bool
    workspace: str
    version: str
    created_at: datetime
