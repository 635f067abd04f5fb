"""Notices what people should be told. Of all the workers that notice one thing, one posts it."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from decision.core.clock import HOUR_US, SECOND_US, Clock
from decision.core.events import Event
from decision.core.fingerprint import digest
from decision.core.record import Declaration, candidate_of
from decision.core.vocabulary import Mode, Reason
from decision.evidence.model import Verdict
from decision.evidence.rollup import read_window, sums_of
from decision.evidence.sums import counts_of
from decision.evidence.verdict import MAX_LOST_SHARE, judgment_of
from decision.rollout.audit import entry_of
from decision.rollout.messages import KINDS, Messages
from decision.store import catalog, outbox
from decision.store.control import FLEET, read_controls
from decision.store.db.database import Database
from decision.store.ledger import Ledger
from decision.store.outbox import Watch
from decision.store.read.counts import Scope

_FEWEST_LOST = 20
_DEPLOY_US = 60 * SECOND_US
_REMEMBERED = 8


class Watcher:
    """`since_us` is when this process declared a scenario. What came before is not news to it."""

    def __init__(self, db: Database, clock: Clock, dashboard: str | None, every_s: float) -> None:
        self._db, self._now, self._every_us = db, clock.micros, every_s * SECOND_US
        self._ledger = Ledger(db, clock)
        self._messages = Messages(db, clock, dashboard)
        self._cursors: dict[str, Watch] = {}

    def read_audit(self, since_us: Mapping[str, int]) -> bool:
        """Posts the new entries of these scenarios, and says if there were any.

        These entries get their ids under one lock, so they commit in order and none is passed over.
        """
        for name in since_us.keys() - self._cursors.keys():
            self._cursors[name] = self._cursor(name, since_us[name])
        after = {name: int(self._cursors[name].state or 0) for name in since_us}
        rows = outbox.audit_after(self._db, after, KINDS)
        for row in rows:
            # Read again, since another worker has often told it, and a message takes a verdict.
            seen = outbox.read_watch(self._db, row["scenario"], "audit")
            if row["id"] > int(seen.state or 0):
                is_news = row["created_us"] > self._now() - outbox.KEPT_US
                events = [self._messages.change(entry_of(row))] if is_news else []
                if not outbox.advance(self._db, seen, str(row["id"]), events):
                    break
            self._cursors[row["scenario"]] = seen._replace(state=str(row["id"]))
        return bool(rows)

    def check(self, declared: Declaration, since_us: int) -> None:
        """One version's verdict and lost calls, if it is this worker's turn."""
        name, version, now_us = declared.scenario, declared.version, self._now()
        turn = outbox.read_watch(self._db, name, f"turn {version}")
        is_due = abs(now_us - int(turn.state or 0)) >= self._every_us
        if is_due and outbox.advance(self._db, turn, str(now_us)):
            # What holds already of an older version is history.
            is_new = catalog.current(self._db, name, version).first_declared_us >= since_us
            self._check_verdict(declared, is_new)
            self._check_losses(declared, since_us)
            self._check_deploy(declared, is_new)

    def check_budgets(self, providers: Mapping[str, Mapping[str, Any]], since_us: int) -> None:
        """Once for each period and limit. The budgets of single tasks are spent all the time."""
        named = {(one.get("budget") or {}).get("name") or name for name, one in providers.items()}
        for balance in self._ledger.denied(named, since_us):
            seen = outbox.read_watch(self._db, FLEET, f"budget {digest(balance.name)}")
            state = f"{balance.period} {balance.limit_micros} {balance.blocked}"
            if seen.state != state:
                outbox.advance(self._db, seen, state, [self._messages.budget(balance)])

    def _cursor(self, scenario: str, since_us: int) -> Watch:
        while (seen := outbox.read_watch(self._db, scenario, "audit")).state is None:
            rows = outbox.audit_after(self._db, {scenario: 0}, KINDS)
            last = max((row["id"] for row in rows if row["created_us"] < since_us), default=0)
            outbox.advance(self._db, seen, str(last))
        return seen

    def _check_verdict(self, declared: Declaration, is_new: bool) -> None:
        judgment = judgment_of(self._db, declared)
        self._settle(
            outbox.read_watch(self._db, declared.scenario, f"verdict {declared.version}"),
            Verdict.INSUFFICIENT if is_new else judgment.verdict,
            judgment.verdict,
            lambda is_return: HOUR_US * is_return,
            partial(self._messages.verdict, declared, judgment),
        )

    def _check_losses(self, declared: Declaration, since_us: int) -> None:
        hour_us = self._now() // HOUR_US * HOUR_US
        first_us = max(hour_us - HOUR_US, since_us // HOUR_US * HOUR_US)
        scope = Scope(declared.scenario, None, first_us, hour_us + HOUR_US)
        counts = counts_of(sums_of(read_window(self._db, scope, declared.version)))
        attempted = counts["eligible"] - counts["skipped"].get(Reason.SAMPLED_OUT, 0)
        many = counts["lost"] >= _FEWEST_LOST and counts["lost"] > MAX_LOST_SHARE * attempted
        self._settle(
            outbox.read_watch(self._db, declared.scenario, f"losses {declared.version}"),
            "",
            "many" if many else "",
            lambda _: 0 if many else HOUR_US,
            lambda _: self._messages.losses(declared, counts, attempted, first_us),
        )

    def _check_deploy(self, declared: Declaration, is_new: bool) -> None:
        name = declared.scenario
        own, ended = read_controls(self._db).get(name), ""
        workers = catalog.workers(self._db, name, now_us=self._now())
        running = {candidate_of(one.version) for one in workers} | {declared.candidate}
        for one in own.rollouts if own and own.mode is Mode.ACTIVE else ():
            if one.version not in running:
                ended = one.version
            # One that serves everyone has left nothing to those before it.
            if ended or (one.percent >= 100 and one.workspaces is None):
                break
        self._settle(
            outbox.read_watch(self._db, name, "deploy"),
            "" if is_new else ended,
            ended,
            lambda _: _DEPLOY_US,  # In a restart, the version that is served may start last.
            lambda _: self._messages.deploy(declared, ended),
        )

    def _settle(
        self,
        seen: Watch,
        first: str,
        value: str,
        hold_us: Callable[[bool], int],
        event: Callable[[str], Event],
    ) -> None:
        """Tells of a value once it has held, so that nothing flaps. An empty one is not told.

        `first` counts as told at the first look. `hold_us` is given whether the value has been
        told before, and `event` the one that was told last.
        """
        now_us = self._now()
        told, pending, since_us = json.loads(seen.state) if seen.state else ([first], first, now_us)
        if value != pending:
            pending, since_us = value, now_us
        events = []
        if value != told[-1] and now_us - since_us >= hold_us(value in told):
            events = [event(told[-1])] if value else []
            told = [*(one for one in told if one != value), value][-_REMEMBERED:]
        if (state := json.dumps([told, pending, since_us])) != seen.state:
            outbox.advance(self._db, seen, state, events)
