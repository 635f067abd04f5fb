"""Checks at decoration that two functions and a question fit, and repeats a call's arguments."""

import inspect
import io
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from inspect import Parameter
from numbers import Real
from types import NoneType, UnionType
from typing import Any

from decision.core.errors import ConfigError
from decision.core.questions import Boolean, Choice, Question, Score, is_numpy_boolean

ARGUMENTS = "(arguments)"
"""The fact that holds a call's arguments by name, where the host chose the other facts."""

_STREAMS = (Iterator, AsyncIterator, io.IOBase, typing.IO)


class Parameters:
    """Those of a legacy function. Raises `ConfigError` if a candidate cannot take its calls."""

    def __init__(self, legacy: Callable[..., Any], candidates: Mapping[str, Any]) -> None:
        listed = list(inspect.signature(legacy).parameters.values())
        self._positional = [p.name for p in listed if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._rest = next((p.name for p in listed if p.kind is p.VAR_POSITIONAL), "")
        self._renamed = {
            name: renamed
            for name, candidate in candidates.items()
            if (renamed := self._renamed_by(candidate, legacy, listed))
        }

    def _renamed_by(self, candidate: Any, legacy: Any, listed: list[Parameter]) -> dict[str, str]:
        renamed: dict[str, str] = {}
        try:
            theirs = inspect.signature(candidate)
        except ValueError:  # A built-in that does not tell.
            return renamed
        # Only by position does a candidate show which argument it has given another name.
        own = {p.name for p in listed}
        for name, other in zip(self._positional, theirs.parameters.values(), strict=False):
            if other.kind is other.POSITIONAL_OR_KEYWORD and other.name not in own:
                renamed[name] = other.name
        if problem := self._problem(listed, theirs):
            raise ConfigError(
                f"the candidate {title_of(candidate)}{_bare(theirs)} cannot take the calls of "
                f"{title_of(legacy)}{_bare(inspect.signature(legacy))}: {problem}"
            )
        return renamed

    def _problem(self, listed: list[Parameter], theirs: inspect.Signature) -> str | None:
        kinds = {p.kind for p in theirs.parameters.values()}
        for p in listed:
            if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.kind not in kinds:
                return f"it lacks {p.replace(annotation=p.empty)}"
        for given in (listed, [p for p in listed if p.default is p.empty]):
            positional = [p for p in given if p.kind <= p.POSITIONAL_OR_KEYWORD]
            try:
                theirs.bind(*positional, **{p.name: p for p in given if p.kind is p.KEYWORD_ONLY})
            except TypeError as error:
                return str(error)
        return None

    def arguments(
        self, facts: Mapping[str, Any], positional: int, named: tuple[str, ...], candidate: str
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """As the caller gave them, so that for the others the candidate's own defaults apply."""
        facts = facts.get(ARGUMENTS, facts)
        args = [facts[name] for name in self._positional[:positional]]
        if positional > len(args):
            args += facts[self._rest]
        kwargs = self.keywords({name: facts[name] for name in named}, candidate) if named else {}
        return tuple(args), kwargs

    def keywords(self, kwargs: dict[str, Any], candidate: str) -> dict[str, Any]:
        renamed = self._renamed.get(candidate, {})
        return {renamed.get(name, name): value for name, value in kwargs.items()}


def title_of(function: object) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__qualname__", type(function).__name__))


def is_async(function: Any) -> bool:
    forms = (function, inspect.unwrap(function), type(function).__call__)
    return any(map(inspect.iscoroutinefunction, forms))


def check_result(function: Any, question: Question[Any] | None) -> None:
    """Refuses a generator, and a return annotation that the question can never fit."""
    inner, classes = inspect.unwrap(function), list(_members(_returns(function)))
    lazy = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if lazy or (classes and all(isinstance(c, type) and issubclass(c, _STREAMS) for c in classes)):
        raise ConfigError(
            f"{title_of(inner)} returns a generator or a stream, which comparing would use up; "
            "wrap a function that returns its answer, such as a list"
        )
    if question is not None and not any(_fits(question, member) for member in classes):
        shown = inspect.formatannotation(_returns(function))
        raise ConfigError(
            f"{title_of(inner)} returns {shown}, which is never an answer to this "
            f"{type(question).__name__}; use layer.compare(candidate), which takes any result, "
            "or give it answer= to map the result to an answer"
        )


def _returns(function: Any) -> Any:
    try:
        annotation = inspect.signature(function).return_annotation
        if isinstance(annotation, str):
            return eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
    except Exception:  # Imported only for type checkers. The call itself will find out.
        return Any
    return Any if annotation is Parameter.empty else annotation


def _members(annotation: Any) -> Iterator[Any]:
    """The classes that an annotation allows, and each `Literal` as a tuple of its values."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, UnionType, typing.Annotated):
        for argument in arguments[:1] if origin is typing.Annotated else arguments:
            yield from _members(argument)
    elif origin is typing.Literal:
        yield arguments
    else:
        yield NoneType if annotation is None else origin or annotation


def _fits(question: Question[Any], member: Any) -> bool:
    if type(member) is tuple:
        return any(question.accept(value) is not None for value in member)
    if member is Any or not isinstance(member, type) or issubclass(member, Awaitable):
        return True
    if member is NoneType:
        return question.accept(None) is not None
    legal: list[type]
    if isinstance(question, Choice):
        if issubclass(member, Enum) and not issubclass(member, str):
            return member is Enum or any(question.accept(one) is not None for one in member)
        legal = [str, *({type(question.decode(code)) for code in question.options} - {NoneType})]
    elif isinstance(question, Boolean):
        legal = [member if is_numpy_boolean(member) else bool]
    elif isinstance(question, Score) and member is not bool:
        legal = [Real, float, Decimal]
    else:
        return not isinstance(question, Score)
    try:
        return any(issubclass(member, cls) or issubclass(cls, member) for cls in legal)
    except TypeError:  # A protocol or a TypedDict, which cannot be asked.
        return not typing.is_typeddict(member)


def _bare(signature: inspect.Signature) -> inspect.Signature:
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return inspect.Signature(bare)
