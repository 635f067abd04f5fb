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

from decision.core.fingerprint import digest
from decision.core.pricing import InvalidUsageError, Tokens
from decision.core.questions import is_short_code
from decision.core.request import Decline, Proposal, Request, Usage
from decision.core.vocabulary import Reason
from decision.providers.billing import status_of, unbilled
from decision.providers.remote.faults import TOO_LARGE, fault
from decision.providers.remote.ledger_writer import LedgerWriter
from decision.providers.remote.options import Options, Reading
from decision.providers.remote.settings import RemoteSettings
from decision.providers.remote.wire import EXCHANGE, Exchange, Wire
from decision.providers.services import Services
from decision.store.ledger.entries import Claim, Denial, Entry

Client = TypeVar("Client")

_NOTHING = Usage(input_tokens=0, cached_input_tokens=0, output_tokens=0, cost_micros=0, attempts=0)
_ADVICE = {
    "NOTHING_TO_SEND": "a call had no evidence or fact that `send` lists; check their names",
    "NO_LOGPROBS": "the server gives no logprobs, so paid answers go unused; set logprobs: false",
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


class _Answer(NamedTuple):
    """`result` is `None` for a response that cannot be understood."""

    result: Reading | Decline | None
    usage: Usage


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
        self._wire = Wire(settings)
        self._session: _Session[Client] | None = None
        self._advised: set[str] = set()
        self._cache: TTLCache[bytes, _Answer] | None = None
        if settings.cache:
            self._cache = TTLCache(settings.cache.size, settings.cache.ttl_s, services.clock.time)

    @abstractmethod
    def _connect(self, http: httpx2.AsyncClient) -> Client:
        """The SDK's client, with retries off."""

    @abstractmethod
    def _asks(self, options: Options, state: dict[str, Any]) -> list[Ask]:
        """The requests to send at once. Their distributions are averaged."""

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
        result, usage = await self._answer(request, options)
        if result is None:
            # No legal answer, which the layer records as INVALID_RESULT, with what it cost.
            return Proposal(None, math.nan, usage=usage)
        if isinstance(result, Reading):
            return options.propose(result, usage)
        if (code := result.detail or result.reason) in _ADVICE and code not in self._advised:
            self._advised.add(code)
            _log.warning("provider %s: %s", self._services.name, _ADVICE[code])
        return replace(result, usage=usage)

    async def close(self) -> None:
        """Writes the last settlements, and closes the connections."""
        session, self._session = self._session, None
        if session and session.owner == _owner():
            if session.ledger:
                await session.ledger.close()
            await session.http.aclose()

    async def _answer(self, request: Request, options: Options) -> _Answer:
        if len(options.descriptions) == 1:
            return _Answer(Reading.of(dict.fromkeys(options.descriptions, 1.0)), _NOTHING)
        try:
            state = self._state(request)
            asked = to_json([request.workspace, options.question.describe(), state])
        except ValueError:
            return _Answer(Decline(Reason.UNAVAILABLE, "NOT_JSON"), _NOTHING)
        if self._settings.send and not state:
            return _Answer(Decline(Reason.UNAVAILABLE, "NOTHING_TO_SEND"), _NOTHING)
        key = hashlib.sha256(asked).digest()
        if self._cache is not None and (hit := self._cache.get(key)):
            return hit
        asks = self._asks(options, state)
        left_s = request.deadline - time.monotonic()
        if left_s <= 0:
            raise TimeoutError
        async with asyncio.timeout(left_s if math.isfinite(left_s) else None):
            if len(asks) == 1:
                answer = await self._ask(asks[0], options, request.deadline)
            else:
                calls = [self._ask(ask, options, request.deadline) for ask in asks]
                answer = _average(await asyncio.gather(*calls, return_exceptions=True))
        if self._cache is not None and _lasting(answer.result):
            self._cache[key] = _Answer(answer.result, replace(_NOTHING, model=answer.usage.model))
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

    async def _ask(self, ask: Ask, options: Options, deadline: float) -> _Answer:
        session = self._current_session()
        exchange = Exchange()
        if decline := await self._admit(ask, session.ledger, exchange):
            return _Answer(decline, _NOTHING)
        try:
            response = await self._exchange(session.client, ask, exchange)
        except asyncio.CancelledError:
            # Timers may fire a tick early.
            note = "TIMEOUT" if time.monotonic() >= deadline - 0.002 else "CANCELLED"
            if session.ledger:
                session.ledger.record(_entry(exchange, None if exchange.sent else 0, note))
            raise
        if isinstance(response, Exception):
            cost = 0 if unbilled(response) or not exchange.sent else None
            problem = fault(response, exchange.sent)
            await _record(session.ledger, _entry(exchange, cost, type(problem).__name__), deadline)
            if isinstance(problem, Exception):
                raise problem
            return _Answer(problem, replace(_NOTHING, attempts=1))
        usage, note = self._usage(response)
        await _record(session.ledger, _entry(exchange, usage.cost_micros, note), deadline)
        with suppress(ValueError):
            return _Answer(self._read(response, options, ask), usage)
        return _Answer(None, usage)

    async def _admit(
        self, ask: Ask, ledger: LedgerWriter | None, exchange: Exchange
    ) -> Decline | None:
        """Reserves the worst case, or says why the request must not be sent."""
        settings, size = self._settings, len(to_json(ask.body))
        if settings.max_request_bytes and size > settings.max_request_bytes:
            return TOO_LARGE
        if ledger is None or self.price is None:
            capped = self.paid and self._services.ledger.cap
            return Decline(Reason.BUDGET_DENIED, "NO_PRICE") if capped else None
        # No token is shorter than a byte. The overhead is for the server's own template.
        worst = self.price.worst_case(size + settings.overhead_tokens, ask.output_tokens)
        granted = await ledger.reserve(Claim(worst, model=settings.model, price=self.price))
        if isinstance(granted, Denial):
            detail = None if granted is Denial.BUDGET_DENIED else granted.value
            return Decline(Reason.BUDGET_DENIED, detail)
        exchange.reservation_id = granted.id
        return None

    async def _exchange(
        self, client: Client, ask: Ask, exchange: Exchange
    ) -> dict[str, Any] | Exception:
        """The error is returned, so that nothing which is raised later has it as its context."""
        token = EXCHANGE.set(exchange)
        try:
            response = await self._send(client, ask.body)
        except Exception as error:
            return {} if status_of(error) == 200 else error
        finally:
            EXCHANGE.reset(token)
        return response if isinstance(response, dict) else {}

    def _usage(self, response: dict[str, Any]) -> tuple[Usage, str]:
        """What the call used, and the ledger's note in case its cost is unknown."""
        name = response.get("model")
        model = name if isinstance(name, str) and is_short_code(name) else None
        try:
            tokens, note = self._tokens(response.get("usage")), "NO_USAGE"
        except InvalidUsageError as error:
            tokens, note = None, error.code
        if tokens is None:
            return Usage(model=model, attempts=1), note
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
    return Entry(exchange.reservation_id or "", cost_micros or 0, held_for, exchange.request_id)


async def _record(ledger: LedgerWriter | None, entry: Entry, deadline: float) -> None:
    """Waits for the write, but not for so long that a paid answer would come too late."""
    if ledger:
        patience_s = min((deadline - time.monotonic()) / 2, 5)
        await asyncio.wait([asyncio.wrap_future(ledger.record(entry))], timeout=patience_s)


def _lasting(result: Reading | Decline | None) -> bool:
    """Whether the same request would get the same result again."""
    return isinstance(result, Reading) or (result is not None and result.reason is Reason.ABSTAIN)


def _average(outcomes: Sequence[_Answer | BaseException]) -> _Answer:
    answers = []
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
        answers.append(outcome)
    totals: dict[str, Any] = {}
    for name in ("input_tokens", "cached_input_tokens", "output_tokens", "cost_micros", "attempts"):
        counts = [getattr(answer.usage, name) for answer in answers]
        totals[name] = None if None in counts else sum(counts)
    usage = Usage(**totals, model=answers[0].usage.model)
    weights: dict[str, float] = {}
    for result, _ in answers:
        if not isinstance(result, Reading):
            return _Answer(result, usage)
        for name, share in result.shares.items():
            weights[name] = weights.get(name, 0) + share
    return _Answer(Reading.of(weights), usage)
