"""The HTTP client under a vendor's SDK, which decides what really leaves the process.

SDKs read keys, organisations, extra headers and proxies from the environment, follow redirects, and
log what they send. Here every header is written anew, and their loggers say nothing of our calls.
"""

import logging
import platform
import re
import time
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from importlib import import_module
from ssl import SSLContext
from typing import Any

import httpx2

from decision.core.errors import ConfigError
from decision.providers.remote.settings import Endpoint, secret

MAX_RESPONSE_BYTES = 4_000_000
PLACEHOLDER_KEY = "set-by-the-transport"

_OUR_ID = "x-client-request-id"
_LIBRARIES = ("openai", "typesafe_sdk", "httpx2", "httpcore2")
# The layer's call slots bound the number of connections.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=1024, keepalive_expiry=30)


@dataclass(slots=True)
class Exchange:
    """One request: our id for it, whether it left, the vendor's id, and the wait that it asks."""

    reservation_id: str | None = None
    sent: bool = False
    request_id: str | None = None
    retry_after_s: float | None = None

    async def trace(self, event: str, info: dict[str, Any]) -> None:
        # A CONNECT to a proxy is not yet the request.
        if event.endswith("send_request_headers.started") and info["request"].method == b"POST":
            self.sent = True


EXCHANGE: ContextVar[Exchange] = ContextVar("decision_exchange")


class Wire:
    """Reads the key and the certificates once, and makes a client for each event loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._headers = {
            "user-agent": "decision",
            "content-type": "application/json",
            "accept": "application/json",
            # Answers are small, and the size of a compressed one cannot be limited.
            "accept-encoding": "identity",
        }
        if key := secret("api-key-env", endpoint.api_key_env):
            self._headers["authorization"] = f"Bearer {key}"
        self._proxy = secret("proxy-env", endpoint.proxy_env)
        if self._proxy and not self._proxy.startswith(("http://", "https://")):
            raise ConfigError(f"proxy-env: {endpoint.proxy_env} should hold an http(s) address")
        self._tls = httpx2.create_ssl_context()
        # Otherwise the first call would spend its time on these, and meet loggers with no filter.
        import_module("httpcore2")
        with suppress(ImportError):
            import_module("anyio._backends._asyncio")
        # The SDK asks for this. The first asking forks, which gevent cannot do from our threads.
        platform.platform()
        for name in list(logging.root.manager.loggerDict):
            if name.partition(".")[0] in _LIBRARIES:
                logging.getLogger(name).addFilter(_not_ours)

    def client(self, *, streaming: bool = False) -> httpx2.AsyncClient:
        """It has no timeout, which would start anew with every byte: set one on the whole call."""
        transport = _Transport(self._headers, self._tls, self._proxy, streaming)
        return httpx2.AsyncClient(transport=transport, trust_env=False, timeout=None)


class _Transport(httpx2.AsyncHTTPTransport):
    def __init__(
        self, headers: dict[str, str], tls: SSLContext, proxy: str | None, streaming: bool
    ) -> None:
        super().__init__(verify=tls, proxy=proxy, limits=_LIMITS, trust_env=False)
        self._headers = headers
        self._streaming = streaming

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = EXCHANGE.get(None) or Exchange(request.headers.get(_OUR_ID))
        headers = {
            "host": request.url.netloc.decode(),
            "content-length": str(len(request.content)),
            **self._headers,
        }
        if exchange.reservation_id:
            headers[_OUR_ID] = exchange.reservation_id
        # A copy: the SDK reads its own headers back, and its errors must not hold the key.
        traced = request.extensions | {"trace": exchange.trace}
        ours = httpx2.Request(
            request.method, request.url, headers=headers, stream=request.stream, extensions=traced
        )
        response = await super().handle_async_request(ours)
        named = response.headers.get
        exchange.request_id = named("x-request-id") or named("x-typesafe-request-id")
        exchange.retry_after_s = _retry_after_s(response.headers)
        return response if self._streaming else await _whole(response)


def _retry_after_s(headers: httpx2.Headers) -> float | None:
    """`Retry-After` is seconds or a date. OpenAI and Azure also give it in milliseconds."""
    if not (asked := headers.get("retry-after", "")) and "retry-after-ms" not in headers:
        return None
    for text, unit_s in ((headers.get("retry-after-ms", ""), 0.001), (asked, 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
            return float(text) * unit_s
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(asked):
            return max(0.0, mktime_tz(date) - time.time())
    return None


async def _whole(response: httpx2.Response) -> httpx2.Response:
    """The response read to its end. One that is too long comes out empty, and so malformed."""
    body = bytearray()
    try:
        async for piece in response.stream:  # type: ignore[union-attr]
            body += piece
            if len(body) > MAX_RESPONSE_BYTES:
                body.clear()
                break
    finally:
        await response.aclose()
    return httpx2.Response(response.status_code, content=bytes(body))


def _not_ours(record: logging.LogRecord) -> bool:
    """The host's own use of these libraries is logged as before."""
    return EXCHANGE.get(None) is None
