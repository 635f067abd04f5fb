"""The budget ledger: reserve a call's worst case, then settle on what it cost.

A budget's row holds the sums of its reservations, and both change in one transaction. Whoever
locks several rows takes reservations before budgets, each in key order, so none can deadlock.
"""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any

from sqlalchemy import Boolean, Connection, Row, and_, bindparam, false, or_, select, true

from decision.core.clock import DAY_US, SYSTEM_CLOCK, Clock, from_micros
from decision.core.errors import InputError, StoreError
from decision.core.pricing import MAX_USD, Price, to_micro_usd
from decision.store.db.database import Database
from decision.store.db.statements import IN_LIMIT, chunks, insert_ignoring
from decision.store.ledger.entries import (
    PERIOD_FORMATS,
    Balance,
    Budget,
    BudgetDeniedError,
    Claim,
    Denial,
    Entry,
    Reservation,
    Settlement,
)
from decision.store.rows import compact
from decision.store.tables import MAX_NOTE, MAX_REQUEST_ID, account, reservation

SETTLED_KEPT_DAYS = 90

_MAX_MICROS = to_micro_usd(MAX_USD)
_THE_ACCOUNT = (account.c.name == bindparam("of")) & (account.c.period == bindparam("during"))
# The router's: `task:WORKSPACE:ID`, with digits after `task` if the workspace holds a colon.
_OF_A_TASK = and_(
    account.c.name.between("task0", "task;"), account.c.name.like("%:%:%"), account.c.period == ""
)
_BALANCES = select(*(account.c[field.name] for field in fields(Balance)))
_READ_BALANCE = _BALANCES.where(_THE_ACCOUNT)
_LOCK_BALANCE = _READ_BALANCE.with_for_update()
_SET_BALANCE = account.update().where(_THE_ACCOUNT)
_MOVE_MONEY = _SET_BALANCE.values(
    spent_micros=account.c.spent_micros + bindparam("spent"),
    held_micros=account.c.held_micros + bindparam("held"),
    blocked=or_(
        account.c.blocked,
        and_(bindparam("overrun", type_=Boolean), account.c.limit_micros.is_not(None)),
    ),
)
_ADD_RESERVATION = reservation.insert()
_FIND = select(reservation).where(reservation.c.id.in_(bindparam("ids", expanding=True)))
_LOCK_RESERVATIONS = _FIND.order_by(reservation.c.id).with_for_update()
_SET_RESERVATION = reservation.update().where(reservation.c.id == bindparam("which"))


