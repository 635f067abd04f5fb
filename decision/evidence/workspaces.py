"""A PASS over all workspaces may hide one that loses."""

from collections import defaultdict
from collections.abc import Callable

from decision.core.record import Declaration
from decision.evidence.bounds import share_bounds
from decision.evidence.model import Judgment, Verdict
from decision.evidence.worth import Scoring, Worth
from decision.store.db.database import Database
from decision.store.read.history import HistoryReader
from decision.store.read.losses import labels_by_workspace
from decision.store.tallies import Result

WAY_ROUND = "Fix it for each workspace that fails, or roll out to the others with --only-workspace."
"""It names none, since a report on one workspace shows it too."""

_MOST_NAMED = 10
# Far looser than a verdict, so that it passes over none that fails.
_RISK_OF_SUSPICION = 0.3


def suspects(db: Database, declared: Declaration) -> list[str]:
    """The workspaces that are worth a verdict of their own, the most clearly losing first."""
    scoring = Scoring(declared)
    sums: defaultdict[tuple[str, bool], list[float]] = defaultdict(lambda: [0, 0, 0])
    for one in labels_by_workspace(db, declared, by_worth=scoring.in_cost):
        worth = (one.worth and scoring.worth(*one.worth)) or Worth()
        size = abs(worth.of(one.result)) / (scoring.pull_of(worth.span) if one.sampled else 1)
        total = sums[one.workspace, one.sampled]
        total[0] += one.n
        total[1 if one.result == Result.WIN else 2] += one.n * size
    lows = [
        (share_bounds(labels * lost / (won + lost), labels, _RISK_OF_SUSPICION)[0], workspace)
        for (workspace, _), (labels, won, lost) in sums.items()
        if lost > won
    ]
    return list(dict.fromkeys(name for low, name in sorted(lows, reverse=True) if low > 0.5))


def naming_failures(
    reader: HistoryReader, whole: Judgment, judge: Callable[[str], Judgment]
) -> Judgment:
    """The verdict on all workspaces, with the worst of those that fail on their own."""
    if whole.verdict is Verdict.FAIL or not whole.evidence.changes or not reader.has_tenants:
        return whole
    judged = {name: judge(name) for name in suspects(reader.db, reader.declared)[:_MOST_NAMED]}
    failing = {name: one for name, one in judged.items() if one.verdict is Verdict.FAIL}
    if not failing:
        return whole
    why = [failure(name, one) for name, one in failing.items()]
    step = WAY_ROUND if whole.verdict is Verdict.PASS else whole.next_step
    why = [*whole.why[:-1], *why, step]
    return whole.model_copy(
        update={"why": why, "next_step": step, "failing_workspaces": [*failing]}
    )


def failure(workspace: str, judgment: Judgment) -> str:
    return f"The workspace {workspace!r} is FAIL. {judgment.why[0]}"
