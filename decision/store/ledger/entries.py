"""The ledger's values and rules, with no I/O."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Literal, NamedTuple

from decision.core.errors import ConfigError, DecisionError
from decision.core.pricing import Price
from decision.core.questions import storable
from decision.store.tables import MAX_BUDGET_NAME

Per = Literal["hour", "day", "week", "month"]

PERIOD_FORMATS: dict[Per | None, str] = {
    "hour": "%Y-%m-%dT%H",
    "day": "%Y-%m-%d",
    "week": "%G-W%V",
    "month": "%Y-%m",
    None: "",
}


class Denial(StrEnum):
    """Why money was not reserved."""

    BUDGET_DENIED = "BUDGET_DENIED"
    BUDGET_OVERRUN = "BUDGET_OVERRUN"
    LEDGER_UNAVAILABLE = "LEDGER_UNAVAILABLE"


class BudgetDeniedError(DecisionError):
    """No money was reserved, so the call must not be sent."""

    def __init__(self, code: Denial) -> None:
        super().__init__(code)
        self.code = code


class Settlement(StrEnum):
    """What became of an entry. Only `RECORDED` changed anything."""

    RECORDED = "RECORDED"
    REPEATED = "REPEATED"
    SETTLEMENT_CONFLICT = "SETTLEMENT_CONFLICT"
    RECEIPT_REQUEST_MISMATCH = "RECEIPT_REQUEST_MISMATCH"
    UNKNOWN_RESERVATION = "UNKNOWN_RESERVATION"


@dataclass(frozen=True, slots=True)
class Budget:
    """A limit for the whole fleet. `None` is unlimited; with no `per` (UTC) it never renews."""

    name: str
    limit_micros: int | None
    per: Per | None = None

    def __post_init__(self) -> None:
        if not 0 < len(self.name) <= MAX_BUDGET_NAME or not storable(self.name):
            raise ConfigError(f"a budget's name must be 1 to {MAX_BUDGET_NAME} characters of text")

    def period(self, moment: datetime) -> str:
        return moment.strftime(PERIOD_FORMATS[self.per])


@dataclass(frozen=True, slots=True)
class Balance:
    """One period of one budget. `held_micros` is reserved for calls whose cost is not known."""

    name: str
    period: str
    limit_micros: int | None
    spent_micros: int = 0
    held_micros: int = 0
    calls: int = 0
    blocked: bool = False

    @property
    def left_micros(self) -> int | None:
        if self.limit_micros is None:
            return None
        return max(0, self.limit_micros - self.spent_micros - self.held_micros)

    def denial(self, micros: int) -> Denial | None:
        """Why that much cannot be reserved, or `None` if it can."""
        if self.limit_micros is None:
            return None
        if self.blocked:
            return Denial.BUDGET_OVERRUN
        fits = self.spent_micros + self.held_micros + micros <= self.limit_micros
        return None if fits else Denial.BUDGET_DENIED


class Claim(NamedTuple):
    """A call's worst case. It is granted only if `keep_micros` would still be left after it."""

    micros: int
    keep_micros: int = 0
    model: str | None = None
    price: Price | None = None


class Entry(NamedTuple):
    """News of a call's cost. With a `note`, it is what is known so far; without, it is final.

    A cost above the reservation blocks the budget, unless the caller has `explained` it, and will
    reserve more from now on.
    """

    reservation_id: str
    cost_micros: int
    note: str | None = None
    request_id: str | None = None
    explained: bool = False


@dataclass(frozen=True, slots=True)
class Reservation:
    """Money set aside for one call. `request_id` is the vendor's name for that call."""

    id: str
    budget: str
    period: str
    reserved_micros: int
    created_at: datetime
    model: str | None = None
    price: Price | None = None
    cost_micros: int = 0
    settled: bool = False
    note: str | None = None
    request_id: str | None = None

    @property
    def held_micros(self) -> int:
        return 0 if self.settled else max(0, self.reserved_micros - self.cost_micros)

    @property
    def overrun(self) -> bool:
        return self.cost_micros > self.reserved_micros

    def after(self, entry: Entry) -> "tuple[Settlement, Reservation]":
        """What becomes of the entry, and the reservation as it then stands."""
        request_id = self.request_id or entry.request_id
        if entry.request_id not in (None, request_id):
            return Settlement.RECEIPT_REQUEST_MISMATCH, self
        if self.settled:
            # A note can lose the race with the call's own settlement, and then says nothing new.
            same = entry.note is not None or entry.cost_micros == self.cost_micros
            return Settlement.REPEATED if same else Settlement.SETTLEMENT_CONFLICT, self
        final = entry.note is None
        return Settlement.RECORDED, replace(
            self,
            cost_micros=entry.cost_micros if final else max(entry.cost_micros, self.cost_micros),
            settled=final,
            note=self.note or entry.note,
            request_id=request_id,
        )
