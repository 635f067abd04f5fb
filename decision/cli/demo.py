"""`decision demo`: one candidate earns its rollout, one is refused, and a bug is found."""

from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import Any

import click
from prometheus_client import CollectorRegistry

from decision.cli import demo_prices, demo_shop
from decision.cli.common import (
    StoreOptions,
    console,
    json_option,
    print_json,
    scratch_store,
    serve_options,
    store_options,
)
from decision.cli.dashboard import serve
from decision.cli.report import print_report
from decision.core.errors import InputError
from decision.core.settings import Settings
from decision.core.vocabulary import Mode
from decision.rollout.commands import RolloutRefusedError
from decision.rollout.report import StatedReport
from decision.runtime.api.layer import DecisionLayer
from decision.runtime.api.scenario import Scenario
from decision.runtime.setup.forced import Forced
from decision.store import catalog

_CALLS = 4000
_ORDERS = 1000
_LABELS = 200
_NEXT = """
To see all this in the dashboard: decision demo --serve
To try your own function:         decision replay MODULE:FUNCTION FILE"""


@click.command()
@serve_options
@store_options
@json_option
def demo(serving: bool, port: int | None, store: StoreOptions, as_json: bool) -> None:
    """Run a small example backend under generated traffic, from shadow to rollout.

    It reads no configuration, and uses a throwaway store unless --database-url is given.
    """
    # Generous limits: a busy laptop must not change the story.
    settings = Settings(timeout_ms=10_000, store_timeout_ms=10_000, segments=("plan",))
    with scratch_store(store.database_url) as (url, db):
        if catalog.scenarios(db):
            raise InputError(f"the demo needs an empty store, and {db.shown_url} is in use")
        with (
            Forced(settings=settings, database_url=url, lossless=True),
            DecisionLayer({}, registry=CollectorRegistry()) as layer,
        ):
            reports = _Story(layer, quiet=as_json).tell()
            if as_json:
                print_json({report.scenario: report for report in reports})
            if serving:
                # With the layer still open, so that it obeys what is done in the dashboard.
                serve(db, port=port)
            elif not as_json:
                click.echo(_NEXT)


class _Story:
    def __init__(self, layer: DecisionLayer, *, quiet: bool) -> None:
        self._layer = layer
        self._random = Random(1)
        self._out = console()
        self._out.quiet = quiet

    def tell(self) -> list[StatedReport]:
        shop = demo_shop.Shop(self._layer)
        self._say(
            "A shop tries new logic for three judgments. All traffic and labels are generated."
        )
        tickets = demo_shop.tickets(Random(2))
        return [
            self._chapter("1. Ticket routing", shop.routing, shop.route, tickets),
            self._chapter(
                "2. Refund approval",
                shop.refunds,
                shop.approve,
                demo_shop.refund_requests(Random(3)),
            ),
            self._refactor("3. A refactor of the price function"),
        ]

    def _refactor(self, title: str) -> StatedReport:
        self._out.print()
        self._out.rule(title, align="left")
        price = self._layer.compare(demo_prices.new_price, subject="order_id")(demo_prices.price)
        for order_id, cart in enumerate(islice(demo_prices.carts(Random(4)), _ORDERS), 1):
            price(order_id, cart)
        seen = self._report(price.scenario)
        found = seen.differences[0]
        self._say(
            f"Shadow   {seen.eligible:,} calls got the legacy quote. With no labels, the rewrite's "
            f"bug is found by its path: {found.count} differ at {found.path}, as order "
            f"{found.subjects[0]} does: {seen.verdict}."
        )
        if not self._out.quiet:
            self._out.print()
            print_report(seen, as_json=False)
        return seen

    def _chapter(
        self, title: str, scenario: Scenario[Any], call: Any, traffic: Iterator[demo_shop.Call]
    ) -> StatedReport:
        self._out.print()
        self._out.rule(title, align="left")
        truth = {}
        for arguments, right in islice(traffic, _CALLS):
            decision = call.decide(**arguments)
            decision.applied()
            truth[decision.id] = right
        seen = self._report(scenario)
        self._say(
            f"Shadow   {seen.eligible:,} calls got the legacy answer. The candidate agreed on "
            f"{seen.agreement:.0%}, which proves nothing: {seen.verdict}."
        )
        changed = [record.id for record in self._layer.records(scenario) if record.changed]
        drawn = self._random.sample(changed, min(_LABELS, len(changed)))
        for id in drawn:
            scenario.label(truth[id], id=id, sampled=True)
        seen = self._report(scenario)
        self._say(
            f"Label    Of {seen.changed:,} differences, {len(drawn)} were drawn at random. The "
            f"candidate was right in {seen.wins}, the legacy code in {seen.losses}: {seen.verdict}."
        )
        self._roll_out(scenario, call, traffic)
        seen = self._report(scenario)
        if not self._out.quiet:
            self._out.print()
            print_report(seen, as_json=False)
        return seen

    def _roll_out(
        self, scenario: Scenario[Any], call: Any, traffic: Iterator[demo_shop.Call]
    ) -> None:
        try:
            scenario.rollout(25, reason="the demo asks for it")
        except RolloutRefusedError:
            self._say("Rollout  Refused, since there is no PASS. No customer saw the candidate.")
            return
        decisions = [call.decide(**arguments) for arguments, _ in islice(traffic, 400)]
        for decision in decisions:
            decision.applied()
        active = sum(decision.mode is Mode.ACTIVE for decision in decisions)
        self._say(
            f"Rollout  To 25%, with no deploy: it served {active} of {len(decisions)} new calls."
        )

    def _report(self, scenario: Scenario[Any]) -> StatedReport:
        self._layer.flush(timeout=120)
        return self._layer.report(scenario)

    def _say(self, sentence: str) -> None:
        self._out.print(sentence, soft_wrap=True)
