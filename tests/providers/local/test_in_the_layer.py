import json
import os
import shutil
import subprocess
import sys

import pytest

from decision import Reason
from decision.core.errors import ConfigError
from decision.providers.contract import ProviderContract
from decision.providers.local import create
from tests.support.local_models import TEAM, public_model, tickets, trained
from tests.support.needs import ROOT, data_file

LEARNED = {"provider": "learned", "providers": {"learned": {"type": "local", "model": "model"}}}


class TestContract(ProviderContract):
    @pytest.fixture(
        autouse=True,
        params=[
            lambda index: ["billing", "tech"][index % 3 > 0],
            lambda index: index % 3 == 0,
            lambda index: 1 + index % 3,
            lambda index: 1 + index % 3 + index / 100,
        ],
        ids=["choice", "boolean", "levels", "amounts"],
    )
    def _model(self, request):
        facts = [{"plan": ["free", "pro"][i % 2], "label": request.param(i)} for i in range(90)]
        trained([row | more for row, more in zip(tickets(), facts, strict=True)])

    def make_provider(self, services):
        return create({"model": "model"}, services)


def test_configuration_alone_puts_the_model_behind_a_scenario(make_layer):
    provider, _ = trained([row | {"size": index % 7} for index, row in enumerate(tickets())])
    layer = make_layer(LEARNED, mode="ACTIVE")
    routing = layer.scenario("ROUTING", TEAM)
    assert layer.ready(timeout=20)
    assert routing.decide("sales", evidence="refund invoice", facts={"size": 2}).value == "billing"
    assert routing.decide("sales", evidence="refund invoice").value == "sales"
    assert [(r.reason, r.detail, r.provider_version) for r in layer.records("ROUTING")] == [
        (Reason.PROPOSED, None, provider.version),
        (Reason.UNAVAILABLE, "MISSING_FACT", provider.version),
    ]


def test_a_missing_model_is_an_error_at_start(make_layer):
    with pytest.raises(ConfigError, match=r"providers\.learned.*decision train"):
        make_layer(LEARNED).scenario("ROUTING", TEAM)


def test_replayed_against_the_keyword_router_it_earns_a_pass():
    shutil.copytree(public_model("clinc150")[1]["model"], "models/routing")
    command = [sys.executable, "-m", "decision", "replay", "examples.ticket_router:route"]
    command += [data_file("clinc150/test.csv"), "--config", ROOT / "config/local_model.yaml"]
    printed = subprocess.check_output(
        [*command, "--json"], env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    report = json.loads(printed)
    assert report["verdict"] == "PASS" and report["recorded"] == 5500
    assert report["gain"]["low"] > 0.1
