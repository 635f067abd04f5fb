"""`POST /v1/systemone` through the `typesafe-sdk` SDK."""

from typing import Any

import httpx2
from pydantic import BaseModel, RootModel
from pydantic_core import to_json
from typesafe_sdk import AsyncTypeSafeClient, ChoiceAnswer, NoulAnswer, RetryPolicy, ScoreAnswer

from decision.core.pricing import Tokens
from decision.core.questions import Boolean, Score
from decision.core.request import Request
from decision.providers.remote.options import LEVEL, NO, YES, Options, Reading
from decision.providers.remote.provider import Answer, Ask, RemoteProvider
from decision.providers.remote.settings import RemoteSettings
from decision.providers.remote.wire import PLACEHOLDER_KEY
from decision.providers.services import Services

_QUESTION = "decision"

# Taken as it comes, so that a response with a bad answer still settles on its usage.
_Json = RootModel[Any]


class _Response(BaseModel):
    answers: dict[str, Any]


class JevProvider(RemoteProvider[AsyncTypeSafeClient]):
    kind = "jev"

    def __init__(self, settings: RemoteSettings, services: Services) -> None:
        super().__init__(settings, services, LEVEL)

    def _connect(self, http: httpx2.AsyncClient) -> AsyncTypeSafeClient:
        return AsyncTypeSafeClient(
            base_url=self._settings.base_url.removesuffix("/v1"),
            api_key=PLACEHOLDER_KEY,
            retry=RetryPolicy(max_retries=0),
            compression=False,
            http_client=http,
        )

    async def _consult(self, options: Options, state: dict[str, Any], request: Request) -> Answer:
        question = options.question
        asked: dict[str, Any] = {"instructions": question.prompt}
        if isinstance(question, Boolean):
            asked |= {"type": "noul"}
        elif isinstance(question, Score):
            scale = {"low": question.low, "high": question.high}
            levels = [LEVEL.format(level=level, **scale) for level in options.descriptions]
            asked |= {"type": "score", "criteria": levels}
        else:
            criteria = {name: text or None for name, text in options.descriptions.items()}
            asked |= {"type": "choice", "criteria": criteria}
        body = {"model": self._settings.model, "state": state, "questions": {_QUESTION: asked}}
        return await self._ask(Ask.unlimited(body, options, asked), options, request.deadline)

    async def _send(self, client: AsyncTypeSafeClient, body: dict[str, Any]) -> Any:
        return (await client.system_one(**body, response_model=_Json)).root

    def _tokens(self, usage: object) -> Tokens | None:
        if not isinstance(usage, dict):
            return None
        counts: list[Any] = [usage.get("input_tokens"), usage.get("output_tokens")]
        return None if None in counts or counts[0] == 0 else Tokens(*counts)

    def _read(self, response: dict[str, Any], options: Options, ask: Ask) -> Reading:
        """An answer's own `confidence` tells how concentrated it is, and is not a probability."""
        answer = to_json(_Response.model_validate(response).answers.get(_QUESTION))
        if isinstance(options.question, Boolean):
            yes = NoulAnswer.model_validate_json(answer).noul
            return Reading.checked({YES: yes, NO: 1 - yes}, ask.names, ask.names)
        if isinstance(options.question, Score):
            by_level = ScoreAnswer.model_validate_json(answer).probabilities
            return Reading.checked(by_level, range(len(ask.names)), ask.names)
        chosen = ChoiceAnswer.model_validate_json(answer)
        if chosen.choice not in options.descriptions:
            raise ValueError("not an option")
        return Reading.checked(chosen.probabilities, ask.names, ask.names)._replace(
            pick=chosen.choice
        )
