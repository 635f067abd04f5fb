"""A real layer whose provider says what each call tells it to."""

from itertools import count

from click.testing import CliRunner

from decision import Choice, Proposal, Usage
from decision.cli.main import main

NAME = "ROUTING"
TEAMS = Choice("Which team?", ["billing", "tech", "sales"])


# Its baseline has one answer, which a candidate that wins gives up altogether.
_DEFAULTS = {"provider": "told", "queue_capacity": 50_000, "costs": "equal"}


def told(request):
    facts = request.facts
    if facts["answer"] == "raise":
        raise RuntimeError
    if facts["answer"] is None:
        return None
    usage = Usage(model=facts.get("model"), cost_micros=facts.get("cost"))
    return Proposal(facts["answer"], facts.get("confidence", 1.0), usage=usage)


def cli(*arguments):
    return CliRunner().invoke(main, [str(one) for one in arguments], catch_exceptions=False)


class Desk:
    """Calls have the baseline `billing`, unless they say otherwise, and subjects that count up."""

    def __init__(self, make_layer, *, name=NAME, question=TEAMS, version=None, **settings):
        self.layer = make_layer(providers={"told": told}, **_DEFAULTS | settings)
        self.scenario = self.layer.scenario(name, question, version=version)
        self.name, self.db = name, self.layer.database
        self._subjects = count()
        assert self.layer.ready()
        self.flush()

    def send(self, n, answer="billing", *, truth=None, sampled=False, baseline="billing", **given):
        workspace, subject = given.pop("workspace", "default"), given.pop("subject", None)
        decisions = [
            self.scenario.decide(
                baseline,
                facts={"answer": answer, **given},
                subject=next(self._subjects) if subject is None else subject,
                workspace=workspace,
            )
            for _ in range(n)
        ]
        if truth is not None:
            self.flush()
            for decision in decisions:
                self.scenario.label(truth, id=decision.id, sampled=sampled)
        return decisions

    def wins(self, n, **given):
        return self.send(n, "tech", truth="tech", **given)

    def losses(self, n, **given):
        return self.send(n, "tech", truth="billing", **given)

    def earn_a_pass(self, **given):
        self.send(160, **given)
        self.wins(40, **given)
        self.flush()

    def flush(self):
        assert self.layer.flush()

    def report(self, **options):
        self.flush()
        return self.layer.report(self.name, **options)

    def cli(self, *arguments):
        self.flush()
        return cli(*arguments, "--database-url", self.layer.settings.database_url)
