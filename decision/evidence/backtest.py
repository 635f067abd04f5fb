"""What today's code made of the stored cases, against the answers that were recorded."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from decision.evidence.model import Figures
from decision.evidence.verdict import MAX_LOST_SHARE
from decision.store.read.cases import StoredCase

_EXAMPLES = 10
_ERRORS_NAMED = 5
_ROUNDING = 1e-9


class Change(StrEnum):
    FIXED = "fixed"
    BROKEN = "broken"
    UNLABELLED = "unlabelled"
    """Its answer is another than was recorded, and no label says which is right."""
    STILL_WRONG = "still_wrong"


class Difference(NamedTuple):
    """A case to review, with the code of today's answer."""

    scenario: str
    case: StoredCase
    answer: str


class Example(Figures):
    id: str
    subject: str | None


class Against(Figures):
    """The cases of one recorded version."""

    version: str
    cases: int
    fixed: int
    broken: int
    gain: float


class Backtest(Figures):
    """`gain` is the share of calls that were fixed, less that of those that were broken.

    If it is `in_cost`, it is the cost that is saved per call instead.
    It is `gain_low` if every `unlabelled` one is broken, and `gain_high` if every one is fixed.
    `failed` cases gave an error or a timeout that is new. `skipped` ones could not be run, and
    are not among the `cases`; `partial` ones were run on a part of their input. It is `complete`
    unless the money ran out. `recorded` has the latest version first.
    """

    scenario: str
    version: str
    cases: int
    fixed: int
    broken: int
    unlabelled: int
    still_wrong: int
    failed: int
    skipped: int
    partial: int
    gain: float
    gain_low: float
    gain_high: float
    in_cost: bool
    worse: bool
    why: str
    complete: bool
    recorded: list[Against]
    examples: dict[Change, list[Example]]
    errors: dict[str, int]


@dataclass(slots=True)
class _Sums:
    cases: int = 0
    weight: float = 0
    gained: float = 0
    latest_us: int = 0
    changes: Counter[Change] = field(default_factory=Counter)


class Tally:
    """In constant memory."""

    def __init__(self) -> None:
        self.failed = self.skipped = self.partial = 0
        self.complete = True
        self.errors = Counter[str]()
        self._versions: dict[str, _Sums] = defaultdict(_Sums)
        self._examples: dict[Change, list[Example]] = {change: [] for change in Change}
        self._unknown = 0.0

    @property
    def cases(self) -> int:
        return sum(sums.cases for sums in self._versions.values())

    def add(self, case: StoredCase, change: Change | None, gain: float) -> None:
        """`gain` is for each call that it stands for. With no label, it is the most either way."""
        sums = self._versions[case.version]
        sums.cases += 1
        sums.weight += case.weight
        if case.created_us > sums.latest_us:
            sums.latest_us = case.created_us
        if "partial" in case.more:
            self.partial += 1
        if change is None:
            return
        sums.changes[change] += 1
        if change is Change.UNLABELLED:
            self._unknown += gain * case.weight
        else:
            sums.gained += gain * case.weight
        if len(self._examples[change]) < _EXAMPLES:
            self._examples[change].append(Example(id=case.id, subject=case.subject))

    def result(self, scenario: str, version: str, in_cost: bool) -> Backtest:
        """There must have been a case."""
        versions = sorted(self._versions.items(), key=lambda pair: -pair[1].latest_us)
        recorded = [
            Against(
                version=name,
                cases=sums.cases,
                fixed=sums.changes[Change.FIXED],
                broken=sums.changes[Change.BROKEN],
                gain=sums.gained / sums.weight,
            )
            for name, sums in versions
        ]
        changes = sum((sums.changes for _, sums in versions), Counter[Change]())
        weight = sum(sums.weight for _, sums in versions)
        gain = sum(sums.gained for _, sums in versions) / weight
        worse = self._why_worse(gain, recorded[0])
        return Backtest(
            scenario=scenario,
            version=version,
            cases=self.cases,
            **{change.value: changes[change] for change in Change},
            failed=self.failed,
            skipped=self.skipped,
            partial=self.partial,
            gain=gain,
            gain_low=gain - self._unknown / weight,
            gain_high=gain + self._unknown / weight,
            in_cost=in_cost,
            worse=worse is not None,
            why=worse or "It is not worse on these cases. A PASS takes fresh traffic in SHADOW.",
            complete=self.complete,
            recorded=recorded,
            examples=self._examples,
            errors=dict(self.errors.most_common(_ERRORS_NAMED)),
        )

    def _why_worse(self, gain: float, latest: Against) -> str | None:
        if self.failed > MAX_LOST_SHARE * self.cases:
            return f"It is worse: it failed on {self.failed / self.cases:.0%} of the cases."
        if gain < -_ROUNDING:
            return "It is worse: what it breaks outweighs what it fixes."
        if latest.gain < -_ROUNDING:  # Beating an older version is no reason to replace this one.
            return f"It is worse than {latest.version}, the version that was recorded last."
        return None