class Ledger:
    """Every method blocks on the database. Building one opens no connection."""

    def __init__(self, db: Database, clock: Clock = SYSTEM_CLOCK) -> None:
        self._db = db
        self._clock = clock
        self.cap: Budget | None = None
        """When set, every reservation is charged to it in place of its own budget."""

    def reserve(
        self,
        budget: Budget,
        micros: int,
        *,
        keep_micros: int = 0,
        model: str | None = None,
        price: Price | None = None,
    ) -> Reservation:
        """Sets money aside, or raises `BudgetDeniedError`. See `Claim`."""
        [granted] = self.reserve_many(budget, [Claim(micros, keep_micros, model, price)])
        if isinstance(granted, Denial):
            raise BudgetDeniedError(granted)
        return granted

    def settle(
        self, reservation_id: str, cost_micros: int, *, request_id: str | None = None
    ) -> Settlement:
        """Records a call's final cost, 0 if it was never sent, and frees the rest."""
        return self.record([Entry(reservation_id, cost_micros, None, request_id)])[0]

    def hold(
        self,
        reservation_id: str,
        note: str,
        *,
        known_micros: int = 0,
        request_id: str | None = None,
    ) -> Settlement:
        """Says why a cost is unknown. What is known is spent, and the rest stays held.

        The first note stays, and the reservation can still be settled.
        """
        return self.record([Entry(reservation_id, known_micros, note, request_id)])[0]

    def reserve_many(self, budget: Budget, claims: Sequence[Claim]) -> list[Reservation | Denial]:
        """Grants or denies each claim in turn, in one transaction. An unreadable ledger denies."""
        for claim in claims:
            _check_money(claim.micros, claim.keep_micros)
        budget = self.cap or budget
        now_us = self._clock.micros()
        empty = Balance(budget.name, budget.period(from_micros(now_us)), budget.limit_micros)
        try:
            while True:
                with self._db.write() as connection:
                    if row := connection.execute(_LOCK_BALANCE, _key(empty)).first():
                        stored = Balance(*row)
                        return _grant(connection, stored, budget.limit_micros, claims, now_us)
                # On its own: in MySQL, an ignored insert takes a lock that two cannot both raise.
                with self._db.write() as connection:
                    opening = _sums(empty, now_us) | {"name": empty.name, "period": empty.period}
                    connection.execute(insert_ignoring(self._db, account), opening)
        except StoreError:
            return [Denial.LEDGER_UNAVAILABLE] * len(claims)

    def record(self, entries: Sequence[Entry]) -> list[Settlement]:
        """Applies each entry in turn, in one transaction. Raises `StoreError`."""
        for entry in entries:
            _check_money(entry.cost_micros)
        ids = list({entry.reservation_id for entry in entries})
        with self._db.write() as connection:
            rows = connection.execute(_LOCK_RESERVATIONS, {"ids": ids})
            current = {row.id: _reservation(row) for row in rows}
            results, changes = [], []
            for entry in map(_fit_for_columns, entries):
                result = Settlement.UNKNOWN_RESERVATION
                if old := current.get(entry.reservation_id):
                    result, current[old.id] = old.after(entry)
                    if result is Settlement.RECORDED:
                        changes.append((old, current[old.id], entry))
                results.append(result)
            if changes:
                _store_changes(connection, changes)
        return results

    def balance(self, budget: Budget) -> Balance:
        """The budget's current period."""
        budget = self.cap or budget
        empty = Balance(budget.name, budget.period(self._clock.now()), budget.limit_micros)
        with self._db.read() as connection:
            row = connection.execute(_READ_BALANCE, _key(empty)).first()
        return replace(Balance(*row), limit_micros=budget.limit_micros) if row else empty

    def balances(
        self, name: str | None = None, *, past: bool = False, limit: int | None = None
    ) -> list[Balance]:
        """Blocked budgets, then those that renew, then the rest; the latest used first."""
        query = _BALANCES.limit(limit).order_by(
            account.c.blocked.desc(), account.c.period == "", account.c.used_us.desc()
        )
        if name is not None:
            query = query.where(account.c.name == name)
        if not past:
            query = query.where(self._is_current())
        return [Balance(*row) for row in self._db.rows(query)]

    def denied(self, names: Collection[str], since_us: int) -> list[Balance]:
        """Those that have refused a claim since then, and are named or renew."""
        wanted = account.c.name.in_(names) | (account.c.period != "")
        query = _BALANCES.where(wanted, self._is_current(), account.c.denied_us >= since_us)
        return [Balance(*row) for row in self._db.rows(query)]

    def _is_current(self) -> Any:
        return account.c.period.in_(map(self._clock.now().strftime, PERIOD_FORMATS.values()))

    def find(self, ids: Sequence[str]) -> dict[str, Reservation]:
        return {row.id: _reservation(row) for row in self._db.rows(_FIND, {"ids": ids})}

    def pending(self, name: str | None = None) -> Iterator[Reservation]:
        """Reservations that are not settled, oldest first."""
        query = select(reservation).where(reservation.c.settled == false())
        if name is not None:
            query = query.where(reservation.c.budget == name)
        last = ""
        while True:
            page = query.where(reservation.c.id > last).order_by(reservation.c.id).limit(IN_LIMIT)
            rows = self._db.rows(page)
            yield from map(_reservation, rows)
            if len(rows) < IN_LIMIT:
                return
            last = rows[-1].id

    def unblock(self, name: str) -> bool:
        """Lifts the block that an overrun set. False if there was none."""
        blocked = (account.c.name == name) & (account.c.blocked == true())
        with self._db.write() as connection:
            lifted = connection.execute(account.update().where(blocked).values(blocked=False))
        return lifted.rowcount > 0

    def purge(self, batch_size: int = IN_LIMIT) -> int:
        """Removes a batch of old settled reservations and finished tasks, and says how many.

        The sums of every other budget stay, as do those of a task that is blocked or holds money.
        """
        old_us = max(0, self._clock.micros() - SETTLED_KEPT_DAYS * DAY_US)
        settled = (reservation.c.settled == true()) & (reservation.c.id < _id_prefix(old_us))
        idle = (account.c.used_us < old_us) & (account.c.held_micros == 0) & ~account.c.blocked
        removed = 0
        for key, overdue in ((reservation.c.id, settled), (account.c.name, _OF_A_TASK & idle)):
            for keys in chunks(self._db.column(select(key).where(overdue).limit(batch_size))):
                with self._db.write() as connection:
                    gone = connection.execute(key.table.delete().where(key.in_(keys), overdue))
                removed += gone.rowcount
        return removed


