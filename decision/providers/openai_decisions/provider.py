"""`POST /v1/decisions` through the `openai` SDK."""

from typing import Annotated, Any, Literal

import httpx2
from openai.resources.decisions import AsyncDecisions
from pydantic import BaseModel, Field, StrictStr
from pydantic_core import to_json

from decision.core.pricing import Tokens, chat_tokens
from decision.core.questions import Boolean, Score
from decision.core.request import Decline, Request
from decision.providers.llm.provider import json_of, openai_client
from decision.providers.remote.faults import REFUSED
from decision.providers.remote.options import LEVEL, NO, YES, Options, Reading
from decision.providers.remote.provider import Answer, Ask, RemoteProvider
from decision.providers.remote.settings import RemoteSettings
from decision.providers.services import Services

_Number = Annotated[float, Field(strict=True)]
_AS_IN_CHAT = {
    "input_tokens": "prompt_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "output_tokens": "completion_tokens",
    "output_tokens_details": "completion_tokens_details",
}


# The SDK's own models are filled in unchecked, and require fields that are not read here.
class _Share(BaseModel):
    value: StrictStr | int
    label: str | None = None
    probability: _Number


class _Answer(BaseModel):
    type: Literal["predicate", "choice", "score", "refusal"]
    probability: _Number | None = None
    choice: str | None = None
    probabilities: list[_Share] = []


class _Response(BaseModel):
    answers: tuple[_Answer]


class DecisionsProvider(RemoteProvider[AsyncDecisions]):
    kind = "openai-decisions"

    def __init__(self, settings: RemoteSettings, services: Services) -> None:
        super().__init__(settings, services, LEVEL)

    def _connect(self, http: httpx2.AsyncClient) -> AsyncDecisions:
        return openai_client(self._settings.base_url, http).decisions

    async def _consult(self, options: Options, state: dict[str, Any], request: Request) -> Answer:
        asked = _question(options)
        body = {"model": self._settings.model, "input": to_json(state).decode()}
        ask = Ask.unlimited(body | {"questions": [asked]}, options, asked)
        return await self._ask(ask, options, request.deadline)

    async def _send(self, client: AsyncDecisions, body: dict[str, Any]) -> Any:
        # Raw, so that a response with a bad answer still settles on its usage.
        return json_of((await client.with_raw_response.create(**body)).http_response)

    def _tokens(self, usage: object) -> Tokens | None:
        if not isinstance(usage, dict):
            return None
        return chat_tokens({_AS_IN_CHAT.get(key, key): value for key, value in usage.items()})

    def _read(self, response: dict[str, Any], options: Options, ask: Ask) -> Reading | Decline:
        """An answer's own `confidence` is not documented as a probability, so it is not used."""
        [answer] = _Response.model_validate(response).answers
        if answer.type == "refusal":
            return REFUSED
        if answer.type != ask.body["questions"][0]["type"]:
            raise ValueError("an answer to another kind of question")
        given: dict[Any, float]
        if answer.type == "predicate":
            yes = answer.probability
            given = {} if yes is None else {YES: yes, NO: 1 - yes}
        elif answer.type == "score":
            given = {share.label: share.probability for share in answer.probabilities}
        else:
            given = {share.value: share.probability for share in answer.probabilities}
        reading = Reading.checked(given, ask.names, ask.names)
        if answer.type != "choice":
            return reading
        if answer.choice is None or answer.choice not in options.descriptions:
            raise ValueError("not an option")
        return reading._replace(pick=answer.choice)


def _question(options: Options) -> dict[str, Any]:
    question = options.question
    asked: dict[str, Any] = {"instructions": question.prompt}
    if isinstance(question, Boolean):
        return asked | {"type": "predicate"}
    if isinstance(question, Score):
        scale = {"low": question.low, "high": question.high}
        levels = [
            {"label": level, "description": LEVEL.format(level=level, **scale)}
            for level in options.descriptions
        ]
        return asked | {"type": "score", "levels": levels}
    choices = [
        {"value": name} | ({"description": text} if text else {})
        for name, text in options.descriptions.items()
    ]
    return asked | {"type": "choice", "choices": choices}
