"""The settings of the `llm` provider."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, field_validator

from decision.core.settings import Share, Whole
from decision.providers.remote.settings import Endpoint, RemoteSettings

MAX_TOP_LOGPROBS = 20

# The reservation and the reading of the answer depend on these.
_OURS = {
    "model",
    "messages",
    "n",
    "stream",
    "max_tokens",
    "max_completion_tokens",
    "logprobs",
    "top_logprobs",
    "tools",
}


class ChatEndpoint(Endpoint):
    token_limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None

    @property
    def limit_field(self) -> str:
        """A server that rejects the older name says so; one that ignores the newer overspends."""
        newer = self.host.endswith((".openai.com", ".openai.azure.com"))
        return self.token_limit_field or ("max_completion_tokens" if newer else "max_tokens")


class LlmSettings(RemoteSettings, ChatEndpoint):
    logprobs: bool = True
    top_logprobs: Annotated[Whole, Field(ge=2, le=MAX_TOP_LOGPROBS)] = MAX_TOP_LOGPROBS
    orders: Annotated[Whole, Field(ge=1, le=2)] = 1
    min_label_mass: Annotated[Share, Field(gt=0)] = 0.5
    reasoning_tokens: Annotated[Whole, Field(ge=0, le=1_000_000)] = 0
    parameters: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("parameters")
    @classmethod
    def _not_our_own(cls, parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(_OURS & parameters.keys()):
            raise ValueError(f"remove {', '.join(taken)}, which the provider sets itself")
        return parameters
