"""The function that stands in for a legacy one."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from types import CoroutineType, FunctionType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from decision.core.errors import ConfigError
from decision.core.vocabulary import Mode
from decision.runtime.api.binding import is_method
from decision.runtime.process.handle import Handle
from decision.runtime.serving.decision import Decision
from decision.runtime.threads.waiting import run_awaiting, run_blocking

if TYPE_CHECKING:
    from decision.runtime.serving.intake import Binder, Intake

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
D_co = TypeVar("D_co", covariant=True)
S_co = TypeVar("S_co", covariant=True)
Later = Coroutine[Any, Any, R]


class Wrapped(Protocol[S_co, P, R_co, D_co]):
    """The legacy function's signature, and `decide`, which returns the whole `Decision`."""

    __name__: str

    @property
    def scenario(self) -> S_co: ...

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def decide(self, *args: P.args, **kwargs: P.kwargs) -> D_co: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...

    @overload
    def __get__(
        self: "Wrapped[S_co, Concatenate[Any, Q], R_co, D_co]",
        instance: object,
        owner: type | None = None,
        /,
    ) -> "Wrapped[S_co, Q, R_co, D_co]": ...


class Decorator(Protocol[S_co]):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Later[R]], /
    ) -> Wrapped[S_co, P, Later[R], Later[Decision[R]]]: ...

    @overload
    def __call__(self, function: Callable[P, R], /) -> Wrapped[S_co, P, R, Decision[R]]: ...


def wrap(
    handle: Handle,
    function: Callable[..., Any],
    bind: "Binder",
    scenario: object,
    sources: dict[str, str],
    maker: Any = None,
) -> Any:
    """`sources` are the options that name a parameter, for a replay of cases.

    `maker` has a `blocking` and an `awaiting` of its own.
    """
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        name = handle.plan.main.scenario
        raise ConfigError(f"{name}: wrap a function that returns its answer, not a generator")
    handle.wraps(function)
    blocking, awaiting = (maker.blocking, maker.awaiting) if maker else (_blocking, _awaiting)
    make = awaiting if inspect.iscoroutinefunction(function) else blocking
    wrapper = functools.update_wrapper(make(handle, function, bind, False), function)
    vars(wrapper).update(
        decide=make(handle, function, bind, True), scenario=scenario, sources=sources
    )
    return functools.update_wrapper(_Method(wrapper), wrapper) if is_method(function) else wrapper


def _blocking(handle: Handle, function: Any, bind: "Binder", whole: bool) -> Any:
    """With `whole` it returns the `Decision`, and else its value.

    Under a plain decorator an `async def` is known only by its result: the decorator may run it.
    """
    hides_async = inspect.iscoroutinefunction(inspect.unwrap(function))

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if handle.off or (intake := handle.current()) is None:
            if not whole:  # Even an empty `**kwargs` is copied, at a sixth of OFF's cost.
                return function(*args, **kwargs) if kwargs else function(*args)
            return decided_off(function(*args, **kwargs), hides_async)
        taken = intake.take(bind, args, kwargs)
        try:
            baseline = function(*args, **kwargs) if kwargs else function(*args)
        except Exception as error:
            intake.raised(taken, error)
            raise
        if type(baseline) is CoroutineType or (hides_async and inspect.isawaitable(baseline)):
            return like_awaitable(baseline, _when_done(intake, taken, baseline, whole))
        finish = intake.finish
        if (made := finish(taken, baseline, whole)) is None:
            return baseline
        made = made if type(made) is Decision else run_blocking(made)
        return made if whole else made.value

    return wrapper


def _awaiting(handle: Handle, function: Any, bind: "Binder", whole: bool) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if handle.off or (intake := handle.current()) is None:
            if not whole:
                return await (function(*args, **kwargs) if kwargs else function(*args))
            return Decision(None, await function(*args, **kwargs), Mode.OFF)
        taken = intake.take(bind, args, kwargs)
        try:
            baseline = await (function(*args, **kwargs) if kwargs else function(*args))
        except Exception as error:
            intake.raised(taken, error)
            raise
        if (made := intake.finish(taken, baseline, whole)) is None:
            return baseline
        made = made if type(made) is Decision else await run_awaiting(made)
        return made if whole else made.value

    return wrapper


async def _when_done(intake: "Intake", taken: Any, later: Awaitable[Any], whole: bool) -> Any:
    try:
        baseline = await later
    except Exception as error:
        intake.raised(taken, error)
        raise
    if (made := intake.finish(taken, baseline, whole)) is None:
        return baseline
    made = made if type(made) is Decision else await run_awaiting(made)
    return made if whole else made.value


def decided_off(baseline: Any, hides_async: bool) -> Any:
    if type(baseline) is CoroutineType or (hides_async and inspect.isawaitable(baseline)):
        return like_awaitable(baseline, _when_off(baseline))
    return Decision(None, baseline, Mode.OFF)


async def _when_off(later: Awaitable[Any]) -> Decision[Any]:
    return Decision(None, await later, Mode.OFF)


def like_awaitable(given: object, ours: Later[Any]) -> Any:
    """A decorator that starts a task has callers who use it as one."""
    import asyncio

    return given.get_loop().create_task(ours) if asyncio.isfuture(given) else ours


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
