"""Lets wrapped functions, scenarios and layers be pickled, as the code they replaced could be.

The receiver uses its own scenario if it has that one, as after a fork or an import, and else
declares it. New logic travels as bytes of its own, so that what cannot be sent only turns the
scenario OFF over there. A pickle may be saved, so it holds no password and no `notify` URL.
"""

import functools
import pickle
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import fields
from importlib import import_module
from importlib.util import find_spec
from types import FunctionType
from typing import Any, NamedTuple

from decision.core.errors import ConfigError
from decision.core.legacy import Legacy
from decision.core.questions import Boolean
from decision.core.vocabulary import Mode
from decision.runtime.logs import Warnings, cause
from decision.runtime.process.supervisor import Supervisor
from decision.runtime.setup.forced import open_layers
from decision.runtime.setup.plan import Definition

Packed = bytes | str
"""A pickle, or why there is none."""

_SECRET_OPTIONS = ("password", "passwd", "sslpassword", "ssl_key_password")

_packing: ContextVar[tuple[object, ...]] = ContextVar("packing", default=())
_received: dict[str, Any] = {}
_warnings = Warnings()


class SentLayer(NamedTuple):
    kind: type
    token: str
    parts: Packed

    def arrive(self) -> Any:
        try:
            return self.rebuilt()
        except Exception:  # Its scenarios say why.
            return self.off()

    def own(self) -> Any:
        layers = (one.layer for one in list(open_layers))
        return next((one for one in layers if getattr(one, "_token", "") == self.token), None)

    def rebuilt(self) -> Any:
        if (layer := self.own()) is None:
            settings, providers = _unpacked(self.parts)
            layer = _received[self.token] = self.kind(settings, providers=providers)
            layer._token = self.token
        return layer

    def off(self) -> Any:
        layer = self.kind({"database-url": "sqlite://", "mode": "OFF"})
        layer.close()  # `DECISION_MODE` may have beaten that.
        return layer


class SentScenario(NamedTuple):
    layer: SentLayer
    name: str
    identity: tuple[str, Mode, str]
    legacy: frozenset[Legacy]
    question: Packed
    definition: Packed | None
    """`None` where it is OFF anyway: by configuration, or to its own new logic."""

    def arrive(self) -> Any:
        if self.definition is not None:
            try:
                return self._own() or self._declared(_unpacked(self.definition))
            except Exception as error:
                _tell(self.name, "its new logic", error)
        try:
            question = _unpacked(self.question)
        except Exception:
            question = Boolean("Unknown")
        return self.layer.off().scenario(self.name, question)

    def _own(self) -> Any:
        for layer in (self.layer.own(), *(one.layer for one in list(open_layers))):
            scenario = getattr(layer, "scenarios", {}).get(self.name)
            if scenario is not None and _identity(scenario) == self.identity:
                return scenario
        return None

    def _declared(self, parts: Mapping[str, Any]) -> Any:
        definition = Definition(**parts)
        definition.legacy.functions = self.legacy
        return self.layer.rebuilt()._declare(definition)


def sent_layer(layer: Any, supervisor: Supervisor) -> SentLayer:
    setup = supervisor.setup
    url = setup.db.url._replace(password=None).difference_update_query(_SECRET_OPTIONS)
    settings = setup.settings.model_dump(exclude_unset=True, exclude={"notify"})
    settings["database_url"] = str(url)
    providers = {} if setup.settings.all_off else dict(setup.providers.given)
    # Not a subclass, which may be built from other arguments.
    kind = next(one for one in type(layer).__mro__ if "_declare" in vars(one))
    return SentLayer(kind, layer._token, _packed(layer, (settings, providers)))


def sent_scenario(scenario: Any, supervisor: Supervisor) -> SentScenario:
    plan = scenario._handle.plan
    own, definition = plan.definition, None
    if not (scenario._handle.off or scenario in _packing.get()):
        parts = {f.name: getattr(own, f.name) for f in fields(own)}
        del parts["inside"], parts["legacy"]
        # Code that was sent by value has no source over there, and would get another hash.
        declared = (one.declaration for one in plan.candidates)
        parts["known_as"] = {d.candidate_name: (d.version, d.narrow_version) for d in declared}
        definition = _packed(scenario, parts)
    layer = sent_layer(scenario.layer, supervisor)
    question = _packed(own.question, own.question)
    legacy = own.legacy.functions
    return SentScenario(layer, own.name, _identity(scenario), legacy, question, definition)


class _StandIn:
    """A wrapper that pickle cannot find by its name, since that belongs to the legacy function."""

    __slots__ = ("__call__", "__dict__", "__weakref__", "_options")

    def __init__(self, wrapper: Any, options: Mapping[str, Any]) -> None:
        self.__call__, self._options = wrapper, options
        functools.update_wrapper(self, wrapper).__wrapped__ = wrapper.__wrapped__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return FunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__call__, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self.__call__.__get__(instance, owner)

    def __repr__(self) -> str:
        return repr(self.__call__)

    def __deepcopy__(self, _: object) -> Any:
        return self

    def __reduce__(self) -> Any:
        if _has_its_name(self):  # As in `route = scenario.wrap(route)`.
            return self.__qualname__
        return _wrap_again, (self.scenario, self.__wrapped__, _packed(self, self._options))


def sendable(wrapper: Any, options: Mapping[str, Any]) -> Any:
    """A decorator's wrapper takes over the legacy function's name, and needs nothing more."""
    legacy = wrapper.__wrapped__
    if isinstance(legacy, FunctionType) and not _has_its_name(legacy):
        return wrapper
    stand_in = _StandIn(wrapper, options)
    wrapper.scenario._stand_ins.add(stand_in)
    return stand_in


def _wrap_again(scenario: Any, legacy: Callable[..., Any], options: Packed) -> Any:
    try:
        return scenario.wrap(**_unpacked(options))(legacy)
    except Exception as error:
        if len(own := [one for one in scenario._stand_ins if one.__wrapped__ is legacy]) == 1:
            return own[0]
        _tell(scenario.name, "an option of wrap", error)
        off = sent_layer(scenario.layer, scenario._supervisor).off()
        return off.scenario(scenario.name, scenario.question).wrap(facts=())(legacy)


def _has_its_name(function: Any) -> bool:
    found: object = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def _identity(scenario: Any) -> tuple[str, Mode, str]:
    declared = scenario._handle.plan.main
    return scenario.layer.database.shown_url, declared.mode, declared.version


def _packed(owner: object, parts: object) -> Packed:
    if any(owner is one for one in _packing.get()):
        return "it refers to itself"
    packer = import_module("cloudpickle") if find_spec("cloudpickle") else pickle
    # Before 1.6, joblib has a copy of its own.
    packer = sys.modules.get("joblib.externals.cloudpickle", packer) if packer is pickle else packer
    outer = _packing.set((*_packing.get(), owner))
    try:
        return bytes(packer.dumps(parts))
    except Exception as error:
        return f"pickling it raised {type(error).__name__}"
    finally:
        _packing.reset(outer)


def _unpacked(packed: Packed) -> Any:
    if isinstance(packed, str):
        raise ConfigError(packed)
    return pickle.loads(packed)


def _tell(name: str, what: str, error: Exception) -> None:
    message = (
        "%s is OFF in this process, since %s could not be sent here (%s); declare the scenario "
        "and the function in a module that this process can import"
    )
    _warnings.warn(name, message, name, what, cause(error))
