"""What every request passes first: the Host header, cross-site changes, and browser policies."""

import ipaddress
from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICIES = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Not `no-referrer`, under which a form's Origin header is null.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class SecurityMiddleware:
    """Answers under loopback names and `hosts`, and under IP addresses if `any_address`.

    A stranger's page can point a name of its own at this server, but it cannot own an address.
    """

    def __init__(self, app: ASGIApp, hosts: Iterable[str], any_address: bool) -> None:
        self._app, self._any_address = app, any_address
        self._hosts = [_host_name(host) for host in hosts]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policies(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _POLICIES.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_policies)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if not self._knows(_host_name(headers.get("host", ""))):
            return PlainTextResponse(
                "The dashboard does not answer under this Host header. "
                "Name the host in allowed_hosts, or with --allow-host.",
                400,
            )
        if scope["method"] not in ("GET", "HEAD") and _from_another_site(headers):
            return PlainTextResponse("A change that comes from another site is refused.", 403)
        return None

    def _knows(self, host: str) -> bool:
        if is_loopback(host) or (self._any_address and _address(host)):
            return True
        return bool(host) and any(fnmatchcase(host, known) for known in self._hosts)


def _from_another_site(headers: Headers) -> bool:
    """Every browser sends one of these headers with a POST, and no page can forge them."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers["host"]


def _host_name(header: str) -> str:
    try:
        parts = urlsplit(f"//{header}")
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.netloc == header and "@" not in header else ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
