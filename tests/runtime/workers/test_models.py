import shutil

import pytest

from decision import ConfigError
from tests.support.layers import stored_records
from tests.support.local_models import tickets, trained
from tests.support.needs import module
from tests.support.workers import imported

SHOP = """
layer = new_layer(provider={provider!r}, providers=dict(
    learned=dict(type="local", model="model"),
    first=dict(type="cascade", steps=["learned"]),
), confidence_threshold=0)
scenario = layer.scenario("S", Choice("Which team?", ["billing", "tech", "sales"]))
"""


@pytest.fixture
def loaded(monkeypatch):
    """The models that this process loads, after it has trained one."""
    module("sklearn")
    trained(tickets())
    folder, models = module("decision.providers.local.folder"), []
    load = folder.load
    monkeypatch.setattr(folder, "load", lambda path: models.append(path) or load(path))
    return models


def ask(shop):
    return shop.scenario.decide("sales", evidence="refund invoice").value


def test_only_the_child_holds_a_model_until_it_is_rolled_out(in_children, loaded):
    shop = in_children(SHOP.format(provider="first"))
    assert ask(shop) == "sales"
    assert [one.effective for one in stored_records(shop.layer)] == ["billing"] and not loaded

    shop.scenario.rollout(100, force=True, reason="test")
    assert shop.layer.ready(120) and ask(shop) == "billing" and len(loaded) == 1

    shutil.copy("shop.py", "restarted.py")
    with imported("restarted"):
        assert len(loaded) == 2  # Before its first call.


def test_only_the_worker_holds_a_model(in_celery, broker, loaded):
    shop = in_celery(SHOP.format(provider="learned"))
    broker.start_worker()
    ask(shop)
    assert shop.layer.flush(120) and not loaded
    assert [one.effective for one in stored_records(shop.layer)] == ["billing"]


def test_a_model_that_was_replaced_since_the_start_is_never_served(in_children, loaded, caplog):
    shop = in_children(SHOP.format(provider="learned"))
    trained(tickets(seed=1))
    shop.scenario.rollout(100, force=True, reason="test")
    assert shop.layer.ready(120) and ask(shop) == "sales"
    assert "another model than at the start" in caplog.text


def test_a_damaged_model_still_shows_at_the_start(in_children, loaded, tmp_path):
    data = bytearray((path := tmp_path / "model/model.npz").read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(ConfigError, match="damaged"):
        in_children(SHOP.format(provider="learned"))
