"""Stakes, and the bands that changes are counted in: each from half its top up to its top."""

import math

from decision.core.questions import finite_number
from decision.core.record import Declaration
from decision.core.settings import Stake
from decision.core.value import Value

_BANDS_BELOW_CAP, _BANDS_ABOVE_CAP = 20, 10
_BANDS_IN_A_CLASS = 2


def stake_in(declared: Declaration) -> Stake | None:
    """A `Value` is judged by its differences, whatever they cost."""
    return None if isinstance(declared.question, Value) else declared.policy.stake


def stake_of(fact: object) -> float | None:
    """A refund has as much at stake as a payment."""
    number = finite_number(fact)
    return None if number is None else abs(float(number))


def top_of(stake: float, cap: float) -> float:
    """The cap is an edge, so that no band is partly capped. A millionth of it counts as nothing."""
    if stake / cap <= 2.0**-_BANDS_BELOW_CAP:
        return 0.0
    return cap * 2.0 ** math.ceil(min(math.log2(stake / cap), _BANDS_ABOVE_CAP))


def class_of(top: float) -> float:
    """The top of a few neighbouring bands, whose changes are drawn alike under any terms."""
    return top and 2.0 ** (math.ceil(math.log2(top) / _BANDS_IN_A_CLASS) * _BANDS_IN_A_CLASS)


def pull_of(stake_class: float | None, stake: Stake | None) -> float:
    """Changes are drawn for review in proportion to this, so labels go where the money is."""
    if stake is None or stake_class is None:
        return 1
    return min(max(stake_class / stake.max, 2.0**-_BANDS_BELOW_CAP), 1)
