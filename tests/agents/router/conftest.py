from dataclasses import dataclass

import pytest

from decision.agents.router import SCENARIO, Call, ModelRouter, RouterError, Verification
from tests.support.openai_mock import MockServer, completion, usage
from tests.support.routes import routes, said
from tests.support.scenarios import layer_answering, stored


@pytest.fixture
def server():
    with MockServer(completion("done", usage=usage(100, 10))) as mock:
        yield mock


@dataclass
class Host:
    """A router with one task, and short ways to use them."""

    layer: object
    router: ModelRouter
    task: object
    asked: list
    steps: int = 0

    def route(self, messages=None, *, model="large", pinned=False, step=None, **call):
        self.steps += 1
        call = Call(messages or said(), step=self.steps if step is None else step, **call)
        return self.router.route(self.task, call, model=model, pinned=pinned)

    def send(self, *arguments, **options):
        routed = self.route(*arguments, **options)
        self.router.complete(routed)
        return routed

    def refusal(self, *arguments, **options):
        with pytest.raises(RouterError) as caught:
            self.send(*arguments, **options)
        return caught.value.code

    def fail(self, *attempts):
        events = [Verification(f"event-{attempt}", attempt, False) for attempt in attempts]
        return [self.router.verified(self.task, event) for event in events]

    @property
    def money(self):
        balance = self.router.spending(self.task)
        return balance.spent_micros, balance.held_micros

    @property
    def notes(self):
        return [reservation.note for reservation in self.layer.services.ledger.pending()]

    @property
    def outcomes(self):
        return [(r.outcome, r.outcome_value) for r in stored(self.layer, SCENARIO)]


@pytest.fixture
def make_host(make_layer, server):
    routers = []

    def make(answer="economy", mode="ACTIVE", *, task=None, layer=None, url=None, **settings):
        built, asked = layer_answering(make_layer, answer, mode, **(layer or {}))
        router = ModelRouter(built, routes(url or server.base_url, **settings))
        routers.append(router)
        started = router.start(
            **{"task_id": "t", "goal": "Fix it", "language": "en"} | (task or {})
        )
        return Host(built, router, started, asked)

    yield make
    for router in routers:
        router.close()
