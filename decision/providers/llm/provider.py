"""Chat completions through the `openai` SDK."""

import json
from typing import Any

import httpx2
from openai import AsyncOpenAI
from pydantic_core import from_json

from decision.core.pricing import Tokens, chat_tokens
from decision.core.request import Decline
from decision.providers.llm import prompts
from decision.providers.llm.replies import read_letter, read_name
from decision.providers.llm.settings import LlmSettings
from decision.providers.remote.options import Options, Reading
from decision.providers.remote.provider import Ask, RemoteProvider
from decision.providers.remote.wire import PLACEHOLDER_KEY
from decision.providers.services import Services

# Room for the keys, spacing and confidence around an option's name.
_JSON_TOKENS = 64


def openai_client(base_url: str, http: httpx2.AsyncClient) -> AsyncOpenAI:
    """A client that tries once, over a client from `Wire`, which adds the key."""
    return AsyncOpenAI(
        base_url=base_url, api_key=PLACEHOLDER_KEY, max_retries=0, timeout=None, http_client=http
    )


class LlmProvider(RemoteProvider[AsyncOpenAI]):
    kind = "llm"
    _settings: LlmSettings

    def __init__(self, settings: LlmSettings, services: Services) -> None:
        shaping = {"top_logprobs", "orders", "min_label_mass", "reasoning_tokens", "parameters"}
        super().__init__(
            settings, services, [prompts.WORDING, settings.model_dump(include=shaping)]
        )
        self._stated = not settings.logprobs
        self.version += ":stated" if self._stated else ""

    def _connect(self, http: httpx2.AsyncClient) -> AsyncOpenAI:
        return openai_client(self._settings.base_url, http)

    def _asks(self, options: Options, state: dict[str, Any]) -> list[Ask]:
        names = list(options.descriptions)
        if self._by_letter(options):
            wanted: dict[str, Any]
            wanted = {"logprobs": True, "top_logprobs": self._settings.top_logprobs}
            return [
                self._build(prompts.by_letter(options, order, state), wanted, order, 1)
                for order in (names, names[::-1])[: self._settings.orders]
            ]
        wanted = {
            "response_format": prompts.response_format(names, self._stated),
            "temperature": 0,
            "logprobs": None if self._stated else True,
        }
        longest = max(len(json.dumps(name)) for name in names)
        messages = prompts.by_name(options, state, self._stated)
        return [self._build(messages, wanted, names, longest + _JSON_TOKENS)]

    async def _send(self, client: AsyncOpenAI, body: dict[str, Any]) -> Any:
        # Not the typed method, which checks nothing that it reads and takes only known parameters.
        response = await client.post("/chat/completions", body=body, cast_to=httpx2.Response)
        try:
            return from_json(response.content)
        except ValueError:
            return None

    def _tokens(self, usage: object) -> Tokens | None:
        return chat_tokens(usage)

    def _read(self, response: dict[str, Any], options: Options, ask: Ask) -> Reading | Decline:
        if self._by_letter(options):
            return read_letter(response, options, ask.names, self._settings.min_label_mass)
        return read_name(response, options, self._stated)

    def _by_letter(self, options: Options) -> bool:
        return not self._stated and len(options.descriptions) <= self._settings.top_logprobs

    def _build(
        self, messages: list[dict[str, str]], wanted: dict[str, Any], names: list[str], tokens: int
    ) -> Ask:
        settings = self._settings
        tokens += settings.reasoning_tokens
        body = {"model": settings.model, "messages": messages, settings.limit_field: tokens}
        optional = (wanted | settings.parameters).items()
        return Ask(
            body | {key: value for key, value in optional if value is not None}, names, tokens
        )
