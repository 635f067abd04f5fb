"""Works toward a goal by typed choices: a provider picks, and the host executes and verifies."""

from decision.agents.loop.context import context_size
from decision.agents.loop.engine import DecisionLoop
from decision.agents.loop.journal import read_journal
from decision.agents.loop.result import Action, Call, Executed, Result, Status
from decision.agents.loop.task import Candidate, Limits, NotExecutedError, Parameter, Task, Tool

__all__ = [
    "Action",
    "Call",
    "Candidate",
    "DecisionLoop",
    "Executed",
    "Limits",
    "NotExecutedError",
    "Parameter",
    "Result",
    "Status",
    "Task",
    "Tool",
    "context_size",
    "read_journal",
]
