import logging
import subprocess
import sys
import time
import uuid

import pytest

from decision import Boolean, Decline, Proposal, Reason, Request, Usage
from decision.providers import jev, llm, openai_decisions, rule
from decision.providers.contract import ProviderContract, check_provider
from tests.support import vendors
from tests.support.needs import module
from tests.support.openai_mock import MockServer

PAID = {"send": ["evidence", "plan"], "price": {"input": 1, "output": 4}, "budget": {"usd": 1}}
SPAM = [Request("SPAM", Boolean("Spam?"), False, {"tags": ["new"]}, "Buy now")]


class TestLlm(ProviderContract):
    @pytest.fixture(autouse=True)
    def _server(self):
        with MockServer() as self.server:
            yield

    def make_provider(self, services):
        return llm.create(PAID | {"base-url": self.server.base_url, "model": "m"}, services)


class TestLlmThatAdapts(TestLlm):
    @pytest.fixture(autouse=True)
    def _server(self):
        with MockServer(vendors.openai_reasoning) as self.server:
            yield


class TestOpenAiDecisions(ProviderContract):
    @pytest.fixture(autouse=True)
    def _server(self, decisions_sdk):
        with MockServer(vendors.decisions) as self.server:
            yield

    def make_provider(self, services):
        return openai_decisions.create(PAID | {"base-url": self.server.base_url}, services)


class TestJev(ProviderContract):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _server(cls):
        with module("jevcompat.mock").Running() as cls.server:
            yield

    def make_provider(self, services):
        return jev.create(PAID | {"base-url": self.server.url}, services)


class TestRuleTable(ProviderContract):
    def make_provider(self, services):
        when = "plan == 'pro' and 'refund' in lower(evidence)"
        return rule.create({"rules": [{"when": when, "then": "billing"}]}, services)


class TestRuleFunction(ProviderContract):
    def make_provider(self, services):
        def keep_for_pro(request):
            return request.baseline if request.facts.get("plan") == "pro" else None

        return rule.create({}, services).for_scenario(self.requests[0].question, keep_for_pro)


def test_a_plain_function_and_a_coroutine_pass():
    async def later(request):
        return Proposal(True, 0.7, probabilities={True: 0.7, False: 0.3})

    check_provider(lambda request: "Buy" in request.evidence, SPAM)
    check_provider(later, SPAM)


@pytest.mark.parametrize(
    ("provider", "complaint"),
    [
        (lambda request: None, "declined every request"),
        (lambda request: 1, "no answer"),
        (lambda request: Proposal(True, float("nan")), "confidence"),
        (lambda request: Proposal(True, 1, probabilities={"yes": 1}), "what is no answer"),
        (lambda request: Proposal(True, 1, probabilities={True: 1, False: 1}), "more than 1"),
        (lambda request: Proposal(True, 1, usage=Usage(cost_micros=0.5)), "usage"),
        (lambda request: Reason.TIMEOUT, "the layer's"),
        (lambda request: Decline(Reason.ABSTAIN, "I was not sure"), "short code"),
        (lambda request: request.facts.get("tags", []).append(1) or True, "changed the facts"),
        (lambda request: logging.debug(request.evidence) or True, "logged the evidence"),
        (lambda request: Proposal(True, 1, usage=Usage(model=request.evidence)), "is stored"),
    ],
)
def test_a_provider_that_breaks_the_contract_is_told_how(provider, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_provider(provider, SPAM)


def test_a_provider_that_trips_on_empty_evidence_fails():
    with pytest.raises(IndexError):
        check_provider(lambda request: request.evidence[0] == "B", SPAM)


def test_a_changing_version_and_an_ignored_deadline_fail():
    class Careless(ProviderContract):
        timeout_s = 0.1

        def make_provider(self, services):
            def provider(request):
                time.sleep(0.05)

            provider.version = uuid.uuid4().hex
            return provider

    with pytest.raises(AssertionError, match="another version"):
        Careless().test_its_version_is_short_and_the_same_each_time()
    with pytest.raises(AssertionError, match="past the deadline"):
        Careless().test_it_does_not_work_past_the_deadline()


def test_the_suite_needs_no_test_framework():
    script = "import sys, decision.providers.contract; assert 'pytest' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