def _grant(
    connection: Connection, stored: Balance, limit: int | None, claims: Sequence[Claim], now_us: int
) -> list[Reservation | Denial]:
    balance = replace(stored, limit_micros=limit)
    results: list[Reservation | Denial] = []
    rows = []
    for claim in claims:
        if denial := balance.denial(claim.micros + claim.keep_micros):
            results.append(denial)
            continue
        balance = replace(
            balance, held_micros=balance.held_micros + claim.micros, calls=balance.calls + 1
        )
        row: dict[str, Any] = {
            "id": _id_prefix(now_us) + os.urandom(9).hex(),
            "budget": balance.name,
            "period": balance.period,
            "reserved_micros": claim.micros,
            "model": _plain(claim.model, 128),
            "cost_micros": 0,
            "settled": False,
        }
        results.append(Reservation(**row, price=claim.price, created_at=from_micros(now_us)))
        rows.append(row | _price_columns(claim.price) | {"created_us": now_us})
    if rows:
        connection.execute(_ADD_RESERVATION, rows)
    denied = {"denied_us": now_us} if len(rows) < len(claims) else {}
    if denied or balance != stored:
        connection.execute(_SET_BALANCE, _key(balance) | _sums(balance, now_us) | denied)
    return results


def _store_changes(
    connection: Connection, changes: list[tuple[Reservation, Reservation, Entry]]
) -> None:
    moves: dict[tuple[str, str], dict[str, Any]] = defaultdict(
        lambda: {"spent": 0, "held": 0, "overrun": False}
    )
    for old, new, entry in changes:
        move = moves[new.budget, new.period]
        move["spent"] += new.cost_micros - old.cost_micros
        move["held"] += new.held_micros - old.held_micros
        move["overrun"] |= new.overrun and new.cost_micros > old.cost_micros and not entry.explained
    columns = ("cost_micros", "settled", "note", "request_id")
    connection.execute(
        _SET_RESERVATION,
        [
            {"which": new.id} | {name: getattr(new, name) for name in columns}
            for _, new, _ in changes
        ],
    )
    connection.execute(
        _MOVE_MONEY,
        [{"of": name, "during": period} | moves[name, period] for name, period in sorted(moves)],
    )


def _key(balance: Balance) -> dict[str, Any]:
    return {"of": balance.name, "during": balance.period}


def _sums(balance: Balance, now_us: int) -> dict[str, Any]:
    names = ("limit_micros", "spent_micros", "held_micros", "calls", "blocked")
    return {name: getattr(balance, name) for name in names} | {"used_us": now_us}


def _reservation(row: Row[Any]) -> Reservation:
    columns = row._asdict()
    price = _price(columns.pop("price"), columns.pop("price_tiers"))
    created_at = from_micros(columns.pop("created_us"))
    return Reservation(**columns, price=price, created_at=created_at)


def _price_columns(price: Price | None) -> dict[str, str | None]:
    written = price.model_dump(mode="json", exclude_none=True) if price else {}
    tiers = written.pop("tiers", None)
    return {
        "price": compact(written) if written else None,
        "price_tiers": compact(tiers) if tiers else None,
    }


@lru_cache(maxsize=64)
def _price(rates: str | None, tiers: str | None) -> Price | None:
    return Price(**json.loads(rates), tiers=json.loads(tiers or "[]")) if rates else None


def _id_prefix(micros: int) -> str:
    # The letter keeps a spreadsheet from taking an id for a number.
    return f"r{micros:013x}"


def _fit_for_columns(entry: Entry) -> Entry:
    return entry._replace(
        note=None if entry.note is None else _plain(entry.note, MAX_NOTE) or "UNKNOWN",
        request_id=_plain(entry.request_id, MAX_REQUEST_ID),
    )


def _plain(text: object, length: int) -> str | None:
    """A vendor's odd id must not cost a settlement, so what no column can hold is left out."""
    return (
        text if isinstance(text, str) and 0 < len(text) <= length and text.isprintable() else None
    )


def _check_money(*amounts: int) -> None:
    if not all(type(amount) is int and 0 <= amount <= _MAX_MICROS for amount in amounts):
        raise InputError(f"money must be a whole number of micros from 0 to {_MAX_MICROS:,}")
