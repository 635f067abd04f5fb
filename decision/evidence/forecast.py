"""How many more labels or records a PASS would take."""

from collections.abc import Callable
from dataclasses import replace

from decision.evidence.gain import (
    RISK,
    Results,
    Span,
    Study,
    Trial,
    as_study,
    gain_of,
    pooled,
)

_MOST_LABELS = 100_000
_MOST_RECORDS = 1_000_000_000


def labels_needed(
    study: Study | Trial,
    margin: float,
    expected: Results | None,
    risk: float = RISK,
    pull: Callable[[Span], float] = lambda _: 1,
) -> int | None:
    """About how many more random labels would pass, if they came out like `expected`.

    Without that, they go as the sample has. `None` if no number would. Traffic is taken to go on
    where the changes so far are too few. `pull` says how often each kind of change is drawn.
    """
    parts = as_study(study)
    whole = pooled(parts)
    pulls = {part: trial.changes * pull(part.span) for part, trial in parts.items()}
    total = sum(pulls.values())
    per_label = {
        part: Results().plus(trial.sampled, 1 / whole.sampled.total)
        if expected is None
        else Results().plus(expected.worth(part.span), pulls[part] / total / expected.total)
        for part, trial in parts.items()
    }

    def after(labels: int) -> Study:
        growth = 1 + max(0.0, labels + whole.unanswered - whole.unlabelled) / whole.changes
        grown = {}
        for part, trial in parts.items():
            room = trial.unlabelled - trial.unanswered + trial.changes * (growth - 1)
            fitting = min(labels, room / (per_label[part].total or 1) + 1e-9)
            sampled = trial.sampled.plus(per_label[part], fitting)
            # The judge is taken to do as well on the new labels as on those so far.
            more = sampled.total / (trial.sampled.total or 1) if expected is None else 1
            judged = {
                t: n * (more if t.is_drawn else growth) for t, n in (trial.judged or {}).items()
            }
            grown[part] = replace(
                trial,
                observations=trial.observations * growth,
                changes=trial.changes * growth,
                sampled=sampled,
                judged=judged,
            )
        return grown

    return _least_that_passes(after, margin, _MOST_LABELS, risk)


def records_needed(study: Study | Trial, margin: float, risk: float = RISK) -> int | None:
    """About how many more records would pass, if they were changed and labelled as those so far."""
    parts = as_study(study)
    so_far = pooled(parts).observations

    def after(records: int) -> Study:
        return {part: trial.plus(trial, records / so_far) for part, trial in parts.items()}

    return _least_that_passes(after, margin, _MOST_RECORDS, risk)


def _least_that_passes(
    after: Callable[[int], Study], margin: float, most: int, risk: float
) -> int | None:
    """To within a tenth, and in two digits."""
    if gain_of(after(most), risk).low <= -margin:
        return None
    too_few, enough = 0, most
    while enough > max(too_few * 1.1, too_few + 1):
        middle = max(too_few + 1, int((max(too_few, 1) * enough) ** 0.5))
        if gain_of(after(middle), risk).low > -margin:
            enough = middle
        else:
            too_few = middle
    return int(float(f"{enough:.2g}"))
