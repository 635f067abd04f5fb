"""`POST /v1/systemone` through the `typesafe-sdk` SDK."""

from collections.abc import Mapping, Sequence
from typing import Any

import httpx2
from pydantic import BaseModel, RootModel
from pydantic_core import to_json
from typesafe_sdk import AsyncTypeSafeClient, ChoiceAnswer, NoulAnswer, RetryPolicy, ScoreAnswer

from decision.core.pricing import Tokens
from decision.core.questions import Boolean, Score
from decision.providers.remote.options import NO, YES, Options, Reading
from decision.providers.remote.provider import Ask, RemoteProvider
from decision.providers.remote.settings import RemoteSettings
from decision.providers.remote.wire import PLACEHOLDER_KEY
from decision.providers.services import Services

_QUESTION = "decision"
_LEVEL = "{level}, on the scale from {low:g} to {high:g}"
# Probabilities are rounded to two decimals, so a long list may miss 1 by more than a short one.
_SUM_SLACK = 0.05
_ROUNDING = 0.005

# Taken as it comes, so that a response with a bad answer still settles on its usage.
_Json = RootModel[Any]


class _Response(BaseModel):
    answers: dict[str, Any]


class JevProvider(RemoteProvider[AsyncTypeSafeClient]):
    kind = "jev"

    def __init__(self, settings: RemoteSettings, services: Services) -> None:
        super().__init__(settings, services, _LEVEL)

    def _connect(self, http: httpx2.AsyncClient) -> AsyncTypeSafeClient:
        return AsyncTypeSafeClient(
            base_url=self._settings.base_url.removesuffix("/v1"),
            api_key=PLACEHOLDER_KEY,
            retry=RetryPolicy(max_retries=0),
            compression=False,
            http_client=http,
        )

    def _asks(self, options: Options, state: dict[str, Any]) -> list[Ask]:
        question = options.question
        asked: dict[str, Any] = {"instructions": question.prompt}
        if isinstance(question, Boolean):
            asked |= {"type": "noul"}
        elif isinstance(question, Score):
            scale = {"low": question.low, "high": question.high}
            levels = [_LEVEL.format(level=level, **scale) for level in options.descriptions]
            asked |= {"type": "score", "criteria": levels}
        else:
            criteria = {name: text or None for name, text in options.descriptions.items()}
            asked |= {"type": "choice", "criteria": criteria}
        body = {"model": self._settings.model, "state": state, "questions": {_QUESTION: asked}}
        # The API takes no output limit. An answer repeats the options, each with a number.
        return [
            Ask(
                body,
                list(options.descriptions),
                len(to_json(asked)) + 16 * len(options.descriptions),
            )
        ]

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
            return _reading({YES: yes, NO: 1 - yes}, ask.names, ask.names)
        if isinstance(options.question, Score):
            by_level = ScoreAnswer.model_validate_json(answer).probabilities
            return _reading(by_level, range(len(ask.names)), ask.names)
        chosen = ChoiceAnswer.model_validate_json(answer)
        if chosen.choice not in options.descriptions:
            raise ValueError("not an option")
        return _reading(chosen.probabilities, ask.names, ask.names)._replace(pick=chosen.choice)


def _reading(given: Mapping[Any, float], keys: Sequence[Any], names: Sequence[str]) -> Reading:
    total, slack = sum(given.values()), max(_SUM_SLACK, _ROUNDING * len(keys)) + 1e-9
    legal = all(0 <= share <= 1 for share in given.values())
    if given.keys() != set(keys) or not legal or not total or abs(total - 1) > slack:
        raise ValueError("not a distribution over the options")
    return Reading.of({name: given[key] for key, name in zip(keys, names, strict=True)})
