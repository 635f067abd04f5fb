"""What providers read in the loop, and how large it may be."""

import json
from collections import deque
from typing import Any

from decision import ConfigError
from decision.agents.loop.result import Action, Status, Stop
from decision.agents.loop.task import Task

MAX_CONTEXT_CHARS = 15_000
MAX_REQUEST_CHARS = 16_000
RESULTS_KEPT = 8


def context_size(context: object) -> int:
    """Characters of JSON: a Chinese character or an emoji is 1, an escaped quote 2."""
    return len(json.dumps(context, ensure_ascii=False))


def check_context(context: object, phase: str) -> None:
    _check(context_size(context), MAX_CONTEXT_CHARS, "context", "loop_shared_context", phase)


def check_request(characters: int, phase: str) -> None:
    _check(characters, MAX_REQUEST_CHARS, "request", "loop_request", phase)


def _check(observed: int, limit: int, what: str, scope: str, phase: str) -> None:
    if observed > limit:
        raise Stop(
            Status.NEEDS_REVIEW,
            f"{what}_budget_exceeded",
            scope=scope,
            phase=phase,
            unit="json_characters",
            limit=limit,
            observed=observed,
        )


def as_json_data(value: object) -> Any:
    """A copy that the host's later edits cannot reach. Raises `TypeError` or `ValueError`."""
    return json.loads(json.dumps(value, allow_nan=False))


class Context:
    """One run's context. Only the history is ever shortened."""

    def __init__(self, task: Task) -> None:
        given = {
            "goal": task.goal,
            "constraints": list(task.constraints),
            "facts": dict(task.facts),
            "messages": [{"role": m["role"], "content": m["content"]} for m in task.messages],
        }
        try:
            self.given: dict[str, Any] = as_json_data(given)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"a task's facts must be JSON data: {error}") from None
        self._earlier: list[str] = []
        self._recent: deque[dict[str, Any]] = deque()

    def remember(self, action: Action, summary: object) -> None:
        if len(self._recent) == RESULTS_KEPT:
            self._earlier.append(self._recent.popleft()["ref"])
        self._recent.append(
            {
                "ref": f"step:{action.step}",
                "tool": action.tool,
                "arguments": dict(action.arguments),
                "result": summary,
            }
        )

    def project(self, observation: object, steps: int, seconds: int) -> dict[str, Any]:
        context = {
            **self.given,
            "observation": observation,
            "history": {"earlier": list(self._earlier), "recent": list(self._recent)},
            "remaining": {"steps": steps, "seconds": seconds},
        }
        check_context(context, "context_projection")
        return context
