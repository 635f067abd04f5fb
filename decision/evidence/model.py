"""What a report holds. Shares and gains are fractions: 0.02 is two points of accuracy."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class Figures(BaseModel):
    """Base of every result that is shown to a person or printed as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Verdict(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    INSUFFICIENT = "INSUFFICIENT"


class Cause(StrEnum):
    """What decided a verdict, for programs. `why` says the same for people."""

    GOOD_ENOUGH = "GOOD_ENOUGH"
    WORSE = "WORSE"
    SEGMENT_WORSE = "SEGMENT_WORSE"
    DIFFERENT = "DIFFERENT"
    NO_RECORDS = "NO_RECORDS"
    CALLS_LOST = "CALLS_LOST"
    NO_PROPOSALS = "NO_PROPOSALS"
    NO_ANSWER = "NO_ANSWER"
    NO_CHANGES = "NO_CHANGES"
    FEW_RECORDS = "FEW_RECORDS"
    FEW_LABELS = "FEW_LABELS"
    FEW_UNITS = "FEW_UNITS"
    NEEDS_COSTS = "NEEDS_COSTS"
    NO_STAKE = "NO_STAKE"
    STALE = "STALE"
    TOO_NEW = "TOO_NEW"
    NO_TRIAL = "NO_TRIAL"
    TRIAL_OPEN = "TRIAL_OPEN"
    UNEQUAL_GROUPS = "UNEQUAL_GROUPS"
    KPI_BETTER = "KPI_BETTER"
    KPI_WORSE = "KPI_WORSE"


class Gain(Figures):
    """Accuracy of the effective value minus the baseline's, with 95% anytime-valid bounds."""

    estimate: float
    low: float
    high: float
    in_cost: bool = False
    """Whether it is instead the cost saved per decision, as the policy has `costs` or a `stake`."""


class Counts(Figures):
    """Calls in a time range. The dicts leave out what never happened."""

    eligible: int
    recorded: int
    skipped: dict[str, int]
    reasons: dict[str, int]
    outcomes: dict[str, int]
    lost: int
    """Calls that were dropped or failed. A call that was sampled out is not lost."""
    compared: int
    agreed: int
    changed: int
    served_changes: int
    """Changes that a caller received, in ACTIVE."""
    retried: int
    labelled: int
    wins: int
    losses: int
    agreement: float | None
    """`agreed / compared`. Show it only beside `coverage`."""
    coverage: float | None
    """`compared / eligible`."""


class Labels(Figures):
    """Changed records by what their label says. In a tie both sides were right, or neither."""

    wins: int = 0
    losses: int = 0
    ties: int = 0
    both_right: int = 0
    """Of the ties. Only two Scores can both be right."""


class Evidence(Figures):
    """What a verdict rests on: the version's whole history, with retries counted once."""

    observations: int
    changes: int
    ordinary: Labels
    sampled: Labels
    unanswered: int
    """Changes that were drawn at random and got no label."""
    unlabelled: int
    """All changes without a label, the unanswered ones included."""
    lost_share: float
    models: list[str]


class Sides(Figures):
    """A count in each of a trial's groups."""

    served: int
    control: int

    @property
    def both(self) -> int:
        return self.served + self.control


class Groups(Figures):
    """A trial's units. One is touched once a decision has changed for it, or would have."""

    units: Sides
    touched: Sides
    lost: Sides
    """Those that are untouched, but had a call that was lost, failed, or is still waiting."""
    unequal: str | None
    """How the groups differ by more than chance, and what may be the cause."""


class Lift(Figures):
    """A KPI's mean where the new logic is served, less the control group's; 95% anytime-valid."""

    estimate: float
    low: float
    high: float


class LiftPoint(Lift):
    """Among the units that were touched before `at`."""

    at: datetime
    touched: int


class KpiResult(Figures):
    """One KPI among the touched units whose windows have closed."""

    name: str
    low: float
    high: float
    better: Literal["higher", "lower"]
    within_days: float
    lift: Lift
    overall: Lift
    """The same for each unit of the two groups, touched or not."""
    served: float | None
    control: float | None
    """The two groups' means."""
    touched: int
    with_events: int
    waiting: int
    """More touched units, whose windows are open or reach beyond the latest file."""
    next_at: datetime | None
    """When the windows of the next of those close."""
    exported_until: datetime | None
    """Where the files end, if units are waiting for a later one."""
    verdict: Verdict
    sentence: str
    timeline: list[LiftPoint]
    """Only in a report."""

    @property
    def is_share(self) -> bool:
        """Whether people read it in points."""
        return (self.low, self.high) == (0, 1)


class JudgeFigures(Figures):
    """What a judge said of the changes. It is model-labelled, and none of it counts as a label."""

    provider: str | None
    answered: int
    wins: int
    losses: int
    compared: int
    """The changes that a person has labelled too."""
    agreed: int
    """Those at which the two found for the same side, or both for a tie."""
    agreement: float | None
    text: str
    """The same in words. It is in `why` too."""


class Judgment(Figures):
    """A verdict on one version."""

    scenario: str
    version: str
    candidate: str = "main"
    margin: float
    gain: Gain
    accuracy: Gain | None = None
    """The gain in accuracy, where `gain` is in cost."""
    result: str | None = None
    """What a gain in cost comes to, in one sentence. It is in `why` too."""
    verdict: Verdict
    cause: Cause
    as_of: datetime | None = None
    """About when the latest decision that the verdict rests on was made."""
    why: list[str]
    """Sentences that say why. The last one is `next_step`."""
    next_step: str
    labels_needed: int | None
    """About how many more random labels would bring a PASS, where labels can."""
    evidence: Evidence
    by_gain: bool = True
    """False for a `Value`, whose verdict rests on its differences."""
    failing_workspaces: list[str] = []
    """In a verdict on all workspaces, the worst of those that are FAIL on their own."""
    judge: JudgeFigures | None = None
    groups: Groups | None = None
    """Only with `kpis` or `labelled-when`."""
    kpis: dict[str, KpiResult] = {}


class Summary(Judgment, Counts):
    """One line of an overview."""

    workspace: str | None
    since: datetime
    until: datetime


class Stage(Figures):
    """One step of the funnel, with its share of the eligible calls."""

    name: Literal["eligible", "recorded", "compared", "changed", "labelled"]
    count: int
    share: float


class GainPoint(Gain):
    """The gain on the decisions made before `at`, by today's labels."""

    at: datetime
    observations: int
    changes: int


class MatrixCell(Figures):
    """Records by the codes of their two answers. A Score's code is the lower edge of a band."""

    baseline: str
    effective: str
    count: int
    changed: int
    wins: int
    losses: int


class Matrix(Figures):
    answers: list[str]
    """The codes that occur, in the question's order."""
    cells: list[MatrixCell]
    """The cells that are not empty, largest first."""


class Segment(Counts):
    """The records that share one value of a fact listed under `segments`."""

    name: str
    value: str
    gain: Gain
    verdict: Verdict


class VersionFigures(Counts):
    version: str
    name: str | None
    """The scenario's own `version=`."""
    declared_at: datetime
    current: bool
    provider: str
    provider_version: str | None
    confidence_threshold: float
    gain: Gain
    accuracy: Gain | None = None
    kpi: KpiResult | None = None
    """The one that its verdict rests on, where that is not the gain."""
    verdict: Verdict


class Source(Figures):
    """The records of one rule, one `why`, or one step of a cascade."""

    name: str
    recorded: int
    """With those where it was unsure or failed, and no later step answered."""
    answered: int
    """Confident proposals. All that follows but `cost` is about these."""
    share: float
    """Of the version's records."""
    changed: int
    labelled: int
    wins: int
    losses: int
    accuracy: float | None
    """`None` until there are labels on its changes and on its other answers."""
    cost: float
    """Of its records, with what earlier steps spent on them."""


class Latency(Figures):
    """Percentiles over the latest `sample` records of the time range."""

    sample: int
    p50_ms: float | None
    p90_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    max_ms: float | None
    timeout_ms: int
    timeouts: int
    """In the whole time range."""


class Cost(Figures):
    """What providers reported, in the currency of their prices."""

    total: float
    per_1000_decisions: float | None


class CandidateFigures(Counts):
    """One line of the league table. Every gain is over the legacy code."""

    name: str
    version: str
    provider: str
    verdict: Verdict
    gain: Gain
    accuracy: Gain | None = None
    kpi: KpiResult | None = None
    """The one that its verdict rests on, where that is not the gain."""
    cost: Cost
    latency: Latency


class Band(Figures):
    """Labelled proposals whose confidence is from `low` up to `high`."""

    low: float
    high: float
    labelled: int
    confidence: float
    accuracy: float


class ThresholdFigures(Figures):
    """What a confidence threshold would have done, before any override."""

    threshold: float
    coverage: float
    """The share of records whose proposal would be taken."""
    labelled: int
    accuracy: float | None
    """Of the proposals taken."""
    gain: float | None
    """`None` where the changes that it would bring have no label."""


class Calibration(Figures):
    """Whether one version's confidence means what it says."""

    threshold: float
    """The one in force."""
    sample: int
    """How many of the latest records `coverage` comes from."""
    labelled: int
    basis: Literal["all", "sampled", "ordinary"]
    """Which labels are used. The two kinds are joined only when nearly every record has one."""
    representative: bool
    """Whether those labels stand for all proposals, and not only for changes or complaints."""
    error: float | None
    """Expected calibration error: the mean gap between a band's confidence and its accuracy."""
    bands: list[Band]
    thresholds: list[ThresholdFigures]
    in_cost: bool = False
    """Whether their gains are in cost saved per decision."""


class Note(Figures):
    """Something that happened, such as an error at one place. `count` is since `first_seen`."""

    kind: str
    key: str
    text: str
    count: int
    first_seen: datetime
    last_seen: datetime


class Reviewers(Figures):
    """Of the changes that two reviewers judged, each without seeing the other's answer."""

    pairs: int
    agreed: int
    conflicts: int
    """Those that nobody has settled. They count as unlabelled."""
    warning: str | None
    """Set when they agree too seldom. It is in `why` too."""


class Difference(Figures):
    """A path at which the candidate's result differed, over the version's whole history."""

    path: str
    count: int
    standing: int
    """Those that no label and no acceptance has settled."""
    accepted: bool
    noise: bool
    """Whether the candidate, run again, has differed from itself there."""
    ignore: str | None
    """For noise, the option of `Value` that leaves it out."""
    first_seen: datetime
    last_seen: datetime
    subjects: list[str]
    """A few of the latest."""


class Speed(Figures):
    p50_ms: float
    p99_ms: float


class Timing(Figures):
    """Both functions, timed on `sample` calls. `speedup` is the ratio of their medians."""

    baseline: Speed
    candidate: Speed
    speedup: float
    sample: int


class Report(Summary):
    """All that is known about a scenario.

    Counts cover the time range. Gains and verdicts cover their version's whole history.
    """

    question: dict[str, Any]
    funnel: list[Stage]
    timeline: list[GainPoint]
    matrix: Matrix
    segments: list[Segment]
    """Worst first."""
    versions: list[VersionFigures]
    """The one judged, then those not beside it that had calls in the time range, latest first."""
    more_versions: int
    """How many older ones a page or a terminal leaves out. Programs get all."""
    candidates: list[CandidateFigures]
    """It and those that run beside it, best first."""
    whys: list[Source]
    """Of the version that is judged: those that lose on balance first, then the most frequent."""
    steps: list[Source]
    latency: Latency
    cost: Cost
    calibration: Calibration
    differences: list[Difference]
    """Most frequent first. Only a scenario with a `candidate` has these, and `timing`."""
    timing: Timing | None
    reviewers: Reviewers
    notes: list[Note]
    """Of the version that is judged, most frequent first."""
