"""How far a version's reviewers agree with each other."""

from decision.core.record import Declaration
from decision.evidence.model import Reviewers
from decision.evidence.review import queue_of, reviewed_with
from decision.store.db.database import Database
from decision.store.read import reviews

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
