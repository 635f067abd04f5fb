"""A request to a model: as the host wrote it, as it was measured, and once it has a route."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from decision import InputError
from decision.agents.json_text import compact, parse_strict
from decision.agents.messages import Message, media_count, reasoning_parts
from decision.agents.router.errors import Code
from decision.agents.router.settings import Route, RouterSettings
from decision.agents.router.task import Task
from decision.agents.tokens import request_tokens

if TYPE_CHECKING:
    from decision import Decision

# The router sets these itself, or they would make a call cost more than its worst case.
_REFUSED_OPTIONS = frozenset(
    {
        *("model", "models", "messages", "tools", "functions", "stream", "stream_options"),
        *("max_tokens", "max_completion_tokens", "n_predict", "n", "best_of", "service_tier"),
        *("web_search_options", "modalities", "audio", "prediction", "extra_body"),
    }
)
_REASONING_KEYS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
_CAPABILITY_OF_PART = {"image_url": "vision", "input_audio": "audio", "file": "files"}


@dataclass(slots=True, repr=False)
class Call:
    """One chat request. Calls with the same `step` are attempts at one step of the task.

    `options` are further fields of the request's body, such as `temperature`. `capabilities`
    adds to those that the router sees for itself.
    """

    messages: Sequence[Message]
    _: KW_ONLY
    step: str | int
    tools: Sequence[Mapping[str, Any]] = ()
    max_output_tokens: int | None = None
    capabilities: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)

    def as_json(self) -> str:
        tools = {"tools": self.tools} if self.tools else {}
        return compact({**self.options, "messages": self.messages, **tools})


@dataclass(frozen=True, slots=True, repr=False)
class Measured:
    """A copy of a call, which later edits do not reach, and what it needs of a route."""

    step: str
    json: str
    body: dict[str, Any]
    size_bytes: int
    estimated_tokens: int
    max_output_tokens: int | None
    capabilities: frozenset[str]
    has_media: bool
    has_reasoning: bool

    def matches(self, call: Call) -> bool:
        try:
            return call.as_json() == self.json
        except (TypeError, ValueError):
            return False


def measure(call: Call) -> Measured:
    """Raises `InputError` for a call that no route could be sent."""
    if refused := _REFUSED_OPTIONS.intersection(call.options):
        raise InputError(f"a Call's options cannot hold {min(refused)}: the budget depends on it")
    limit = call.max_output_tokens
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InputError("a Call's max_output_tokens must be a whole number above 0")
    try:
        text = call.as_json()
        size_bytes = len(text.encode())
        body = parse_strict(text)
        messages = body["messages"]
        parts = {
            p["type"] for m in messages if type(m.get("content")) is list for p in m["content"]
        }
        tokens = request_tokens(messages, body.get("tools", ()))
        answer_format = body.get("response_format") or {}
        wants_schema = answer_format.get("type") == "json_schema"
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError):
        raise InputError(
            "a Call's messages, tools and options must be OpenAI-style plain JSON data: "
            "store an SDK's message as message.model_dump(exclude_none=True)"
        ) from None
    media = {_CAPABILITY_OF_PART[part] for part in parts if part in _CAPABILITY_OF_PART}
    needed = {*call.capabilities, *media}
    needed.update(["tools"] * bool(call.tools), ["json-schema"] * wants_schema)
    return Measured(
        step=str(call.step),
        json=text,
        body=body,
        size_bytes=size_bytes,
        estimated_tokens=tokens + (request_tokens((), [answer_format]) if wants_schema else 0),
        max_output_tokens=limit,
        capabilities=frozenset(needed),
        has_media=any(map(media_count, messages)),
        has_reasoning=any(holds_reasoning(m) or reasoning_parts(m) for m in messages),
    )


def holds_reasoning(message: Mapping[str, Any] | None) -> bool:
    return message is not None and any(message.get(key) for key in _REASONING_KEYS)


@dataclass(slots=True, repr=False, kw_only=True)
class Routed:
    """A call with its route, to be sent once. Sending fills in the last four fields.

    `cost_micros` is what is known to be spent. If the rest is unknown, `held_micros` stays
    reserved and `unsettled` says why.
    """

    name: str
    decision: "Decision[str]"
    worst_case_micros: int
    keep_micros: int
    pinned: bool
    task: Task
    call: Call
    measured: Measured
    # As they were when the call was routed.
    task_version: tuple[int, int]
    settings: RouterSettings
    used: bool = False

    reservation_id: str | None = None
    cost_micros: int = 0
    held_micros: int = 0
    unsettled: Code | None = None

    @property
    def route(self) -> Route:
        return self.settings.routes[self.name]
