"""What one server and model take, learned from their answers and never from their names."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from decision.providers.llm.replies import NO_LOGPROBS, OUTPUT_LIMIT, REASONS_FIRST
from decision.providers.llm.settings import LlmSettings
from decision.providers.remote.faults import BadRequestError, said
from decision.providers.remote.provider import Answer

REASONING_STEPS = (2048, 8192)
_LEAST_LIMIT = 16  # OpenAI's, on its newer models.

_LIMIT_FIELDS = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_TOO_LOW = re.compile("limit was reached|below minimum|at least|must be greater|>=|too small")
_AT_MOST = re.compile(
    r"(?:less than or equal to|max allowed:|<=|at most|between 0 and) (\d{1,2})\b"
)
_NO_ENDPOINT = "No endpoints found that can handle"


@dataclass(frozen=True, slots=True)
class Dialect:
    """`routed` has OpenRouter use only those of a model's hosts that take every parameter."""

    limit_field: str
    logprobs: bool
    top_logprobs: int
    reasoning_tokens: int
    letter_tokens: int = 1
    temperature: bool = True
    schema: Literal["bounded", "plain"] | None = "bounded"
    routed: bool = False

    @classmethod
    def of(cls, settings: LlmSettings) -> "Dialect":
        """What is tried first. Users' evidence was gathered with it, so it must not change."""
        s = settings
        return cls(s.limit_field, s.logprobs, s.top_logprobs, s.reasoning_tokens)

    def by_letter(self, options: int) -> bool:
        return self.logprobs and options <= self.top_logprobs


class Change(NamedTuple):
    """Another dialect to try, the parameter that the last one failed on, and what is now done."""

    dialect: Dialect
    parameter: str
    remedy: str


def adapt(dialect: Dialect, answer: Answer, letter: bool, settings: LlmSettings) -> Change | None:
    """What to try after this answer, or `None`. What the user wrote is never changed."""
    change = _change(dialect, answer, letter, settings)
    if change is None or change.dialect == dialect:
        return None
    written = {"limit_field": settings.token_limit_field is not None} | {
        name: name in settings.model_fields_set
        for name in ("logprobs", "top_logprobs", "reasoning_tokens")
    }
    written["temperature"] = "temperature" in settings.parameters
    written["schema"] = "response_format" in settings.parameters
    changed = (name for name in written if getattr(change.dialect, name) != getattr(dialect, name))
    return None if any(written[name] for name in changed) else change


def _change(dialect: Dialect, answer: Answer, letter: bool, settings: LlmSettings) -> Change | None:
    result = answer.result
    if isinstance(result, BadRequestError):
        return _after_refusal(dialect, result.parameter, said(answer.body), letter)
    if result == OUTPUT_LIMIT:
        return _with_more_room(dialect)
    if result == REASONS_FIRST:
        return _for_reasoning(dialect, settings)
    if result != NO_LOGPROBS:
        return None
    if not dialect.routed and _is_openrouter(answer.body) and "provider" not in settings.parameters:
        return Change(replace(dialect, routed=True), "logprobs", "asking for a host that has them")
    return _stated(dialect)


def _after_refusal(dialect: Dialect, name: str | None, text: str, letter: bool) -> Change | None:
    if dialect.routed and _NO_ENDPOINT in text:
        return _stated(dialect)
    if name in ("logprobs", "top_logprobs"):
        if (most := _AT_MOST.search(text)) and 2 <= int(most[1]) < dialect.top_logprobs:
            fewer = replace(dialect, top_logprobs=int(most[1]))
            return Change(fewer, "top_logprobs", f"asking for {fewer.top_logprobs}")
        return _stated(dialect)
    if name == dialect.limit_field:
        return _after_refused_limit(dialect, text, letter)
    if name == "temperature":
        return Change(replace(dialect, temperature=False), name, "leaving it out")
    if name == "response_format":
        if dialect.schema == "bounded" and not dialect.logprobs and "minimum" in text:
            return Change(replace(dialect, schema="plain"), name, "leaving out minimum and maximum")
        return Change(replace(dialect, schema=None), name, "leaving it out")
    return None


def _after_refused_limit(dialect: Dialect, text: str, letter: bool) -> Change | None:
    name = dialect.limit_field
    if not _TOO_LOW.search(text):
        other = _LIMIT_FIELDS[name]
        return Change(replace(dialect, limit_field=other), name, f"sending {other}")
    if not letter:
        return _with_more_room(dialect)
    if dialect.letter_tokens < _LEAST_LIMIT:
        longer = replace(dialect, letter_tokens=_LEAST_LIMIT)
        return Change(longer, name, f"allowing {_LEAST_LIMIT} tokens for a letter")
    return _stated(dialect)


def _stated(dialect: Dialect) -> Change:
    stated = replace(dialect, logprobs=False, routed=False)
    return Change(stated, "logprobs", "having the model state its confidence")


def _with_more_room(dialect: Dialect) -> Change | None:
    room = next((step for step in REASONING_STEPS if step > dialect.reasoning_tokens), None)
    if room is None:
        return None
    roomier = replace(dialect, reasoning_tokens=room)
    return Change(roomier, dialect.limit_field, f"allowing {room} tokens for reasoning")


def _for_reasoning(dialect: Dialect, settings: LlmSettings) -> Change:
    """After reasoning, a letter's probability is near 1 whether it is right or not."""
    change = _stated(dialect)
    room = dialect.reasoning_tokens
    if "reasoning_tokens" not in settings.model_fields_set:
        room = max(room, REASONING_STEPS[0])
    # At a temperature of 0, open reasoning models tend to repeat themselves up to the limit.
    temperature = "temperature" in settings.parameters
    return change._replace(
        dialect=replace(change.dialect, reasoning_tokens=room, temperature=temperature),
        remedy=f"the model reasons first, so allowing {room} tokens for that, and {change.remedy}",
    )


def _is_openrouter(response: Any) -> bool:
    """It alone names the host that answered."""
    return isinstance(response.get("provider"), str)
