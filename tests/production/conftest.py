from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from decision import Choice
from decision.store.db import engines
from tests.support.proxy import Proxy


@pytest.fixture
def short_waits(monkeypatch):
    """The store gives up on a connection or a lock after 2 s, and a server on a client after 3."""
    begin = engines.BEGIN["postgresql"].replace(str(engines.ABANDONED_S), "3")
    monkeypatch.setitem(engines.BEGIN, "postgresql", begin)
    monkeypatch.setattr(engines, "ABANDONED_S", 3)
    monkeypatch.setattr(engines, "WAIT_S", 2)


@pytest.fixture
def proxy(database_url):
    with Proxy(database_url) as started:
        yield started


@pytest.fixture
def host(make_layer):
    """Builds a ready layer with a SHADOW and an ACTIVE scenario, whose provider says "new"."""
    built = []

    def build(url, provider=lambda request: "new", **settings):
        registry, question = CollectorRegistry(), Choice("Which way?", ["old", "new"])
        layer = make_layer(
            {"database_url": url, "provider": "own", "scenarios": {"LIVE": "ACTIVE"}} | settings,
            providers={"own": provider},
            registry=registry,
        )
        shadow, active = layer.scenario("TRIAL", question), layer.scenario("LIVE", question)
        built.append(layer)
        assert layer.ready(60)

        def total(name):
            families = registry.collect()
            return sum(s.value for family in families for s in family.samples if s.name == name)

        return SimpleNamespace(layer=layer, shadow=shadow, active=active, total=total)

    yield build
    for layer in built:
        layer.close(timeout=2)
