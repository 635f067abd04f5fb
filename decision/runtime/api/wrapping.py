"""The function that stands in for a legacy one.

Its source is written for the legacy function's own parameters, since packing the arguments and
unpacking them again would be a fifth of a call in SHADOW, and more of one by keyword.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from types import CoroutineType, FunctionType
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from decision.core.errors import ConfigError
from decision.core.pipeline import USERS_ERRORS
from decision.core.signatures import is_async
from decision.core.vocabulary import Mode
from decision.runtime.api.binding import Binding, compiled, is_method
from decision.runtime.process.handle import Handle
from decision.runtime.serving.decision import Decision
from decision.runtime.threads.waiting import run_awaiting, run_blocking

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
D_co = TypeVar("D_co", covariant=True)
S_co = TypeVar("S_co", covariant=True)
Later = Coroutine[Any, Any, R]

_TAKE = """
    if _handle_.off or (_intake_ := _handle_.current()) is None:
        return {off}
    try:
        {binding.first}
        _taken_ = _intake_.take({binding.parts}, None, None)
    except _users_errors_ as _error_:
        _taken_ = _intake_.refuse(_error_)
"""
_CALL = """
    try:
        _baseline_ = {call}
    except _exception_ as _error_:
        _intake_.raised(_taken_, _error_)
        raise
"""
_PUT_OFF = """
    if _type_(_baseline_) is _coroutine_ or (_hides_async_ and _is_awaitable_(_baseline_)):
        return _like_awaitable_(_baseline_, _when_done_(_intake_, _taken_, _baseline_, _whole_))
"""
_FINISH = """
    _finish_ = _intake_.finish
    if (_made_ := _finish_(_taken_, _baseline_, _whole_)) is None:
        return _baseline_
    if _type_(_made_) is not _decision_:
        _made_ = {wait}(_made_)
    return _made_ if _whole_ else _made_.value
"""
_COMPARE = """
    return {compare}(_intake_, _taken_, _args_, _kwargs_, _whole_)
"""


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
    binding: Binding,
    scenario: object,
    sources: dict[str, str],
    comparer: object = None,
) -> Any:
    """`sources` are the options that name a parameter, for a replay of cases."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        name = handle.plan.main.scenario
        raise ConfigError(f"{name}: wrap a function that returns its answer, not a generator")
    handle.wraps(function)
    loose = binding.of_any_arguments()
    # A decorated function may take other arguments than it says. A candidate has its own defaults.
    is_plain = type(function) is FunctionType and not vars(function)
    if comparer or not is_plain or any(p.name[0] == p.name[-1] == "_" for p in binding.parameters):
        binding = loose
    wrapper = _wrapper(handle, function, binding, comparer, False)
    functools.update_wrapper(wrapper, function)
    # It may be pickled by value, and a copy of a default is not the legacy function's own.
    decide = _wrapper(handle, function, loose, comparer, True)
    vars(wrapper).update(decide=decide, scenario=scenario, sources=sources)
    return functools.update_wrapper(_Method(wrapper), wrapper) if is_method(function) else wrapper


def _wrapper(handle: Handle, function: Any, binding: Binding, comparer: object, whole: bool) -> Any:
    """With `whole` it returns the `Decision`, and else its value.

    Under a plain decorator an `async def` is known only by its result: the decorator may run it.
    """
    awaits = inspect.iscoroutinefunction(function)
    call = "await " * awaits + binding.call.format("_function_")
    decided = (
        f"_decision_(None, {call}, _off_)" if awaits else f"_decided_off_({call}, _hides_async_)"
    )
    if comparer:
        rest = _COMPARE.format(compare="await _comparer_.acall" if awaits else "_comparer_.call")
    elif awaits:
        rest = _awaiting(call)
    else:
        rest = _CALL.format(call=call) + _PUT_OFF + _FINISH.format(wait="_run_blocking_")
    own = {"_handle_": handle, "_function_": function, "_comparer_": comparer, "_whole_": whole}
    own |= {"_hides_async_": is_async(function), "_when_done_": _when_done}
    first = _TAKE.format(off=decided if whole else call, binding=binding)
    return binding.define(first + rest, awaits, _SCOPE | own)


def _awaiting(call: str) -> str:
    return _CALL.format(call=call) + _FINISH.format(wait="await _run_awaiting_")


def _decided_off(baseline: Any, hides_async: bool) -> Any:
    if type(baseline) is CoroutineType or (hides_async and inspect.isawaitable(baseline)):
        return like_awaitable(baseline, _when_off(baseline))
    return Decision(None, baseline, Mode.OFF)


async def _when_off(later: Awaitable[Any]) -> Decision[Any]:
    return Decision(None, await later, Mode.OFF)


def like_awaitable(given: object, ours: Later[Any]) -> Any:
    """A decorator that starts a task has callers who use it as one."""
    import asyncio

    return given.get_loop().create_task(ours) if asyncio.isfuture(given) else ours


_SCOPE: dict[str, Any] = {
    "_coroutine_": CoroutineType,
    "_decided_off_": _decided_off,
    "_decision_": Decision,
    "_exception_": Exception,
    "_is_awaitable_": inspect.isawaitable,
    "_like_awaitable_": like_awaitable,
    "_off_": Mode.OFF,
    "_run_awaiting_": run_awaiting,
    "_run_blocking_": run_blocking,
    "_type_": type,
    "_users_errors_": USERS_ERRORS,
}
_when_done = compiled(
    f"async def when_done(_intake_, _taken_, _later_, _whole_):{_awaiting('await _later_')}", _SCOPE
)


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
