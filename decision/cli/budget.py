"""`decision budget`: what paid calls have cost, and what is still held for them."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any

import click
from rich.table import Table

from decision.cli.common import StoreOptions, console, json_option, note, print_json, store_options
from decision.core.errors import InputError
from decision.core.pricing import to_usd
from decision.store.ledger import Ledger
from decision.store.ledger.entries import Balance, Reservation
from decision.store.ledger.reconcile import reconcile
from decision.tabular.writing import write_table

SHOWN = 50

_RECEIPT_COLUMNS = ("id", "budget", "created_at", "model", "note", "request_id", "held_usd")
_EXPLANATIONS = {
    "SETTLEMENT_CONFLICT": "the call is already settled at another cost",
    "RECEIPT_REQUEST_MISMATCH": "the call has another request id at the vendor",
    "UNKNOWN_RESERVATION": "no reservation has this id",
    "NO_PRICE": "the call has no price to apply to tokens; give cost_usd",
}

name_option = click.option("--name", metavar="BUDGET", help="Only this budget.")


@click.group(invoke_without_command=True)
@name_option
@click.option("--all", "everything", is_flag=True, help="Every budget, and past periods too.")
@store_options
@json_option
def budget(name: str | None, everything: bool, store: StoreOptions, as_json: bool) -> None:
    """Show what each budget has spent and holds in its current period."""
    context = click.get_current_context()
    if context.invoked_subcommand:
        if any(context.params.values()):
            raise click.UsageError(f"Put options after `{context.invoked_subcommand}`.")
        return
    limit = None if everything or as_json else SHOWN
    with store.open() as db:
        balances = Ledger(db).balances(name, past=everything, limit=limit and limit + 1)
    if as_json:
        print_json([asdict(each) | {"left_micros": each.left_micros} for each in balances])
    elif not balances:
        click.echo("No paid call " + ("yet." if everything else "in this period; try --all."))
    else:
        headings = ("Budget", "Period (UTC)", "Calls", "Spent $", "Held $", "Left $", "Limit $")
        _print_table(headings, map(_balance_cells, balances[:limit]), text_columns=2)
        _advise(balances[:limit], more=len(balances) > len(balances[:limit]))


@budget.command()
@name_option
@click.option("--out", metavar="FILE", help="Write them all as a receipts file to fill in.")
@store_options
@json_option
def pending(name: str | None, out: str | None, store: StoreOptions, as_json: bool) -> None:
    """List reservations whose cost is not known, oldest first."""
    with store.open() as db:
        reservations = Ledger(db).pending(name)
        if out:
            write_table(out, [*_RECEIPT_COLUMNS, "cost_usd"], map(_receipt_cells, reservations))
            note(f"Fill in cost_usd, then run: decision budget reconcile {out}")
        elif as_json:
            print_json([asdict(each) | {"held_micros": each.held_micros} for each in reservations])
        elif shown := list(islice(reservations, SHOWN)):
            headings = ("Id", "Budget", "Made (UTC)", "Note", "Held $")
            _print_table(headings, map(_pending_cells, shown), text_columns=4)
            if more := sum(1 for _ in reservations):
                click.echo(f"And {more:,} more; --out FILE writes them all.")
        else:
            click.echo("No reservation is open.")


@budget.command("reconcile")
@click.argument("file")
@store_options
@json_option
def reconcile_command(file: str, store: StoreOptions, as_json: bool) -> None:
    """Settle reservations from a file of receipts.

    Exits with 1 if any is refused. FILE is CSV or JSON Lines with `id`, and `cost_usd` or
    `input_tokens` and `output_tokens`.
    """
    with store.open() as db:
        result = reconcile(Ledger(db), file)
    if as_json:
        refused = [refusal._asdict() for refusal in result.refused]
        print_json({"database": db.shown_url, **asdict(result), "refused": refused})
    else:
        for line, code in result.refused:
            click.echo(f"{file}, line {line}: {code}: {_EXPLANATIONS[code]}")
        click.echo(
            f"{result.settled:,} settled, {result.repeated:,} repeated, {result.blank:,} blank, "
            f"{len(result.refused):,} refused, in {db.shown_url}"
        )
    if result.refused:
        sys.exit(1)


@budget.command()
@click.argument("name", required=False)
@store_options
@json_option
def unblock(name: str | None, store: StoreOptions, as_json: bool) -> None:
    """Let a budget be used again after an overrun. NAME may be left out if only one is blocked."""
    with store.open() as db:
        ledger = Ledger(db)
        name = name or _the_blocked_one(ledger)
        if not ledger.balances(name, past=True, limit=1):
            raise InputError(f"no budget named {name!r} in {db.shown_url}; see `decision budget`")
        lifted = ledger.unblock(name)
    if as_json:
        print_json({"database": db.shown_url, "name": name, "unblocked": lifted})
    else:
        click.echo(f"{name} {'is unblocked' if lifted else 'was not blocked'} in {db.shown_url}")


def _the_blocked_one(ledger: Ledger) -> str:
    names = [balance.name for balance in ledger.balances(limit=2) if balance.blocked]
    if len(names) != 1:
        found = "several budgets are blocked; name one" if names else "no budget is blocked"
        raise InputError(f"{found} (see `decision budget`)")
    return names[0]


def _advise(balances: Sequence[Balance], more: bool) -> None:
    if more:
        click.echo("There are more; --all shows them.")
    if any(balance.held_micros for balance in balances):
        click.echo("Held is for calls whose cost is not known: decision budget pending")
    for balance in balances:
        if balance.blocked:
            click.echo(
                f"{balance.name} is blocked (BUDGET_OVERRUN): a call cost more than was reserved. "
                "Find out why, then run: decision budget unblock NAME"
            )


def _dollars(micros: int | None) -> str:
    if micros is None:
        return "unlimited"
    whole, _, fraction = f"{to_usd(micros):,.6f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"


def _balance_cells(balance: Balance) -> list[str]:
    money = (balance.spent_micros, balance.held_micros, balance.left_micros, balance.limit_micros)
    return [balance.name, balance.period or "total", f"{balance.calls:,}", *map(_dollars, money)]


def _pending_cells(each: Reservation) -> list[str]:
    made = f"{each.created_at:%Y-%m-%d %H:%M}"
    return [each.id, each.budget, made, each.note or "", _dollars(each.held_micros)]


def _receipt_cells(each: Reservation) -> list[Any]:
    known = [getattr(each, column) for column in _RECEIPT_COLUMNS[:-1]]
    return [*known, f"{to_usd(each.held_micros):f}", None]


def _print_table(headings: Sequence[str], rows: Iterable[list[str]], text_columns: int) -> None:
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < text_columns else "right")
    for row in rows:
        table.add_row(*row)
    # Ids and names are copied from here, so none is cut or folded to fit the terminal.
    screen = console()
    screen.width = 1000
    screen.print(table)
