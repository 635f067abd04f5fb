"""A real layer that decides on payments, with a clock that the test moves."""

import random
from itertools import count, islice

from decision import Boolean, Proposal
from decision.core.clock import Clock
from decision.evidence.review import review_queue
from decision.store import catalog
from tests.support.trials import cli

NAME = "PAYMENT"
APPROVE = Boolean("Approve?")
COSTS = {False: {True: 5}}
STAKE = {"fact": "amount", "max": 1000}


def told(request):
    return Proposal(request.facts["new"], request.facts.get("sure", 1.0))


class Till:
    def __init__(self, make_layer, question=APPROVE, *, tick=0.0, now=1_800_000_000.0, **settings):
        self._make_layer, self._question, self._settings = make_layer, question, settings
        self.now, self.tick, self.truth, self._numbers = now, tick, {}, count()
        self.layer = None
        self.restart()

    def restart(self, **settings):
        """As a process whose configuration has these keys changed. `...` leaves one out."""
        if self.layer:
            self.flush()
            self.layer.close()
        self._settings = {k: v for k, v in (self._settings | settings).items() if v is not ...}
        self.layer = self._make_layer(clock=Clock(lambda: self.now), **self._settings)
        self.scenario = self.layer.scenario(NAME, self._question, rule=told)
        assert self.layer.ready()

    def send(self, n, old, new, truth=None, *, label=True, unit=None, workspace="default", **facts):
        ids = []
        for _ in range(n):
            self.now += self.tick
            about = {"subject": next(self._numbers), "unit": unit, "workspace": workspace}
            ids.append(self.scenario.decide(old, facts={"new": new, **facts}, **about).id)
            self.truth[ids[-1]] = truth
            if label and truth is not None:
                self.scenario.label(truth, id=ids[-1])
        return ids

    def never_block(self, times=1, **given):
        """Of 1,000 payments the baseline blocks 100: 70 wrongly, and 30 that are fraud."""
        for _ in range(10 * times):
            self.send(90, True, True, **given)
            self.send(7, False, True, True, **given)
            self.send(3, False, True, False, **given)

    def review(self, size, seed=0):
        self.flush()
        db, clock = self.layer.database, Clock(lambda: self.now)
        queue = review_queue(db, catalog.current(db, NAME), random=random.Random(seed), clock=clock)
        ids = [one.id for one in islice(queue, size)]
        for id_ in ids:
            self.scenario.label(self.truth[id_], id=id_)
        return ids

    def flush(self):
        assert self.layer.flush(60)

    def report(self):
        self.flush()
        self.now += 0.001
        return self.layer.report(NAME, workspace=None)

    def cli(self, *arguments):
        self.flush()
        return cli(*arguments, "--database-url", self.layer.settings.database_url)
