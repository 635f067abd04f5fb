"""Reads a bounded number of the latest records and labels, for the guardrails."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, select

from decision.core.record import Declaration
from decision.core.vocabulary import Mode
from decision.store.control import Control
from decision.store.db.database import Database
from decision.store.tables import RETRIED_RECORD, cell, label, record
from decision.store.tallies import Result

_LATEST_LABELS = 2000
_RECORDS_AROUND_LABELS = 20_000


@dataclass
class Recent:
    """What a version has done since its rollout. `control` is `None` if there was none."""

    db: Database
    declared: Declaration
    control: Control | None

    def calls(self, most: int, searched: int, *, served: bool) -> Sequence[Any]:
        recent = self._records(RETRIED_RECORD.label("retried")).limit(searched).subquery()
        query = (
            select(*cell.c["mode", "reason", "changed", "model"], recent.c.retried)
            .join_from(recent, cell, cell.c.id == recent.c.cell_id)
            .where(cell.c.version == self.declared.version)
            .order_by(recent.c.created_us.desc())
        )
        if served:
            query = query.where(cell.c.mode == Mode.ACTIVE)
        return self.db.rows(query.limit(most))

    def labelled_changes(self) -> list[Any]:
        """In the order of their first labels."""
        given = select(label.c.id, label.c.record_id, label.c.created_us).where(
            label.c.scenario == self.declared.scenario
        )
        latest = given.order_by(label.c.id.desc()).limit(_LATEST_LABELS).subquery()
        query = (
            select(*record.c["id", "created_us", "result", "sampled"])
            .join_from(latest, record, record.c.id == latest.c.record_id)
            .join(cell, cell.c.id == record.c.cell_id)
            .where(latest.c.created_us >= self._since_us, record.c.created_us >= self._since_us)
            .where(~RETRIED_RECORD, *self._changed())
            .order_by(latest.c.id)
        )
        return list({row.id: row for row in self.db.rows(query)}.values())

    def results_between(self, first_us: int, last_us: int) -> list[Result | None]:
        records = self._records(record.c.result).where(
            record.c.created_us.between(first_us, last_us), ~RETRIED_RECORD
        )
        recent = records.limit(_RECORDS_AROUND_LABELS).subquery()
        query = (
            select(recent.c.result)
            .join_from(recent, cell, cell.c.id == recent.c.cell_id)
            .where(*self._changed())
            .order_by(recent.c.created_us)
        )
        return [result for (result,) in self.db.rows(query)]

    def _changed(self) -> list[Any]:
        conditions = [cell.c.changed, cell.c.version == self.declared.version]
        # With no rollout to count from, what came before is known by its mode.
        return conditions if self.control else [*conditions, cell.c.mode == Mode.ACTIVE]

    def _records(self, column: Any) -> Select[Any, Any, Any]:
        return (
            select(record.c.created_us, record.c.cell_id, column)
            .where(record.c.scenario == self.declared.scenario)
            .where(record.c.created_us >= self._since_us)
            .order_by(record.c.created_us.desc())
        )

    @property
    def _since_us(self) -> int:
        return self.control.changed_us if self.control else 0
