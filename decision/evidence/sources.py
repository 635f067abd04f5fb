"""Where a version's answers came from: each rule or `why`, and each step of a cascade."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from decision.core.details import step_and_why
from decision.core.vocabulary import SKIPS, Reason
from decision.evidence.model import Source
from decision.store.read.counts import Count
from decision.store.tallies import CALLS, Result, label_tally

_MOST = 1000
_MICROS = 1_000_000


def whys_of(window: Sequence[Count]) -> list[Source]:
    """In a cascade they are named as in a record's detail, after their step."""
    whys = _sources(window, lambda step, why: f"{step}:{why}" if step and why else why)
    return sorted(whys, key=lambda one: min(one.wins - one.losses, 0))


def steps_of(window: Sequence[Count]) -> list[Source]:
    return _sources(window, lambda step, why: step)


def _sources(window: Sequence[Count], name_of: Callable[[str, str], str]) -> list[Source]:
    by_name: defaultdict[str, list[Count]] = defaultdict(list)
    for row in window:
        if row.detail and (name := name_of(*step_and_why(row.detail))):
            by_name[name].append(row)
    recorded = sum(row.n for row in window if row.tally == CALLS and row.reason not in SKIPS)
    sources = [_source(name, rows, recorded) for name, rows in by_name.items()]
    return sorted(sources, key=lambda one: (-one.recorded, one.name))[:_MOST]


def _source(name: str, rows: list[Count], all_recorded: int) -> Source:
    recorded = 0
    answers: Counter[bool] = Counter()
    labels: defaultdict[bool, Counter[Result]] = defaultdict(Counter)
    for row in rows:
        recorded += row.n * (row.tally == CALLS)
        if row.reason != Reason.PROPOSED:
            continue
        if row.tally == CALLS:
            answers[bool(row.changed)] += row.n
        elif (label := label_tally(row.tally)) and label.result is not Result.SKIPPED:
            labels[bool(row.changed)][label.result] += row.n
    return Source(
        name=name,
        recorded=recorded,
        answered=answers.total(),
        share=answers.total() / max(all_recorded, 1),
        changed=answers[True],
        labelled=sum(results.total() for results in labels.values()),
        wins=labels[True][Result.WIN],
        losses=labels[True][Result.LOSS],
        accuracy=_accuracy(answers, labels),
        cost=sum(row.cost_micros for row in rows) / _MICROS,
    )


def _accuracy(answers: Counter[bool], labels: defaultdict[bool, Counter[Result]]) -> float | None:
    """Changes are labelled far more often than the rest, so each kind speaks for itself alone."""
    right = 0.0
    for changed, n in (+answers).items():
        if not (labelled := labels[changed].total()):
            return None
        right += n * (labels[changed][Result.WIN] + labels[changed][Result.BOTH]) / labelled
    return right / answers.total() if answers.total() else None
