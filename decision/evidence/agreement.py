"""How far a version's reviewers agree with each other."""

from collections import Counter

from decision.core.record import Declaration
from decision.core.value import Value
from decision.evidence.gain import Trial
from decision.evidence.model import JudgeFigures, Reviewers
from decision.evidence.review import queue_of, reviewed_with
from decision.evidence.wording import many
from decision.store.db.database import Database
from decision.store.read import reviews
from decision.store.tallies import SCORES

_LOW = 0.8
_FEWEST_PAIRS = 5


def reviewers_of(db: Database, declared: Declaration, workspace: str | None) -> Reviewers:
    queue = queue_of(reviewed_with(db, declared), workspace)
    counts = reviews.agreement(db, queue)
    pairs, agreed, warning = sum(counts.values()), counts.get(True, 0), None
    if pairs >= _FEWEST_PAIRS and agreed < _LOW * pairs:
        warning = (
            f"Reviewers agreed on only {agreed:,} of the {pairs:,} changes that two of them "
            "judged, so the labels behind this verdict may be unsound. Agree on what is right."
        )
    conflicts = len(reviews.conflicts(db, queue))
    return Reviewers(pairs=pairs, agreed=agreed, conflicts=conflicts, warning=warning)


def judge_figures(declared: Declaration, trial: Trial) -> JudgeFigures | None:
    """`None` where there is no judge, and never was."""
    name = declared.policy.judge
    if not (trial.judged or (name and trial.changes)) or isinstance(declared.question, Value):
        return None
    said: Counter[int] = Counter()
    agreeing: Counter[bool] = Counter()
    for tally, n in (trial.judged or {}).items():
        if tally.label is None:
            said[SCORES[tally.said]] += int(n)
        elif tally.label.result in SCORES:
            agreeing[SCORES[tally.said] == SCORES[tally.label.result]] += int(n)
    compared, agreed = agreeing.total(), agreeing[True]
    check = "No person has labelled one of those yet."
    if compared:
        check = f"It agrees with people on {agreed:,} of {compared:,} ({agreed / compared:.0%})."
    return JudgeFigures(
        provider=name,
        answered=said.total(),
        wins=said[1],
        losses=said[-1],
        compared=compared,
        agreed=agreed,
        agreement=agreed / compared if compared else None,
        text=f"Model-labelled by the judge: {said.total():,} of {many(trial.changes, 'change')}, "
        f"{said[1]:,} won, {said[-1]:,} lost. {check} Its answers only steady the labels that "
        "are drawn at random.",
    )
