"""`decision demo`: one candidate passes, one is refused and fixed, and a bug is found."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import Any

import click
from prometheus_client import CollectorRegistry

from decision.cli import demo_prices, demo_ramp, demo_shop
from decision.cli.backtesting import Backtester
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
from decision.core.settings import Capture, Policy, Settings
from decision.core.vocabulary import Mode
from decision.evidence.report import build_report
from decision.evidence.weak_spots import can_search, weak_spots
from decision.evidence.wording import points
from decision.rollout.audit import trail
from decision.rollout.commands import RolloutRefusedError
from decision.rollout.ramp import AUTOPILOT
from decision.rollout.report import StatedReport, stated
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
    settings = Settings(
        timeout_ms=10_000,
        store_timeout_ms=10_000,
        segments=("plan",),
        ramp=demo_ramp.POLICY,
        scenario_policies={demo_shop.REFUNDS: Policy(capture=Capture(rest=1))},
    )
    with scratch_store(store.database_url) as (url, db):
        if catalog.scenarios(db):
            raise InputError(f"the demo needs an empty store, and {db.shown_url} is in use")
        with (
            Forced(settings=settings, database_url=url, lossless=True),
            _new_layer() as layer,
        ):
            reports = _Story(layer, quiet=as_json).tell()
            if as_json:
                print_json(reports)
            if serving:
                # With the layer still open, so that it obeys what is done in the dashboard.
                serve(db, port=port)
            elif not as_json:
                click.echo(_NEXT)


def _new_layer() -> DecisionLayer:
    return DecisionLayer({}, registry=CollectorRegistry())


class _Story:
    def __init__(self, layer: DecisionLayer, *, quiet: bool) -> None:
        self._layer = layer
        self._random = Random(1)
        self._out = console()
        self._out.quiet = quiet

    def tell(self) -> dict[str, dict[str, Any]]:
        """Each scenario's report. That of the refused one has the `fix` too."""
        self._say(
            "A shop tries new logic for three judgments. All traffic and labels are generated."
        )
        self._begin("1. Ticket routing")
        routing = self._try(demo_shop.routing_on(self._layer), demo_shop.tickets(Random(2)))
        self._show(routing)
        self._begin("2. Refund approval")
        requests = demo_shop.refund_requests(Random(3))
        with _new_layer() as first_deploy:
            refused = self._try(
                demo_shop.refunds_on(first_deploy, demo_shop.by_amount_alone), requests
            )
        self._show(refused)
        self._begin("3. Refund approval, fixed")
        approve = demo_shop.refunds_on(self._layer, demo_shop.by_amount_and_history)
        fix = self._fix(refused, approve, requests)
        self._begin("4. A refactor of the price function")
        self._show(price := self._refactor())
        self._begin("5. The fixed refund rule climbs by itself")
        for line in demo_ramp.climb(approve, requests):
            self._say(line)
        fix["ramp"] = [one for one in trail(self._layer.database) if one.who == AUTOPILOT][::-1]
        reports = {report.scenario: dict(report) for report in (routing, refused, price)}
        reports[refused.scenario]["fix"] = fix
        return reports

    def _fix(
        self, refused: StatedReport, approve: Any, traffic: Iterator[demo_shop.Call]
    ) -> dict[str, Any]:
        db, spots = self._layer.database, None
        if can_search():
            spots = weak_spots(db, catalog.current(db, refused.scenario, refused.version)).spots
            for spot in spots:
                self._say(
                    f"Find     decision weak-spots names where it loses, {spot.losses} to "
                    f"{spot.wins}: {spot.when}"
                )
        else:
            self._say(
                "Find     Left out: decision weak-spots would name where it loses, and needs "
                'scikit-learn. To see it, install decision with the "local" extra.'
            )
        self._say("Fix      The rule now refuses a customer with more than 2 recent refunds.")
        plan = approve.scenario._handle.plan
        run = Backtester(db, plan, plan.candidates[0])
        deque(run.run(), 0)
        tested = run.result()
        self._say(
            f"Test     decision backtest runs it on the {tested.cases:,} stored cases: "
            f"{tested.fixed} fixed, {tested.broken} broken, {points(tested.gain)} points. "
            "A PASS takes fresh traffic."
        )
        return {"weak_spots": spots, "backtest": tested, "report": self._try(approve, traffic)}

    def _refactor(self) -> StatedReport:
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
        return seen

    def _try(self, call: Any, traffic: Iterator[demo_shop.Call]) -> StatedReport:
        scenario = call.scenario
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
        changed = [
            record.id
            for record in scenario.layer.records(scenario)
            if record.changed and record.id in truth
        ]
        drawn = self._random.sample(changed, min(_LABELS, len(changed)))
        for id in drawn:
            scenario.label(truth[id], id=id, sampled=True)
        seen = self._report(scenario)
        self._say(
            f"Label    Of {seen.changed:,} differences, {len(drawn)} were drawn at random. The "
            f"candidate was right in {seen.wins}, the legacy code in {seen.losses}: {seen.verdict}."
        )
        self._roll_out(scenario, call, traffic)
        return self._report(scenario)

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
        scenario.layer.flush(timeout=120)
        db, version = scenario.layer.database, scenario.evidence_version
        return stated(db, build_report(db, scenario.name, version=version, only_version=True))

    def _begin(self, title: str) -> None:
        self._out.print()
        self._out.rule(title, align="left")

    def _show(self, report: StatedReport) -> None:
        if not self._out.quiet:
            self._out.print()
            print_report(report, as_json=False)

    def _say(self, sentence: str) -> None:
        self._out.print(sentence, soft_wrap=True)
