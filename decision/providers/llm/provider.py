"""Chat completions through the `openai` SDK."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import httpx2
from openai import AsyncOpenAI
from pydantic_core import from_json

from decision.core.pricing import Tokens, chat_tokens
from decision.core.questions import Boolean
from decision.core.request import Decline, Request, Usage
from decision.providers.llm import prompts
from decision.providers.llm.dialect import Dialect, adapt
from decision.providers.llm.replies import (
    LOW_LABEL_MASS,
    OUTPUT_LIMIT,
    REASONS_FIRST,
    read_letter,
    read_name,
    spent_on_reasoning,
)
from decision.providers.llm.settings import LlmSettings
from decision.providers.remote.faults import BadRequestError
from decision.providers.remote.options import NO, YES, Options, Reading
from decision.providers.remote.provider import Answer, Ask, RemoteProvider
from decision.providers.remote.wire import PLACEHOLDER_KEY
from decision.providers.services import Services

# Room for the keys, spacing and confidence around an option's name.
_JSON_TOKENS = 64
_MISSES_TO_DOUBT = 3
_EASY = Options(Boolean("Is the number over 1?"), {YES: "", NO: ""}, {YES: True, NO: False})


def openai_client(base_url: str, http: httpx2.AsyncClient) -> AsyncOpenAI:
    """A client that tries once, over a client from `Wire`, which adds the key."""
    return AsyncOpenAI(
        base_url=base_url, api_key=PLACEHOLDER_KEY, max_retries=0, timeout=None, http_client=http
    )


def json_of(response: httpx2.Response) -> Any:
    try:
        return from_json(response.content)
    except ValueError:
        return None


class LlmProvider(RemoteProvider[AsyncOpenAI]):
    kind = "llm"
    _settings: LlmSettings

    def __init__(self, settings: LlmSettings, services: Services) -> None:
        shaping = {"top_logprobs", "orders", "min_label_mass", "reasoning_tokens", "parameters"}
        super().__init__(
            settings, services, [prompts.WORDING, settings.model_dump(include=shaping)]
        )
        self.version += "" if settings.logprobs else ":stated"
        # For questions with few options, and with many: what fails for one may work for the other.
        self._dialects = dict.fromkeys((True, False), Dialect.of(settings))
        self._proven: set[tuple[Dialect, bool]] = set()
        self._misses = 0

    def _connect(self, http: httpx2.AsyncClient) -> AsyncOpenAI:
        return openai_client(self._settings.base_url, http)

    async def _consult(self, options: Options, state: dict[str, Any], request: Request) -> Answer:
        """Asks again in another dialect for as long as the server's answer suggests one."""
        count = len(options.descriptions)
        few = count <= self._settings.top_logprobs
        dialect = first = self._dialects[few]
        tried, answers = {first}, []
        try:
            while True:
                asks = self._asks(dialect, options, state)
                answers.append(answer := await self._ask_all(asks, options, request.deadline))
                form = dialect, dialect.by_letter(count)
                if isinstance(answer.result, Reading):
                    self._proven.add(form)
                elif answer.result == LOW_LABEL_MASS and self._doubts(form):
                    answers.append(easy := await self._ask_easy(form, request.deadline))
                    if easy.result == LOW_LABEL_MASS:
                        answer = answer._replace(result=REASONS_FIRST)
                # One odd response must not change how a working provider answers.
                lacks_room = answer.result == OUTPUT_LIMIT and spent_on_reasoning(answer.body)
                if form in self._proven and not lacks_room:
                    break
                change = adapt(dialect, answer, form[1], self._settings)
                if change is None or change.dialect in tried:
                    break
                self._refused(request, change.parameter, change.remedy)
                tried.add(dialect := change.dialect)
            worked = (first, first.by_letter(count)) in self._proven
            if isinstance(answer.result, BadRequestError) or (worked and form not in self._proven):
                dialect = first  # Nothing helped, so the fault may be this call's alone.
        finally:
            # Also at the deadline, so that the next call goes on from here.
            if self._dialects[few] is first:
                self._dialects[few] = dialect
        return answer._replace(usage=_total(answers))

    def _doubts(self, form: tuple[Dialect, bool]) -> bool:
        """Whether a few calls have begun with no letter, and none ever has with one."""
        if form in self._proven or "logprobs" in self._settings.model_fields_set:
            return False
        self._misses += 1
        return self._misses % _MISSES_TO_DOUBT == 0

    async def _ask_easy(self, form: tuple[Dialect, bool], deadline: float) -> Answer:
        """Tells hard calls from a model whose chat template has opened its reasoning unseen."""
        answer = await self._ask(self._asks(form[0], _EASY, {"number": 2})[0], _EASY, deadline)
        if isinstance(answer.result, Reading):
            self._proven.add(form)
        return answer

    async def _ask_all(self, asks: list[Ask], options: Options, deadline: float) -> Answer:
        if len(asks) == 1:
            return await self._ask(asks[0], options, deadline)
        return _average(await asyncio.gather(*(self._ask(ask, options, deadline) for ask in asks)))

    def _asks(self, dialect: Dialect, options: Options, state: dict[str, Any]) -> list[Ask]:
        names = list(options.descriptions)
        wanted: dict[str, Any]
        if dialect.by_letter(len(names)):
            wanted = {"logprobs": True, "top_logprobs": dialect.top_logprobs}
            tokens = dialect.letter_tokens
            return [
                self._build(
                    dialect, prompts.by_letter(options, order, state), wanted, order, tokens
                )
                for order in (names, names[::-1])[: self._settings.orders]
            ]
        stated = not dialect.logprobs
        schema = prompts.response_format(names, stated, bounded=dialect.schema == "bounded")
        wanted = {
            "response_format": schema if dialect.schema else None,
            "temperature": 0 if dialect.temperature else None,
            "logprobs": None if stated else True,
        }
        tokens = max(len(json.dumps(name)) for name in names) + _JSON_TOKENS
        return [
            self._build(dialect, prompts.by_name(options, state, stated), wanted, names, tokens)
        ]

    async def _send(self, client: AsyncOpenAI, body: dict[str, Any]) -> Any:
        # Not the typed method, which checks nothing that it reads and takes only known parameters.
        return json_of(await client.post("/chat/completions", body=body, cast_to=httpx2.Response))

    def _tokens(self, usage: object) -> Tokens | None:
        return chat_tokens(usage)

    def _read(self, response: dict[str, Any], options: Options, ask: Ask) -> Reading | Decline:
        if "top_logprobs" in ask.body:
            return read_letter(response, options, ask.names, self._settings.min_label_mass)
        stated = "logprobs" not in ask.body
        reading = read_name(response, options, stated)
        if stated and self._settings.logprobs and isinstance(reading, Reading):
            return reading._replace(why="stated")  # The version does not say so.
        return reading

    def _build(
        self,
        dialect: Dialect,
        messages: list[dict[str, str]],
        wanted: dict[str, Any],
        names: list[str],
        tokens: int,
    ) -> Ask:
        tokens += dialect.reasoning_tokens
        body = {"model": self._settings.model, "messages": messages, dialect.limit_field: tokens}
        routing = {"provider": {"require_parameters": True} if dialect.routed else None}
        optional = (wanted | routing | self._settings.parameters).items()
        return Ask(
            body | {key: value for key, value in optional if value is not None}, names, tokens
        )


def _average(answers: Sequence[Answer]) -> Answer:
    weights: dict[str, float] = {}
    for answer in answers:
        if not isinstance(answer.result, Reading):
            return answer._replace(usage=_total(answers))
        for name, share in answer.result.shares.items():
            weights[name] = weights.get(name, 0) + share
    return Answer(Reading.of(weights), _total(answers))


def _total(answers: Sequence[Answer]) -> Usage:
    if len(answers) == 1:
        return answers[0].usage
    totals: dict[str, Any] = {}
    for name in ("input_tokens", "cached_input_tokens", "output_tokens", "cost_micros", "attempts"):
        counts = [getattr(answer.usage, name) for answer in answers]
        totals[name] = None if None in counts else sum(counts)
    return replace(answers[-1].usage, **totals)
