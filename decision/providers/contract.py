"""What the layer expects of any provider, as tests that need no test framework.

class TestMine(ProviderContract):
    def make_provider(self, services):
        return create({"threshold": 3}, services)
"""

import asyncio
import copy
import inspect
import io
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import Any

from decision.core.clock import SYSTEM_CLOCK
from decision.core.codes import is_code
from decision.core.errors import ConfigError
from decision.core.questions import Boolean, Choice, Question, Score, finite_number
from decision.core.request import Decline, Proposal, Provider, Request, Usage
from decision.core.vocabulary import DECLINES, Reason
from decision.providers.services import Services
from decision.store.ledger import Ledger
from decision.store.schema import open_store

_TEXT = "I was charged twice and want a refund."
_SECRET = "zq7-private-zq7"
_AWKWARD = ("", " \n", "退款 استرداد 🙂", '"} {0} %s \\ <b>\x00', "long " * 4000)


class ProviderContract:
    """Subclass it under a name that your test runner collects, and write `make_provider`.

    Set `requests` to calls of your own if the provider answers none of these.
    """

    timeout_s: float = 30
    requests: Sequence[Request] = (
        Request(
            "CONTRACT",
            Choice("Which team takes this?", {"billing": "charges, refunds", "tech": "faults"}),
            "tech",
            {"plan": "pro"},
            _TEXT,
        ),
        Request("CONTRACT", Boolean("Is this about money?"), False, {"plan": "pro"}, _TEXT),
        Request("CONTRACT", Score("How urgent is this?", 1, 5), 1, {"plan": "pro"}, _TEXT),
    )

    def make_provider(self, services: Services) -> Provider:
        """A new provider. The ledger in `services` is an empty one that is thrown away."""
        raise NotImplementedError("a ProviderContract needs a make_provider method")

    def test_it_answers_legally_or_declines(self) -> None:
        results = [result for each in self.requests for result in self._results(each, [each])]
        answered = any(not _declined(result) for result in results)
        _require(answered, "declined every request; set `requests` to some that it answers")

    def test_it_takes_awkward_evidence_and_missing_facts(self) -> None:
        for request in self.requests:
            odd = [request._replace(evidence=text) for text in _AWKWARD]
            self._results(request, [*odd, request._replace(facts={})])

    def test_it_takes_calls_at_the_same_time(self) -> None:
        for request in self.requests:
            self._results(request, [request] * 4, together=True)

    def test_it_does_not_work_past_the_deadline(self) -> None:
        request = self.requests[0]
        with self._built() as (provider, runner):
            provider = _for_scenario(provider, request)
            started = time.monotonic()
            with suppress(TimeoutError):
                runner.run(_call(provider, request._replace(deadline=started)))
            late_s = time.monotonic() - started
        _require(late_s < self.timeout_s / 10, f"ran {late_s:.1f} s past the deadline")

    def test_its_version_is_short_and_the_same_each_time(self) -> None:
        versions = []
        for _ in range(2):
            with self._built() as (provider, _runner):
                versions.append(getattr(_for_scenario(provider, self.requests[0]), "version", None))
        first, second = versions
        short = first is None or (isinstance(first, str) and 0 < len(first) <= 128)
        _require(short, "has a version that is not a string of 1 to 128 characters")
        _require(first == second, "has another version each time that it is built")

    def test_no_text_reaches_a_log_or_a_stored_field(self) -> None:
        for request in self.requests:
            with _debug_log() as log:
                marked = request._replace(evidence=f"{request.evidence} {_SECRET}")
                [result] = self._results(request, [marked])
            _require(_SECRET not in log.getvalue(), "logged the evidence")
            stored = getattr(result, "detail", None), getattr(result, "usage", None)
            _require(_SECRET not in repr(stored), "put the evidence in a field that is stored")

    def _results(
        self, declared: Request, calls: list[Request], together: bool = False
    ) -> list[Any]:
        """Each call's result, checked, from a provider made for the declared question."""

        async def checked(provider: Provider, request: Request) -> Any:
            facts = copy.deepcopy(dict(request.facts))
            given = request._replace(facts=facts, deadline=time.monotonic() + self.timeout_s)
            result = await asyncio.wait_for(_call(provider, given), self.timeout_s)
            _require(repr(facts) == repr(dict(request.facts)), "changed the facts")
            _check(request.question, result)
            return result

        async def run(provider: Provider) -> list[Any]:
            if together:
                return await asyncio.gather(*(checked(provider, each) for each in calls))
            return [await checked(provider, each) for each in calls]

        with self._built() as (provider, runner):
            return runner.run(run(_for_scenario(provider, declared)))

    @contextmanager
    def _built(self) -> Iterator[tuple[Provider, asyncio.Runner]]:
        with (
            TemporaryDirectory() as folder,
            closing(open_store(f"sqlite:///{folder}/decision.db", create=True)) as db,
            asyncio.Runner() as runner,
        ):
            provider = self.make_provider(Services("contract", Ledger(db), SYSTEM_CLOCK))
            try:
                yield provider, runner
            finally:
                if inspect.iscoroutine(closed := getattr(provider, "close", lambda: None)()):
                    runner.run(closed)


