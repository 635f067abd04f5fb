"""What a check has to say."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """All but `ok` have a fix. Neither text holds a password or a key."""

    check: str
    status: Literal["ok", "warn", "fail"]
    message: str
    fix: str | None = None
