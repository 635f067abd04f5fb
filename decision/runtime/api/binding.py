"""Writes the source that turns a legacy function's arguments into a request's parts.

That source shares a scope with the function's parameters, so its own names look like `_this_`.
"""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import Enum
from inspect import Parameter
from typing import Any, NamedTuple

from pydantic import BaseModel

from decision.core.errors import ConfigError
from decision.core.kinds import is_framework_object
from decision.core.rewrite import Rewrite
from decision.core.settings import suggestion
from decision.core.signatures import ARGUMENTS
from decision.core.snapshot import (
    NOT_FLAT,
    InvalidRequestError,
    as_facts,
    by_name,
    copy_what_can_be,
    flat_size_source,
)

Source = str | Callable[..., Any] | None
"""A parameter's name, or a function of the same arguments."""

_ANY = (Parameter("_args_", Parameter.VAR_POSITIONAL), Parameter("_kwargs_", Parameter.VAR_KEYWORD))


class Binding(NamedTuple):
    """`parts` is the source of the facts, their size, evidence, subject, workspace and unit.

    The statement `first` comes before it, and `scope` has what the two name.
    """

    parameters: Sequence[Parameter]
    parts: str
    scope: dict[str, Any]
    first: str = ""

    @property
    def call(self) -> str:
        """The source of a call of `{0}` with the same arguments."""
        if self.parameters is _ANY:  # Even an empty `**kwargs` is copied.
            return "({0}(*_args_, **_kwargs_) if _kwargs_ else {0}(*_args_))"
        return f"{{0}}({', '.join(map(_passed_on, self.parameters))})"

    def define(self, body: str, is_async: bool, scope: dict[str, Any]) -> Any:
        """A function of these parameters. Only their names, which are identifiers, go into it."""
        bare = [p.replace(annotation=p.empty, default=p.empty) for p in self.parameters]
        head = f"{'async ' * is_async}def wrapper{inspect.Signature(bare)}:"
        made = compiled(head + body, self.scope | scope)
        optional = [p for p in self.parameters if p.default is not p.empty]
        made.__defaults__ = tuple(p.default for p in optional if p.kind is not p.KEYWORD_ONLY)
        made.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
        return made

    def of_any_arguments(self) -> "Binding":
        """For a wrapper that must pass on the arguments just as they were given."""
        bind = self.define(f" return {self.parts}", False, {})
        parts = "_facts_, _size_, _evidence_, _subject_, _workspace_, _unit_"
        loose = Binding(_ANY, parts, {"_bind_": bind})
        return loose._replace(first=f"{parts} = {loose.call.format('_bind_')}")


def compiled(source: str, scope: Mapping[str, Any]) -> Any:
    """The one function that the source defines."""
    defined: dict[str, Any] = {}
    # By its module's name, `fingerprint` knows a wrapper for one of ours.
    exec(compile(source, "<decision>", "exec"), {**scope, "__name__": __name__}, defined)
    [function] = defined.values()
    return function


def is_method(function: Callable[..., Any]) -> bool:
    return next(iter(inspect.signature(function).parameters), None) in ("self", "cls")


def make_binding(
    function: Callable[..., Any],
    facts: Source | Sequence[str],
    ids: Mapping[str, Source],
    required: Collection[str] = (),
    rewrite: Rewrite | None = None,
) -> Binding:
    """`ids` has the sources of evidence, subject, workspace and unit, in that order.

    `required` are the facts that the provider names. A `rewrite` needs every argument, unless
    it runs inline: then a live one is left out of the facts, and is no error.
    """
    parameters = inspect.signature(function).parameters
    title = getattr(function, "__qualname__", type(function).__name__)
    scope: dict[str, Any] = {"_as_facts_": as_facts, "_named_fact_": _named_fact}
    arguments = ", ".join(map(_passed_on, parameters.values()))

    def expression(option: str, source: Source) -> str:
        if callable(source):
            _check_takes_the_same(source, option, title, parameters)
            scope[f"_{option}_"] = source
            return f"_{option}_({arguments})"
        if source is not None and source not in parameters:
            advice = suggestion(str(source), list(parameters))
            raise ConfigError(f"{option}={source!r} is not a parameter of {title}; {advice}")
        return source or ('""' if option == "evidence" else "None")

    parts = [expression(option, source) for option, source in ids.items()]
    if callable(facts):
        chosen = f"_as_facts_({expression('facts', facts)}), {NOT_FLAT}"
    else:
        taken = [source for source in ids.values() if isinstance(source, str)]
        others = [name for name in list(parameters)[is_method(function) :] if name not in taken]
        names = others if facts is None else [facts] if isinstance(facts, str) else facts
        listed = [parameters[expression("facts", name)] for name in names]
        for parameter in listed:
            if not (rewrite and rewrite.inline):
                _refuse_live_type(function, title, parameter)
        if required and (known := _known_facts(function, listed, isinstance(facts, str))):
            _check_has(title, known, required)
        chosen = (
            f"_named_fact_({facts!r}, {facts}), {NOT_FLAT}"
            if isinstance(facts, str)
            else _facts_source(function, listed, scope)
        )
    if rewrite is not None:
        scope.update(_by_name_=by_name, _copy_what_can_be_=copy_what_can_be)
        named = f"_by_name_(({chosen})[0])"
        if rewrite.inline:
            chosen = f"_copy_what_can_be_({named}), 0"
        else:
            for parameter in parameters.values():
                _refuse_live_type(function, title, parameter)
            chosen = _facts_source(function, list(parameters.values()), scope)
            if facts is not None:
                chosen = f"{{**{named}, {ARGUMENTS!r}: _by_name_(({chosen})[0])}}, {NOT_FLAT}"
    return Binding(list(parameters.values()), f"{chosen}, {', '.join(parts)}", scope)


