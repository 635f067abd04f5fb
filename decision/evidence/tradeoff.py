"""Accuracy takes all mistakes to cost the same, which seldom holds for a rare answer.

So with no `costs`, new logic that gains by giving up one answer gets no PASS.
"""

from collections import defaultdict
from collections.abc import Iterable

from decision.core.questions import NO_ANSWERS, Boolean, Choice
from decision.core.vocabulary import SKIPS
from decision.evidence.replacing import Gap
from decision.evidence.rollup import History
from decision.evidence.wording import about
from decision.store.read.counts import Count
from decision.store.tallies import CALLS, RETRIED, SCORES, Result, label_tally

_FEWEST_CHANGES = 5


class _Calls:
    """Those with one pair of answers, and their labels by result."""

    def __init__(self) -> None:
        self.calls, self.records = 0.0, 0
        self.given: defaultdict[Result, int] = defaultdict(int)
        self.drawn: defaultdict[Result, int] = defaultdict(int)

    def add(self, row: Count) -> None:
        if row.tally in (CALLS, RETRIED):
            n = row.n if row.tally == CALLS else -row.n
            self.records += n
            self.calls += n / (row.chance or 1)
        elif (label := label_tally(row.tally)) and not label.retried and label.result in SCORES:
            (self.drawn if label.sampled else self.given)[label.result] += row.n

    def estimate(self, result: Result, guess: float) -> float:
        """Of the calls. Random labels speak for the unlabelled, and outweigh the guess."""
        drawn = sum(self.drawn.values())
        rate = (self.drawn[result] + guess) / (drawn + 1)
        unlabelled = self.records - sum(self.given.values()) - drawn
        records = self.given[result] + self.drawn[result] + unlabelled * rate
        return records * self.calls / (self.records or 1)


def given_up(history: History) -> Gap | None:
    """Why no PASS is given, if most of the baseline's right answers of one kind are lost."""
    declared = history.reader.declared
    if declared.policy.costs is not None or not isinstance(declared.question, Boolean | Choice):
        return None
    pairs = _pairs(history.counts)
    changed = {pair: one for pair, one in pairs.items() if pair[0] != pair[1]}
    drawn = {result: sum(one.drawn[result] for one in changed.values()) for result in Result}
    wins, losses = ((drawn[r] + 0.5) / (sum(drawn.values()) + 1) for r in (Result.WIN, Result.LOSS))
    lost, won, moved = (defaultdict[str, float](float) for _ in range(3))
    for (old, new), one in changed.items():
        won[new] += one.estimate(Result.WIN, wins)
        lost[old] += one.estimate(Result.LOSS, losses)
        moved[old] += one.calls
    shown = {
        old for (old, _), one in changed.items() if one.given[Result.LOSS] or one.drawn[Result.LOSS]
    }
    found, total = [], sum(one.calls for one in pairs.values())
    for answer in (answer for answer, calls in moved.items() if calls >= _FEWEST_CHANGES):
        # Those it keeps are seldom labelled. They may all be right, or be no better than the rest.
        kept = pairs[answer, answer].estimate(Result.BOTH, (1 + lost[answer] / moved[answer]) / 2)
        before, after = kept + lost[answer], kept + won[answer]
        # The first few labels may well miss the cases in which a rare answer was right.
        is_rare = moved[answer] + pairs[answer, answer].calls < total / 2
        if after < before / 2 and (is_rare or answer in shown):
            found.append((before - after, 1 - after / before, answer))
    if not found:
        return None
    fewer, share, answer = max(found)
    ratio = (sum(won.values()) - sum(lost.values()) + fewer) / fewer
    return _gap(declared.question, answer, share, ratio, _replacement(changed, answer))


def _pairs(counts: Iterable[Count]) -> defaultdict[tuple[str, str], _Calls]:
    pairs: defaultdict[tuple[str, str], _Calls] = defaultdict(_Calls)
    for row in counts:
        if row.reason not in SKIPS and not str(row.baseline).startswith(NO_ANSWERS):
            pairs[str(row.baseline), str(row.effective)].add(row)
    return pairs


def _replacement(changed: dict[tuple[str, str], _Calls], answer: str) -> str:
    return max((one.calls, new) for (old, new), one in changed.items() if old == answer)[1]


def _gap(question: object, answer: str, share: float, ratio: float, instead: str) -> Gap:
    part = "all" if share > 0.995 else f"about {share:.0%}"
    even = "It is worse even if missing that answer costs no more than another mistake."
    if ratio > 1:
        even = (
            f"It breaks even if missing that answer costs about {about(ratio)} times as much as "
            "another mistake, and is worse above that."
        )
    right, given = (
        code if isinstance(question, Boolean) else repr(code) for code in (answer, instead)
    )
    return Gap(
        f"The new logic gives up {part} of the cases in which the baseline rightly answers "
        f"{right}. {even}",
        f"Say in the scenario's policy what mistakes cost, as in costs: {{{right}: {{{given}: 5}}}}"
        ", or set costs: equal. The evidence so far is then judged again.",
    )
