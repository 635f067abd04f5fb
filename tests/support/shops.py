"""A real layer with a KPI, whose new logic shows an offer wherever a call says so."""

from random import Random

from decision import Boolean
from tests.support.layers import MovableClock
from tests.support.trials import cli

NAME = "OFFER"
CONVERTED = {"low": 0, "high": 1, "better": "higher", "within-days": 0}


def offers(request):
    if request.facts.get("fail"):
        raise RuntimeError
    return request.facts["offer"]


class Shop:
    """The baseline shows no offer. Its clock starts `days_ago`."""

    def __init__(self, make_layer, *, within_days=0, days_ago=0, rule=offers, **settings):
        self.time = MovableClock()
        self.time.skip(days=-days_ago)
        kpis = {"converted": CONVERTED | {"within-days": within_days}}
        self.layer = make_layer(clock=self.time.clock, **{"kpis": kpis} | settings)
        self.scenario = self.layer.scenario(NAME, Boolean("Show the offer?"), rule=rule)
        self.db, self.random, self.units = self.layer.database, Random(1), 0
        assert self.layer.ready()

    def visit(self, unit, offer=True, **given):
        facts = {"offer": offer, "fail": given.pop("fail", False)}
        return self.scenario.decide(False, facts=facts, unit=unit, **given)

    def visitors(self, n, offer=True, **given):
        """New units, each with whether it was shown the offer."""
        first, self.units = self.units, self.units + n
        return {unit: self.visit(unit, offer, **given).value for unit in range(first, self.units)}

    def converting(self, shown, served, control):
        return [u for u, on in shown.items() if self.random.random() < (served if on else control)]

    def sell(self, n, served, control, **given):
        for unit in self.converting(self.visitors(n, **given), served, control):
            self.scenario.track("converted", 1, unit=unit)

    def skip(self, **time):
        assert self.layer.flush()
        self.time.skip(**time)
        assert self.layer.ready()

    def report(self, **options):
        assert self.layer.flush()
        return self.layer.report(NAME, **options)

    def kpi(self, name="converted", **options):
        return self.report(**options).kpis[name]

    def cli(self, *arguments):
        assert self.layer.flush()
        return cli(*arguments, "--database-url", self.layer.settings.database_url)
