"""A vendor's failure as a decline, or as an error whose name is all that it says.

An SDK's own errors quote the response, which may quote the request.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from decision.core.request import Decline
from decision.core.vocabulary import Reason
from decision.providers.billing import turned_away


class VendorError(Exception):
    """A status that has no better name, such as a redirect, which is never followed."""


class UnreachableError(VendorError):
    """The request was never sent."""


class ConnectionLostError(VendorError):
    """The request was sent, and no whole response came."""


class BadRequestError(VendorError):
    """The server does not take a parameter, or does not know the model or the path."""

    def __init__(self, status: int, parameter: str | None = None) -> None:
        super().__init__(status)
        self.parameter = parameter


class AuthenticationError(VendorError):
    """The key is wrong, or lacks a permission."""


class PaymentRequiredError(VendorError):
    """The account at the vendor has no money left."""


class RateLimitError(VendorError):
    """Too many requests."""


class ServerError(VendorError):
    """Any 5xx."""


TOO_LARGE = Decline(Reason.UNAVAILABLE, "TOO_LARGE")
CONTEXT_OVERFLOW = Decline(Reason.UNAVAILABLE, "CONTEXT_OVERFLOW")
REFUSED = Decline(Reason.ABSTAIN, "REFUSED")
RATE_LIMITED = Decline(Reason.UNAVAILABLE, "RATE_LIMITED")

_BY_STATUS: dict[int, type[VendorError]] = {
    **dict.fromkeys((401, 403), AuthenticationError),
    402: PaymentRequiredError,
    429: RateLimitError,
    **dict.fromkeys(range(500, 600), ServerError),
}
# No code is common to all servers: some name it in the message alone.
_OVERFLOW = re.compile(
    "context_length_exceeded|exceed_context_size|max_tokens_exceeded|maximum context length"
    "|prompt is too long|exceeds the maximum number of tokens"
)
_MODERATED = re.compile(
    "content_filter|content_policy_violation|flagged_input|requires moderation|Request blocked"
    "|'error_type': 'refusal'|prompt was flagged"
)
# Every request has these, and messages use the same words for other things.
_ALWAYS_SENT = {"model", "messages", "input", "state", "questions"}
# A gateway passes on the words of the vendor behind it.
_SPELLINGS = {
    "logprobs": "[Ll]ogprobs",
    "max_tokens": "max_(?:output_|completion_)?tokens",
    "max_completion_tokens": "max_(?:output_|completion_)?tokens",
    "response_format": "(?:response|output)_format|output_config|(?:json_)?schema|'number' type",
}
_MOST_CHARS_READ = 4000


class Failed(NamedTuple):
    """A request that failed. `status` is `None` if no response came."""

    status: int | None
    body: Any
    unbilled: bool

    def __repr__(self) -> str:
        # Error trackers log the locals of a failing frame.
        return f"Failed({self.status})"


def failure_within(response: dict[str, Any]) -> Failed | None:
    """OpenRouter answers 200 once a host takes the call, and puts a later error in the body."""
    choices = response.get("choices")
    choice = choices[0] if choices and isinstance(choices, list) else None
    choice = choice if isinstance(choice, dict) else {}
    error = response.get("error") or choice.get("error")
    if not error and choice.get("finish_reason") != "error":
        return None
    code = error.get("code") if isinstance(error, dict) else None
    status = code if type(code) is int and 400 <= code < 600 else 502
    return Failed(status, error, not choices and turned_away(status))


def fault(failed: Failed, sent: bool, parameters: Collection[str]) -> Decline | VendorError:
    """What is wrong with this one request is a decline, so that it cannot open the breaker."""
    status, body = failed.status, str(failed.body)
    if status is None:
        return ConnectionLostError() if sent else UnreachableError()
    if status == 413:
        return TOO_LARGE
    if status in (400, 422) and _OVERFLOW.search(body):
        return CONTEXT_OVERFLOW
    if status in (400, 403) and _MODERATED.search(body):
        return REFUSED
    if status == 429 and "insufficient_quota" in body:
        return PaymentRequiredError(status)
    if status in (400, 403, 404, 405, 415, 422):
        parameter = _refused(failed.body, parameters)
        # OpenAI refuses logprobs with a 403.
        if parameter or status != 403:
            return BadRequestError(status, parameter)
    return _BY_STATUS.get(status, VendorError)(status)


def said(body: object) -> str:
    """The words of an error. They may quote the user's text: match them, and never keep them."""
    return " ".join(_texts(body))[:_MOST_CHARS_READ]


def _texts(value: object, depth: int = 6) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, dict | list):
        # A server that validates with pydantic repeats the request under `input`.
        parts = value if isinstance(value, list) else (value[k] for k in value if k != "input")
        for part in parts:
            yield from _texts(part, depth - 1)


def _refused(body: object, parameters: Collection[str]) -> str | None:
    """Which of the request's parameters the error names first. The name is ours, so safe to log."""
    stated = body.get("param") if isinstance(body, dict) else None
    if isinstance(stated, str) and (name := re.split(r"[.\[]", stated)[0]) in parameters:
        return name
    text, places = said(body), {}
    for name in set(parameters) - _ALWAYS_SENT:
        if found := re.search(rf"(?<!\w)(?:{_SPELLINGS.get(name, re.escape(name))})(?!\w)", text):
            places[name] = found.start()
    return min(places, key=places.__getitem__, default=None)
