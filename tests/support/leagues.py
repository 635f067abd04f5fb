"""A scenario whose candidates each answer what a call tells them to."""

from itertools import count, islice
from random import Random

from decision import Proposal, Usage
from decision.evidence.review import review_queue
from decision.store import catalog
from tests.support.trials import NAME, TEAMS, cli


def answering(name):
    def rule(request):
        answer = request.facts.get(name, request.baseline)
        cost = request.facts.get(f"{name}_cost")
        return Proposal(answer, 1.0, usage=cost and Usage(cost_micros=cost))

    return rule


class League:
    """The baseline is `billing`. A candidate that is told nothing agrees with it."""

    def __init__(self, make_layer, names=("v2", "v3"), *, main="main", question=TEAMS, **settings):
        self.layer = make_layer(**{"costs": "equal"} | settings)
        others = {name: answering(name) for name in names}
        self.scenario = self.layer.scenario(
            NAME, question, rule=answering(main), challengers=others
        )
        self.db, self.truths, self._subjects = self.layer.database, {}, count()
        assert self.layer.ready()

    def send(self, n, truth="billing", *, baseline="billing", subject=None, **answers):
        made = [
            self.scenario.decide(
                baseline, facts=answers, subject=subject or f"s{next(self._subjects)}"
            )
            for _ in range(n)
        ]
        self.truths |= {one.id: truth for one in made}
        return made

    def label(self, ids=None, **options):
        for id_ in self.truths if ids is None else ids:
            self.scenario.label(self.truths[id_.partition(".")[0]], id=id_, **options)
        assert self.layer.flush()

    def declared(self, name="main"):
        assert self.layer.flush()
        return catalog.named(self.db, NAME, name)

    def draw(self, size, name="main", *, seed=1, **options):
        queue = review_queue(self.db, self.declared(name), random=Random(seed), **options)
        return [one.id for one in islice(queue, size)]

    def report(self, name=None, **options):
        assert self.layer.flush()
        return self.layer.report(NAME, candidate=name, **options)

    def records(self):
        assert self.layer.flush()
        return list(self.layer.records(NAME))

    def cli(self, *arguments):
        assert self.layer.flush()
        return cli(*arguments, "--database-url", self.layer.settings.database_url)
