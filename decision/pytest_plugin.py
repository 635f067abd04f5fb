"""The fixtures. pytest loads this in every run, so the layer is imported only when one is used."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from decision.runtime.api.layer import DecisionLayer
    from decision.testing import Sandbox

_SANDBOX = pytest.StashKey["Sandbox"]()


@pytest.fixture
def decisions(request: pytest.FixtureRequest) -> Iterator["Sandbox"]:
    """Every layer runs in SHADOW on an empty store in memory, and records before it returns."""
    from decision.testing import Sandbox

    with Sandbox() as sandbox:
        request.node.stash[_SANDBOX] = sandbox
        yield sandbox


@pytest.fixture
def strict_decisions(decisions: "Sandbox") -> "Sandbox":
    """As `decisions`, and the test fails if the new logic disagrees with the baseline or fails."""
    decisions.strict = True
    return decisions


@pytest.fixture
def decision_layer(decisions: "Sandbox") -> Iterator["DecisionLayer"]:
    """A new layer with default settings, inside `decisions`."""
    from prometheus_client import CollectorRegistry

    from decision.runtime.api.layer import DecisionLayer

    with DecisionLayer({}, registry=CollectorRegistry()) as layer:
        yield layer


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Makes a disagreement a failure of the test, not an error in its teardown."""
    __tracebackhide__ = True
    sandbox = item.stash.get(_SANDBOX, None)
    try:
        yield
    except BaseException:
        if sandbox:
            sandbox.strict = False  # One failure for one test.
        raise
    if sandbox:
        sandbox.check()