def check_provider(provider: Provider, requests: Sequence[Request] | None = None) -> None:
    """Runs the whole contract on one provider, and leaves it open. Raises `AssertionError`."""

    class Contract(ProviderContract):
        @contextmanager
        def _built(self) -> Iterator[tuple[Provider, asyncio.Runner]]:
            yield provider, runner

    contract = Contract()
    contract.requests = requests or contract.requests
    with asyncio.Runner() as runner:
        for name in vars(ProviderContract):
            if name.startswith("test_"):
                getattr(contract, name)()


def _for_scenario(provider: Provider, request: Request) -> Provider:
    if not hasattr(provider, "for_scenario"):
        return provider
    try:
        bound: Provider = provider.for_scenario(request.question, None)
    except ConfigError:
        # Refusing a question at start is as good as declining it.
        return lambda request: Reason.UNAVAILABLE
    return bound


async def _call(provider: Provider, request: Request) -> Any:
    result = await asyncio.to_thread(provider, request)
    return await result if inspect.isawaitable(result) else result


def _declined(result: object) -> bool:
    return result is None or isinstance(result, Reason | Decline)


def _check(question: Question[Any], result: object) -> None:
    if isinstance(result, Reason):
        result = Decline(result)
    elif not isinstance(result, Decline | Proposal):
        result = Decline(Reason.ABSTAIN) if result is None else Proposal(result, 1)
    if isinstance(result, Decline):
        _require(result.reason in DECLINES, f"declined with {result.reason}, which is the layer's")
        coded = result.detail is None or is_code(result.detail)
        _require(coded, "gave a detail that is not a short code")
    else:
        _check_proposal(question, result)
    if result.usage is not None:
        _check_usage(result.usage)


def _check_proposal(question: Question[Any], proposal: Proposal) -> None:
    legal = question.accept(proposal.value) is not None
    _require(legal, f"gave {proposal.value!r}, which is no answer to {question!r}")
    _require(_is_share(proposal.confidence), "gave a confidence that is not from 0 to 1")
    if proposal.probabilities is not None:
        answers, shares = proposal.probabilities.keys(), proposal.probabilities.values()
        legal = all(question.accept(answer) is not None for answer in answers)
        _require(legal, "gave a probability for what is no answer")
        # Less than 1 leaves room for "none of these".
        sound = all(map(_is_share, shares)) and math.fsum(shares) <= 1.01
        _require(sound, "gave probabilities that are not from 0 to 1, or add up to more than 1")


def _check_usage(usage: Usage) -> None:
    counts = (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens, usage.cost_micros)
    whole = all(count is None or (type(count) is int and count >= 0) for count in counts)
    _require(whole, "gave usage that is not whole numbers from 0, or None for unknown")


def _is_share(value: object) -> bool:
    number = finite_number(value)
    return number is not None and 0 <= number <= 1


@contextmanager
def _debug_log() -> Iterator[io.StringIO]:
    handler, level = logging.StreamHandler(io.StringIO()), logging.root.level
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.DEBUG)
    try:
        yield handler.stream
    finally:
        logging.root.setLevel(level)
        logging.root.removeHandler(handler)


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(f"the provider {complaint}")
