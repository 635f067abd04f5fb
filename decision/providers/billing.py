"""What a failed call to a vendor says about its bill. Reads any SDK's errors, and imports none."""

from collections.abc import Iterator

# The names that httpx gives to failures before the first byte of a request is written.
_NEVER_SENT = {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"}
# A timeout and a closed connection, as a gateway reports them: the model may have run.
_INTERRUPTED = {408, 499}


def status_of(error: BaseException) -> int | None:
    """The HTTP status that an SDK's error stands for."""
    status = getattr(error, "status_code", None) or getattr(error, "status", None)
    return status if isinstance(status, int) else None


def unbilled(error: BaseException) -> bool:
    """Whether the call surely cost nothing: it was never sent, or the server turned it away.

    A 5xx is not sure, since a gateway can answer one after the model has run.
    """
    if (status := status_of(error)) is not None:
        return turned_away(status)
    return any(type(cause).__name__ in _NEVER_SENT for cause in _causes(error))


def turned_away(status: int) -> bool:
    return 300 <= status < 500 and status not in _INTERRUPTED


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
