"""Where events go: the URLs of `notify`, through Apprise, and the host's own functions."""

import asyncio
import hashlib
import inspect
import logging
import re
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from decision.core.errors import DecisionError
from decision.core.events import Event, EventKind

_LEVELS: dict[str, str] = {
    EventKind.ROLLBACK: "failure",
    EventKind.KILL: "failure",
    EventKind.ROLLOUT_ENDED: "warning",
    EventKind.BUDGET_SPENT: "warning",
    EventKind.CALLS_LOST: "warning",
}
_PAGERS = re.compile(
    r"(goalerts?|ilert|incidentio|jira|opsgenie|pagerduty|pagertree|signl4|spike|splunk|squadcast"
    r"|victorops):",
    re.IGNORECASE,
)
_ROUTINE = (EventKind.VERDICT, EventKind.ROLLOUT, EventKind.RESUME)
# Apprise escapes markup, but Discord and Mattermost find a mention in plain text too.
_MENTION = re.compile(r"(?<!\w)@(?=[\w&!])")
_LOGGING_URLS = ("apprise", "urllib3", "requests_oauthlib", "oauthlib")
_STATUS = re.compile(r"\berror=(\d{3})\b")

_muted: ContextVar[list[str] | None] = ContextVar("muted", default=None)


class NotSentError(DecisionError):
    """Its message holds no part of the URL."""


class Receiver(NamedTuple):
    """`key` is the same in each process. Neither it nor `name` gives a secret away."""

    key: str
    name: str
    send: Callable[[Event], object]


def of_urls(urls: Sequence[str]) -> list[Receiver]:
    return [
        Receiver(_key(url), f"notify[{place}] ({url.partition(':')[0]})", partial(_send, url))
        for place, url in enumerate(urls)
    ]


def of_functions(functions: Sequence[Callable[[Event], object]]) -> list[Receiver]:
    found: list[Receiver] = []
    for function in functions:
        named: Any = function if hasattr(function, "__qualname__") else type(function)
        name = f"on_event({named.__qualname__})"
        namesakes = sum(one.name == name for one in found)
        key = _key(f"{named.__module__} {name} {namesakes}")
        found.append(Receiver(key, name, partial(_call, function)))
    return found


def load(url: str) -> Any:
    """Apprise for one URL. Nothing is sent. Raises `NotSentError`."""
    import apprise

    # With either left on, it sends from a pool that the host's exit would wait for.
    service = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
    with _unlogged():
        if not service.add(url):
            raise NotSentError("Apprise cannot read this URL")
    return service


def _send(url: str, event: Event) -> None:
    if event.kind in _ROUTINE and _PAGERS.match(url):  # It would open an incident.
        return
    service, body = load(url), _MENTION.sub("@\N{ZERO WIDTH SPACE}", event.text)
    title = " ".join(filter(None, ["decision:", event.scenario, event.kind]))
    with _unlogged() as statuses:
        if not service.notify(body, title, _LEVELS.get(event.kind, "info"), body_format="text"):
            raise NotSentError(
                f"it answered with HTTP {statuses[-1]}"
                if statuses
                else "it could not be reached, or did not take the message"
            )


def _call(function: Callable[[Event], object], event: Event) -> None:
    if inspect.isawaitable(result := function(event)):
        asyncio.run(_awaited(result))


async def _awaited(result: Awaitable[object]) -> None:
    await result


def _key(text: str) -> str:
    """Too short to confirm a guess at a password."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:7]


@contextmanager
def _unlogged() -> Iterator[list[str]]:
    """Keeps this thread's URLs out of logs and traces. Gives the HTTP statuses that were logged."""
    for name, logger in logging.root.manager.loggerDict.copy().items():
        if isinstance(logger, logging.Logger) and name.partition(".")[0] in _LOGGING_URLS:
            logger.addFilter(_unless_muted)
    instrumentation = sys.modules.get("opentelemetry.instrumentation.utils")
    statuses: list[str] = []
    token = _muted.set(statuses)
    try:
        with getattr(instrumentation, "suppress_instrumentation", nullcontext)():
            yield statuses
    finally:
        _muted.reset(token)


def _unless_muted(record: logging.LogRecord) -> bool:
    if (statuses := _muted.get()) is not None:
        statuses += _STATUS.findall(record.getMessage())
    return statuses is None
