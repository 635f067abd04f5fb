"""A vendor's failure as a decline, or as an error whose name is all that it says.

An SDK's own errors quote the response, which may quote the request.
"""

import re

from decision.core.request import Decline
from decision.core.vocabulary import Reason
from decision.providers.billing import status_of


class VendorError(Exception):
    """A status that has no better name, such as a redirect, which is never followed."""


class UnreachableError(VendorError):
    """The request was never sent."""


class ConnectionLostError(VendorError):
    """The request was sent, and no whole response came."""


class BadRequestError(VendorError):
    """The server does not take a parameter, or does not know the model or the path."""


class AuthenticationError(VendorError):
    """The key is wrong, or lacks a permission."""


class PaymentRequiredError(VendorError):
    """The account at the vendor has no money left."""


class RateLimitError(VendorError):
    """Too many requests."""


class ServerError(VendorError):
    """Any 5xx."""


TOO_LARGE = Decline(Reason.UNAVAILABLE, "TOO_LARGE")
CONTEXT_OVERFLOW = Decline(Reason.UNAVAILABLE, "CONTEXT_OVERFLOW")
REFUSED = Decline(Reason.ABSTAIN, "REFUSED")

_BY_STATUS: dict[int, type[VendorError]] = {
    **dict.fromkeys((400, 404, 405, 415, 422), BadRequestError),
    **dict.fromkeys((401, 403), AuthenticationError),
    402: PaymentRequiredError,
    429: RateLimitError,
    **dict.fromkeys(range(500, 600), ServerError),
}
# No code is common to all servers: some name it in the message alone.
_OVERFLOW = re.compile(
    "context_length_exceeded|exceed_context_size|max_tokens_exceeded|maximum context length"
    "|prompt is too long"
)


def fault(error: Exception, sent: bool) -> Decline | VendorError:
    """What is wrong with this one request is a decline, so that it cannot open the breaker."""
    status = status_of(error)
    if status is None:
        return ConnectionLostError() if sent else UnreachableError()
    body = str(getattr(error, "body", ""))
    if status == 413:
        return TOO_LARGE
    if status in (400, 422) and _OVERFLOW.search(body):
        return CONTEXT_OVERFLOW
    if status == 400 and "content_filter" in body:
        return REFUSED
    if status == 429 and "insufficient_quota" in body:
        return PaymentRequiredError(status)
    return _BY_STATUS.get(status, VendorError)(status)
