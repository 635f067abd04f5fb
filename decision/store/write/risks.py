"""Shares out the risk of a false PASS, so that trying more candidates does not buy one."""

from collections.abc import Sequence

_LEAST_LEFT = 1 / 256
# One that began alone may take all of the risk. The bounds use 3.1% of the 5%, in simulation.
_USED_ALONE = 0.62


def risk_shares(stored: Sequence[float | None], is_new: Sequence[bool]) -> list[float | None]:
    """For candidates that are declared together. `None` is that of one that began alone.

    New ones divide what the others have left, and keep a part free for the next. So the shares
    never pass 1, and adding or removing a candidate changes no other's.
    """
    if len(stored) == 1:
        return list(stored)
    alone = any(own is None and not new for own, new in zip(stored, is_new, strict=True))
    left = max(1 - sum(filter(None, stored)) - _USED_ALONE * alone, _LEAST_LEFT)
    share = left / (sum(is_new) + 1)
    return [share if new else own for own, new in zip(stored, is_new, strict=True)]
