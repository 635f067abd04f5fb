"""Rolls a scenario back with no person. Every worker that serves it ACTIVE checks now and then."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from cachetools import TTLCache, cached

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.questions import NOT_RUN
from decision.core.record import Declaration
from decision.core.value import Value
from decision.core.vocabulary import Mode
from decision.evidence.bounds import cusum_fires, share_bounds
from decision.evidence.duel import judge_against
from decision.evidence.gain import RISK
from decision.evidence.kpis import trial_results
from decision.evidence.model import Cause, Verdict
from decision.evidence.rollup import read_history
from decision.evidence.sums import models_of
from decision.rollout.expectation import Expectation, expectation_from
from decision.rollout.label_scores import LabelScores
from decision.rollout.lineup import displaced
from decision.rollout.stopping import trip
from decision.rollout.usual import LONG_WINDOWS, Usual, is_fault, usual_of
from decision.store import catalog
from decision.store.control import Control, Rollout
from decision.store.db.database import Database
from decision.store.db.forks import no_fork
from decision.store.read.recent import Call, Recent
from decision.store.read.trials import is_being_counted

SEARCHED_WINDOWS = 10
"""How many windows' worth of records are searched for those that were served."""

SHARE_ODDS_FACTOR = 2
"""The mix of traffic drifts by itself. The odds of a change may double or halve."""

_LONG_ODDS_FACTOR = 4
_UNSEEN_ODDS_FACTOR = 8
"""Against legacy code that is unlike the gate's, no night or weekend may have been seen yet."""

_SHARE_RISK = 1e-6
_DOUBTED_SHARE_RISK = 0.01
_DOUBTED_LABELS = 50
_NEW_KINDS_OF_CHANGE = 0.02
_FAULT_SURPRISE = math.log(1e8)

_Range = tuple[float, float]
_pasts: TTLCache[object, Usual] = TTLCache(1024, 600)
# Judging against a champion reads many records.
_suspected: TTLCache[object, bool] = TTLCache(1024, 120)


def enforce(
    db: Database, declared: Declaration, control: Control | None, *, clock: Clock = SYSTEM_CLOCK
) -> bool:
    """Whether this call rolled back. `control` is `None` if ACTIVE by configuration alone."""
    rollout = control.rollout_of(declared.version) if control else None
    if control and not rollout:
        return False
    champions: Collection[str | None] = ()
    if control and rollout:
        champions = displaced(rollout, control.rollouts[control.rollouts.index(rollout) + 1 :])
    breach = _Watch(db, declared, rollout, clock.micros(), champions=champions).finding()
    return breach is not None and trip(db, declared, control, breach, clock)


def doubt(db: Database, declared: Declaration, rollout: Rollout, clock: Clock) -> str | None:
    """What a guardrail sees, even if it is too early to tell that from chance."""
    return _Watch(db, declared, rollout, clock.micros(), wary=True).finding()


class _Look(NamedTuple):
    """A window of calls, the latest first. `longer` reads further back, under suspicion."""

    calls: Sequence[Call]
    longer: Callable[[], Sequence[Call]]
    served: bool


