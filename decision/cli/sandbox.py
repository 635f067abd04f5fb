"""Runs the host's own layers in SHADOW on another store, with a limit on what they spend."""

from collections.abc import Iterable
from uuid import uuid4

import click

from decision.cli.common import NumberRange, StoreOptions
from decision.core.errors import InputError
from decision.core.pricing import to_micro_usd
from decision.core.vocabulary import Mode
from decision.runtime.setup.forced import Forced
from decision.runtime.setup.plan import Candidate
from decision.store.ledger.entries import Budget

_MOST_USD = 1_000_000

max_usd_option = click.option(
    "--max-usd",
    type=NumberRange(0, _MOST_USD, min_open=True),
    help="The most that a paid provider may spend.",
)


def sandbox(store: StoreOptions, url: str, max_usd: float | None) -> Forced:
    settings = store.settings() if store.config or store.section else None
    cap = Budget(f"replay:{uuid4().hex[:12]}", to_micro_usd(max_usd or 0))
    return Forced(settings=settings, database_url=url, mode=Mode.SHADOW, lossless=True, cap=cap)


def check_spending(scenario: str, candidates: Iterable[Candidate], max_usd: float | None) -> None:
    for provider in (one.provider for one in candidates):
        if getattr(provider, "paid", False):
            if max_usd is None:
                raise InputError(f"{scenario} uses a paid provider; limit the bill with --max-usd")
            if getattr(provider, "price", True) is None:
                raise InputError(f"--max-usd cannot limit {scenario}'s provider; give it a price")
