"""The words of each event: what happened, why, the next command, and a link."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

from decision.core.clock import Clock, from_micros
from decision.core.errors import DecisionError
from decision.core.events import Event, EventKind
from decision.core.pricing import to_usd
from decision.core.record import Declaration
from decision.core.slug import slug
from decision.evidence.model import Cause, Judgment, Verdict
from decision.evidence.sums import LOST
from decision.rollout.advice import split_command
from decision.rollout.audit import AuditEntry
from decision.rollout.status import Fleet
from decision.store.db.database import Database
from decision.store.ledger.entries import Balance

KINDS = {
    "rollout": EventKind.ROLLOUT,
    "forced-rollout": EventKind.ROLLOUT,
    "trial": EventKind.ROLLOUT,
    "forced-trial": EventKind.ROLLOUT,
    "ramp": EventKind.ROLLOUT,
    "ramp-ended": EventKind.ROLLOUT_ENDED,
    "rollback": EventKind.ROLLBACK,
    "kill": EventKind.KILL,
    "resume": EventKind.RESUME,
}
"""The actions of the audit trail that are told."""

# Teams and PagerDuty take about 1,000 characters, and the command comes after the reason.
_MAX_REASON_CHARS = 300
# A segment's name holds the value of a fact.
_IN_A_SEGMENT = "In one segment the new logic is worse than the baseline."


class Messages:
    def __init__(self, db: Database, clock: Clock, dashboard: str | None) -> None:
        self._db, self._clock, self._dashboard = db, clock, dashboard

    def change(self, entry: AuditEntry) -> Event:
        name, kind = entry.scenario, KINDS[entry.action]
        to = f" to {entry.percent:g}%" if entry.percent and not entry.summary else ""
        what = f"{name or 'All scenarios'}: {entry.action}{to} by {_one_line(entry.who)}."
        why = f'"{_one_line(entry.reason)}"' if entry.reason.strip() else "No reason was given."
        step = "When it is safe, end the kill: decision resume"
        if name is not None or kind is not EventKind.KILL:
            step = self._next_step(name)
        return self._event(kind, name, f"{what} {entry.summary or ''}".strip(), why, step, entry.at)

    def verdict(self, declared: Declaration, judgment: Judgment, before: str) -> Event:
        name = declared.scenario
        what = f"{declared.title}: version {declared.version} is now {judgment.verdict}."
        what += f" It was {before}."
        why = _IN_A_SEGMENT if judgment.cause is Cause.SEGMENT_WORSE else judgment.why[0]
        step = self._next_step(name, declared, judgment)
        return self._event(EventKind.VERDICT, name, what, why, step)

    def deploy(self, declared: Declaration, ended: str) -> Event:
        name = declared.scenario
        what = f"{name}: a deploy has ended the rollout of version {ended}."
        why = f"No worker runs it any more. Version {declared.version} needs a rollout of its own."
        step = self._next_step(name, declared)
        return self._event(EventKind.ROLLOUT_ENDED, name, what, why, step)

    def losses(
        self, declared: Declaration, counts: Mapping[str, Any], attempted: int, since_us: int
    ) -> Event:
        name, calls = declared.scenario, counts["skipped"] | counts["reasons"]
        causes = sorted(LOST.intersection(calls), key=lambda reason: -calls[reason])
        return self._event(
            EventKind.CALLS_LOST,
            name,
            f"{declared.title}: version {declared.version} has lost {counts['lost']:,} of "
            f"{attempted:,} calls since {from_micros(since_us):%H:%M} UTC.",
            f"{', '.join(f'{calls[reason]:,} {reason}' for reason in causes)}.",
            f"See where they fail: decision report {shlex.quote(name)} "
            f"--version {declared.version}",
        )

    def budget(self, balance: Balance) -> Event:
        name, during = shlex.quote(balance.name), balance.period and f" for {balance.period}"
        micros = (balance.spent_micros, balance.held_micros, balance.limit_micros or 0)
        spent, held, limit = (to_usd(one).normalize() for one in micros)
        why = f"Of ${limit:f}, ${spent:f} is spent and ${held:f} is held: a call no longer fits."
        if balance.blocked:
            why = "A call cost more than was reserved for it, which blocks the budget."
        what = f"The budget {name}{during} is spent, so its providers are not asked."
        return self._event(EventKind.BUDGET_SPENT, None, what, why, "See more: decision budget")

    def _next_step(
        self, name: str | None, declared: Declaration | None = None, seen: Judgment | None = None
    ) -> str:
        """As `status` says it. A message does not fail for want of a verdict."""
        if name is None:
            return "See what is served: decision status"
        look = f"See more: decision status {shlex.quote(name)}"
        try:
            fleet = Fleet(self._db, name, clock=self._clock)
            status = fleet.status(declared or fleet.declared(name), seen)
        except DecisionError:
            return look
        if split_command(status.next_step)[1]:
            return status.next_step
        # The advice on a FAIL may name a segment.
        return look if status.verdict is Verdict.FAIL else f"{status.next_step} {look}"

    def _event(
        self,
        kind: EventKind,
        scenario: str | None,
        what: str,
        why: str,
        step: str,
        at: datetime | None = None,
    ) -> Event:
        at = at or self._clock.now()
        lines = [what, f"When: {at:%Y-%m-%d %H:%M} UTC", f"Why: {why}", f"Next: {step}"]
        if self._dashboard:
            page = "" if scenario is None else f"scenarios/{quote(slug(scenario))}"
            lines.append(f"{self._dashboard.rstrip('/')}/{page}")
        return Event(kind.value, scenario, "\n".join(lines), at)


def _one_line(typed: str) -> str:
    """So that what a person typed cannot pass for a line of ours."""
    text = " ".join("".join(c if c.isprintable() else " " for c in typed).split())
    return text if len(text) <= _MAX_REASON_CHARS else f"{text[:_MAX_REASON_CHARS]}…"