@dataclass
class _Watch(Recent):
    """Each check gives the reason for a rollback, or `None`. A `wary` one asks for less proof."""

    now_us: int
    wary: bool = False
    champions: Collection[str | None] = ()
    """The versions whose units it has taken."""

    def finding(self) -> str | None:
        enabled = self.declared.policy.guardrails.enabled
        return next(filter(None, self._checks()), None) if enabled else None

    def _checks(self) -> Iterator[str | None]:
        for look in self._looks():
            yield self._faults(look)
            yield self._new_model(look.calls)
            yield self._share_of_changes(look)
        if self.rollout and self.rollout.skip_legacy:
            window = self.declared.policy.guardrails.window
            longer = cache(partial(self.compared_calls, LONG_WINDOWS * window))
            yield self._share_of_changes(_Look(self.compared_calls(window), longer, served=True))
        yield self._labels()
        if any(self.champions) and not isinstance(self.declared.question, Value):
            beside = catalog.beside(self.db, self.declared)
            yield from (self._against(one) for one in beside if one.candidate in self.champions)
        yield self._kpis()

    def _faults(self, look: _Look) -> str | None:
        limits, calls = self.declared.policy.guardrails, look.calls
        faults = [call.reason for call in calls if is_fault(call)]
        out_of = len(calls) if self.wary else limits.window
        if len(faults) <= limits.max_fault_rate * out_of:
            return None
        # At a rate just under the limit, which the gate accepts, many windows are over it.
        accepted = min(self._usual.fault_rate if self._usual else 0, limits.max_fault_rate)
        needs_proof = accepted and not self.wary
        if needs_proof and not (_above(calls, accepted) or _above(look.longer(), accepted)):
            return None
        return (
            f"Faults: {len(faults)} of the last {len(calls)} calls failed, mostly with "
            f"{max(set(faults), key=faults.count)}; the limit is "
            f"{limits.max_fault_rate * 100:g}% of {out_of}."
        )

    def _new_model(self, calls: Sequence[Call]) -> str | None:
        known = self._expected.models
        seen = sorted({call.model for call in calls if call.model})
        if seen and not known:
            # Nothing answered before it was served, so any second model is a change.
            known = (_history(self.db, self.declared)[1] or seen)[:1]
        if new := [model for model in seen if model not in known]:
            return f"The vendor's model changed from {', '.join(known)} to {', '.join(new)}."
        return None

    def _share_of_changes(self, look: _Look) -> str | None:
        expected, calls = self._expected, self._comparable(look.calls)
        limits = _limits(expected.share_low, expected.share_high, SHARE_ODDS_FACTOR)
        if expected.share is None or not self._has_moved(look, limits, lambda: self._usual):
            return None
        if self._against_other_legacy_code and not self._has_moved_since_the_edit(look, limits):
            return None
        changes = sum(call.changed for call in calls)
        return (
            f"The share of changes moved: {changes} of the last {len(calls)} calls "
            f"({changes / len(calls):.1%}) differed from the baseline, "
            f"against {expected.share:.1%} before."
        )

    def _has_moved(
        self, look: _Look, limits: _Range, usual_now: Callable[[], Usual | None]
    ) -> bool:
        """Whether the share of changes is outside the limits, and the traffic is not the cause."""
        calls = self._comparable(look.calls)
        if not self._outside(calls, limits):
            return False
        if (usual := usual_now()) is None:
            return True
        known = set(usual.swaps)
        new = sum(call.changed and (call.baseline, call.effective) not in known for call in calls)
        if share_bounds(new, len(calls), _SHARE_RISK)[0] > _NEW_KINDS_OF_CHANGE:
            return True
        window = self.declared.policy.guardrails.window
        served = self.rollout.percent / 100 if self.rollout and look.served else 1.0
        ranges = {window: limits, window * LONG_WINDOWS: limits} | usual.ranges
        # While it answers and agrees, the served get what the others get, so there is time.
        fewer = sum(call.changed for call in calls) < limits[0] * len(calls)
        harmless = fewer and self._is_partial and usual.answers_as_often(calls)
        for size, (low, high) in sorted(ranges.items()):
            if size <= window and harmless:
                continue
            if size > window:  # So that one wild stretch in the past does not blind it for good.
                calls = self._comparable(look.longer())
                low, high = _limits(low, high, _LONG_ODDS_FACTOR)
                if len(calls) < size / 2:
                    break
            other = usual.other_traffic(calls[:size], served)
            low, high = min(low, limits[0]), max(high, limits[1])
            if self._outside(calls[:size], (low * (1 - other), high * (1 - other) + other)):
                return True
        return False

    def _has_moved_since_the_edit(self, look: _Look, gates: _Range) -> bool:
        """Other legacy code differs from the candidate in other calls, so its own past decides."""
        if (own := self._own_past()) is None:
            return False
        low, high = share_bounds(own.changes, own.calls, RISK / 2)
        alike = low <= gates[1] and gates[0] <= high
        limits = _limits(low, high, SHARE_ODDS_FACTOR if alike else _UNSEEN_ODDS_FACTOR)
        return self._has_moved(look, limits, lambda: own)

    def _outside(self, calls: Sequence[Call], limits: _Range) -> bool:
        risk = _DOUBTED_SHARE_RISK if self.wary else _SHARE_RISK
        low, high = share_bounds(sum(call.changed for call in calls), len(calls), risk)
        return high < limits[0] or low > limits[1]

    def _comparable(self, calls: Sequence[Call]) -> list[Call]:
        limited = self.rollout is not None and self.rollout.workspaces is not None
        calls = [call for call in calls if call.baseline != NOT_RUN]
        return [
            call for call in calls if not call.retried and (call.mode == Mode.ACTIVE or not limited)
        ]

    def _labels(self) -> str | None:
        labelled, scoring = self.labelled_changes(), LabelScores(self.db, self.declared)
        alarm = _leans_down if self.wary else cusum_fires

        def losing(changes: Sequence[Any], *, drawn: bool = False) -> str | None:
            scores, unit = scoring.of(changes, drawn=drawn)
            if not alarm(scores, self._allowance / unit):
                return None
            return self._losing("changes drawn at random" if drawn else "changes", scores)

        # Under `labelled-when`, bad news comes first, and long after the draws that still wait.
        if self.declared.policy.labelled_when is None and (
            found := losing([row for row in labelled if row.sampled], drawn=True)
        ):
            return found
        labelled.sort(key=lambda row: row.created_us)
        # Unlabelled changes only lower the alarm, so they are read only when it would sound.
        return losing(labelled) and losing(
            self.changes_between(labelled[0].created_us, labelled[-1].created_us)
        )

    def _against(self, champion: Declaration) -> str | None:
        """Complaints alone could raise the alarm, so a verdict on those calls has to confirm it."""
        swaps = self.labelled_against(champion.version)
        scores, unit = LabelScores(self.db, self.declared).of(swaps, drawn=False)
        sizes = (_DOUBTED_LABELS << n for n in range(len(swaps).bit_length()))
        size = next((n for n in sizes if cusum_fires(scores[-n:], self._allowance / unit)), None)
        key = (self.db, self.declared.scenario, self.declared.version, champion.version)
        with no_fork:
            if size is None or key in _suspected:
                return None
            _suspected[key] = True
        since_us, clock = min(one.created_us for one in swaps[-size:]), self.db.clock
        duel = judge_against(self.db, self.declared, champion, since_us=since_us, clock=clock)
        return f"New labels show that {duel.why[0]}" if duel.cause is Cause.WORSE else None

    def _kpis(self) -> str | None:
        """After the trial too, since windows close late."""
        if not self.declared.policy.kpis or is_being_counted(self.db, self.declared):
            return None
        stored = self.rollout and self.rollout.expectation
        known = Expectation.model_validate(stored).worse_kpis if stored else ()
        for name, one in trial_results(self.db, self.declared, None)[1].items():
            if one.verdict is Verdict.FAIL and name not in known:
                return f"The trial shows that {name} is clearly worse: {one.sentence}"
        return None

    def _losing(self, what: str, scores: list[float]) -> str:
        finding = "show that it has turned worse than the baseline: the change detector fired"
        costly = ", which cost more than its wins saved" if self.declared.policy.in_cost else ""
        return (
            f"New labels {'lean against it' if self.wary else finding}, "
            f"with {sum(one < 0 for one in scores)} losses in {len(scores)} recent {what}{costly}."
        )

    @cached_property
    def _seen_by_gate(self) -> Expectation | None:
        stored = self.rollout and self.rollout.expectation
        seen = Expectation.model_validate(stored) if stored else None
        return seen if seen and seen.share is not None else None

    @cached_property
    def _expected(self) -> Expectation:
        return self._seen_by_gate or _history(self.db, self.declared)[0]

    @property
    def _allowance(self) -> float:
        """The margin is on all records, and the detector looks at changes only."""
        return self.declared.policy.margin / (self._expected.share or self._expected.share_high)

    @property
    def _is_partial(self) -> bool:
        return bool(self.rollout and (self.rollout.percent < 100 or self.rollout.workspaces))

    @property
    def _against_other_legacy_code(self) -> bool:
        if not (self.rollout and self._seen_by_gate):
            return False
        return (self._seen_by_gate.version or self.rollout.version) != self.declared.version

    @cached_property
    def _usual(self) -> Usual | None:
        return (self._seen_by_gate and self._seen_by_gate.usual) or self._own_past()

    def _own_past(self) -> Usual | None:
        """Up to the gate, if it saw this pair. Else up to the calls that are in question."""
        declared, rollout, window = (
            self.declared,
            self.rollout,
            self.declared.policy.guardrails.window,
        )
        key = (self.db, declared.scenario, declared.version, rollout and rollout.since_us)
        with no_fork:
            usual = _pasts.get(key)
        if usual is None:
            gated = rollout and self._seen_by_gate and not self._against_other_legacy_code
            usual = usual_of(
                self.db,
                declared,
                rollout.workspaces if rollout else None,
                now_us=self.now_us,
                until_us=rollout.since_us if rollout and gated else None,
                leaving_out=0 if gated else window,
            )
            if usual and usual.calls >= window:
                with no_fork:
                    _pasts[key] = usual
        return usual

    def _looks(self) -> Iterator[_Look]:
        """The latest served calls; and where a small rollout serves too few, the latest of all."""
        window = self.declared.policy.guardrails.window
        served = latest = self.calls(window, window, served=False)
        if sum(call.mode == Mode.ACTIVE for call in latest) < window:
            served = self.calls(window, SEARCHED_WINDOWS * window, served=True)
        many = LONG_WINDOWS * window
        longer = partial(self.calls, many, SEARCHED_WINDOWS * window)
        yield _Look(served, cache(partial(longer, served=True)), served=True)
        if self._is_partial and len(served) < window:
            yield _Look(latest, cache(partial(longer, served=False)), served=False)


