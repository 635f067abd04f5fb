"""For the tests of a host that uses the layer, and of a provider of your own.

Under pytest, ask for the `decisions` fixture, which is a `Sandbox`.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

from decision.core import threads
from decision.core.errors import InputError
from decision.core.record import Record
from decision.core.request import Provider, Request
from decision.core.results import Result
from decision.core.settings import suggestion
from decision.core.vocabulary import FAULTS, Mode
from decision.providers.contract import ProviderContract, check_provider
from decision.runtime.api.layer import DecisionLayer
from decision.runtime.api.scenario import Scenario
from decision.runtime.setup.forced import Forced, open_layers
from decision.store.ledger.entries import Budget
from decision.store.rows import Recorded

__all__ = ["ProviderContract", "Sandbox", "ScriptedProvider", "check_provider"]

_SHOWN = 10
_SHOWN_CHARS = 2000


class ScriptedProvider:
    """Gives its answers in turn, then the last one again. An exception among them is raised.

    An answer is whatever a provider may return. `requests` holds what it was asked.
    """

    version = "scripted"

    def __init__(self, answer: object, *later: object) -> None:
        self.requests: list[Request] = []
        self._answers = (answer, *later)
        self._lock = threads.Lock()

    def __call__(self, request: Request) -> Any:
        with self._lock:
            answer = self._answers[min(len(self.requests), len(self._answers) - 1)]
            self.requests.append(request)
        if isinstance(answer, BaseException) or (
            isinstance(answer, type) and issubclass(answer, BaseException)
        ):
            raise answer
        return answer


class Sandbox:
    """While it is open, every layer runs on an empty store in memory, and a call returns only
    once it is recorded. That holds for layers built earlier too, such as a module's global.
    A paid provider is denied its budget.

    With `strict`, closing it raises `AssertionError` if the new logic disagreed or failed.
    """

    def __init__(
        self,
        *,
        mode: Mode | str | None = Mode.SHADOW,
        providers: Mapping[str, Provider] | None = None,
        strict: bool = False,
    ) -> None:
        self.strict = strict
        self._mode = None if mode is None else Mode(mode)
        self._providers = dict(providers or {})
        self._disagreements: list[str] = []
        self._open = ExitStack()

    def __enter__(self) -> Self:
        self._restart()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._open.close()
        if kind is None:
            self.check()

    def set_mode(self, mode: Mode | str | None) -> None:
        """For every scenario; `None` is what the host configured. Empties the store."""
        self._mode = None if mode is None else Mode(mode)
        self._restart()

    def script(self, scenario: Scenario[Any] | str, *answers: object) -> ScriptedProvider:
        """Puts a `ScriptedProvider` in place of the scenario's own. Empties the store."""
        provider = ScriptedProvider(*answers)
        self._providers[scenario if isinstance(scenario, str) else scenario.name] = provider
        self._restart()
        return provider

    def records(self, scenario: Scenario[Any] | str) -> list[Record]:
        """The scenario's records in all workspaces, oldest first, with outcomes and labels."""
        records: list[Record] = []
        for layer in _layers_of(scenario):
            layer.flush()
            records += layer.records(scenario, workspace=None)
        return sorted(records, key=lambda record: record.created_at)

    def check(self) -> None:
        """If strict, raises for the disagreements since the last check."""
        __tracebackhide__ = True
        found, self._disagreements = self._disagreements, []
        if self.strict and found:
            heading = f"the new logic disagreed or failed in {len(found)} decision(s):"
            raise AssertionError("\n  ".join([heading, *found[:_SHOWN]]))

    def _restart(self) -> None:
        self._open.close()
        forced = Forced(
            database_url="sqlite://",
            mode=self._mode,
            inline=True,
            lossless=True,
            providers=dict(self._providers),
            observer=self._observe,
            cap=Budget("sandbox", 0),
            refused=self._refused,
            differed=self._differed,
        )
        self._open.enter_context(forced)

    def _refused(self, scenario: str, why: str) -> None:
        self._disagreements.append(f"{scenario}: INVALID_REQUEST, since {why}")

    def _differed(self, recorded: Recorded, old: Result, new: Result) -> None:
        record, paths = recorded.row, ", ".join(new.differences)
        subject = f", subject {record.subject}," if record.subject else ""
        self._disagreements.append(
            f"{record.scenario}{subject} differs at {paths}\n"
            f"    baseline:  {_shown(old)}\n    candidate: {_shown(new)}"
        )

    def _observe(self, recorded: Recorded) -> None:
        record, cell = recorded
        if cell.differences:
            return
        if cell.changed or cell.agreed is False or record.reason in FAULTS:
            shown = ("subject", "baseline", "proposed", "effective", "reason", "detail")
            parts = (f"{name} {value}" for name in shown if (value := getattr(record, name)))
            self._disagreements.append(f"{record.scenario}: {', '.join(parts)}")


def _shown(result: Result) -> str:
    """A test's own data, so it may be shown."""
    if result.error is not None:
        return f"raised {result.error.__name__ if result.own is None else repr(result.own)}"
    cls: Any = type(result.answer)
    plain = cls.__repr__ is object.__repr__ and hasattr(result.answer, "__dict__")
    try:
        return repr(vars(result.answer) if plain else result.answer)[:_SHOWN_CHARS]
    except Exception:
        return f"a {type(result.answer).__name__}"


def _layers_of(scenario: Scenario[Any] | str) -> list[DecisionLayer]:
    if isinstance(scenario, Scenario):
        return [scenario.layer]
    layers = [one.layer for one in open_layers]
    if found := [layer for layer in layers if scenario in layer.scenarios]:
        return found
    known = [name for layer in layers for name in layer.scenarios]
    raise InputError(f"no open layer declares {scenario!r}; {suggestion(scenario, known)}")
