"""Rolls a scenario back with no person. Every worker that serves it ACTIVE checks now and then."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from cachetools import TTLCache, cached

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.record import Declaration
from decision.core.vocabulary import FAULTS, Mode, Reason
from decision.evidence.bounds import cusum_fires, share_bounds
from decision.evidence.rollup import read_history
from decision.evidence.sums import models_of
from decision.rollout.commands import trip
from decision.rollout.expectation import Expectation, expectation_from
from decision.store.control import Control
from decision.store.db.database import Database
from decision.store.db.forks import no_fork
from decision.store.read.recent import Recent
from decision.store.tallies import Result

SEARCHED_WINDOWS = 10
"""How many windows' worth of records are searched for those that were served."""

SHARE_ODDS_FACTOR = 2
"""The mix of traffic drifts by itself. The odds of a change may double or halve."""

_SHARE_RISK = 1e-6

# A change with no answer counts as a win, so that complaints alone raise no alarm.
_SCORES: dict[Result | None, int] = {Result.LOSS: -1, Result.BOTH: 0, Result.NEITHER: 0}


def enforce(
    db: Database, declared: Declaration, control: Control | None, *, clock: Clock = SYSTEM_CLOCK
) -> bool:
    """Whether this call rolled back. `control` is `None` if ACTIVE by configuration alone."""
    if not declared.policy.guardrails.enabled:
        return False
    if control and (control.mode is not Mode.ACTIVE or control.version != declared.version):
        return False
    watch = _Watch(db, declared, control)
    breach = next(filter(None, watch.checks()), None)
    return breach is not None and trip(db, declared, control, breach, clock)


class _Watch(Recent):
    """Each check gives the reason for a rollback, or `None`."""

    def checks(self) -> Iterator[str | None]:
        for calls in self._windows():
            yield self._faults(calls)
            yield self._new_model(calls)
            yield self._share_of_changes(calls)
        yield self._labels()

    def _faults(self, calls: Sequence[Any]) -> str | None:
        limits = self.declared.policy.guardrails
        # A backlog in SHADOW says nothing about the calls that are served.
        faults = [
            call.reason
            for call in calls
            if call.reason in FAULTS and (call.mode, call.reason) != (Mode.SHADOW, Reason.SATURATED)
        ]
        if len(faults) <= limits.max_fault_rate * limits.window:
            return None
        return (
            f"Faults: {len(faults)} of the last {len(calls)} calls failed, mostly with "
            f"{max(set(faults), key=faults.count)}; the limit is "
            f"{limits.max_fault_rate * 100:g}% of {limits.window}."
        )

    def _new_model(self, calls: Sequence[Any]) -> str | None:
        known = self._expected.models
        seen = sorted({call.model for call in calls if call.model})
        if seen and not known:
            # Nothing answered before it was served, so any second model is a change.
            known = (_history(self.db, self.declared)[1] or seen)[:1]
        if new := [model for model in seen if model not in known]:
            return f"The vendor's model changed from {', '.join(known)} to {', '.join(new)}."
        return None

    def _share_of_changes(self, calls: Sequence[Any]) -> str | None:
        expected = self._expected
        limited = self.control is not None and self.control.workspaces is not None
        calls = [
            call for call in calls if not call.retried and (call.mode == Mode.ACTIVE or not limited)
        ]
        changes = sum(call.changed for call in calls)
        low, high = share_bounds(changes, len(calls), _SHARE_RISK)
        floor = _with_odds(expected.share_low, 1 / SHARE_ODDS_FACTOR)
        ceiling = _with_odds(expected.share_high, SHARE_ODDS_FACTOR)
        if expected.share is None or (floor <= high and low <= ceiling):
            return None
        return (
            f"The share of changes moved: {changes} of the last {len(calls)} calls "
            f"({changes / len(calls):.1%}) differed from the baseline, "
            f"against {expected.share:.1%} before."
        )

    def _labels(self) -> str | None:
        # The margin is on all records, and the detector looks at changes only.
        allowance = self.declared.policy.margin / (
            self._expected.share or self._expected.share_high
        )
        labelled = self.labelled_changes()
        drawn = [_SCORES.get(row.result, 1) for row in labelled if row.sampled]
        if cusum_fires(drawn, allowance):
            return _losing("changes drawn at random", drawn)
        labelled.sort(key=lambda row: row.created_us)
        # Unlabelled changes only lower the alarm, so they are read only when it would sound.
        if cusum_fires((_SCORES.get(row.result, 1) for row in labelled), allowance):
            results = self.results_between(labelled[0].created_us, labelled[-1].created_us)
            every = [_SCORES.get(result, 1) for result in results]
            if cusum_fires(every, allowance):
                return _losing("changes", every)
        return None

    @cached_property
    def _expected(self) -> Expectation:
        if self.control and self.control.expectation:
            seen_by_gate = Expectation.model_validate(self.control.expectation)
            if seen_by_gate.share is not None:
                return seen_by_gate
        return _history(self.db, self.declared)[0]

    def _windows(self) -> Iterator[Sequence[Any]]:
        """The latest served calls; and where a small rollout serves too few, the latest of all."""
        window = self.declared.policy.guardrails.window
        served = latest = self.calls(window, window, served=False)
        if sum(call.mode == Mode.ACTIVE for call in latest) < window:
            served = self.calls(window, SEARCHED_WINDOWS * window, served=True)
        yield served
        small = self.control and (self.control.percent < 100 or self.control.workspaces)
        if small and len(served) < window:
            yield latest


@cached(TTLCache(1024, 600), key=lambda db, one: (db, one.scenario, one.version), lock=no_fork)
def _history(db: Database, declared: Declaration) -> tuple[Expectation, list[str]]:
    """What to expect where no gate saw anything, and every model that has answered."""
    sums = read_history(db, declared).whole
    shadow = {kind: n for kind, n in sums.items() if kind.mode == Mode.SHADOW}
    expected = expectation_from(shadow or sums).model_copy(update={"models": models_of(shadow)})
    return expected, models_of(sums)


def _with_odds(share: float, factor: float) -> float:
    return share * factor / (1 - share + share * factor)


def _losing(what: str, scores: list[int]) -> str:
    return (
        "New labels show that it has turned worse than the baseline: the change detector fired, "
        f"with {scores.count(-1)} losses in {len(scores)} recent {what}."
    )
