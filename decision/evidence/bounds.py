"""Statistics that stay valid however often one looks. `docs/statistics.md` gives the reasoning.

An observation is a win (+1), a tie (0) or a loss (-1). A claim about their mean is tested by
betting against it: while the claim is true, the chance that the stake ever grows `1 / risk`-fold
is at most `risk` (Ville's inequality).
"""

import math
from collections.abc import Iterable
from functools import lru_cache

# The share of the stake that each bettor risks, and that bettor's part of the stake. Bold ones
# settle a clear case in few labels; timid ones resolve a small gain in millions of records.
_BETS = (
    (0.95, 0.14),
    (0.75, 0.16),
    (0.5, 0.2),
    (0.3, 0.18),
    (0.16, 0.12),
    (0.08, 0.08),
    (0.035, 0.05),
    (0.014, 0.03),
    (0.005, 0.02),
    (0.0015, 0.01),
    (0.0004, 0.01),
)

CUSUM_LABELS_PER_FALSE_ALARM = 10_000
_CUSUM_BET = 0.6


@lru_cache(maxsize=4096)
def mean_low(wins: float, ties: float, losses: float, risk: float) -> float:
    """A lower bound on the mean. It never falls when an observation is replaced by a better one."""
    if wins + ties <= 0:
        return -1.0
    bettors = [(bet, math.log(part * risk) + losses * math.log1p(-bet)) for bet, part in _BETS]
    # With odds = 1 / (1 + mean), the log of the stake is convex and rising in log(odds), so
    # every Newton step after the first stays on the safe side of the root.
    log_odds = _first_guess(wins, ties, losses, risk)
    for _ in range(50):
        excess, slope = _log_stake(bettors, wins, ties, math.exp(log_odds))
        log_odds = min(log_odds - excess / slope, 200.0)
        if abs(excess) < 1e-3:
            break
    return math.expm1(-log_odds)


def _first_guess(wins: float, ties: float, losses: float, risk: float) -> float:
    """By the normal approximation. It only saves steps."""
    total, paid = wins + ties + losses, 2 * wins + ties
    variance = max(0.0, (4 * wins + ties) / paid**2 - 1 / total)
    needed = 2 - math.log(risk)
    return math.log(total / paid) + min(math.sqrt(2 * needed * variance) + needed / total, 20)


def _log_stake(
    bettors: list[tuple[float, float]], wins: float, ties: float, odds: float
) -> tuple[float, float]:
    """The log of all bettors' stakes together, and its slope in `log(odds)`."""
    logs, slopes = [], []
    for bet, start in bettors:
        paid = bet * odds
        after_tie = 1 - bet + paid
        after_win = after_tie + paid
        logs.append(start + wins * math.log(after_win) + ties * math.log(after_tie))
        slopes.append(paid * (2 * wins / after_win + ties / after_tie))
    top = max(logs)
    total = slope = 0.0
    for log, own_slope in zip(logs, slopes, strict=True):
        stake = math.exp(log - top)
        total += stake
        slope += stake * own_slope
    return top + math.log(total), slope / total


def mean_bounds(
    wins: float, ties: float, losses: float, unknown: float, risk: float
) -> tuple[float, float]:
    """Bounds that hold whatever the unknown observations are. Each side takes `risk`."""
    return (
        mean_low(wins, ties, losses + unknown, risk),
        -mean_low(losses, ties, wins + unknown, risk),
    )


def share_bounds(hits: float, total: float, risk: float) -> tuple[float, float]:
    """Bounds on a share. Each side takes `risk`."""
    low, high = mean_bounds(hits, 0, total - hits, 0, risk)
    return (1 + low) / 2, (1 + high) / 2


def cusum_fires(scores: Iterable[int], allowance: float = 0.0) -> bool:
    """Whether, from some point on, the scores' mean is clearly under `-allowance`.

    While it is not, a false alarm takes `CUSUM_LABELS_PER_FALSE_ALARM` scores or more on average.
    """
    limit, level = math.log(CUSUM_LABELS_PER_FALSE_ALARM), 0.0
    for score in scores:
        level = max(0.0, level + math.log1p(-_CUSUM_BET * (score + allowance) / (1 + allowance)))
        if level >= limit:
            return True
    return False


def clearly_above(right: int, total: int, rate: float, risk: float) -> bool:
    """An exact binomial test, for one look: whether `right` of `total` shows more than `rate`."""
    if right <= rate * total:
        return False
    ways = math.lgamma(total + 1) - math.lgamma(right + 1) - math.lgamma(total - right + 1)
    term = math.exp(ways + right * math.log(rate) + (total - right) * math.log1p(-rate))
    tail = term
    for count in range(right, total):
        term *= (total - count) / (count + 1) * rate / (1 - rate)
        tail += term
        if term <= tail * 1e-12:
            break
    return tail <= risk