def _known_facts(
    function: Callable[..., Any], listed: Sequence[Parameter], whole: bool
) -> list[str] | None:
    """`None` where only a call can tell. What a condition may always name is among them."""
    names = [parameter.name for parameter in listed]
    if whole:
        kind = _annotation(function, listed[0])
        if not isinstance(kind, type) or kind.__subclasses__():
            return None
        if dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
        elif issubclass(kind, BaseModel) and kind.model_config.get("extra") != "allow":
            names = list(kind.model_fields)
        else:
            return None
    elif any(parameter.kind is parameter.VAR_KEYWORD for parameter in listed):
        return None
    return [*names, "evidence", "baseline"]


def _check_has(title: str, known: list[str], required: Collection[str]) -> None:
    for name in required:
        if name not in known:
            raise ConfigError(
                f"a rule names {name!r}, which is not a fact of {title}; {suggestion(name, known)} "
                f"(if only other calls have it, list it under the table's optional-facts)"
            )


def _facts_source(function: Any, listed: Sequence[Parameter], scope: dict[str, Any]) -> str:
    """The source of two expressions: the `Facts`, and their size."""
    names = tuple(parameter.name for parameter in listed)
    if any(p.kind is p.VAR_KEYWORD for p in listed):
        entries = (
            f"**{p.name}" if p.kind is p.VAR_KEYWORD else f"{p.name!r}: {p.name}" for p in listed
        )
        return f"{{{', '.join(entries)}}}, {NOT_FLAT}" if names[1:] else f"{names[0]}, {NOT_FLAT}"
    size = flat_size_source({p.name: _annotation(function, p) for p in listed}, scope)
    return f"({', '.join([*names, repr(names)])},), {size}"


def _passed_on(parameter: Parameter) -> str:
    forms: dict[Any, str] = {
        Parameter.VAR_POSITIONAL: "*{0}",
        Parameter.KEYWORD_ONLY: "{0}={0}",
        Parameter.VAR_KEYWORD: "**{0}",
    }
    return forms.get(parameter.kind, "{0}").format(parameter.name)


def _named_fact(name: str, value: object) -> dict[str, Any]:
    """`facts="order"` gives the order's fields, or one fact if it has none."""
    try:
        return as_facts(value)
    except InvalidRequestError:
        return {name: value}


def _check_takes_the_same(
    source: Callable[..., Any], option: str, title: str, parameters: Mapping[str, Parameter]
) -> None:
    positional = [p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    keywords = {p.name: p for p in parameters.values() if p.kind is p.KEYWORD_ONLY}
    try:
        inspect.signature(source).bind(*positional, **keywords)
    except ValueError:  # A built-in that does not tell.
        pass
    except TypeError:
        if not any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values()):
            raise ConfigError(
                f"{option}= must take the same arguments as {title}: "
                f"lambda {', '.join(parameters)}: ..."
            ) from None


def _annotation(function: Callable[..., Any], parameter: Parameter) -> object:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
        except Exception:  # Imported only for type checkers. The call itself will find out.
            return None
    return annotation


def _refuse_live_type(function: Callable[..., Any], title: str, parameter: Parameter) -> None:
    for kind in _classes(_annotation(function, parameter)):
        if is_framework_object(kind):
            raise ConfigError(
                f"{title}: {parameter.name} is a live {kind.__name__}, which another thread may "
                f"not have as a fact; choose plain values, as in wrap(facts=lambda ...: "
                f'{{"id": {parameter.name}.id}}), or give a candidate that needs it inline=True'
            )


def _classes(annotation: object) -> Iterator[type]:
    """The classes in an annotation such as `list[Order] | None`. Enums are plain wherever from."""
    if isinstance(annotation, type) and not issubclass(annotation, Enum):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _classes(argument)
