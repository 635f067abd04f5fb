"""What a margin claims: that the new logic could stand where the legacy code does.

A call that it left to the legacy code scores as a tie, so the gain alone cannot show that.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from decision.core.vocabulary import DECLINES, FAULTS, Reason
from decision.evidence.bounds import share_bounds
from decision.evidence.sums import Sums
from decision.store.tallies import CALLS

_RISK = 0.01

# The layer's own backlog, sampling and store say nothing about the new logic.
_NOT_TRIED = {Reason.SAMPLED_OUT, Reason.DROPPED, Reason.STORE_FAILED, Reason.SATURATED}
_UNANSWERED = DECLINES | FAULTS
_UNANSWERED |= {Reason.LOW_CONFIDENCE, Reason.INVALID_REQUEST, Reason.LEGACY_RAISED}


class Gap(NamedTuple):
    sentence: str
    next_step: str


def gap_in(sums: Sums, gain_low: float, margin: float) -> Gap | None:
    """Why the margin cannot give a PASS, if unanswered calls are the cause.

    A gain that is shown to be above zero needs no margin, so nothing is held against it.
    """
    if not margin or gain_low > 0:
        return None
    unanswered: Counter[str | None] = Counter()
    weighted: defaultdict[bool, float] = defaultdict(float)
    tried = changed = 0
    for kind, n in sums.items():
        if kind.tally == CALLS and kind.reason not in _NOT_TRIED:
            tried += n
            changed += n * kind.changed
            is_missing = kind.reason in _UNANSWERED and not kind.changed
            weighted[is_missing] += n / (kind.chance or 1)
            if is_missing:
                unanswered[kind.reason] += n
    if not (missing := unanswered.total()):
        return None
    # Served calls are never sampled out, so a pilot may hide what the other calls lack.
    likely = max(missing, tried * weighted[True] / sum(weighted.values()))
    # `gain_low` already allows for what so many calls may have failed to show.
    cost = share_bounds(min(likely, tried), tried, _RISK)[1] - share_bounds(0, tried, _RISK)[1]
    hopeless = likely >= margin * tried
    if gain_low - cost > -margin or (gain_low <= -margin and (changed or not hopeless)):
        return None
    causes = unanswered.most_common()
    sentence = (
        f"The new logic gave no answer of its own to {missing:,} of {tried:,} calls "
        f"({', '.join(f'{n:,} {reason}' for reason, n in causes)}). A margin claims that it can "
        f"replace the legacy code, so each counts as a loss against the {margin * 100:g}% allowed."
    )
    if not hopeless:
        return Gap(sentence, "Have it answer those calls too, or wait for more traffic.")
    mend = "Have it answer those calls too"
    if causes[0][0] == Reason.LEGACY_RAISED:
        mend = "Wrap a function that returns the refusal as an answer, and raise outside it"
    return Gap(sentence, f"{mend}, or show with labels that it is better than the baseline.")
