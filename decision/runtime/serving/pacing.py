"""Keeps SHADOW's work within a share of the process's CPU time, which the host's GIL limits too.

A costly call is paid for with a pause. When more is waiting than an exit could work off, new calls
are kept by chance. That chance is set from earlier calls alone, so records can be weighted by it.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import ceil, inf, log2

from decision.runtime.threads.meter import Meter

FREE_S = 0.00025
"""So much of each call is never charged: enough for a cheap rule, or to start a wait for I/O."""

_FREE_WHILE_WAITING = 0.01
"""Nor is this share of a slow call's time, for its request and reply. Call slots bound that."""

_QUICK_S = FREE_S / 2
_HEAVY_S = 0.01
_PARDON_EVERY_S = 30
_LONG_RUN = 1024
_SAVED_S = 0.25
_BACKLOG_S = 1.0
_REVIEW_S = 0.5
_MOST_HALVINGS = 20
_IN_LINE_S = 0.1
_LAST_MOMENT_S = 0.1
"""Calls that still wait so shortly before an exit are stuck, and must count as dropped."""

_STILL_S = 0.004
_FIRST_STILL_S = 0.025
_RUNAWAY_S = 5
_MOST_WATCHED = 16


class CpuBudget:
    """One layer's, in one process. Scenarios that want more than is left get equal parts."""

    def __init__(self, share: float) -> None:
        self.share = share
        self.computing: set[Meter] = set()
        """Heavy calls that are using the CPU now. Others would only make them, and be, late."""
        self.ends_at = inf
        """When the work that is left will be abandoned, once the layer is closing."""
        self._paying: dict[object, float] = {}
        self._flushes: list[None] = []
        self._in_line: dict[object, float] = {}

    @property
    def is_lifted(self) -> bool:
        return self.share >= 1 or bool(self._flushes)

    @property
    def is_flushing(self) -> bool:
        return bool(self._flushes)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        self._flushes.append(None)
        try:
            yield
        finally:
            self._flushes.pop()

    def is_turn_of(self, payer: object, now: float) -> bool:
        """Those that a heavy call has kept waiting go first, or it could keep them for ever."""
        if self.computing or self._in_line:
            self._in_line[payer] = now
            for who, asked_at in self._in_line.copy().items():
                if now - asked_at < _IN_LINE_S:
                    return who is payer and not self.computing
                self.leave_line(who)
        return True

    def leave_line(self, payer: object) -> None:
        self._in_line.pop(payer, None)

    def part_for(self, payer: object, now: float) -> float:
        others = sum(at > now and who is not payer for who, at in self._paying.copy().items())
        return self.share / (1 + others)

    def charge(self, payer: object, seconds: float, now: float) -> float:
        """When the payer may go on."""
        since = max(self._paying.get(payer, now), now)
        self._paying[payer] = paid_at = since + seconds / self.part_for(payer, now)
        return paid_at - _SAVED_S


