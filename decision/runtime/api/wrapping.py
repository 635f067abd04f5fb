"""The function that stands in for a legacy one."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from types import FunctionType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from decision.core.errors import ConfigError
from decision.core.vocabulary import Mode
from decision.runtime.api.binding import Binder, is_method
from decision.runtime.serving.decision import Decision
from decision.runtime.serving.intake import Intake, Taken
from decision.runtime.threads.waiting import run_awaiting, run_blocking

if TYPE_CHECKING:
    from decision.runtime.api.scenario import Scenario

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
D_co = TypeVar("D_co", covariant=True)
Later = Coroutine[Any, Any, R]


class Wrapped(Protocol[P, R_co, D_co]):
    """The legacy function's signature, and `decide`, which returns the whole `Decision`."""

    __name__: str

    @property
    def scenario(self) -> "Scenario[Any]": ...

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def decide(self, *args: P.args, **kwargs: P.kwargs) -> D_co: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...

    @overload
    def __get__(
        self: "Wrapped[Concatenate[Any, Q], R_co, D_co]",
        instance: object,
        owner: type | None = None,
        /,
    ) -> "Wrapped[Q, R_co, D_co]": ...


class Decorator(Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Later[R]], /
    ) -> Wrapped[P, Later[R], Later[Decision[R]]]: ...

    @overload
    def __call__(self, function: Callable[P, R], /) -> Wrapped[P, R, Decision[R]]: ...


def wrap(scenario: "Scenario[Any]", function: Callable[..., Any], bind: Binder) -> Any:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(
            f"{scenario.name}: wrap a function that returns its answer, not a generator"
        )

    is_inside = scenario._definition.inside.get

    def take(args: Any, kwargs: Any) -> tuple[Intake, Taken, object] | None:
        """The snapshot and the unit, from before the legacy function runs. `None` in OFF."""
        intake = scenario._intake
        if intake is None or not intake.here[0]:
            intake = scenario._attach()
        if intake is None or intake.off or is_inside():
            return None
        try:
            facts, size, evidence, subject, workspace, unit = bind(*args, **kwargs)
        except Exception as error:
            return intake, intake.refuse(error), None
        taken = intake.take(facts, evidence, subject, workspace, size)
        return intake, taken, subject if unit is None else unit

    make = _async_pair if inspect.iscoroutinefunction(function) else _sync_pair
    wrapper, decide = make(scenario, function, take)
    functools.update_wrapper(wrapper, function)
    vars(wrapper).update(decide=decide, scenario=scenario)
    return functools.update_wrapper(_Method(wrapper), wrapper) if is_method(function) else wrapper


Take = Callable[[Any, Any], tuple[Intake, Taken, object] | None]


def _sync_pair(scenario: "Scenario[Any]", function: Any, take: Take) -> tuple[Any, Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if scenario._off or (begun := take(args, kwargs)) is None:
            return function(*args, **kwargs)
        baseline = function(*args, **kwargs)
        intake, taken, unit = begun
        if intake.may_serve:
            return run_blocking(intake.serve(taken, baseline, unit)).value
        intake.shadow(taken, baseline)
        return baseline

    def decide(*args: Any, **kwargs: Any) -> Decision[Any]:
        begun = None if scenario._off else take(args, kwargs)
        baseline = function(*args, **kwargs)
        if begun is None:
            return Decision(None, baseline, Mode.OFF)
        intake, taken, unit = begun
        if intake.may_serve:
            return run_blocking(intake.serve(taken, baseline, unit))
        return intake.shadow_decision(taken, baseline)

    return wrapper, decide


def _async_pair(scenario: "Scenario[Any]", function: Any, take: Take) -> tuple[Any, Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if scenario._off or (begun := take(args, kwargs)) is None:
            return await function(*args, **kwargs)
        baseline = await function(*args, **kwargs)
        intake, taken, unit = begun
        if intake.may_serve:
            return (await run_awaiting(intake.serve(taken, baseline, unit))).value
        intake.shadow(taken, baseline)
        return baseline

    async def decide(*args: Any, **kwargs: Any) -> Decision[Any]:
        begun = None if scenario._off else take(args, kwargs)
        baseline = await function(*args, **kwargs)
        if begun is None:
            return Decision(None, baseline, Mode.OFF)
        intake, taken, unit = begun
        if intake.may_serve:
            return await run_awaiting(intake.serve(taken, baseline, unit))
        return intake.shadow_decision(taken, baseline)

    return wrapper, decide


class _Method(functools.partial[Any]):
    """Binds `decide` as well as the call. Being a `partial`, it is seen to be async if it is."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _BoundMethod(self.func, instance)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Else pydantic takes it for a field, and mock for an attribute that is given no `self`.
        return FunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __reduce__(self) -> Any:
        return self.func.__qualname__


class _BoundMethod(functools.partial[Any]):
    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self

    @property
    def decide(self) -> Any:
        return functools.partial(self.func.decide, *self.args)  # type: ignore[attr-defined]

    @property
    def __self__(self) -> object:
        return self.args[0]

    @property
    def __func__(self) -> object:
        return self.func

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    def __reduce__(self) -> Any:
        return getattr, (self.__self__, self.func.__name__)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":  # Following it would show `self` in the signature again.
            return self.func.__wrapped__.__get__(self.args[0])  # type: ignore[attr-defined]
        return getattr(self.func, name)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _BoundMethod)
            and self.func is other.func
            and self.__self__ is other.__self__
        )

    def __hash__(self) -> int:
        return hash((self.func, id(self.__self__)))
