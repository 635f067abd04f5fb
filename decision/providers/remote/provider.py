"""The path of a remote call: choose what may leave, reserve, send once, settle, read."""

import asyncio
import hashlib
import logging
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import httpx2
from cachetools import TTLCache
from pydantic_core import to_json, to_jsonable_python

from decision.core.codes import is_model_name
from decision.core.fingerprint import digest
from decision.core.notes import NoteKind
from decision.core.pricing import InvalidUsageError, Tokens
from decision.core.request import Decline, Proposal, Request, Usage
from decision.core.vocabulary import Reason
from decision.providers.billing import status_of, unbilled
from decision.providers.remote.faults import (
    RATE_LIMITED,
    TOO_LARGE,
    BadRequestError,
    Failed,
    VendorError,
    failure_within,
    fault,
)
from decision.providers.remote.ledger_writer import LedgerWriter
from decision.providers.remote.options import Options, Reading
from decision.providers.remote.settings import RemoteSettings
from decision.providers.remote.wire import EXCHANGE, Exchange, Wire
from decision.providers.services import Services
from decision.store.ledger.entries import Claim, Denial, Entry

Client = TypeVar("Client")

MAX_PAUSE_S = 300

_NOTHING = Usage(input_tokens=0, cached_input_tokens=0, output_tokens=0, cost_micros=0, attempts=0)
_UNLIMITED_REASONING = "UNLIMITED_REASONING"
_ADVICE = {
    "NOTHING_TO_SEND": "a call had no evidence or fact that `send` lists; check their names",
    "NO_LOGPROBS": "the server gives no logprobs, so paid answers go unused; set logprobs: false",
    "REASONS_FIRST": "the model reasons first, so paid answers go unused; set logprobs: false",
    "OUTPUT_LIMIT": "a paid answer was cut off; raise reasoning-tokens, or have it reason less",
    "NO_PRICE": "spending cannot be capped; give the provider a price",
    "BUDGET_DENIED": "its budget has no room for a call's worst case; see `decision budget`",
    "BUDGET_OVERRUN": "a call cost more than was reserved for it; see `decision budget`",
}

_log = logging.getLogger("decision")


class Ask(NamedTuple):
    """One request. `names` are the options in the order that it lists them."""

    body: dict[str, Any]
    names: Sequence[str]
    output_tokens: int

    @classmethod
    def unlimited(cls, body: dict[str, Any], options: Options, question: object) -> "Ask":
        """For an API with no output limit, whose answer repeats the options with their numbers."""
        names = list(options.descriptions)
        return cls(body, names, len(to_json(question)) + 16 * len(names))


class Answer(NamedTuple):
    """`result` is `None` for a response that cannot be understood. `body` is the response's."""

    result: Reading | Decline | VendorError | None
    usage: Usage
    body: Any = None

    def __repr__(self) -> str:
        # Error trackers log the locals of a failing frame.
        return f"Answer({self.result!r})"


@dataclass(slots=True)
class _Session(Generic[Client]):
    """What belongs to one event loop of one process."""

    owner: tuple[int, asyncio.AbstractEventLoop]
    http: httpx2.AsyncClient
    client: Client
    ledger: LedgerWriter | None


