"""Statistics that stay valid however often one looks. See `docs/reference/statistics.md`.

An observation scores from -1, a loss, to +1, a win. A claim about their mean is tested by
betting against it: while the claim is true, the chance that the stake ever grows `1 / risk`-fold
is at most `risk` (Ville's inequality).
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

# The share of the stake that each bettor risks, and that bettor's part of the stake. Bold ones
# settle a clear case in few labels; timid ones resolve a small gain in millions of records.
_BETS = (
    (0.95, 0.08),
    (0.68, 0.17),
    (0.48, 0.3),
    (0.32, 0.23),
    (0.18, 0.12),
    (0.08, 0.04),
    (0.035, 0.025),
    (0.014, 0.015),
    (0.005, 0.01),
    (0.0015, 0.005),
    (0.0004, 0.005),
)

CUSUM_LABELS_PER_FALSE_ALARM = 10_000
_CUSUM_BET = 0.6


class Seen(NamedTuple):
    """`n` observations with one score, each of which stands for `weight`."""

    score: float
    n: float
    weight: float = 1


_Seen = tuple[tuple[float, float, float], ...]
"""As `Seen`, with each weight as a part of the greatest."""
_Bets = tuple[tuple[float, float], ...]
_Bettor = tuple[float, list[tuple[float, float, float, float]]]
"""The log of its stake after the losses; and for each other score, `n`, what is kept, what is paid,
and `n` times that."""


def lower_bound(
    seen: Sequence[Seen], risk: float, bets: _Bets = _BETS, handicap: float = 0
) -> float:
    """On the weighted mean. It never falls when an observation is replaced by a better one.

    The greatest weight that could have been seen must be there, if only with an `n` of 0. Each
    bettor starts with `handicap` times the square of its bet taken off the log of its stake.
    A negative `n` takes back others that are alike.
    """
    merged: dict[tuple[float, float], float] = {}
    for score, n, weight in seen:
        merged[score, weight] = merged.get((score, weight), 0) + n
    if not any(n > 0 and score > -1 for (score, _), n in merged.items()):
        return -1.0
    most = max([weight for _, weight in merged])
    alike = [(score, n, weight / most) for (score, weight), n in merged.items() if n > 0]
    return _solve(tuple(alike), risk, bets, handicap)


@lru_cache(maxsize=4096)
def _solve(seen: _Seen, risk: float, bets: _Bets, handicap: float) -> float:
    """Kept, since small segments and the steps of a forecast often have the same counts."""
    bettors = _bettors(seen, bets, handicap)
    # With odds = 1 / (1 + mean), the log of the stake is convex and rising in log(odds), so
    # every Newton step after the first stays on the safe side of the root.
    log_odds, needed = _first_guess(seen, risk), -math.log(risk)
    for _ in range(50):
        stake, slope = _log_stake(bettors, math.exp(log_odds))
        log_odds = min(log_odds - (stake - needed) / slope, 200.0)
        if abs(stake - needed) < 1e-3:
            break
    return math.expm1(-log_odds)


forget_bounds = _solve.cache_clear
"""For timing a report as it is when traffic has changed every count."""


def upper_bound(seen: Sequence[Seen], risk: float) -> float:
    return -lower_bound([Seen(-score, n, weight) for score, n, weight in seen], risk)


def mean_low(wins: float, ties: float, losses: float, risk: float) -> float:
    return lower_bound([Seen(1, wins), Seen(0, ties), Seen(-1, losses)], risk)


def log_stakes(seen: Iterable[tuple[float, float, float]], mean: float) -> Iterator[float]:
    """How far each count of wins, ties and losses speaks against a mean of at most that."""
    odds = 1 / (1 + mean)
    logs = [
        (math.log(part), *(math.log(1 - bet + bet * pays * odds) for pays in (2, 1, 0)))
        for bet, part in _BETS
    ]
    for wins, ties, losses in seen:
        stakes = [own + losses * lost + wins * won + ties * tied for own, won, tied, lost in logs]
        top = max(stakes)
        yield top + math.log(sum([math.exp(stake - top) for stake in stakes]))


def _bettors(seen: _Seen, bets: _Bets, handicap: float) -> list[_Bettor]:
    lost = [(n, weight) for score, n, weight in seen if score <= -1]
    others = [(n, weight, 1 + score) for score, n, weight in seen if score > -1]
    bettors = []
    for bet, part in bets:  # Plain loops: a report on many segments spends its time here.
        log, paying = math.log(part) - handicap * bet * bet, []
        for n, weight in lost:
            log += n * math.log1p(-bet * weight)
        for n, weight, pays in others:
            risked = bet * weight
            paying.append((n, 1 - risked, risked * pays, n * (risked * pays)))
        bettors.append((log, paying))
    return bettors


def _first_guess(seen: _Seen, risk: float) -> float:
    """By the normal approximation. It only saves steps."""
    total = paid = variance = 0.0
    for score, n, weight in seen:
        total += n * weight
        paid += n * weight * (1 + score)
    for score, n, weight in seen:
        variance += n * (weight * ((1 + score) / paid - 1 / total)) ** 2
    needed = 2 - math.log(risk)
    spread = math.sqrt(2 * needed * variance) + needed / total
    return math.log(total / paid) + min(spread, 20)


def _log_stake(bettors: list[_Bettor], odds: float) -> tuple[float, float]:
    """The log of all bettors' stakes together, and its slope in `log(odds)`."""
    logs, slopes, ln = [], [], math.log
    for log, others in bettors:
        slope = 0.0
        for n, kept, paid, all_paid in others:
            after = kept + paid * odds
            log += n * ln(after)
            slope += all_paid * odds / after
        logs.append(log)
        slopes.append(slope)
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


def cusum_fires(scores: Iterable[float], allowance: float = 0.0) -> bool:
    """Whether, from some point on, the scores' mean is clearly under `-allowance`.

    No score may be over 1. While it is not, a false alarm takes
    `CUSUM_LABELS_PER_FALSE_ALARM` scores or more on average.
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
