"""A scenario with a challenger, each of which answers what a call tells it to."""

from collections import Counter
from itertools import count

from tests.support.trials import NAME, TEAMS, Desk


def first(request):
    return request.facts["main"]


def second(request):
    return request.facts["v2"]


class Contest(Desk):
    """The baseline is `billing`. Unless told otherwise, `main` says `tech` and `v2` `sales`."""

    def __init__(self, make_layer, *, rule=first, challengers=None, **settings):
        self.layer = make_layer(costs="equal", **settings)
        challengers = {"v2": second} if challengers is None else challengers
        self.scenario = self.layer.scenario(NAME, TEAMS, rule=rule, challengers=challengers)
        self.name, self.db, self._subjects = NAME, self.layer.database, count()
        assert self.layer.ready()
        self.flush()

    def play(self, n, main="tech", v2="sales", **given):
        return self.send(n, main=main, v2=v2, **given)

    def both_pass(self, better):
        """Each beats the legacy code, and the `better` one beats the other."""
        self.play(100, "billing", "billing")
        self.play(60, "tech", "tech", truth="tech")
        answers = {"main": "billing", "v2": "billing", better: "sales"}
        self.play(40, **answers, truth="sales")
        self.flush()

    def served(self, units=200, **given):
        """Who serves each of the same units."""
        who = {"billing": "legacy", "tech": "main", "sales": "v2"}
        return [who[self.play(1, subject=f"u{n}", **given)[0].value] for n in range(units)]

    def servers(self, **given):
        return set(Counter(self.served(30, **given)))
