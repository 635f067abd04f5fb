"""Settles open reservations from a file of what the vendor charged."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from decision.core.errors import InputError
from decision.core.pricing import MAX_USD, InvalidUsageError, Tokens, to_micro_usd
from decision.core.questions import storable
from decision.store.db.statements import chunks
from decision.store.ledger import Ledger
from decision.store.ledger.entries import Entry, Reservation, Settlement
from decision.store.tables import MAX_REQUEST_ID
from decision.tabular.table import Row, Table

_TOKEN_COLUMNS = ("input_tokens", "output_tokens", "cached_input_tokens")
_HARMLESS = (Settlement.RECORDED, Settlement.REPEATED)


class Receipt(NamedTuple):
    """`charge` is in micros, or tokens to be priced as the call was; `None` if left blank."""

    line: int
    id: str
    request_id: str | None
    charge: int | Tokens | None


class Refusal(NamedTuple):
    line: int
    code: str


@dataclass
class Reconciliation:
    """`blank` rows give no charge, and leave their reservations as they are."""

    settled: int = 0
    repeated: int = 0
    blank: int = 0
    refused: list[Refusal] = field(default_factory=list)


def reconcile(ledger: Ledger, path: str | Path) -> Reconciliation:
    """Reads the whole file first, so that one with a bad row changes nothing."""
    receipts = list(_read(path))
    charged = [receipt for receipt in receipts if receipt.charge is not None]
    codes: dict[int, str] = {}
    for batch in chunks(charged):
        found = ledger.find([receipt.id for receipt in batch])
        entries = {}
        for receipt in batch:
            cost = _cost(receipt, found.get(receipt.id))
            if isinstance(cost, int):
                entries[receipt.line] = Entry(receipt.id, cost, None, receipt.request_id)
            else:
                codes[receipt.line] = cost
        codes.update(zip(entries, ledger.record(list(entries.values())), strict=True))
    counts = Counter(codes.values())
    return Reconciliation(
        settled=counts[Settlement.RECORDED],
        repeated=counts[Settlement.REPEATED],
        blank=len(receipts) - len(charged),
        refused=sorted(Refusal(*item) for item in codes.items() if item[1] not in _HARMLESS),
    )


def _cost(receipt: Receipt, reservation: Reservation | None) -> int | str:
    """The cost in micros, or the code of why there is none."""
    if reservation is None:
        return Settlement.UNKNOWN_RESERVATION
    if isinstance(receipt.charge, int):
        return receipt.charge
    if reservation.price is None or receipt.charge is None:
        return "NO_PRICE"
    return reservation.price.cost(receipt.charge)


def _read(path: str | Path) -> Iterator[Receipt]:
    optional = ["request_id", "cost_usd", *_TOKEN_COLUMNS]
    with Table(path, required=["id"], optional=optional) as table:
        if "cost_usd" not in table.columns and not {*_TOKEN_COLUMNS[:2]} <= {*table.columns}:
            raise InputError(
                f"{table.name}: needs a column named cost_usd, or input_tokens and output_tokens"
            )
        read_usd = table.reader("cost_usd", Decimal | None)
        read_tokens = [table.reader(name, int | None) for name in _TOKEN_COLUMNS]

        def charge(row: Row) -> int | Tokens | None:
            if (usd := read_usd(row)) is not None:
                if not (usd.is_finite() and 0 <= usd <= MAX_USD):
                    raise table.error(row.line, f"cost_usd: expected 0 to {MAX_USD:,}")
                return to_micro_usd(usd)
            given, made, cached = counts = [read(row) for read in read_tokens]
            if counts == [None] * 3:
                return None
            if given is None or made is None:
                raise table.error(row.line, "input_tokens and output_tokens: give both, or neither")
            try:
                return Tokens(given, made, cached or 0)
            except InvalidUsageError as error:
                raise table.error(row.line, f"{error.code}: {error}") from None

        for row in table:
            ours, theirs = row.text("id").strip().lower(), row.text("request_id").strip()
            if not ours or not storable(ours):
                raise table.error(row.line, "id: expected one from `decision budget pending`")
            if len(theirs) > MAX_REQUEST_ID or not theirs.isprintable():
                raise table.error(row.line, "request_id: is not an id that a vendor gives")
            yield Receipt(row.line, ours, theirs or None, charge(row))