@cached(TTLCache(1024, 600), key=lambda db, one: (db, one.scenario, one.version), lock=no_fork)
def _history(db: Database, declared: Declaration) -> tuple[Expectation, list[str]]:
    """What to expect where no gate saw anything, and every model that has answered."""
    sums = read_history(db, declared).whole
    shadow = {kind: n for kind, n in sums.items() if kind.mode == Mode.SHADOW}
    expected = expectation_from(shadow or sums).model_copy(update={"models": models_of(shadow)})
    return expected, models_of(sums)


def _above(calls: Sequence[Call], rate: float) -> bool:
    """Whether the latest calls, back to some point, fail clearly more often than at this rate."""
    places = (place for place, call in enumerate(calls, 1) if is_fault(call))
    for faults, total in enumerate(places, 1):
        share = faults / total
        surprise = faults * math.log(share / rate)
        if share < 1 and rate < 1:
            surprise += (total - faults) * math.log((1 - share) / (1 - rate))
        if share > rate and surprise >= _FAULT_SURPRISE:
            return True
    return False


def _leans_down(scores: Iterable[float], allowance: float) -> bool:
    latest = list(scores)[-_DOUBTED_LABELS:]
    squares = [score**2 for score in latest if score] or [1]
    spread = math.sqrt(len(latest) * sum(squares) / len(squares))
    return sum(latest) + allowance * len(latest) < -2 * spread


def _limits(low: float, high: float, factor: float) -> _Range:
    return _with_odds(min(low, 1), 1 / factor), _with_odds(max(high, 0), factor)


def _with_odds(share: float, factor: float) -> float:
    return share * factor / (1 - share + share * factor)