class Pacer:
    """One scenario's. `kept` is the share of new calls that the budget leaves room for."""

    def __init__(self, budget: CpuBudget, timeout_s: float) -> None:
        self._budget, self._computing, self._timeout_s = budget, budget.computing, timeout_s
        self.cost_s = inf
        """The mean CPU time of recent calls. Until one is known, they are taken to be heavy."""
        self._usual_s, self._calls = inf, 0
        self.is_free = False
        """Its calls are cheap, lately or in the long run, and nothing holds them back."""
        self._heavy_s = min(_HEAVY_S, timeout_s / 20)
        self._resume_at = self._pardon_at = self._pardoned_s = 0.0
        self._progress: dict[Meter, tuple[float, float, float]] = {}
        self.kept = 1.0
        self._reviewed: tuple[float, int] | None = None
        self._rate = 0.0

    @property
    def may_linger(self) -> bool:
        """Its calls are cheap, and nobody is waiting for them."""
        return self.is_free and not self._budget.is_lifted

    @property
    def is_flushing(self) -> bool:
        return self._budget.is_flushing

    def allows(self, now: float) -> bool:
        return self.is_free or (self.pause(now) <= 0 and self._budget.is_turn_of(self, now))

    def pause(self, now: float) -> float:
        """For how much longer the last calls are being paid for."""
        return 0 if self.is_free or self._budget.is_lifted else self._resume_at - now

    def begin(self, meter: Meter, now: float) -> bool:
        if not self.allows(now):
            return False
        self._budget.leave_line(self)
        if not self.is_free and self.cost_s > self._heavy_s:
            self._computing.add(meter)
        return True

    def end(self, meter: Meter, seconds: float, now: float) -> float:
        """Charges a call that took so long, and gives its cost."""
        self._computing.discard(meter)
        if seconds < _QUICK_S:
            meter.skip(cost := seconds)
            if self.is_free and self._calls == _LONG_RUN:  # It stays free, and owes nothing.
                self.cost_s += (cost - self.cost_s) / 8
                self._usual_s += (cost - self._usual_s) / _LONG_RUN
                self._pardoned_s = 0
                return cost
        elif (used := meter.lap()) > max(seconds / 3, _STILL_S / 2):
            cost = seconds  # On a busy machine, it held the GIL for longer than it ran.
        else:
            cost = max(used - seconds * _FREE_WHILE_WAITING, 0)
        mean, usual, pardoned = self.cost_s, self._usual_s, self._pardoned_s
        if cost > _HEAVY_S and (mean == inf or cost > 10 * mean) and now >= self._pardon_at:
            # An import or a garbage collection says nothing of the next call.
            self._pardon_at, self._pardoned_s = now + _PARDON_EVERY_S, cost
            return cost
        self._calls += self._calls < _LONG_RUN
        self.cost_s = cost if mean == inf else mean + (cost - mean) / 8
        self._usual_s = cost if usual == inf else usual + (cost - usual) / self._calls
        self.is_free, self._pardoned_s = self.cost_s <= FREE_S or self._usual_s <= FREE_S, 0
        if cost > FREE_S and not (self.is_free or self._budget.is_lifted):
            owed = cost - FREE_S + (pardoned if 2 * cost > pardoned else 0)
            self._resume_at = self._budget.charge(self, owed, now)
        return cost

    def most_at_once(self) -> int:
        """So many can share the CPU, and each still be well in time."""
        cost = self._heavy_s if self.cost_s == inf else max(self.cost_s, FREE_S / 100)
        return max(int(self._timeout_s / 4 / cost), 1)

    def find_waiting(self, running: dict[Meter, float], now: float) -> bool:
        """Whether one of the calls, given with their starts, waits rather than computes."""
        before, self._progress = self._progress, {}
        if len(running) > _MOST_WATCHED:
            self._computing.difference_update(running)
            return True
        waiting = False
        for meter, since in running.items():
            if now - since < _STILL_S:
                continue
            used, (began, seen, moved) = meter.peek(), before.get(meter, (0, 0, 0))
            if began != since or used - seen > _STILL_S / 10:
                seen, moved = used, now
            self._progress[meter] = (since, seen, moved)
            patience = (_FIRST_STILL_S if self.cost_s == inf else _STILL_S) + min(2 * used, 0.1)
            if now - moved > patience or now - since > self._timeout_s + _RUNAWAY_S:
                waiting = True
                self._computing.discard(meter)
                if self.cost_s == inf and used < _HEAVY_S:
                    self.cost_s, self.is_free = used, used <= FREE_S
            elif used > self._heavy_s:
                self._computing.add(meter)
        return waiting

    def review(self, offered: int, queued: int, now: float) -> None:
        """Sets `kept`, in halvings, from the count of all calls so far and of those that wait."""
        charged = 0 if self.cost_s == inf or self.is_free else self.cost_s - FREE_S
        backlog = charged * queued / _BACKLOG_S
        if self._budget.share >= 1 or charged <= 0 or (self.kept == 1 and backlog <= 1):
            self.start_over()
        elif self._reviewed is None:  # A burst gets a moment, in which a flush may come.
            self._reviewed = (now, offered)
        elif (seconds := now - self._reviewed[0]) >= _REVIEW_S:
            rate = (offered - self._reviewed[1]) / seconds
            self._reviewed, self._rate = (now, offered), max(rate, self._rate * 0.9 + rate * 0.1)
            excess = self._rate * charged / self._budget.part_for(self, now)
            if backlog > 1:
                excess = max(2 * excess, backlog)
            self.kept = 0.5 ** min(ceil(log2(max(excess, 1))), _MOST_HALVINGS)

    def is_too_many(self, queued: int, now: float) -> bool:
        """Whether a closing layer has time for a sample of these calls, but not for all."""
        if self.is_free or self._budget.share >= 1:
            return False
        least_s = max(4 * self.cost_s, _LAST_MOMENT_S)
        return least_s < self._budget.ends_at - now < 1.1 * (queued + 1) * self.cost_s

    def is_busy(self, running: Iterable[Meter]) -> bool:
        """While true, `find_waiting` and `review` must go on being called."""
        return self.kept < 1 or not self._computing.isdisjoint(running)

    def start_over(self) -> None:
        self.kept, self._reviewed, self._rate = 1.0, None, 0.0
