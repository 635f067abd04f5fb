"""`MODEL_ROUTING`: an economy or a strong model for each step of a task, under a hard budget."""

from decision.agents.router.call import Call, Routed
from decision.agents.router.errors import Code, RouterError
from decision.agents.router.history import ToolOutputs, checkpoint
from decision.agents.router.question import SCENARIO, model_rule
from decision.agents.router.router import ModelRouter
from decision.agents.router.settings import RouterSettings, Tier
from decision.agents.router.task import Failure, Task, Verification

__all__ = [
    "SCENARIO",
    "Call",
    "Code",
    "Failure",
    "ModelRouter",
    "Routed",
    "RouterError",
    "RouterSettings",
    "Task",
    "Tier",
    "ToolOutputs",
    "Verification",
    "checkpoint",
    "model_rule",
]
