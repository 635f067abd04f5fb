"""Replace a judgment in a running backend with rules or a model, safely."""

from importlib import import_module
from typing import TYPE_CHECKING

from decision.core.errors import ConfigError, DecisionError, InputError, StoreError
from decision.core.events import Event
from decision.core.loading import few_collections
from decision.core.questions import Boolean, Choice, Question, Score
from decision.core.request import Decline, Proposal, Request, Usage
from decision.core.vocabulary import Mode, Outcome, Reason

# These load pydantic and SQLAlchemy, which a provider package or `decision --help` does not need.
_LAZY = {
    "Case": "decision.core.case",
    "Decision": "decision.runtime.serving.decision",
    "DecisionLayer": "decision.runtime.api.layer",
    "Record": "decision.core.record",
    "Scenario": "decision.runtime.api.scenario",
    "Settings": "decision.core.settings",
    "Value": "decision.core.value",
}

if TYPE_CHECKING:
    from decision.core.case import Case
    from decision.core.record import Record
    from decision.core.settings import Settings
    from decision.core.value import Value
    from decision.runtime.api.layer import DecisionLayer
    from decision.runtime.api.scenario import Scenario
    from decision.runtime.serving.decision import Decision
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with few_collections():
            found = globals()[name] = getattr(import_module(_LAZY[name]), name)
        return found


__all__ = [
    "Boolean",
    "Case",
    "Choice",
    "ConfigError",
    "Decision",
    "DecisionError",
    "DecisionLayer",
    "Decline",
    "Event",
    "InputError",
    "Mode",
    "Outcome",
    "Proposal",
    "Question",
    "Reason",
    "Record",
    "Request",
    "Scenario",
    "Score",
    "Settings",
    "StoreError",
    "Usage",
    "Value",
]