class RemoteProvider(ABC, Generic[Client]):
    """A subclass speaks one protocol, through its vendor's SDK."""

    remote = True
    kind: ClassVar[str]

    def __init__(self, settings: RemoteSettings, services: Services, wording: object) -> None:
        """`wording` is all that shapes an answer, beside the model, `send` and `levels`."""
        self.paid = settings.paid
        self.price = settings.price
        shape = digest(wording, settings.model, settings.send, settings.levels)
        self.version = f"{self.kind}:{settings.model[-80:]}:{shape}"
        self._settings = settings
        self._services = services
        self._budget = settings.ledger_budget(services.name)
        self.budgets = (self._budget,)
        self._wire = Wire(settings)
        self._session: _Session[Client] | None = None
        self._advised: set[str] = set()
        self._notes: dict[str, set[tuple[NoteKind, str]]] = {}
        self._paused_until = 0.0
        self._unlimited_tokens = (
            0  # The output to reserve, where the limit does not hold reasoning.
        )
        self._cache: TTLCache[bytes, Answer] | None = None
        if settings.cache:
            self._cache = TTLCache(settings.cache.size, settings.cache.ttl_s, services.clock.time)

    @abstractmethod
    def _connect(self, http: httpx2.AsyncClient) -> Client:
        """The SDK's client, with retries off."""

    @abstractmethod
    async def _consult(self, options: Options, state: dict[str, Any], request: Request) -> Answer:
        """Builds the request, and has `_ask` send it."""

    @abstractmethod
    async def _send(self, client: Client, body: dict[str, Any]) -> Any:
        """The response's JSON."""

    @abstractmethod
    def _tokens(self, usage: object) -> Tokens | None:
        """`None` if the server did not count. Raises `InvalidUsageError`."""

    @abstractmethod
    def _read(self, response: dict[str, Any], options: Options, ask: Ask) -> Reading | Decline:
        """Raises `ValueError` for a response that breaks the protocol."""

    async def __call__(self, request: Request) -> Proposal | Decline:
        options = Options.of(request.question, self._settings.levels)
        if options is None:
            return Decline(Reason.UNAVAILABLE, "UNKNOWN_QUESTION", usage=_NOTHING)
        result, usage, _ = await self._answer(request, options)
        if result is None:
            # No legal answer, which the layer records as INVALID_RESULT, with what it cost.
            return Proposal(None, math.nan, usage=usage)
        if isinstance(result, Reading):
            return options.propose(result, usage)
        if isinstance(result, BadRequestError):
            self._refused(request, result.parameter)
        if isinstance(result, VendorError):
            raise result
        if advice := _ADVICE.get(result.detail or result.reason):
            self._advise(advice)
        return replace(result, usage=usage)

    def take_notes(self, scenario: str) -> list[tuple[NoteKind, str]]:
        """What the server has refused since this was last asked, for the report and `doctor`."""
        return list(self._notes.pop(scenario, ()))

    def _refused(self, request: Request, parameter: str | None, remedy: str | None = None) -> None:
        kind = NoteKind.PARAMETER_CHANGED if remedy else NoteKind.PARAMETER_REFUSED
        what, remedy = parameter or "the request", remedy or "check base-url, model and parameters"
        self._advise(f"the server does not take {what} as sent; {remedy}")
        note = kind, f"{what} as {self._services.name} sent it; {remedy}"
        self._notes.setdefault(request.scenario, set()).add(note)

    def _advise(self, advice: str) -> None:
        if advice not in self._advised:
            self._advised.add(advice)
            _log.warning("provider %s: %s", self._services.name, advice)

    async def close(self) -> None:
        """Writes the last settlements, and closes the connections."""
        session, self._session = self._session, None
        if session and session.owner == _owner():
            if session.ledger:
                await session.ledger.close()
            await session.http.aclose()

    async def _answer(self, request: Request, options: Options) -> Answer:
        if len(options.descriptions) == 1:
            return Answer(Reading.of(dict.fromkeys(options.descriptions, 1.0)), _NOTHING)
        try:
            state = self._state(request)
            asked = to_json([request.workspace, options.question.describe(), state])
        except ValueError:
            return Answer(Decline(Reason.UNAVAILABLE, "NOT_JSON"), _NOTHING)
        if self._settings.send and not state:
            return Answer(Decline(Reason.UNAVAILABLE, "NOTHING_TO_SEND"), _NOTHING)
        key = hashlib.sha256(asked).digest()
        if self._cache is not None and (hit := self._cache.get(key)):
            return hit
        left_s = request.deadline - time.monotonic()
        if left_s <= 0:
            raise TimeoutError
        async with asyncio.timeout(left_s if math.isfinite(left_s) else None):
            answer = await self._consult(options, state, request)
        if self._cache is not None and _lasting(answer.result):
            self._cache[key] = Answer(answer.result, replace(_NOTHING, model=answer.usage.model))
        return answer

    def _state(self, request: Request) -> dict[str, Any]:
        """All that leaves the process beside the question."""
        send = self._settings.send
        chosen = {name: request.facts[name] for name in send if name in request.facts}
        # Facts and no evidence most often mean that the text is among the facts, and not listed.
        if "evidence" in send and (request.evidence or not request.facts):
            chosen["evidence"] = request.evidence
        state: dict[str, Any] = to_jsonable_python(chosen, inf_nan_mode="null", fallback=_as_dict)
        return state

    async def _ask(self, ask: Ask, options: Options, deadline: float) -> Answer:
        session = self._current_session()
        exchange = Exchange()
        if decline := await self._admit(ask, session.ledger, exchange):
            return Answer(decline, _NOTHING)
        try:
            response = await self._exchange(session.client, ask, exchange)
        except asyncio.CancelledError:
            # Timers may fire a tick early.
            note = "TIMEOUT" if time.monotonic() >= deadline - 0.002 else "CANCELLED"
            if session.ledger:
                session.ledger.record(_entry(exchange, None if exchange.sent else 0, note))
            raise
        if isinstance(response, Failed):
            failed, usage, note = response, Usage(attempts=1), ""
        else:
            usage, note = self._usage(response, ask)
            if (within := failure_within(response)) is None:
                await _record(session.ledger, _entry(exchange, usage.cost_micros, note), deadline)
                with suppress(ValueError):
                    return Answer(self._read(response, options, ask), usage, response)
                return Answer(None, usage)
            failed = within
        problem = fault(failed, exchange.sent, ask.body)
        if usage.input_tokens is None and (failed.unbilled or not exchange.sent):
            usage = replace(_NOTHING, attempts=1)
        note = type(problem).__name__ if isinstance(problem, VendorError) else "NO_USAGE"
        if failed.status in (429, 503) and self._pause(exchange.retry_after_s):
            problem = RATE_LIMITED
        await _record(session.ledger, _entry(exchange, usage.cost_micros, note), deadline)
        return Answer(problem, usage, failed.body)

    def _pause(self, seconds: float | None) -> bool:
        """Sends nothing for as long as the server asks. True if it had asked already.

        The calls in flight meet one limit together, and the breaker would wait far longer.
        """
        now = self._services.clock.time()
        already = now < self._paused_until
        self._paused_until = max(self._paused_until, now + min(seconds or 0, MAX_PAUSE_S))
        return already

    async def _admit(
        self, ask: Ask, ledger: LedgerWriter | None, exchange: Exchange
    ) -> Decline | None:
        """Reserves the worst case, or says why the request must not be sent."""
        settings, size = self._settings, len(to_json(ask.body))
        if self._services.clock.time() < self._paused_until:
            return RATE_LIMITED
        if settings.max_request_bytes and size > settings.max_request_bytes:
            return TOO_LARGE
        if ledger is None or self.price is None:
            capped = self.paid and self._services.ledger.cap
            return Decline(Reason.BUDGET_DENIED, "NO_PRICE") if capped else None
        # No token is shorter than a byte. The overhead is for the server's own template.
        output_tokens = max(ask.output_tokens, self._unlimited_tokens)
        worst = self.price.worst_case(size + settings.overhead_tokens, output_tokens)
        granted = await ledger.reserve(Claim(worst, model=settings.model, price=self.price))
        if isinstance(granted, Denial):
            detail = None if granted is Denial.BUDGET_DENIED else granted.value
            return Decline(Reason.BUDGET_DENIED, detail)
        exchange.reservation_id = granted.id
        return None

    async def _exchange(
        self, client: Client, ask: Ask, exchange: Exchange
    ) -> dict[str, Any] | Failed:
        """An error goes no further, so that nothing which is raised later has it as its context."""
        token = EXCHANGE.set(exchange)
        try:
            response = await self._send(client, ask.body)
        except Exception as error:
            status = status_of(error)
            return (
                {} if status == 200 else Failed(status, getattr(error, "body", ""), unbilled(error))
            )
        finally:
            EXCHANGE.reset(token)
        return response if isinstance(response, dict) else {}

    def _usage(self, response: dict[str, Any], ask: Ask) -> tuple[Usage, str]:
        """What the call used, and the ledger's note in case its cost is unknown."""
        name = response.get("model")
        model = name if isinstance(name, str) and is_model_name(name) else None
        try:
            tokens, note = self._tokens(response.get("usage")), "NO_USAGE"
        except InvalidUsageError as error:
            tokens, note = None, error.code
        if tokens is None:
            return Usage(model=model, attempts=1), note
        if tokens.reasoning and tokens.output > ask.output_tokens:
            # As at xAI. Nothing bounds it, so twice the most so far is the best guess.
            self._unlimited_tokens = max(self._unlimited_tokens, 2 * tokens.output)
            note = _UNLIMITED_REASONING
        return replace(tokens.usage(self.price, model), attempts=1), note

    def _current_session(self) -> _Session[Client]:
        owner = _owner()
        if self._session is None or self._session.owner != owner:
            http = self._wire.client()
            metered = self.paid and self.price is not None
            ledger = LedgerWriter(self._services.ledger, self._budget) if metered else None
            self._session = _Session(owner, http, self._connect(http), ledger)
        return self._session


def _owner() -> tuple[int, asyncio.AbstractEventLoop]:
    return os.getpid(), asyncio.get_running_loop()


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("not plain data")
    return dict(value)


def _entry(exchange: Exchange, cost_micros: int | None, note: str) -> Entry:
    """Unknown is not zero: without a cost, the reservation stays held under the note."""
    held_for = note if cost_micros is None else None
    explained = note == _UNLIMITED_REASONING
    id_ = exchange.reservation_id or ""
    return Entry(id_, cost_micros or 0, held_for, exchange.request_id, explained)


async def _record(ledger: LedgerWriter | None, entry: Entry, deadline: float) -> None:
    """Waits for the write, but not for so long that a paid answer would come too late."""
    if ledger:
        patience_s = min((deadline - time.monotonic()) / 2, 5)
        await asyncio.wait([asyncio.wrap_future(ledger.record(entry))], timeout=patience_s)


def _lasting(result: object) -> bool:
    """Whether the same request would get the same result again."""
    abstained = isinstance(result, Decline) and result.reason is Reason.ABSTAIN
    return abstained or isinstance(result, Reading)
