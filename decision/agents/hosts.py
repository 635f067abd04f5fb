"""One piece of logic for sync and async hosts.

The logic is an `async def` that reaches the host's functions only through a `Host`. An async host
awaits it with `awaiting`. A sync host passes `blocking`, which never suspends, so `finish` can run
the logic to its end with no event loop.
"""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar, cast

from decision import ConfigError

T = TypeVar("T")

Host = Callable[..., Awaitable[Any]]
"""`await host(function, *args, **keywords)` gives the function's result."""


class AsyncFunctionError(ConfigError):
    """A sync method was given an async function."""


async def awaiting(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    result = function(*args, **keywords)
    return await result if inspect.isawaitable(result) else result


async def blocking(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    result = function(*args, **keywords)
    if inspect.isawaitable(result):
        if inspect.iscoroutine(result):
            result.close()
        name = getattr(function, "__name__", type(function).__name__)
        raise AsyncFunctionError(f"{name} is async: await the async method (arun, not run)")
    return result


def finish(logic: Coroutine[Any, Any, T]) -> T:
    """Runs logic whose host is `blocking`, on the caller's thread."""
    try:
        logic.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    logic.close()
    raise RuntimeError("the logic awaited something other than its host")
