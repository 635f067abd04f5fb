"""The guard against doing the same thing twice in the same state."""

import json
from collections.abc import Hashable, Mapping
from contextlib import suppress

from decision.agents.loop.task import Candidate


def action_state(observation: object, tool: str, bound: Mapping[str, Candidate]) -> Hashable:
    """Equal for the same observation, tool and argument values, whatever their refs."""
    arguments = tuple(_identity(candidate) for candidate in bound.values())
    return json.dumps(observation, sort_keys=True), tool, arguments


def _identity(candidate: Candidate) -> Hashable:
    value = candidate.value
    with suppress(TypeError, ValueError):
        return "json", json.dumps(value, sort_keys=True)
    # Paths, ids and dates compare by value. A live object may be built anew for each step.
    if any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1]):
        with suppress(TypeError):
            hash(value)
            return "value", value
    return "ref", candidate.ref
